"""JSON lines. A row is a line that is not blank, and a bad one never costs the others."""

from collections.abc import Iterator
from functools import partial
from typing import IO

import numpy as np

from bundlekit._corpus import fields, tokens
from bundlekit._corpus.labels import Cells, Labels, value_in
from bundlekit._corpus.model import BAD_ROWS_NAMED, Batch, Origin, Reading, Table
from bundlekit._corpus.rows import json_rows
from bundlekit._corpus.streams import whole_lines
from bundlekit._fingerprint import backend
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._integrity.archive import CHUNK

_MAX_NAME = 1024
_LONG_KEY = 200
_MANY_KEYS = 200


def jsonl_batches(chunks: Iterator[bytes], table: Table, reading: Reading) -> Iterator[Batch]:
    for lines in whole_lines(chunks, reading.limits):
        columns, packed_starts, packed_bad_rows = _split(lines)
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
            elif key and not (data or reading.text_field) and (len(columns) < _MANY_KEYS or tokens.is_token_name(name)):
                tokens.note_in_json(table, name, key, lines)
        if not reading.text_field:
            yield from _long_keys(columns, table)


def _long_keys(columns: list[json_rows.Column], table: Table) -> Iterator[Batch]:
    """A cache of answers has its prompts for keys."""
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


def _split(lines: bytes) -> json_rows.Split:
    if backend.backend_name() != "c":
        return json_rows.split(lines)
    from bundlekit._corpus.rows import _columns

    return _columns.split(lines)


def _names(columns: list[json_rows.Column]) -> list[str]:
    names = [fields.WHOLE_ROW]
    for parent, key, *_ in columns[1:]:
        name = key.decode(errors="backslashreplace")
        names.append((f"{names[parent]}.{name}" if parent else name)[:_MAX_NAME])
    return names


def _cells(lines: bytes, starts: Indexes, names: list[str], columns: list[json_rows.Column], name: str) -> Cells:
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
        return value_in(json_rows.first_value(lines[starts[row] : end]), keys)

    return cell


def _numbers(packed: bytes) -> Indexes:
    return np.frombuffer(packed, np.int64)
