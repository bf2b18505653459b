"""One result for each shard, in the shards' order, wherever and whenever it was worked out."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, Generic, TypeVar, cast

import msgspec

from bundlekit._corpus.model import Shard
from bundlekit._corpus.shards import Corpus
from bundlekit._dedup.spread.codec import decoded, encoded
from bundlekit._dedup.spread.keys import ShardKeys, listing_key, run_key
from bundlekit._dedup.spread.model import Absent, Spread, Stage
from bundlekit._dedup.spread.workdir import Array, Results
from bundlekit._util.progress import Meter
from bundlekit._util.workers import cached_property, parallel_map

R = TypeVar("R")


class Runner(ExitStack):
    """`parameters` are all that a result depends on, besides its shard."""

    def __init__(self, spread: Spread, corpora: list[Corpus], parameters: Iterable[msgspec.Struct]) -> None:
        super().__init__()
        self.spread, self.keys = spread, ShardKeys()
        self.kept = Results(spread.work_dir, run_key(parameters)) if spread.work_dir else None
        self.array = Array(self.kept, listing_key(corpora), spread.share) if self.kept else None

    def results(
        self, stage: Stage[R], shards: Iterable[Shard], meter: Meter, jobs: int, *, processes: bool
    ) -> Iterator[tuple[Shard, R | Absent]]:
        """Every shard of the plan must be given, in order. `jobs` and `processes` are for work on this machine."""
        tour = _Tour(self, stage, meter)
        results = tour.here(shards, jobs, processes) if self.spread.is_local else tour.elsewhere(shards)
        return self.enter_context(closing(results))  # type: ignore[type-var]

    def end(self) -> None:
        """This task has been through its whole share."""
        if self.array:
            self.array.end()

    @cached_property
    def client(self) -> Any:
        from bundlekit._dedup.spread.cluster import connected

        return self.enter_context(connected(self.spread.scheduler or ""))


class _Abandoned(Exception):
    """Nobody waits for the work any more, as after Ctrl-C."""


class _Tour(Generic[R]):
    """One stage, over all shards. A forked worker finds it in `_TOURS`, so the query is never pickled."""

    def __init__(self, runner: Runner, stage: Stage[R], meter: Meter) -> None:
        self._runner, self._stage, self._meter = runner, stage, meter
        self._lock, self._process = threading.Lock(), os.getpid()
        self._absence = runner.array.absence() if runner.array else None

    def here(self, shards: Iterable[Shard], jobs: int, processes: bool) -> Iterator[tuple[Shard, R | Absent]]:
        started: deque[Shard] = deque()

        def noted() -> Iterator[tuple[int, Shard]]:
            """Only the shards in flight are held, since those of an iterable carry their text."""
            for place, shard in enumerate(shards):
                started.append(shard)
                yield place, shard

        _TOURS[id(self)] = self
        try:
            for result, unmetered in parallel_map(partial(_visit, id(self)), noted(), jobs, processes=processes):
                yield started.popleft(), result
                self._advance(unmetered)
        finally:
            del _TOURS[id(self)]

    def visit(self, place: int, shard: Shard) -> tuple[R | Absent, int]:
        """The result, and the bytes that the meter has not been told of."""
        key, result = self._known(place, shard)
        if result is not None:
            return result, _metered_size(shard)
        tells = not shard.documents and os.getpid() == self._process
        fresh = self._stage.work(shard, self._advance if tells else lambda _: None)
        if key and self._runner.kept and self._stage.is_done(fresh):
            self._runner.kept.put(key, encoded(fresh, shard))
        return fresh, 0 if tells else _metered_size(shard)

    def elsewhere(self, shards: Iterable[Shard]) -> Iterator[tuple[Shard, R | Absent]]:
        from bundlekit._dedup.spread.cluster import ClusterCrew
        from bundlekit._dedup.spread.crew import Crew
        from bundlekit._dedup.spread.dispatch import Dispatcher, Ticket
        from bundlekit._dedup.spread.worker import offered

        def tickets() -> Iterator[Ticket[R]]:
            for place, shard in enumerate(shards):
                key, result = self._known(place, shard)
                yield Ticket(shard, result, key)

        def receive(ticket: Ticket[R], content: bytes) -> R:
            result = cast(R, decoded(content, ticket.shard))
            if ticket.key and self._runner.kept and self._stage.is_done(result):
                self._runner.kept.put(ticket.key, content)
            return result

        spread, work = self._runner.spread, self._stage.work
        with ExitStack() as stack:
            if spread.executor is not None:
                crew = Crew(spread.executor, work, spread.jobs)
                stack.enter_context(offered(crew.run, work))
            else:
                stack.callback((crew := ClusterCrew(self._runner.client, work)).release)
            for shard, result in Dispatcher(crew, receive).results(tickets()):
                yield shard, result
                self._meter.advance(_metered_size(shard))

    def _known(self, place: int, shard: Shard) -> tuple[str | None, R | Absent | None]:
        """The shard's key, and its result unless that is to be worked out now."""
        kept, array = self._runner.kept, self._runner.array
        if not (kept and array):
            return None, None
        if not array.is_wanted(place):
            return None, self._absence
        key = self._runner.keys.of(self._stage.name, shard)
        if key and (content := kept.get(key)):
            with suppress(ValueError):
                return key, decoded(content, shard)
        return key, None if array.is_mine(place) else self._absence

    def _advance(self, amount: int) -> None:
        with self._lock:
            if id(self) not in _TOURS:
                raise _Abandoned
            self._meter.advance(amount)


_TOURS: dict[int, _Tour[Any]] = {}


def _visit(tour: int, stop: tuple[int, Shard]) -> tuple[Any, int]:
    return _TOURS[tour].visit(*stop)


def _metered_size(shard: Shard) -> int:
    """How much an iterable holds is not known, so it is no part of the meter's total."""
    return 0 if shard.documents else shard.size
