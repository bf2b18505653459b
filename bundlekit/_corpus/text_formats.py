"""Read plain text files and CSV, and decide whether a JSON or CSV file is a table or one document.

A doubtful file is read both ways. CSV is parsed here because the csv module's cell limit can only be raised for the
whole process, and pyarrow accepts a cell whose quote is never closed.
"""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice, zip_longest
from typing import NamedTuple

from bundlekit._corpus import fields, formats
from bundlekit._corpus.fields import hash_list_batches, is_blank, with_digests
from bundlekit._corpus.jsonl import as_lines, jsonl_batches
from bundlekit._corpus.labels import Labels, cells_of
from bundlekit._corpus.model import (
    INSIDE,
    Batch,
    CorpusFile,
    Origin,
    ReadLedger,
    ReadOptions,
    TableStats,
    Unreadable,
    joined,
)
from bundlekit._corpus.streams import gather, peek
from bundlekit._util.limits import MIB, Limits, enforce

SLICE_SIZE = 16 * MIB
SLICE_OVERLAP = MIB

_SHARD_SIZE = MIB

_SEPARATORS = (b",", b"\t", b";", b"|")
_ROWS_SAMPLED = 30
_DATA_CELL = re.compile(rb".{81}|[\r\n].*[\r\n]|^[0-9a-fA-F]{32,}$", re.DOTALL)
_ESCAPE = re.compile(rb'\\([\\"\r\n,\t;|])')
_HEADER = "(header)"


class PlainFiles:
    """Gathers files that are one document each into batches."""

    def __init__(self, ledger: ReadLedger) -> None:
        self._ledger, self._size = ledger, 0
        self._texts: list[tuple[CorpusFile, bytes]] = []

    def read(self, source: CorpusFile, chunks: Iterator[bytes], *, is_text: bool, is_metadata: bool) -> Iterator[Batch]:
        """A huge file is scanned in slices that overlap."""
        overlap = b""
        while text := gather(chunks, SLICE_SIZE):
            size = len(text) * (is_text and not is_blank(text))
            self._ledger.text_size += size
            self._ledger.metadata_size += size * is_metadata
            yield from self.add(source, overlap + text)
            overlap = text[-SLICE_OVERLAP:]
        self._ledger.files += 1

    def take(self, source: CorpusFile, text: bytes, *, is_metadata: bool) -> bool:
        """`read`, for a whole small text. Returns whether it is time to `flush`."""
        ledger, size = self._ledger, 0 if is_blank(text) else len(text)
        ledger.text_size += size
        ledger.metadata_size += size * is_metadata
        ledger.files += 1
        self._texts.append((source, text))
        self._size += len(text)
        return self._size >= MIB

    def add(self, source: CorpusFile, text: bytes) -> Iterator[Batch]:
        self._texts.append((source, text))
        self._size += len(text)
        return self.flush() if self._size >= MIB else iter(())

    def flush(self) -> Iterator[Batch]:
        if self._texts:
            sources, texts = zip(*self._texts, strict=True)
            self._texts, self._size = [], 0
            yield Batch.of(texts, lambda document: Origin(sources[document]))


def is_plain_file(source: CorpusFile, syntax: formats.Syntax, head: bytes) -> bool:
    """Whether it is certain, before reading it, that the file is no shard."""
    if formats.is_jsonl_name(source.name) or source.path == source.corpus or source.size >= _SHARD_SIZE:
        return False
    if formats.is_metadata(source.name):
        return not (syntax == "hashes" and formats.is_checksums(source.name) and source.folder_kind == "data")
    is_sample = INSIDE in source.name and syntax == "JSON" and head.lstrip().startswith(b"{")
    return is_sample or (source.folder_kind == "tree" and len(head) < _SHARD_SIZE)


def row_batches(
    source: CorpusFile,
    syntax: formats.Syntax,
    chunks: Iterator[bytes],
    reading: ReadOptions,
    ledger: ReadLedger,
    plain: PlainFiles,
) -> Iterator[Batch]:
    table = TableStats(source, syntax="JSON" if syntax == "JSONL" else syntax)
    ledger.tables.append(table)
    if formats.is_jsonl_name(source.name):
        yield from _parsed(syntax, chunks, table, reading)
        return
    head, chunks = peek(chunks, 1 if syntax == "JSONL" and source.folder_kind == "data" else SLICE_SIZE)
    chunks = (chunk[start : start + MIB] for chunk in chunks for start in range(0, len(chunk), MIB))
    fault = None
    try:
        formats.refuse_web_page(head)
        yield from _parsed(syntax, chunks, table, reading)
    except Unreadable as error:
        fault = error
    if len(head) < _SHARD_SIZE and not _is_surely_a_shard(table):
        # Damage to the compression around it is no less damage for that.
        for _ in chunks:
            pass
        ledger.tables.pop()
        yield from plain.read(source, iter([head]), is_text=syntax != "hashes", is_metadata=not table.text_fields)
        return
    is_doubtful = source.folder_kind != "data" or not any(map(fields.is_text_name, table.text_fields))
    if is_doubtful and len(head) < SLICE_SIZE and not reading.text_field and syntax != "JSONL":
        yield from plain.add(source, head)
    if fault:
        raise fault


