"""Read an untrusted Parquet file within the limits. Imports pyarrow.

pyarrow has no limit of its own, and believes each page's header. So sizes are checked before anything is unpacked.
"""

import io
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bundlekit._findings.content_codes import TRACES_UNREADABLE
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.causes import LFS_CAUSE, LFS_POINTER
from bundlekit._task.task import Task
from bundlekit._task.traces import Row, Rows
from bundlekit._util.limits import MIB, Limits, enforce
from bundlekit._util.thrift import read_struct

# A row holds a whole conversation, and the file's own sizes say little: repeated texts are stored once.
BATCH_ROWS = 16

_DICTIONARY_PAGE = 2
_VALUE_COST = 8
_WORTH_MEASURING = 4
_PLAIN_CODECS = {1: "SNAPPY", 6: "ZSTD"}
_DELTA_ENCODINGS = {5, 6, 7}
_MOST_PEEKED = 4 * MIB
_MOST_PEEKED_TEXTS = 5000


# As a Python object, an item of a list takes about this many bytes, however short it is.
_ITEM_COST = 64


class _Chunk(NamedTuple):
    """One column of one row group. Its codec and encodings have the numbers of parquet.thrift."""

    group: int
    column: pq.ColumnSchema
    start: int
    values: int
    codec: int
    encodings: list[int]


class _Page(NamedTuple):
    """Its `packed` bytes lie at `start`, and unpack to `size`."""

    kind: int
    size: int
    values: int
    start: int
    packed: int


def bounded_parquet(file: IO[bytes], limits: Limits, path: str) -> pq.ParquetFile:
    """Raises a Refusal for a page or a batch of rows past the limit, and ValueError or Arrow's errors for damage."""
    table = _opened(file)
    for chunk in _chunks(table.metadata):
        if _needs_measuring(file, chunk, limits, path):
            coded = _opened(file, metadata=table.metadata, read_dictionary=[chunk.column.path])
            for batch in coded.iter_batches(BATCH_ROWS, [chunk.group], [chunk.column.path], use_threads=False):
                enforce(limits, "max_line_size", sum(map(_decoded_size, batch.columns)), path)
    return table


def record_batches(table: pq.ParquetFile, rows: int) -> Iterable[pa.RecordBatch]:
    # Older releases of pyarrow raise an error for a file with no row group.
    return table.iter_batches(rows, use_threads=False) if table.num_row_groups else ()


def _chunks(metadata: pq.FileMetaData) -> Iterator[_Chunk]:
    """Asking pyarrow for a chunk aborts the process if the footer is damaged, so it writes out what it understood."""
    metadata.write_metadata_file(footer := io.BytesIO())
    footer.seek(len(b"PAR1"))
    columns = [metadata.schema.column(place) for place in range(metadata.num_columns)]
    for group, fields in enumerate(read_struct(footer, has_lists=True)[4]):
        if len(fields[1]) != len(columns):
            raise ValueError("a row group does not have the schema's columns")
        for column, chunk in zip(columns, fields[1], strict=True):
            match chunk:
                case {3: {2: encodings, 4: codec, 5: values, 9: start} as details}:
                    dictionary = details.get(11, 0)
                    yield _Chunk(
                        group, column, dictionary if 0 < dictionary < start else start, values, codec, encodings
                    )
                case _:
                    raise ValueError("a column is not described")


def _needs_measuring(file: IO[bytes], chunk: _Chunk, limits: Limits, path: str) -> bool:
    """Whether the column's repeated texts could take a batch past the limit. Raises a Refusal for a page past it."""
    dictionary = unpacked = count = 0
    last = None
    for page in _pages(file, chunk):
        enforce(limits, "max_line_size", max(page.size, page.values * _VALUE_COST), path)
        unpacked, count = unpacked + page.size, count + page.values
        if page.kind == _DICTIONARY_PAGE:
            dictionary, last = dictionary + page.size, page
    # Arrow cannot read a delta encoding as a dictionary.
    if last is None or chunk.column.physical_type != "BYTE_ARRAY" or _DELTA_ENCODINGS.intersection(chunk.encodings):
        return False
    if dictionary * chunk.values <= _WORTH_MEASURING * limits.max_line_size:
        return False
    longest = _longest_text(file, last, chunk.codec) if last.size == dictionary else dictionary
    return longest * count + unpacked > limits.max_line_size


