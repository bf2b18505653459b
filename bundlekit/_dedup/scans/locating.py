"""What a page shows of a scan beyond its report: the folders, each file's length, and the texts side by side."""

import re
from collections.abc import Iterator
from itertools import chain, zip_longest

from bundlekit._dedup.scans.passages import Text, alone, side_by_side
from bundlekit._dedup.scans.rereading import Rereader
from bundlekit._dedup.scans.subjects import Subjects
from bundlekit._dedup.search import Request
from bundlekit._dedup.sketch import Probe
from bundlekit._dedup.wording import shown
from bundlekit._findings.findings import encodable
from bundlekit._html.model import Found, FoundFile, folder_rows
from bundlekit._integrity.listing import TASKS, WITHHELD_FOLDER
from bundlekit._integrity.parts import part_holding
from bundlekit._report.report import Report
from bundlekit._report.sections import DocumentRef, Match
from bundlekit._util.limits import MIB

_MOST_COMPARED = 30
_LARGEST_TEXT = 4 * MIB
_GRAVITY = ("solution", "tests", "instruction", "repo", "trajectory", "other")
_KINDS = ("near", "partial", "exact")
_KEEPS_SECRETS = re.compile(r"(?:^|/)(?:\.env(?:\.[^/]*)?|\.npmrc|\.pypirc|\.netrc|credentials)$|\.(?:env|pem|key)$")


def located(report: Report, subjects: Subjects, request: Request, withheld: list[str]) -> Found | None:
    """`report` is in its public form."""
    if report.overlap is None:
        return None
    files = {name: FoundFile(name, match) for name, match in _best_matches(report)}
    probes: dict[str, Probe] = {}
    judged: set[str] = set()
    for name, probe in _judged(subjects, withheld):
        judged.add(name)
        if name in files:
            probes.setdefault(name, probe)
    ranked = sorted(files.values(), key=_rank)
    placed = [file for file in ranked if file.name in probes]
    found = Found(ranked, _varied(ranked), folder_rows(judged, placed))
    for file in found.listed:
        if file.name in probes and (text := probes[file.name].text) and file.match.lines:
            file.length = file.match.lines[-1][1] if file.match.kind == "exact" else _length(text())
    # In a plain folder that holds a bundle, only the parts' listings show that it has any.
    roots = tuple({name.partition(WITHHELD_FOLDER)[0] for name in judged if f"/{WITHHELD_FOLDER}/" in f"/{name}"})
    for file in found.compared:
        file.absence = "It is not quoted, since it lies in a bundle with withheld parts." * file.name.startswith(roots)
    quotable = [file for file in found.compared if not file.absence]
    _compare(quotable, probes, request, has_withheld=bool(withheld or roots))
    return found


def _best_matches(report: Report) -> Iterator[tuple[str, Match]]:
    """Each file's matches come best first, so in reverse the best has the last word."""
    return ((shown(match.bundle, match.path, match.entry), match) for match in reversed(report.matches or ()))


def _judged(subjects: Subjects, withheld: list[str]) -> Iterator[tuple[str, Probe]]:
    """By the names that the report gives them."""
    for subject in subjects.each:
        label, root = (subject.pack_label, f"{TASKS}/{subject.task}") if subject.task else (subject.label, None)
        for probe in subject.sketch.probes if subject.sketch else ():
            if probe.path and not probe.apart and not part_holding(probe.path, withheld):
                yield shown(label, shown(root, encodable(probe.path))), probe


def _length(text: bytes) -> int:
    return text.count(b"\n") + (not text.endswith(b"\n"))


def _rank(file: FoundFile) -> tuple[bool, int, int, str]:
    match = file.match
    lines = sum(last - first + 1 for first, last in match.lines or ())
    return match.severity != "error", _GRAVITY.index(match.role), -lines, file.name


def _varied(ranked: list[FoundFile]) -> list[FoundFile]:
    """Each role and kind in turn, so that a thousand exact copies leave room for one near copy."""
    kinds: dict[tuple[bool, int, int], list[FoundFile]] = {}
    for file in ranked:
        kinds.setdefault((*_rank(file)[:2], _KINDS.index(file.match.kind)), []).append(file)
    turns = chain.from_iterable(zip_longest(*(kinds[kind][:_MOST_COMPARED] for kind in sorted(kinds))))
    return [file for file in turns if file][:_MOST_COMPARED]


def _compare(files: list[FoundFile], probes: dict[str, Probe], request: Request, *, has_withheld: bool) -> None:
    waiting: dict[DocumentRef, list[tuple[FoundFile, Text]]] = {}
    for file in files:
        own = _own_text(file, probes.get(file.name), has_withheld)
        if isinstance(own, str):
            file.absence = own
        else:
            waiting.setdefault(file.match.document, []).append((file, own))

    def use(document: DocumentRef, content: bytes) -> bool:
        for file, own in waiting[document]:
            file.passages = file.passages or side_by_side(own, content, file.match)
            file.paired = bool(file.passages)
        return all(file.paired for file, _ in waiting[document])

    for document, reason in Rereader(request, use).read(list(waiting)).items():
        for file, own in waiting[document]:
            if not file.paired:
                file.passages, file.absence = alone(own, file.match), reason


def _own_text(file: FoundFile, probe: Probe | None, has_withheld: bool) -> Text | str:
    """The text, or why it is not quoted."""
    if file.is_withheld:
        return "This part is withheld, so neither its text nor its match is shown."
    if not (probe and probe.text):
        return "The file's text is not at hand: a fingerprint file holds none."
    if has_withheld and file.match.role not in ("repo", "instruction"):
        return "It is not quoted, since a file of this kind can repeat lines of a withheld part."
    if _KEEPS_SECRETS.search(file.name):
        return "It is not quoted, since a file of this name often holds secrets."
    if not (content := probe.text()) or len(content) > _LARGEST_TEXT:
        return "It is binary, or too large to quote."
    return Text(content)
