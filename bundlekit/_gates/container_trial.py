"""One run in containers, in Harbor's order: for each step the agent, then the tests, then test.sh."""

import math
import os
import re
import shlex
import tarfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from posixpath import basename, dirname, join

import msgspec

from bundlekit._findings.content_codes import PATCH_DOES_NOT_APPLY
from bundlekit._findings.errors import Refusal
from bundlekit._gates.container import ROOT, Container, Member, member
from bundlekit._gates.processes import CappedLog
from bundlekit._gates.runner import (
    LARGEST_OUTPUT,
    OUTPUTS,
    SOLVE,
    CannotRun,
    RunOptions,
    RunOutput,
    Submission,
    last_lines,
    patched,
)
from bundlekit._gates.side_by_side import raise_if_abandoned
from bundlekit._integrity.listing import REPO, folders_of
from bundlekit._task.dockerfile import absolute
from bundlekit._task.globs import matches_name
from bundlekit._task.grading import REWARD_JSON, REWARD_TEXT
from bundlekit._task.harbor_env import DOCKERFILE, STEPS, file_at, harbor_config, is_left_out, read_document
from bundlekit._task.harbor_steps import TEST_SHIM, ImageSource, Phase, Step, agent_image, steps_of
from bundlekit._task.image import image
from bundlekit._task.patch_apply import Tree
from bundlekit._task.patch_parser import LINK, PatchError
from bundlekit._task.solution import read_patch, solution_patch
from bundlekit._task.task import ENVIRONMENT, Task, once_per_task
from bundlekit._task.task_toml import Environment, Healthcheck
from bundlekit._task.test_results import CTRF, JUNIT

_GRADER_LOG, _AGENT_LOG = "test-stdout.txt", "/logs/agent/oracle.txt"
_SUBMISSION = "/logs/agent/submission.sh"
_EMPTY = "rm -rf {0}; mkdir -p {0}; chmod {1} {0}"
_FOLDER_IN_SCRIPT = re.compile(r"(?:\bcd|-C|-d|--directory=?) *[\"']?([\w./-]+)")
_INCIDENTAL = re.compile(
    r"/(?:logs|solution|dev|proc|run|var|usr/(?!local/|src/))|.*/(?:\.\w*cache|__pycache__|\.git)/"
)
_MOST_CHANGES, _LARGEST_CHANGE = 200, 1 << 20
_LONGEST_WAIT = 600
_COPY_ATTEMPTS = 4

_Rewards = dict[str, float]


class _OutOfTime(Exception):
    pass


