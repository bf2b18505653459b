"""Read JSON lines, and JSON in any other layout by rewriting it as lines. A bad row never costs the others.

`split` is the Python version of columns.c. It uses the standard parser because msgspec refuses NaN and lone surrogates,
which real corpora hold.
"""

import codecs
import json
import re
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, chain
from typing import IO

import numpy as np

from bundlekit._corpus import fields
from bundlekit._corpus.labels import Cells, Labels, value_in
from bundlekit._corpus.model import BAD_ROWS_NAMED, Batch, Origin, ReadOptions, TableStats, Unreadable
from bundlekit._corpus.streams import peek, whole_lines
from bundlekit._fingerprint import backend
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._integrity.archive import CHUNK
from bundlekit._util.workers import read_ahead

Column = tuple[int, bytes, bytes, bytes, bytes]
Split = tuple[list[Column], bytes, bytes]

OVERLAPPED_TEXT = 64 * CHUNK
"""A stream this long could not be cut into parts. From here on, a second thread parses it while the first scans."""

_MAX_DEPTH = 200
# Objects become tuples of pairs, so that a repeated key hides no text. Python refuses very long integers.
_AS_PAIRS = json.JSONDecoder(object_pairs_hook=tuple, parse_int=len, strict=False)
_AS_DICTS = json.JSONDecoder(parse_int=str, strict=False)
_LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")

_Fields = dict[tuple[int, bytes], int]

_MAX_NAME = 1024
_LONG_KEY = 200
_MANY_KEYS = 200

_WRAPPER = re.compile(
    rb'\{(?:\s*"\w{1,40}"\s*:\s*(?:"[\w .:-]{0,40}"|[\w.-]+)\s*,){0,8}\s*'
    rb'"(?:data|rows|records|items|examples|documents|instances|samples|train)"\s*:\s*(?=\[)'
)
_IS_MARK = bytes(byte in b'"[]{},' for byte in range(256))
_STEP = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_ONE_LINE = bytes.maketrans(b"\n", b" ")
_QUOTE, _COMMA, _NEWLINE, _OPEN, _CLOSE = b'",\n[]'
_CUT = "The JSON stops before its last bracket, as after an interrupted download."


def split(lines: bytes) -> Split:
    """See `_columns.split`."""
    fields: _Fields = {}
    texts: dict[int, dict[int, list[bytes]]] = {}
    starts, bad_rows = array("q"), array("q")
    for row, (start, line) in enumerate(_rows(lines)):
        starts.append(start)
        try:
            strings = list(_strings(_AS_PAIRS.decode(line.decode(errors="surrogateescape")), 0, fields, 0))
        except (ValueError, RecursionError):
            bad_rows.append(row)
            continue
        for field, text in strings:
            texts.setdefault(field, {}).setdefault(row, []).append(text)
    columns = [_column(*name, texts.get(field, {})) for field, name in enumerate([(0, b""), *fields])]
    return columns, starts.tobytes(), bad_rows.tobytes()


def _first_value(lines: bytes) -> object:
    return _AS_DICTS.raw_decode(lines.decode(errors="surrogateescape"))[0]


def _rows(lines: bytes) -> Iterator[tuple[int, bytes]]:
    end = -1
    for line in lines.split(b"\n"):
        end += len(line) + 1
        if row := line.removeprefix(codecs.BOM_UTF8).lstrip(b" \t\r"):
            yield end - len(row), row


def _strings(value: object, field: int, fields: _Fields, depth: int) -> Iterator[tuple[int, bytes]]:
    if isinstance(value, str) and value:
        yield field, _encoded(value)
    elif isinstance(value, list | tuple):
        if depth == _MAX_DEPTH:
            raise RecursionError
        for item in value:
            inner = field
            if isinstance(value, tuple):
                key, item = item
                inner = fields.setdefault((field, _encoded(key)), len(fields) + 1)
            yield from _strings(item, inner, fields, depth + 1)


def _encoded(text: str) -> bytes:
    return (text if text.isascii() else _LONE_SURROGATE.sub("?", text)).encode(errors="surrogateescape")


def _column(parent: int, key: bytes, rows: dict[int, list[bytes]]) -> Column:
    documents = [b"\n".join(texts) for texts in rows.values()]
    offsets = array("q", [0, *accumulate(map(len, documents))])
    return parent, key, b"".join(documents), offsets.tobytes(), array("q", rows).tobytes()


def jsonl_batches(chunks: Iterator[bytes], table: TableStats, reading: ReadOptions) -> Iterator[Batch]:
    for lines, (columns, packed_starts, packed_bad_rows) in _split_lines(whole_lines(chunks, reading.limits)):
        starts, bad_rows = _numbers(packed_starts), _numbers(packed_bad_rows)
        first_row = table.rows
        table.rows += len(starts)
        table.bad_rows += len(bad_rows)
        table.first_bad_rows += (first_row + bad_rows[: BAD_ROWS_NAMED - len(table.first_bad_rows)]).tolist()
        names = _names(columns)
        fields.record_names(table.names, names[1:], reading)
        labels = Labels(table, first_row, names, reading, partial(_cells, lines, starts, names, columns))
        for name, (_, key, data, offsets, rows) in zip(names, columns, strict=True):
            if data and fields.is_scanned(name, reading):
                yield labels.batch(name, memoryview(data), _numbers(offsets), _numbers(rows))
            elif key and not (data or reading.text_field) and (len(columns) < _MANY_KEYS or fields.is_token_name(name)):
                fields.note_tokens_in_json(table, name, key, lines)
        if not reading.text_field:
            yield from _long_keys(columns, table)


