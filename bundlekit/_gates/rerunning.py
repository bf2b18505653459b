"""Running one verified task's gates again, and comparing the results with its evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from bundlekit._findings.codes.replay import REPLAY_MISMATCH, REPLAY_NOT_RUN
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._gates.compare import differences
from bundlekit._gates.gate import execute, require_runnable
from bundlekit._gates.obstacles import not_run, obstacle, out_of_time, run_check
from bundlekit._gates.process import LOG_LIMIT
from bundlekit._gates.runner import Runner
from bundlekit._gates.scratch import CannotRun
from bundlekit._integrity.envelope import Trust
from bundlekit._policy.severities import WAIVED, waivers
from bundlekit._report.report import Check, Report, revised
from bundlekit._task.evidence.run_record import LOG
from bundlekit._task.manifest import TASK_FORMAT
from bundlekit._task.task import EVIDENCE, Task
from bundlekit._task.task_manifest import parse_task_manifest
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted
from bundlekit._verify.terms import policy_of
from bundlekit._verify.verified import Verified

UNVERIFIED = Check("replay", "skipped", "nothing runs until it verifies, whole, with a trusted key")


@dataclass(frozen=True)
class Rerun:
    check: Check
    findings: list[Finding]
    caveat: str = "nothing was run"


def rerun(result: Verified, limits: Limits, new_runner: Callable[[], Runner], progress: Progress | None) -> Rerun:
    """`result` has passed."""
    contents, snapshot = result.contents, result.snapshot
    assert contents and snapshot
    try:
        if contents.manifest.format != TASK_FORMAT:
            raise CannotRun(f"The format {contents.manifest.format} has no gates.", "Use `bundlekit verify`.")
        if snapshot.absent:
            raise CannotRun(f"The withheld part {snapshot.absent[0]} is not at hand.", "Give it with --with.")
        task = Task(snapshot, parse_task_manifest(contents.fields), limits)
        if not task.manifest.gates:
            raise CannotRun("The task declares no gates.", "Ask the vendor to run `bundlekit record`.")
        require_runnable(task)
    except CannotRun as reason:
        return Rerun(Check("replay", "skipped", reason.args[0]), [not_run("", reason)])
    runner = new_runner()
    findings, total = list(_rerun(task, runner, progress)), len(task.manifest.gates)
    detail = f"{total - len(findings)} of {counted(total, 'gate')} gave the same results again, {runner.setting}"
    return Rerun(run_check("replay", findings, detail), findings, "on the host's toolchain")


def regraded(outcome: Rerun, trust: Trust) -> Rerun:
    """With the severities of the buyer's policy."""
    if not (policy := policy_of(trust)):
        return outcome
    findings = policy.regraded(outcome.findings)
    if waived := waivers(findings):
        detail = f"{counted(waived, 'gate')} gave other results, which the policy waives"
        return Rerun(run_check("replay", findings, detail), findings, f"{outcome.caveat}, {WAIVED}")
    return Rerun(outcome.check, findings, outcome.caveat)


def with_replay(report: Report, outcome: Rerun) -> Report:
    checks = [*(each for each in report.checks if each.name != outcome.check.name), outcome.check]
    # The evidence's figures would read as the rerun's.
    derived = report.derived if outcome.check.status == "pass" else None
    qualified = msgspec.structs.replace(report, headline=f"{report.headline}, {outcome.caveat}", derived=derived)
    return revised(qualified, checks, [*report.findings, *outcome.findings])


def _rerun(task: Task, runner: Runner, progress: Progress | None) -> Iterator[Finding]:
    """At most one finding for each gate."""
    host_suffices = False
    for name, kind in sorted(task.manifest.gates.items(), key=lambda gate: gate[1] != "oracle"):
        if progress:
            progress(f"Running {name}", 0, None)
        if finding := _rerun_gate(task, name, kind, runner, host_suffices=host_suffices):
            yield finding
        # Once the oracle has scored in full here, a log's complaints about the host excuse no difference.
        host_suffices |= kind == "oracle" and not finding


def _rerun_gate(task: Task, name: str, kind: str, runner: Runner, *, host_suffices: bool) -> Finding | None:
    folder = f"{EVIDENCE}/{name}"
    try:
        run = execute(task, name, kind, runner)
    except CannotRun as reason:
        return not_run(folder, reason)
    except Refusal as refusal:
        return refusal.finding
    if run.timed_out:
        return out_of_time(task, run, runner)
    found = list(differences(task, run.as_task, folder))
    # A run that scores nothing for want of a tool agrees with a recorded 0 by chance alone.
    if not host_suffices and (found or not run.grade.reward):
        if lack := obstacle(run, runner, _recorded_log(task, folder)):
            return lack
        if found and run.failed_scripts:
            hint = "Put its tools on PATH and, if it downloads anything, give --network."
            return REPLAY_NOT_RUN.at(folder, f"{run.failed_scripts[0]} ended with an error on this host.", hint)
    return REPLAY_MISMATCH.at(folder, " ".join(found[:4])) if found else None


def _recorded_log(task: Task, folder: str) -> bytes:
    if not task.snapshot.is_file(f"{folder}/{LOG}"):
        return b""
    with task.snapshot.open(f"{folder}/{LOG}") as log:
        return log.read(LOG_LIMIT)
