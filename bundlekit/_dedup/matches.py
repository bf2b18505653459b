"""From what the scan saw of each target to the matches of each file: one for each document, at its best."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import cast

import numpy as np

from bundlekit._corpus.model import Origin
from bundlekit._dedup import verdict
from bundlekit._dedup.evidence import COMMON_KINDS, Evidence, Piece, evidence_of
from bundlekit._dedup.query import Probe, Query, Sketch, Target
from bundlekit._dedup.rules import DOCUMENTS_KEPT
from bundlekit._dedup.scan import Sightings
from bundlekit._dedup.verdict import SketchOverlap, severity_of
from bundlekit._findings.findings import encodable
from bundlekit._fingerprint.arrays import Hashes
from bundlekit._fingerprint.reference import Located
from bundlekit._fingerprint.scoring import locate
from bundlekit._report.sections import ApartMatch, Common, CommonCode, DocumentRef, Match

Lines = list[tuple[int, int]]
_Sighted = tuple[Probe, list[int]]
"""A probe, and those of its targets that some document matches."""


def seen_in(
    sketches: list[Sketch], query: Query, targets: list[Target], found: Sightings, *, name_corpus: bool
) -> list[SketchOverlap]:
    """For each sketch, its files in the order of their entries."""
    sighted: defaultdict[int, dict[int, _Sighted]] = defaultdict(dict)
    for number in sorted(found.best):
        for sketch, probe in targets[number].probes:
            sighted[id(sketch)].setdefault(id(probe), (probe, []))[1].append(number)
    known: dict[object, Evidence] = {}

    def evidence(each: _Sighted, kinds: Collection[Common]) -> tuple[Probe, Evidence]:
        probe, numbers = each
        # The tasks of a pack share most of their files.
        if (key := (*numbers, probe.role, probe.text is None, kinds)) not in known:
            own = {number: targets[number] for number in numbers}
            known[key] = evidence_of(probe, own, found, query.postings.values, kinds)
        return probe, known[key]

    every = []
    for sketch in sketches:
        probes = sorted(sighted[id(sketch)].values(), key=lambda each: (each[0].entry, each[0].path or ""))
        repo = [probe for probe in sketch.probes if _is_in_repo(probe)] if probes else []
        kinds = verdict.common_kinds(repo, [evidence(each, COMMON_KINDS) for each in probes if _is_in_repo(each[0])])
        held = list(verdict.without_repeated_shapes([evidence(each, kinds) for each in probes]))
        every.append(_seen(sketch, repo, held, name_corpus))
    return every


def _is_in_repo(probe: Probe) -> bool:
    return probe.role == "repo" and not probe.apart


def _seen(sketch: Sketch, repo: list[Probe], found: verdict.ProbeEvidence, name_corpus: bool) -> SketchOverlap:
    seen = SketchOverlap(sketch)
    files: defaultdict[tuple[int, str | None], list[tuple[Probe, Evidence]]] = defaultdict(list)
    for probe, evidence in found:
        files[probe.entry, probe.path].append((probe, evidence))
        if not probe.apart and evidence.coverage:
            seen.contained.append((probe, evidence.coverage))
        elif not (probe.apart or evidence.own):
            seen.common.append(probe)
    for file, probes in files.items():
        if counting := [(probe, evidence) for probe, evidence in probes if evidence.own and not probe.apart]:
            seen.matches[file] = _matches(counting, sketch.label, name_corpus)
        else:
            seen.apart.append(_apart(*probes[0], sketch.label, name_corpus))
    in_repo = [(probe, evidence) for probe, evidence in found if _is_in_repo(probe)]
    seen.holders, seen.doubt = verdict.holders_of(in_repo), verdict.doubt(repo, in_repo)
    if len(seen.holders) > 1:
        seen.source_files = verdict.source_files(
            (evidence.own for probe, evidence in in_repo if verdict.is_text(probe)), of_one_repo=False
        )
    seen.documents = {holder.repo: _reference(holder.best, name_corpus) for holder in seen.holders}
    return seen


def _matches(probes: verdict.ProbeEvidence, label: str | None, name_corpus: bool) -> list[Match]:
    def gravity(each: tuple[Probe, Evidence, Piece]) -> tuple[float, ...]:
        # In a fingerprint file, a withheld part is one entry with files of several roles.
        probe, evidence, piece = each
        return severity_of(piece, probe.role, evidence) != "error", probe.role == "repo", *piece.rank()

    by_document: dict[Origin, tuple[Probe, Evidence, Piece]] = {}
    for each in sorted(((*pair, piece) for pair in probes for piece in pair[1].own), key=gravity):
        by_document.setdefault(each[2].origin, each)
    documents = max(len(by_document), *(evidence.documents for _, evidence in probes))
    lines_of = _line_finder(probes[0][0])
    return [
        Match(
            path=probe.path and encodable(probe.path),
            entry=None if probe.path else probe.entry,
            role=probe.role,
            kind=piece.kind,
            containment=round(piece.containment, 4),
            coverage=round(evidence.coverage, 4),
            lines=lines_of(piece) if probe.path else None,
            severity=severity_of(piece, probe.role, evidence),
            document=_reference(piece.origin, name_corpus),
            documents=documents,
            renamed=piece.channel == "blind",
            bundle=label,
        )
        for probe, evidence, piece in list(by_document.values())[:DOCUMENTS_KEPT]
    ]


def _apart(probe: Probe, evidence: Evidence, label: str | None, name_corpus: bool) -> ApartMatch:
    piece = min([*evidence.own, *evidence.common], key=Piece.rank)
    return ApartMatch(
        path=probe.path and encodable(probe.path),
        entry=None if probe.path else probe.entry,
        reason=probe.apart or cast(CommonCode, piece.common),
        kind=piece.kind,
        containment=round(piece.containment, 4),
        document=_reference(piece.origin, name_corpus),
        bundle=label,
    )


def _line_finder(probe: Probe) -> Callable[[Piece], Lines]:
    """Only fingerprints of words can be placed. Any other match is given the whole file."""
    text = probe.text() if probe.text else b""
    whole = [(1, text.count(b"\n") + (not text.endswith(b"\n")))] if text else []
    located = lru_cache(1)(lambda: locate(text))

    def lines_of(piece: Piece) -> Lines:
        if piece.kind == "exact" or piece.sighting.is_estimate or piece.channel != "words":
            return whole
        return _shared_lines(located(), piece.values) or whole

    return lines_of


def _shared_lines(located: Located, shared: Hashes) -> Lines:
    """Neighbouring fingerprints that are both shared make one range, as do lines that touch. `shared` is sorted."""
    if not len(shared):
        return []
    places = np.minimum(shared.searchsorted(located.values), len(shared) - 1)
    hits = np.flatnonzero(shared[places] == located.values)
    if not len(hits):
        return []
    first, last = located.first_lines[hits], located.last_lines[hits]
    apart = (np.diff(hits) > 1) & (first[1:] > last[:-1] + 1)
    return list(zip(first[np.append(True, apart)].tolist(), last[np.append(apart, True)].tolist(), strict=True))


def _reference(origin: Origin, name_corpus: bool) -> DocumentRef:
    identity, repo, path = (each and encodable(each) for each in (origin.id, origin.repo, origin.path))
    corpus = encodable(origin.source.corpus) if name_corpus else None
    return DocumentRef(encodable(origin.source.name), origin.row, identity, origin.field, corpus, repo, path)