def _parsed(
    syntax: formats.Syntax, chunks: Iterator[bytes], table: TableStats, reading: ReadOptions
) -> Iterator[Batch]:
    if syntax == "hashes":
        return hash_list_batches(chunks, table, reading)
    if syntax == "CSV":
        return with_digests(_csv_batches(chunks, table, reading), table)
    return with_digests(jsonl_batches(as_lines(chunks) if syntax == "JSON" else chunks, table, reading), table)


def _is_surely_a_shard(table: TableStats) -> bool:
    source = table.source
    if source.folder_kind == "data" and INSIDE not in source.name:
        return True
    if formats.is_named_like_a_shard(source.name) or any(map(fields.is_text_name, table.text_fields)):
        return True
    return bool(table.hash_fields) and table.rows > 1 and not source.name.rpartition("/")[2].startswith(".")


class _Row(NamedTuple):
    cells: list[bytes]
    is_sound: bool
    end: int
    ends_in_backslash: bool = False


class _Dialect(NamedTuple):
    """`sign` is in any data that needs the dialect."""

    has_quotes: bool
    has_escapes: bool
    sign: re.Pattern[bytes]


_USUAL = _Dialect(True, False, re.compile(b""))
_DIALECTS = (
    _USUAL,
    _Dialect(False, True, re.compile(rb"\\[\r\n,\t;|]")),  # pandas with QUOTE_NONE, and MySQL
    _Dialect(True, True, re.compile(rb'\\"')),  # Spark
)


class _Layout(NamedTuple):
    """`skipped` counts the title's rows and the header."""

    score: tuple[bool, bool, int]
    separator: bytes
    skipped: int
    names: list[str]


