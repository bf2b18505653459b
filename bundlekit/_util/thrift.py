"""Read Thrift's compact protocol, in which Parquet writes its footer and page headers.

pyarrow does not expose page headers, and asking it about a column chunk aborts the process on some damaged footers.
"""

from typing import IO, Any

_TRUE, _FALSE, _I8, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST = range(1, 10)
_STRUCT = 12
_MAX_DEPTH = 16
_MALFORMED = "a header is malformed"


def read_struct(file: IO[bytes], *, has_lists: bool, depth: int = 0) -> dict[int, Any]:
    """Return a struct's flags, integers, lists and structs by field id. Raises ValueError if it is malformed."""
    fields: dict[int, Any] = {}
    field = 0
    while tag := _byte(file):
        step, kind = divmod(tag, 16)
        field = field + step if step else _signed(file)
        if kind in (_TRUE, _FALSE):
            fields.setdefault(field, kind == _TRUE)
        elif (value := _value(file, kind, has_lists, depth)) is not None:
            fields[field] = value
    return fields


def _value(file: IO[bytes], kind: int, has_lists: bool, depth: int) -> Any:
    """Return None for the kinds that are skipped."""
    if kind in (_I16, _I32, _I64):
        return _signed(file)
    if kind == _STRUCT and depth < _MAX_DEPTH:
        return read_struct(file, has_lists=has_lists, depth=depth + 1)
    if kind == _LIST and has_lists and depth < _MAX_DEPTH:
        count, item = divmod(_byte(file), 16)
        return [_value(file, item, has_lists, depth + 1) for _ in range(count if count < 15 else _varint(file))]
    if kind == _BINARY and (size := _varint(file)) < 1 << 31:
        file.seek(size, 1)
    elif kind in (_I8, _DOUBLE):
        for _ in range(1 if kind == _I8 else 8):
            _byte(file)
    else:
        raise ValueError(_MALFORMED)
    return None


def _signed(file: IO[bytes]) -> int:
    value = _varint(file)
    return (value >> 1) ^ -(value & 1)


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        value |= ((byte := _byte(file)) & 127) << shift
        if byte < 128:
            return value
    raise ValueError(_MALFORMED)


def _byte(file: IO[bytes]) -> int:
    if not (data := file.read(1)):
        raise ValueError("a header is cut short")
    return data[0]