@dataclass
class Trial:
    task: Task
    submission: Submission
    options: RunOptions
    workdir: str
    start: Callable[[ImageSource, Environment, bool], AbstractContextManager[Container]]
    _output: RunOutput = field(default_factory=RunOutput)
    _with_logs: set[str] = field(default_factory=set)

    def run(self) -> RunOutput:
        task, steps, toml = self.task, steps_of(self.task), harbor_config(self.task).toml
        runs_code = self.submission.run_solve_script or self.submission.script or toml.steps
        phases = [each.grader for each in steps if not each.grader_image]
        phases += [each.agent for each in steps if runs_code]
        graded = []
        with suppress(_OutOfTime), self.start(agent_image(task), toml.environment, self._network(phases)) as container:
            if toml.environment.docker_image and not file_at(task, DOCKERFILE):
                self._upload(container, _files(task, ENVIRONMENT, self.workdir))
            self._await_health(container, toml.environment.healthcheck, None)
            for step in steps:
                if toml.steps and not self._set_up(container, step, is_first=step is steps[0]):
                    break
                self._act(container, step)
                graded.append(rewards := self._grade(container, step))
                if rewards is None or not _reaches(rewards, step.declared.min_reward):
                    break
        if toml.steps:
            self._combine(graded[-1:] if toml.multi_step_reward_strategy == "final" else graded)
            # Harbor's mean leaves such a step out, and so would give a broken solution the full reward.
            if self.submission.run_solve_script and (paid := len(list(filter(None, graded)))) < len(steps):
                self._output.files = {}
                self._output.log = re.sub(rb"REWARD:", b"reward -", self._output.log)
                self._output.log += f"Only {paid} of {len(steps)} steps gave a reward.\n".encode()
        return self._output

    def _network(self, phases: list[Phase]) -> bool:
        """A container has one network for all its life, so it gets none if a phase forbids it."""
        return self.options.network and bool(phases) and all(each.network != "no-network" for each in phases)

    def _upload(self, container: Container, members: Iterator[Member] | list[Member]) -> None:
        logs = [member(f"/logs/{name}", None, 0o777) for name in ("agent", "verifier", "artifacts")]
        own = [] if container.name in self._with_logs else [member("/logs"), *logs]
        self._with_logs.add(container.name)
        container.upload(each for group in (own, members) for each in group)

    def _await_health(self, container: Container, check: Healthcheck | None, user: str | int | None) -> None:
        started, failures = time.monotonic(), 0
        while check and (result := container.run(check.command, user, min(check.timeout_sec, _LONGEST_WAIT)))[0] != 0:
            waited = time.monotonic() - started
            failures += waited >= check.start_period_sec
            if (failures and failures >= check.retries) or waited > _LONGEST_WAIT:
                raise CannotRun(
                    f"The task's health check did not pass. {last_lines(result[1])}", "Try an idle machine."
                )
            for _ in range(math.ceil(10 * min(check.interval_sec if failures else check.start_interval_sec, 60))):
                raise_if_abandoned()
                time.sleep(0.1)

    def _set_up(self, container: Container, step: Step, *, is_first: bool) -> bool:
        """Whether the step can begin."""
        if not is_first:
            container.run(f"{_EMPTY.format('/logs/verifier', 777)}; rm -rf /tests", ROOT, _LONGEST_WAIT)
        folder = f"{STEPS}/{step.declared.name}/workdir"
        self._upload(container, _files(self.task, folder, self.workdir))
        script, command = f"{folder}/setup.sh", f"bash {shlex.quote(join(self.workdir, 'setup.sh'))}"
        if file_at(self.task, script) and not self._script(container, step, script, command, {}):
            return False
        # A step's check may test the work of the steps before it, and then the nop ends here.
        try:
            self._await_health(container, step.declared.healthcheck, step.agent.user)
        except CannotRun:
            return False
        return True

    def _script(self, container: Container, step: Step, name: str, command: str, variables: dict[str, str]) -> bool:
        """Run it as the agent. Its output goes to a file, so that what it leaves running can still write."""
        seconds = self.options.seconds(step.agent, step.grader)
        line = f"({command}) > {_AGENT_LOG} 2>&1; status=$?; tail -c 1000000 {_AGENT_LOG} 2>/dev/null; exit $status"
        status, log = container.run(line, step.agent.user, seconds, variables)
        self._output.agent_log += log
        if status is None:
            self._output.timed_out = name, seconds
            raise _OutOfTime
        self._output.failed_scripts += [name] if status else []
        return not status

    def _act(self, container: Container, step: Step) -> None:
        submission, steps = self.submission, steps_of(self.task)
        if submission.run_solve_script:
            if not file_at(self.task, script := f"{step.solution}/solve.sh"):
                raise CannotRun(f"{step.solution} has neither a patch nor a solve.sh.", "Add the solution.")
            self._upload(container, [member("/solution"), *_files(self.task, step.solution, "/solution")])
            self._script(container, step, script, "/solution/solve.sh", step.agent.variables)
            if submission.wants_changes and step is steps[-1]:
                self._output.changes = _changes(container)
        if step is steps[-1]:
            for path in submission.patches:
                self._apply(container, path, step.agent.user)
            if submission.edits and (fault := container.write(submission.edits, step.agent.user)):
                raise CannotRun(f"The agent cannot write the submission's files: {fault}")
        if submission.script:
            self._upload(container, [member(_SUBMISSION, os.fsencode(submission.script))])
            self._script(container, step, "the submission", f"bash {_SUBMISSION}", {})

    def _apply(self, container: Container, path: str, user: str | int | None) -> None:
        """The patch is applied here, and its result written there, so the image needs no git."""
        names = {".gitattributes"}
        with suppress(PatchError):
            names.update(filter(None, (n for f in read_patch(self.task, path) for n in (f.old_path, f.new_path))))
        names.update([f"{each}/.gitattributes" for each in folders_of(names)], folders_of(names))
        faults = []
        for folder in repo_folders(self.task, self.workdir):
            found = container.read([join(folder, name) for name in names])
            blobs = {name: found[join(folder, name)] for name in names if join(folder, name) in found}
            tree = Tree({name: blob.mode for name, blob in blobs.items()}, {n: b.data for n, b in blobs.items()}.get)
            try:
                edits = {join(folder, name): blob for name, blob in patched(self.task, path, tree).items()}
            except Refusal as refusal:
                faults.append(f"It does not apply to {folder} in the image. {refusal.finding.message}")
                continue
            if fault := container.write(edits, user):
                faults = [f"The agent cannot make its changes to {folder} in the image: {fault}"]
                break
            if self.submission.wants_changes:
                self._output.changes |= {name: blob.data or b"" for name, blob in edits.items() if blob}
            return
        hint = "Have the Dockerfile put the repo there, as the patch expects it, and let the agent's user write to it."
        raise Refusal(PATCH_DOES_NOT_APPLY.at(path, faults[0], hint))

    def _grade(self, agents: Container, step: Step) -> _Rewards | None:
        for hook in step.collect:
            self._upload(agents, [])
            agents.run(hook.command, hook.user, min(hook.timeout_sec, _LONGEST_WAIT))
        with ExitStack() as stack:
            container = agents
            if step.grader_image:
                own = self.start(step.grader_image, step.grader_environment, self._network([step.grader]))
                self._move_artifacts(agents, container := stack.enter_context(own), step)
            self._upload(container, self._tests(step))
            command = f": > /logs/verifier/{_GRADER_LOG} && (/tests/test.sh) >> /logs/verifier/{_GRADER_LOG} 2>&1"
            if not step.tests:
                container.run("chmod +x /tests/test.sh", ROOT, _LONGEST_WAIT)
            if step.grader_image or not self.submission.script:
                command = f"rm -f /logs/verifier/{REWARD_TEXT} /logs/verifier/{REWARD_JSON}; {command}"
            repo = repo_folders(self.task, self.workdir)[0]
            for name in (CTRF, JUNIT) if self.task.snapshot.exists(REPO) else ():
                if not self.task.snapshot.exists(f"{REPO}/{name}"):
                    command += f"; cp -n {shlex.quote(join(repo, name))} /logs/verifier/ 2>/dev/null"
            seconds = min(self.options.seconds(step.grader), self.submission.patience)
            status, said = container.run(f"{command}; :", step.grader.user, seconds, step.grader.variables)
            if status and not self.submission.script:  # A cheat may kill the shell.
                raise CannotRun(f"The grader could not be run in the container: {last_lines(said)}", "Check its image.")
            self._collect(container)
        if status is None:
            self._output.timed_out = "The grader", seconds
            raise _OutOfTime
        return _rewards(self._output.files)

    def _tests(self, step: Step) -> list[Member]:
        members = [each for folder in step.tests for each in _files(self.task, folder, "/tests")]
        if members and not any(info.name == "tests/test.sh" for info, _ in members):
            members.append(member("/tests/test.sh", TEST_SHIM.encode()))  # As `export` adds it.
        return [member("/tests"), *members] if members else []

    def _move_artifacts(self, agents: Container, graders: Container, step: Step) -> None:
        for artifact in step.artifacts:
            source = absolute(self.workdir, artifact.source)
            with suppress(CannotRun):  # Harbor passes over one that is absent.
                members = agents.download(source)
                first = next(members)
                folder = source if first[0].isdir() else dirname(source)
                prepare = _EMPTY if first[0].isdir() else "mkdir -p {0}; chmod {1} {0}"
                graders.run(prepare.format(shlex.quote(folder), 777), ROOT, _LONGEST_WAIT)
                chosen = members if first[0].isdir() else iter([first])
                self._upload(graders, _moved(chosen, dirname(source), artifact.exclude))

    def _collect(self, container: Container) -> None:
        """The engine's copy breaks off at a file that a process still writes to."""
        for _ in range(_COPY_ATTEMPTS - 1):
            with suppress(CannotRun):
                return self._copy_results(container)
        return self._copy_results(container)

    def _copy_results(self, container: Container) -> None:
        output, log = self._output, CappedLog()
        output.files = {}
        for info, content in container.download("/logs/verifier"):
            name = info.name.strip("/").partition("/")[2]
            if content and name == _GRADER_LOG:
                while chunk := content.read(1 << 20):
                    log.write(chunk)
            elif content and name in OUTPUTS:
                if info.size > LARGEST_OUTPUT:
                    output.too_large.append(name)
                else:
                    output.files[name] = content.read()
        output.log += log.content()

    def _combine(self, graded: list[_Rewards | None]) -> None:
        """As Harbor does: the mean of the steps that were graded. One step's results would pass for the whole's."""
        steps = [each for each in graded if each is not None]
        keys = sorted({key for each in steps for key in each})
        mean = {key: sum(each.get(key, 0) for each in steps) / len(steps) for key in keys}
        self._output.files = {REWARD_JSON: msgspec.json.encode(mean) + b"\n"} if mean else {}
        if "reward" in mean:
            self._output.log += f"\nREWARD: {mean['reward']}\n".encode()


