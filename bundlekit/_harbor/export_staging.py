"""Convert each task as soon as it verifies, and keep the result on disk until the whole delivery has verified."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import msgspec
from msgspec.structs import replace

from bundlekit._bundle.folders import read_documents
from bundlekit._bundle.opening import Pack
from bundlekit._bundle.packs import in_task
from bundlekit._bundle.seal import noted_split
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

if TYPE_CHECKING:
    from bundlekit._verify.verified import Verified


UNASSIGNED = "unassigned"

_TASKS_NAMED = 20
_UNFIT = re.compile(r"\W+", re.ASCII)
_RECEIPTS = ".receipts"
_DAMAGE = (Refusal, LookupError, TypeError, ValueError)


class ExportedTask(msgspec.Struct, gc=False):
    """A worker's record of one task. `rows` counts the kept rows, `size` their bytes, and `seen` all rows."""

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
    noted_split: str | None = None


@dataclass(frozen=True)
class VerifiedDelivery:
    """The bundle that passed. `split` is the one that was asked for, and `sides` maps each task to its split."""

    report: Report
    manifest: Manifest
    split: str | None
    sides: dict[str, str]
    receipts: list[ExportedTask]

    def label(self, side: str) -> str:
        """A unique name for a split that Harbor, `datasets` and every file system accept."""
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
class ExportResult:
    """`summary` says what was written, or if `is_empty` why nothing was."""

    summary: str
    findings: list[Finding] = field(default_factory=list)
    is_empty: bool = False


class ExportFormat(Protocol):
    """A form to export to. `add` runs in a worker, once for each task; `finish` runs when all has verified."""

    def add(self, task: Task, receipt: ExportedTask, work: Path) -> None: ...

    def finish(
        self, delivery: VerifiedDelivery, work: Path, root: Path, jobs: int, progress: Progress | None
    ) -> ExportResult: ...


class _FindingTally:
    """Collects the findings of a pack's tasks. A finding that many share is listed for the first few, then counted."""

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


@dataclass(frozen=True)
class ExportStager:
    """Called with each task that verifies. It writes into `work`, under names that no task's id can clash with."""

    target: ExportFormat
    work: Path
    limits: Limits
    own: dict[str, object] = field(default_factory=dict)
    """The manifest of the bundle that was given, once that has verified."""

    def __post_init__(self) -> None:
        (self.work / _RECEIPTS).mkdir(parents=True)

    def __call__(self, name: str | None, result: "Verified") -> None:
        report, contents = result.assessment, result.contents
        if not (contents and result.snapshot and report.bundle and report.bundle.id):
            return
        if name is None:
            self.own.update(contents.fields)
        manifest = contents.manifest
        if not report or name not in (None, manifest.id) or (name is None and manifest.format != TASK_FORMAT):
            return
        receipt = ExportedTask(manifest.id, report.bundle.id, manifest.source)
        receipt.noted_split = noted_split(contents.documents, self.limits)
        # A task can arrive twice, with the same bytes. The worker that creates this file converts it.
        try:
            file = (self.work / _RECEIPTS / manifest.id).open("xb")
        except FileExistsError:
            return
        with file:
            self._add(result, receipt)
            file.write(msgspec.json.encode(receipt))

    def _add(self, result: "Verified", receipt: ExportedTask) -> None:
        assert result.contents and result.snapshot
        if result.contents.manifest.format != TASK_FORMAT:
            receipt.findings.append(EXPORT_DIFFERS.at("", f"Left out: it is no {TASK_FORMAT}.", severity="warning"))
            return
        try:
            task = Task(result.snapshot, parse_task_manifest(result.contents.fields), self.limits)
            self.target.add(task, receipt, self.work)
        except _DAMAGE:
            if not waivers(result.assessment.findings):
                raise
            message = "Left out: it cannot be read, because of an error that the policy waives."
            receipt.findings.append(EXPORT_DIFFERS.at("", message, severity="warning"))

    def leave_out(self, names: Iterable[str]) -> None:
        """Mark these tasks as done, so that no worker converts them."""
        for name in names:
            (self.work / _RECEIPTS / name).touch()

    def receipts(self, names: Iterable[str], *, in_pack: bool) -> tuple[list[ExportedTask], list[Finding]]:
        receipts, tally, findings = [], _FindingTally(), []
        for name in names:
            data = path.read_bytes() if (path := self.work / _RECEIPTS / name).exists() else b""
            if not data or (receipt := msgspec.json.decode(data, type=ExportedTask)).name != name:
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
    """The splits, before any task is read. None unless the manifest has been read and is the signed one."""
    document, entry = found.documents.get(MANIFEST), found.signed and found.signed.listing.get(MANIFEST)
    if document and entry and hashlib.sha256(document).hexdigest() == entry.sha256:
        with suppress(Refusal):
            return parse_pack_manifest(manifest_fields(document, limits)).splits
    return None


def splits_around(task: Path, limits: Limits) -> Mapping[str, list[str]]:
    """The splits of the pack in whose folder a task lies, if it does."""
    if (folder := task.resolve().parent).name == TASKS:
        with suppress(Refusal):
            document = read_documents(folder.parent, limits).get(MANIFEST, b"")
            return parse_pack_manifest(manifest_fields(document, limits)).splits
    return {}


def require_split(split: str, splits: Mapping[str, list[str]]) -> set[str]:
    if split not in splits:
        known = f"It has {', '.join(map(repr, list(splits)[:20]))}." if splits else "It has none. Leave out --split."
        raise UsageError(f"The bundle has no split {split!r}. {known}")
    return set(splits[split])
