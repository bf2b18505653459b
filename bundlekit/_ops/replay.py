from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from bundlekit._bundle.received import Request
from bundlekit._core.arguments import StrPath, existing, one_or_many
from bundlekit._core.codes.replay import REPLAY_MISMATCH, REPLAY_NOT_RUN
from bundlekit._core.errors import Refusal, explaining_os_errors
from bundlekit._core.findings import Finding
from bundlekit._core.limits import Limits
from bundlekit._core.progress import Progress
from bundlekit._core.report import Check, Report, revised
from bundlekit._core.units import counted
from bundlekit._layout.manifest import TASK_FORMAT
from bundlekit._layout.run_record import LOG
from bundlekit._layout.task import EVIDENCE, Task
from bundlekit._layout.task_manifest import parse_task_manifest
from bundlekit._ops.attesting import attester
from bundlekit._ops.keyfiles import Passphrase, TrustFiles, read_trust
from bundlekit._ops.verified import verified
from bundlekit._sandbox.compare import differences
from bundlekit._sandbox.gate import execute, require_runnable
from bundlekit._sandbox.obstacles import not_run, obstacle, out_of_time, run_check
from bundlekit._sandbox.process import LOG_LIMIT
from bundlekit._sandbox.runner import Runner, check_timeout, host_runner
from bundlekit._sandbox.scratch import CannotRun


@explaining_os_errors()
def replay(
    path: StrPath,
    *,
    trust: TrustFiles = None,
    sandbox: bool = True,
    network: bool = False,
    timeout: float | None = None,
    attest: StrPath | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Verify a bundle, run its gates again with the host's toolchain, and compare the results with its evidence.

    Nothing runs unless it verifies with a key in `trust`. Then the task's code does: under bubblewrap, unless
    `sandbox` is false, and for at most `timeout` seconds a gate. What cannot be run makes the verdict `incomplete`.
    `attest` names a file for the report, signed with `key`.
    """
    source, request = existing(path), Request(limits=limits or Limits(), progress=progress)
    check_timeout(timeout)
    signer = attester(attest, key, passphrase, [source, *one_or_many(trust)])
    report = _replay(
        source, trust, request, partial(host_runner, source, sandbox=sandbox, network=network, timeout=timeout)
    )
    return signer.signed(report, [report.bundle])


def _replay(source: Path, trust: TrustFiles, request: Request, new_runner: Callable[[], Runner]) -> Report:
    with verified("replay", source, read_trust(trust), request) as result:
        report, contents = result.report, result.contents
        if not (report and report.signers and contents and result.snapshot):
            return _with_replay(report, Check("replay", "skipped", "nothing runs until it verifies with a trusted key"))
        try:
            if contents.manifest.format != TASK_FORMAT:
                raise CannotRun(f"The format {contents.manifest.format} has no gates.", "Use `bundlekit verify`.")
            task = Task(result.snapshot, parse_task_manifest(contents.fields), request.limits)
            if not task.manifest.gates:
                raise CannotRun("The task declares no gates.", "Ask the vendor to run `bundlekit record`.")
            require_runnable(task)
        except CannotRun as reason:
            return _with_replay(report, Check("replay", "skipped", reason.args[0]), not_run("", reason))
        runner = new_runner()
        findings = list(_rerun(task, runner, request.progress))
    total = len(task.manifest.gates)
    detail = f"{total - len(findings)} of {counted(total, 'gate')} gave the same results again, {runner.setting}"
    return _with_replay(report, run_check("replay", findings, detail), *findings, caveat="on the host's toolchain")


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


def _with_replay(report: Report, check: Check, *findings: Finding, caveat: str = "nothing was run") -> Report:
    checks = [*(each for each in report.checks if each.name != check.name), check]
    # The evidence's figures would read as the rerun's.
    derived = report.derived if check.status == "pass" else None
    qualified = msgspec.structs.replace(report, headline=f"{report.headline}, {caveat}", derived=derived)
    return revised(qualified, checks, [*report.findings, *findings])
