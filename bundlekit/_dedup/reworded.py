"""Finding a text with some words changed. A few shared phrases nominate a document, and pairs of words decide."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bundlekit._dedup.rules import CLOSE_PAIRS, SPREAD_PERCENT, pairs_needed
from bundlekit._dedup.sketch import Wording
from bundlekit._fingerprint.arrays import Hashes, among
from bundlekit._fingerprint.reference import rolled
from bundlekit._fingerprint.scheme import SHINGLE
from bundlekit._fingerprint.scoring import word_hashes
from bundlekit._report.sections import MatchRole

_FEWEST_PAIRS, _FEWEST_UNSPACED = 40, 12
_SHORT_TEXT = 1024
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")

_LEFT_OUT = 0
"""Stands for the hash of a word that is not the text's own."""


def may_be_reworded(text: bytes, role: MatchRole) -> bool:
    return role == "instruction" or _is_short_and_unspaced(text)


def wording_of(text: bytes, is_borrowed: Callable[[Hashes], NDArray[np.bool_]]) -> Wording | None:
    """The words of each shingle that `is_borrowed` are left out."""
    is_unspaced = _is_short_and_unspaced(text)
    words = word_hashes(text).copy()
    words[np.flatnonzero(is_borrowed(rolled(words)))[:, None] + np.arange(SHINGLE)] = _LEFT_OUT
    pairs = len(np.unique(own_shingles(words, 2)))
    if pairs < (_FEWEST_UNSPACED if is_unspaced else _FEWEST_PAIRS):
        return None
    return Wording(words, pairs_needed(pairs, is_unspaced=is_unspaced))


def _is_short_and_unspaced(content: bytes) -> bool:
    text = content.decode(errors="replace") if len(content) <= _SHORT_TEXT and not content.isascii() else ""
    return 2 * len(_UNSPACED.findall(text)) >= sum(map(str.isalpha, text)) > 0


def own_shingles(words: Hashes, length: int) -> Hashes:
    """The hash of every `length` words with none left out, in order."""
    gaps = np.append(0, np.cumsum(words == _LEFT_OUT))
    shingles: Hashes = rolled(words, length)[gaps[length:] == gaps[:-length]]
    return shingles


def shared_pairs(wording: Wording, document: Hashes) -> int:
    """The text's distinct pairs in the stretch of the document that has the most. It is 0 if they are too few, or are
    not spread over the whole text: another text from the same template has long passages of its own.
    """
    words, needed = wording.words, wording.needed
    ours, theirs = own_shingles(words, 2), rolled(document, 2)
    places = np.flatnonzero(among(theirs, np.sort(ours)))
    if len(places) < needed:
        return 0
    found = np.unique(theirs[_richest(places, theirs[places], len(words) * 3 // 2)])
    is_close = np.convolve(among(ours, found), np.ones(2 * CLOSE_PAIRS + 1))[CLOSE_PAIRS:-CLOSE_PAIRS] > 0
    return len(found) if len(found) >= needed and 100 * is_close.sum() >= SPREAD_PERCENT * len(ours) else 0


def _richest(places: NDArray[np.intp], values: Hashes, width: int) -> NDArray[np.intp]:
    """The places in the window that has the most distinct values."""
    order = values.argsort(kind="stable")
    before = np.full(len(places), -1)
    before[order[1:]] = np.where(values[order[1:]] == values[order[:-1]], places[order[:-1]], -1)
    # A value counts for the windows that reach it, and start after its last occurrence.
    opens = np.sort(np.maximum(before, places - width))
    start = places[(opens.searchsorted(places) - np.arange(len(places))).argmax()]
    return places[places.searchsorted(start) : places.searchsorted(start + width)]
