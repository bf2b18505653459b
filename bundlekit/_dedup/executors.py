"""What is sent to the workers of any `concurrent.futures.Executor`, and what they do with it.

A worker gets the run's payload, which includes the query, once and keeps it, so that submissions are small.
"""

import os
import pickle
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial

import msgspec
from msgspec.structs import replace

from bundlekit._corpus.addresses import is_address
from bundlekit._corpus.model import Advance, CorpusFile, Shard, stamp_of
from bundlekit._dedup.work_dir import encode_result
from bundlekit._findings.errors import BundlekitError
from bundlekit._util.version import VERSION
from bundlekit._util.workers import cached_property

Work = Callable[[Shard, Advance], object]

_MOST_LOADED = 4
_PROCESS = os.urandom(8).hex()
_SHARED: dict[str, Work] = {}
_LOADED: dict[str, Work] = {}
_RUNNING: list[str] = []
_LOCK = threading.Lock()

_MOST_THREADS = 1024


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
    """A job, and perhaps `more`. `number` is unique, so an executor that caches by arguments never repeats a reply."""

    run: str
    number: int
    job: Job
    payload: Payload | None = None
    more: tuple[Job, ...] = ()


class Reply(msgspec.Struct, frozen=True):
    """The answer to the `submission` with this run and number. Without a `result`, the worker needs the payload."""

    submission: tuple[str, int]
    process: str
    thread: int
    result: bytes | None
    more: tuple[bytes, ...] = ()


def job_of(shard: Shard) -> Job:
    if shard.documents or is_address(shard.sources[0].path):
        return Job(shard, ())
    here = "" if os.path.isabs(shard.sources[0].corpus) else os.getcwd()
    sources, dates = zip(*(_as_sent(source, here) for source in shard.sources), strict=True)
    return Job(replace(shard, sources=sources), dates)


def _as_sent(source: CorpusFile, here: str) -> tuple[CorpusFile, int | None]:
    """A worker may have a copy, with a stamp of its own. A file that has changed here keeps the stamp that shows it."""
    if here:
        source = replace(source, corpus=os.path.join(here, source.corpus), path=os.path.join(here, source.path))
    try:
        status = os.stat(source.path)
    except OSError:
        return source, None
    is_as_listed = status.st_size == source.size and source.stamp in (0, stamp_of(status))
    return replace(source, stamp=0) if is_as_listed else source, int(status.st_mtime)


def run_submission(submission: WorkerRequest) -> Reply:
    reply = partial(Reply, (submission.run, submission.number), f"{_PROCESS}-{os.getpid()}", threading.get_ident())
    work = (
        load_payload(submission.payload)
        if submission.payload
        else _SHARED.get(submission.run) or _LOADED.get(submission.run)
    )
    if work is None:
        return reply(None)
    _RUNNING.append(submission.run)
    try:
        return reply(_result_of(work, submission.job), tuple(_result_of(work, job) for job in submission.more))
    finally:
        _RUNNING.remove(submission.run)


def _result_of(work: Work, job: Job) -> bytes:
    require_same_files(job)
    shard = job.shard
    if job.dates:
        shard = replace(shard, sources=tuple(each.stamped() for each in shard.sources))
    return encode_result(work(shard, lambda _: None), shard)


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


def is_running(run: str) -> bool:
    return run in _RUNNING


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


def _date(path: str, size: int) -> int | None:
    """In whole seconds, which any file system and any copy that keeps dates can hold. It is -1 at another `size`."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return int(status.st_mtime) if size == status.st_size else -1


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

    def has_begun(self, futures: Iterable[Future[Reply]]) -> bool:
        """Whether a worker has taken any of them. Those that wait in a queue, as on a busy cluster, are not hung."""
        return any(future.running() for future in futures)

    def outage_reason(self) -> str | None:
        """Return why no reply will ever come, if that is known. Called after each pause without a reply."""
        return None
