"""Scanning every shard, and merging the results in the shards' order, so that jobs never change the outcome."""

import os
import threading
from collections import defaultdict
from functools import partial

import msgspec
from msgspec.structs import replace

from bundlekit._core.progress import Meter, Progress
from bundlekit._core.workers import parallel_map
from bundlekit._corpus.model import BAD_ROWS_NAMED, Ledger, Reading, Shard, Table
from bundlekit._corpus.shards import Corpus, shards_of
from bundlekit._dedup.query import Query
from bundlekit._dedup.scan import ShardResult, Sightings, scan

_FEW_THREADS = 2
_MANY_FILES = 2000
_SMALL_FILE = 1 << 17


class Sweep(msgspec.Struct):
    """The merged results. `ledgers` has one for each corpus, by its path."""

    ledgers: defaultdict[str, Ledger]
    sightings: Sightings

    def merge(self, shard: Shard, result: ShardResult) -> None:
        ledger, part = self.ledgers[shard.sources[0].corpus], result.ledger
        continues = bool(shard.part and shard.part.start and ledger.tables)
        continues = continues and ledger.tables[-1].source == shard.sources[0]
        shift = ledger.tables[-1].rows if continues and shard.first_row is None else 0
        if continues and part.tables:
            _extend(ledger.tables[-1], part.tables[0], shift)
        else:
            ledger.tables += part.tables
        ledger.unread += part.unread
        ledger.digests += part.digests
        ledger.files += part.files
        ledger.text_size += part.text_size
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
        if os.getpid() != self._process:
            return scan(self.query, shard, self.reading), shard.size
        return scan(self.query, shard, self.reading, self.advance), 0


_RUNS: dict[int, _Run] = {}


def sweep(query: Query, corpora: list[Corpus], reading: Reading, jobs: int, progress: Progress | None) -> Sweep:
    shards = [shard for corpus in corpora for shard in shards_of(corpus)]
    size, files = sum(shard.size for shard in shards), sum(len(shard.sources) for shard in shards)
    jobs = max(1, min(jobs, len(shards)))
    # Threads start sooner and report progress more finely. But they queue for the GIL to open small files,
    # and the decoders of many would add up in one process's memory.
    processes = jobs > _FEW_THREADS or (files > _MANY_FILES and size < files * _SMALL_FILE)
    run, merged = _Run(query, reading, Meter(progress, "Scanning", size)), Sweep(defaultdict(Ledger), Sightings())
    _RUNS[id(run)] = run
    try:
        results = parallel_map(partial(_scan_in_run, id(run)), shards, jobs, processes=processes)
        for shard, (result, unmetered) in zip(shards, results, strict=True):
            merged.merge(shard, result)
            run.advance(unmetered)
    finally:
        del _RUNS[id(run)]
    return merged


def _scan_in_run(key: int, shard: Shard) -> tuple[ShardResult, int]:
    return _RUNS[key].scan(shard)


def _extend(table: Table, part: Table, shift: int) -> None:
    table.rows += part.rows
    table.names |= part.names
    table.text_fields |= part.text_fields
    table.bad_rows += part.bad_rows
    table.first_bad_rows = [*table.first_bad_rows, *(row + shift for row in part.first_bad_rows)][:BAD_ROWS_NAMED]
    for name, size in part.sizes.items():
        table.sizes[name] = table.sizes.get(name, 0) + size