def agent_user(task: Task) -> str | int | None:
    return steps_of(task)[0].agent.user


@once_per_task
def repo_folders(task: Task, workdir: str) -> list[str]:
    """Where the image may have the repo, the likeliest first."""
    built, shipped = image(task, DOCKERFILE), len(REPO) + 1
    copies = Counter(
        path[: shipped - len(content[0].path) - 1] or "/"
        for path, content in (built.files.items() if built else ())
        if content and content[0].path.startswith(f"{REPO}/") and path.endswith(f"/{content[0].path[shipped:]}")
    )
    if copies:
        return [max(copies, key=lambda folder: (f"{workdir}/".startswith(f"{folder}/"), copies[folder]))]
    script = (read_document(task, SOLVE) or b"").decode(errors="replace")
    named = [absolute(workdir, each) for each in _FOLDER_IN_SCRIPT.findall(script)[:4] if basename(each) != "solution"]
    return list(dict.fromkeys([*named, workdir] if solution_patch(task) else [workdir, *named]))


def _files(task: Task, folder: str, target: str) -> Iterator[Member]:
    """The bundle's `folder` as Harbor uploads it."""
    top = task.followed(folder)
    entries = {each.path[len(top) + 1 :]: each for each in task.snapshot.under(top) if not is_left_out(task, each.path)}
    for name in sorted(folders_of(entries).union(name for name, entry in entries.items() if entry.kind == "d")):
        yield member(join(target, name))
    for name, entry in entries.items():
        if path := file_at(task, entry.path):
            is_program = task.snapshot.entries[path].kind == "x" or name in ("test.sh", "solve.sh")
            info, _ = member(join(target, name), b"", 0o755 if is_program else 0o644)
            info.size = task.snapshot.entries[path].size
            yield info, task.snapshot.open(path)
        elif entry.target:
            info, _ = member(join(target, name), b"")
            info.type, info.linkname = tarfile.SYMTYPE, entry.target
            yield info, None


