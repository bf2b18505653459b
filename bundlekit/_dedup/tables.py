"""What is sought of a table of numbers, which has no words. Only a direct scan has it, so these rules may change."""

import numpy as np
from numpy.typing import NDArray

from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes
from bundlekit._fingerprint.reference import rolled
from bundlekit._fingerprint.scheme import SHINGLE
from bundlekit._fingerprint.scoring import numbers_fingerprint, word_hashes
from bundlekit._fingerprint.views import numbers_view

_TABLE_HEAD, _TABLE_SIZE = 4096, 1 << 20
_FEWEST_ROWS = 8
_DIGITS = b"0123456789"
_NOT_ALPHANUMERIC = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_LONGEST_ROW = 32
_FEWEST_DIGITS = 10


def table_numbers(text: bytes) -> Hashes:
    """For a table that is mostly numbers, those of their fingerprints that another table would not have by chance."""
    if not _is_table(text[:_TABLE_HEAD]):
        return NO_HASHES
    view = numbers_view(text := text[:_TABLE_SIZE])
    numbers = np.array([int(digits[-15:]) for digits in view.split(b" n")[1:]], np.int64)
    is_free = ~_is_in_progression(numbers)
    if len(numbers) < SHINGLE or 4 * is_free.sum() < len(numbers):
        return NO_HASHES
    windows = np.sort(np.lib.stride_tricks.sliding_window_view(numbers, SHINGLE))
    digits = (np.log10(windows.clip(1)).astype(int) + 1) * (np.diff(windows, prepend=-1) > 0)
    is_telling = (digits.sum(axis=1) >= _FEWEST_DIGITS) & (np.convolve(is_free, np.ones(SHINGLE), "valid") > 0)
    return np.intersect1d(numbers_fingerprint(text), rolled(word_hashes(view))[is_telling])


def _is_table(head: bytes) -> bool:
    """A drawing in SVG is mostly numbers too, and nearly every repo has some."""
    kept = head.translate(None, _NOT_ALPHANUMERIC)
    is_numeric = 2 * len(kept.translate(None, _DIGITS)) < len(kept)
    return is_numeric and head.count(b"\n") >= _FEWEST_ROWS and b"<svg" not in head


def _is_in_progression(numbers: Indexes) -> NDArray[np.bool_]:
    """Whether each number goes on with the step of the three above it, for some length of row."""
    found = np.zeros(len(numbers), np.bool_)
    for row in range(1, min(_LONGEST_ROW + 1, len(numbers) // 3)):
        steps = numbers[row:] - numbers[:-row]
        found[3 * row :] |= (steps[2 * row :] == steps[row:-row]) & (steps[row:-row] == steps[: -2 * row])
    return found
