"""How much in common makes a match, and how grave a match is."""

from bundlekit._core.findings import Severity
from bundlekit._core.overlap import Kind, MatchRole
from bundlekit._fingerprint.scheme import SURE_RUN

MIN_FINGERPRINTS = 6
PARTIAL_HITS = 12
DOCUMENTS_KEPT = 5
TINY_SIZE = 512


def is_tiny(content: bytes, words: int) -> bool:
    """Whether two people could write this file alike by chance."""
    return words < SURE_RUN and len(content.strip()) < TINY_SIZE


def hits_needed(fingerprints: int) -> int:
    return min(PARTIAL_HITS, _hits_for_near(fingerprints))


def kind_of(hits: int, fingerprints: int) -> Kind:
    return "near" if hits >= _hits_for_near(fingerprints) else "partial"


def severity_of(kind: Kind, role: MatchRole) -> Severity:
    return "error" if kind != "partial" or role in ("instruction", "solution", "tests") else "warning"


def _hits_for_near(fingerprints: int) -> int:
    return max(MIN_FINGERPRINTS, (fingerprints + 1) // 2)
