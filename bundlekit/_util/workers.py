"""Worker pools on concurrent.futures, and what it takes to fork safely from inside any program."""

import functools
import gc
import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib import import_module
from itertools import chain, islice
from typing import TYPE_CHECKING, NoReturn, TypeVar

from bundlekit._findings.errors import BundlekitError, UsageError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
R = TypeVar("R")

_THREAD_NAME = "bundlekit"


def job_count(jobs: int | None) -> int:
    if jobs is None:
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not hasattr(jobs, "__index__") or jobs < 1:
        raise UsageError(f"jobs must be 1 or more, not {jobs!r}.")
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
    if pool is None:
        yield from map(work, items)
        return
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(_submit(pool, work, item))
            if len(pending) > ahead * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise BundlekitError("A worker process died, perhaps for lack of memory. Try fewer --jobs.") from error
    finally:
        pool.shutdown(wait=not pending, cancel_futures=True)


def _pool(jobs: int, processes: bool) -> "Executor | None":
    """None once the main thread has ended, when Python starts no more pools."""
    try:
        from concurrent.futures import ThreadPoolExecutor
    except RuntimeError:
        return None
    return (_process_pool(jobs) if processes and _may_fork() else None) or ThreadPoolExecutor(jobs, _THREAD_NAME)


def _submit(pool: "Executor", work: Callable[[T], R], item: T) -> "Future[R]":
    from concurrent.futures import BrokenExecutor, Future

    try:
        return pool.submit(work, item)
    except RuntimeError as error:
        if isinstance(error, BrokenExecutor) or "shutdown" not in str(error):
            raise
    # The caller's thread has outlived the main one, or this is an atexit handler.
    done: Future[R] = Future()
    done.set_result(work(item))
    return done


def _may_fork() -> bool:
    """Spawning would rerun a script that has no __main__ guard, and forking is safe only with one thread."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    if sys.platform != "linux" or not all(thread.name.startswith(_THREAD_NAME) for thread in others):
        return False
    for thread in filter(threading.Thread.is_alive, others):
        thread.join(0.5)  # It is left from reading that was abandoned, and is about to end.
    # A process that never imported it is none of its workers.
    multiprocessing = sys.modules.get("multiprocessing")
    return threading.active_count() == 1 and not (multiprocessing and multiprocessing.current_process().daemon)


def _process_pool(jobs: int) -> "Executor | None":
    """A pool whose processes have started. None where there can be none, as without /dev/shm."""
    import multiprocessing

    try:
        from concurrent.futures import ProcessPoolExecutor

        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _exit_with_parent, (os.getpid(),))
    except (OSError, RuntimeError):
        return None
    with _quiet_fork():
        _submit(pool, int, 0)
    return pool


@contextmanager
def _quiet_fork() -> Iterator[None]:
    with warnings.catch_warnings():
        # Python 3.12 also counts the idle native threads of Arrow and BLAS, which prepare for a fork themselves.
        warnings.filterwarnings("ignore", ".*multi-threaded, use of fork", DeprecationWarning)
        yield


@contextmanager
def run_in_fork(work: Callable[[], R]) -> Iterator[Callable[[], R]]:
    """Start `work` in a fork, where that is safe, and give a function to call once for its result.

    If the fork gives none, that function does the work itself, and so raises whatever it raises.
    A ProcessPoolExecutor would have to pickle `work`, and could not kill it when the block is left early.
    """
    if not _may_fork():
        yield work
        return
    import pickle
    import signal

    parent, child, (source, sink) = os.getpid(), None, os.pipe()
    with suppress(OSError), _quiet_fork():
        child = os.fork()
    if child == 0:
        _run_child(parent, work, sink)
    os.close(sink)
    with open(source, "rb") as pipe:

        def result() -> R:
            with suppress(EOFError, pickle.UnpicklingError):
                answer: R = pickle.load(pipe)
                return answer
            return work()

        try:
            yield result
        finally:
            with suppress(ChildProcessError, ProcessLookupError):  # The caller may reap all its children.
                if child and not os.waitpid(child, os.WNOHANG)[0]:
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _run_child(parent: int, work: Callable[[], object], sink: int) -> NoReturn:
    try:
        import pickle

        gc.freeze()  # The parent's garbage is for the parent to finalise.
        _exit_with_parent(parent)
        with open(sink, "wb") as pipe:
            pipe.write(pickle.dumps(work()))
    finally:
        os._exit(0)


def _exit_with_parent(parent: int) -> None:
    """Die quietly on Ctrl-C, and do not outlive the parent."""
    import signal

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _in_background(task: Callable[[], object]) -> Iterator[None]:
    """Run an optional task in a thread, if one can be started. The end of the block waits for it."""
    thread = threading.Thread(target=task, name=_THREAD_NAME)
    with suppress(RuntimeError):
        thread.start()
    try:
        yield
    finally:
        if thread.ident:
            thread.join()


@contextmanager
def importing_ahead() -> Iterator[Callable[[Iterable[str]], None]]:
    """Gives a function that has another thread import modules, while this one reads and hashes without the GIL."""

    def load(modules: Iterable[str]) -> None:
        with suppress(Exception):  # The import that really needs the module will raise it again.
            for name in modules:
                import_module(name)

    def start(modules: Iterable[str]) -> None:
        if absent := [name for name in modules if name not in sys.modules]:
            threads.enter_context(_in_background(lambda: load(absent)))

    with ExitStack() as threads:
        yield start


def read_ahead(items: Iterator[T], depth: int = 4) -> Generator[T, None, None]:
    """Yield `items`, which another thread produces while the caller works on the last one.

    An executor's thread is joined at exit, which would hang on a pipe that stays open.
    """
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


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without 3.11's one lock for all instances, which hangs a process that was forked while a thread held it."""

        def __init__(self, func):
            super().__init__(func)
            self.lock = nullcontext()
