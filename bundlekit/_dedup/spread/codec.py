"""A shard's result as msgpack, to send or to keep. It can name only the types listed here, and holds no path.

A file stands as its place in the shard, so the result is the same wherever the corpus is mounted.
"""

from collections import Counter
from functools import cache
from typing import Any

import msgspec
import numpy as np

from bundlekit._corpus.model import INSIDE, Ledger, Origin, Shard, Source, Table, Unread
from bundlekit._dedup.scan import ShardResult
from bundlekit._dedup.sightings import Sighting, Sightings

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, Counter)}
_STRUCTS: dict[str, Any] = {
    kind.__name__: kind for kind in (Ledger, Origin, ShardResult, Sighting, Sightings, Table, Unread)
}
LAYOUT = repr([(name, kind.__struct_fields__) for name, kind in _STRUCTS.items()])


def encoded(result: object, shard: Shard) -> bytes:
    places = {source.name: place for place, source in enumerate(shard.sources)}
    # The sightings of one document share an array.
    arrays: dict[int, int] = {}

    @cache
    def plain_source(source: Source) -> list[object]:
        name = source.name
        if name in places and shard.sources[places[name]] == source:
            return ["file", places[name]]
        name = name.rpartition(INSIDE)[0]
        while name and name not in places:
            name = name.rpartition(INSIDE)[0]
        return ["member", places[name], plain(source.name[len(name + INSIDE) :]), source.size, source.setting]

    def plain(value: Any) -> object:
        kind = type(value).__name__
        if isinstance(value, Source):
            return plain_source(value)
        if kind in _STRUCTS:
            return [kind, *map(plain, msgspec.structs.astuple(value))]
        if kind in _SEQUENCES:
            return [kind, *map(plain, value)]
        if kind in _MAPPINGS:
            return [kind, *(plain(each) for pair in value.items() for each in pair)]
        if isinstance(value, np.ndarray):
            if id(value) in arrays:
                return ["same", arrays[id(value)]]
            arrays[id(value)] = len(arrays)
            return ["array", value.dtype.str, value.tobytes()]
        if isinstance(value, str) and not value.isascii():  # A file name need not be UTF-8.
            return ["text", value.encode(errors="surrogatepass")]
        return value.item() if isinstance(value, np.generic) else value

    return msgspec.msgpack.encode(plain(result))


def decoded(content: bytes | memoryview, shard: Shard) -> Any:
    """Raises ValueError."""
    arrays: list[object] = []

    def rich(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        kind, parts = value[0], [rich(each) for each in value[1:]]
        if kind == "file":
            return shard.sources[parts[0]]
        if kind == "member":
            return shard.sources[parts[0]].member(*parts[1:])
        if kind == "text":
            return parts[0].decode(errors="surrogatepass")
        if kind == "array":
            arrays.append(np.frombuffer(parts[1], parts[0]))
            return arrays[-1]
        if kind == "same":
            return arrays[parts[0]]
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(zip(parts[::2], parts[1::2], strict=True)))
        return _SEQUENCES[kind](parts) if kind in _SEQUENCES else _STRUCTS[kind](*parts)

    try:
        return rich(msgspec.msgpack.decode(content))
    except (msgspec.DecodeError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"not a shard's result: {error!r}") from None
