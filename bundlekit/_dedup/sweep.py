"""Scanning every shard, and merging the results in the shards' order, so that jobs never change the outcome."""

import threading
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from bundlekit._core.progress import Meter, Progress
from bundlekit._core.workers import parallel_map
from bundlekit._corpus.model import BAD_ROWS_NAMED, Ledger, Reading, Shard, Table
from bundlekit._corpus.shards import Corpus, shards_of
from bundlekit._dedup.query import Query
from bundlekit._dedup.scan import ShardResult, Sightings, scan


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


def sweep(query: Query, corpora: list[Corpus], reading: Reading, jobs: int, progress: Progress | None) -> Sweep:
    shards = [shard for corpus in corpora for shard in shards_of(corpus)]
    meter = Meter(progress, "Scanning", sum(shard.size for shard in shards))
    lock, over = threading.Lock(), threading.Event()

    def advance(amount: int) -> None:
        with lock:
            if over.is_set():
                raise _Abandoned
            meter.advance(amount)

    merged = Sweep(defaultdict(Ledger), Sightings())
    try:
        results = parallel_map(lambda shard: scan(query, shard, reading, advance), shards, jobs)
        for shard, result in zip(shards, results, strict=True):
            merged.merge(shard, result)
    finally:
        over.set()
    return merged


def _extend(table: Table, part: Table, shift: int) -> None:
    table.rows += part.rows
    table.names |= part.names
    table.text_fields |= part.text_fields
    table.bad_rows += part.bad_rows
    table.first_bad_rows = [*table.first_bad_rows, *(row + shift for row in part.first_bad_rows)][:BAD_ROWS_NAMED]
    for name, size in part.sizes.items():
        table.sizes[name] = table.sizes.get(name, 0) + size
