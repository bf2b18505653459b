"""Scan one shard for the query's targets, and keep the best few documents for each."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

import msgspec
import numpy as np
from msgspec.structs import replace

from bundlekit._corpus.fields import record_scan
from bundlekit._corpus.model import Advance, Batch, CorpusFile, Origin, ReadLedger, ReadOptions, Shard
from bundlekit._corpus.reader import ShardReader
from bundlekit._dedup.common_code import HEAD_SIZE, common_by_text
from bundlekit._dedup.query import Query, shared_pairs
from bundlekit._dedup.rules import DOCUMENTS_KEPT
from bundlekit._fingerprint.arrays import Indexes, Numbers, among, run_starts
from bundlekit._fingerprint.scoring import Scores, Sought, digest_batch, fingerprint_batch, new_scorer, word_hashes
from bundlekit._report.sections import Common

_EXACT = sys.maxsize

_NO_PLACES: Numbers = np.empty(0, np.uint32)


class Sighting(msgspec.Struct, frozen=True):
    """A document that matches a target.

    `shared` has the places, in the query's postings, of all its fingerprints that are there, blind ones
    included. A small target lies in other postings, so it says nothing of those. An exact copy has no `shared`, and
    more hits than any other.

    `common` is the kind of common code that the document's text shows it to be. `length` is its number of word
    fingerprints, or 0 if that is unknown, as in an index of version 1.

    In a cover, `new` has those places of `shared` that are the target's and that no document before this one held.
    """

    origin: Origin
    hits: int = _EXACT
    shared: Numbers | None = None
    common: Common | None = None
    length: int = 0
    new: Numbers | None = None
    is_estimate: bool = False
    """Only the number of `shared` is known, roughly, and not which they are."""

    @property
    def is_exact(self) -> bool:
        return self.shared is None


class Sightings(msgspec.Struct):
    """For each target, its best documents; how many had enough hits; and how many were exact copies.

    `cover` has, in the corpus's order, each document with enough hits that was the first to hold one of the target's
    values. Together they hold all that the corpus holds of it, in however many pieces.
    """

    best: dict[int, list[Sighting]] = {}
    cover: dict[int, list[Sighting]] = {}
    similar: Counter[int] = msgspec.field(default_factory=Counter)
    exact: Counter[int] = msgspec.field(default_factory=Counter)

    def add(self, target: int, sighting: Sighting) -> None:
        best = self.best.setdefault(target, [])
        if len(best) == DOCUMENTS_KEPT and sighting.hits <= best[-1].hits:
            return
        # Of equal documents the earlier stays ahead. A document is listed once, at its best.
        place = len(best)
        while place and best[place - 1].hits < sighting.hits:
            place -= 1
        origins = [other.origin for other in best]
        twin = origins.index(sighting.origin) if sighting.origin in origins else DOCUMENTS_KEPT - 1
        if twin >= place:
            del best[twin : twin + 1]
            best.insert(place, sighting)

    def add_cover(self, target: int, later: Sequence[Sighting]) -> None:
        """`later` are in the corpus's order. The `new` of each has the target's places that it holds, or at least
        those that are new. A document that brings none is dropped.
        """
        cover = self.cover.get(target, [])
        parts = [np.empty(0, np.uint32) if each.new is None else each.new for each in (*cover, *later)]
        if len(parts) > 1:
            places = np.concatenate(parts)
            is_new = np.zeros(len(places), np.bool_)
            is_new[np.unique(places, return_index=True)[1]] = True
            stops = np.cumsum(list(map(len, parts))).tolist()
            parts = [
                part[is_new[stop - len(part) : stop]]
                for part, stop in zip(parts[len(cover) :], stops[len(cover) :], strict=True)
            ]
        if added := [replace(each, new=new) for each, new in zip(later, parts, strict=True) if len(new)]:
            self.cover[target] = cover + added

    def add_exact(self, targets: Iterable[int], copies: int, first: Sequence[Sighting]) -> None:
        """`first` are the first few of that many `copies`."""
        for target in targets:
            for sighting in first if self.has_room_for_copies(target) else ():
                self.add(target, sighting)
            self.exact[target] += copies

    def merge(self, later: "Sightings") -> None:
        self.similar.update(later.similar)
        self.exact.update(later.exact)
        for target, best in later.best.items():
            for sighting in best:
                self.add(target, sighting)
        for target, cover in later.cover.items():
            self.add_cover(target, cover)

    def origins(self) -> set[Origin]:
        return {each.origin for lists in (self.best, self.cover) for kept in lists.values() for each in kept}

    def with_origins(self, moved: Callable[[Origin], Origin]) -> "Sightings":
        best, cover = (
            {target: [replace(each, origin=moved(each.origin)) for each in kept] for target, kept in lists.items()}
            for lists in (self.best, self.cover)
        )
        return replace(self, best=best, cover=cover)

    def has_room_for_copies(self, target: int) -> bool:
        """The count does not tell: the copies in an archive that one cell holds are all listed as that cell."""
        return self.floor(target) < _EXACT

    def floor(self, target: int) -> int:
        """The hits that a later document must exceed to be listed. It never falls."""
        best = self.best.get(target, [])
        return best[-1].hits if len(best) == DOCUMENTS_KEPT else 0


class ShardResult(msgspec.Struct, frozen=True):
    ledger: ReadLedger
    sightings: Sightings


def scan(
    query: Query, shard: Shard, reading: ReadOptions, advance: Advance = lambda _: None, floors: Numbers | None = None
) -> ShardResult:
    """`floors` has, for each target, the hits that a document must exceed to outrank those of earlier shards."""
    reader, found = ShardReader(shard, reading, advance), Sightings()
    exact, similar = _Exact(found, query), _Similar(found, query, floors)
    for batch in reader.batches():
        exact.add_files(reader.ledger)
        exact.add(batch)
        if not batch.digest_size:
            record_scan(batch, similar.add(batch) if _needs_words(query, batch) else 0, reading)
    exact.add_files(reader.ledger)
    exact.describe_files()
    similar.count()
    reader.ledger.digests = exact.files
    return ShardResult(reader.ledger, found)


class _Exact:
    """Adds to `found` the files and rows that have a target's digest. `files` are all that the query knows."""

    def __init__(self, found: Sightings, query: Query) -> None:
        self.files: list[tuple[CorpusFile, bytes]] = []
        self._found, self._query = found, query
        self._contents: dict[bytes, Sighting] = {}

    def add_files(self, ledger: ReadLedger) -> None:
        """Takes the digests of the files read so far, so that they rank before later rows."""
        for source, digest in ledger.digests:
            if digest in self._query.by_digest:
                self.files.append((source, digest))
                for target in self._query.by_digest[digest]:
                    self._found.exact[target] += 1
                    self._found.add(target, Sighting(Origin(source)))
        ledger.digests.clear()

    def add(self, batch: Batch) -> None:
        """Only a document as long as some target is hashed, and the copies of one content are counted together."""
        query = self._query
        if batch.digest_size:
            for row in among(batch.digest_prefixes(), query.prefixes).nonzero()[0].tolist():
                self._add_rows(query.by_any_digest.get(batch.digest(row), ()), batch, [row], None)
            return
        rows = digest_batch(batch.data, batch.offsets, (query.target_sizes, query.prefixes))
        if not len(rows):
            return
        rows = rows[rows["digest"].argsort(kind="stable")]
        digests, documents = rows["digest"], rows["document"]
        for start, stop in pairwise([0, *(np.flatnonzero(digests[1:] != digests[:-1]) + 1).tolist(), len(rows)]):
            if not (targets := query.by_digest.get(digest := digests[start].tobytes())):
                continue
            if digest not in self._contents:
                self._contents[digest] = _described(batch, int(documents[start]))
            if batch.table:
                self._add_rows(targets, batch, documents[start:stop].tolist(), self._contents[digest])

    def describe_files(self) -> None:
        """A file's digest may come before its text or after it. One in UTF-16 is known by what it covers."""
        for digest in {digest for _, digest in self.files}:
            for target in self._query.by_digest[digest]:
                best = self._found.best[target]
                copies = {each.origin for each in best if each.is_exact}
                others = (each for each in self._found.cover.get(target, ()) if each.origin in copies)
                if known := self._contents.get(digest) or next(others, None):
                    best[:] = (
                        replace(each, common=known.common, length=known.length) if each.is_exact else each
                        for each in best
                    )

    def _add_rows(self, targets: tuple[int, ...], batch: Batch, documents: list[int], known: Sighting | None) -> None:
        first = documents[:DOCUMENTS_KEPT] if any(map(self._found.has_room_for_copies, targets)) else []
        copies = [replace(known, origin=origin) if known else Sighting(origin) for origin in map(batch.origin, first)]
        self._found.add_exact(targets, len(documents), copies)


