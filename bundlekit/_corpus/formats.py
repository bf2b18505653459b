"""Recognise a corpus file's format by its first bytes and name, and tell data sets from source trees."""

import os
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Literal

from bundlekit._corpus.model import File, FolderKind, Unreadable
from bundlekit._fingerprint.scheme import HEAD_SIZE
from bundlekit._integrity.archive import GZIP_MAGIC, ZSTD_MAGIC, is_zstd
from bundlekit._integrity.tar_reader import looks_like_tar

Compression = Literal["gzip", "zstd", "xz", "bzip2"]
Packing = Literal["parquet", "arrow", "zip", "tar"]
Syntax = Literal["JSONL", "JSON", "CSV", "hashes"]

PARQUET_MAGIC = b"PAR1"
ARROW_MAGIC = b"ARROW1"
CONVERT = "Extract it, or convert it to Parquet or JSONL, and scan that. If it is no part of the corpus, move it out."
INDEX_NAMES = ("bundlekit-index.json", "bundlekit-index.d")
NAME_THE_INDEX = "Name the index itself after --against: its own folder, unpacked."

_COMPRESSED = r"(\.(gz|gzip|zstd?|xz|bz2|bzip2|br|lz4|snappy))*$"
_ROWS_NAME = re.compile(rf"\.(?:(jsonl|ndjson|jsonlines)|(json)|(csv|tsv)){_COMPRESSED}", re.IGNORECASE)
_VAGUE_NAME = re.compile(r"(^|/)[^./]*(\.(txt|dat|data|part|tmp|\d+))?$", re.IGNORECASE)
_PACKED_NAME = re.compile(
    r"\.(arrows?|feather|orc|avro|tfrecords?|mds|lance|duckdb|br|bz2|xz|lzma|lz4|snappy|t?gz|zstd?|zip|tar|7z)$"
    r"|\.(jsonl?|ndjson|[ct]sv|parquet|tar|gz|zst)\.(zz?|lzo?|sz|deflate|zlib|gpg|age|enc)$",
    re.IGNORECASE,
)
_START = rb"(?:\xef\xbb\xbf)?\s*+"
_TWO_ROWS = re.compile(_START + rb'\{\s*+"[^\n]*\}[ \t\r]*+\n\s*+\{')
_JSON = re.compile(_START + rb'(?:\[\s*+)?\{\s*+"')
_SPREAD_JSON = re.compile(_START + rb'(?:[\[{][ \t\r]*+\n\s*+[{"]|\[\s*+\{[^\n]*+(?<![\]\r ])\r?\n)')
_WEB_PAGE = re.compile(_START + rb"<(?:!doctype|html|\?xml)", re.IGNORECASE)
_HASH_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\\?(?:[\w:-]+:|\d{6} blob |[\w-]+ \(.*\) = )?[0-9a-fA-F]{32}")
_ADDRESS_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?:\w+://\S+|\S+\.(?:gz|zst|parquet|jsonl|tar))\s*$")
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
_OWN_FILE = re.compile(
    rb'bundlekit-(?:(fingerprint) \d+\r?\n|index[\w-]*[ /]\d+\r?\n)|\{\s*"format":\s*"bundlekit-index/'
)
_REFUSAL = re.compile(
    _START + rb'(?:\{\s*"(?:errors?|detail)"\s*:(?!.*"(?:text|content)")(?!.*\}\s*\{).*'
    rb"|(?:(?:error:? )?[45]\d\d:? )?(?:(?:\w+ )?not found|forbidden|unauthori[sz]ed|access denied|too many requests"
    rb"|access to (?:dataset|model|this dataset)\b[^\n]{0,200} is restricted\.[^\n]*"
    rb"|invalid username or password)\.?\s*)",
    re.IGNORECASE | re.DOTALL,
)
_REFUSAL_SIZE = 1024
_COMMENT = ord("#")
_POINTERS = {
    b"version https://git-lfs.github.com/spec/": ("a Git LFS pointer", "git lfs pull"),
    b"/annex/objects/": ("a git-annex pointer", "git annex get"),
}
_NOT_READ = {
    b"7z\xbc\xaf\x27\x1c": "a 7z archive",
    b"Rar!\x1a\x07": "a RAR archive",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
    b"\xff\x06\x00\x00sNaPpY": "compressed with Snappy",
    b"\x1f\x9d\x90": "compressed with Unix compress",
    b"LZIP\x01": "compressed with lzip",
    b"\x89LZO\x00": "compressed with lzop",
    b"SEQ\x06": "a Hadoop sequence file",
    b"FEA1\x00": "a Feather file of version 1",
    b"Obj\x01": "an Avro file",
    b"PACK\x00\x00\x00": "a git pack",
}
_ASSETS = {b"SQLite format 3\x00": "an SQLite database", b"%PDF-": "a PDF document"}
_NOT_READ_STARTS, _ASSET_STARTS = tuple(_NOT_READ), tuple(_ASSETS)
_DATA_NAME = re.compile(r"\.(bin|np[yz]|pkl|pickle|pt|h5|hdf5|msgpack|bson|xls|db)$", re.IGNORECASE)
_OBJECT = re.compile(_START + rb'\{\s*+"')
_TELLING_START = re.compile(
    b"|".join(map(re.escape, (*_POINTERS, *_NOT_READ, *_ASSETS, GZIP_MAGIC, ZSTD_MAGIC, PARQUET_MAGIC, ARROW_MAGIC)))
    + rb"|[\xfd-\xff]|.\*M\x18|BZh|PK|outs:|bundlekit-|"
    + _JSON.pattern
)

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


