"""Scanning one shard: a pure function, whose arguments and small result can be pickled."""

from itertools import groupby, pairwise
from operator import itemgetter

import msgspec
import numpy as np

from bundlekit._corpus.fields import record_scan
from bundlekit._corpus.model import Advance, Batch, Ledger, Origin, Reading, Shard, Source
from bundlekit._corpus.reader import ShardReader
from bundlekit._dedup.query import Query
from bundlekit._dedup.rules import DOCUMENTS_KEPT
from bundlekit._dedup.sightings import Sighting, Sightings
from bundlekit._fingerprint.arrays import Indexes, Numbers, among
from bundlekit._fingerprint.digests import digest_batch
from bundlekit._fingerprint.scoring import Sought, blind_fingerprint, fingerprint, new_scorer


class ShardResult(msgspec.Struct, frozen=True):
    ledger: Ledger
    sightings: Sightings


def scan(
    query: Query, shard: Shard, reading: Reading, advance: Advance = lambda _: None, floors: Numbers | None = None
) -> ShardResult:
    """`floors` has, for each target, the hits that a document must exceed to outrank those of earlier shards."""
    reader, found = ShardReader(shard, reading, advance), Sightings()
    similar = _Similar(found, query, floors)
    files: list[tuple[Source, bytes]] = []
    for batch in reader.batches():
        files += _add_exact_files(found, query, reader.ledger)
        if batch.digest_size:
            _add_listed_digests(found, query, batch)
            continue
        if batch.table:
            _add_exact_rows(found, query, batch)
        record_scan(batch, similar.add(batch) if _needs_words(query, batch) else 0, reading)
    ledger = reader.ledger
    ledger.digests = files + _add_exact_files(found, query, ledger)
    similar.count()
    return ShardResult(ledger, found)


class _Similar:
    """Adds to `found` the documents that share enough fingerprints with a target."""

    def __init__(self, found: Sightings, query: Query, floors: Numbers | None) -> None:
        self._found, self._query, self._floors = found, query, floors
        self._start()

    def add(self, batch: Batch) -> int:
        """Returns the most words that a document has."""
        ranked, most_words = self._scorer.score(batch.data, batch.offsets)
        if len(ranked):
            origins = _add_similar(self._found, self._query, batch, _above(self._floors, ranked))
            expected = len(self._listed) + len(origins)
            self._listed.update(origins)
            # The members of a cell's archive, like the slices of a file, are listed as one document. In the scorer each
            # takes a place, and together they would keep weaker documents out.
            if len(self._listed) < expected:
                self.count()
                self._start()
        return most_words

    def count(self) -> None:
        counts = self._scorer.document_counts()
        seen = counts.nonzero()[0]
        self._found.similar.update(dict(zip(seen.tolist(), counts[seen].tolist(), strict=True)))

    def _start(self) -> None:
        query = self._query
        self._scorer = new_scorer(Sought(query.postings, query.small, query.blind), DOCUMENTS_KEPT)
        self._listed: set[Origin] = set()


def _add_exact_files(found: Sightings, query: Query, ledger: Ledger) -> list[tuple[Source, bytes]]:
    """Takes the digests of the files read so far, so that they rank before later rows. Returns those that match."""
    if not ledger.digests:
        return []
    copies = [(source, digest) for source, digest in ledger.digests if digest in query.by_digest]
    ledger.digests.clear()
    for source, digest in copies:
        for target in query.by_digest[digest]:
            found.exact[target] += 1
            found.add(target, Sighting(Origin(source)))
    return copies


def _needs_words(query: Query, batch: Batch) -> bool:
    """A scan for exact copies alone reads words only to learn which fields hold text."""
    if len(query.postings.values) or len(query.small.values):
        return True
    return batch.table is not None and batch.field not in batch.table.text_fields


def _add_listed_digests(found: Sightings, query: Query, batch: Batch) -> None:
    for row in among(batch.digest_prefixes(), query.prefixes).nonzero()[0].tolist():
        _add_copies(found, query.by_any_digest.get(batch.digest(row), ()), batch, [row])


def _add_exact_rows(found: Sightings, query: Query, batch: Batch) -> None:
    """Only a document as long as some target is hashed, and the copies of one content are counted together."""
    rows = digest_batch(batch.data, batch.offsets, (query.target_sizes, query.prefixes))
    if not len(rows):
        return
    rows = rows[rows["digest"].argsort(kind="stable")]
    digests, documents = rows["digest"], rows["document"]
    for start, stop in pairwise([0, *(np.flatnonzero(digests[1:] != digests[:-1]) + 1).tolist(), len(rows)]):
        _add_copies(found, query.by_digest.get(digests[start].tobytes(), ()), batch, documents[start:stop].tolist())


def _add_copies(found: Sightings, targets: tuple[int, ...], batch: Batch, documents: list[int]) -> None:
    first = documents[:DOCUMENTS_KEPT] if any(map(found.has_room_for_copies, targets)) else []
    found.add_exact(targets, len(documents), list(map(batch.origin, first)))


def _above(floors: Numbers | None, ranked: Indexes) -> Indexes:
    _, targets, hits = ranked.T
    above: Indexes = ranked if floors is None else ranked[hits > floors[targets]]
    return above


def _add_similar(found: Sightings, query: Query, batch: Batch, ranked: Indexes) -> list[Origin]:
    """Returns the origin of each document that could still rank."""
    origins: dict[int, Origin] = {}
    ranking = (entry for entry in ranked.tolist() if entry[2] > found.floor(entry[1]))
    for document, entries in groupby(ranking, itemgetter(0)):
        text = batch.text(document)
        values = np.union1d(fingerprint(text)[0], blind_fingerprint(text)) if query.blind else fingerprint(text)[0]
        origins[document], shared = batch.origin(document), query.postings.find(values)
        for _, target, hits in entries:
            found.add(target, Sighting(origins[document], hits, shared))
    return list(origins.values())
