"""Does each run's log support its reward?"""

from collections.abc import Iterator
from itertools import combinations

from bundlekit._audit.evidence.per_test import results_match_log
from bundlekit._audit.outcome import Outcome
from bundlekit._findings.content_codes import (
    EVIDENCE_COUNT_MISMATCH,
    EVIDENCE_GOLD_UNSOLVED,
    EVIDENCE_REWARD_MISMATCH,
    LAYOUT_INVALID,
    LAYOUT_MISSING,
    TRIALS_INCOMPLETE,
)
from bundlekit._findings.findings import Finding, Severity
from bundlekit._task.evidence.grading import (
    REWARD_TEXT,
    Grade,
    agrees,
    derive,
    grade,
    is_derivable,
    layer_counts,
    same_reward,
    trial_folders,
)
from bundlekit._task.evidence.logs import MAX_LAYERS, UNNAMED, Counts, Log
from bundlekit._task.evidence.run_record import LOG
from bundlekit._task.task import GOLD, Task, once_per_task
from bundlekit._task.task_manifest import Reward
from bundlekit._util.units import counted

FULL_MARKS = ("oracle", "conforming", "cold-cache")
"""The kinds of gate that must score 1."""

_UNEDITED = "Ship the file as the grader wrote it."
_NAMED = 3


def check_rewards(task: Task) -> Outcome:
    folders = [*gate_kinds(task), *trial_folders(task)]
    findings = [finding for folder in folders for finding in reward_findings(task, folder)]
    graded = [run for folder in folders if (run := grade(task, folder)).reward is not None]
    if not graded:
        return Outcome(findings, "no gate or trial has a reward", skipped=True, caveat="no rewards")
    if not is_derivable(task.manifest.reward):
        compared = sum(len(run.stated) > 1 for run in graded)
        detail = (
            f"the reward is opaque, so none was derived ({compared:,} of {len(graded):,} cross-checked): "
            "declare its kind and layers in the manifest"
        )
        return Outcome(findings, detail, skipped=True, caveat="opaque reward")
    derived = sum(run.score is not None for run in graded)
    detail = f"{counted(derived, 'reward')} derived from the logs"
    if derived < len(graded):
        detail += f"; {len(graded) - derived:,} had no log"
        return Outcome(findings, detail, skipped=not derived, caveat="rewards without logs")
    return Outcome(findings, detail)


@once_per_task
def gate_kinds(task: Task) -> dict[str, str]:
    return task.gate_folders()


@once_per_task
def reward_findings(task: Task, folder: str) -> list[Finding]:
    run, reward, kind = grade(task, folder), task.manifest.reward, gate_kinds(task).get(folder)
    findings = [LAYOUT_INVALID.at(f"{folder}/{name}", f"{why}.", _UNEDITED) for name, why in run.unreadable.items()]
    if run.log:
        findings += counts_are_unambiguous(reward, run.log, f"{folder}/{LOG}", kind)
        findings += counts_fit_declared_layers(reward, run.log, f"{folder}/{LOG}")
        findings += every_test_is_counted(reward, run, f"{folder}/{LOG}", kind)
    findings += stated_rewards_agree(reward, run, folder)
    if kind is None:
        findings += trial_keeps_its_score(reward, run, folder)
        findings += opaque_full_marks_have_no_failure(run, folder)
    if folder == GOLD and run.reward is not None and run.reward < 1:
        findings.append(EVIDENCE_GOLD_UNSOLVED.at(folder, f"The gold trajectory scores {shown(run)}, not 1."))
    findings += log_states_the_reward(run, folder)
    return [*findings, *results_match_log(task, folder)]


def counts_are_unambiguous(reward: Reward, log: Log, path: str, kind: str | None) -> Iterator[Finding]:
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


def counts_fit_declared_layers(reward: Reward, log: Log, path: str) -> Iterator[Finding]:
    layers = layer_counts(reward, log) if reward.layers else {}
    if unknown := [name for name in layers if name not in reward.layers]:
        message = f"It has counts for {_names(unknown)}, but the manifest declares {_names(list(reward.layers))}."
        yield EVIDENCE_COUNT_MISMATCH.at(path, message)
    for name, counts in layers.items():
        if name in reward.layers and not counts.disputed and counts.counted > (tests := reward.layers[name].tests):
            message = f"It counts {counts.counted} tests in {name!r}, which declares {tests}: that layer earns nothing."
            yield EVIDENCE_COUNT_MISMATCH.at(path, message)


def every_test_is_counted(reward: Reward, run: Grade, path: str, kind: str | None) -> Iterator[Finding]:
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


def stated_rewards_agree(reward: Reward, run: Grade, folder: str) -> Iterator[Finding]:
    if wrong := _unsupported(run):
        message = f"The log's counts earn {shown(run)}, but {_statements(wrong)}.{_likely_cause(reward, run)}"
        yield EVIDENCE_REWARD_MISMATCH.at(f"{folder}/{next(iter(wrong))}", message)
    elif run.score is None and not all(same_reward(*pair) for pair in combinations(run.stated.values(), 2)):
        message = f"The rewards differ: {_statements(run.stated)}."
        yield EVIDENCE_REWARD_MISMATCH.at(f"{folder}/{next(iter(run.stated))}", message)


def trial_keeps_its_score(reward: Reward, run: Grade, folder: str) -> Iterator[Finding]:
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


def opaque_full_marks_have_no_failure(run: Grade, folder: str) -> Iterator[Finding]:
    """Only a warning, since an opaque grader may have its reasons to forgive a test."""
    if run.score is None and run.reward == 1 and run.log and any(each.failed for each in run.log.layers.values()):
        message = "The reward is 1, though the log has a failed test."
        yield EVIDENCE_REWARD_MISMATCH.at(f"{folder}/{LOG}", message, severity="warning")


def log_states_the_reward(run: Grade, folder: str) -> Iterator[Finding]:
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
    return ", ".join(repr(name) if name else "no layer" for name in names[:_NAMED]) + ", …" * (len(names) > _NAMED)
