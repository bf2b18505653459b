"""Going through an index's segments, to see of each target what a direct scan would have seen."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, reduce
from operator import itemgetter
from pathlib import Path
from typing import get_args

import numpy as np
from msgspec.structs import replace

from bundlekit._corpus.model import Origin, Source
from bundlekit._dedup.corpus_repos import with_repos
from bundlekit._dedup.index.catalog import Catalog
from bundlekit._dedup.index.lookup import Hit, Lookup, Ranking
from bundlekit._dedup.index.segment import COUNT, NO_LABEL, NO_ROW, ROW, SOURCE, Label, Segment
from bundlekit._dedup.query import Query, Target
from bundlekit._dedup.rules import DOCUMENTS_KEPT
from bundlekit._dedup.sightings import Sighting, Sightings
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._report.sections import Common

_Ordered = list[tuple[tuple[int, ...], Sighting]]

# A kind that a later release adds counts as an application's own code.
_KINDS: dict[str | None, Common] = {kind: kind for kind in get_args(Common)}


class Finder:
    """Give each segment to `search` in turn, and then take the `sightings`."""

    def __init__(self, folder: Path, catalog: Catalog, query: Query, targets: list[Target]) -> None:
        self._folder, self._catalog, self._lookup = folder, catalog, Lookup(query, targets)
        self._turn = 0
        self._roots: dict[Source, int] = {}
        self._best: defaultdict[tuple[int, bool], _Ordered] = defaultdict(list)
        self._covers: defaultdict[int, _Ordered] = defaultdict(list)
        digests = np.array([source.digest for source in catalog.sources], np.int64)
        self._copies = list(self._lookup.copies(digests, catalog.ranks))
        """Of whole files. The catalog has their digests, and a segment has what else is known of them."""
        self._copied = np.array([hit.document for hit in self._copies], np.int64)
        self._files: dict[int, Sighting] = {}

    def search(self, segment: Segment) -> None:
        self._turn += 1
        columns, labels = segment.columns(), cache(segment.every_label)

        @cache
        def described(document: int) -> Sighting:
            source, row, length = columns[[SOURCE, ROW, COUNT], document].tolist()
            return self._described(source, row, labels()[document], length)

        self._describe_files(columns, labels, described)
        is_estimate = any(tier.shape[0] == "minhash" for tier in segment.tiers)
        ranking = Ranking(columns, self._catalog.ranks, labels)
        for hit in self._lookup.in_segment(segment, columns, ranking):
            place = int(ranking.ranks[hit.document]), self._turn, hit.document
            self._keep(hit, place, described, is_estimate=is_estimate)

    def sightings(self) -> Sightings:
        def described(number: int) -> Sighting:
            return self._files.get(number) or self._described(number, NO_ROW, NO_LABEL, 0)

        for hit in self._copies:
            self._keep(hit, (int(self._catalog.ranks[hit.document]), 0), described)
        found = Sightings(exact=self._lookup.exact)
        found.similar.update({target: total for target, total in enumerate(self._lookup.similar.tolist()) if total})
        for (target, _), best in sorted(self._best.items()):
            for _, sighting in best:
                found.add(target, sighting)
        for target, cover in sorted(self._covers.items()):
            found.add_cover(target, [sighting for _, sighting in sorted(cover, key=itemgetter(0))])
        return reduce(self._with_repos, set(self._roots.values()), found)

    def _describe_files(
        self, columns: Indexes, labels: Callable[[], list[Label]], described: Callable[[int], Sighting]
    ) -> None:
        is_wanted = np.isin(columns[SOURCE], self._copied) & (columns[ROW] == NO_ROW)
        for document in np.flatnonzero(is_wanted).tolist():
            if not any(labels()[document][:-1]):
                self._files.setdefault(int(columns[SOURCE, document]), described(document))

    def _described(self, number: int, row: int, label: Label, length: int) -> Sighting:
        field, identity, member, repo, path, kind = label
        entry = self._catalog.sources[number]
        name = entry.name + (member or "")
        # Files of one name, from different corpora, must not be taken for one.
        source = Source(str(self._folder), name, f"{self._folder}/{number}/{name}", 0)
        self._roots[source] = entry.roots[0]
        origin = Origin(source, None if row == NO_ROW else row, field, identity, repo, path)
        return Sighting(origin, common=_KINDS.get(kind), length=length if entry.version > 1 else 0)

    def _keep(
        self, hit: Hit, place: tuple[int, ...], described: Callable[[int], Sighting], *, is_estimate: bool = False
    ) -> None:
        best, order = self._best[hit.target, hit.shared is not None], (-hit.hits, *place)
        if hit.new is None and len(best) == DOCUMENTS_KEPT and order > best[-1][0]:
            return
        sighting = described(hit.document)
        if hit.shared is not None:
            sighting = replace(sighting, hits=hit.hits, shared=hit.shared, new=hit.new, is_estimate=is_estimate)
        if hit.new is not None:
            self._covers[hit.target].append((place, sighting))
            return
        best.append((order, sighting))
        best.sort(key=itemgetter(0))
        for twin in [at for at, (_, each) in enumerate(best) if each.origin == sighting.origin][1:]:
            del best[twin]
        del best[DOCUMENTS_KEPT:]

    def _with_repos(self, found: Sightings, number: int) -> Sightings:
        root = self._catalog.roots[number]
        names = (source.name for source in self._catalog.sources if number in source.roots)
        name = root.name or "." * bool(root.folders)
        return with_repos(found, lambda source: self._roots[source] == number, names, name)