def compression_of(head: bytes) -> Compression | None:
    if head.startswith(GZIP_MAGIC):
        return "gzip"
    if head.startswith(b"\xfd7zXZ\x00"):
        return "xz"
    return "zstd" if is_zstd(head) else "bzip2" if _BZIP2.match(head) else None


def packing_of(name: str, head: bytes) -> Packing | None:
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if head.startswith(ARROW_MAGIC + b"\0\0") or (head.startswith(b"\xff\xff\xff\xff") and head[9:12] == b"\0\0\0"):
        return "arrow"
    if head.startswith(PARQUET_MAGIC + b"\x15") and not name.endswith("_metadata"):
        return "parquet"
    if 0 in head[:257] and looks_like_tar(head):
        return "tar"
    return "parquet" if _is_parquet_name(name) else None


def syntax_of(name: str, head: bytes, *, may_be_rows: bool) -> Syntax | None:
    """`may_be_rows` says that the name is no guide, as for a compressed file."""
    if named := _ROWS_NAME.search(name):
        if named[1]:
            return "JSON" if _SPREAD_JSON.match(head) else "JSONL"
        if _TWO_ROWS.match(head):
            return "JSONL"
        return "JSON" if named[2] or _JSON.match(head) else "CSV"
    if _JSON.match(head) and (may_be_rows or ".json" in name.lower() or _VAGUE_NAME.search(name)):
        return "JSONL" if _TWO_ROWS.match(head) else "JSON"
    return "hashes" if _all_match(_HASH_LINE, _first_lines(head)) else None


def _is_parquet_name(name: str) -> bool:
    return name.lower().endswith((".parquet", ".parq"))


def is_jsonl_name(name: str) -> bool:
    return bool((named := _ROWS_NAME.search(name)) and named[1])


def is_compressed_name(name: str) -> bool:
    return name.lower().endswith((".gz", ".tgz", ".zst", ".zstd", ".xz", ".bz2", ".zip"))


def _ending_of(name: str) -> str:
    """A name of the same kind: `a/b.min.js` gives `x.min.js`."""
    stem, dot, suffixes = name.rpartition("/")[2].partition(".")
    return f"x{dot}{suffixes}" if stem else dot + suffixes


def starts_with_an_object(head: bytes) -> bool:
    return bool(_OBJECT.match(head))


def is_ordinary_text(content: bytes) -> bool:
    """Whether the bytes are certainly none of the formats, pointers or lists known here, as for most files."""
    if _TELLING_START.match(content) or content.find(0, 0, HEAD_SIZE) >= 0 or _is_server_error(content):
        return False
    lines = _first_lines(content)
    return bool(lines) and not (_all_match(_HASH_LINE, lines) or _all_match(_ADDRESS_LINE, lines))


def is_shard_name(name: str) -> bool:
    return bool(_ROWS_NAME.search(name) or _PACKED_NAME.search(name)) or _is_parquet_name(name)


