"""Reading one shard into small segments: the work of one job."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Generic, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from bundlekit._corpus.fields import record_scan
from bundlekit._corpus.model import Batch, Ledger, Origin, Reading, Shard, Source
from bundlekit._corpus.reader import ShardReader
from bundlekit._dedup.common_text import HEAD_SIZE, common_by_text
from bundlekit._dedup.index.inverted import KEY_BITS, low_bits
from bundlekit._dedup.index.manifest import Options
from bundlekit._dedup.index.segment import DOCUMENT_WEIGHT, MAX_WEIGHT, NO_DIGEST, NO_ROW, Draft, Label, short
from bundlekit._dedup.rules import MIN_FINGERPRINTS, TINY_SIZE
from bundlekit._findings.findings import encodable
from bundlekit._fingerprint import minhash
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes
from bundlekit._fingerprint.digests import digest_batch, prefixes_of
from bundlekit._fingerprint.scheme import SURE_RUN
from bundlekit._fingerprint.scoring import BatchPrints, few_words, fingerprint_batch
from bundlekit._report.sections import Common

P = TypeVar("P")

_EVERY_SIZE = range(1 << 62)
_STRETCH = 4096


def collect(
    put: Callable[[Draft], P], options: Options, reading: Reading, job: tuple[Shard, list[int]]
) -> tuple[list[P], list[Ledger]]:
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
    source: Source
    members: dict[str, tuple[Common | None, int]]
    """The kind and length of each text in the source's archives, whose digests come only at its end."""

    def __init__(self, put: Callable[[Draft], P], options: Options) -> None:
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

    def add_member(self, member: Source, digest: bytes) -> None:
        kind, length = self.members.get(member.name, (None, 0))
        self.add([Origin(member)], [short(digest)], [kind], [length])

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
        draft = Draft(table[:4], self._labels, defaultdict(list))
        words, blind = np.concatenate(self._words), np.concatenate(self._blind)
        self._clear()
        if self._options.depth == "minhash":
            signatures = minhash.signatures(words, counts)
            for length, chosen in _tiers(minhash.LENGTHS, sizes * (counts > 0)):
                draft.contents["minhash", length].append(
                    (np.flatnonzero(chosen), minhash.truncated(signatures[chosen], length))
                )
        else:
            for bits, piece in _keys(words, counts):
                draft.contents["words", bits].append(piece)
            for bits, piece in _keys(blind, blind_counts):
                draft.contents["blind", bits].append(piece)
        self.parts.append(self._put(draft))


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
