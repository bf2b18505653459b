"""Read Parquet a few rows at a time. Imports pyarrow.

Large, flat string columns are read straight from their pages with pages.c, which saves pyarrow's copies. At the first
page that is unusual or damaged, pyarrow takes over.
"""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from io import BufferedReader, BytesIO
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from bundlekit._corpus import fields
from bundlekit._corpus.arrow import arrow_batches, explaining_damage, holds_strings, leaf_types, token_fields
from bundlekit._corpus.labels import label_fields
from bundlekit._corpus.model import Batch, CorpusFile, ReadOptions, Shard, TableStats, Unreadable
from bundlekit._corpus.streams import expect
from bundlekit._fingerprint import backend
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._util.limits import MIB
from bundlekit._util.thrift import read_struct
from bundlekit._util.workers import read_ahead

OVERLAPPED_GROUP = 64 * MIB
"""A row group cannot be cut into parts. From this size, a second thread decodes it while the first scans."""

_BATCH_SIZE = 3 * MIB  # Smaller batches spend more in Python than they save in the processor's cache.

Fields = dict[int, Any]

SMALLEST_PAGES = 1 << 16
"""Where pages are smaller than this on average, their headers would cost more here than is gained."""
_HEADER_SIZE = 1 << 14
_SMALL_PAGES_ALLOWED = 16
_MAX_PAGE_ROWS = 1 << 20
_LARGEST_USUAL_BATCH = 1 << 23
# The numbers of parquet.thrift: codecs, kinds of page, encodings, and the fields of each header.
_CODECS = _UNCOMPRESSED, _SNAPPY, _ZSTD = 0, 1, 6
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _BIT_PACKED, _RLE_DICTIONARY = 0, 2, 3, 4, 8
_ENCODINGS = (_PLAIN, _PLAIN_DICTIONARY, _RLE, _BIT_PACKED, _RLE_DICTIONARY)
_KIND, _SIZE, _PACKED_SIZE, _CRC = 1, 2, 3, 4
_DETAILS = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}
_COUNT, _ENCODING, _LEVEL_ENCODING = 1, 2, 3
_V2_ENCODING, _V2_LEVELS_SIZE, _V2_REPEATS_SIZE, _V2_IS_PACKED = 4, 5, 6, 7


def parquet_parts(source: CorpusFile, stream: IO[bytes], address: str, part_size: int, max_parts: int) -> list[Shard]:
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
    shard: Shard, table: TableStats, reading: ReadOptions, reach: Callable[[float], None], stream: IO[bytes]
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
    """Yield the same batches as pyarrow alone would, reading the `direct` columns from their pages."""
    done, rows = 0, sum(file.metadata.row_group(index).num_rows for index in groups)
    if direct:
        rest = [name for name in columns if name not in direct]
        others = file.iter_batches(batch_rows, groups, rest, use_threads=False)
        with suppress(UnsupportedPage):
            while done < rows:
                count = min(batch_rows, rows - done)
                read_by_arrow: Any = next(others, ()) if rest else ()
                require(not rest or (len(read_by_arrow) == count and read_by_arrow.schema.names == rest))
                arrays = [
                    direct[name].take(count) if name in direct else read_by_arrow.column(name) for name in columns
                ]
                yield pa.RecordBatch.from_arrays(arrays, columns)
                done += count
            return
        direct.clear()
    for records in file.iter_batches(batch_rows, groups, columns, use_threads=False):
        if done < len(records):
            yield records.slice(done)
        done = max(0, done - len(records))


def _direct_columns(file: pq.ParquetFile, stream: IO[bytes], groups: range, columns: list[str]) -> "dict[str, Column]":
    """Return the columns that are quicker to read without pyarrow, and tell a remote file which bytes to prefetch."""
    schema, sizes = file.schema_arrow, [file.metadata.row_group(index) for index in groups]
    is_large = sum(group.total_byte_size for group in sizes) >= 2 * SMALLEST_PAGES * len(groups)
    if not (is_large or hasattr(stream, "expect")) or len(set(schema.names)) < len(schema):
        return {}
    leaves = [file.schema.column(place) for place in range(file.metadata.num_columns)]
    described = _row_groups(stream)[groups.start : groups.stop]
    if [len(chunks) for chunks in described] != [len(leaves)] * len(groups):
        return {}
    names, direct = set(columns), {}
    wanted = [place for place, leaf in enumerate(leaves) if {leaf.path, leaf.path.partition(".")[0]} & names]
    expect(stream, (chunks[place].span for chunks in described for place in wanted))
    for place in wanted:
        leaf, name, chunks = leaves[place], leaves[place].name, [each[place] for each in described]
        is_flat = leaf.path == name and not leaf.max_repetition_level and leaf.physical_type == "BYTE_ARRAY"
        is_text = is_flat and name in names and holds_strings(schema.field(name).type)
        if is_text and backend.backend_name() == "c" and _is_worth_reading(chunks):
            counted = [(chunk, group.num_rows) for chunk, group in zip(chunks, sizes, strict=True)]
            direct[name] = Column(stream, counted, has_nulls=bool(leaf.max_definition_level))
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


