"""The `gates` check: the grader gives full reward to correct solutions, and less to the others."""

from collections.abc import Iterator
from fractions import Fraction
from typing import get_args

from bundlekit._audit.binding import gate_bindings
from bundlekit._audit.check import Caveat, CheckResult, ContentCheck, absent_gates
from bundlekit._audit.rewards import (
    FULL_MARKS,
    effect_of_solution,
    failed_in_results,
    gate_kinds,
    reward_findings,
    shown,
    uncounted_tests,
)
from bundlekit._findings.content_codes import GATE_FAILED, GATE_HIGH_FLOOR, GATE_NOT_EVIDENCED
from bundlekit._findings.findings import Finding, has_error
from bundlekit._report.sections import Derived, GateResult, Rate
from bundlekit._task.grading import Grade, Log, agrees, derive, grade, layer_counts, number, total_weight, weight_of
from bundlekit._task.manifest import GateKind, Reward
from bundlekit._task.run_record import LOG
from bundlekit._task.solution import variant_changes_something
from bundlekit._task.task import EVIDENCE, Task
from bundlekit._util.units import counted

_HIGH_FLOOR = Fraction(1, 2)
_SUBMISSION = {
    "oracle": "The canonical solution",
    "nop": "The repo with no edits",
    "conforming": "This correct variant",
    "faulty": "This faulty variant",
    "zero-tests": "This patch, which crashes the runner,",
    "cold-cache": "The canonical solution, with empty caches,",
}
_SHOWS = {
    "oracle": "the canonical solution scores 1",
    "nop": "making no edits scores below 1",
    "conforming": "another correct solution scores 1",
    "faulty": "a wrong solution scores below 1",
    "zero-tests": "crashing the runner earns nothing",
    "cold-cache": "the canonical solution scores 1 with empty caches",
}


def check_gates(task: Task) -> CheckResult:
    kinds = gate_kinds(task)
    if not kinds and any(task.snapshot.lacks(f"{EVIDENCE}/{name}") for name in task.manifest.gates):
        return CheckResult(list(_every_kind_is_declared(task)), skipped=True)
    if not kinds:
        finding = GATE_NOT_EVIDENCED.at(EVIDENCE, "There are no gates, so nothing shows that the grader works.")
        detail = "there are no gates: declare them in the manifest, then run `bundlekit record`"
        return CheckResult([finding], detail, skipped=True, caveats=[Caveat("no gates", is_about_missing_files=True)])
    verdicts = {folder: list(gate_scores_as_declared(task, folder, kind)) for folder, kind in kinds.items()}
    results = {folder: _result(task, folder, kind, verdicts[folder]) for folder, kind in kinds.items()}
    folders = {kind: [folder for folder in kinds if kinds[folder] == kind] for kind in get_args(GateKind)}
    effect = effect_of_solution(task, folders["nop"], folders["oracle"])
    # Where another check has refused a gate's evidence, that evidence says nothing about the grader.
    judged = {folder: each for folder, each in results.items() if each.passed or has_error(verdicts[folder])}
    conforming, faulty = (_outcomes(task, folders[kind], judged) for kind in ("conforming", "faulty"))
    derived = Derived(
        gates=list(results.values()),
        floor=max(_rewards(results, folders["nop"]), default=None),
        oracle=min(_rewards(results, folders["oracle"]), default=None),
        lightest_layer=lightest_layer(task.manifest.reward),
        false_failures=Rate(conforming.count(False), len(conforming)) if conforming else None,
        faults_detected=Rate(faulty.count(True), len(faulty)) if faulty else None,
        fail_to_pass=effect.fail_to_pass,
        broken_by_solution=effect.broken,
    )
    findings = [finding for each in verdicts.values() for finding in each]
    findings += [*effect.findings, *_every_kind_is_declared(task)]
    detail = f"{sum(each.passed for each in results.values()):,} of {counted(len(kinds), 'gate')} as declared"
    if unjudged := len(judged) < len(kinds):
        detail += "; the evidence of the others does not hold"
    absent = " or ".join(kind for kind in ("oracle", "nop") if not folders[kind])
    caveats = [Caveat(f"no {absent} gate", is_about_missing_files=True)] if absent else []
    return CheckResult(findings, detail, caveats=caveats, derived=derived, partial=unjudged)


