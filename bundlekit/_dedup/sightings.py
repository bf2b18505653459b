"""What a scan or an index saw of each target: its best few documents, and how many there were."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from bundlekit._corpus.model import Origin
from bundlekit._dedup.rules import DOCUMENTS_KEPT
from bundlekit._fingerprint.arrays import Numbers
from bundlekit._report.sections import Common

_EXACT = sys.maxsize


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
