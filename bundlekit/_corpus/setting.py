"""Whether a file is a shard of a data set, a note about one, or a mere file of a source tree."""

import re
from collections.abc import Collection

from bundlekit._corpus import formats
from bundlekit._corpus.model import Setting, Source

TREE_FILES = 3

_METADATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|datasheet|dataset_?card)(\.(md|txt|rst|cff|bib))?"
    r"|(dataset_(infos?|dict)|state|_?metadata|meta|manifest|index|info|stats|statistics|schema|croissant)"
    r"\.(json|ya?ml)"
    r"|(sha\d*|md5|b3|check)sums?(\.\w+)?|.*\.(sha\d*|md5|crc|metadata|lock)"
    r"|\.git\w+|_success|_(common_)?metadata",
    re.IGNORECASE,
)
_CHECKSUMS = re.compile(r"(sha\d*|md5|b3|check)sums?(\.\w+)?|.*\.(sha\d*|md5)", re.IGNORECASE)
_SIDE_TABLE = re.compile(r"(^|/)(_?metadata|manifest|index|stats|statistics)\.(jsonl|csv|tsv|parquet)$", re.IGNORECASE)
_ASSET = re.compile(r".*\.(pdf|sqlite3?|db|bin|np[yz]|pkl|pt|h5)", re.IGNORECASE)
# Names that a data set has as readily as a source tree.
_NEUTRAL = re.compile(r"\.?[^.]*|.*\.(txt|lst|list|log|cls|idx|png|jpe?g|gif|webp|wav|mp[34]|flac|\d+)", re.IGNORECASE)
_SHARD_LIKE = re.compile(r"train|shard|part-|\d{5}", re.IGNORECASE)


def is_metadata(name: str) -> bool:
    return bool(_METADATA.fullmatch(_base(name)))


def is_checksums(name: str) -> bool:
    return bool(_CHECKSUMS.fullmatch(_base(name)))


def is_code(name: str) -> bool:
    base = _base(name)
    return not (_NEUTRAL.fullmatch(base) or formats.is_shard_name(base) or is_metadata(base) or _ASSET.fullmatch(base))


def is_named_like_a_shard(name: str) -> bool:
    return bool(_SHARD_LIKE.search(_base(name)))


def setting_of(sources: list[Source]) -> Setting:
    shards = [source for source in sources if formats.is_shard_name(source.name[-32:])]
    assets = sum(bool(_ASSET.fullmatch(source.name[-12:])) for source in sources)
    shards_size = sum(source.size for source in shards)
    code = size = 0
    for source in sources:
        if is_code(source.name):
            code, size = code + 1, size + source.size
            if code >= max(TREE_FILES, assets) and (code >= 2 * len(shards) or 4 * size >= shards_size):
                return "tree"
    return "mixed" if code and assets <= 2 * code else "data"


def describes_others(name: str, with_text: Collection[str], *, has_plain_text: bool) -> bool:
    """Whether a table without text only annotates the shards `with_text`, as Dolma's `attributes/` do."""
    if (with_text or has_plain_text) and (_SIDE_TABLE.search(name) or is_checksums(name)):
        return True
    root, found, rest = f"/{name}".rpartition("/attributes/")
    parts = rest.split("/") if found else []
    return any("/".join([root, "documents", *parts[skip:]])[1:] in with_text for skip in range(len(parts)))


def _base(name: str) -> str:
    return name.rpartition("/")[2]
