"""Judging the evidence that `record` has written, and bringing the generated documents up to date."""

import os
from collections.abc import Iterable

import msgspec

from bundlekit._audit.evidence.binding import check_binding
from bundlekit._audit.evidence.gates import check_gates
from bundlekit._audit.evidence.rewards import check_rewards
from bundlekit._audit.trials.check import check_trials
from bundlekit._findings.codes.task import LAYOUT_MISSING
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, encodable
from bundlekit._gates.obstacles import run_check
from bundlekit._gates.recording import Job, Recording, task_of, write_into
from bundlekit._gates.runner import Runner
from bundlekit._report.report import Check, Report, conclude, judged
from bundlekit._report.sections.derived import Derived, RunResult
from bundlekit._task import generated
from bundlekit._task.task import EVIDENCE, Task
from bundlekit._util.units import counted

_JUDGES = {"rewards": check_rewards, "gates": check_gates, "binding": check_binding}
_JUDGED = {
    "rewards": "the logs and reward files of {} agree",
    "gates": "{} scored as declared",
    "binding": "{} bound to these bytes",
}


def read_back(job: Job, recording: Recording, runner: Runner) -> Report:
    """Read back what was written, as a buyer will."""
    root, repeat = job.root, job.repeat
    folders = tuple(f"{EVIDENCE}/{name}/" for name in recording.gates)
    findings = list(recording.findings)
    times = f", {repeat} times each," * (repeat > 1)
    detail = f"{counted(len(folders), 'gate')} run{times} {runner.setting}"
    checks = [run_check("record", findings, detail)]
    with job.loading() as loaded:
        task = task_of(loaded, job.limits)
        outcomes = {name: judge(task) for name, judge in _JUDGES.items()}
        for name, outcome in outcomes.items() if folders else ():
            own = [each for each in outcome.findings if _concerns(each, folders)]
            check = judged(name, own, _JUDGED[name].format(counted(len(folders), "gate")))
            idle = outcome.skipped and check.status == "pass"
            checks.append(Check(name, "skipped", outcome.detail) if idle else check)
            findings += own
        findings += _left_out(task, recording)
        derived = outcomes["gates"].derived
        documents = _documents(task, derived, runner, findings) if folders else {}
    write_into(root, documents)
    paths = [path for path, content in (recording.files | documents).items() if content is not None]
    written = dict.fromkeys(encodable(os.path.join(root, *path.split("/")[:2])) for path in paths)
    caveat = "on the host's toolchain" if folders else "nothing was run"
    # Writing the documents has changed the bundle's id.
    info = msgspec.structs.replace(loaded.info, id=None)
    return conclude("record", info, checks, findings, caveat=caveat, derived=derived, written=list(written))


def _left_out(task: Task, recording: Recording) -> Iterable[Finding]:
    for path, content in recording.files.items():
        if content is not None and not task.snapshot.is_file(path):
            message = "It was written, but the manifest's `exclude` leaves it out of the bundle."
            yield LAYOUT_MISSING.at(path, message, "Narrow the pattern that matches it.")


def _concerns(finding: Finding, folders: tuple[str, ...]) -> bool:
    """Whether it is about a gate that was just run, or is an error in what they all depend on."""
    if finding.path.startswith((f"{EVIDENCE}/", "trajectories")):
        return f"{finding.path}/".startswith(folders)
    return finding.severity == "error" and finding.code != "gate.not-evidenced"


def _runs(task: Task) -> list[RunResult] | None:
    """Trials that cannot be read are for `lint` to report."""
    try:
        return check_trials(task).derived.runs
    except Refusal:
        return None


def _documents(task: Task, derived: Derived, runner: Runner, findings: list[Finding]) -> dict[str, bytes]:
    sections = {
        generated.QC_REPORT: generated.tables(task, msgspec.structs.replace(derived, runs=_runs(task))),
        generated.REPRODUCTION_KIT: generated.commands(task, network=bool(runner.sandbox and runner.network)),
    }
    documents = {}
    for name, section in sections.items():
        old = task.snapshot.read(name) if task.snapshot.is_file(name) else None
        try:
            # A link, or a file that the manifest excludes, is not ours to replace.
            if (old is not None or not os.path.lexists(runner.source / name)) and (
                new := generated.with_section(name, old, section)
            ) != old:
                documents[name] = new
        except Refusal as refusal:
            findings.append(refusal.finding)
    return documents