def gate_scores_as_declared(task: Task, folder: str, kind: str) -> Iterator[Finding]:
    run = grade(task, folder)
    if run.reward is None or not run.has_reward_file:
        hint = "Have the grader write a reward whatever the tests do (`set -e` stops it early), then record again."
        yield GATE_FAILED.at(folder, "The run has no reward that can be read, which is not the same as 0.", hint)
    elif run.log is None:
        yield GATE_FAILED.at(folder, f"There is no {LOG}, so nothing supports the reward.", "Run `bundlekit record`.")
    elif kind in FULL_MARKS:
        yield from _correct_solution_scores_one(run, run.log, failed_in_results(task, folder), folder, kind)
    elif run.reward >= 1:
        yield GATE_FAILED.at(folder, f"{_SUBMISSION[kind]} scores {shown(run)}, but must score below 1.")
    elif kind == "zero-tests":
        yield from _crash_earns_nothing(task.manifest.reward, run, run.log, folder)
    elif kind == "nop" and run.reward > _HIGH_FLOOR:
        yield GATE_HIGH_FLOOR.at(folder, f"{_SUBMISSION[kind]} scores {shown(run)}, which leaves little to learn.")


def _correct_solution_scores_one(run: Grade, log: Log, failures: int, folder: str, kind: str) -> Iterator[Finding]:
    named = sum(counts.failed for name, counts in log.layers.items() if name)
    failed = max(failures, named, *(counts.failed for counts in log.layers.values()))
    if run.reward is not None and run.reward < 1:
        yield GATE_FAILED.at(folder, f"{_SUBMISSION[kind]} scores {shown(run)}, but must score 1.")
    elif failed:
        yield GATE_FAILED.at(folder, f"{_SUBMISSION[kind]} is given 1, but fails {counted(failed, 'test')}.")


def _crash_earns_nothing(reward: Reward, run: Grade, log: Log, folder: str) -> Iterator[Finding]:
    passes = [counts.passed for counts in layer_counts(reward, log).values()]
    # What an opaque grader pays for a pass is unknown, so only a run with none has a ceiling.
    ceiling = earned if (earned := derive(reward, log)) is not None else Fraction(any(passes))
    if paid := [text for text in run.stated.values() if (number(text) or 0) > ceiling and not agrees(text, ceiling)]:
        message = f"{_SUBMISSION['zero-tests']} is given {paid[0]}, though tests with no result must earn nothing."
        yield GATE_FAILED.at(folder, message, "Have the grader divide by the declared total, not by the tests it saw.")
    elif passes and all(passes) and reward.layers and not uncounted_tests(reward, log):
        hint = "Use a change.patch that stops the runner before it reports, or declare this gate `faulty`."
        yield GATE_NOT_EVIDENCED.at(folder, "Every test has a result, so this patch did not crash the runner.", hint)


def _every_kind_is_declared(task: Task) -> Iterator[Finding]:
    for kind, promise in _SHOWS.items():
        if kind not in task.manifest.gates.values():
            yield GATE_NOT_EVIDENCED.at(EVIDENCE, f"There is no {kind} gate, so nothing shows that {promise}.")


def lightest_layer(reward: Reward) -> tuple[str, float] | None:
    """The layer whose tests weigh least, and the reward for passing it alone. Of equals, the one that earns most."""
    if reward.kind != "weighted" or len(reward.layers) < 2:
        return None
    name, layer = min(reward.layers.items(), key=lambda item: (item[1].weight, -item[1].tests))
    return name, float(layer.tests * weight_of(layer) / total_weight(reward))


def _result(task: Task, folder: str, kind: str, verdict: list[Finding]) -> GateResult:
    run, binding = grade(task, folder), gate_bindings(task)[folder]
    return GateResult(
        name=folder.rpartition("/")[2],
        kind=kind,
        reward=None if run.reward is None else float(run.reward),
        score=run.score,
        passed=not has_error(verdict + reward_findings(task, folder) + binding.findings),
        bound=binding.bound,
        repeats=len(binding.record.repeats) if binding.record else 1,
        ran_on=binding.record.ran_on if binding.record else None,
    )


def _rewards(results: dict[str, GateResult], folders: list[str]) -> list[float]:
    return [reward for folder in folders if (reward := results[folder].reward) is not None]


def _outcomes(task: Task, folders: list[str], results: dict[str, GateResult]) -> list[bool]:
    """Whether each variant passed. One that changes nothing proves nothing, and one sent twice counts once."""
    return [
        results[folder].passed for folder in folders if folder in results and variant_changes_something(task, folder)
    ]


CHECK = ContentCheck(
    "gates",
    check_gates,
    codes=[GATE_FAILED, GATE_HIGH_FLOOR, GATE_NOT_EVIDENCED],
    needs=[absent_gates],
    quotes=True,
    runs_without_parts=True,
)
