"""What a page shows beyond the report. None of it is stored, so none of it is a promise."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bundlekit._report.report import Report
from bundlekit._report.sections.overlap import Match

FILES_LISTED = 3000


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
