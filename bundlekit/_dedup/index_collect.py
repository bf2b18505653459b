"""The two passes of `index` over a corpus: hash each file, then collect documents into segments."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from bundlekit._corpus.fields import record_scan
from bundlekit._corpus.model import (
    Advance,
    Batch,
    CorpusFile,
    MissingResult,
    Origin,
    ReadLedger,
    ReadOptions,
    Shard,
    Unread,
)
from bundlekit._corpus.reader import ShardReader
from bundlekit._corpus.shards import Corpus, shards_of
from bundlekit._corpus.streams import content_digest, digest_or_gap, for_each
from bundlekit._dedup import index_store
from bundlekit._dedup.common_code import HEAD_SIZE, common_by_text
from bundlekit._dedup.index_segment import (
    DOCUMENT_WEIGHT,
    KEY_BITS,
    MAX_WEIGHT,
    NO_DIGEST,
    NO_ROW,
    SOURCE,
    Label,
    Segment,
    SegmentData,
    encode_segment,
    low_bits,
    merge_segments,
    renumbered,
    short_digest,
)
from bundlekit._dedup.index_store import IndexOptions, Part
from bundlekit._dedup.rules import MIN_FINGERPRINTS, TINY_SIZE
from bundlekit._dedup.runner import ShardRunner, Stage
from bundlekit._findings.findings import encodable
from bundlekit._fingerprint import minhash
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes, portions
from bundlekit._fingerprint.scheme import SURE_RUN
from bundlekit._fingerprint.scoring import BatchPrints, digest_batch, few_words, fingerprint_batch, prefixes_of
from bundlekit._report.sections import Common
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.workers import parallel_map

P = TypeVar("P")

_EVERY_SIZE = range(1 << 62)
_STRETCH = 4096

_PortableSegments = tuple[list[tuple[bytes, int]], list[ReadLedger]]
"""Segments of no index yet, each with its weight. They number a source by its place in the shard."""
Collected = tuple[Shard, list[Part], Sequence[ReadLedger | None]]
"""A shard, its segments in the index's folder, and a ledger for each of its sources that is wanted."""
_UNKNOWN = bytes(32)
_OPENING_COST = 1 << 14
_JOB_SIZE = 16 << 20


def _collect(
    put: Callable[[SegmentData], P], options: IndexOptions, reading: ReadOptions, job: tuple[Shard, list[int]]
) -> tuple[list[P], list[ReadLedger]]:
    """`job` is a shard, and the number of each of its sources. Returns what was `put`, and each source's ledger."""
    (shard, numbers), collector, ledgers = job, _Collector(put, options), []
    # The catalog has the digest of each file. These are wanted for the members of archives.
    reading = replace(reading, hashed_sizes=_EVERY_SIZE if shard.part is None else ())
    for number, source in zip(numbers, shard.sources, strict=True):
        reader = ShardReader(replace(shard, sources=(source,)), reading, lambda _: None)
        collector.number, collector.source, collector.members = number, source, {}
        for batch in reader.batches():
            if batch.digest_size:
                collector.add_digests(batch)
            else:
                record_scan(batch, collector.add_texts(batch), reading)
        for member, digest in reader.ledger.digests:
            if member.name != source.name:
                collector.add_member(member, digest)
                collector.flush_if_full()
        ledgers.append(replace(reader.ledger, digests=[]))
    collector.flush()
    return collector.parts, ledgers


