"""Scanning every shard, and merging the results in the shards' order, so that jobs never change the outcome."""

import mmap
from collections import defaultdict
from functools import partial
from itertools import chain, islice

import msgspec
import numpy as np
from msgspec.structs import replace

from bundlekit._corpus.model import Advance, Ledger, Origin, Reading, Shard, Source
from bundlekit._corpus.shards import Corpus, shards_of
from bundlekit._dedup.query import Query
from bundlekit._dedup.scan import ShardResult, scan
from bundlekit._dedup.sightings import Sightings
from bundlekit._dedup.spread.model import Absent, Spread, Stage
from bundlekit._dedup.spread.runner import Runner
from bundlekit._fingerprint.arrays import Numbers
from bundlekit._util.progress import Meter, Progress

_FEW_THREADS = 2
_STREAM_THREADS = 4
_MANY_FILES = 2000
_SMALL_FILE = 1 << 17
_WORTH_FORKING = 1 << 28
_UNBEATABLE = 0xFFFFFFFF


class Sweep(msgspec.Struct):
    """The merged results. `ledgers` has one for each corpus, by its path. `absent` files lack some shard's result.

    `floors` tells the shards still at work how many hits can no longer rank, for each target.
    """

    ledgers: defaultdict[str, Ledger]
    sightings: Sightings
    absent: dict[Source, Absent] = {}
    floors: Numbers | None = None

    def merge(self, shard: Shard, result: ShardResult | Absent) -> None:
        if isinstance(result, Absent):
            for source in shard.sources:
                self.absent.setdefault(source, result)
            return
        shift = self.ledgers[shard.sources[0].corpus].merge(shard, result.ledger)
        is_adrift = shard.first_row is None and shard.sources[0] in self.absent
        found = _shifted(result.sightings, None if is_adrift else shift) if is_adrift or shift else result.sightings
        self.sightings.merge(found)
        if self.floors is not None:
            for target in found.best:
                self.floors[target] = min(self.sightings.floor(target), _UNBEATABLE)


def sweep(query: Query, corpora: list[Corpus], reading: Reading, spread: Spread, progress: Progress | None) -> Sweep:
    size = sum(source.size for corpus in corpora for source in corpus.sources)
    files, jobs = sum(len(corpus.sources) for corpus in corpora), spread.jobs
    # The plan is made as it is needed, so that it is never held whole.
    shards = chain.from_iterable(shards_of(corpus, finely=not spread.is_plain) for corpus in corpora)
    if not any(corpus.stream for corpus in corpora):
        first = list(islice(shards, jobs))
        jobs, shards = max(1, len(first)), chain(first, shards)
    elif not files:
        jobs = min(jobs, _STREAM_THREADS)
    # Threads start sooner and report progress more finely. But they queue for the GIL, above all to open small
    # files, and the decoders of many would add up in one process's memory.
    has_many_files = files > _MANY_FILES and size < files * _SMALL_FILE
    processes = bool(files) and (jobs > _FEW_THREADS or has_many_files or size > _WORTH_FORKING)
    # A result that is sent or kept must depend on its shard alone.
    floors = _shared_zeros(len(query.postings.needed)) if spread.is_plain else None
    stage = Stage("scan", partial(_scan, query, reading, floors), _is_done)
    merged = Sweep(defaultdict(Ledger), Sightings(), floors=floors)
    with Runner(spread, corpora, (query, reading)) as runner:
        for shard, result in runner.results(
            stage, shards, Meter(progress, "Scanning", size), jobs, processes=processes
        ):
            merged.merge(shard, result)
        runner.end()
    return merged


def _shared_zeros(count: int) -> Numbers:
    """Forked workers see what is written to them later."""
    return np.frombuffer(mmap.mmap(-1, 4 * count + 4), np.uint32, count)


def _scan(query: Query, reading: Reading, floors: Numbers | None, shard: Shard, advance: Advance) -> ShardResult:
    return scan(query, shard, reading, advance, floors)


def _is_done(result: ShardResult) -> bool:
    return all(gap.lacks_text for gap in result.ledger.unread)


def _shifted(found: Sightings, shift: int | None) -> Sightings:
    """After a part that was not read, rows cannot be counted, and no number is better than a wrong one."""

    def moved(origin: Origin) -> Origin:
        return replace(origin, row=None if shift is None or origin.row is None else origin.row + shift)

    return found.with_origins(moved)
