"""Findings in groups of one kind, so that thousands read as a few."""

from collections import Counter
from typing import NamedTuple

from bundlekit._findings.findings import Finding, Severity

_MOST_LISTED = 5000
_MOST_REMEDIES = 4
_ORDER = ("error", "warning", "note")


class Place(NamedTuple):
    """What many paths have in common is said once, as the `heading` of the first. What only one has follows it."""

    path: str
    heading: str = ""
    message: str = ""
    hint: str = ""


class Group(NamedTuple):
    """`hint` is the most common, and a place with another has its own."""

    severity: Severity
    code: str
    hint: str
    places: list[Place]
    total: int


def groups_of(findings: list[Finding]) -> list[Group]:
    kinds: dict[tuple[Severity, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: _ORDER.index(finding.severity)):
        kinds.setdefault((finding.severity, finding.code), []).append(finding)
    return [_group(severity, code, each) for (severity, code), kind in kinds.items() for each in _by_remedy(kind)]


def _by_remedy(findings: list[Finding]) -> list[list[Finding]]:
    """A few remedies make a group each. More than that, and each is particular to its place."""
    hints: dict[str, list[Finding]] = {}
    for finding in findings:
        hints.setdefault(finding.hint, []).append(finding)
    return list(hints.values()) if len(hints) <= _MOST_REMEDIES else [findings]


def _group(severity: Severity, code: str, findings: list[Finding]) -> Group:
    [(usual, _)] = Counter(finding.hint for finding in findings).most_common(1)
    said: dict[tuple[str, str], list[str]] = {}
    for finding in findings[:_MOST_LISTED]:
        said.setdefault((finding.message, "" if finding.hint == usual else finding.hint), []).append(finding.path)
    places = []
    for (message, hint), (first, *others) in said.items():
        places.append(Place(first, heading=message, hint=hint) if others else Place(first, message=message, hint=hint))
        places += map(Place, others)
    return Group(severity, code, usual, places, len(findings))