def _longest_text(file: IO[bytes], page: _Page, codec: int) -> int:
    """A length that no text in a dictionary page exceeds."""
    if codec not in _PLAIN_CODECS or max(page.size, page.packed) > _MOST_PEEKED:
        return page.size
    file.seek(page.start)
    try:
        texts = pa.decompress(file.read(page.packed), page.size, _PLAIN_CODECS[codec], asbytes=True)
    except (pa.ArrowException, OSError):
        return page.size
    longest = position = 0
    for _ in range(_MOST_PEEKED_TEXTS):
        if position >= len(texts):
            break
        length = int.from_bytes(texts[position : position + 4], "little")
        longest, position = max(longest, length), position + 4 + length
    return max(longest, len(texts) - position)


def _opened(file: IO[bytes], **options: Any) -> pq.ParquetFile:
    # The defaults hold a whole row group in memory and ignore page checksums.
    return pq.ParquetFile(file, pre_buffer=False, buffer_size=MIB, page_checksum_verification=True, **options)


def _decoded_size(array: pa.Array) -> int:
    import pyarrow.compute as pc

    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_decoded_size, array.flatten()))
    return _decoded_size(array.values) if hasattr(array, "values") else int(array.nbytes)


def _pages(file: IO[bytes], chunk: _Chunk) -> Iterator[_Page]:
    """Each page that a reader would reach."""
    position, left = chunk.start, chunk.values
    while left > 0:
        file.seek(position)
        match header := read_struct(file, has_lists=False):
            case {1: int(kind), 2: int(size), 3: int(packed)} if packed >= 0:
                position = file.tell() + packed
            case _:
                raise ValueError("a page has no header")
        # Each of the two versions of a data page has its own field, which starts with the count.
        details = header.get({0: 5, 3: 8}.get(kind, 0))
        values = details.get(1) if isinstance(details, dict) else 0
        if not isinstance(values, int) or values < 0:
            raise ValueError("a page has no count")
        left -= values
        yield _Page(kind, size, values, position - packed, packed)


def parquet_rows(task: Task, path: str) -> Rows:
    """Raises a Refusal where the file cannot be read any further."""
    with task.snapshot.open(path) as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise Refusal(TRACES_UNREADABLE.at(path, f"{LFS_CAUSE}."))
        try:
            for number, row in enumerate(_rows(file, task.limits, path), 1):
                yield f"Row {number}", row
        except UnicodeError:
            raise Refusal(TRACES_UNREADABLE.at(path, "It holds text that is not UTF-8.")) from None
        except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
            detail = " ".join(str(error).split()).rstrip(".")[:200]
            raise Refusal(TRACES_UNREADABLE.at(path, f"It is cut short, damaged or not Parquet ({detail}).")) from None


def _rows(file: IO[bytes], limits: Limits, path: str) -> Iterator[Row]:
    table = bounded_parquet(file, limits, path)
    names = table.schema_arrow.names
    if len(set(names)) < len(names):
        raise ValueError("two columns have one name")
    columns, count = [_Column() for _ in names], 0
    for batch in record_batches(table, BATCH_ROWS):
        batch.validate()
        enforce(limits, "max_line_size", batch.nbytes + _ITEM_COST * sum(map(_items, batch.columns)), path)
        cells = [column.values(array) for column, array in zip(columns, batch.columns, strict=True)]
        for values in zip(*cells, strict=True):
            count += 1
            yield dict(zip(names, values, strict=True))
    if count != table.metadata.num_rows:
        raise ValueError(f"{count:,} rows came where {table.metadata.num_rows:,} were promised")


def _items(array: pa.Array) -> int:
    if pa.types.is_struct(array.type):
        return sum(map(_items, array.flatten()))
    return len(array.values) + _items(array.values) if hasattr(array, "values") else 0


class _Column:
    """Each row repeats the conversation so far, so only the messages that it adds become Python objects."""

    def __init__(self) -> None:
        self._last: pa.Array = None
        self._last_value: list[Any] = []

    def values(self, array: pa.Array) -> list[Any]:
        if not isinstance(array, pa.ListArray | pa.LargeListArray) or array.null_count:
            values: list[Any] = array.to_pylist()
            return values
        items = array.values
        return [self._list(items.slice(start, stop - start)) for start, stop in pairwise(array.offsets.to_pylist())]

    def _list(self, items: pa.Array) -> list[Any]:
        known = len(self._last_value)
        if known and items.slice(0, known).equals(self._last):
            self._last_value = self._last_value + items.slice(known).to_pylist()
        else:
            self._last_value = items.to_pylist()
        self._last = items
        return self._last_value
