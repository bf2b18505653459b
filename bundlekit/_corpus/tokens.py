"""Token ids. Without their tokenizer they cannot be searched, so they are noticed and counted."""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np

from bundlekit._corpus.model import Batch, Table
from bundlekit._fingerprint.text import is_binary

REMEDY = "Decode them with their tokenizer, and scan that text."

_NAME = re.compile(
    r"(.*[._])?((input|output|token|prompt|completion|response|chosen|rejected|target|text|code)_?ids?|tokens?|toks"
    r"|tokeni[sz]ed(_\w+)?|text|contents?|code)|ids",
    re.IGNORECASE,
)
_OTHER_NUMBERS = re.compile(r"line|offset|span|pos|embed|vector|mask|hash|signature|count|size|len|ind(ex|ices)", re.I)
_VOCABULARY = range(1000, 1 << 20)
_SHORTEST_UNNAMED = 32
_ROWS_SAMPLED = 8
_NUMBERS = re.compile(rb"[\s\[(]*+-?\d++[\s,][\d\s,.\[\]()-]*+")
_NUMBER = re.compile(rb"-?\d{1,18}")
_LIST = rb'"%b"\s*+:\s*+\[([\d\s,\[\]-]*+)(?![.eE])'
_FILE = re.compile(r"\.(?:npy|bin|pbin|ds|tok|tokens|u?int(?:16|32))(?:\.(?:gz|zstd?|xz|bz2))?$", re.IGNORECASE)
_SHARD_FILE = re.compile(r"(train|val|test|shard|part|chunk|data|tok|_document|_ids)[^/]*$", re.IGNORECASE)
_ARRAY = re.compile(rb"\x93NUMPY.{4,6}\{'descr': '[<>|](\w+)'", re.DOTALL)


def is_token_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def may_hold_tokens(name: str) -> bool:
    """For a field that holds lists of whole numbers."""
    return is_token_name(name) or not _OTHER_NUMBERS.search(name)


def note(table: Table, name: str, numbers: "np.typing.NDArray[np.int64]", rows: int, scale: float = 1) -> None:
    """`numbers` are those of `rows` rows, which stand for `scale` times as many."""
    if not len(numbers):
        return
    steps = np.diff(numbers)
    # Under another name they must look the part: long lists of a vocabulary's numbers, in no order.
    if is_token_name(name) or (
        len(numbers) >= _SHORTEST_UNNAMED * rows
        and int(numbers.max()) in _VOCABULARY
        and 4 * min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)) > np.count_nonzero(steps) > 0
    ):
        # Padding repeats one id, and stands for no text.
        table.tokens[name] = table.tokens.get(name, 0) + round(scale * (1 + np.count_nonzero(steps)))


def note_in_json(table: Table, name: str, key: bytes, lines: bytes) -> None:
    quoted = b'"%b"' % key
    if not is_token_name(name):
        # One look settles it for a plain number, which many tables have.
        after = lines.find(quoted) + len(quoted)
        if b"[" not in lines[after : after + 4] or not may_hold_tokens(name):
            return
    lists = [found[1] for found in islice(re.finditer(_LIST % re.escape(key), lines), _ROWS_SAMPLED)]
    if lists:
        note(table, name, _parsed(lists), len(lists), lines.count(quoted) / len(lists))


def note_in_strings(table: Table, name: str, batch: Batch) -> bool:
    """Whether the cells are lists of ids that are written out, as in CSV, or packed."""
    if not (is_token_name(name) and re.search("ids?$|tok", name, re.IGNORECASE)):
        return False
    size = int(batch.offsets[-1] - batch.offsets[0])
    cells = [bytes(batch.text(each)) for each in np.diff(batch.offsets).nonzero()[0][:_ROWS_SAMPLED].tolist()]
    if cells and all(map(_NUMBERS.fullmatch, cells)):
        note(table, name, _parsed(cells), len(cells), size / sum(map(len, cells)))
    elif any(map(is_binary, cells)):
        table.tokens[name] = table.tokens.get(name, 0) + size // 4
    else:
        return False
    return True


def is_token_file(name: str, head: bytes, *, is_among_data: bool) -> bool:
    """Beside scripts or in an archive, the name must speak of a data set too."""
    if not (_FILE.search(name) and (is_among_data or _SHARD_FILE.search(name.rpartition("/")[2]))):
        return False
    return array[1] in (b"u2", b"i2", b"u4", b"i4", b"u8", b"i8") if (array := _ARRAY.match(head)) else is_binary(head)


def is_embedding_file(head: bytes) -> bool:
    return bool((array := _ARRAY.match(head)) and array[1].startswith(b"f"))


def _parsed(lists: Iterable[bytes]) -> "np.typing.NDArray[np.int64]":
    return np.array(list(map(int, _NUMBER.findall(b",".join(lists)))), np.int64)
