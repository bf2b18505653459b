"""traces.parquet, a few rows at a time. Importing this imports pyarrow."""

from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Any

import pyarrow as pa

from bundlekit._findings.content_codes import TRACES_UNREADABLE
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.causes import LFS_CAUSE, LFS_POINTER
from bundlekit._task.parquet_sizes import BATCH_ROWS, bounded_parquet, record_batches
from bundlekit._task.task import Task
from bundlekit._task.traces.rows import Row, Rows
from bundlekit._util.limits import Limits, enforce

# As a Python object, an item of a list takes about this many bytes, however short it is.
_ITEM_COST = 64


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
