"""The header of a Parquet page, which is in Thrift's compact encoding.

A Parquet column of long strings, read from its pages in half the time that pyarrow takes.

pyarrow copies each text up to three times, through buffers as large as a row group. Here it is unpacked, and copied
once into a batch. Only the commonest layouts are read: for anything else, damage included, this raises `Irregular`.
"""

import os
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import zstandard

from bundlekit._corpus import _pages
from bundlekit._fingerprint.arrays import Indexes

Fields = dict[int, Any]

_TRUE, _FALSE, _NUMBERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12
_MAX_DEPTH = 4


class Irregular(Exception):
    """Something that is left to pyarrow, to read or to refuse."""


def require(is_regular: object) -> None:
    if not is_regular:
        raise Irregular


def fields_at(data: bytes, at: int, depth: int = 0) -> tuple[Fields, int]:
    """A struct's numbers, flags and structs by their ids, and where it ends. Raises IndexError if it is cut."""
    fields: Fields = {}
    number = 0
    while mark := data[at]:
        at, number, kind = at + 1, number + (mark >> 4), mark & 15
        require(mark >> 4 and depth < _MAX_DEPTH)
        if kind == _STRUCT:
            fields[number], at = fields_at(data, at, depth + 1)
        elif kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        else:
            value, at = _varint(data, at)
            require(kind == _BINARY or kind in _NUMBERS)
            if kind == _BINARY:
                at += value
            else:
                fields[number] = value >> 1 ^ -(value & 1)
    return fields, at + 1


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for size, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * size
        if byte < 128:
            return value, at + size + 1
    raise Irregular


SMALLEST_PAGES = 1 << 16
"""Where pages are smaller than this on average, their headers would cost more here than is gained."""

_HEADER_SIZE = 1 << 14
_PAGES_OF_GRACE = 16
_MAX_PAGE_ROWS = 1 << 20
_LARGEST_USUAL_BATCH = 1 << 23

# The numbers of parquet.thrift: codecs, kinds of page, encodings, and the fields of each header.
_CODECS = _UNCOMPRESSED, _SNAPPY, _ZSTD = 0, 1, 6
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _BIT_PACKED, _RLE_DICTIONARY = 0, 2, 3, 4, 8
_ENCODINGS = sum(1 << each for each in (_PLAIN, _PLAIN_DICTIONARY, _RLE, _BIT_PACKED, _RLE_DICTIONARY))
_KIND, _SIZE, _PACKED_SIZE, _CRC = 1, 2, 3, 4
_DETAILS = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}
_COUNT, _ENCODING, _LEVEL_ENCODING = 1, 2, 3
_V2_ENCODING, _V2_LEVELS_SIZE, _V2_REPEATS_SIZE, _V2_IS_PACKED = 4, 5, 6, 7


class Chunk(NamedTuple):
    """One column of one row group. `size` is unpacked, and `encodings` has a bit for each."""

    span: range
    size: int
    values: int
    codec: int
    encodings: int


class _Strings(NamedTuple):
    """Where some strings lie in `values`. A null is an empty one."""

    values: memoryview
    starts: Indexes
    lengths: Indexes


class _Room:
    """Memory that page after page is unpacked into. Fresh memory would cost a fault for every 4 KiB."""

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


def chunks_in(file: IO[bytes], groups: range, columns: int, wanted: list[int]) -> dict[int, list[Chunk]]:
    """The chunks of each `wanted` column, or none. Asking pyarrow would abort the process if the footer is damaged."""
    end = file.seek(-8, os.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    file.seek(max(0, end - size))
    numbers = np.zeros((len(groups), columns, 12), np.int64)
    if not _pages.describe(file.read(size), groups.start, columns, numbers):
        return {}
    return {column: list(map(_chunk, numbers[:, column].tolist())) for column in wanted}


def is_worth_reading(chunks: list[Chunk]) -> bool:
    return sum(chunk.size for chunk in chunks) >= 2 * SMALLEST_PAGES * len(chunks) and all(
        chunk.codec in _CODECS and not chunk.encodings & ~_ENCODINGS for chunk in chunks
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
            except (StopIteration, LookupError, TypeError, OSError, zstandard.ZstdError):
                raise Irregular from None
            self._page = _Strings(values, starts[rows:], lengths[rows:]) if len(starts) > rows else None
            yield _Strings(values, starts[:rows], lengths[:rows])
            rows -= min(rows, len(starts))


class _PageReader:
    def __init__(self, file: IO[bytes], *, has_nulls: bool) -> None:
        self._file, self._has_nulls, self._credit = file, has_nulls, _PAGES_OF_GRACE * SMALLEST_PAGES
        self._room, self._dictionary_room = _Room(), _Room()

    def data_pages(self, chunk: Chunk, rows: int) -> Iterator[_Strings]:
        require(chunk.values == rows)
        dictionary, is_first = None, True
        at = chunk.span.start
        while rows:
            header, body, at = self._page_at(at, chunk)
            details = header[_DETAILS[header[_KIND]]]
            if header[_KIND] == _DICTIONARY:
                require(is_first and details[_ENCODING] in (_PLAIN, _PLAIN_DICTIONARY))
                dictionary = _plain(self._dictionary_room.unpacked(body, header[_SIZE], chunk.codec), details[_COUNT])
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
        header, size = fields_at(self._file.read(min(left, _HEADER_SIZE)), 0)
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
        page = self._room.unpacked(body, size, codec)
        if not self._has_nulls:
            return page[:0], page, details[_ENCODING]
        end = 4 + int.from_bytes(page[:4], "little")
        require(details[_LEVEL_ENCODING] == _RLE and end <= size)
        return page[4:end], page[end:], details[_ENCODING]

    def _split_v2(self, body: memoryview, size: int, details: Fields, codec: int) -> tuple[memoryview, memoryview, int]:
        end = details[_V2_LEVELS_SIZE]
        require(details[_V2_REPEATS_SIZE] == 0 and 0 <= end <= min(size, len(body)))
        codec = codec if details.get(_V2_IS_PACKED, True) else _UNCOMPRESSED
        return body[:end], self._room.unpacked(body[end:], size - end, codec), details[_V2_ENCODING]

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
            raise Irregular
        if is_set is None or count == rows:
            return found
        starts, lengths = spread = np.zeros((2, rows), np.int64)
        spread[:, is_set.astype(np.bool_)] = found.starts, found.lengths
        return _Strings(found.values, starts, lengths)


def _chunk(numbers: list[int]) -> Chunk:
    _, _, encodings, _, codec, values, size, packed_size, _, first_data, _, dictionary = numbers
    start = min(first_data, dictionary or first_data)
    return Chunk(range(start, start + packed_size), size, values, codec, encodings)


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
