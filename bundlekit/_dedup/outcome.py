"""A search's answer becomes a report's parts: what was found, what was not looked at, and the headline."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from bundlekit._dedup import rules
from bundlekit._dedup.corpus_folders import whole_folders
from bundlekit._dedup.judging import Seen, Tolerance, failing_roles, found_shares, judged, regraded, third_party_share
from bundlekit._dedup.own_code import Doubt
from bundlekit._dedup.query import Probe, Sketch
from bundlekit._dedup.search import Answer, ScanRequest
from bundlekit._dedup.wording import overlap_findings, roles_found, shown
from bundlekit._findings.content_codes import DEDUP_NOT_SCANNED, DEDUP_NOTHING_TO_JUDGE, DEDUP_TOO_MUCH_EXEMPT
from bundlekit._findings.delivery_codes import TREE_WITHHELD
from bundlekit._findings.findings import Finding, Severity
from bundlekit._fingerprint.scheme import SCHEME
from bundlekit._report.report import Check
from bundlekit._report.sections import CorpusSummary, Match, OverlapSummary, ScanParameters, percent
from bundlekit._util.units import counted, size_text

_UNSCANNED_SHOWN = 20
_DOUBTS: dict[Doubt, tuple[str, str]] = {
    "old-index": (
        "Files that look like common code are in the index, which is too old to confirm that they are.",
        "Ask for a new index, or scan the corpus itself.",
    ),
    "no-paths": (
        "Most of the repo is vendored or generated code in the corpus. Without paths, it may be the repo's own.",
        "Scan the bundle itself, not its fingerprint file.",
    ),
}


class Outcome(msgspec.Struct, frozen=True):
    """`findings` are about the matches, and `unjudged` is by a sketch's label. `caveat` follows the verdict."""

    checks: list[Check]
    findings: list[Finding]
    caveat: str
    corpus: CorpusSummary
    overlap: OverlapSummary
    matches: list[Match]
    seen: list[Seen]
    gaps: list[Finding]
    unjudged: dict[str | None, list[Finding]]
    waived: bool
    """Whether a policy took the place of an error."""


def outcome_of(
    answer: Answer, request: ScanRequest, tolerance: Tolerance, grades: Mapping[Severity, Severity]
) -> Outcome:
    seen = [judged(each, tolerance) for each in answer.seen]
    waived = grades["error"] != "error" and bool(failing_roles(seen))
    if any(before != after for before, after in grades.items()):
        seen = [regraded(each, grades) for each in seen]
    matches = [match for each in seen for best in each.matches.values() for match in best]
    corpus, overlap = answer.corpus(), _summary(seen, answer, request)
    by_label = {each.sketch.label: list(_unjudged(each, request, tolerance)) for each in seen}
    unjudged = [finding for own in by_label.values() for finding in own]
    findings = list(overlap_findings(seen, overlap.folders))
    checks = list(_checks(corpus, overlap, seen, answer.gaps, request.renamed))
    caveat = "; ".join(_caveats(overlap, seen, answer.gaps, unjudged, request))
    return Outcome(checks, findings, caveat, corpus, overlap, matches, seen, answer.gaps, by_label, waived)


def parameters_of(request: ScanRequest, tolerance: Tolerance, fingerprint_files: list[str]) -> ScanParameters:
    thresholds = {
        "near_containment": rules.NEAR_PERCENT / 100,
        "near_hits": rules.MIN_FINGERPRINTS,
        "partial_hits": rules.PARTIAL_HITS,
        "partial_containment": rules.PARTIAL_PERCENT / 100,
        "small_containment": rules.SMALL_PERCENT / 100,
        "small_hits": rules.MIN_SHINGLES,
        "renamed_containment": rules.BLIND_PERCENT / 100,
        "renamed_hits": rules.MIN_BLIND_FINGERPRINTS,
        "renamed_sure_hits": rules.BLIND_SURE_HITS,
        "tiny_bytes": rules.TINY_SIZE,
        **msgspec.structs.asdict(tolerance),
    }
    return ScanParameters(
        depth=request.depth,
        renamed=request.renamed,
        text_field=request.text_field,
        id_field=request.id_field,
        repo_field=request.repo_field,
        path_field=request.path_field,
        scheme=SCHEME,
        thresholds=thresholds,
        fingerprint_files=fingerprint_files,
    )


def _summary(seen: list[Seen], answer: Answer, request: ScanRequest) -> OverlapSummary:
    sketches = [each.sketch for each in seen]
    probes = [(sketch, probe) for sketch in sketches for probe in sketch.probes]
    files, sought = _files(probes), _files(pair for pair in probes if pair[1].apart != "tiny")
    by_text = _files(pair for target in answer.targets if len(target.values) for pair in target.probes)
    return OverlapSummary(
        files=len(files),
        matched=len({(each.sketch.label, entry) for each in seen for entry, _ in each.matches}),
        exact_only=len(sought - by_text),
        too_small=len(files - sought),
        found=found_shares(seen),
        third_party=third_party_share(sketches),
        folders=[folder for each in seen for folder in whole_folders(each, answer.folders)],
        apart=[match for each in seen for match in each.apart],
        blind_spots=list(dict.fromkeys([*answer.blind_spots, *_blind_spots(probes, request)])),
        sources=sorted((source for each in seen for source in each.sources), key=lambda s: s.severity != "error"),
    )


