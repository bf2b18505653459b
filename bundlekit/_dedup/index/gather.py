"""The two passes of `index` over a corpus, hashing and collecting, here or spread over machines and runs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from bundlekit._corpus.access import content_digest, digest_or_gap, for_each
from bundlekit._corpus.model import Advance, Ledger, Reading, Shard, Source, Unread
from bundlekit._corpus.shards import Corpus, shards_of
from bundlekit._dedup.index import store
from bundlekit._dedup.index.collect import collect
from bundlekit._dedup.index.manifest import Options, Part
from bundlekit._dedup.index.segment import SOURCE, Draft, Segment, merged, renumbered, sealed
from bundlekit._dedup.spread.model import Absent, Stage
from bundlekit._dedup.spread.runner import Runner
from bundlekit._fingerprint.arrays import portions
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.workers import parallel_map

_Loose = tuple[list[tuple[bytes, int]], list[Ledger]]
"""Segments of no index yet, each with its weight. They number a source by its place in the shard."""
Collected = tuple[Shard, list[Part], Sequence[Ledger | None]]
"""A shard, its segments in the index's folder, and a ledger for each of its sources that is wanted."""

_UNKNOWN = bytes(32)
_OPENING_COST = 1 << 14
_JOB_SIZE = 16 << 20


class Gatherer:
    def __init__(self, runner: Runner, options: Options, reading: Reading, progress: Progress | None) -> None:
        self._runner, self._options, self._reading, self._progress = runner, options, reading, progress
        self._spread = runner.spread

    def hashed(self, corpora: list[Corpus]) -> list[tuple[Corpus, list[tuple[Source, bytes]]]]:
        """Each corpus with its files' digests. A file that has none, if only for a moment, becomes unread."""
        digests: dict[Source, bytes] = {}
        lost: dict[Source, Unread] = {}
        for shard, result in self._hashing(corpora):
            if isinstance(result, Absent):
                lost |= {source: Unread(source, result.reason, result.remedy) for source in shard.sources}
            else:
                digests.update(zip(shard.sources, result, strict=True))
        for corpus in corpora:
            failed = [source for source in corpus.sources if digests.get(source) == _UNKNOWN]
            again = for_each(partial(digest_or_gap, address=corpus.address), failed, corpus.address)
            for source, digest in zip(failed, again, strict=True):
                if isinstance(digest, Unread):
                    lost[source] = digest
                else:
                    digests[source] = digest
        return [
            (
                replace(corpus, unread=[*corpus.unread, *(lost[each] for each in corpus.sources if each in lost)]),
                [(source, digests[source]) for source in corpus.sources if source not in lost],
            )
            for corpus in corpora
        ]

    def collected(
        self, folder: Path, whole: list[Corpus], wanted: list[Corpus], numbers: Mapping[Source, int]
    ) -> Iterator[Collected]:
        """Of the `wanted` parts of the corpora, whose sources have `numbers` in the catalog."""
        # Kept results must not depend on what the index holds already, so they follow the plan of the whole.
        plan = (shard for corpus in (whole if self._spread.work_dir else wanted) for shard in shards_of(corpus))
        numbers = {source: numbers[source] for corpus in wanted for source in corpus.sources}
        shards = [shard for shard in plan if any(source in numbers for source in shard.sources)]
        if self._spread.is_plain:
            yield from self._collected_here(folder, shards, numbers)
            return
        for shard, result in self._collecting(shards):
            if isinstance(result, Absent):
                result = [], [Ledger(unread=[Unread(source, result.reason, result.remedy)]) for source in shard.sources]
            own = [numbers.get(source) for source in shard.sources]
            parts = (_adopted(folder, content, weight, own) for content, weight in result[0])
            ledgers = [None if number is None else each for number, each in zip(own, result[1], strict=True)]
            yield shard, list(filter(None, parts)), ledgers

    def do_share(self, corpora: list[Corpus]) -> tuple[int, int]:
        """Work for a later merge. Returns how many shards are this task's, and how many there are."""
        for _ in self._hashing(corpora):
            pass
        shards, share = [shard for corpus in corpora for shard in shards_of(corpus)], self._spread.share
        for _ in self._collecting(shards):
            pass
        self._runner.end()
        return sum(not share or share.holds(place) for place in range(len(shards))), len(shards)

    def _hashing(self, corpora: list[Corpus]) -> Iterator[tuple[Shard, list[bytes] | Absent]]:
        groups = [group for corpus in corpora for group in _groups(corpus)]
        meter = Meter(self._progress, "Hashing", sum(group.size for group in groups))
        stage = Stage("hash", _hash, lambda digests: _UNKNOWN not in digests)
        return self._runner.results(stage, groups, meter, self._spread.jobs, processes=True)

    def _collecting(self, shards: list[Shard]) -> Iterator[tuple[Shard, _Loose | Absent]]:
        stage = Stage("collect", partial(_collect_loose, self._options, self._reading), _is_done)
        return self._runner.results(stage, shards, self._meter(shards), self._spread.jobs, processes=True)

    def _collected_here(self, folder: Path, shards: list[Shard], numbers: Mapping[Source, int]) -> Iterator[Collected]:
        work = partial(collect, partial(store.put_segment, folder), self._options, self._reading)
        jobs, meter = ((shard, [numbers[source] for source in shard.sources]) for shard in shards), self._meter(shards)
        for shard, result in zip(shards, parallel_map(work, jobs, self._spread.jobs, processes=True), strict=True):
            yield shard, *result
            meter.advance(shard.size)

    def _meter(self, shards: list[Shard]) -> Meter:
        return Meter(self._progress, "Indexing", sum(shard.size for shard in shards))


def _groups(corpus: Corpus) -> Iterator[Shard]:
    sizes = np.array([source.size for source in corpus.sources], np.int64)
    for each in portions(sizes + _OPENING_COST, _JOB_SIZE):
        if sources := tuple(corpus.sources[each]):
            yield Shard(sources, int(sizes[each].sum()), address=corpus.address)


def _hash(shard: Shard, advance: Advance) -> list[bytes]:
    digests = [content_digest(source, shard.address) or _UNKNOWN for source in shard.sources]
    advance(shard.size)
    return digests


def _collect_loose(options: Options, reading: Reading, shard: Shard, advance: Advance) -> _Loose:
    loose = collect(_loosened, options, reading, (shard, list(range(len(shard.sources)))))
    advance(shard.size)
    return loose


def _loosened(draft: Draft) -> tuple[bytes, int]:
    return msgspec.msgpack.encode(sealed(draft)), draft.weight


def _is_done(loose: _Loose) -> bool:
    return all(gap.lacks_text for ledger in loose[1] for gap in ledger.unread)


def _adopted(folder: Path, content: bytes, weight: int, numbers: list[int | None]) -> Part | None:
    """Put a loose segment in the index, less the sources that have no number."""
    segment, table = msgspec.msgpack.decode(content, type=Segment), np.array([each or 0 for each in numbers], np.int64)
    if unwanted := tuple(place for place, number in enumerate(numbers) if number is None):
        draft = merged([(segment, unwanted, 0)])
        draft.columns[SOURCE] = table[draft.columns[SOURCE]]
        return store.put_segment(folder, draft) if draft.labels else None
    sources = table[segment.columns()[SOURCE]]
    return Part(store.put(folder, renumbered(segment, sources)), weight, (int(sources.min()), int(sources.max())))
