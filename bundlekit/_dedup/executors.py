"""Submit shards to any `concurrent.futures.Executor`, with a bounded queue and retries.

A worker gets the run's payload, which includes the query, once and keeps it, so that submissions are small. Results
come back in the shards' order.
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
from bundlekit._corpus.model import Advance, MissingResult, Shard
from bundlekit._dedup.work_dir import encode_result
from bundlekit._findings.errors import BundlekitError
from bundlekit._util.limits import MIB
from bundlekit._util.version import VERSION
from bundlekit._util.workers import cached_property

Work = Callable[[Shard, Advance], object]

_MOST_LOADED = 4
_PROCESS = os.urandom(8).hex()
_SHARED: dict[str, Work] = {}
_LOADED: dict[str, Work] = {}
_LOCK = threading.Lock()

_MOST_THREADS = 1024

R = TypeVar("R")
ATTEMPTS = 3
IN_FLIGHT = 2
"""Shards for each worker thread, so that none idles between two."""
AHEAD = 8
"""Shards for each worker thread that may be begun while an earlier one is still in flight."""
SILENCE_SECONDS = 20.0
"""After this without any reply, and a second for each MiB in flight, submissions may have been lost."""
_MOST_WAITING_BYTES = 256 << 20
_PAUSE = 0.25
_REMEDY = "See the workers' logs, then run again. With --work-dir, only what is missing is redone."


class Payload(msgspec.Struct, frozen=True):
    """A run's work, pickled."""

    run: str
    version: str
    content: bytes


class Job(msgspec.Struct, frozen=True):
    """A shard with absolute paths, and the date that the client saw on each local file."""

    shard: Shard
    dates: tuple[int | None, ...]


class WorkerRequest(msgspec.Struct, frozen=True):
    """One job for a worker. `number` is unique, so an executor that caches by arguments never repeats a reply."""

    run: str
    number: int
    job: Job
    payload: Payload | None = None


class Reply(msgspec.Struct, frozen=True):
    """The answer to the `submission` with this run and number. Without a `result`, the worker needs the payload."""

    submission: tuple[str, int]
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


def run_submission(submission: WorkerRequest) -> Reply:
    reply = partial(Reply, (submission.run, submission.number), f"{_PROCESS}-{os.getpid()}", threading.get_ident())
    work = (
        load_payload(submission.payload)
        if submission.payload
        else _SHARED.get(submission.run) or _LOADED.get(submission.run)
    )
    if work is None:
        return reply(None)
    require_same_files(submission.job)
    shard = submission.job.shard
    if submission.job.dates:
        shard = replace(shard, sources=tuple(each.stamped() for each in shard.sources))
    return reply(encode_result(work(shard, lambda _: None), shard))


def load_payload(payload: Payload) -> Work:
    if payload.version != VERSION:
        raise BundlekitError(f"A worker has bundlekit {VERSION}, and the client has {payload.version}.")
    with _LOCK:
        if payload.run not in _LOADED:
            _LOADED[payload.run] = pickle.loads(payload.content)
        work = _LOADED[payload.run]
        if len(_LOADED) > _MOST_LOADED:
            del _LOADED[next(iter(_LOADED))]
    return work


def has_payload(run: str) -> bool:
    return run in _LOADED or run in _SHARED


def drop_payload(run: str) -> None:
    _LOADED.pop(run, None)


@contextmanager
def shared_in_process(run: str, work: Work) -> Iterator[None]:
    """Let threads of this process, and processes forked from it meanwhile, use `work` without a payload."""
    _SHARED[run] = work
    try:
        yield
    finally:
        del _SHARED[run]


def require_same_files(job: Job) -> None:
    """Raise if this machine has another file under a job's path. The reader reports one that the client lacks."""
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


