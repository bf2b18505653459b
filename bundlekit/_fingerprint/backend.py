"""Which implementation does the scanning. Cheap to import."""

from array import array
from collections.abc import Callable
from functools import cache
from importlib import import_module

WIDEST = 2
"""The kernel may use any instructions that the processor has."""

WORDS, SHINGLES, BLIND, FEW_WORDS, WORD_HASHES, NUMBERS = range(6)
"""The kernel's channels, as kernel/batch.h numbers them."""

UNWRAPPED, VIEWS_ALONE = 8, 16
"""Added to a channel, they bring the values of a text's views, with its own or without."""


@cache
def backend_name() -> str:
    """Either "c", or "numpy" where the extensions were not built."""
    try:
        import_module("bundlekit._fingerprint._kernel")
        import_module("bundlekit._corpus._columns")
        import_module("bundlekit._corpus._pages")
        import_module("bundlekit._util._literals")
    except ImportError:
        return "numpy"
    return "c"


def sieve_of(wanted: memoryview) -> Callable[[bytes, int], bytes]:
    """A function of a text and a channel that gives, with repeats, those of its values that are `wanted`.

    Those are uint64, sorted and distinct. It needs the kernel.
    """
    from bundlekit._fingerprint import _kernel

    # The postings of one target, which has them all.
    table = _kernel.new_table(wanted, bytes(4 * len(wanted)), array("I", [0, 1]), array("I", [0]), array("I", [1]))
    return lambda text, channel: _kernel.fingerprint(text, WIDEST, channel, table)[0]
