"""Telling a run that this host could not do from one that went badly."""

import re
from itertools import islice

from bundlekit._findings.codes.replay import REPLAY_NOT_RUN
from bundlekit._findings.findings import Finding, has_error
from bundlekit._gates.gate import Execution
from bundlekit._gates.runner import Runner
from bundlekit._gates.scratch import CannotRun
from bundlekit._report.report import Check, judged
from bundlekit._task.evidence.run_record import LOG
from bundlekit._task.task import Task

_TOOLS = "Put what the task's Dockerfile installs on PATH, and try again."
_NO_PROGRAM = rb"command not found|: \d+: \S{1,100}: not found|env: .{1,100}: No such file|exec: .{1,100}: not found"
_SIGNS = {
    _NO_PROGRAM: _TOOLS,
    # A dotted or relative name is missing from a package that is there, which is the task's own doing.
    rb"No module named '?\w{1,100}(?![\w.])|Cannot find (?:package|module) '[\w@][^'\n]{0,100}'": _TOOLS,
    rb"EAI_AGAIN|ENOTFOUND|ENETUNREACH|[Ff]ailure in name resolution|Could not resolve|Network is unreachable": (
        "If the grader must download something, give --network."
    ),
    rb"Read-only file system": "Only the scratch copy is writable. Install the grader's tools beforehand.",
}
_MOUNTS = rb"(?<![\w.-])/(?:tests|solution|logs|app)\b[^\n]{0,200}(?:No such file|Permission denied)"
_NEEDS_SANDBOX = "Paths such as /tests, /logs and /app exist only in the sandbox. Leave out --no-sandbox."


def run_check(name: str, findings: list[Finding], detail: str) -> Check:
    """The check for a set of runs, which has not passed if any of them could not be made."""
    if not has_error(findings) and any(finding.code == REPLAY_NOT_RUN.code for finding in findings):
        return Check(name, "skipped", f"not every gate could be run: {detail}")
    return judged(name, findings, detail)


def not_run(folder: str, reason: CannotRun) -> Finding:
    return REPLAY_NOT_RUN.at(folder, *reason.args)


def out_of_time(task: Task, run: Execution, runner: Runner) -> Finding:
    message = f"The grader did not end within {runner.time_limit(task):g} s."
    return REPLAY_NOT_RUN.at(run.folder, message, "Allow it more time with --timeout.")


def obstacle(run: Execution, runner: Runner, usual: bytes = b"") -> Finding | None:
    """What the log shows that the host lacks. A complaint that the `usual` log has too is the task's own."""
    return _complaint(run, _SIGNS if runner.sandbox else {_MOUNTS: _NEEDS_SANDBOX, **_SIGNS}, usual)


def missing_program(run: Execution) -> Finding | None:
    return _complaint(run, {_NO_PROGRAM: _TOOLS}, b"")


def _complaint(run: Execution, signs: dict[bytes, str], usual: bytes) -> Finding | None:
    log = run.files[LOG]
    for sign, remedy in signs.items():
        if found := next(islice(re.finditer(sign, log), sum(1 for _ in re.finditer(sign, usual)), None), None):
            start, end = found.span()
            line = log[max(0, start - 80) : start].rpartition(b"\n")[2] + log[start : end + 40].partition(b"\n")[0]
            said = line.decode(errors="replace").strip()
            return REPLAY_NOT_RUN.at(run.folder, f"This host lacks something that the grader needs: {said!r}.", remedy)
    return None
