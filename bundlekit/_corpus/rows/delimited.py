"""CSV and TSV.

The csv module's limit on a cell can only be raised for the whole process, and pyarrow takes a cell whose quote is never
closed for a whole one.
"""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice, zip_longest
from typing import NamedTuple

from bundlekit._core.limits import MIB, Limits, enforce
from bundlekit._corpus import fields
from bundlekit._corpus.labels import Labels, cells_of
from bundlekit._corpus.model import Batch, Origin, Reading, Table, joined
from bundlekit._corpus.streams import gather, peek

_SEPARATORS = (b",", b"\t", b";", b"|")
_ROWS_SAMPLED = 30
_DATA_CELL = re.compile(rb".{81}|[\r\n].*[\r\n]|^[0-9a-fA-F]{32,}$", re.DOTALL)
_HEADER = "(header)"


class _Row(NamedTuple):
    cells: list[bytes]
    is_sound: bool
    end: int


class _Layout(NamedTuple):
    """`skipped` counts the title's rows and the header."""

    score: tuple[bool, int]
    separator: bytes
    skipped: int
    names: list[str]


def csv_batches(chunks: Iterator[bytes], table: Table, reading: Reading) -> Iterator[Batch]:
    head, chunks = peek(chunks, MIB // 4)
    sample = head[: MIB // 4].removeprefix(codecs.BOM_UTF8) + b"\n"
    separators = sorted(_SEPARATORS, key=lambda each: each != b"\t") if ".tsv" in table.source.name else _SEPARATORS
    _, separator, skipped, names = max((_layout(sample, each) for each in separators), key=lambda each: each.score)
    table.names.update(names)
    for rows, is_open_ended in _row_groups(chunks, separator, reading.limits):
        above, rows, skipped = rows[:skipped], rows[skipped:], max(0, skipped - len(rows))
        if above and not reading.text_field:
            # What looks like a header may be the first row of a table that has none.
            text = b"\n".join(cell for row in above for cell in row.cells)
            yield Batch.of([text], lambda _: Origin(table.source, None, _HEADER))
        for number, row in enumerate(rows):
            is_cut = is_open_ended and len(row.cells) < len(names)
            if is_cut or not row.is_sound or any(row.cells[len(names) :]):
                table.note_bad_row(table.rows + number)
        yield from _columns(rows, names, table, reading)
        table.rows += len(rows)


def _columns(rows: list[_Row], names: list[str], table: Table, reading: Reading) -> Iterator[Batch]:
    width = len(names)
    # Cells past the header's end stay together, so that one ragged row cannot widen all the others.
    cells = [
        [*row.cells[:width], b" ".join(row.cells[width:])] if len(row.cells) > width else row.cells for row in rows
    ]
    columns = list(zip([*names, "(others)"], zip_longest(*cells, fillvalue=b""), strict=False))
    labels = Labels(table, table.rows, names, reading, partial(cells_of, dict(reversed(columns))))
    for name, column in columns:
        if fields.is_scanned(name, reading) and any(column):
            yield labels.batch(name, *joined(column))


def _row_groups(chunks: Iterator[bytes], separator: bytes, limits: Limits) -> Iterator[tuple[list[_Row], bool]]:
    """Runs of rows. A last row with no line end comes alone, and is marked."""
    pending = b""
    # Reading as much again each time keeps the work on a huge cell linear.
    while more := gather(chunks, max(1, len(pending))):
        data = (pending + more).removeprefix(codecs.BOM_UTF8)
        rows = list(_rows(data, separator))
        pending = data[rows[-1].end :] if rows else data
        enforce(limits, "max_line_size", len(pending))
        yield [row for row in rows if any(row.cells)], False
    if pending.strip():
        last = next(_rows(pending + b"\n", separator), None) or _Row([pending], False, 0)
        yield [last] if any(last.cells) else [], True


@cache
def _cell(separator: bytes) -> re.Pattern[bytes]:
    plain = rb"[^%b\r\n]*+" % separator
    return re.compile(rb'(?: *+"((?:[^"]++|"")*+)" *+|(?! *+"))(%b)(?:([%b])|\r\n?|\n)' % (plain, separator))


def _rows(data: bytes, separator: bytes) -> Iterator[_Row]:
    """Each row that is whole."""
    match, end, cells, is_sound = _cell(separator).match, 0, [], True
    while cell := match(data, end):
        (quoted, plain, goes_on), end = cell.groups(), cell.end()
        if quoted is None:
            cells.append(b"" if plain.isspace() else plain)
        else:
            cells.append(quoted.replace(b'""', b'"') + plain)
            is_sound = is_sound and not plain
        if not goes_on:
            yield _Row(cells, is_sound, end)
            cells, is_sound = [], True


def _layout(sample: bytes, separator: bytes) -> _Layout:
    rows = list(islice((row for row in _rows(sample, separator) if any(row.cells)), _ROWS_SAMPLED))
    widths = Counter(len(row.cells) for row in rows if row.is_sound)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    agreeing = widths[width] * (width > 1)
    titles = [[cell.strip().decode(errors="backslashreplace") for cell in row.cells] for row in rows]
    top = next((place for place, row in enumerate(rows) if any(map(_DATA_CELL.search, row.cells))), len(rows))
    wide = [place for place in range(top) if len(titles[place]) >= width]
    known = [place for place in wide if any(map(fields.is_well_known, titles[place]))]
    # A spreadsheet pads a title to the table's width.
    full = [place for place in wide if 2 * sum(map(bool, titles[place])) > width]
    if (place := next(iter(known or full), None)) is None:
        return _Layout((False, agreeing), separator, 0, [f"column{number + 1}" for number in range(width)])
    names = [name or f"column{number + 1}" for number, name in enumerate(titles[place])]
    return _Layout((bool(known), agreeing), separator, place + 1, names)
