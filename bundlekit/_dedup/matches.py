"""From what the scan saw to the matches and findings of a report."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from bundlekit._core.codes.overlap import DEDUP_OVERLAP
from bundlekit._core.findings import Finding, Severity, encodable
from bundlekit._core.overlap import DocumentRef, FolderMatch, Kind, Match
from bundlekit._core.units import counted
from bundlekit._corpus.model import Origin
from bundlekit._dedup.folders import folders_above
from bundlekit._dedup.query import MAX_TEXT_SIZE, Query, Target
from bundlekit._dedup.rules import kind_of, severity_of
from bundlekit._dedup.scan import Sighting, Sightings
from bundlekit._fingerprint.reference import Hashes, Located
from bundlekit._fingerprint.scoring import locate

Lines = list[tuple[int, int]]

_FINDINGS_SHOWN: dict[Severity, int] = {"error": 20, "warning": 8}
_RANGES_SHOWN = 4
_ID_SHOWN = 120


def matches_of(query: Query, targets: list[Target], found: Sightings, *, name_corpus: bool) -> list[Match]:
    """In the order of the paths, and each file's best match first."""
    matches = []
    for index, best in found.best.items():
        target, documents = targets[index], max(found.similar[index], found.exact[index], len(best))
        for sighting, lines in zip(best, _lines_of(query, target, best), strict=True):
            kind: Kind = "exact" if sighting.is_exact else kind_of(sighting.hits, target.fingerprints)
            share = 1.0 if sighting.is_exact else round(sighting.hits / target.fingerprints, 4)
            document = _reference(sighting.origin, name_corpus)
            for subject, entry in target.files:
                role, path = subject.role_of(entry.path), encodable(entry.path)
                severity = severity_of(kind, role)
                matches.append(Match(path, role, kind, share, lines, severity, document, documents, subject.label))
    return sorted(matches, key=lambda match: (match.bundle or "", match.path))


def overlap_findings(matches: list[Match], folders: list[FolderMatch]) -> Iterator[Finding]:
    """The gravest folders and files, and a count of the rest, which the report's own sections list."""
    findings = list(_every_finding(matches, folders))
    for severity, room in _FINDINGS_SHOWN.items():
        alike = [finding for finding in findings if finding.severity == severity]
        if len(alike) <= room:
            yield from alike
            continue
        yield from alike[: room - 1]
        message = f"And {len(alike) - room + 1:,} more like these. With --json, `matches` lists every file."
        yield DEDUP_OVERLAP.at("", message, severity=severity)


def _every_finding(matches: list[Match], folders: list[FolderMatch]) -> Iterator[Finding]:
    for folder in folders:
        where = "the corpus folder itself" if folder.source == "." else f"the corpus folder {folder.source}"
        message = f"The whole folder, {counted(folder.files, 'file')}, is identical to {where}{_of(folder.corpus)}."
        yield DEDUP_OVERLAP.at(_shown(folder.bundle, folder.path), message)
    folded = {(folder.bundle, "" if folder.path == "." else folder.path) for folder in folders}
    best = [next(group) for _, group in groupby(matches, lambda match: (match.bundle, match.path))]
    for match in sorted(best, key=_gravity):
        if not any((match.bundle, folder) in folded for folder in folders_above(match.path)):
            yield DEDUP_OVERLAP.at(_shown(match.bundle, match.path), _describe(match), severity=match.severity)


def _lines_of(query: Query, target: Target, best: list[Sighting]) -> Iterator[Lines]:
    text = target.text() if target.is_text and target.files[0][1].size <= MAX_TEXT_SIZE else b""
    located = None
    for sighting in best:
        if sighting.shared is None:
            yield [(1, text.count(b"\n") + (not text.endswith(b"\n")))] if text else []
        else:
            located = located or locate(text)
            yield _shared_lines(located, query.postings.values[sighting.shared])


def _shared_lines(located: Located, shared: Hashes) -> Lines:
    """Neighbouring fingerprints that are both shared make one range, as do lines that touch. `shared` is sorted."""
    places = np.minimum(shared.searchsorted(located.values), len(shared) - 1)
    hits = np.flatnonzero(shared[places] == located.values)
    first, last = located.first_lines[hits], located.last_lines[hits]
    apart = (np.diff(hits) > 1) & (first[1:] > last[:-1] + 1)
    return list(zip(first[np.append(True, apart)].tolist(), last[np.append(apart, True)].tolist(), strict=True))


def _reference(origin: Origin, name_corpus: bool) -> DocumentRef:
    identity = None if origin.id is None else encodable(origin.id)
    corpus = encodable(origin.source.corpus) if name_corpus else None
    return DocumentRef(encodable(origin.source.name), origin.row, identity, origin.field, corpus)


def _gravity(match: Match) -> tuple[bool, float]:
    return match.role not in ("instruction", "solution", "tests"), -match.containment


def _describe(match: Match) -> str:
    document = match.document
    where = document.source + _of(document.corpus)
    if document.row is not None:
        where += f", row {document.row}" + (f" (id {document.id[:_ID_SHOWN]})" if document.id else "")
    more = f" Also in {counted(match.documents - 1, 'other document')}." if match.documents > 1 else ""
    if match.kind == "exact":
        return f"An exact copy of this {_noun(match)} is in {where}.{more}"
    ranges = ", ".join(f"{first}-{last}" if last > first else str(first) for first, last in match.lines[:_RANGES_SHOWN])
    ranges += ", …" * (len(match.lines) > _RANGES_SHOWN)
    what = "A near copy" if match.kind == "near" else "A part"
    return f"{what} of this {_noun(match)} ({match.containment:.0%}, lines {ranges}) is in {where}.{more}"


def _noun(match: Match) -> str:
    return {"solution": "solution file", "tests": "test file", "instruction": "instruction"}.get(match.role, "file")


def _of(corpus: str | None) -> str:
    return f" of {corpus}" if corpus else ""


def _shown(bundle: str | None, path: str) -> str:
    return f"{bundle}/{path}".removesuffix("/.") if bundle else path
