"""The `claims` check: each figure in the manifest's `claims` equals the recounted one."""

from collections.abc import Callable, Iterator

from bundlekit._audit.check import (
    CheckResult,
    ContentCheck,
    absent_holding,
    absent_touching,
    absent_trials,
)
from bundlekit._audit.traces import trace_rows
from bundlekit._audit.trials import gold_turns
from bundlekit._findings.content_codes import CLAIM_MISMATCH
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import CONTENT_KINDS, MANIFEST, REPO
from bundlekit._report.sections import Derived
from bundlekit._task.solution import CANONICAL, solution, solution_patch
from bundlekit._task.task import GOLD, SOLUTION, Task
from bundlekit._task.trial_files import TRAJECTORY
from bundlekit._util.units import counted


def check_claims(task: Task) -> CheckResult:
    derived = Derived(repo_files=repo_files(task), patch_files=patch_files(task))
    claims = {name: claim for name in _RECOUNTS if (claim := getattr(task.manifest.claims, name)) is not None}
    if not claims:
        # No caveat: the figures are recomputed and reported all the same.
        return CheckResult(detail="the manifest has no `claims`", skipped=True, derived=derived)
    findings = list(_claims_equal_the_recounts(task, claims))
    return CheckResult(findings, f"{counted(len(claims), 'claim')} recounted", derived=derived)


def _claims_equal_the_recounts(task: Task, claims: dict[str, int]) -> Iterator[Finding]:
    for name, claim in claims.items():
        recount, source = _RECOUNTS[name]
        if _absent_for(task, name):
            continue
        if (found := recount(task)) is None:
            if claim and not _reported_elsewhere(task, name):
                yield CLAIM_MISMATCH.at(
                    MANIFEST, f"`claims.{name}` is {claim:,}, but there is no {source} that can be read."
                )
        elif found != claim:
            yield CLAIM_MISMATCH.at(MANIFEST, f"`claims.{name}` is {claim:,}, but the {source} gives {found:,}.")


def repo_files(task: Task) -> int | None:
    entries = task.snapshot.under(REPO)
    if not entries or absent_touching(task, REPO):
        return None
    return sum(entry.kind in CONTENT_KINDS for entry in entries)


def patch_files(task: Task) -> int | None:
    return solution(task)[0].file_count


def _reported_elsewhere(task: Task, name: str) -> bool:
    """A trajectory or traces file that is there but cannot be read has an error of its own."""
    return name == "trace_rows" or (name == "gold_turns" and task.snapshot.exists(f"{GOLD}/{TRAJECTORY}"))


_RECOUNTS: dict[str, tuple[Callable[[Task], int | None], str]] = {
    "repo_files": (repo_files, f"folder {REPO}"),
    "patch_files": (patch_files, "solution patch"),
    "gold_turns": (gold_turns, "gold trajectory"),
    "trace_rows": (trace_rows, "count of the traces"),
}


def _absent_for_claims(task: Task) -> list[str]:
    made = [name for name in _RECOUNTS if getattr(task.manifest.claims, name) is not None]
    return [part for name in made for part in _absent_for(task, name)]


def _absent_for(task: Task, claim: str) -> list[str]:
    """The absent parts without which `claim` cannot be recounted."""
    if claim == "repo_files":
        return absent_touching(task, REPO)
    if claim == "patch_files":
        if patch := solution_patch(task):
            return absent_holding(task, patch)
        return absent_holding(task, CANONICAL) or absent_touching(task, SOLUTION)
    return absent_holding(task, GOLD) if claim == "gold_turns" else absent_trials(task)


CHECK = ContentCheck(
    "claims",
    check_claims,
    codes=[CLAIM_MISMATCH],
    needs=[_absent_for_claims],
    quotes=True,
    runs_without_parts=True,
    fork="traces",
)
