"""One execution of one gate: a fresh copy, its patches, its grader, and what that left.

Telling a run that this host could not do from one that went badly.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice

from blake3 import blake3

from bundlekit._bundle.writer import write_tree
from bundlekit._findings.content_codes import REPLAY_NOT_RUN
from bundlekit._findings.findings import Finding, has_error
from bundlekit._gates.host_runner import Runner
from bundlekit._gates.runner import CappedLog
from bundlekit._gates.scratch import CannotRun, Scratch, fresh_scratch, patch_repo, remove_tree
from bundlekit._integrity.listing import REPO, Entry, Listing, in_listing_order
from bundlekit._integrity.snapshot import Snapshot, Store
from bundlekit._report.report import Check, judged
from bundlekit._task.grading import REWARD_JSON, REWARD_TEXT, Grade, grade, parse_log
from bundlekit._task.harbor_env import file_at, harbor_config
from bundlekit._task.run_record import CHANGE, LOG
from bundlekit._task.solution import VARIANT_KINDS, is_present, solution_patch
from bundlekit._task.task import ENV, EVIDENCE, SOLUTION, TESTS, Task
from bundlekit._task.test_results import CTRF, JUNIT

TEST_RESULTS = (CTRF, JUNIT)
OUTPUTS = (LOG, REWARD_TEXT, REWARD_JSON, *TEST_RESULTS)
SETUP, RUN, TEST, SOLVE = f"{TESTS}/setup.sh", f"{TESTS}/run.sh", f"{TESTS}/test.sh", f"{SOLUTION}/solve.sh"

_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".hypothesis", ".cache", ".vite", ".turbo", ".gradle")
# These hold times, so a solve.sh that makes them would never start two runs from the same bytes.
_TIMED = frozenset({"__pycache__", ".git"})
_LARGEST_OUTPUT = 32 << 20


@dataclass(frozen=True)
class Execution:
    files: dict[str, bytes]
    """The evidence, by name."""
    as_task: Task
    """A task that holds that evidence alone, to be read just as shipped evidence is."""
    folder: str
    start: str
    timed_out: bool
    failed_scripts: list[str] = field(default_factory=list)

    @property
    def grade(self) -> Grade:
        return grade(self.as_task, self.folder)


def require_runnable(task: Task) -> None:
    if not task.snapshot.under(REPO):
        raise CannotRun(
            f"There is no {REPO} to run the grader in.", "Run the task under Harbor, which builds its image."
        )
    if harbor_config(task).steps:
        raise CannotRun("The task has several steps, which only Harbor can run.", "Run the task under Harbor.")
    if not (file_at(task, RUN) or file_at(task, TEST)):
        raise CannotRun(f"There is neither {RUN} nor {TEST}.", "Add a grader.")


def execute(task: Task, name: str, kind: str, runner: Runner) -> Execution:
    """Raises CannotRun, or a Refusal for a patch that does not apply."""
    folder, log, failed = f"{EVIDENCE}/{name}", CappedLog(), []
    change = f"{folder}/{CHANGE}" if kind in VARIANT_KINDS else None
    if change and not is_present(task, change):
        raise CannotRun(f"A {kind} gate needs a {CHANGE}, and this one has none.", f"Write {change}.")
    patch = None if kind == "nop" else solution_patch(task)
    scripted, cold = kind != "nop" and not patch, kind == "cold-cache"
    with fresh_scratch() as scratch, _blaming_the_task(scratch) if scripted else nullcontext():
        write_tree(task.snapshot, scratch.task, None, _visible(task.snapshot, solution=scripted, cold=cold))
        if scripted and _solve(task, scratch, runner, log):
            failed.append(SOLVE)
        for path in filter(None, (patch, change)):
            patch_repo(scratch, task, path)
        start = scratch.repo_hash(_TIMED if scripted else frozenset())
        status = _grade(task, scratch, runner, log, cold=cold)
        if os.path.lexists(scratch.root / "logs/setup-failed"):
            failed.append(SETUP)
        files = _collect(task, scratch, runner, log) if status is not None else _cut_off(task, scratch, runner, log)
    return Execution(files, holding(task, folder, files), folder, start, status is None, failed)


def holding(task: Task, folder: str, files: Mapping[str, bytes]) -> Task:
    """A task with the same manifest and nothing in it but `files`."""
    store, entries = Store(), []
    for name, data in files.items():
        digest = hashlib.sha256(data).hexdigest()
        store.put(digest, data)
        entries.append(Entry("f", len(data), digest, f"{folder}/{name}", blake3(data).digest()))
    return Task(Snapshot(in_listing_order(entries), store), task.manifest, task.limits)


def _visible(snapshot: Snapshot, *, solution: bool, cold: bool) -> Listing:
    """env/, and never the evidence. A grader that could see the solution could tell an oracle from a nop by it."""
    return {
        entry.path: entry
        for entry in snapshot.under(ENV)
        if (solution or not f"{entry.path}/".startswith(f"{SOLUTION}/"))
        and not (cold and any(name in _CACHES for name in entry.path.split("/")[:-1]))
    }


def _solve(task: Task, scratch: Scratch, runner: Runner, log: CappedLog) -> int:
    if not file_at(task, SOLVE):
        raise CannotRun(f"{SOLUTION} has neither a patch nor a solve.sh.", "Add the solution.")
    # As under Harbor, the tests arrive after the solution has run, so it cannot change them.
    held = scratch.direct(scratch.task / TESTS).rename(scratch.root / "held-back")
    status = runner.run(task, scratch, _call(task, scratch, runner, SOLVE, as_harbor=True), log, as_harbor=True)
    if status is None:
        limit = runner.time_limit(task)
        raise CannotRun(f"{SOLVE} did not end within {limit:g} s.", "Allow it more time with --timeout.")
    for folder in (SOLUTION, TESTS):
        if os.path.isdir(left := scratch.direct(scratch.task / folder)):
            remove_tree(left)
    held.rename(scratch.task / TESTS)
    # A reward that solve.sh wrote for itself is not the grader's.
    remove_tree(scratch.direct(scratch.root / "logs"))
    (scratch.root / "logs/verifier").mkdir(parents=True)
    return status


@contextmanager
def _blaming_the_task(scratch: Scratch) -> Iterator[None]:
    try:
        yield
    except (PermissionError, FileExistsError, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        if not str(error.filename).startswith(str(scratch.root)):
            raise
        name = os.path.relpath(error.filename, scratch.root)
        raise CannotRun(f"{SOLVE} left {name} unusable: {error.strerror}.", "Correct the script.") from None


def _grade(task: Task, scratch: Scratch, runner: Runner, log: CappedLog, *, cold: bool) -> int | None:
    as_harbor = not file_at(task, RUN)
    lines = [_call(task, scratch, runner, TEST if as_harbor else RUN, as_harbor=as_harbor), "exit"]
    if not as_harbor and file_at(task, SETUP):
        mark = shlex.quote(runner.place(scratch, "logs/setup-failed"))
        lines.insert(0, f"{_call(task, scratch, runner, SETUP, as_harbor=False)} || : > {mark}")
    return runner.run(task, scratch, "\n".join(lines), log, as_harbor=as_harbor, cold=cold)


def _call(task: Task, scratch: Scratch, runner: Runner, script: str, *, as_harbor: bool) -> str:
    """The command for a script: the interpreter that it names, else bash, whatever its mode."""
    path = script.removeprefix(ENV) if as_harbor and runner.sandbox else runner.place(scratch, f"task/{script}")
    with task.snapshot.open(file_at(task, script) or script) as file:
        first = file.readline(200).decode(errors="replace").strip()
    words = first[2:].split(None, 1) if first.startswith("#!") and first.isprintable() else []
    # A container's /bin/sh may be bash, and its bash may live elsewhere.
    if not words or os.path.basename(words[0]) in ("sh", "bash"):
        words = ["bash", *words[1:]]
    return shlex.join([*words, path])


def _cut_off(task: Task, scratch: Scratch, runner: Runner, log: CappedLog) -> dict[str, bytes]:
    log.write(f"\n[bundlekit: stopped at the time limit of {runner.time_limit(task):g} s]\n".encode())
    return {LOG: runner.without_host_paths(log.content(), scratch)}


def _collect(task: Task, scratch: Scratch, runner: Runner, log: CappedLog) -> dict[str, bytes]:
    """run.sh gives its reward in the log, and Harbor's test.sh in a file. Each may use the other way too."""
    files = {LOG: log.content()}
    for name in (REWARD_TEXT, REWARD_JSON, *TEST_RESULTS):
        places = [scratch.root / "logs/verifier"]
        if name in TEST_RESULTS and not task.snapshot.exists(f"{REPO}/{name}"):
            places.append(scratch.repo)
        if data := next(filter(None, (scratch.read(place / name, _LARGEST_OUTPUT) for place in places)), b""):
            files[name] = data
    files = {name: runner.without_host_paths(data, scratch) for name, data in files.items()}
    if not files.get(REWARD_TEXT, b"").strip():
        files.pop(REWARD_TEXT, None)
    in_log = parse_log(files[LOG]).reward if file_at(task, RUN) else None
    if printed := in_log or grade(holding(task, EVIDENCE, files), EVIDENCE).printed:
        files[REWARD_TEXT] = f"{printed}\n".encode()
    return files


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
