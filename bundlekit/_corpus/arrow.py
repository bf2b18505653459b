"""Turn Arrow record batches, IPC files and streams into batches of documents. Imports pyarrow."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa

from bundlekit._corpus import fields
from bundlekit._corpus.formats import ARROW_MAGIC
from bundlekit._corpus.labels import Cells, Labels, as_field
from bundlekit._corpus.model import Batch, ReadOptions, TableStats, Unreadable
from bundlekit._util.limits import MIB

_NARROW = (pa.string(), pa.binary())
_WIDE = (pa.large_string(), pa.large_binary())
_VIEWS = (pa.string_view(), pa.binary_view())

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@contextmanager
def explaining_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError, MemoryError) as error:
        detail = " ".join(str(error).split()).rstrip(".")[:200]
        raise Unreadable(f"It is cut short, damaged or not {kind} ({detail}).") from None


def leaf_types(name: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """The dotted name and the type of each innermost field."""
    if isinstance(kind, pa.BaseExtensionType):
        yield from leaf_types(name, kind.storage_type)
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from leaf_types(f"{name}.{field.name}", field.type)
    elif pa.types.is_map(kind):
        yield from leaf_types(f"{name}.key", kind.key_type)
        yield from leaf_types(f"{name}.value", kind.item_type)
    elif pa.types.is_union(kind):
        raise Unreadable(f"Its field {as_field(name)} is a union, which dedup does not read.")
    elif hasattr(kind, "value_type"):
        yield from leaf_types(name, kind.value_type)
    else:
        yield name, kind


def holds_strings(kind: pa.DataType) -> bool:
    return kind in (*_NARROW, *_WIDE, *_VIEWS) or pa.types.is_fixed_size_binary(kind)


def token_fields(name: str, kind: pa.DataType, reading: ReadOptions, *, in_list: bool = False) -> Iterator[str]:
    """The dotted names of the lists of whole numbers that could be token ids."""
    if reading.text_field or pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return
    if pa.types.is_struct(kind):
        for field in kind:
            yield from token_fields(f"{name}.{field.name}", field.type, reading, in_list=in_list)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from token_fields(name, kind.storage_type, reading, in_list=in_list)
    elif hasattr(kind, "value_type"):
        yield from token_fields(name, kind.value_type, reading, in_list=True)
    elif in_list and pa.types.is_integer(kind) and fields.may_hold_tokens(name):
        yield name


def _whole_numbers(name: str, outer: str, array: pa.Array) -> "np.typing.NDArray[np.int64]":
    if isinstance(array, pa.ExtensionArray):
        return _whole_numbers(name, outer, array.storage)
    if isinstance(array, pa.StructArray):
        for field, child in zip(array.type, array.flatten(), strict=True):
            if fields.within(name, inner := f"{outer}.{field.name}"):
                return _whole_numbers(name, inner, child)
    elif pa.types.is_integer(array.type):
        return np.asarray(array.drop_null() if array.null_count else array).astype(np.int64)
    elif hasattr(array, "flatten"):
        return _whole_numbers(name, outer, array.flatten())
    return np.empty(0, np.int64)


def arrow_batches(records: pa.RecordBatch, first_row: int, table: TableStats, reading: ReadOptions) -> Iterator[Batch]:
    labels = Labels(table, first_row, table.names, reading, partial(_cells, records))
    for column_name, column in zip(records.schema.names, records.columns, strict=True):
        for name in token_fields(column_name, column.type, reading):
            fields.note_token_ids(table, name, _whole_numbers(name, column_name, column), len(column))
        for name, strings in _string_leaves(column_name, column):
            _, offsets, data = strings.buffers()
            if data and fields.is_scanned(name, reading):
                bounds = np.frombuffer(
                    offsets, np.int64 if strings.type in _WIDE else np.int32, strings.offset + len(strings) + 1
                )
                yield labels.batch(name, memoryview(data), bounds[strings.offset :].astype(np.int64))


def _string_leaves(name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """For each string field inside `array`, an array as long as it. The strings of a list are joined."""
    if array.type in _NARROW or array.type in _WIDE:
        yield name, array
    elif not any(holds_strings(kind) for _, kind in leaf_types(name, array.type)):
        return
    elif holds_strings(array.type):
        yield name, array.cast(pa.large_binary())
    elif isinstance(array, pa.ExtensionArray):
        yield from _string_leaves(name, array.storage)
    elif isinstance(array, pa.DictionaryArray):
        # pyarrow cannot pick values out of string views.
        values = array.dictionary.cast(pa.large_binary()) if array.type.value_type in _VIEWS else array.dictionary
        yield from _string_leaves(name, values.take(array.indices))
    elif isinstance(array, pa.RunEndEncodedArray):
        import pyarrow.compute as pc

        yield from _string_leaves(name, pc.run_end_decode(array))
    elif isinstance(array, pa.StructArray):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _string_leaves(f"{name}.{field.name}", child)
    else:
        yield from _joined_leaves(name, array)


def _joined_leaves(name: str, lists: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    import pyarrow.compute as pc

    if isinstance(lists, pa.ListArray | pa.LargeListArray):
        # `values` ignores slicing, and would be converted whole for each slice.
        bounds = lists.offsets.to_numpy()
        offsets, items = bounds - bounds[0], lists.values[int(bounds[0]) : int(bounds[-1])]
    else:
        offsets, items = np.cumsum([0, *lists.value_lengths().fill_null(0).to_numpy()]), lists.flatten()
    for leaf_name, strings in _string_leaves(name, items):
        # One null would make the whole list's text null.
        filled = strings.cast(pa.large_binary()).fill_null(b"")
        yield leaf_name, pc.binary_join(pa.LargeListArray.from_arrays(offsets, filled), pa.scalar(b"\n", filled.type))


def _cells(records: pa.RecordBatch, name: str) -> Cells:
    column = _field(name, zip(records.schema.names, records.columns, strict=True))
    if column is None:
        return lambda _: None
    if pa.types.is_temporal(column.type):
        # Python has no nanoseconds and no years past 9999, and a time zone may be unknown.
        try:
            column = column.cast(pa.string())
        except pa.ArrowException:
            column = column.view(pa.int64() if column.type.bit_width == 64 else pa.binary(column.type.byte_width))
    elif column.type in (pa.string(), pa.large_string()):
        with suppress(UnicodeDecodeError):
            return list(column.to_pylist()).__getitem__
        column = column.view(pa.binary() if column.type == pa.string() else pa.large_binary())
    return partial(_cell, column)


def _cell(column: pa.Array, row: int) -> object:
    with suppress(ValueError, OverflowError, LookupError, pa.ArrowException):
        return column[row].as_py()
    return None


def _field(name: str, columns: Iterable[tuple[str, pa.Array]]) -> "pa.Array | None":
    """The values of the field with this dotted name, one for each row."""
    for outer, column in columns:
        if not fields.within(name, outer):
            continue
        if outer != name and isinstance(column, pa.StructArray):
            return _field(name, zip((f"{outer}.{each.name}" for each in column.type), column.flatten(), strict=True))
        if outer == name and not hasattr(column.type, "value_type"):
            return column
        return dict(_string_leaves(outer, column)).get(name, column if outer == name else None)
    return None


def ipc_batches(file: IO[bytes], table: TableStats, reading: ReadOptions) -> Iterator[Batch]:
    with explaining_damage("Arrow"):
        for records in _record_batches(file):
            # The file's offsets are used as they are, and nothing else has checked them.
            records.validate(full=True)
            table.names.update(name for field in records.schema for name, _ in leaf_types(field.name, field.type))
            step = max(1, MIB * len(records) // max(1, records.get_total_buffer_size()))
            for start in range(0, len(records), step):
                rows = records.slice(start, step)
                yield from arrow_batches(rows, table.rows, table, reading)
                table.rows += len(rows)


def _record_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    size, options = file.seek(0, os.SEEK_END), pa.ipc.IpcReadOptions(use_threads=False)
    file.seek(0)
    is_file = file.read(len(ARROW_MAGIC)) == ARROW_MAGIC
    file.seek(0)
    if is_file:
        reader = pa.ipc.open_file(file, options=options)
        yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    while file.tell() < size:
        yield from pa.ipc.open_stream(file, options=options)
    # pyarrow takes a stream that is cut between two batches for a whole one.
    file.seek(-len(_END_OF_STREAM), os.SEEK_END)
    if file.read() != _END_OF_STREAM:
        raise Unreadable("The Arrow stream has no end marker, as after an interrupted download.")
