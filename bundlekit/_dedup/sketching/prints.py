"""The hashes of a text, and of the part of it that is not stock."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bundlekit._dedup.rules import MIN_FINGERPRINTS, MIN_SHINGLES
from bundlekit._dedup.sketch import Apart
from bundlekit._dedup.sketching.notices import split_notices, without_owners
from bundlekit._dedup.sketching.sets import union, without
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, among
from bundlekit._fingerprint.reference import ordered_shingles
from bundlekit._fingerprint.scheme import SHINGLE, SURE_RUN
from bundlekit._fingerprint.scoring import all_shingles, blind_fingerprint, fingerprint
from bundlekit._fingerprint.stoplists import is_stock, stock_kind

# A longer text that holds so many words usually picks their least shingle too.
_MIN_WORDS = 10
_ALIKE = 0.8


class Prints(NamedTuple):
    fingerprints: Hashes = NO_HASHES
    shingles: Hashes = NO_HASHES
    blind: Hashes = NO_HASHES

    def minus(self, shingles: Hashes, blind: Hashes = NO_HASHES) -> "Prints":
        if not (len(shingles) or len(blind)):
            return self
        return Prints(
            without(self.fingerprints, shingles), without(self.shingles, shingles), without(self.blind, blind)
        )

    def usable(self, min_shingles: int) -> "Prints":
        """The fingerprints if there are enough, else the shingles if there are enough."""
        if len(self.fingerprints) >= MIN_FINGERPRINTS:
            return Prints(self.fingerprints, NO_HASHES, self.blind)
        return Prints(NO_HASHES, self.shingles, self.blind) if len(self.shingles) >= min_shingles else Prints()

    @property
    def values(self) -> Hashes:
        return self.fingerprints if len(self.fingerprints) else self.shingles

    def stands_for(self, other: "Prints") -> bool:
        """Whether looking for these finds a document that holds `other`. Both are `usable`."""
        if not len(self.fingerprints):
            return bool(len(self.shingles) and among(self.shingles, other.shingles).all())
        shared = int(among(self.fingerprints, other.fingerprints).sum())
        return shared >= max(MIN_FINGERPRINTS, _ALIKE * max(len(self.fingerprints), len(other.fingerprints)))


def merged(parts: Sequence[Prints]) -> Prints:
    return Prints(*map(union, zip(*parts, strict=True)))


def shingles_of(texts: Iterable[bytes]) -> Hashes:
    return union(map(all_shingles, texts))


def prints_of(stretches: Sequence[bytes], *, blind: bool = False) -> Prints:
    """Without stock shingles. Nothing spans two stretches, since a copy may hold anything between them."""
    values, shingles = _fingerprints(stretches), shingles_of(stretches)
    blinded = union(map(blind_fingerprint, stretches)) if blind else NO_HASHES
    return Prints(values[~is_stock(values)], shingles[~is_stock(shingles)], blinded)


def whole_prints(text: bytes) -> Prints:
    """For a text that is listed apart."""
    values, _ = fingerprint(text)
    return Prints(values) if len(values) >= MIN_FINGERPRINTS else Prints(NO_HASHES, all_shingles(text))


def own_prints(text: bytes, *, blind: bool, shingled: bool) -> tuple[Prints, Apart | None]:
    """What a file holds beyond notices and stock text and, if that is next to nothing, what it is instead.

    Unless `shingled`, a text with enough fingerprints is given no shingles.
    """
    stretches, notice = split_notices(text)
    values = _fingerprints(stretches)
    stock = is_stock(values)
    own, shingles = values[~stock], NO_HASHES
    if shingled or len(own) < MIN_FINGERPRINTS:
        shingles = shingles_of(stretches)
    judged = shingles if len(values) < MIN_FINGERPRINTS else values
    stock_count = np.count_nonzero(stock if judged is values else is_stock(judged))
    if stock_count and 2 * stock_count >= len(judged):
        passages = union(passage for stretch in stretches for passage in _own_passages(stretch))
        return Prints(own[among(own, passages)], passages), None if len(passages) else stock_kind(judged)
    if len(shingles):
        shingles = shingles[~is_stock(shingles)]
    if notice and len(own) < MIN_FINGERPRINTS and len(shingles) < MIN_SHINGLES:
        return Prints(), notice
    return Prints(own, shingles, union(map(blind_fingerprint, stretches)) if blind else NO_HASHES), None


def _fingerprints(stretches: Iterable[bytes]) -> Hashes:
    return union(values for values, words in map(fingerprint, stretches) if words >= _MIN_WORDS)


def _own_passages(text: bytes) -> Iterator[Hashes]:
    """The shingles of each long run of words that no stock shingle covers. A name filled in makes only a short one."""
    shingles = ordered_shingles(without_owners(text))
    stock = np.concatenate([[-SHINGLE], np.flatnonzero(is_stock(shingles)), [len(shingles) + SHINGLE - 1]])
    for gap in np.flatnonzero(np.diff(stock) - SHINGLE >= SURE_RUN):
        yield np.unique(shingles[stock[gap] + SHINGLE : stock[gap + 1] - SHINGLE + 1])