def _files(probes: Iterable[tuple[Sketch, Probe]]) -> set[tuple[str | None, int]]:
    return {(sketch.label, probe.entry) for sketch, probe in probes}


def _blind_spots(probes: list[tuple[Sketch, Probe]], request: ScanRequest) -> Iterator[str]:
    if request.depth == "exact":
        yield "At depth exact, a copy that differs in any byte is not looked for."
    elif not request.renamed:
        yield "A copy with its identifiers renamed was not looked for."
    yield "A paraphrase, a translation into another language, or text stored as token ids is not looked for."
    if any(probe.path is None for _, probe in probes):
        yield (
            "A fingerprint file gives no lines. Only a direct scan finds a reworded instruction, a table of numbers, "
            "a changed small file or patch, or a library that the corpus holds only as vendored code."
        )
        yield "It speaks for the bundle only once `bundlekit verify --fingerprint` has confirmed it."


def _unjudged(seen: Seen, request: ScanRequest, tolerance: Tolerance) -> Iterator[Finding]:
    sketch, name = seen.sketch, shown(seen.sketch.label, "")
    if seen.doubt:
        yield DEDUP_NOT_SCANNED.at(name, *_DOUBTS[seen.doubt])
    for entry in sketch.withheld:
        hint = "Ask for a fingerprint file made with --with, or scan the bundle once the part arrives."
        yield TREE_WITHHELD.at(shown(sketch.label, None, entry), "The fingerprint file leaves this part out.", hint)
    if all(probe.apart for probe in sketch.probes) and not sketch.is_pack:
        message = "It has no files, or only tiny ones, licences, stock scaffolding and third-party code."
        yield DEDUP_NOTHING_TO_JUDGE.at(name, message)
    if request.renamed and not sketch.renamed:
        message = "The fingerprint file holds nothing for renamed copies, so one could not have been found."
        remedy = "Ask for a file made with `bundlekit fingerprint --renamed`, or accept less with --no-renamed."
        yield DEDUP_NOT_SCANNED.at(name, message, remedy)
    if (exempt := third_party_share([sketch])).larger > tolerance.third_party_share:
        share = f"{percent(exempt.by_files)} of the repo's files and {percent(exempt.by_bytes)} of its bytes"
        yield DEDUP_TOO_MUCH_EXEMPT.at(
            name, f"The manifest exempts {share}, over {percent(tolerance.third_party_share)}."
        )
    # A few bytes that start like an archive, as a test's fixture may, have no room to hide a copy.
    sought = {probe.entry for probe in sketch.probes if probe.apart != "tiny"} if sketch.unscanned else set()
    unscanned = [each for each in sketch.unscanned if each[0] in sought]
    for entry, path, reason in unscanned[:_UNSCANNED_SHOWN]:
        yield DEDUP_NOT_SCANNED.at(shown(sketch.label, path, entry), reason)
    if more := len(unscanned[_UNSCANNED_SHOWN:]):
        yield DEDUP_NOT_SCANNED.at(name, f"And {counted(more, 'more file')} that could not be looked into.")


def _checks(
    corpus: CorpusSummary, overlap: OverlapSummary, seen: list[Seen], gaps: list[Finding], renamed: bool
) -> Iterator[Check]:
    scanned = f"{counted(corpus.documents, 'document')}, {size_text(corpus.bytes)} of text"
    if gaps:
        yield Check("corpus", "skipped", f"not in full, for the reasons below; scanned {scanned}")
    else:
        yield Check("corpus", "pass", scanned)
    files = sum(share.of_files for share in overlap.found.values())
    if failing_roles(seen):
        yield Check("overlap", "fail", f"{overlap.matched:,} of {counted(files, 'file')} found in the corpus")
    elif not (files and corpus.documents) or (gaps and not corpus.bytes):
        yield Check("overlap", "skipped", "there was nothing, or no text, to compare")
    else:
        result = f"only warnings, on {overlap.matched:,}" if overlap.matched else "no copy in what was scanned"
        if overlap.apart:
            result += f"; {counted(len(overlap.apart), 'more file')} listed apart"
        yield Check("overlap", "pass", f"{counted(files, 'file')} looked for; {result}")
    if overlap.exact_only:
        yield Check("near-copies", "skipped", f"of {counted(overlap.exact_only, 'file')}, compared by hash alone")
    unsought = "paraphrases and token ids" if renamed else "renamed copies, paraphrases and token ids"
    yield Check("rewrites", "skipped", f"{unsought} are not looked for")
    if overlap.too_small:
        yield Check("tiny-files", "skipped", f"{counted(overlap.too_small, 'file')} too small to judge")


def _caveats(
    overlap: OverlapSummary, seen: list[Seen], gaps: list[Finding], unjudged: list[Finding], request: ScanRequest
) -> Iterator[str]:
    if found := roles_found(seen):
        yield found
    elif overlap.matched:
        yield f"with matches in {counted(overlap.matched, 'file')}, too little to fail"
    if gaps:
        yield "the corpus was not scanned in full"
    if not overlap.found:
        yield "nothing to look for"
    elif overlap.too_small + overlap.exact_only == overlap.files:
        yield "only exact copies were looked for"
    elif request.depth != "full":
        yield f"at depth {request.depth}"
    if any(finding.code == DEDUP_NOT_SCANNED.code for finding in unjudged):
        yield "not everything was looked for"
    if overlap.third_party.files:
        yield f"{percent(overlap.third_party.larger)} of the repo is exempt as third-party"