def _moved(members: Iterator[Member], folder: str, excluded: list[str]) -> Iterator[Member]:
    """Only files and folders, since a link could redirect a later one."""
    for info, content in members:
        parts = info.name.strip("/").split("/")
        names = [*parts[1:], *("/".join(parts[1:end]) for end in range(2, len(parts) + 1))]
        is_excluded = any(matches_name(name, pattern.strip("/")) for name in names for pattern in excluded)
        if (content or info.isdir()) and ".." not in parts and not is_excluded:
            moved, _ = member(join(folder, *parts), b"" if content else None, info.mode & 0o777)
            moved.size = info.size if content else 0
            yield moved, content


def _changes(container: Container) -> dict[str, bytes]:
    paths = [path for path in container.changed_paths() if not _INCIDENTAL.match(path)]
    # Installed packages come last, as there may be thousands.
    paths.sort(key=lambda path: (bool(re.search(r"/(?:node_modules|(?:site|dist)-packages|target)/", path)), len(path)))
    blobs = container.read(paths[:_MOST_CHANGES], largest=_LARGEST_CHANGE)
    return {path: blob.data or b"" for path, blob in blobs.items() if blob.mode != LINK}


def _rewards(files: dict[str, bytes]) -> _Rewards | None:
    with suppress(ValueError, LookupError, msgspec.DecodeError):
        if REWARD_JSON in files:
            return msgspec.json.decode(files[REWARD_JSON], type=_Rewards)
        return {"reward": value} if math.isfinite(value := float(files[REWARD_TEXT])) else None
    return None


def _reaches(rewards: _Rewards, least: float | _Rewards | None) -> bool:
    bounds = least if isinstance(least, dict) else {} if least is None else {"reward": least}
    return all(rewards.get(key, -math.inf) >= bound for key, bound in bounds.items())
