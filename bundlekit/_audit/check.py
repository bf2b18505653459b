"""What one check gives back.

Auditing a task whose withheld parts are not at hand: all that is public is checked, and the rest is named.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from bundlekit._findings.content_codes import GATE_NOT_EVIDENCED, LAYOUT_MISSING, LEAK_SOLUTION, PATCH_DOES_NOT_APPLY
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import REPO, link_targets
from bundlekit._integrity.parts import parts_touching
from bundlekit._report.report import Check, judged
from bundlekit._report.sections import Derived
from bundlekit._task.solution import CANONICAL, solution_patch
from bundlekit._task.task import ENV, EVIDENCE, GOLD, SOLUTION, TESTS, TRAJECTORIES, Task, absent_from, role_of

# What a check says when it finds nothing to work on, which here is no fault of the vendor's.
_OF_ABSENCE = re.compile(r"no (?:rewards|gates|oracle|nop|traces|solution|hidden|environment)|solution not|a run with")


@dataclass(frozen=True)
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    detail: str = ""
    """What a pass showed or, if skipped, why there was nothing to work on and what would check it."""
    skipped: bool = False
    caveat: str = ""
    """A few words for the headline, such as "opaque reward", when something was switched off."""
    derived: Derived = field(default_factory=Derived)
    partial: bool = False
    """Whether some of it could not be judged, as for want of a withheld part. The rest was still checked."""

    def as_check(self, name: str) -> Check:
        check = judged(name, self.findings, self.detail)
        return (
            Check(name, "skipped", self.detail) if (self.skipped or self.partial) and check.status == "pass" else check
        )


def with_absence(task: Task, name: str, outcome: Outcome) -> Outcome:
    """The outcome of the check `name`, less what it says only because a part is not there."""
    findings = [finding for finding in outcome.findings if not _is_about_absence(task, finding)]
    if not (needed := sorted(set(_NEEDS[name](task)))):
        return replace(outcome, findings=findings)
    caveats = [each for each in outcome.caveat.split(", ") if each and not _OF_ABSENCE.match(each)]
    detail = f"only what is public was checked: give {', '.join(needed)} with --with"
    return replace(outcome, findings=findings, detail=detail, caveat=", ".join(caveats), partial=True)


def needed_by_claim(task: Task, name: str) -> list[str]:
    if name == "repo_files":
        return _touching(task, REPO)
    if name == "patch_files":
        if patch := solution_patch(task):
            return _holding(task, patch)
        return _holding(task, CANONICAL) or _touching(task, SOLUTION)
    return _holding(task, GOLD) if name == "gold_turns" else _of_trials(task)


def _is_about_absence(task: Task, finding: Finding) -> bool:
    path, code = finding.path, finding.code
    if code == LAYOUT_MISSING.code:
        # A step with no grader or solution of its own falls back on the task's.
        shared = {"tests": TESTS, "solution": SOLUTION}.get(role_of(path))
        fallback = shared and path.startswith(f"{ENV}/steps/") and task.snapshot.lacks(shared)
        return bool(_touching(task, path, task.followed(path)) or fallback)
    if code == PATCH_DOES_NOT_APPLY.code or (code, path) == (LEAK_SOLUTION.code, REPO):
        return bool(_touching(task, REPO)) or task.snapshot.lacks(task.followed(path))
    if code == GATE_NOT_EVIDENCED.code and path != EVIDENCE:
        return task.snapshot.lacks(task.followed(path))
    return False


def _touching(task: Task, *paths: str) -> list[str]:
    return [part for path in paths for part in parts_touching(path, task.snapshot.absent)]


def _holding(task: Task, *paths: str) -> list[str]:
    return [part for path in paths for part in _touching(task, path) if len(part) <= len(path)]


def _linked(task: Task) -> Iterator[str]:
    """A link can make any file of the layout depend on a part."""
    for link in link_targets(task.snapshot.entries):
        yield from _holding(task, task.followed(link))


def _of_gates(task: Task) -> list[str]:
    return _holding(task, *(f"{EVIDENCE}/{name}" for name in task.manifest.gates))


def _of_trials(task: Task) -> list[str]:
    runs = [part for run in task.manifest.runs for part in absent_from(task, f"{TRAJECTORIES}/{run}")]
    return [*_holding(task, GOLD), *runs]


def _of_claims(task: Task) -> list[str]:
    claims = task.manifest.claims
    made = [name for name in claims.__struct_fields__ if getattr(claims, name) is not None]
    return [part for name in made for part in needed_by_claim(task, name)]


def _of_patches(task: Task) -> list[str]:
    steps = [part for part in _touching(task, f"{ENV}/steps") if role_of(f"{part}/x") in ("solution", "other")]
    return [*_touching(task, REPO, SOLUTION), *steps, *_of_gates(task), *_holding(task, GOLD), *_linked(task)]


_NEEDS: dict[str, Callable[[Task], list[str]]] = {
    "layout": lambda task: [*_touching(task, ENV, EVIDENCE, TRAJECTORIES), *_linked(task)],
    "patches": _of_patches,
    "rewards": lambda task: [*_of_gates(task), *_of_trials(task)],
    "gates": _of_gates,
    "binding": lambda task: [*_touching(task, ENV, EVIDENCE, TRAJECTORIES), *_linked(task)],
    "trials": _of_trials,
    "traces": _of_trials,
    "claims": _of_claims,
    "leaks": lambda task: [*_touching(task, ENV), *_linked(task)],
    "secrets": lambda task: list(task.snapshot.absent),
}
