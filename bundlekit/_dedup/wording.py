"""Overlap put into words: a few findings for each role, however many matches there are."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from bundlekit._dedup.judging import Seen, failing_roles, found_shares
from bundlekit._findings.content_codes import DEDUP_OVERLAP
from bundlekit._findings.findings import Finding, Severity
from bundlekit._integrity.listing import REPO
from bundlekit._report.sections import DocumentRef, FolderMatch, Match, MatchRole, Share, percent
from bundlekit._util.units import counted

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


class _Line(msgspec.Struct, frozen=True):
    """One file, or one folder's files of one role."""

    path: str
    message: str
    files: int
    containment: float


def overlap_findings(seen: list[Seen], folders: list[FolderMatch]) -> Iterator[Finding]:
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


def roles_found(seen: list[Seen]) -> str:
    """For a headline: "the corpus holds the solution; 212 of your 640 source files match acme/shop"."""
    roles, repos = failing_roles(seen), [each for each in seen if each.severity == "error"]
    nouns = [noun for role, noun in _NOUNS.items() if role in roles and role != "repo"]
    if len(repos) > 1:
        nouns.append(f"{len(repos):,} of the repos")
    held = " and ".join(filter(None, (", ".join(nouns[:-1]), *nouns[-1:])))
    clauses = [f"the corpus holds {held}"] if held else []
    if len(repos) == 1:
        clauses.append(_summary(repos[0]))
    return "; ".join(clauses)


def _repo_findings(seen: list[Seen]) -> Iterator[Finding]:
    """Of a pack, the first few tasks. Each that fails has a finding of its own besides."""
    repos = sorted((each for each in seen if each.sources), key=lambda each: each.severity != "error")
    for each in repos[:_REPOS_SHOWN]:
        is_task = any(probe.path and probe.path.startswith(f"{REPO}/") for probe, _ in each.holders[0].files)
        place = shown(each.sketch.label, REPO * is_task)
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


def _summary(seen: Seen) -> str:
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


def _lines(seen: Seen, folders: list[FolderMatch]) -> Iterator[tuple[Match, _Line]]:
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
