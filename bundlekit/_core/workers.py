"""Spreading work over the cores, from any caller."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

from bundlekit._core.errors import BundlekitError, UsageError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
R = TypeVar("R")

_THREAD_NAME = "bundlekit"


def job_count(jobs: int | None) -> int:
    if jobs is None:
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if jobs < 1:
        raise UsageError(f"jobs must be 1 or more, not {jobs}.")
    return jobs


def parallel_map(
    work: Callable[[T], R],
    items: Iterable[T],
    jobs: int,
    *,
    processes: bool = False,
    ahead: int = 4,
    fork_first: bool = False,
) -> Iterator[R]:
    """Like `map`, with `ahead` items a job in flight. Ask for `processes` when the work holds the GIL.

    Ask to `fork_first` when `items` starts threads, after which forking would not be safe.
    """
    items = iter(items)
    first = deque(islice(items, 2 if jobs > 1 and not fork_first else 0))
    count = len(first)
    items = chain((first.popleft() for _ in range(count)), items)  # An item may be large, so none is held on to.
    if jobs == 1 or (count < 2 and not fork_first):
        yield from map(work, items)
        return
    from concurrent.futures import BrokenExecutor

    pool = _pool(jobs, processes)
    pending: deque[Future[R]] = deque()
    try:
        if fork_first:
            pool.submit(int).result()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise BundlekitError("A worker process died, perhaps for lack of memory. Try fewer --jobs.") from error
    finally:
        pool.shutdown(wait=not pending, cancel_futures=True)


def _pool(jobs: int, processes: bool) -> "Executor":
    import concurrent.futures

    for thread in threading.enumerate() if processes else ():
        if thread.name.startswith(_THREAD_NAME) and thread.is_alive() and thread is not threading.current_thread():
            thread.join(0.5)  # It is left from reading that was abandoned, and is about to end.
    # Spawning would rerun a script that has no __main__ guard, and forking is safe only with one thread.
    if processes and sys.platform == "linux" and threading.active_count() == 1:
        import multiprocessing

        if not multiprocessing.current_process().daemon:
            context = multiprocessing.get_context("fork")
            return concurrent.futures.ProcessPoolExecutor(jobs, context, _serve_parent, (os.getpid(),))
    return concurrent.futures.ThreadPoolExecutor(jobs, _THREAD_NAME)


def _serve_parent(parent: int) -> None:
    """Die quietly on Ctrl-C, and do not outlive the parent."""
    import signal

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def read_ahead(items: Iterator[T], depth: int = 4) -> Generator[T, None, None]:
    """Yield `items`, which another thread produces while the caller works on the last one."""
    import queue

    ready: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item,))
                if abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    producer = threading.Thread(target=produce, name=_THREAD_NAME, daemon=True)
    producer.start()
    try:
        while (message := ready.get()) is not None:
            if isinstance(message, BaseException):
                raise message
            yield message[0]
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get_nowait()
        # Not for ever: the producer may be waiting on a pipe.
        producer.join(1)
