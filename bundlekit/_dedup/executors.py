"""What runs on an executor's workers. Each holds a run's work, query and all, so that orders can be small.

The workers behind any executor, of which nothing is known but what their replies tell.

Putting shards to a crew: few at a time, again when they fail, and back in their own order.
"""

import os
import pickle
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from bundlekit._corpus.addresses import is_address, without_secrets
from bundlekit._corpus.model import Absent, Advance, Shard
from bundlekit._dedup.work_dir import encoded
from bundlekit._findings.errors import BundlekitError
from bundlekit._util.limits import MIB
from bundlekit._util.version import VERSION
from bundlekit._util.workers import cached_property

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


_MOST_THREADS = 1024


class Crew:
    """Serves one stage of one run. `width` is the number of shards that can be worked on at once."""

    def __init__(self, executor: Executor, work: Work, width: int) -> None:
        self.run, self.width = os.urandom(16).hex(), width
        self._executor, self._work = executor, work
        self._threads: set[tuple[str, int]] = set()

    @cached_property
    def parcel(self) -> Parcel:
        return Parcel(self.run, VERSION, pickle.dumps(self._work, pickle.HIGHEST_PROTOCOL))

    def submit(self, order: Order) -> Future[Reply]:
        return self._executor.submit(carry_out, order)

    def heard(self, reply: Reply) -> None:
        if len(self._threads) < _MOST_THREADS:
            self._threads.add((reply.process, reply.thread))
            self.width = max(self.width, len(self._threads))

    def supply(self, sample: Job) -> bool:
        """Hand the parcel to the workers that lack it, if they can be addressed. Otherwise an order carries it."""
        return False

    def killed_workers(self, error: BaseException) -> bool:
        """Whether the executor gave an order up because workers died under it."""
        return False

    def breakdown(self) -> str | None:
        """Why no reply will ever come. Asked whenever none has come for a while."""
        return None


R = TypeVar("R")

ATTEMPTS = 3
IN_FLIGHT = 2
"""Shards for each worker thread, so that none idles between two."""
AHEAD = 8
"""Shards for each worker thread that may be begun while an earlier one is still out."""
SILENCE_SECONDS = 20.0
"""After this without any reply, and a second for each MiB that is out, orders may have been lost."""

_MOST_WAITING_BYTES = 256 << 20
_PAUSE = 0.25
_REMEDY = "See the workers' logs, then run again. With --work-dir, only what is missing is redone."


@dataclass(eq=False)
class Ticket(Generic[R]):
    """One that comes with a `result` only keeps its place in the order."""

    shard: Shard
    result: R | Absent | None = None
    key: str | None = None
    size: int = 0
    job: Job | None = None
    failures: int = 0
    repeats: int = 0
    numbers: list[int] = field(default_factory=list)
    """Of the orders that were sent for it."""
    carries_for: str | None = None
    """The process whose miss made this ticket carry the parcel."""