class WorkerPool:
    """The workers behind an executor, for one stage of one run. `width` is how many shards they can take at once."""

    def __init__(self, executor: Executor, work: Work, width: int) -> None:
        self.run, self.width = os.urandom(16).hex(), width
        self._executor, self._work = executor, work
        self._threads: set[tuple[str, int]] = set()

    @cached_property
    def payload(self) -> Payload:
        return Payload(self.run, VERSION, pickle.dumps(self._work, pickle.HIGHEST_PROTOCOL))

    def submit(self, submission: WorkerRequest) -> Future[Reply]:
        return self._executor.submit(run_submission, submission)

    def note_reply(self, reply: Reply) -> None:
        if len(self._threads) < _MOST_THREADS:
            self._threads.add((reply.process, reply.thread))
            self.width = max(self.width, len(self._threads))

    def send_payload(self, sample: Job) -> bool:
        """Send the payload to the workers that lack it. Returns False if they cannot be addressed."""
        return False

    def killed_workers(self, error: BaseException) -> bool:
        """Whether the executor abandoned a submission because workers died while running it."""
        return False

    def outage_reason(self) -> str | None:
        """Return why no reply will ever come, if that is known. Called after each pause without a reply."""
        return None


@dataclass(eq=False)
class PendingShard(Generic[R]):
    """A shard in the queue. One that starts with a `result` only keeps its place."""

    shard: Shard
    result: R | MissingResult | None = None
    key: str | None = None
    size: int = 0
    job: Job | None = None
    failures: int = 0
    repeats: int = 0
    numbers: list[int] = field(default_factory=list)
    """Of the submissions that were sent for it."""
    carries_for: str | None = None
    """The process whose miss made this shard carry the payload."""


