"""What runs on an executor's workers. Each holds a run's work, query and all, so that orders can be small."""

import os
import pickle
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import msgspec
from msgspec.structs import replace

from bundlekit._corpus.model import Advance, Shard
from bundlekit._corpus.places import is_address
from bundlekit._dedup.spread.codec import encoded
from bundlekit._findings.errors import BundlekitError
from bundlekit._util.version import VERSION

Work = Callable[[Shard, Advance], object]

_MOST_HELD = 4
_PROCESS = os.urandom(8).hex()
_OFFERED: dict[str, Work] = {}
_HELD: dict[str, Work] = {}
_LOCK = threading.Lock()


class Parcel(msgspec.Struct, frozen=True):
    """A run's work, pickled."""

    run: str
    version: str
    content: bytes


class Job(msgspec.Struct, frozen=True):
    """A shard with absolute paths, and the date that the client saw on each local file."""

    shard: Shard
    dates: tuple[int | None, ...]


class Order(msgspec.Struct, frozen=True):
    """No two have the same `number`, so an executor that caches by arguments never repeats an old reply."""

    run: str
    number: int
    job: Job
    parcel: Parcel | None = None


class Reply(msgspec.Struct, frozen=True):
    """Without a `result`, the worker needs the parcel. `order` is the run and the number of what it answers."""

    order: tuple[str, int]
    process: str
    thread: int
    result: bytes | None


def job_of(shard: Shard) -> Job:
    if shard.documents or is_address(shard.sources[0].path):
        return Job(shard, ())
    here = "" if os.path.isabs(shard.sources[0].corpus) else os.getcwd()
    sources = tuple(
        replace(each, corpus=os.path.join(here, each.corpus), path=os.path.join(here, each.path))
        for each in shard.sources
    )
    # A worker may have a copy, with a stamp of its own. A file that has changed here keeps the stamp that shows it.
    sources = tuple(each if each.has_changed() else replace(each, stamp=0) for each in sources)
    return Job(replace(shard, sources=sources), tuple(_date(each.path) for each in sources))


def carry_out(order: Order) -> Reply:
    reply = partial(Reply, (order.run, order.number), f"{_PROCESS}-{os.getpid()}", threading.get_ident())
    work = hold(order.parcel) if order.parcel else _OFFERED.get(order.run) or _HELD.get(order.run)
    if work is None:
        return reply(None)
    require_same_files(order.job)
    shard = order.job.shard
    if order.job.dates:
        shard = replace(shard, sources=tuple(each.stamped() for each in shard.sources))
    return reply(encoded(work(shard, lambda _: None), shard))


def hold(parcel: Parcel) -> Work:
    if parcel.version != VERSION:
        raise BundlekitError(f"A worker has bundlekit {VERSION}, and the client has {parcel.version}.")
    with _LOCK:
        if parcel.run not in _HELD:
            _HELD[parcel.run] = pickle.loads(parcel.content)
        work = _HELD[parcel.run]
        if len(_HELD) > _MOST_HELD:
            del _HELD[next(iter(_HELD))]
    return work


def holds(run: str) -> bool:
    return run in _HELD or run in _OFFERED


def let_go(run: str) -> None:
    _HELD.pop(run, None)


@contextmanager
def offered(run: str, work: Work) -> Iterator[None]:
    """Threads of this process, and processes forked from it meanwhile, need no parcel."""
    _OFFERED[run] = work
    try:
        yield
    finally:
        del _OFFERED[run]


def require_same_files(job: Job) -> None:
    """Another machine may have another file under the same path. One that the client lacks too is the reader's."""
    for source, date in zip(job.shard.sources, job.dates, strict=False):
        if date is not None and (seen := _date(source.path, source.size)) != date:
            fault = "does not have" if seen is None else "has another size or date for"
            raise BundlekitError(f"A worker on {socket.gethostname()} {fault} {source.path}.")


def _date(path: str, size: int | None = None) -> int | None:
    """In whole seconds, which any file system and any copy that keeps dates can hold. It is -1 at another `size`."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return int(status.st_mtime) if size in (None, status.st_size) else -1
