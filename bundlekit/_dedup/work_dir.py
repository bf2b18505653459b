"""The work folder: each finished shard's result, and which tasks of a job array have begun and ended.

A stale result would be a false pass, so its key changes whenever the result might. The marks of an array only keep a
merge from scanning a task's share itself.
"""

import os
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from blake3 import blake3

from bundlekit._corpus.addresses import is_address
from bundlekit._corpus.model import INSIDE, CorpusFile, MissingResult, Origin, ReadLedger, Shard, TableStats, Unread
from bundlekit._corpus.shards import Corpus
from bundlekit._corpus.streams import content_digest
from bundlekit._dedup.scan import ShardResult, Sighting, Sightings
from bundlekit._fingerprint.scheme import SCHEME
from bundlekit._util.files import Staging
from bundlekit._util.version import VERSION

FORMAT = "bundlekit-work/1"

_MAGIC = FORMAT.encode() + b"\n"
_HEAD_SIZE = len(_MAGIC) + 32
_MARK = re.compile(r"(\d{1,6})-of-([1-9]\d{0,5})\.(begun|ended)")
_NAME_SIZE = 32
_SHARES_NAMED = 10

HAS_CHANGE_TIME = sys.platform != "win32"
REMOTE_TICK = 1.0
"""Seconds. The dates of S3 and of web servers are no finer."""
_SECOND = 10**9
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, Counter)}
_STRUCTS: dict[str, Any] = {
    kind.__name__: kind for kind in (ReadLedger, Origin, ShardResult, Sighting, Sightings, TableStats, Unread)
}
LAYOUT = repr([(name, kind.__struct_fields__) for name, kind in _STRUCTS.items()])


class ArrayShare(NamedTuple):
    """The shards whose place in the plan leaves `number` when divided by `of`."""

    number: int
    of: int

    def holds(self, place: int) -> bool:
        return place % self.of == self.number


class ResultCache:
    """The results of one run. Each file holds the format's name, a checksum of its keys and body, and the body."""

    def __init__(self, work_dir: Path, run: str) -> None:
        self.folder, self._run = work_dir / run[:_NAME_SIZE], run
        self.folder.mkdir(parents=True, exist_ok=True)
        with Staging() as trial:
            trial.create(self.folder / "trial")

    def get(self, key: str) -> memoryview | None:
        with suppress(OSError):
            content = memoryview(self._path(key).read_bytes())
            if content[:_HEAD_SIZE] == self._head(key, content[_HEAD_SIZE:]):
                return content[_HEAD_SIZE:]
        return None

    def put(self, key: str, body: bytes) -> None:
        _write(self._path(key), self._head(key, body), body)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:_NAME_SIZE]

    def _head(self, key: str, body: bytes | memoryview) -> bytes:
        return _MAGIC + blake3((self._run + key).encode()).update(body).digest()


class JobArray:
    """The tasks that share out one plan. `own` is this task's share, and None in a merge."""

    def __init__(self, results: ResultCache, listing: str, own: ArrayShare | None) -> None:
        self._folder, self._own = results.folder / f"array-{listing[:_NAME_SIZE]}", own
        if own:
            _write(self._mark(own, "begun"), _MAGIC)
        self._open = self._open_shares()

    def end(self) -> None:
        if self._own:
            _write(self._mark(self._own, "ended"), _MAGIC)

    @property
    def is_open(self) -> bool:
        """Whether some other task had not ended when this run began."""
        return bool(self._open)

    def is_mine(self, place: int) -> bool:
        """Whether to work on this shard if it has no result. A merge redoes what an ended task did not leave."""
        if self._own:
            return self._own.holds(place)
        return not self._open or any(place % of not in numbers for of, numbers in self._open.items())

    def is_wanted(self, place: int) -> bool:
        """Whether to load this shard's result. A task skips those of other tasks until all have ended."""
        return not (self._own and self._open) or self._own.holds(place)

    def absence(self) -> MissingResult:
        if self._own:
            reason = f"This task reads only its own share of the corpus, --shard {self._own.number}/{self._own.of}."
            return MissingResult(reason, "When every task has ended, merge: run the same command without --shard.")
        of, numbers = min(self._open.items(), key=lambda item: len(item[1]) / item[0], default=(1, {0}))
        named = ", ".join(f"{number}/{of}" for number in sorted(numbers)[:_SHARES_NAMED])
        more = f" and {len(numbers) - _SHARES_NAMED:,} more" if len(numbers) > _SHARES_NAMED else ""
        reason = f"Shards are missing, since these tasks of the array have not ended: --shard {named}{more}."
        return MissingResult(reason, "Run each of those and merge again, or do all that is left here with --shard 0/1.")

    def _open_shares(self) -> dict[int, set[int]]:
        """By the size of each array that was begun. Once any has ended, nothing is open."""
        ended: defaultdict[int, set[int]] = defaultdict(set)
        names = os.listdir(self._folder) if self._folder.is_dir() else []
        for mark in filter(None, map(_MARK.fullmatch, names)):
            ended[int(mark[2])].update([int(mark[1])] * (mark[3] == "ended"))
        if self._own:
            ended[self._own.of].add(self._own.number)
        shares = {of: set(range(of)) - numbers for of, numbers in ended.items()}
        return shares if all(shares.values()) else {}

    def _mark(self, share: ArrayShare, state: str) -> Path:
        return self._folder / f"{share.number}-of-{share.of}.{state}"


def _write(target: Path, *chunks: bytes) -> None:
    target.parent.mkdir(exist_ok=True)
    # Not flushed to the disk: what a crash cuts short fails its checksum, and is redone.
    with Staging(durable=False) as staging:
        staging.create(target).writelines(chunks)
        staging.commit()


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
        """Return the key, to be taken before the shard is read. None if a change to the shard could not be noticed."""
        hasher = blake3(ascii((stage, shard.part, shard.first_row)).encode())
        if shard.documents:
            return hasher.update(msgspec.msgpack.encode(shard.documents)).hexdigest()
        hasher.update(ascii(_place(shard.sources[0].corpus, shard.address)).encode())
        for source in shard.sources:
            if not (source.stamp and (state := self._state(source))):
                return None
            hasher.update(ascii((source.name, source.size, source.folder_kind, source.stamp, state)).encode())
        return hasher.hexdigest()

    def _state(self, source: CorpusFile) -> object:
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


def encode_result(result: object, shard: Shard) -> bytes:
    """Encode a shard's result as msgpack. Files stand as their place in the shard, so no path is stored."""
    places = {source.name: place for place, source in enumerate(shard.sources)}
    # The sightings of one document share an array.
    arrays: dict[int, int] = {}

    @cache
    def plain_source(source: CorpusFile) -> list[object]:
        name = source.name
        if name in places and shard.sources[places[name]] == source:
            return ["file", places[name]]
        name = name.rpartition(INSIDE)[0]
        while name and name not in places:
            name = name.rpartition(INSIDE)[0]
        return ["member", places[name], plain(source.name[len(name + INSIDE) :]), source.size, source.folder_kind]

    def plain(value: Any) -> object:
        kind = type(value).__name__
        if isinstance(value, CorpusFile):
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


def decode_result(content: bytes | memoryview, shard: Shard) -> Any:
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