class _Similar:
    """Adds to `found` the documents that share enough fingerprints with a target."""

    def __init__(self, found: Sightings, query: Query, floors: Numbers | None) -> None:
        self._found, self._query, self._floors = found, query, floors
        self._start()

    def add(self, batch: Batch) -> int:
        """Returns the most words that a document has."""
        scores = self._scorer.score(batch.data, batch.offsets)
        if len(scores.ranked):
            origins = self._keep(batch, scores)
            expected = len(self._listed) + len(origins)
            self._listed.update(origins)
            # The members of a cell's archive, like the slices of a file, are listed as one document. In the scorer each
            # takes a place, and together they would keep weaker documents out.
            if len(self._listed) < expected:
                self.count()
                self._start()
        self._compare(batch, scores.nominated)
        return scores.most_words

    def count(self) -> None:
        counts = self._scorer.document_counts()
        seen = counts.nonzero()[0]
        self._found.similar.update(dict(zip(seen.tolist(), counts[seen].tolist(), strict=True)))

    def _start(self) -> None:
        query = self._query
        sought = Sought(query.postings, query.small, query.blind, query.numbers, query.phrases)
        self._scorer = new_scorer(sought, DOCUMENTS_KEPT)
        self._listed: set[Origin] = set()

    def _compare(self, batch: Batch, nominated: Indexes) -> None:
        for document, rows in groupby(nominated.tolist(), itemgetter(0)):
            words = word_hashes(batch.text(document))
            for _, target, _ in rows:
                if hits := shared_pairs(self._query.reworded[target], words):
                    self._found.similar[target] += 1
                    if hits > self._found.floor(target):
                        self._found.add(target, replace(_described(batch, document), hits=hits, shared=_NO_PLACES))

    def _keep(self, batch: Batch, scores: Scores) -> list[Origin]:
        """Returns the origin of each document that was kept."""
        found, floors = self._found, self._floors
        shared = _places_by(scores.shared[:, 0], scores.shared[:, 1])
        firsts = _places_by(scores.firsts[:, 0] << 32 | scores.firsts[:, 1], scores.firsts[:, 2])
        kept: dict[int, Sighting] = {}
        covers: defaultdict[int, list[Sighting]] = defaultdict(list)
        for document, target, hits in scores.ranked.tolist():
            new = firsts.get(document << 32 | target)
            ranks = hits > found.floor(target) and (floors is None or hits > floors[target])
            if not ranks and new is None:
                continue
            if document not in kept:
                kept[document] = replace(_described(batch, document), shared=shared.get(document, _NO_PLACES))
            if ranks:
                found.add(target, replace(kept[document], hits=hits))
            if new is not None:
                covers[target].append(replace(kept[document], hits=hits, new=new))
        for target, cover in covers.items():
            found.add_cover(target, cover)
        return [each.origin for each in kept.values()]


def _places_by(keys: Indexes, places: Indexes) -> dict[int, Numbers]:
    """`keys` are sorted. Each array is a copy, so that keeping one does not keep all."""
    bounds = [*np.flatnonzero(run_starts(keys)).tolist(), len(keys)]
    return {int(keys[start]): places[start:stop].astype(np.uint32) for start, stop in pairwise(bounds)}


def _described(batch: Batch, document: int) -> Sighting:
    length = fingerprint_batch(batch.data, batch.offsets[document : document + 2], unwrap=True).counts[0]
    common = common_by_text(bytes(batch.text(document)[:HEAD_SIZE]))
    return Sighting(batch.origin(document), common=common, length=int(length))


def _needs_words(query: Query, batch: Batch) -> bool:
    """A scan for exact copies alone reads words only to learn which fields hold text."""
    if any(len(each.values) for each in (query.postings, query.small, query.phrases)):
        return True
    return batch.table is not None and batch.field not in batch.table.text_fields
