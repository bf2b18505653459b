"""The thresholds for a match on each channel."""

from typing import Literal

from bundlekit._fingerprint.scheme import SURE_RUN, WINDOW
from bundlekit._report.sections import Kind

Channel = Literal["words", "small", "blind", "phrases", "numbers"]

MIN_FINGERPRINTS = 6
PARTIAL_HITS = 12
PARTIAL_PERCENT = 35
MIN_SHINGLES = WINDOW
SMALL_PERCENT = 90
MIN_BLIND_FINGERPRINTS = 5
BLIND_PERCENT = 80
BLIND_SURE_HITS = 64
MIN_PAIRS = 8
MIN_PHRASES = 2
PHRASES_PERCENT = 8
UNSPACED_PERCENT = 60
PAIRS_OF_TWO_WORDS = 10
CLOSE_PAIRS = 2
SPREAD_PERCENT = 85
"""So many of a reworded text's pairs of words are shared, or within CLOSE_PAIRS of one that is."""
MIN_NUMBER_FINGERPRINTS = 16
NEAR_PERCENT = 50
DOCUMENTS_KEPT = 5
TINY_SIZE = 512

FEWEST: dict[Channel, int] = {
    "words": MIN_FINGERPRINTS,
    "small": MIN_SHINGLES,
    "blind": MIN_BLIND_FINGERPRINTS,
    "phrases": MIN_PAIRS,
    "numbers": MIN_NUMBER_FINGERPRINTS,
}
"""With fewer values than these, a text is not looked for on the channel. They are also the fewest hits."""


def is_tiny(content: bytes, words: int) -> bool:
    """Whether two people could write this file alike by chance."""
    return words < SURE_RUN and len(content.strip()) < TINY_SIZE


def hits_needed(values: int, channel: Channel = "words") -> int:
    """Only words give a partial match: a stretch of the same shape says nothing."""
    if channel == "words":
        return min(PARTIAL_HITS, _share(PARTIAL_PERCENT, values, channel))
    return _hits_for_near(values, channel)


def phrases_needed(phrases: int) -> int:
    """To nominate a document. With every fifth word changed, a fifth of the phrases are left."""
    return max(MIN_PHRASES, phrases * PHRASES_PERCENT // 100)


def pairs_needed(pairs: int, *, is_unspaced: bool) -> int:
    """Where a word is a character or two, texts on one subject share many pairs, so fewer may be lost."""
    strict = max(_share(UNSPACED_PERCENT, pairs, "phrases"), min(pairs - PAIRS_OF_TWO_WORDS, pairs * 7 // 10))
    return strict if is_unspaced else hits_needed(pairs, "phrases")


def kind_of(hits: int, values: int, channel: Channel = "words") -> Kind:
    return "near" if hits >= _hits_for_near(values, channel) else "partial"


def _hits_for_near(values: int, channel: Channel) -> int:
    half = _share(NEAR_PERCENT, values, channel)
    if channel == "blind":
        # Short files of boilerplate have much of their shape in common, so half is enough only of a long one.
        return min(_share(BLIND_PERCENT, values, channel), max(BLIND_SURE_HITS, half))
    return _share(SMALL_PERCENT, values, channel) if channel == "small" else half


def _share(percent: int, values: int, channel: Channel) -> int:
    return max(FEWEST[channel], (values * percent + 99) // 100)