class _Collector(Generic[P]):
    number: int
    source: CorpusFile
    members: dict[str, tuple[Common | None, int]]
    """The kind and length of each text in the source's archives, whose digests come only at its end."""

    def __init__(self, put: Callable[[SegmentData], P], options: IndexOptions) -> None:
        self.parts: list[P] = []
        self._put, self._options = put, options
        self._clear()

    def _clear(self) -> None:
        self._rows: list[tuple[int, ...]] = []
        self._labels: list[Label] = []
        self._words: list[Hashes] = [NO_HASHES]
        self._blind: list[Hashes] = [NO_HASHES]
        self._weight = 0

    def add(
        self,
        origins: list[Origin],
        digests: list[int],
        kinds: Sequence[Common | None] = (),
        lengths: Sequence[int] = (),
        words: Sequence[int] = (),
        blind: Sequence[int] = (),
        sizes: Sequence[int] = (),
    ) -> None:
        rows = [NO_ROW if origin.row is None else origin.row for origin in origins]
        none = repeat(0)
        self._rows += zip(
            repeat(self.number), rows, lengths or none, digests, words or none, blind or none, sizes or none
        )
        labels = list(map(self._label, origins, kinds or repeat(None)))
        self._labels += labels
        # A field that was named as the id may be of any length.
        names = sum(map(len, filter(None, chain.from_iterable(labels)))) // 16
        self._weight += DOCUMENT_WEIGHT * len(origins) + sum(words) + sum(blind) + names

    def _label(self, origin: Origin, kind: Common | None) -> Label:
        member = origin.source.name.removeprefix(self.source.name)
        return (
            origin.field and encodable(origin.field),
            origin.id and encodable(origin.id),
            encodable(member) if member else None,
            origin.repo and encodable(origin.repo),
            origin.path and encodable(origin.path),
            kind,
        )

    def add_member(self, member: CorpusFile, digest: bytes) -> None:
        kind, length = self.members.get(member.name, (None, 0))
        self.add([Origin(member)], [short_digest(digest)], [kind], [length])

    def add_digests(self, batch: Batch) -> None:
        for document, prefix in enumerate(batch.digest_prefixes().astype(np.int64).tolist()):
            self.add([batch.origin(document)], [prefix])
            self.flush_if_full()

    def add_texts(self, batch: Batch) -> int:
        """Returns the most words that a document has. Counting may stop at SURE_RUN."""
        most_words = 0
        for first in range(0, len(batch.offsets) - 1, _STRETCH):
            most_words = max(most_words, self._add_stretch(batch, first))
            self.flush_if_full()
        return most_words

    def _add_stretch(self, batch: Batch, first: int) -> int:
        offsets, depth = batch.offsets[first : first + _STRETCH + 1], self._options.depth
        sizes = offsets[1:] - offsets[:-1]
        nothing = BatchPrints(NO_HASHES, zeros := np.zeros(len(sizes), np.int64), zeros)
        prints = (
            nothing._replace(words=few_words(batch.data, offsets))
            if depth == "exact"
            # A second view in one signature would make a document look less like a plain copy of it.
            else fingerprint_batch(batch.data, offsets, unwrap=depth == "full")
        )
        blind = fingerprint_batch(batch.data, offsets, blind=True, unwrap=True) if self._options.renamed else nothing
        is_kept = (prints.words >= SURE_RUN) | (sizes >= TINY_SIZE) | (blind.counts > 0)
        kept = is_kept.nonzero()[0]
        kinds = [common_by_text(bytes(batch.text(document)[:HEAD_SIZE])) for document in (kept + first).tolist()]
        if depth == "exact" and not batch.table:
            # A file's digest is kept elsewhere, so only its kind is worth a document.
            kept, kinds = kept[np.array(list(map(bool, kinds)), np.bool_)], list(filter(None, kinds))
        if len(kept):
            is_printed = prints.counts >= MIN_FINGERPRINTS if depth == "minhash" else is_kept
            counts = prints.counts * is_printed
            self._words.append(prints.values if is_printed.all() else prints.values[is_printed.repeat(prints.counts)])
            self._blind.append(blind.values)
            origins = list(map(batch.origin, (kept + first).tolist()))
            lengths, *columns = (column[kept].tolist() for column in (prints.counts, counts, blind.counts, sizes))
            self.add(origins, _short_digests(batch, offsets, kept), kinds, lengths, *columns)
            for origin, kind, length in () if batch.table else zip(origins, kinds, lengths, strict=True):
                self.members.setdefault(origin.source.name, (kind, length))
        return int(prints.words.max())

    def flush_if_full(self) -> None:
        if self._weight >= MAX_WEIGHT // 4:
            self.flush()

    def flush(self) -> None:
        if not self._rows:
            return
        table = np.array(self._rows, np.int64).T
        counts, blind_counts, sizes = table[4:]
        segment_data = SegmentData(table[:4], self._labels, defaultdict(list))
        words, blind = np.concatenate(self._words), np.concatenate(self._blind)
        self._clear()
        if self._options.depth == "minhash":
            signatures = minhash.signatures(words, counts)
            for length, chosen in _tiers(minhash.LENGTHS, sizes * (counts > 0)):
                segment_data.contents["minhash", length].append(
                    (np.flatnonzero(chosen), minhash.truncated(signatures[chosen], length))
                )
        else:
            for bits, piece in _keys(words, counts):
                segment_data.contents["words", bits].append(piece)
            for bits, piece in _keys(blind, blind_counts):
                segment_data.contents["blind", bits].append(piece)
        self.parts.append(self._put(segment_data))


def _short_digests(batch: Batch, offsets: Indexes, kept: Indexes) -> list[int]:
    if not batch.table:
        return [NO_DIGEST] * len(kept)
    rows = digest_batch(batch.data, offsets)
    digests: list[int] = prefixes_of(rows)[rows["document"].searchsorted(kept)].astype(np.int64).tolist()
    return digests


def _keys(values: Hashes, counts: Indexes) -> Iterator[tuple[int, tuple[Indexes, Indexes]]]:
    for bits, chosen in _tiers(KEY_BITS, counts):
        owners = np.repeat(np.flatnonzero(chosen), counts[chosen])
        yield bits, (owners, low_bits(values[np.repeat(chosen, counts)], bits))


def _tiers(table: tuple[tuple[int, int], ...], amounts: Indexes) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    least = 0
    for most, kept in table:
        yield kept, (amounts > least) & (amounts <= most)
        least = most


