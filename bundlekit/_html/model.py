"""What a page shows beyond the report, such as matching passages and the folders that hold them. None is stored."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bundlekit._report.report import Report
from bundlekit._report.sections import DocumentRef, Match

FILES_LISTED = 3000
NOUNS = {"exact": "exact copy", "near": "near copy", "partial": "part"}
_FOLDERS_SHOWN = 24
_RANGES_SHOWN = 2


class Line(NamedTuple):
    """`number` is None where a long line goes on. `pieces` are unshared and shared text by turns."""

    number: int | None
    pieces: list[str]


Passage = list[tuple[Line | None, Line | None]]
"""Rows of the file's line and the corpus document's."""


@dataclass
class FoundFile:
    """A file with its best match. `length` is in lines, if known. `absence` says why a text is not shown."""

    name: str
    match: Match
    length: int = 0
    passages: list[Passage] = field(default_factory=list)
    absence: str = ""
    paired: bool = False

    @property
    def is_withheld(self) -> bool:
        return not self.match.document.source


class FolderRow(NamedTuple):
    name: str
    depth: int
    files: int
    errors: int
    others: int


@dataclass
class Found:
    """Where the overlap is. `compared` are the files whose passages were looked for."""

    files: list[FoundFile]
    compared: list[FoundFile]
    folders: list[FolderRow]

    @property
    def listed(self) -> list[FoundFile]:
        return self.files[:FILES_LISTED]


@dataclass
class Content:
    """The reports are in their public form. `deliveries` has each one's own report and manifest, by its path.

    `scanned` names the bundles of a scan.
    """

    report: Report
    checked_at: str
    redact: Callable[[str], str]
    manifest: dict[str, Any]
    withheld: list[str]
    deliveries: dict[str, tuple[Report, dict[str, Any]]]
    found: Found | None
    scanned: tuple[str, ...] = ()


def folder_rows(judged: Iterable[str], found: list[FoundFile]) -> list[FolderRow]:
    """The folders with the most matches, as a tree. One that was found whole stands for all below it."""
    files = _by_folder(judged)
    errors = _by_folder(file.name for file in found if file.match.severity == "error")
    matched = _by_folder(file.name for file in found)
    passed_through = {posixpath.dirname(each) for each in matched if files[each] == files[posixpath.dirname(each)]}
    telling = [
        folder
        for folder in matched
        if folder not in passed_through
        and not any(files[above] == matched[above] > matched[folder] for above in _above(folder))
    ]
    shown = set(sorted(telling, key=lambda folder: (-matched[folder], folder))[:_FOLDERS_SHOWN])
    rows = []
    for folder in sorted(shown, key=lambda folder: folder.split("/")):
        parents = [above for above in _above(folder) if above in shown]
        name = folder.removeprefix(f"{parents[0]}/") if parents else folder
        rows.append(FolderRow(name, len(parents), files[folder], errors[folder], matched[folder] - errors[folder]))
    return rows


def _by_folder(paths: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for folder, count in Counter(path.rpartition("/")[0] for path in paths).items():
        for each in (folder, *_above(folder)) if folder else ():
            counts[each] += count
    return counts


def _above(path: str) -> Iterator[str]:
    """The nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def ranges(lines: list[tuple[int, int]]) -> str:
    """The longest few."""
    longest = sorted(sorted(lines, key=lambda span: span[0] - span[1])[:_RANGES_SHOWN])
    spans = [f"{first}–{last}" if last > first else str(first) for first, last in longest]
    return ", ".join(spans) + (f" and {len(lines) - _RANGES_SHOWN:,} more" if len(lines) > _RANGES_SHOWN else "")


def where(document: DocumentRef) -> str:
    place = document.source + (f" of {document.corpus}" if document.corpus not in (None, document.source) else "")
    return place if document.row is None else f"{place}, row {document.row}"


def named(document: DocumentRef) -> str:
    """What a row says that it is. A plain file is known by its place alone."""
    if document.row is None:
        return ""
    return "/".join(filter(None, (document.repo, document.path))) or document.id or ""
