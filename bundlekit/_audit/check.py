"""How a content check is declared, and what it returns. CONTRIBUTING.md shows how to add one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Code, Finding
from bundlekit._integrity.listing import link_targets
from bundlekit._integrity.parts import parts_touching
from bundlekit._report.report import Check, judged
from bundlekit._report.sections import Derived
from bundlekit._task.task import EVIDENCE, GOLD, TRAJECTORIES, Task, absent_from


class Caveat(NamedTuple):
    """A few words for the headline, such as "opaque reward", when something could not be checked."""

    text: str
    is_about_missing_files: bool = False
    """If so, it is dropped when a part that the check needs is withheld, since the files may be in that part."""


@dataclass(frozen=True)
class CheckResult:
    findings: list[Finding] = field(default_factory=list)
    detail: str = ""
    """What a pass showed or, if skipped, why there was nothing to check."""
    skipped: bool = False
    caveats: Sequence[Caveat] = ()
    derived: Derived = field(default_factory=Derived)
    partial: bool = False
    """Whether only some of it could be checked. The report then shows it as skipped, unless it failed."""

    def as_check(self, name: str) -> Check:
        check = judged(name, self.findings, self.detail)
        if check.status == "pass" and (self.skipped or self.partial):
            return Check(name, "skipped", self.detail)
        return check


@dataclass(frozen=True)
class ContentCheck:
    """One check of a task's content. Each check's module declares one, as `CHECK`."""

    name: str
    function: Callable[[Task], CheckResult]
    _: KW_ONLY
    codes: Sequence[Code]
    """The codes that belong to this check. One that the table of codes lacks is added to it."""
    needs: Sequence[str | Callable[[Task], Iterable[str]]] = (lambda task: task.snapshot.absent,)
    """The paths that it reads, or functions that return the absent parts that it would read. By default, all."""
    quotes: bool = True
    """Whether a message can reveal a file other than the one at its path. If so, a public report leaves it out."""
    runs_without_parts: bool = False
    """Whether `function` can check the public files when a part that it needs is absent. If not, it is not called."""
    is_due_to_absence: Callable[[Task, Finding], bool] = lambda task, finding: False
    """Picks out the findings that arise only because a part is absent, which are dropped."""
    fork: str | None = None
    """On a large task, the checks that give one name here run together, in a process of their own."""

    def run(self, task: Task) -> CheckResult:
        if not task.snapshot.absent:
            return self._call(task)
        absent = ", ".join(self._absent_parts(task))
        if absent and not self.runs_without_parts:
            return CheckResult(detail=f"it needs a withheld part: give {absent} with --with", skipped=True)
        result = self._call(task)
        result = replace(result, findings=[each for each in result.findings if not self.is_due_to_absence(task, each)])
        if not absent:
            return result
        caveats = [each for each in result.caveats if not each.is_about_missing_files]
        detail = f"only what is public was checked: give {absent} with --with"
        return replace(result, detail=detail, caveats=caveats, partial=True)

    def _call(self, task: Task) -> CheckResult:
        try:
            return self.function(task)
        except Refusal as refusal:
            return CheckResult([refusal.finding])

    def _absent_parts(self, task: Task) -> list[str]:
        parts: set[str] = set()
        for need in self.needs:
            parts.update(need(task) if callable(need) else absent_touching(task, need, task.followed(need)))
        return sorted(parts)


def absent_touching(task: Task, *paths: str) -> list[str]:
    """The absent parts that hold one of `paths`, or lie inside one."""
    return [part for path in paths for part in parts_touching(path, task.snapshot.absent)]


def absent_holding(task: Task, *paths: str) -> list[str]:
    """The absent parts that hold one of `paths`."""
    return [part for path in paths for part in absent_touching(task, path) if len(part) <= len(path)]


def absent_link_targets(task: Task) -> list[str]:
    """The absent parts that a link leads into. Through a link, any file can depend on a part."""
    return absent_holding(task, *map(task.followed, link_targets(task.snapshot.entries)))


def absent_gates(task: Task) -> list[str]:
    return absent_holding(task, *(f"{EVIDENCE}/{name}" for name in task.manifest.gates))


def absent_trials(task: Task) -> list[str]:
    runs = [part for run in task.manifest.runs for part in absent_from(task, f"{TRAJECTORIES}/{run}")]
    return [*absent_holding(task, GOLD), *runs]