class IndexPasses:
    def __init__(
        self, runner: ShardRunner, options: IndexOptions, reading: ReadOptions, progress: Progress | None
    ) -> None:
        self._runner, self._options, self._reading, self._progress = runner, options, reading, progress
        self._execution = runner.execution

    def hashed(self, corpora: list[Corpus]) -> list[tuple[Corpus, list[tuple[CorpusFile, bytes]]]]:
        """Return each corpus with its files' digests. A file that could not be hashed is reported as unread."""
        digests: dict[CorpusFile, bytes] = {}
        lost: dict[CorpusFile, Unread] = {}
        for shard, result in self._hashing(corpora):
            if isinstance(result, MissingResult):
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
        self, folder: Path, whole: list[Corpus], wanted: list[Corpus], numbers: Mapping[CorpusFile, int]
    ) -> Iterator[Collected]:
        """Of the `wanted` parts of the corpora, whose sources have `numbers` in the catalog."""
        # Kept results must not depend on what the index holds already, so they follow the plan of the whole.
        plan = (
            shard
            for corpus in (whole if self._execution.work_dir else wanted)
            for shard in shards_of(corpus, self._runner.cut)
        )
        numbers = {source: numbers[source] for corpus in wanted for source in corpus.sources}
        shards = [shard for shard in plan if any(source in numbers for source in shard.sources)]
        if self._execution.is_plain:
            yield from self._collected_here(folder, shards, numbers)
            return
        for shard, result in self._collecting(shards):
            if isinstance(result, MissingResult):
                result = (
                    [],
                    [ReadLedger(unread=[Unread(source, result.reason, result.remedy)]) for source in shard.sources],
                )
            own = [numbers.get(source) for source in shard.sources]
            parts = (_add_portable(folder, content, weight, own) for content, weight in result[0])
            ledgers = [None if number is None else each for number, each in zip(own, result[1], strict=True)]
            yield shard, list(filter(None, parts)), ledgers

    def do_share(self, corpora: list[Corpus]) -> tuple[int, int]:
        """Do this array task's shards, for a later merge. Returns their number, and that of all shards."""
        for _ in self._hashing(corpora):
            pass
        shards = [shard for corpus in corpora for shard in shards_of(corpus, self._runner.cut)]
        share = self._execution.share
        for _ in self._collecting(shards):
            pass
        self._runner.end()
        return sum(not share or share.holds(place) for place in range(len(shards))), len(shards)

    def _hashing(self, corpora: list[Corpus]) -> Iterator[tuple[Shard, list[bytes] | MissingResult]]:
        groups = [group for corpus in corpora for group in _groups(corpus)]
        meter = Meter(self._progress, "Hashing", sum(group.size for group in groups))
        stage = Stage("hash", _hash, lambda digests: _UNKNOWN not in digests)
        return self._runner.results(stage, groups, meter, self._execution.jobs, processes=True)

    def _collecting(self, shards: list[Shard]) -> Iterator[tuple[Shard, _PortableSegments | MissingResult]]:
        stage = Stage("collect", partial(_collect_portable, self._options, self._reading), _is_done)
        return self._runner.results(stage, shards, self._meter(shards), self._execution.jobs, processes=True)

    def _collected_here(
        self, folder: Path, shards: list[Shard], numbers: Mapping[CorpusFile, int]
    ) -> Iterator[Collected]:
        work = partial(_collect, partial(index_store.put_segment, folder), self._options, self._reading)
        jobs, meter = ((shard, [numbers[source] for source in shard.sources]) for shard in shards), self._meter(shards)
        for shard, result in zip(shards, parallel_map(work, jobs, self._execution.jobs, processes=True), strict=True):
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


def _collect_portable(options: IndexOptions, reading: ReadOptions, shard: Shard, advance: Advance) -> _PortableSegments:
    portable = _collect(_encode_portable, options, reading, (shard, list(range(len(shard.sources)))))
    advance(shard.size)
    return portable


def _encode_portable(segment_data: SegmentData) -> tuple[bytes, int]:
    return msgspec.msgpack.encode(encode_segment(segment_data)), segment_data.weight


def _is_done(portable: _PortableSegments) -> bool:
    return all(gap.lacks_text for ledger in portable[1] for gap in ledger.unread)


def _add_portable(folder: Path, content: bytes, weight: int, numbers: list[int | None]) -> Part | None:
    """Add a worker's segment to the index, leaving out the sources that have no number."""
    segment, table = msgspec.msgpack.decode(content, type=Segment), np.array([each or 0 for each in numbers], np.int64)
    if unwanted := tuple(place for place, number in enumerate(numbers) if number is None):
        segment_data = merge_segments([(segment, unwanted, 0)])
        segment_data.columns[SOURCE] = table[segment_data.columns[SOURCE]]
        return index_store.put_segment(folder, segment_data) if segment_data.labels else None
    sources = table[segment.columns()[SOURCE]]
    return Part(index_store.put(folder, renumbered(segment, sources)), weight, (int(sources.min()), int(sources.max())))