def _columns(schema: pa.Schema, table: TableStats, reading: ReadOptions) -> list[str]:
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


with suppress(ImportError):  # Without the extension, pyarrow reads every column.
    from bundlekit._corpus import _pages


class UnsupportedPage(Exception):
    """A page that is left to pyarrow, to read or to refuse."""


def require(is_regular: object) -> None:
    if not is_regular:
        raise UnsupportedPage


class Chunk(NamedTuple):
    """One column of one row group. `size` is its size when decompressed."""

    span: range
    size: int
    values: int
    codec: int
    encodings: list[int]


class _Strings(NamedTuple):
    """Where some strings lie in `values`. A null is an empty one."""

    values: memoryview
    starts: Indexes
    lengths: Indexes


class _PageBuffer:
    """Reusable memory for decompressed pages. Fresh memory would cost a page fault for every 4 KiB."""

    def __init__(self) -> None:
        self._space = np.empty(0, np.uint8).data

    def unpacked(self, body: memoryview, size: int, codec: int) -> memoryview:
        if codec == _UNCOMPRESSED:
            require(len(body) == size)
            return body
        if size > len(self._space):
            self._space = np.empty(size * 5 // 4, np.uint8).data
        page = self._space[:size]
        require(_pages.unsnappy(body, page) if codec == _SNAPPY else _unzstd(body, page))
        return page


def _row_groups(file: IO[bytes]) -> list[list[Chunk]]:
    """Return the chunks of each row group, or nothing if the footer is irregular."""
    end = file.seek(-8, os.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    file.seek(max(0, end - size))
    return _parse_footer(file.read(size))


@lru_cache(2)  # Each part of a file has the same footer.
def _parse_footer(footer: bytes) -> list[list[Chunk]]:
    try:
        return [list(map(_chunk, group[1])) for group in read_struct(BytesIO(footer), has_lists=True)[4]]
    except (ValueError, LookupError, TypeError):
        return []


def _chunk(column: Fields) -> Chunk:
    match column[3]:
        case {2: list(encodings), 4: codec, 5: values, 6: int(size), 7: packed_size, 9: first_data} as details:
            start = min(first_data, details.get(11) or first_data)
            return Chunk(range(start, start + packed_size), size, values, codec, encodings)
    raise ValueError("a column is not described")


def _is_worth_reading(chunks: list[Chunk]) -> bool:
    return sum(chunk.size for chunk in chunks) >= 2 * SMALLEST_PAGES * len(chunks) and all(
        chunk.codec in _CODECS and all(each in _ENCODINGS for each in chunk.encodings) for chunk in chunks
    )


class Column:
    """A column that is neither nested nor repeated. Each of its `chunks` comes with the rows of its group."""

    def __init__(self, file: IO[bytes], chunks: list[tuple[Chunk, int]], *, has_nulls: bool) -> None:
        reader = _PageReader(file, has_nulls=has_nulls)
        self._rest = (page for chunk, rows in chunks for page in reader.data_pages(chunk, rows))
        self._page: _Strings | None = None
        self._batch_room = 0

    def take(self, rows: int) -> pa.Array:
        offsets, data, row = np.zeros(rows + 1, np.int64), np.empty(self._batch_room, np.uint8), 0
        # Each piece is copied at once, since the next page is unpacked over it.
        for piece in self._pieces(rows):
            start, ends = int(offsets[row]), offsets[row + 1 : row + 1 + len(piece.starts)]
            np.add(piece.lengths.cumsum(), start, out=ends)
            row, stop = row + len(ends), int(ends[-1])
            if stop > len(data):
                full, data = data, np.empty(stop * 3 // 2, np.uint8)
                data[:start], self._batch_room = full[:start], min(len(data), _LARGEST_USUAL_BATCH)
            require(_pages.gather(*piece, data[start:stop]))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1]])]
        return pa.Array.from_buffers(pa.large_binary(), rows, buffers)

    def _pieces(self, rows: int) -> Iterator[_Strings]:
        while rows:
            try:
                values, starts, lengths = self._page or next(self._rest)
            except (StopIteration, LookupError, TypeError, ValueError, OSError, zstandard.ZstdError):
                raise UnsupportedPage from None
            self._page = _Strings(values, starts[rows:], lengths[rows:]) if len(starts) > rows else None
            yield _Strings(values, starts[:rows], lengths[:rows])
            rows -= min(rows, len(starts))


