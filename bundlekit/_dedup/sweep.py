"""Scanning every shard, and merging the results in the shards' order, so that jobs never change the outcome."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import msgspec
from msgspec.structs import replace

from bundlekit._core.progress import Meter, Progress
from bundlekit._core.workers import parallel_map
from bundlekit._corpus.model import Ledger, Reading, Shard
from bundlekit._corpus.shards import Corpus, shards_of
from bundlekit._dedup.query import Query
from bundlekit._dedup.scan import ShardResult, Sightings, scan

_FEW_THREADS = 2
_STREAM_THREADS = 4
_MANY_FILES = 2000
_SMALL_FILE = 1 << 17


class Sweep(msgspec.Struct):
    """The merged results. `ledgers` has one for each corpus, by its path."""

    ledgers: defaultdict[str, Ledger]
    sightings: Sightings

    def merge(self, shard: Shard, result: ShardResult) -> None:
        shift = self.ledgers[shard.sources[0].corpus].merge(shard, result.ledger)
        self._merge_sightings(result.sightings, shift)

    def _merge_sightings(self, found: Sightings, shift: int) -> None:
        self.sightings.similar.update(found.similar)
        self.sightings.exact.update(found.exact)
        for target, best in found.best.items():
            for sighting in best:
                if shift and sighting.origin.row is not None:
                    sighting = replace(sighting, origin=replace(sighting.origin, row=sighting.origin.row + shift))
                self.sightings.add(target, sighting)


class _Abandoned(Exception):
    """Nobody waits for the scan any more, as after Ctrl-C."""


class _Run:
    """What the workers of one sweep share. A forked worker finds it in `_RUNS`, so the query is never pickled."""

    def __init__(self, query: Query, reading: Reading, meter: Meter) -> None:
        self.query, self.reading = query, reading
        self._meter, self._lock, self._process = meter, threading.Lock(), os.getpid()

    def advance(self, amount: int) -> None:
        with self._lock:
            if id(self) not in _RUNS:
                raise _Abandoned
            self._meter.advance(amount)

    def scan(self, shard: Shard) -> tuple[ShardResult, int]:
        """The result, and the bytes that the meter has not been told of."""
        if shard.documents:  # How much an iterable holds is not known, so it is no part of the meter's total.
            return scan(self.query, shard, self.reading), 0
        if os.getpid() != self._process:
            return scan(self.query, shard, self.reading), shard.size
        return scan(self.query, shard, self.reading, self.advance), 0


_RUNS: dict[int, _Run] = {}


def sweep(query: Query, corpora: list[Corpus], reading: Reading, jobs: int, progress: Progress | None) -> Sweep:
    planned = [None if corpus.stream else list(shards_of(corpus)) for corpus in corpora]
    on_disk = [shard for shards in planned for shard in shards or ()]
    size, files = sum(shard.size for shard in on_disk), sum(len(shard.sources) for shard in on_disk)
    streamed = any(corpus.stream for corpus in corpora)
    jobs = min(jobs, _STREAM_THREADS) if streamed and not on_disk else jobs if streamed else min(jobs, len(on_disk))
    # Threads start sooner and report progress more finely. But they queue for the GIL to open small files,
    # and the decoders of many would add up in one process's memory.
    processes = bool(on_disk) and (jobs > _FEW_THREADS or (files > _MANY_FILES and size < files * _SMALL_FILE))
    shards = chain.from_iterable(shards or shards_of(corpus) for corpus, shards in zip(corpora, planned, strict=True))
    run, merged = _Run(query, reading, Meter(progress, "Scanning", size)), Sweep(defaultdict(Ledger), Sightings())
    _RUNS[id(run)] = run
    try:
        started: deque[Shard] = deque()
        work = partial(_scan_in_run, id(run))
        for result, unmetered in parallel_map(work, _noted(shards, started), max(1, jobs), processes=processes):
            merged.merge(started.popleft(), result)
            run.advance(unmetered)
    finally:
        del _RUNS[id(run)]
    return merged


def _noted(shards: Iterable[Shard], started: deque[Shard]) -> Iterator[Shard]:
    """Only the shards in flight are held, since those of an iterable carry their text."""
    for shard in shards:
        started.append(shard)
        yield shard


def _scan_in_run(key: int, shard: Shard) -> tuple[ShardResult, int]:
    return _RUNS[key].scan(shard)
