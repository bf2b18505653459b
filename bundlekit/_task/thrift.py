"""Thrift's compact protocol, in which Parquet describes itself. Whatever is malformed raises ValueError."""

from typing import IO, Any

_MAX_DEPTH = 8
_MALFORMED = "a header is malformed"


def read_struct(file: IO[bytes], *, has_lists: bool, depth: int = 0) -> dict[int, Any]:
    """The numbers, lists and structs of a struct, by field."""
    fields: dict[int, Any] = {}
    field = 0
    while tag := _byte(file):
        field = field + (tag >> 4) if tag >> 4 else _signed(file)
        if tag & 15 not in (1, 2) and (value := _value(file, tag & 15, has_lists, depth)) is not None:
            fields[field] = value
    return fields


def _value(file: IO[bytes], kind: int, has_lists: bool, depth: int) -> Any:
    match kind:
        case 4 | 5 | 6:
            return _signed(file)
        case 3 | 7 | 8:
            file.seek(_varint(file) if kind == 8 else 1 if kind == 3 else 8, 1)
            return None
        case 9 if has_lists:
            count, item = divmod(_byte(file), 16)
            return [_value(file, item, has_lists, depth) for _ in range(count if count < 15 else _varint(file))]
        case 12 if depth < _MAX_DEPTH:
            return read_struct(file, has_lists=has_lists, depth=depth + 1)
    raise ValueError(_MALFORMED)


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
