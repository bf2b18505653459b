"""A search's answer in the words of a report: its findings, its checks and its headline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from bundlekit._dedup import rules
from bundlekit._dedup.corpus_folders import whole_folders
from bundlekit._dedup.query import Probe, Sketch
from bundlekit._dedup.search import Answer, ScanRequest
from bundlekit._dedup.verdict import (
    Doubt,
    SketchOverlap,
    Tolerance,
    failing_roles,
    found_shares,
    judged,
    regraded,
    third_party_share,
)
from bundlekit._findings.content_codes import (
    DEDUP_NOT_SCANNED,
    DEDUP_NOTHING_TO_JUDGE,
    DEDUP_OVERLAP,
    DEDUP_TOO_MUCH_EXEMPT,
)
from bundlekit._findings.delivery_codes import TREE_WITHHELD
from bundlekit._findings.findings import Finding, Severity
from bundlekit._fingerprint.scheme import SCHEME
from bundlekit._integrity.listing import REPO
from bundlekit._report.report import Check
from bundlekit._report.sections import (
    CorpusSummary,
    DocumentRef,
    FolderMatch,
    Match,
    MatchRole,
    OverlapSummary,
    ScanParameters,
    Share,
    percent,
)
from bundlekit._util.units import counted, size_text

# The gravest first.
_NOUNS: dict[MatchRole, str] = {
    "solution": "the solution",
    "tests": "the tests",
    "instruction": "the instruction",
    "repo": "the repo",
    "trajectory": "a trajectory",
    "other": "another file",
}
_HINTS: dict[MatchRole, str] = {
    "solution": "A model trained on that corpus has seen the answer. Replace the task, or tell the buyer.",
    "tests": "A model trained on that corpus has seen what the grader checks. Rewrite the tests, or tell the buyer.",
    "instruction": "A model trained on that corpus has seen this task. Replace it, or tell the buyer.",
    "trajectory": "A model trained on that corpus has seen this attempt at the task. Tell the buyer.",
    "repo": "Compare the two. Replace what was copied, declare a library in `third_party`, or tell the buyer.",
}
_REPO_ERRORS_SHOWN = 6
_TOO_LITTLE = "That is too little to fail the repo. Compare the files if you did not expect to share code with it."
_OTHERS_SHOWN = 4
_SOURCES_SHOWN = 3
_REPOS_SHOWN = 20
_RANGES_SHOWN = 4
_ID_SHOWN = 120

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


class _Line(msgspec.Struct, frozen=True):
    """One file, or one folder's files of one role."""

    path: str
    message: str
    files: int
    containment: float


def overlap_findings(seen: list[SketchOverlap], folders: list[FolderMatch]) -> Iterator[Finding]:
    """Each role has room of its own, so that no number of repo files can crowd out the solution."""
    lines: defaultdict[tuple[MatchRole, Severity], list[_Line]] = defaultdict(list)
    folders_of: defaultdict[str | None, list[FolderMatch]] = defaultdict(list)
    for folder in folders:
        folders_of[folder.bundle].append(folder)
    for each in seen:
        for match, line in _lines(each, folders_of.get(each.sketch.label, [])):
            lines[match.role, match.severity].append(line)
    for role in _NOUNS:
        if role == "repo":
            yield from _repo_findings(seen)
        yield from _findings(role, "error", lines[role, "error"], _lead(role))
        yield from _findings(role, "warning", lines[role, "warning"], "")
        yield from _findings(role, "note", lines[role, "note"], "")


def roles_found(seen: list[SketchOverlap]) -> str:
    """For a headline: "the corpus holds the solution; 212 of your 640 source files match acme/shop"."""
    roles, repos = failing_roles(seen), [each for each in seen if each.severity == "error"]
    nouns = [noun for role, noun in _NOUNS.items() if role in roles and role != "repo"]
    if len(repos) > 1:
        nouns.append(f"{len(repos):,} of the repos")
    held = " and ".join(filter(None, (", ".join(nouns[:-1]), *nouns[-1:])))
    clauses = [f"the corpus holds {held}"] if held else []
    if len(repos) == 1:
        clauses.append(_repo_headline(repos[0]))
    return "; ".join(clauses)


def _repo_findings(seen: list[SketchOverlap]) -> Iterator[Finding]:
    """Of a pack, the first few tasks. Each that fails has a finding of its own besides."""
    repos = sorted((each for each in seen if each.sources), key=lambda each: each.severity != "error")
    for each in repos[:_REPOS_SHOWN]:
        is_task = any(probe.path and probe.path.startswith(f"{REPO}/") for probe, _ in each.holders[0].files)
        place = shown(each.sketch.label, REPO if is_task else "")
        for number, source in enumerate(each.sources[:_SOURCES_SHOWN]):
            message = (
                f"{_matching(source.found, source.repo)}: {percent(source.found.by_bytes)} of the repo's own text."
            )
            if source.repo is None:
                message += f" The best match is {_where(source.document)}."
            if not number and len(each.sources) > 1:
                share = found_shares([each])["repo"]
                message += f" The corpus as a whole holds {percent(share.by_bytes)}, in {counted(share.files, 'file')}."
            hint = _HINTS["repo"] if each.severity == "error" else _TOO_LITTLE
            yield DEDUP_OVERLAP.at(place, message, hint, severity=source.severity)


