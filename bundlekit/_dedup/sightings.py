"""What a scan or an index saw of each target: its best few documents, and how many there were."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from bundlekit._core.sections.overlap import Common
from bundlekit._corpus.model import Origin
from bundlekit._dedup.rules import DOCUMENTS_KEPT
from bundlekit._fingerprint.arrays import Numbers

_EXACT = sys.maxsize


class Sighting(msgspec.Struct, frozen=True):
    """A document that matches a target.

    `shared` has the places, in the query's postings, of all its fingerprints that are there, blind ones
    included. A small target lies in other postings, so it says nothing of those. An exact copy has no `shared`, and
    more hits than any other.

    `common` is the kind of common code that the document's text shows it to be. `length` is its number of word
    fingerprints, or 0 if that is unknown, as in an index of version 1.
    """

    origin: Origin
    hits: int = _EXACT
    shared: Numbers | None = None
    common: Common | None = None
    length: int = 0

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

    def add_exact(self, targets: Iterable[int], copies: int, first: Sequence[Origin]) -> None:
        """`first` are the first few of that many `copies`."""
        for target in targets:
            for origin in first if self.has_room_for_copies(target) else ():
                self.add(target, Sighting(origin))
            self.exact[target] += copies

    def merge(self, later: "Sightings") -> None:
        self.similar.update(later.similar)
        self.exact.update(later.exact)
        for target, best in later.best.items():
            for sighting in best:
                self.add(target, sighting)

    def has_room_for_copies(self, target: int) -> bool:
        """The count does not tell: the copies in an archive that one cell holds are all listed as that cell."""
        return self.floor(target) < _EXACT

    def floor(self, target: int) -> int:
        """The hits that a later document must exceed to be listed. It never falls."""
        best = self.best.get(target, [])
        return best[-1].hits if len(best) == DOCUMENTS_KEPT else 0
