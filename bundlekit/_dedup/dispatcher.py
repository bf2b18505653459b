"""Keep a pool of workers busy with shards: a bounded queue, batches, retries and time limits."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from bundlekit._corpus.addresses import without_secrets
from bundlekit._corpus.model import MissingResult, Shard
from bundlekit._dedup.executors import Job, Reply, WorkerPool, WorkerRequest, job_of
from bundlekit._findings.errors import BundlekitError
from bundlekit._util.limits import MIB

R = TypeVar("R")

ATTEMPTS = 3
IN_FLIGHT = 2
"""Submissions for each worker thread, so that none idles between two."""
AHEAD = 8
"""Submissions for each worker thread that may be begun while an earlier one is still in flight."""
SILENCE_SECONDS = 20.0
"""After this without any reply, and two seconds for each MiB of the largest, submissions are lost or hung."""
_MORE_PATIENCE = 4
_BATCH_SHARDS, _BATCH_BYTES = 64, 256 * MIB
_ROUNDS_BEFORE_BATCHES = 32
_MOST_WAITING_BYTES = 256 * MIB
_PAUSE = 0.25
_REMEDY = "See the workers' logs, then run again. With --work-dir, only what is missing is redone."
_HUNG = MissingResult(f"Not scanned: no worker finished it in time, in {ATTEMPTS} attempts.", _REMEDY)


@dataclass(eq=False)
class PendingShard(Generic[R]):
    """A shard in the queue. One that starts with a `result` only keeps its place."""

    shard: Shard
    result: R | MissingResult | None = None
    key: str | None = None
    reply_size: int = 0
    job: Job | None = None
    failures: int = 0
    repeats: int = 0
    numbers: list[int] = field(default_factory=list)
    """Of the submissions that were sent for it."""
    carries_for: str | None = None
    """The process whose miss made this shard carry the payload."""
    riders: "list[PendingShard[R]]" = field(default_factory=list)
    """The shards after it that go in the same submission. At any trouble, each goes alone."""

    def batch(self) -> "list[PendingShard[R]]":
        """This shard, and its riders that still need a worker."""
        return [self, *(rider for rider in self.riders if rider.job)]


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
        self._taken = self._submitted = self._waiting_bytes = 0
        self._broken: MissingResult | None = None
        self._last_reply = time.monotonic()
        self._has_begun = self._has_hung = self._is_stuck = False

    def results(self, shards_due: Iterator[PendingShard[R]]) -> Generator[tuple[Shard, R | MissingResult], None, None]:
        try:
            while True:
                while self._has_room() and (pending := next(shards_due, None)):
                    self._queue.append(pending)
                    if pending.result is None:
                        self._start(pending, shards_due)
                if not self._queue:
                    return
                if (first := self._queue[0]).result is None:
                    self._wait()
                else:
                    self._waiting_bytes -= self._queue.popleft().reply_size
                    yield first.shard, first.result
                    for rider in first.riders:
                        # It has none only if the workers stopped.
                        yield rider.shard, (self._broken or _HUNG) if rider.result is None else rider.result
        finally:
            for future in self._in_flight:
                future.cancel()

    def _has_room(self) -> bool:
        width = self._pool.width
        busy = len(self._in_flight) + len(self._parked) >= IN_FLIGHT * width or bool(self._suspects)
        return not busy and len(self._queue) < AHEAD * width and self._waiting_bytes < _MOST_WAITING_BYTES

    def _start(self, pending: PendingShard[R], shards_due: Iterator[PendingShard[R]]) -> None:
        pending.job = job_of(pending.shard)
        if not (self._submitted or self._broken):
            self._send_payload(pending.job)
        # Batches start small, so that a small corpus still feeds every worker, and none is left long with the last.
        most = min(_BATCH_SHARDS - 1, self._taken // (_ROUNDS_BEFORE_BATCHES * self._pool.width))
        last, size = pending, pending.shard.size
        while len(pending.riders) < most and size < _BATCH_BYTES and not last.shard.documents:
            if not (rider := next(shards_due, None)):
                break
            rider.job = job_of(rider.shard) if rider.result is None else None
            pending.riders.append(last := rider)
            size += rider.shard.size
        self._taken += 1 + len(pending.riders)
        self._send(pending)

    def _split(self, pending: PendingShard[R]) -> None:
        """Send each shard of a batch alone, so that only the one at fault is tried again or named."""
        self._cancel(pending)
        batch, place = pending.batch(), self._queue.index(pending) + 1
        while pending.riders:
            self._queue.insert(place, pending.riders.pop())
        for each in batch:
            self._send(each)

    def _cancel(self, pending: PendingShard[R]) -> None:
        for future in [each for each, other in self._in_flight.items() if other is pending]:
            del self._in_flight[future]
            future.cancel()

    def _send(self, pending: PendingShard[R], carries_for: str | None = None) -> None:
        assert pending.job is not None
        if self._broken:
            pending.result = self._broken
            return
        self._submitted += 1
        pending.numbers.append(self._submitted)
        pending.carries_for, self._last_reply = carries_for, time.monotonic()
        payload = self._pool.payload if carries_for else None
        more = tuple(rider.job for rider in pending.riders if rider.job)
        submission = WorkerRequest(self._pool.run, self._submitted, pending.job, payload, more)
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
            self._time_out()
            self._unpark()
            return
        if pending := self._in_flight.pop(future, None):
            self._last_reply, self._has_begun, self._is_stuck = time.monotonic(), False, False
            if pending.repeats:
                self._cancel(pending)
            self._take(pending, future)

    def _time_out(self) -> None:
        """Resubmit after a long silence, and at last give up. The first reply to any attempt counts."""
        waiting = list(dict.fromkeys(self._in_flight.values()))
        if not waiting:
            return
        size = IN_FLIGHT * max(sum(each.shard.size for each in pending.batch()) for pending in waiting)
        repeats, now = min(pending.repeats for pending in waiting), time.monotonic()
        if now - self._last_reply <= (SILENCE_SECONDS + size / MIB) * _MORE_PATIENCE**repeats:
            return
        if repeats and not self._has_hung:
            # Shards that only wait their turn are not hung. Once one has begun, it gets a whole wait.
            had_begun, self._has_begun = self._has_begun, self._pool.has_begun(self._in_flight)
            if repeats == ATTEMPTS - 1 and not (had_begun and self._has_begun):
                self._last_reply = now
                return
        if repeats < ATTEMPTS - 1 and not self._broken:
            for pending in (each for each in waiting if each.repeats < ATTEMPTS - 1):
                if pending.riders:
                    self._split(pending)
                else:
                    pending.repeats += 1
                    self._send(pending, pending.carries_for)
        elif self._is_stuck or self._broken:
            self._give_up(self._broken or _stopped("None of them answers."))
        else:
            self._has_hung = self._is_stuck = True
            for pending in waiting:
                self._cancel(pending)
                pending.result = _HUNG
            self._suspects = deque(each for each in self._suspects if each.result is None)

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
        for each, content in zip(pending.batch(), (reply.result, *reply.more), strict=True):
            each.result, each.job = self._receive(each, content), None
            pending.reply_size += len(content)
        self._waiting_bytes += pending.reply_size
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
        pending.failures += not pending.riders
        if isinstance(error, BrokenExecutor):
            pending.result = self._broken = self._broken or _stopped("A worker died, perhaps for lack of memory.")
        elif pending.riders:
            self._split(pending)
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