def _csv_batches(chunks: Iterator[bytes], table: TableStats, reading: ReadOptions) -> Iterator[Batch]:
    head, chunks = peek(chunks, MIB // 4)
    sample = head[: MIB // 4].removeprefix(codecs.BOM_UTF8) + b"\n"
    separators = sorted(_SEPARATORS, key=lambda each: each != b"\t") if ".tsv" in table.source.name else _SEPARATORS
    layouts = (
        _layout(sample, each, dialect) for dialect in _DIALECTS if dialect.sign.search(sample) for each in separators
    )
    layout = max(layouts, key=lambda each: each.score)
    skipped, names = layout.skipped, layout.names
    table.names.update(names)
    for rows, is_open_ended in _row_groups(chunks, layout, reading.limits):
        above, rows, skipped = rows[:skipped], rows[skipped:], max(0, skipped - len(rows))
        if above and not reading.text_field:
            # What looks like a header may be the first row of a table that has none.
            text = b"\n".join(cell for row in above for cell in row.cells)
            yield Batch.of([text], lambda _: Origin(table.source, None, _HEADER))
        for number, row in enumerate(rows):
            is_cut = len(row.cells) < len(names) and (
                is_open_ended or (number > 0 and rows[number - 1].ends_in_backslash)
            )
            if is_cut or not row.is_sound or any(row.cells[len(names) :]):
                table.note_bad_row(table.rows + number)
        yield from _column_batches(rows, names, table, reading)
        table.rows += len(rows)


def _column_batches(rows: list[_Row], names: list[str], table: TableStats, reading: ReadOptions) -> Iterator[Batch]:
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


def _row_groups(chunks: Iterator[bytes], layout: _Layout, limits: Limits) -> Iterator[tuple[list[_Row], bool]]:
    """Runs of rows. A last row with no line end comes alone, and is marked."""
    pending, dialect, skipped = b"", _USUAL, layout.skipped
    # Reading as much again each time keeps the work on a huge cell linear.
    while more := gather(chunks, max(1, len(pending))):
        data = (pending + more).removeprefix(codecs.BOM_UTF8)
        rows = list(_rows(data, layout.separator, dialect))
        # The first cell that needs an escape may lie anywhere in the file.
        if not _all_fit(rows, skipped, layout):
            dialect, rows = _in_another_dialect(data, skipped, layout, dialect) or (dialect, rows)
        pending = data[rows[-1].end :] if rows else data
        enforce(limits, "max_line_size", len(pending))
        yield (rows := [row for row in rows if any(row.cells)]), False
        skipped = max(0, skipped - len(rows))
    if pending.endswith(b"\n") and (other := _in_another_dialect(pending, skipped, layout, dialect)) and other[1]:
        dialect, rows = other
        pending = pending[rows[-1].end :]
        yield [row for row in rows if any(row.cells)], False
    if pending.strip():
        last = next(_rows(pending + b"\n", layout.separator, dialect), None) or _Row([pending], False, 0)
        yield [last] if any(last.cells) else [], True


def _in_another_dialect(
    data: bytes, skipped: int, layout: _Layout, tried: _Dialect
) -> tuple[_Dialect, list[_Row]] | None:
    for dialect in _DIALECTS:
        if dialect != tried and dialect.sign.search(data):
            rows = list(_rows(data, layout.separator, dialect))
            unfinished = _rows(data[rows[-1].end if rows else 0 :] + b" \n", layout.separator, dialect)
            if _all_fit(rows, skipped, layout) and all(len(row.cells) <= len(layout.names) for row in unfinished):
                return dialect, rows
    return None


def _all_fit(rows: list[_Row], skipped: int, layout: _Layout) -> bool:
    filled, width = islice((row for row in rows if any(row.cells)), skipped, None), len(layout.names)
    return all(row.is_sound and len(row.cells) == width and not row.ends_in_backslash for row in filled)


@cache
def _cell(separator: bytes, dialect: _Dialect) -> re.Pattern[bytes]:
    plain, quoted = rb"[^%b\r\n]*+" % separator, rb'(?:[^"]++|"")*+'
    if dialect.has_escapes:
        plain, quoted = rb"(?:[^%b\r\n\\]++|\\.)*+" % separator, rb'(?:[^"\\]++|\\.)*+'
    start = rb'(?: *+"(%b)" *+|(?! *+"))' % quoted if dialect.has_quotes else rb"((?!))?"
    return re.compile(rb"%b(%b)(?:([%b])|\r\n?|\n)" % (start, plain, separator), re.DOTALL)


def _rows(data: bytes, separator: bytes, dialect: _Dialect) -> Iterator[_Row]:
    """Each row that is whole."""
    match, end, cells, is_sound = _cell(separator, dialect).match, 0, [], True
    has_escapes = dialect.has_escapes
    while cell := match(data, end):
        (quoted, plain, goes_on), end = cell.groups(), cell.end()
        if quoted is None:
            cells.append(b"" if plain.isspace() else _unescaped(plain) if has_escapes else plain)
        else:
            cells.append((_unescaped(quoted) if has_escapes else quoted.replace(b'""', b'"')) + plain)
            is_sound = is_sound and not plain
        if not goes_on:
            yield _Row(cells, is_sound, end, not has_escapes and plain.endswith(b"\\"))
            cells, is_sound = [], True


def _unescaped(cell: bytes) -> bytes:
    return b"".join(_ESCAPE.split(cell))


def _layout(sample: bytes, separator: bytes, dialect: _Dialect) -> _Layout:
    rows = list(islice((row for row in _rows(sample, separator, dialect) if any(row.cells)), _ROWS_SAMPLED))
    widths = Counter(len(row.cells) for row in rows if row.is_sound)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    agreeing = widths[width] * (width > 1)
    needs_escapes = dialect.has_escapes and widths[width] == len(rows) > 1
    agreeing *= needs_escapes or not dialect.has_escapes
    titles = [[cell.strip().decode(errors="backslashreplace") for cell in row.cells] for row in rows]
    top = next((place for place, row in enumerate(rows) if any(map(_DATA_CELL.search, row.cells))), len(rows))
    wide = [place for place in range(top) if len(titles[place]) >= width]
    known = [place for place in wide if any(map(fields.is_well_known, titles[place]))]
    # A spreadsheet pads a title to the table's width.
    full = [place for place in wide if 2 * sum(map(bool, titles[place])) > width]
    if (place := next(iter(known or full), None)) is None:
        return _Layout(
            (False, needs_escapes and width > 1, agreeing),
            separator,
            0,
            [f"column{number + 1}" for number in range(width)],
        )
    names = [name or f"column{number + 1}" for number, name in enumerate(titles[place])]
    return _Layout((bool(known), needs_escapes and (width > 1 or bool(known)), agreeing), separator, place + 1, names)