class _PageReader:
    def __init__(self, file: IO[bytes], *, has_nulls: bool) -> None:
        self._file, self._has_nulls, self._credit = file, has_nulls, _SMALL_PAGES_ALLOWED * SMALLEST_PAGES
        self._buffer, self._dictionary_buffer = _PageBuffer(), _PageBuffer()

    def data_pages(self, chunk: Chunk, rows: int) -> Iterator[_Strings]:
        require(chunk.values == rows)
        dictionary, is_first = None, True
        at = chunk.span.start
        while rows:
            header, body, at = self._page_at(at, chunk)
            details = header[_DETAILS[header[_KIND]]]
            if header[_KIND] == _DICTIONARY:
                require(is_first and details[_ENCODING] in (_PLAIN, _PLAIN_DICTIONARY))
                dictionary = _plain(self._dictionary_buffer.unpacked(body, header[_SIZE], chunk.codec), details[_COUNT])
            else:
                require(0 < details[_COUNT] <= min(rows, _MAX_PAGE_ROWS))
                rows -= details[_COUNT]
                split = self._split if header[_KIND] == _DATA else self._split_v2
                yield self._strings(*split(body, header[_SIZE], details, chunk.codec), details[_COUNT], dictionary)
            is_first = False

    def _page_at(self, at: int, chunk: Chunk) -> tuple[Fields, memoryview, int]:
        """The header, the body, and where the next page starts."""
        left = chunk.span.stop - at
        require(at > 0 and left > 0)
        self._file.seek(at)
        start = BytesIO(self._file.read(min(left, _HEADER_SIZE)))
        header, size = read_struct(start, has_lists=False), start.tell()
        self._credit += header[_SIZE] - SMALLEST_PAGES
        require(0 <= header[_PACKED_SIZE] <= left - size and 0 <= header[_SIZE] <= chunk.size)
        require(self._credit >= 0 and header[_SIZE] < 1 << 31)
        self._file.seek(at + size)
        body = self._file.read(header[_PACKED_SIZE])
        require(len(body) == header[_PACKED_SIZE])
        require(_CRC not in header or zlib.crc32(body) == header[_CRC] % (1 << 32))
        return header, memoryview(body), at + size + len(body)

    def _split(self, body: memoryview, size: int, details: Fields, codec: int) -> tuple[memoryview, memoryview, int]:
        """Which rows have a value, the values, and their encoding."""
        page = self._buffer.unpacked(body, size, codec)
        if not self._has_nulls:
            return page[:0], page, details[_ENCODING]
        end = 4 + int.from_bytes(page[:4], "little")
        require(details[_LEVEL_ENCODING] == _RLE and end <= size)
        return page[4:end], page[end:], details[_ENCODING]

    def _split_v2(self, body: memoryview, size: int, details: Fields, codec: int) -> tuple[memoryview, memoryview, int]:
        end = details[_V2_LEVELS_SIZE]
        require(details[_V2_REPEATS_SIZE] == 0 and 0 <= end <= min(size, len(body)))
        codec = codec if details.get(_V2_IS_PACKED, True) else _UNCOMPRESSED
        return body[:end], self._buffer.unpacked(body[end:], size - end, codec), details[_V2_ENCODING]

    def _strings(
        self, levels: memoryview, values: memoryview, encoding: int, rows: int, dictionary: _Strings | None
    ) -> _Strings:
        is_set = _numbers(levels, 1, rows, 2) if self._has_nulls else None
        count = rows if is_set is None else int(is_set.sum())
        if encoding == _PLAIN:
            found = _plain(values, count)
        elif not count:
            found = _plain(values[1:], 0)  # All that may be left is the width of a dictionary's numbers.
        elif dictionary and encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY):
            picks = _numbers(values[1:], values[0] & 255, count, len(dictionary.starts))
            found = _Strings(dictionary.values, dictionary.starts[picks], dictionary.lengths[picks])
        else:
            raise UnsupportedPage
        if is_set is None or count == rows:
            return found
        starts, lengths = padded = np.zeros((2, rows), np.int64)
        padded[:, is_set.astype(np.bool_)] = found.starts, found.lengths
        return _Strings(found.values, starts, lengths)


def _unzstd(body: memoryview, page: memoryview) -> bool:
    """With a known size, a cut frame cannot pass for a whole one."""
    reader = zstandard.ZstdDecompressor().stream_reader(body, len(body) + 1, read_across_frames=True)
    return reader.readinto(page) == len(page) and not reader.read(1)


def _plain(values: memoryview, count: int) -> _Strings:
    require(0 <= 4 * count <= len(values))
    starts, lengths = np.empty((2, count), np.int64)
    require(_pages.locate(values, starts, lengths))
    return _Strings(values, starts, lengths)


def _numbers(runs: memoryview, width: int, count: int, limit: int) -> Indexes:
    numbers = np.empty(count, np.int64)
    require(_pages.unpack(runs, width, numbers) and numbers.max() < limit)
    return numbers
