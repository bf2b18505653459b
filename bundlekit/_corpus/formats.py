"""Telling a corpus file's format from its name and first bytes."""

import re

from bundlekit._corpus.model import Unreadable

PARQUET_MAGIC = b"PAR1"

_JSONL_NAME = re.compile(r"\.(jsonl|ndjson|jsonlines)(\.(gz|gzip|zst|zstd))?$", re.IGNORECASE)
_TWO_ROWS = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\{[^\n]*\}[ \t\r]*+\n\s*+\{")
_ONE_ROW = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\{[^\n]{2,}+\s*+\Z")
_OTHER_TABLE_NAME = re.compile(r"\.(csv|tsv|json)(\.(gz|gzip|zst|zstd))?$", re.IGNORECASE)
_HASH_LINE = re.compile(rb"(\w+:)?[0-9a-fA-F]{32}")
_POINTERS = {
    b"version https://git-lfs.github.com/spec/": ("a Git LFS pointer", "git lfs pull"),
    b"/annex/objects/": ("a git-annex pointer", "git annex get"),
}
_NOT_READ_YET = {
    b"PK\x03\x04": "a zip archive",
    b"7z\xbc\xaf\x27\x1c": "a 7z archive",
    b"Rar!\x1a\x07": "a RAR archive",
    b"\xfd7zXZ\x00": "compressed with xz",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
    b"\xff\x06\x00\x00sNaPpY": "compressed with Snappy",
    **{b"BZh%d1AY&SY" % level: "compressed with bzip2" for level in range(1, 10)},
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "an Avro file",
    b"SQLite format 3\x00": "an SQLite database",
    b"%PDF-": "a PDF document",
    b"PACK\x00\x00\x00": "a git pack",
}
_MAGICS = tuple(_NOT_READ_YET)
_PACKED_NAME = re.compile(
    r"\.(arrow|feather|orc|avro|tfrecords?|mds|lance|duckdb|br|bz2|xz|lzma|lz4|snappy|gz|tgz|zstd?|zip|tar|7z)$",
    re.IGNORECASE,
)
_CONVERT = "Extract it, or convert it to Parquet or JSONL, and scan that. If it is no part of the corpus, move it out."


def is_parquet_name(name: str) -> bool:
    return name.lower().endswith((".parquet", ".parq"))


def is_jsonl_name(name: str) -> bool:
    return bool(_JSONL_NAME.search(name))


def is_other_table_name(name: str) -> bool:
    return bool(_OTHER_TABLE_NAME.search(name))


def is_hash_list(head: bytes) -> bool:
    """Whether the lines start with digests, but for a title."""
    lines = head[:1024].split(b"\n", 4)[:4]
    return all(map(_HASH_LINE.match, lines[1:-1] or lines[:1]))


def holds_json_rows(head: bytes, *, one_is_enough: bool) -> bool:
    return bool(_TWO_ROWS.match(head) or (one_is_enough and _ONE_ROW.match(head)))


def refuse_pointer(head: bytes) -> None:
    for start, (what, command) in _POINTERS.items():
        if head.startswith(start):
            raise Unreadable(f"It is {what}, not the data.", f"Run `{command}`, then scan again.")


def refuse_unknown_format(head: bytes) -> None:
    if head.startswith(_MAGICS):
        what = next(what for magic, what in _NOT_READ_YET.items() if head.startswith(magic))
    elif head[257:263] in (b"ustar\x00", b"ustar ") and 0 in head[:257]:
        what = "a tar archive"
    elif head.startswith(b"\xff\xff\xff\xff") and head[6:8] == b"\0\0" and head[9:12] == b"\0\0\0":
        what = "an Arrow stream"
    else:
        return
    raise Unreadable(f"It is {what}, which dedup does not read.", _CONVERT)


def refuse_packed_name(name: str) -> None:
    """For a file whose bytes showed no known format."""
    if suffix := _PACKED_NAME.search(name):
        raise Unreadable(f"It is damaged, or in a format that dedup does not read ({suffix[0]}).", _CONVERT)
