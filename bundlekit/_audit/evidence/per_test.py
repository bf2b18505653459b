"""Per-test results: do they match the log, and what does the solution change?"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from bundlekit._findings.content_codes import EVIDENCE_COUNT_MISMATCH, GATE_FAILED, GATE_NOT_EVIDENCED, LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._task.evidence.grading import grade, layer_counts
from bundlekit._task.evidence.logs import Counts
from bundlekit._task.evidence.test_results import CTRF, JUNIT, Results, Status, parse_ctrf, parse_junit
from bundlekit._task.task import Task, once_per_task
from bundlekit._util.limits import enforce
from bundlekit._util.units import counted

_NAMED = 3
_UNBREAK = "Fix the solution, or take the test out of the grader if the change in behaviour is meant."


@dataclass(frozen=True)
class Effect:
    """What the solution does to the tests. The lists are None without per-test results for both sides."""

    fail_to_pass: list[str] | None = None
    broken: list[str] | None = None
    findings: list[Finding] = field(default_factory=list)


def results_match_log(task: Task, folder: str) -> Iterator[Finding]:
    log = grade(task, folder).log
    layers = list(layer_counts(task.manifest.reward, log).values()) if log else []
    for name in (CTRF, JUNIT):
        totals = _totals(task, path := f"{folder}/{name}")
        if isinstance(totals, Finding):
            yield totals
        elif totals is not None and layers and not _describes(task, totals, layers):
            passed, failed = sum(each.passed for each in layers), sum(each.failed for each in layers)
            message = (
                f"It has {totals['passed']} passed and {totals['failed']} failed, "
                f"but the log counts {passed} passed and {failed} failed."
            )
            yield EVIDENCE_COUNT_MISMATCH.at(path, message, "Ship the results and the log of one and the same run.")


def failed_in_results(task: Task, folder: str) -> int:
    totals = (_totals(task, f"{folder}/{name}") for name in (CTRF, JUNIT))
    return max((each["failed"] for each in totals if isinstance(each, Counter)), default=0)


def effect_of_solution(task: Task, nops: list[str], oracles: list[str]) -> Effect:
    # The two formats spell a test's name differently, so only like is compared with like.
    for name in (CTRF, JUNIT):
        before, after = _first_results(task, nops, name), _first_results(task, oracles, name)
        if before and after:
            return _compared(before[1].by_name, after[1].by_name, after[0])
    return Effect()


def _compared(before: dict[str, Status], after: dict[str, Status], path: str) -> Effect:
    fixed = sorted(name for name, status in after.items() if status == "passed" and before.get(name) != "passed")
    broken = sorted(name for name, status in before.items() if status == "passed" and after.get(name) != "passed")
    findings = []
    if failing := [name for name in broken if after.get(name) == "failed"]:
        findings.append(GATE_FAILED.at(path, f"The solution makes {_some(failing)} fail.", _UNBREAK))
    if lost := [name for name in broken if after.get(name) != "failed"]:
        message = f"The solution leaves out or skips what passed with no edits: {_some(lost)}."
        findings.append(GATE_FAILED.at(path, message, _UNBREAK, severity="warning"))
    if not fixed:
        hint = "Have the per-test results cover the tests that the solution fixes."
        findings.append(GATE_NOT_EVIDENCED.at(path, "No test in it goes from failing to passing.", hint))
    return Effect(fixed, broken, findings)


def _some(names: list[str]) -> str:
    shown = ", ".join(repr(name[:200]) for name in names[:_NAMED])
    return f"{counted(len(names), 'test')} ({shown}{', …' * (len(names) > _NAMED)})"


def _describes(task: Task, totals: Counter[Status], layers: list[Counts]) -> bool:
    """A report covers the whole run or, where each layer's runner overwrites it, one layer."""
    whole = Counts(sum(each.passed for each in layers), sum(each.failed for each in layers))
    # Graders differ on whether a skipped test, or a file that would not load, is a failure; passes are never in doubt.
    if totals["passed"] == whole.passed:
        declared = sum(layer.tests for layer in task.manifest.reward.layers.values())
        return bool(not totals["failed"] or whole.failed or whole.passed < declared)
    return any(
        totals["passed"] == each.passed and totals["failed"] <= each.failed <= totals["failed"] + totals["skipped"]
        for each in layers
    )


def _first_results(task: Task, folders: list[str], name: str) -> tuple[str, Results] | None:
    for folder in folders:
        if isinstance(results := _read(task, f"{folder}/{name}"), Results):
            return f"{folder}/{name}", results
    return None


@once_per_task
def _totals(task: Task, path: str) -> Counter[Status] | Finding | None:
    results = _read(task, path)
    return results.totals if isinstance(results, Results) else results


def _read(task: Task, path: str) -> Results | Finding | None:
    snapshot = task.snapshot
    if not snapshot.exists(path):
        return None
    if not snapshot.is_file(path):
        return LAYOUT_INVALID.at(path, "It is a link or a folder, where a file belongs.", "Put the file itself here.")
    # A runner that crashes leaves its report empty.
    if not snapshot.entries[path].size:
        return None
    try:
        enforce(task.limits, "max_document_size", snapshot.entries[path].size, path)
        if path.endswith(CTRF):
            return parse_ctrf(snapshot.read(path), task.limits, path)
        with snapshot.open(path) as stream:
            return parse_junit(stream)
    except Refusal as refusal:
        return refusal.finding
    except ValueError as error:
        return LAYOUT_INVALID.at(path, f"{error}.", "Ship the report as the test runner wrote it, or leave it out.")