def _split_lines(pieces: Iterator[bytes]) -> Iterator[tuple[bytes, Split]]:
    splits, size = ((lines, _split(lines)) for lines in pieces), 0
    for each in splits:
        yield each
        if (size := size + len(each[0])) > OVERLAPPED_TEXT:
            yield from read_ahead(splits)


def _long_keys(columns: list[Column], table: TableStats) -> Iterator[Batch]:
    """Yield long keys as documents, since a cache of answers has its prompts as keys."""
    if keys := [key for _, key, *_ in columns if len(key) >= _LONG_KEY]:
        yield Batch.of(keys, lambda _: Origin(table.source, None, "(keys)"))


def lines_starting_in(file: IO[bytes], span: range) -> Iterator[bytes]:
    """The bytes of every line that starts within `span`."""
    file.seek(max(0, span.start - 1))
    while span.start and file.tell() < span.stop and file.readline(CHUNK)[-1:] not in (b"\n", b""):
        pass
    chunk = b"\n"
    while (left := span.stop - file.tell()) > 0 or not chunk.endswith(b"\n"):
        if not (chunk := file.read(min(left, CHUNK)) if left > 0 else file.readline(CHUNK)):
            return
        yield chunk


def _split(lines: bytes) -> Split:
    if backend.backend_name() != "c":
        return split(lines)
    from bundlekit._corpus import _columns

    return _columns.split(lines)


def _names(columns: list[Column]) -> list[str]:
    names = [fields.WHOLE_ROW]
    for parent, key, *_ in columns[1:]:
        name = key.decode(errors="backslashreplace")
        names.append((f"{names[parent]}.{name}" if parent else name)[:_MAX_NAME])
    return names


def _cells(lines: bytes, starts: Indexes, names: list[str], columns: list[Column], name: str) -> Cells:
    """Strings have been split off already. Only for a number or the like is the row parsed again."""
    if name not in names:
        return lambda _: None
    _, _, data, offsets, rows = columns[names.index(name)]
    bounds, keys = _numbers(offsets).tolist(), name.split(".")
    places = {row: place for place, row in enumerate(_numbers(rows).tolist())}

    def cell(row: int) -> object:
        if (place := places.get(row)) is not None:
            return data[bounds[place] : bounds[place + 1]]
        end = starts[row + 1] if row + 1 < len(starts) else len(lines)
        return value_in(_first_value(lines[starts[row] : end]), keys)

    return cell


def _numbers(packed: bytes) -> Indexes:
    return np.frombuffer(packed, np.int64)


def as_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A row is an item of the outermost array, or of one such as `{"data": […]}`, or else an outermost object."""
    head, chunks = peek(chunks, 4096)
    next(chunks)
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    wrapper = _WRAPPER.match(head)
    chunks = chain([head[wrapper.end() :] if wrapper else head], chunks)
    if not wrapper:
        yield from _Splitter(in_array=head.startswith(b"[")).lines(chunks)
        return
    splitter = _Splitter(in_array=True, stops=True)
    yield from splitter.lines(chunks)
    rest, chunks = peek(chain([splitter.rest], chunks), 4096)
    if len(rest) < 4096 and rest.strip() == b"}":
        yield from (chunk[:0] for chunk in chunks)
    else:
        yield from _Splitter(in_array=False).lines(chain([b'{"":0'], chunks))


class _Splitter:
    """Rewrites JSON as lines. With `stops` it ends after the first array, leaving the chunk's remainder in `rest`."""

    def __init__(self, *, in_array: bool, stops: bool = False) -> None:
        self._in_array, self._stops = in_array, stops
        self._depth, self._in_string, self._escaped, self._stopped = 0, False, False, False
        self.rest = b""

    def lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in filter(None, chunks):
            yield self._rewritten(chunk)
            if self._stopped:
                return
        if self._depth or self._in_string:
            raise Unreadable(_CUT)

    def _rewritten(self, chunk: bytes) -> bytes:
        places, marks = self._marks(chunk)
        steps = _STEP[marks]
        depths = self._depth + steps.cumsum()
        self._depth = int(depths[-1]) if len(depths) else self._depth
        lines = np.frombuffer(bytearray(chunk.translate(_ONE_LINE)), np.uint8)
        ends = places[(depths == 0) & (steps < 0)]
        if not self._in_array:
            return np.insert(lines, ends + 1, _NEWLINE).tobytes()
        between = (depths == 1) & ((marks == _COMMA) | (marks == _OPEN))
        lines[places[between | ((depths == 0) & (marks == _CLOSE))]] = _NEWLINE
        if self._stops and len(ends):
            self._stopped, self.rest, lines = True, chunk[ends[0] + 1 :], lines[: ends[0] + 1]
        return lines.tobytes()

    def _marks(self, chunk: bytes) -> tuple["np.typing.NDArray[np.intp]", "np.typing.NDArray[np.uint8]"]:
        """The places and the bytes of the brackets and commas that are outside strings."""
        masked = (b"_" + chunk[1:] if self._escaped else chunk).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = masked.endswith(b"\\")
        places = np.flatnonzero(np.frombuffer(masked.translate(_IS_MARK), np.bool_))
        marks = np.frombuffer(masked, np.uint8)[places]
        inside = np.logical_xor.accumulate(marks == _QUOTE) ^ self._in_string
        self._in_string = bool(inside[-1]) if len(inside) else self._in_string
        return places[~inside], marks[~inside]