class Dispatcher(Generic[R]):
    """`receive` turns a reply into a result as soon as it comes, whatever is still out before it."""

    def __init__(self, crew: Crew, receive: Callable[[Ticket[R], bytes], R]) -> None:
        self._crew, self._receive = crew, receive
        self._line: deque[Ticket[R]] = deque()
        self._out: dict[Future[Reply], Ticket[R]] = {}
        self._back: SimpleQueue[Future[Reply]] = SimpleQueue()
        self._parked: list[Ticket[R]] = []
        self._suspects: deque[Ticket[R]] = deque()
        self._supplied: dict[str | None, int] = {}
        """The last order before a process got the parcel. None stands for all of them."""
        self._orders = self._waiting_bytes = 0
        self._broken: Absent | None = None
        self._last_news = time.monotonic()

    def results(self, tickets: Iterator[Ticket[R]]) -> Iterator[tuple[Shard, R | Absent]]:
        try:
            while True:
                while self._has_room() and (ticket := next(tickets, None)):
                    self._line.append(ticket)
                    if ticket.result is None:
                        self._start(ticket)
                    self._waiting_bytes += ticket.size
                if not self._line:
                    return
                if (first := self._line[0]).result is None:
                    self._wait()
                else:
                    self._waiting_bytes -= self._line.popleft().size
                    yield first.shard, first.result
        finally:
            for future in self._out:
                future.cancel()

    def _has_room(self) -> bool:
        width = self._crew.width
        busy = len(self._out) + len(self._parked) >= IN_FLIGHT * width or bool(self._suspects)
        return not busy and len(self._line) < AHEAD * width and self._waiting_bytes < _MOST_WAITING_BYTES

    def _start(self, ticket: Ticket[R]) -> None:
        ticket.job = job_of(ticket.shard)
        if not (self._orders or self._broken):
            self._supply(ticket.job)
        self._send(ticket)

    def _send(self, ticket: Ticket[R], carries_for: str | None = None) -> None:
        assert ticket.job is not None
        if self._broken:
            ticket.result = self._broken
            return
        self._orders += 1
        ticket.numbers.append(self._orders)
        ticket.carries_for, self._last_news = carries_for, time.monotonic()
        order = Order(self._crew.run, self._orders, ticket.job, self._crew.parcel if carries_for else None)
        try:
            future = self._crew.submit(order)
        except Exception as error:
            if self._orders == 1:
                raise BundlekitError(f"The executor takes no work: {_described(error, ticket)}") from error
            ticket.result = self._broken = _stopped(_described(error, ticket))
            return
        self._out[future] = ticket
        future.add_done_callback(self._back.put)

    def _wait(self) -> None:
        if not self._out and not self._parked:
            self._send(self._suspects[0])
            if self._suspects[0].result is not None:
                self._suspects.popleft()
            return
        try:
            future = self._back.get(timeout=_PAUSE)
        except Empty:
            if reason := self._crew.breakdown():
                self._give_up(_stopped(reason))
            self._repeat_lost()
            self._unpark()
            return
        self._last_news = time.monotonic()
        if ticket := self._out.pop(future, None):
            for twin in [each for each, other in self._out.items() if other is ticket] if ticket.repeats else ():
                del self._out[twin]
                twin.cancel()
            self._take(ticket, future)

    def _repeat_lost(self) -> None:
        """An order may only be waiting in a long queue, so it stays out too, and the first to come back counts."""
        tickets = dict.fromkeys(self._out.values())
        patience = SILENCE_SECONDS + sum(ticket.shard.size for ticket in tickets) / MIB
        if self._broken or time.monotonic() - self._last_news < patience or any(each.running() for each in self._out):
            return
        for ticket in tickets:
            if ticket.repeats < ATTEMPTS - 1:
                ticket.repeats += 1
                self._send(ticket, ticket.carries_for)

    def _take(self, ticket: Ticket[R], future: Future[Reply]) -> None:
        was_alone = bool(self._suspects) and self._suspects[0] is ticket
        if was_alone:
            self._suspects.popleft()
        if error := CancelledError("It was cancelled") if future.cancelled() else future.exception():
            self._failed(ticket, error, was_alone)
            return
        reply, asked = future.result(), [(self._crew.run, number) for number in ticket.numbers]
        if not (isinstance(reply, Reply) and reply.order in asked):
            self._failed(ticket, BundlekitError("The executor gave back something else than its result."), was_alone)
            return
        self._crew.heard(reply)
        if reply.result is None:
            self._missed(ticket, reply.process)
            return
        ticket.result, ticket.size, ticket.job = self._receive(ticket, reply.result), len(reply.result), None
        self._waiting_bytes += ticket.size
        if ticket.carries_for:
            self._supplied[reply.process] = self._orders
            self._unpark()

    def _missed(self, ticket: Ticket[R], process: str) -> None:
        """A worker without the parcel turns away every order at once, and only one of them should fetch it."""
        assert ticket.job is not None
        supplied = max(self._supplied.get(each, 0) for each in (process, None))
        if ticket.numbers[-1] <= supplied or self._supply(ticket.job):
            self._send(ticket)
        elif any(other.carries_for == process for other in self._out.values()):
            self._parked.append(ticket)
        else:
            self._send(ticket, process)

    def _supply(self, sample: Job) -> bool:
        if supplied := self._crew.supply(sample):
            self._supplied[None] = self._orders
        return supplied

    def _unpark(self) -> None:
        parked, self._parked = self._parked, []
        for ticket in parked:
            self._send(ticket)

    def _failed(self, ticket: Ticket[R], error: BaseException, was_alone: bool) -> None:
        ticket.failures += 1
        if isinstance(error, BrokenExecutor):
            ticket.result = self._broken = self._broken or _stopped("A worker died, perhaps for lack of memory.")
        elif self._crew.killed_workers(error):
            # It may only have shared its workers with the shard that killed them, so it is tried once more, alone.
            if was_alone or ticket.failures >= ATTEMPTS:
                ticket.result = Absent("Not scanned: each worker that tried died, perhaps for lack of memory.", _REMEDY)
            else:
                self._suspects.append(ticket)
        elif ticket.failures >= ATTEMPTS:
            ticket.result = Absent(f"Not scanned, after {ATTEMPTS} attempts. {_described(error, ticket)}", _REMEDY)
        else:
            self._send(ticket, ticket.carries_for)

    def _give_up(self, absent: Absent) -> None:
        self._broken = absent
        for future in self._out:
            future.cancel()
        self._out.clear()
        self._parked.clear()
        self._suspects.clear()
        for ticket in self._line:
            ticket.result = absent if ticket.result is None else ticket.result


def _stopped(reason: str) -> Absent:
    return Absent(f"Not scanned, since the workers stopped. {reason}", _REMEDY)


def _described(error: BaseException, ticket: Ticket[R]) -> str:
    text = str(error) if isinstance(error, BundlekitError) else f"{type(error).__name__}: {error}"
    return without_secrets(text, ticket.shard.address)[:500].rstrip(".: ") + "."
