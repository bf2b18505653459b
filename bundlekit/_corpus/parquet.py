"""Parquet, a few rows at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import BufferedReader
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from bundlekit._corpus import fields
from bundlekit._corpus.arrow import arrow_batches, explaining_damage, holds_strings, leaf_types, token_fields
from bundlekit._corpus.labels import label_fields
from bundlekit._corpus.model import Batch, Reading, Shard, Source, Table, Unreadable
from bundlekit._corpus.pages import Irregular, require
from bundlekit._corpus.streams import expect
from bundlekit._fingerprint import backend
from bundlekit._util.limits import MIB
from bundlekit._util.workers import read_ahead

if TYPE_CHECKING:
    from bundlekit._corpus.pages import Column

OVERLAPPED_GROUP = 64 * MIB
"""A row group cannot be cut into parts. From this size, a second thread decodes it while the first scans."""

_BATCH_SIZE = 3 * MIB // 4  # Still in the cache when the kernel reads it.


def parquet_parts(source: Source, stream: IO[bytes], address: str, part_size: int, max_parts: int) -> list[Shard]:
    """Runs of row groups that hold about `part_size` bytes of data."""
    with _opened(stream) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    total = sum(group.total_byte_size for group in groups)
    parts: list[Shard] = []
    start = first_row = rows = size = 0
    for stop, group in enumerate(groups, 1):
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if size >= max(part_size, total // max_parts) or stop == len(groups):
            unspent = source.size - sum(part.size for part in parts)
            share = unspent if stop == len(groups) else source.size * size // total
            parts.append(Shard((source,), share, range(start, stop), first_row, address=address))
            start, first_row, size = stop, rows, 0
    return parts


def parquet_batches(
    shard: Shard, table: Table, reading: Reading, reach: Callable[[float], None], stream: IO[bytes]
) -> Iterator[Batch]:
    """`reach` is told the share of the rows that has been read."""
    expect(stream, ())
    with _opened(stream) as file:
        columns = _columns(file.schema_arrow, table, reading)
        if not (shard.part and shard.part.start):
            _require_all_rows(file.metadata)
        groups = shard.part or range(file.num_row_groups)
        sizes = [file.metadata.row_group(index) for index in groups]
        rows = sum(group.num_rows for group in sizes)
        if not (columns and rows):
            table.rows = rows
            return
        size = sum(group.total_byte_size for group in sizes)
        direct = _direct_columns(file, stream, groups, columns)
        batches = _records(file, groups, columns, direct, _batch_rows(rows, size, len(groups)))
        for records in read_ahead(batches) if size > OVERLAPPED_GROUP * len(groups) else batches:
            yield from arrow_batches(records, (shard.first_row or 0) + table.rows, table, reading)
            table.rows += len(records)
            reach(table.rows / rows)
        if table.rows != rows:
            raise Unreadable(f"The Parquet file is damaged: {table.rows:,} rows came where {rows:,} were promised.")


def _require_all_rows(footer: pq.FileMetaData) -> None:
    """pyarrow skips what a row group does not count. Some writers leave the total at 0, so that may be less."""
    rows = sum(footer.row_group(index).num_rows for index in range(footer.num_row_groups))
    if rows < footer.num_rows:
        raise Unreadable(f"The Parquet file is damaged: its row groups have {rows:,} of its {footer.num_rows:,} rows.")


def _records(
    file: pq.ParquetFile, groups: range, columns: list[str], direct: "dict[str, Column]", batch_rows: int
) -> Iterator[pa.RecordBatch]:
    """The same batches as pyarrow's alone. It takes over at the first page that is not regular."""
    done, rows = 0, sum(file.metadata.row_group(index).num_rows for index in groups)
    if direct:
        rest = [name for name in columns if name not in direct]
        others = file.iter_batches(batch_rows, groups, rest, use_threads=False)
        with suppress(Irregular):
            while done < rows:
                count = min(batch_rows, rows - done)
                beside: Any = next(others, ()) if rest else ()
                require(not rest or (len(beside) == count and beside.schema.names == rest))
                arrays = [direct[name].take(count) if name in direct else beside.column(name) for name in columns]
                yield pa.RecordBatch.from_arrays(arrays, columns)
                done += count
            return
        direct.clear()
    for records in file.iter_batches(batch_rows, groups, columns, use_threads=False):
        if done < len(records):
            yield records.slice(done)
        done = max(0, done - len(records))


def _direct_columns(file: pq.ParquetFile, stream: IO[bytes], groups: range, columns: list[str]) -> "dict[str, Column]":
    """The columns that are quicker to read without pyarrow.

    This is also where a remote file learns what will be read of it.
    """
    schema, direct = file.schema_arrow, dict[str, "Column"]()
    if backend.backend_name() != "c" or len(set(schema.names)) < len(schema):
        return direct
    from bundlekit._corpus import pages

    names = set(columns)
    leaves = [file.schema.column(place) for place in range(file.metadata.num_columns)]
    wanted = [place for place, leaf in enumerate(leaves) if {leaf.path, leaf.path.partition(".")[0]} & names]
    found = pages.chunks_in(stream, groups, len(leaves), wanted)
    expect(stream, (chunk.span for chunks in found.values() for chunk in chunks))
    rows = [file.metadata.row_group(index).num_rows for index in groups]
    for place, chunks in found.items():
        leaf, name = leaves[place], leaves[place].name
        is_flat = leaf.path == name and not leaf.max_repetition_level and leaf.physical_type == "BYTE_ARRAY"
        is_text = is_flat and name in names and holds_strings(schema.field(name).type)
        if is_text and pages.is_worth_reading(chunks):
            counted = list(zip(chunks, rows, strict=True))
            direct[name] = pages.Column(stream, counted, has_nulls=bool(leaf.max_definition_level))
    return direct


@contextmanager
def _opened(stream: IO[bytes]) -> Iterator[pq.ParquetFile]:
    # A file on a disk is opened again, so that pyarrow reads it without the GIL. Its defaults hold a whole row group
    # in memory and ignore page checksums.
    is_on_disk = isinstance(stream, BufferedReader)
    with (
        explaining_damage("Parquet"),
        pa.OSFile(os.fsencode(stream.name)) if is_on_disk else nullcontext(stream) as file,
    ):
        yield pq.ParquetFile(file, pre_buffer=False, buffer_size=MIB, page_checksum_verification=True)


def _columns(schema: pa.Schema, table: Table, reading: Reading) -> list[str]:
    """The columns to read. They come from the schema, since pyarrow ignores a name that is not in it."""
    leaves = [(field.name, *leaf) for field in schema for leaf in leaf_types(field.name, field.type)]
    table.names.update(name for _, name, _ in leaves)
    others = label_fields(table.names, reading).union(*(token_fields(each.name, each.type, reading) for each in schema))
    wanted = (
        column
        for column, name, kind in leaves
        if (holds_strings(kind) and fields.is_scanned(name, reading))
        or any(fields.within(name, each) for each in others)
    )
    return list(dict.fromkeys(wanted))


def _batch_rows(rows: int, size: int, groups: int) -> int:
    # A small row group may be a dictionary of long texts, each used many times.
    most = 1024 if size > 4 * MIB * groups else 256
    return max(1, min(most, _BATCH_SIZE * rows // max(size, 1)))
