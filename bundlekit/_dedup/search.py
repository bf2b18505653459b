"""The whole search: build the query, sweep the corpus, and say what was found and what was not looked at."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from bundlekit._core.codes.overlap import DEDUP_NOT_SCANNED, DEDUP_NOTHING_TO_JUDGE, DEDUP_SLOW_BACKEND
from bundlekit._core.findings import Finding
from bundlekit._core.limits import MIB, Limits
from bundlekit._core.listing import FILE_KINDS
from bundlekit._core.overlap import CorpusSummary, Match, OverlapSummary
from bundlekit._core.progress import Meter, Progress
from bundlekit._core.report import Check
from bundlekit._core.units import counted, size_text
from bundlekit._corpus.model import Reading
from bundlekit._corpus.shards import find_corpus
from bundlekit._dedup.coverage import coverage, require_fields
from bundlekit._dedup.folders import identical_folders
from bundlekit._dedup.matches import matches_of, overlap_findings
from bundlekit._dedup.query import MAX_TEXT_SIZE, Subject, Target, build_query
from bundlekit._dedup.sweep import sweep
from bundlekit._fingerprint import backend


class Outcome(msgspec.Struct, frozen=True):
    checks: list[Check]
    findings: list[Finding]
    caveat: str
    corpus: CorpusSummary
    overlap: OverlapSummary
    matches: list[Match]


def search(
    subjects: list[Subject],
    against: list[Path],
    text_field: str | None,
    id_field: str | None,
    *,
    jobs: int,
    limits: Limits,
    progress: Progress | None,
) -> Outcome:
    files = [(subject, entry) for subject in subjects for entry in subject.entries() if entry.kind in FILE_KINDS]
    sizes = [entry.size for _, entry in files]
    query, targets = build_query(files, Meter(progress, "Fingerprinting", sum(sizes)))
    corpora = [find_corpus(str(path)) for path in against]
    reading = Reading(text_field and text_field.replace("[]", ""), id_field, limits, frozenset(sizes))
    swept = sweep(query, corpora, reading, jobs, progress)
    require_fields(swept.ledgers, reading)

    corpus, gaps = coverage(corpora, swept.ledgers)
    matches = matches_of(query, targets, swept.sightings, name_corpus=len(corpora) > 1)
    overlap = OverlapSummary(
        files=len(files),
        matched=len({(match.bundle, match.path) for match in matches}),
        exact_only=sum(len(target.files) for target in targets if not target.fingerprints),
        too_small=len(files) - sum(len(target.files) for target in targets),
        folders=list(identical_folders(subjects, targets, corpora, swept.ledgers)),
    )
    findings = [*overlap_findings(matches, overlap.folders), *gaps, *_unjudged(subjects, targets)]
    if backend.backend_name() != "c":
        findings.append(DEDUP_SLOW_BACKEND.at("", "The C kernel is not built, so the scan ran many times slower."))
    checks = list(_checks(corpus, overlap, matches, gaps))
    return Outcome(checks, findings, _caveat(overlap, gaps), corpus, overlap, matches)


def _unjudged(subjects: list[Subject], targets: list[Target]) -> Iterator[Finding]:
    judged = {subject.label for target in targets for subject, _ in target.files}
    for subject in subjects:
        if subject.label not in judged:
            yield DEDUP_NOTHING_TO_JUDGE.at(subject.shown(""), "It has no files, or only empty and tiny ones.")
    message = f"It is over {MAX_TEXT_SIZE // MIB} MiB, so only an exact copy was looked for."
    for target in targets:
        for subject, entry in target.files:
            if target.is_text and entry.size > MAX_TEXT_SIZE:
                yield DEDUP_NOT_SCANNED.at(subject.shown(entry.path), message)


def _checks(
    corpus: CorpusSummary, overlap: OverlapSummary, matches: list[Match], gaps: list[Finding]
) -> Iterator[Check]:
    scanned = f"{counted(corpus.documents, 'document')}, {size_text(corpus.bytes)} of text"
    if gaps:
        yield Check("corpus", "skipped", f"not in full, for the reasons below; scanned {scanned}")
    else:
        yield Check("corpus", "pass", scanned)
    judged = overlap.files - overlap.too_small
    if any(match.severity == "error" for match in matches):
        yield Check("overlap", "fail", f"{overlap.matched:,} of {counted(judged, 'file')} found in the corpus")
    elif not (judged and corpus.bytes):
        yield Check("overlap", "skipped", "there was nothing to compare")
    else:
        parts = f", but parts of {overlap.matched:,}" if matches else ""
        yield Check("overlap", "pass", f"{counted(judged, 'file')} looked for; no copy in what was scanned{parts}")
    if overlap.exact_only:
        detail = f"of {counted(overlap.exact_only, 'short or binary file')}, compared by hash alone"
        yield Check("near-copies", "skipped", detail)
    if overlap.too_small:
        yield Check("tiny-files", "skipped", f"{counted(overlap.too_small, 'file')} too small to judge")


def _caveat(overlap: OverlapSummary, gaps: list[Finding]) -> str:
    if gaps:
        return "the corpus was not scanned in full"
    if overlap.matched:
        return f"parts of {counted(overlap.matched, 'file')} are in the corpus"
    if overlap.too_small == overlap.files:
        return "nothing to look for"
    return "only exact copies were looked for" if overlap.too_small + overlap.exact_only == overlap.files else ""
