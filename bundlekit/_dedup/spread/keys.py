"""Names for a run and for its shards, which change whenever the result might. A stale result is a false pass."""

import os
import sys
import time
from collections.abc import Iterable
from functools import lru_cache

import msgspec
import numpy as np
from blake3 import blake3

from bundlekit._corpus.access import content_digest
from bundlekit._corpus.model import Shard, Source
from bundlekit._corpus.places import is_address
from bundlekit._corpus.shards import Corpus
from bundlekit._dedup.spread.codec import LAYOUT
from bundlekit._fingerprint.scheme import SCHEME
from bundlekit._util.version import VERSION

HAS_CHANGE_TIME = sys.platform != "win32"

REMOTE_TICK = 1.0
"""Seconds. The dates of S3 and of web servers are no finer."""

_SECOND = 10**9
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND


def run_key(parameters: Iterable[msgspec.Struct]) -> str:
    """Covers every field of the `parameters`, so that one added later cannot be forgotten."""
    hasher = blake3(ascii((VERSION, SCHEME, LAYOUT)).encode())
    for name, value in (field for each in parameters for field in msgspec.structs.asdict(each).items()):
        settled = sorted(value) if isinstance(value, set | frozenset) else ascii(value) if type(value) is str else value
        hasher.update(msgspec.msgpack.encode((name, settled), enc_hook=_array_key))
    return hasher.hexdigest()


def listing_key(corpora: list[Corpus]) -> str:
    """The same files in the same order give the same plan."""
    hasher = blake3()
    for corpus in corpora:
        hasher.update(ascii(_place(corpus.path, corpus.address)).encode())
        for source in corpus.sources:
            hasher.update(ascii((source.name, source.size, source.stamp)).encode())
    return hasher.hexdigest()


class ShardKeys:
    """For one run alone, since it remembers what it has hashed. Make it once the corpus has been listed."""

    def __init__(self) -> None:
        self._content = lru_cache(64)(lambda source: content_digest(source, ""))
        self._settled = time.monotonic() + REMOTE_TICK

    def of(self, stage: str, shard: Shard) -> str | None:
        """Take it before the shard is read. It is None if nothing would show that the shard has changed."""
        hasher = blake3(ascii((stage, shard.part, shard.first_row)).encode())
        if shard.documents:
            return hasher.update(msgspec.msgpack.encode(shard.documents)).hexdigest()
        hasher.update(ascii(_place(shard.sources[0].corpus, shard.address)).encode())
        for source in shard.sources:
            if not (source.stamp and (state := self._state(source))):
                return None
            hasher.update(ascii((source.name, source.size, source.setting, source.stamp, state)).encode())
        return hasher.hexdigest()

    def _state(self, source: Source) -> object:
        if is_address(source.path):
            # Whatever is written after this gets another date than the listing has.
            time.sleep(max(0, self._settled - time.monotonic()))
            return source.stamp
        return _settled_status(source.path) if HAS_CHANGE_TIME else self._content(source)


def _place(corpus: str, address: str) -> tuple[str, str]:
    # An address's query may choose the server. It may hold secrets too, so only a digest of this is stored.
    return corpus if is_address(corpus) else os.path.realpath(corpus), address


def _settled_status(path: str) -> tuple[int, ...] | None:
    """The change time shows a write whose size and date were put back. The inode shows another file in its place."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    # A second write in the same tick of the file system's clock would leave the times as they are.
    tick = _FINE_TICK if status.st_ctime_ns % _SECOND else _COARSE_TICK
    if 0 < (rest := status.st_ctime_ns + tick - time.time_ns()) <= 2 * tick:
        time.sleep(rest / _SECOND)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _array_key(value: object) -> object:
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"A {type(value).__name__} cannot be part of a run's key.")
    return value.dtype.str, value.shape, blake3(np.ascontiguousarray(value).view(np.uint8).data).digest()