def _repo_headline(seen: SketchOverlap) -> str:
    """One repo's files are the news, unless the text is spread over several or gathered in a few large files."""
    top, share = seen.sources[0], found_shares([seen])["repo"]
    if top.repo and 2 * top.found.bytes >= share.bytes and top.found.files > 1:
        return _matching(top.found, top.repo)
    if share.by_bytes > share.by_files:
        return f"{percent(share.by_bytes)} of the repo's own text is in the corpus"
    return _matching(share, None)


def _matching(found: Share, repo: str | None) -> str:
    name = repo[:_ID_SHOWN] if repo else "the corpus"
    verb = "matches" if found.files == 1 else "match"
    return f"{found.files:,} of your {counted(found.of_files, 'source file')} {verb} {name}"


def shown(bundle: str | None, path: str | None, entry: int | None = None) -> str:
    """A finding's path. A fingerprint file knows only the entry."""
    name = f"entry {entry}" if path is None else path
    return f"{bundle}/{name}".removesuffix("/.").rstrip("/") if bundle else name


def _findings(role: MatchRole, severity: Severity, lines: list[_Line], lead: str) -> Iterator[Finding]:
    room = _REPO_ERRORS_SHOWN if (role, severity) == ("repo", "error") else _OTHERS_SHOWN
    lines = sorted(lines, key=lambda line: (-line.files, -line.containment))
    rest = lines[room:] if len(lines) > room + 1 else []
    for number, line in enumerate(lines[: len(lines) - len(rest)]):
        yield DEDUP_OVERLAP.at(line.path, lead * (number == 0) + line.message, _HINTS.get(role), severity=severity)
    if rest:
        more = f"And {sum(line.files for line in rest):,} more {role} files. With --json, `matches` lists every one."
        yield DEDUP_OVERLAP.at("", more, _HINTS.get(role), severity=severity)


def _lead(role: MatchRole) -> str:
    if role in ("repo", "other"):
        return ""
    return f"{_NOUNS[role].capitalize()} {'are' if role == 'tests' else 'is'} in your corpus. "


def _lines(seen: SketchOverlap, folders: list[FolderMatch]) -> Iterator[tuple[Match, _Line]]:
    folder_of = {entry: folder for folder in folders for entry in range(folder.entries[0], folder.entries[1] + 1)}
    groups: defaultdict[object, list[tuple[int, Match]]] = defaultdict(list)
    for (entry, path), (best, *_) in seen.matches.items():
        groups[(folder_of[entry], best.role) if entry in folder_of else (entry, path)].append((entry, best))
    for group in groups.values():
        entry, match = min(group, key=lambda item: item[1].severity != "error")
        if len(group) == 1:
            yield match, _Line(shown(match.bundle, match.path, entry), _describe(match), 1, match.containment)
        else:
            folder = folder_of[entry]
            name = folder.path or "entries {}-{}".format(*folder.entries)
            yield match, _Line(shown(folder.bundle, name), _describe_folder(folder), len(group), 1.0)


def _describe_folder(folder: FolderMatch) -> str:
    files, of = counted(folder.files, "file"), _of(folder.corpus)
    if not folder.identical:
        return f"Of this folder's {files}, each that counts has an exact copy, the first in {folder.source}{of}."
    where = "the corpus folder itself" if folder.source == "." else f"the corpus folder {folder.source}"
    return f"The whole folder, {files}, is identical to {where}{of}."


def _describe(match: Match) -> str:
    more = f" Also in {counted(match.documents - 1, 'other document')}." if match.documents > 1 else ""
    if match.coverage and match.coverage >= match.containment + 0.05:
        more += f" Together they hold {match.coverage:.0%} of it."
    if match.kind == "exact":
        return f"An exact copy of this file is in {_where(match.document)}.{more}"
    details = [f"{match.containment:.0%}" + " with identifiers ignored" * match.renamed]
    if lines := match.lines:
        ranges = [f"{first}-{last}" if last > first else str(first) for first, last in lines[:_RANGES_SHOWN]]
        details.append("lines " + ", ".join(ranges) + ", …" * (len(lines) > _RANGES_SHOWN))
    what = "A near copy" if match.kind == "near" else "A part"
    return f"{what} of this file ({', '.join(details)}) is in {_where(match.document)}.{more}"


def _where(document: DocumentRef) -> str:
    where = document.source + _of(document.corpus)
    if document.row is None:
        return where
    where += f", row {document.row}"
    if name := "/".join(filter(None, (document.repo, document.path))):
        return f"{name[:_ID_SHOWN]} ({where})"
    return where + (f" (id {document.id[:_ID_SHOWN]})" if document.id else "")


def _of(corpus: str | None) -> str:
    return f" of {corpus}" if corpus else ""


class Outcome(msgspec.Struct, frozen=True):
    """`findings` are about the matches, and `unjudged` is by a sketch's label. `caveat` follows the verdict."""

    checks: list[Check]
    findings: list[Finding]
    caveat: str
    corpus: CorpusSummary
    overlap: OverlapSummary
    matches: list[Match]
    seen: list[SketchOverlap]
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
    corpus, overlap = answer.corpus(), _overlap_summary(seen, answer, request)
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


def _overlap_summary(seen: list[SketchOverlap], answer: Answer, request: ScanRequest) -> OverlapSummary:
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


def _unjudged(seen: SketchOverlap, request: ScanRequest, tolerance: Tolerance) -> Iterator[Finding]:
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
    corpus: CorpusSummary, overlap: OverlapSummary, seen: list[SketchOverlap], gaps: list[Finding], renamed: bool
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
    overlap: OverlapSummary,
    seen: list[SketchOverlap],
    gaps: list[Finding],
    unjudged: list[Finding],
    request: ScanRequest,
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
