"""Whether a file is a shard of a data set, a note about one, or a mere file of a source tree."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from bundlekit._corpus import formats
from bundlekit._corpus.model import Setting
from bundlekit._corpus.packed import File

TREE_FILES = 3

_METADATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|datasheet|dataset_?card)(\.(md|txt|rst|cff|bib))?"
    r"|(dataset_(infos?|dict)|state|_?metadata|meta|manifest|index|info|stats|statistics|schema|croissant)"
    r"\.(json|ya?ml)"
    r"|(sha\d*|md5|b3|check)sums?(\.\w+)?|.*\.(sha\d*|md5|crc|metadata|lock)"
    r"|\.git\w+|_success|_(started|committed)_\w+|_(common_)?metadata",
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
    return _kind(formats.ending_of(name))[2] and not is_metadata(name)


def is_shard(name: str) -> bool:
    """`formats.is_shard_name`, remembered for each kind of name."""
    return _kind(formats.ending_of(name))[0]


def is_named_like_a_shard(name: str) -> bool:
    return bool(_SHARD_LIKE.search(_base(name)))


def setting_of(files: Iterable[File]) -> Setting:
    shards = shards_size = assets = code = code_size = 0
    for name, size, _ in files:
        is_shard, is_asset, may_be_code = _kind(formats.ending_of(name))
        if is_shard:
            shards, shards_size = shards + 1, shards_size + size
        elif may_be_code and not is_metadata(name):
            code, code_size = code + 1, code_size + size
        assets += is_asset
    if code >= max(TREE_FILES, assets) and (code >= 2 * shards or 4 * code_size >= shards_size):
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


@lru_cache(4096)
def _kind(ending: str) -> tuple[bool, bool, bool]:
    """Whether such a name is a shard's, an asset's, and possibly a source file's."""
    is_shard, is_asset = formats.is_shard_name(ending), bool(_ASSET.fullmatch(ending))
    return is_shard, is_asset, not (is_shard or is_asset or _NEUTRAL.fullmatch(ending))
