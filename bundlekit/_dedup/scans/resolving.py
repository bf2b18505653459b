"""`fingerprint --resolve`: a report made from a fingerprint file gets its paths back."""

import posixpath
import re
import sys
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from bundlekit._bundle.load import Loaded, read_one
from bundlekit._bundle.opening import Request
from bundlekit._findings.delivery_codes import PROVENANCE_MISMATCH
from bundlekit._findings.errors import UsageError
from bundlekit._findings.findings import encodable
from bundlekit._integrity.listing import TASKS
from bundlekit._report.report import Report, conclude
from bundlekit._report.sections import ApartMatch, Match

M = TypeVar("M", Match, ApartMatch)

_PLACE = re.compile(rf"(?:{TASKS}/([^/]+)/)?entr(?:y|ies) ([0-9]{{1,15}})(?:-([0-9]{{1,15}}))?")


def resolved(file: Path, sources: list[Path], request: Request) -> Report:
    try:
        report = msgspec.json.decode(file.read_bytes().decode("utf-8-sig"), type=Report)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: it is no report ({error}). Give what `bundlekit dedup --json` printed.") from None
    read = read_one(sources, request, _listed)
    info = read.own.info
    if not (report.bundle and info.id and report.bundle.id == info.id):
        message = f"It is a report on other bytes than {sources[0]}, so its entries would name the wrong files."
        finding = PROVENANCE_MISMATCH.at(str(file), message, "Give the bundle as it was when it was fingerprinted.")
        return conclude("fingerprint", info, [], [*read.findings(), finding])
    names = _Names({None: read.own.made or [], **{task.name: task.made or [] for task in read.tasks}})
    report.findings = [replace(each, path=names.of_place(each.path)) for each in report.findings]
    report.matches = list(map(names.of_match, report.matches or ()))
    if overlap := report.overlap:
        folders = [replace(each, path=each.path or names.folder(each.task, *each.entries)) for each in overlap.folders]
        report.overlap = replace(overlap, apart=list(map(names.of_match, overlap.apart)), folders=folders)
    return report


def _listed(loaded: Loaded) -> list[str]:
    return [sys.intern(encodable(path)) for path in loaded.public]


class _Names:
    def __init__(self, listings: dict[str | None, list[str]]) -> None:
        self._listings = listings

    def file(self, task: str | None, entry: int) -> str | None:
        paths = self._listings.get(task, [])
        return (f"{TASKS}/{task}/" if task else "") + paths[entry - 2] if 0 <= entry - 2 < len(paths) else None

    def folder(self, task: str | None, first: int, last: int) -> str | None:
        ends = [posixpath.dirname(path) for entry in (first, last) if (path := self.file(task, entry))]
        return (posixpath.commonpath(ends) or ".") if ends else None

    def of_place(self, path: str) -> str:
        if not (place := _PLACE.fullmatch(path)):
            return path
        task, first, last = place.groups()
        return (self.folder(task, int(first), int(last)) if last else self.file(task, int(first))) or path

    def of_match(self, match: M) -> M:
        return replace(match, path=match.path or self.file(match.task, match.entry or 0))
