"""What a worker leaves on disk about each task that it has exported, and what the whole export is about."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec.structs import replace

from bundlekit._bundle.tasks import in_task
from bundlekit._findings.findings import Finding
from bundlekit._integrity.names import TASKS
from bundlekit._report.report import Report
from bundlekit._task.manifest import Manifest, Source
from bundlekit._task.task import Task
from bundlekit._util.caching import cached_property
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted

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