class Dispatcher(Generic[R]):
    """Keeps a pool busy, and yields results in order. `receive` decodes each reply as soon as it arrives."""

    def __init__(self, pool: WorkerPool, receive: Callable[[PendingShard[R], bytes], R]) -> None:
        self._pool, self._receive = pool, receive
        self._queue: deque[PendingShard[R]] = deque()
        self._in_flight: dict[Future[Reply], PendingShard[R]] = {}
        self._finished: SimpleQueue[Future[Reply]] = SimpleQueue()
        self._parked: list[PendingShard[R]] = []
        self._suspects: deque[PendingShard[R]] = deque()
        self._supplied: dict[str | None, int] = {}
        """The last submission before a process got the payload. None stands for all of them."""
        self._submitted = self._waiting_bytes = 0
        self._broken: MissingResult | None = None
        self._last_reply = time.monotonic()

    def results(self, shards_due: Iterator[PendingShard[R]]) -> Iterator[tuple[Shard, R | MissingResult]]:
        try:
            while True:
                while self._has_room() and (pending := next(shards_due, None)):
                    self._queue.append(pending)
                    if pending.result is None:
                        self._start(pending)
                    self._waiting_bytes += pending.size
                if not self._queue:
                    return
                if (first := self._queue[0]).result is None:
                    self._wait()
                else:
                    self._waiting_bytes -= self._queue.popleft().size
                    yield first.shard, first.result
        finally:
            for future in self._in_flight:
                future.cancel()

    def _has_room(self) -> bool:
        width = self._pool.width
        busy = len(self._in_flight) + len(self._parked) >= IN_FLIGHT * width or bool(self._suspects)
        return not busy and len(self._queue) < AHEAD * width and self._waiting_bytes < _MOST_WAITING_BYTES

    def _start(self, pending: PendingShard[R]) -> None:
        pending.job = job_of(pending.shard)
        if not (self._submitted or self._broken):
            self._send_payload(pending.job)
        self._send(pending)

    def _send(self, pending: PendingShard[R], carries_for: str | None = None) -> None:
        assert pending.job is not None
        if self._broken:
            pending.result = self._broken
            return
        self._submitted += 1
        pending.numbers.append(self._submitted)
        pending.carries_for, self._last_reply = carries_for, time.monotonic()
        submission = WorkerRequest(
            self._pool.run, self._submitted, pending.job, self._pool.payload if carries_for else None
        )
        try:
            future = self._pool.submit(submission)
        except Exception as error:
            if self._submitted == 1:
                raise BundlekitError(f"The executor takes no work: {_described(error, pending)}") from error
            pending.result = self._broken = _stopped(_described(error, pending))
            return
        self._in_flight[future] = pending
        future.add_done_callback(self._finished.put)

    def _wait(self) -> None:
        if not self._in_flight and not self._parked:
            self._send(self._suspects[0])
            if self._suspects[0].result is not None:
                self._suspects.popleft()
            return
        try:
            future = self._finished.get(timeout=_PAUSE)
        except Empty:
            if reason := self._pool.outage_reason():
                self._give_up(_stopped(reason))
            self._repeat_lost()
            self._unpark()
            return
        self._last_reply = time.monotonic()
        if pending := self._in_flight.pop(future, None):
            for duplicate in (
                [each for each, other in self._in_flight.items() if other is pending] if pending.repeats else ()
            ):
                del self._in_flight[duplicate]
                duplicate.cancel()
            self._take(pending, future)

    def _repeat_lost(self) -> None:
        """Resubmit after a long silence. The original may only be queued, so the first reply of either counts."""
        shards_due = dict.fromkeys(self._in_flight.values())
        patience = SILENCE_SECONDS + sum(pending.shard.size for pending in shards_due) / MIB
        if (
            self._broken
            or time.monotonic() - self._last_reply < patience
            or any(each.running() for each in self._in_flight)
        ):
            return
        for pending in shards_due:
            if pending.repeats < ATTEMPTS - 1:
                pending.repeats += 1
                self._send(pending, pending.carries_for)

    def _take(self, pending: PendingShard[R], future: Future[Reply]) -> None:
        was_alone = bool(self._suspects) and self._suspects[0] is pending
        if was_alone:
            self._suspects.popleft()
        if error := CancelledError("It was cancelled") if future.cancelled() else future.exception():
            self._failed(pending, error, was_alone)
            return
        reply, asked = future.result(), [(self._pool.run, number) for number in pending.numbers]
        if not (isinstance(reply, Reply) and reply.submission in asked):
            self._failed(pending, BundlekitError("The executor gave back something else than its result."), was_alone)
            return
        self._pool.note_reply(reply)
        if reply.result is None:
            self._missed(pending, reply.process)
            return
        pending.result, pending.size, pending.job = self._receive(pending, reply.result), len(reply.result), None
        self._waiting_bytes += pending.size
        if pending.carries_for:
            self._supplied[reply.process] = self._submitted
            self._unpark()

    def _missed(self, pending: PendingShard[R], process: str) -> None:
        """Handle a worker that lacks the payload. It rejects many submissions at once; only one should bring it."""
        assert pending.job is not None
        supplied = max(self._supplied.get(each, 0) for each in (process, None))
        if pending.numbers[-1] <= supplied or self._send_payload(pending.job):
            self._send(pending)
        elif any(other.carries_for == process for other in self._in_flight.values()):
            self._parked.append(pending)
        else:
            self._send(pending, process)

    def _send_payload(self, sample: Job) -> bool:
        if supplied := self._pool.send_payload(sample):
            self._supplied[None] = self._submitted
        return supplied

    def _unpark(self) -> None:
        parked, self._parked = self._parked, []
        for pending in parked:
            self._send(pending)

    def _failed(self, pending: PendingShard[R], error: BaseException, was_alone: bool) -> None:
        pending.failures += 1
        if isinstance(error, BrokenExecutor):
            pending.result = self._broken = self._broken or _stopped("A worker died, perhaps for lack of memory.")
        elif self._pool.killed_workers(error):
            # It may only have shared its workers with the shard that killed them, so it is tried once more, alone.
            if was_alone or pending.failures >= ATTEMPTS:
                pending.result = MissingResult(
                    "Not scanned: each worker that tried died, perhaps for lack of memory.", _REMEDY
                )
            else:
                self._suspects.append(pending)
        elif pending.failures >= ATTEMPTS:
            pending.result = MissingResult(
                f"Not scanned, after {ATTEMPTS} attempts. {_described(error, pending)}", _REMEDY
            )
        else:
            self._send(pending, pending.carries_for)

    def _give_up(self, absent: MissingResult) -> None:
        self._broken = absent
        for future in self._in_flight:
            future.cancel()
        self._in_flight.clear()
        self._parked.clear()
        self._suspects.clear()
        for pending in self._queue:
            pending.result = absent if pending.result is None else pending.result


def _stopped(reason: str) -> MissingResult:
    return MissingResult(f"Not scanned, since the workers stopped. {reason}", _REMEDY)


def _described(error: BaseException, pending: PendingShard[R]) -> str:
    text = str(error) if isinstance(error, BundlekitError) else f"{type(error).__name__}: {error}"
    return without_secrets(text, pending.shard.address)[:500].rstrip(".: ") + "."