def is_address_list(head: bytes) -> bool:
    return _all_match(_ADDRESS_LINE, _first_lines(head))


def asset_kind(name: str, head: bytes, *, is_binary: bool) -> str | None:
    """What a file is that may hold text that is out of reach, but that source trees often have too."""
    if head.startswith(_ASSET_STARTS):
        return next(what for magic, what in _ASSETS.items() if head.startswith(magic))
    return f"binary data ({suffix[0]})" if is_binary and (suffix := _DATA_NAME.search(name)) else None


def refuse_pointer(head: bytes) -> None:
    for start, (what, command) in _POINTERS.items():
        if head.startswith(start):
            raise Unreadable(f"It is {what}, not the data.", f"Run `{command}`, then scan again.")
    if head.startswith((b"outs:\n- md5: ", b"outs:\n- hash: ")):
        raise Unreadable("It is a DVC pointer, not the data.", "Run `dvc pull`, and scan the data that it fetches.")


def refuse_own_file(head: bytes) -> None:
    """Read as plain files, these would match nothing, and pass."""
    if not (found := _OWN_FILE.match(head)):
        return
    if found[1]:
        remedy = "Move it out of the corpus. To look for what it describes, give it before --against."
        raise Unreadable("It is a fingerprint file, which holds no text.", remedy)
    raise Unreadable("It is part of an index, which holds no text.", NAME_THE_INDEX)


def refuse_server_error(head: bytes) -> None:
    if _is_server_error(head):
        raise Unreadable("It is a server's error message, as when a download has failed or needs a login.")


def refuse_web_page(head: bytes) -> None:
    if _WEB_PAGE.match(head):
        raise Unreadable("It is a web page or XML, as when a download link has expired or needs a login.")


def refuse_unknown_format(head: bytes) -> None:
    if head.startswith(_NOT_READ_STARTS):
        what = next(what for magic, what in _NOT_READ.items() if head.startswith(magic))
        raise Unreadable(f"It is {what}, which dedup does not read.", CONVERT)


def refuse_packed_name(name: str) -> None:
    """For a file whose bytes showed no known format."""
    if suffix := _PACKED_NAME.search(name):
        raise Unreadable(f"It is damaged, or in a format that dedup does not read ({suffix[0]}).", CONVERT)


def _is_server_error(head: bytes) -> bool:
    return len(head) < _REFUSAL_SIZE and bool(_REFUSAL.fullmatch(head))


def _first_lines(head: bytes) -> list[bytes]:
    return [line for line in head[:1024].split(b"\n", 8)[:8] if line.strip() and line[0] != _COMMENT]


def _all_match(pattern: re.Pattern[bytes], lines: list[bytes]) -> bool:
    """Whether every line matches, except perhaps a title and a last line that was cut off."""
    return bool(lines) and (all(map(pattern.match, lines[1:-1] or lines[-1:])) or bool(pattern.fullmatch(lines[0])))


def is_index(path: str | Path) -> bool:
    """Either name is enough, so that an index which lost its manifest is not taken for a corpus."""
    return any(os.path.lexists(os.path.join(path, name)) for name in INDEX_NAMES)


def is_metadata(name: str) -> bool:
    return bool(_METADATA.fullmatch(_base(name)))


def is_checksums(name: str) -> bool:
    return bool(_CHECKSUMS.fullmatch(_base(name)))


def is_code(name: str) -> bool:
    return _kind(_ending_of(name))[2] and not is_metadata(name)


def is_shard(name: str) -> bool:
    """`formats.is_shard_name`, remembered for each kind of name."""
    return _kind(_ending_of(name))[0]


def is_named_like_a_shard(name: str) -> bool:
    return bool(_SHARD_LIKE.search(_base(name)))


def folder_kind_of(files: Iterable[File]) -> FolderKind:
    shards = shards_size = assets = code = code_size = 0
    for name, size, _ in files:
        is_shard, is_asset, may_be_code = _kind(_ending_of(name))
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
    is_shard, is_asset = is_shard_name(ending), bool(_ASSET.fullmatch(ending))
    return is_shard, is_asset, not (is_shard or is_asset or _NEUTRAL.fullmatch(ending))
