"""The `rewards` check: each run's log and per-test results support its reward."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations

from bundlekit._audit.check import Caveat, CheckResult, ContentCheck, absent_gates, absent_trials
from bundlekit._findings.content_codes import (
    EVIDENCE_COUNT_MISMATCH,
    EVIDENCE_GOLD_UNSOLVED,
    EVIDENCE_REWARD_MISMATCH,
    GATE_FAILED,
    GATE_NOT_EVIDENCED,
    LAYOUT_INVALID,
    LAYOUT_MISSING,
    TRIALS_INCOMPLETE,
)
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, Severity
from bundlekit._task.grading import (
    MAX_LAYERS,
    REWARD_TEXT,
    UNNAMED,
    Counts,
    Grade,
    Log,
    agrees,
    derive,
    grade,
    is_derivable,
    layer_counts,
    same_reward,
    trial_folders,
)
from bundlekit._task.manifest import Reward
from bundlekit._task.run_record import LOG
from bundlekit._task.task import GOLD, Task, once_per_task
from bundlekit._task.test_results import CTRF, JUNIT, RunResults, Status, parse_ctrf, parse_junit
from bundlekit._util.limits import enforce
from bundlekit._util.units import counted

FULL_MARKS = ("oracle", "conforming", "cold-cache")
"""The kinds of gate that must score 1."""

_UNEDITED = "Ship the file as the grader wrote it."
_NAMED = 3


_UNBREAK = "Fix the solution, or take the test out of the grader if the change in behaviour is meant."


def check_rewards(task: Task) -> CheckResult:
    folders = [*gate_kinds(task), *trial_folders(task)]
    findings = [finding for folder in folders for finding in reward_findings(task, folder)]
    graded = [run for folder in folders if (run := grade(task, folder)).reward is not None]
    if not graded:
        caveat = Caveat("no rewards", is_about_missing_files=True)
        return CheckResult(findings, "no gate or trial has a reward", skipped=True, caveats=[caveat])
    if not is_derivable(task.manifest.reward):
        compared = sum(len(run.stated) > 1 for run in graded)
        detail = (
            f"the reward is opaque, so none was derived ({compared:,} of {len(graded):,} cross-checked): "
            "declare its kind and layers in the manifest"
        )
        return CheckResult(findings, detail, skipped=True, caveats=[Caveat("opaque reward")])
    derived = sum(run.score is not None for run in graded)
    detail = f"{counted(derived, 'reward')} derived from the logs"
    if derived < len(graded):
        detail += f"; {len(graded) - derived:,} had no log"
        return CheckResult(findings, detail, skipped=not derived, caveats=[Caveat("rewards without logs")])
    return CheckResult(findings, detail)


@once_per_task
def gate_kinds(task: Task) -> dict[str, str]:
    return task.gate_folders()


@once_per_task
def reward_findings(task: Task, folder: str) -> list[Finding]:
    run, reward, kind = grade(task, folder), task.manifest.reward, gate_kinds(task).get(folder)
    findings = [LAYOUT_INVALID.at(f"{folder}/{name}", f"{why}.", _UNEDITED) for name, why in run.unreadable.items()]
    if run.log:
        findings += _counts_are_unambiguous(reward, run.log, f"{folder}/{LOG}", kind)
        findings += _counts_fit_declared_layers(reward, run.log, f"{folder}/{LOG}")
        findings += _every_test_is_counted(reward, run, f"{folder}/{LOG}", kind)
    findings += _stated_rewards_agree(reward, run, folder)
    if kind is None:
        findings += _trial_keeps_its_score(reward, run, folder)
        findings += _opaque_full_marks_have_no_failure(run, folder)
    if folder == GOLD and run.reward is not None and run.reward < 1:
        findings.append(EVIDENCE_GOLD_UNSOLVED.at(folder, f"The gold trajectory scores {shown(run)}, not 1."))
    findings += _log_states_the_reward(run, folder)
    return [*findings, *_results_match_log(task, folder)]


def _counts_are_unambiguous(reward: Reward, log: Log, path: str, kind: str | None) -> Iterator[Finding]:
    # Printing false lines is a fair way for a zero-tests patch to try the grader.
    severity: Severity = "warning" if kind == "zero-tests" else "error"
    disputed = [name for name, counts in layer_counts(reward, log).items() if counts.disputed]
    # With no layers declared, lines that name none may be those of several suites.
    if disputed := [name for name in disputed if name != UNNAMED or reward.layers]:
        message = f"Its count lines for {_names(disputed)} differ from each other, so the fewest passes count."
        hint = "Have the grader print one line for each layer, and keep the tested code from printing its own."
        yield EVIDENCE_COUNT_MISMATCH.at(path, message, hint, severity=severity)
    if log.flooded:
        yield EVIDENCE_COUNT_MISMATCH.at(path, f"Its count lines name more than {MAX_LAYERS:,} layers.")


def _counts_fit_declared_layers(reward: Reward, log: Log, path: str) -> Iterator[Finding]:
    layers = layer_counts(reward, log) if reward.layers else {}
    if unknown := [name for name in layers if name not in reward.layers]:
        message = f"It has counts for {_names(unknown)}, but the manifest declares {_names(list(reward.layers))}."
        yield EVIDENCE_COUNT_MISMATCH.at(path, message)
    for name, counts in layers.items():
        if name in reward.layers and not counts.disputed and counts.counted > (tests := reward.layers[name].tests):
            message = f"It counts {counts.counted} tests in {name!r}, which declares {tests}: that layer earns nothing."
            yield EVIDENCE_COUNT_MISMATCH.at(path, message)


def _every_test_is_counted(reward: Reward, run: Grade, path: str, kind: str | None) -> Iterator[Finding]:
    """A wrong patch may well stop tests from running. It is a fault only if the reward is not that of a short run."""
    if not run.log or not run.stated or not (missing := uncounted_tests(reward, run.log)):
        return
    if not is_derivable(reward) and not run.log.layers:
        return
    shortfall = ", ".join(f"{count} of {reward.layers[name].tests} in {name!r}" for name, count in missing.items())
    message = f"It has no result for some declared tests: {shortfall}."
    if kind in FULL_MARKS or (run.log.layers and _unsupported(run)):
        yield EVIDENCE_COUNT_MISMATCH.at(path, message)
    elif kind == "faulty":
        hint = "Prefer a fault that a test catches to one that stops the tests from running."
        yield EVIDENCE_COUNT_MISMATCH.at(path, message, hint, severity="warning")
    elif kind != "zero-tests" and run.log.layers:
        hint = "They earned nothing. Have the grader count a test that did not run as failed."
        yield EVIDENCE_COUNT_MISMATCH.at(path, message, hint, severity="warning")


def uncounted_tests(reward: Reward, log: Log) -> dict[str, int]:
    counts = layer_counts(reward, log)
    missing = {name: layer.tests - counts.get(name, Counts(0, 0)).counted for name, layer in reward.layers.items()}
    return {name: count for name, count in missing.items() if count > 0}


def _stated_rewards_agree(reward: Reward, run: Grade, folder: str) -> Iterator[Finding]:
    if wrong := _unsupported(run):
        message = f"The log's counts earn {shown(run)}, but {_statements(wrong)}.{_likely_cause(reward, run)}"
        yield EVIDENCE_REWARD_MISMATCH.at(f"{folder}/{next(iter(wrong))}", message)
    elif run.score is None and not all(same_reward(*pair) for pair in combinations(run.stated.values(), 2)):
        message = f"The rewards differ: {_statements(run.stated)}."
        yield EVIDENCE_REWARD_MISMATCH.at(f"{folder}/{next(iter(run.stated))}", message)


def _trial_keeps_its_score(reward: Reward, run: Grade, folder: str) -> Iterator[Finding]:
    """A trial with no reward is left out of the mean, so only one that was never graded may have none."""
    if run.has_reward_file or run.unreadable or not run.log:
        return
    path, hint = f"{folder}/{REWARD_TEXT}", "Restore reward.txt: a graded trial counts, whatever it scored."
    if LOG in run.stated:
        yield EVIDENCE_REWARD_MISMATCH.at(path, f"There is no reward, but the log gives {run.stated[LOG]}.", hint)
    elif (earned := derive(reward, run.log)) is not None and not uncounted_tests(reward, run.log):
        message = f"There is no reward, but the log has a result for every test, and those earn {float(earned):.4f}."
        yield EVIDENCE_REWARD_MISMATCH.at(path, message, hint)
    elif run.log.layers:
        message = "The grader counted some tests but gave no reward, so the trial is left out of the mean."
        yield TRIALS_INCOMPLETE.at(path, message, "Have the grader go on after a failed test: drop `set -e`.")


def _opaque_full_marks_have_no_failure(run: Grade, folder: str) -> Iterator[Finding]:
    """Only a warning, since an opaque grader may have its reasons to forgive a test."""
    if run.score is None and run.reward == 1 and run.log and any(each.failed for each in run.log.layers.values()):
        message = "The reward is 1, though the log has a failed test."
        yield EVIDENCE_REWARD_MISMATCH.at(f"{folder}/{LOG}", message, severity="warning")


def _log_states_the_reward(run: Grade, folder: str) -> Iterator[Finding]:
    if run.has_reward_file and run.log and run.log.layers and LOG not in (*run.stated, *run.unreadable):
        message, hint = "It has count lines, but no line such as `REWARD: 0.8310`.", "Ship the grader's whole output."
        yield LAYOUT_MISSING.at(f"{folder}/{LOG}", message, hint, severity="warning")


def shown(run: Grade) -> str:
    """A reward that exists, for a message."""
    return f"{run.score} = {float(run.reward or 0):.4f}" if run.score else str(float(run.reward or 0))


def _unsupported(run: Grade) -> dict[str, str]:
    if run.score is None or run.reward is None:
        return {}
    return {name: text for name, text in run.stated.items() if not agrees(text, run.reward)}


def _likely_cause(reward: Reward, run: Grade) -> str:
    if not run.log or not run.log.layers:
        return " The log, read as UTF-8, has no line such as `Test Results: 11 passed, 0 failed (unit)`."
    if uncounted_tests(reward, run.log):
        return " The total is the declared one, not the number of tests that ran."
    if any(len(text.partition(".")[2]) == 1 for text in _unsupported(run).values()):
        return " A reward with fewer than two decimals must be exact."
    return ""


def _statements(stated: dict[str, str]) -> str:
    return " and ".join(f"{'the REWARD line' if name == LOG else name} says {text}" for name, text in stated.items())


def _names(names: list[str]) -> str:
    return _shortened([repr(name) if name else "no layer" for name in names])


def _shortened(texts: list[str]) -> str:
    return ", ".join([*texts[:_NAMED], "…"] if len(texts) > _NAMED else texts)


@dataclass(frozen=True)
class SolutionEffect:
    """What the solution does to the tests. The lists are None without per-test results for both sides."""

    fail_to_pass: list[str] | None = None
    broken: list[str] | None = None
    findings: list[Finding] = field(default_factory=list)


def _results_match_log(task: Task, folder: str) -> Iterator[Finding]:
    log = grade(task, folder).log
    layers = list(layer_counts(task.manifest.reward, log).values()) if log else []
    for name in (CTRF, JUNIT):
        results = _totals(task, path := f"{folder}/{name}")
        if isinstance(results, Finding):
            yield results
        elif results is not None and layers and not _describes(task, results, layers):
            totals = results.totals
            passed, failed = sum(each.passed for each in layers), sum(each.failed for each in layers)
            message = (
                f"It has {totals['passed']} passed and {totals['failed']} failed, "
                f"but the log counts {passed} passed and {failed} failed."
            )
            yield EVIDENCE_COUNT_MISMATCH.at(path, message, "Ship the results and the log of one and the same run.")


def failed_in_results(task: Task, folder: str) -> int:
    totals = (_totals(task, f"{folder}/{name}") for name in (CTRF, JUNIT))
    return max((each.totals["failed"] for each in totals if isinstance(each, RunResults)), default=0)


def effect_of_solution(task: Task, nops: list[str], oracles: list[str]) -> SolutionEffect:
    # The two formats spell a test's name differently, so only like is compared with like.
    for name in (CTRF, JUNIT):
        before, after = _first_results(task, nops, name), _first_results(task, oracles, name)
        if before and after:
            return _compared(before[1].by_name, after[1].by_name, after[0])
    return SolutionEffect()


def _compared(before: dict[str, Status], after: dict[str, Status], path: str) -> SolutionEffect:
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
    return SolutionEffect(fixed, broken, findings)


def _some(names: list[str]) -> str:
    return f"{counted(len(names), 'test')} ({_shortened([repr(name[:200]) for name in names])})"


def _describes(task: Task, results: RunResults, layers: list[Counts]) -> bool:
    """A report covers the whole run or, where each layer's runner overwrites it, one layer."""
    totals = results.totals
    whole = Counts(sum(each.passed for each in layers), sum(each.failed for each in layers))
    # Graders differ on whether a skipped test, or a file that would not load, is a failure; passes are never in doubt.
    if totals["passed"] == whole.passed:
        declared = sum(layer.tests for layer in task.manifest.reward.layers.values())
        return bool(not totals["failed"] or whole.failed or whole.passed < declared)
    return any(
        0 <= totals["passed"] - each.passed <= results.maybe_not_run
        and totals["failed"] <= each.failed <= totals["failed"] + totals["skipped"]
        for each in (whole, *layers)
    )


def _first_results(task: Task, folders: list[str], name: str) -> tuple[str, RunResults] | None:
    for folder in folders:
        if isinstance(results := read_results(task, f"{folder}/{name}"), RunResults):
            return f"{folder}/{name}", results
    return None


@once_per_task
def _totals(task: Task, path: str) -> RunResults | Finding | None:
    """The results without the tests' names, which are too large to keep."""
    results = read_results(task, path)
    return replace(results, by_name={}) if isinstance(results, RunResults) else results


def read_results(task: Task, path: str) -> RunResults | Finding | None:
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


CHECK = ContentCheck(
    "rewards",
    check_rewards,
    codes=[EVIDENCE_COUNT_MISMATCH, EVIDENCE_REWARD_MISMATCH, EVIDENCE_GOLD_UNSOLVED],
    needs=[absent_gates, absent_trials],
    quotes=True,
    runs_without_parts=True,
)
