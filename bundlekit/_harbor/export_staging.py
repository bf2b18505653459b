"""What a worker leaves on disk about each task that it has exported, and what the whole export is about.

Putting each task aside in its exported form as it verifies, in whichever worker that happens.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec.structs import replace

from bundlekit._bundle.opening import Pack
from bundlekit._bundle.packs import in_task
from bundlekit._findings.delivery_codes import EXPORT_DIFFERS
from bundlekit._findings.errors import BundlekitError, Refusal, UsageError
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import MANIFEST, TASKS
from bundlekit._policy.severities import waivers
from bundlekit._report.report import Report
from bundlekit._task.manifest import (
    TASK_FORMAT,
    Manifest,
    Source,
    manifest_fields,
    parse_pack_manifest,
    parse_task_manifest,
)
from bundlekit._task.task import Task
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted
from bundlekit._util.workers import cached_property
from bundlekit._verify.verified import Verified

UNASSIGNED = "unassigned"

_TASKS_NAMED = 20
_UNFIT = re.compile(r"\W+", re.ASCII)


class Receipt(msgspec.Struct, gc=False):
    """`size` is that of the kept `rows`, unpacked. `seen` counts the rows before any filter."""

    name: str
    id: str
    source: Source
    findings: list[Finding] = []
    exported: bool = False
    harbor_name: str | None = None
    digest: str | None = None
    rows: int = 0
    seen: int = 0
    size: int = 0
    best_reward: float | None = None


@dataclass(frozen=True)
class Delivery:
    """The bundle that passed. `split` is the one that was asked for, and `sides` has each task's, by name."""

    report: Report
    manifest: Manifest
    split: str | None
    sides: dict[str, str]
    receipts: list[Receipt]

    def label(self, side: str) -> str:
        """A split's name as a word that Harbor, `datasets` and every file system take, and that no other has."""
        return self._labels[side]

    @cached_property
    def _labels(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        taken = {"all", UNASSIGNED}  # In `datasets`, "all" is every split together.
        # Names that are fit as they are come first, so that they keep them.
        for side in sorted(set(self.sides.values()), key=lambda side: (bool(_UNFIT.search(side)), side)):
            label = word = _UNFIT.sub("_", side)[:100] or "split"
            numbers = count(2)
            while label.lower() in taken:
                label = f"{word}_{next(numbers)}"
            labels[side] = label
            taken.add(label.lower())
        return labels


@dataclass(frozen=True)
class Result:
    """`summary` says what was written, or if `is_empty` why nothing was."""

    summary: str
    findings: list[Finding] = field(default_factory=list)
    is_empty: bool = False


class Target(Protocol):
    """A form to export to. `add` runs in a worker, once for each task; `finish` runs when all has verified."""

    def add(self, task: Task, receipt: Receipt, work: Path) -> None: ...

    def finish(self, delivery: Delivery, work: Path, root: Path, jobs: int, progress: Progress | None) -> Result: ...


class Tally:
    """Takes the findings of a pack's tasks. Of those that many tasks share, it keeps the first and counts the rest."""

    def __init__(self) -> None:
        self._kept: list[Finding] = []
        self._counts: Counter[Finding] = Counter()

    def add(self, name: str, findings: list[Finding]) -> None:
        kinds = [replace(each, path=TASKS) for each in findings]
        self._counts.update(dict.fromkeys(kinds, 1))
        for finding, kind in zip(findings, kinds, strict=True):
            if self._counts[kind] <= _TASKS_NAMED:
                self._kept.append(in_task(name, finding))

    def findings(self) -> Iterator[Finding]:
        yield from self._kept
        for kind, tasks in self._counts.items():
            if tasks > _TASKS_NAMED:
                yield replace(kind, message=f"In {counted(tasks - _TASKS_NAMED, 'more task')}: {kind.message}")


_RECEIPTS = ".receipts"
_DAMAGE = (Refusal, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Stager:
    """Works in the folder `work`, where no task's id can be the name of its own files."""

    target: Target
    work: Path
    limits: Limits
    own: dict[str, object] = field(default_factory=dict)
    """The manifest of the bundle that was given, once that has verified."""

    def __post_init__(self) -> None:
        (self.work / _RECEIPTS).mkdir(parents=True)

    def __call__(self, name: str | None, result: Verified) -> None:
        report, contents = result.report, result.contents
        if not (contents and result.snapshot and report.bundle and report.bundle.id):
            return
        if name is None:
            self.own.update(contents.fields)
        manifest = contents.manifest
        if not report or name not in (None, manifest.id) or (name is None and manifest.format != TASK_FORMAT):
            return
        receipt = Receipt(manifest.id, report.bundle.id, manifest.source)
        # A task can arrive twice, with the same bytes. It is for whoever makes this file first.
        try:
            file = (self.work / _RECEIPTS / manifest.id).open("xb")
        except FileExistsError:
            return
        with file:
            self._add(result, receipt)
            file.write(msgspec.json.encode(receipt))

    def _add(self, result: Verified, receipt: Receipt) -> None:
        assert result.contents and result.snapshot
        if result.contents.manifest.format != TASK_FORMAT:
            receipt.findings.append(EXPORT_DIFFERS.at("", f"Left out: it is no {TASK_FORMAT}.", severity="warning"))
            return
        try:
            task = Task(result.snapshot, parse_task_manifest(result.contents.fields), self.limits)
            self.target.add(task, receipt, self.work)
        except _DAMAGE:
            if not waivers(result.report.findings):
                raise
            message = "Left out: it cannot be read, because of an error that the policy waives."
            receipt.findings.append(EXPORT_DIFFERS.at("", message, severity="warning"))

    def leave_out(self, names: Iterable[str]) -> None:
        """Spare the workers these tasks."""
        for name in names:
            (self.work / _RECEIPTS / name).touch()

    def receipts(self, names: Iterable[str], *, in_pack: bool) -> tuple[list[Receipt], list[Finding]]:
        receipts, tally, findings = [], Tally(), []
        for name in names:
            data = path.read_bytes() if (path := self.work / _RECEIPTS / name).exists() else b""
            if not data or (receipt := msgspec.json.decode(data, type=Receipt)).name != name:
                raise BundlekitError(
                    f"{name}: its id is not its folder's name, or differs from another's only in case."
                )
            if in_pack:
                tally.add(name, receipt.findings)
            else:
                findings += receipt.findings
            receipts.append(msgspec.structs.replace(receipt, findings=[]))
        return receipts, [*findings, *tally.findings()]


def signed_splits(found: Pack, limits: Limits) -> Mapping[str, list[str]] | None:
    """The splits, ahead of the tasks. None unless the manifest came early and is the signed one."""
    document, entry = found.documents.get(MANIFEST), found.signed and found.signed.listing.get(MANIFEST)
    if document and entry and hashlib.sha256(document).hexdigest() == entry.sha256:
        with suppress(Refusal):
            return parse_pack_manifest(manifest_fields(document, limits)).splits
    return None


def require_split(split: str, splits: Mapping[str, list[str]]) -> set[str]:
    if split not in splits:
        known = f"It has {', '.join(map(repr, list(splits)[:20]))}." if splits else "It has none. Leave out --split."
        raise UsageError(f"The bundle has no split {split!r}. {known}")
    return set(splits[split])
