"""Run a stage over shards, locally or on workers, and yield the results in the shards' order."""

import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import msgspec

from bundlekit._corpus.model import Advance, CorpusFile, MissingResult, Shard
from bundlekit._corpus.shards import Corpus, cut_here, parts_of
from bundlekit._dedup.work_dir import (
    ArrayShare,
    JobArray,
    ResultCache,
    ShardKeys,
    decode_result,
    encode_result,
    listing_key,
    run_key,
)
from bundlekit._findings.errors import UsageError
from bundlekit._util.arguments import StrPath, as_path
from bundlekit._util.progress import Meter
from bundlekit._util.workers import cached_property, job_count, parallel_map

if TYPE_CHECKING:
    from bundlekit._dedup.executors import WorkerPool

R = TypeVar("R")
_Span = tuple[int, int, int, int | None]
"""A part of a file: its size, start, stop and first row."""
_MANY_FOOTERS = 128

_SHARE = re.compile(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*")
_MOST_SHARES = 100_000
_SCHEDULER = re.compile(r"(?!inproc:)(?:[a-z]+://)?(?:[\w.-]+|\[[0-9a-f:.]+\]):\d{1,5}(?:/\S*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Execution:
    """Where shards are run, and where their results are kept."""

    jobs: int = 1
    executor: Executor | None = None
    scheduler: str | None = None
    work_dir: Path | None = None
    share: ArrayShare | None = None

    @property
    def is_local(self) -> bool:
        return self.executor is None and self.scheduler is None

    @property
    def is_plain(self) -> bool:
        """Whether all work is done on this machine, and no result is kept."""
        return self.is_local and self.work_dir is None


@dataclass(frozen=True)
class Stage(Generic[R]):
    """One pass over shards. `work` depends on its shard alone and can be pickled. Only `is_done` results are kept."""

    name: str
    work: Callable[[Shard, Advance], R]
    is_done: Callable[[R], bool]


def execution_of(
    jobs: int | None,
    executor: Executor | None,
    scheduler: str | None,
    work_dir: StrPath | None,
    shard: str | None,
    others: Iterable[object],
) -> Execution:
    """Checks a caller's arguments. The work folder may not lie in any of the paths among `others`."""
    if executor is not None and scheduler is not None:
        raise UsageError("Give an executor or a scheduler, not both.")
    if executor is not None and not isinstance(executor, Executor):
        kind = type(executor).__name__
        raise UsageError(f"A {kind} is no concurrent.futures.Executor. For Dask, give its address as scheduler.")
    if scheduler is not None:
        require_dask(scheduler)
    if shard is not None and work_dir is None:
        raise UsageError("--shard needs --work-dir: a folder that every task of the array can write to.")
    share = None if shard is None else _share(shard)
    return Execution(
        job_count(jobs), executor, scheduler, None if work_dir is None else _work_folder(work_dir, others), share
    )


def require_dask(scheduler: object) -> None:
    # Without an address Dask would start a cluster, and for `inproc` it looks up a route to an outside host.
    if not (isinstance(scheduler, str) and _SCHEDULER.fullmatch(scheduler)):
        raise UsageError(f"--scheduler: {scheduler!r} is no address of a Dask scheduler. Give tcp://HOST:PORT.")
    if find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask, which is not installed. Run: pip install 'bundlekit[dask]'")


def _share(given: object) -> ArrayShare:
    if found := _SHARE.fullmatch(text := str(given)):
        number, of = map(int, found.groups())
        if number <= of and 0 < of <= _MOST_SHARES:
            # N/N is 0/N, so that an array covers every share whether it counts from 0 or from 1.
            return ArrayShare(number % of, of)
    raise UsageError(
        f"--shard: {text!r} is not I/N. N is the number of tasks, at most {_MOST_SHARES:,}, "
        "and I runs from 0 to N-1 or from 1 to N."
    )


def _work_folder(given: StrPath, others: Iterable[object]) -> Path:
    folder = as_path(given)
    if not os.fspath(given) or "://" in os.fspath(given):
        raise UsageError("--work-dir must name a folder on a file system. For an array, use one that all tasks share.")
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"{folder}: this is not a folder. Give --work-dir a folder, new or used before.")
    for other in others:
        if isinstance(other, str | os.PathLike) and folder.resolve().is_relative_to(Path(other).resolve()):
            raise UsageError(f"{folder}: the work folder would change {other}. Put it somewhere else.")
    return folder


class ShardRunner(ExitStack):
    """Runs the stages of one command. `parameters` are all that a result depends on, besides its shard."""

    def __init__(self, execution: Execution, corpora: list[Corpus], parameters: Iterable[msgspec.Struct]) -> None:
        super().__init__()
        self.execution, self.keys = execution, ShardKeys()
        self.kept = ResultCache(execution.work_dir, run_key(parameters)) if execution.work_dir else None
        self.array = JobArray(self.kept, listing_key(corpora), execution.share) if self.kept else None

    def results(
        self, stage: Stage[R], shards: Iterable[Shard], meter: Meter, jobs: int, *, processes: bool
    ) -> Iterator[tuple[Shard, R | MissingResult]]:
        """Every shard of the plan must be given, in order. `jobs` and `processes` are for work on this machine."""
        stage_run = _StageRun(self, stage, meter)
        results = (
            stage_run.run_locally(shards, jobs, processes)
            if self.execution.is_local
            else stage_run.run_on_workers(shards)
        )
        return self.enter_context(closing(results))  # type: ignore[type-var]

    def cut(self, shard_size: int, address: str, files: Iterable[CorpusFile]) -> Iterator[list[Shard]]:
        """A `Cutter` that has the workers read the footers, ahead of the scan, if there are many."""
        files = iter(files)
        first = list(islice(files, _MANY_FOOTERS))
        if self.execution.is_local or len(first) < _MANY_FOOTERS:
            yield from cut_here(shard_size, address, chain(first, files))
            return
        from bundlekit._dedup.dispatcher import Dispatcher, PendingShard

        def receive(pending: PendingShard[list[_Span]], content: bytes) -> list[_Span]:
            return cast(list[_Span], decode_result(content, pending.shard))

        due = (PendingShard[list[_Span]](Shard((source,), 0, address=address)) for source in chain(first, files))
        pool = self.enter_context(self.pool(partial(_spans, shard_size)))
        for shard, spans in self.enter_context(closing(Dispatcher(pool, receive).results(due))):
            # A file whose footer no worker read is left whole, for the scan to read or report.
            spans = [] if isinstance(spans, MissingResult) else spans
            yield [Shard(shard.sources, size, range(a, b), row, address=address) for size, a, b, row in spans]

    @contextmanager
    def pool(self, work: Callable[[Shard, Advance], object]) -> Iterator["WorkerPool"]:
        from bundlekit._dedup.dask_cluster import DaskPool
        from bundlekit._dedup.executors import WorkerPool, shared_in_process

        with ExitStack() as stack:
            if self.execution.executor is not None:
                pool = WorkerPool(self.execution.executor, work, self.execution.jobs)
                stack.enter_context(shared_in_process(pool.run, work))
            else:
                stack.callback((pool := DaskPool(self.client, work)).release)
            yield pool

    def end(self) -> None:
        """Record that this array task has finished its share."""
        if self.array:
            self.array.end()

    @cached_property
    def client(self) -> Any:
        from bundlekit._dedup.dask_cluster import connected

        return self.enter_context(connected(self.execution.scheduler or ""))


def _spans(shard_size: int, shard: Shard, _advance: Advance) -> list[_Span]:
    parts = parts_of(shard_size, shard.address, shard.sources[0])
    return [(each.size, each.part.start, each.part.stop, each.first_row) for each in parts if each.part is not None]


class _Abandoned(Exception):
    """Nobody waits for the work any more, as after Ctrl-C."""


class _StageRun(Generic[R]):
    """One stage, over all shards. A forked worker finds it in `_STAGE_RUNS`, so the query is never pickled."""

    def __init__(self, runner: ShardRunner, stage: Stage[R], meter: Meter) -> None:
        self._runner, self._stage, self._meter = runner, stage, meter
        self._lock, self._process = threading.Lock(), os.getpid()
        self._absence = runner.array.absence() if runner.array else None

    def run_locally(
        self, shards: Iterable[Shard], jobs: int, processes: bool
    ) -> Iterator[tuple[Shard, R | MissingResult]]:
        started: deque[Shard] = deque()

        def noted() -> Iterator[tuple[int, Shard]]:
            """Only the shards in flight are held, since those of an iterable carry their text."""
            for place, shard in enumerate(shards):
                started.append(shard)
                yield place, shard

        _STAGE_RUNS[id(self)] = self
        try:
            for result, unmetered in parallel_map(partial(_process, id(self)), noted(), jobs, processes=processes):
                yield started.popleft(), result
                self._advance(unmetered)
        finally:
            del _STAGE_RUNS[id(self)]

    def process(self, place: int, shard: Shard) -> tuple[R | MissingResult, int]:
        """The result, and the bytes that the meter has not been told of."""
        key, result = self._known(place, shard)
        if result is not None:
            return result, _metered_size(shard)
        tells = not shard.documents and os.getpid() == self._process
        fresh = self._stage.work(shard, self._advance if tells else lambda _: None)
        if key and self._runner.kept and self._stage.is_done(fresh):
            self._runner.kept.put(key, encode_result(fresh, shard))
        return fresh, 0 if tells else _metered_size(shard)

    def run_on_workers(self, shards: Iterable[Shard]) -> Iterator[tuple[Shard, R | MissingResult]]:
        from bundlekit._dedup.dispatcher import Dispatcher, PendingShard

        def shards_due() -> Iterator[PendingShard[R]]:
            for place, shard in enumerate(shards):
                key, result = self._known(place, shard)
                yield PendingShard(shard, result, key)

        def receive(pending: PendingShard[R], content: bytes) -> R:
            result = cast(R, decode_result(content, pending.shard))
            if pending.key and self._runner.kept and self._stage.is_done(result):
                self._runner.kept.put(pending.key, content)
            return result

        with self._runner.pool(self._stage.work) as pool:
            for shard, result in Dispatcher(pool, receive).results(shards_due()):
                yield shard, result
                self._meter.advance(_metered_size(shard))

    def _known(self, place: int, shard: Shard) -> tuple[str | None, R | MissingResult | None]:
        """The shard's key, and its result unless that is to be worked out now."""
        kept, array = self._runner.kept, self._runner.array
        if not (kept and array):
            return None, None
        if not array.is_wanted(place):
            return None, self._absence
        key = self._runner.keys.of(self._stage.name, shard)
        if key and (content := kept.get(key)):
            with suppress(ValueError):
                return key, decode_result(content, shard)
        return key, None if array.is_mine(place) else self._absence

    def _advance(self, amount: int) -> None:
        with self._lock:
            if id(self) not in _STAGE_RUNS:
                raise _Abandoned
            self._meter.advance(amount)


_STAGE_RUNS: dict[int, _StageRun[Any]] = {}


def _process(stage_run: int, stop: tuple[int, Shard]) -> tuple[Any, int]:
    return _STAGE_RUNS[stage_run].process(*stop)


def _metered_size(shard: Shard) -> int:
    """How much an iterable holds is not known, so it is no part of the meter's total."""
    return 0 if shard.documents else shard.size
