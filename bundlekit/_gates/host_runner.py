"""Running a task's scripts in a scratch copy, inside the sandbox or not, in the same environment."""

import math
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bundlekit._findings.errors import BundlekitError, UsageError
from bundlekit._gates.bubblewrap import Bubblewrap, Toolchain, host_toolchain, working_bubblewrap
from bundlekit._gates.runner import CappedLog, kill_family, run_limited
from bundlekit._gates.scratch import CannotRun, Scratch
from bundlekit._integrity.listing import REPO
from bundlekit._task.harbor_env import harbor_config
from bundlekit._task.task import ENVIRONMENT, SOLUTION, TESTS, Task

# The task names its own time limit, which must not be able to hold a buyer's machine for ever.
LONGEST_DECLARED = 3600.0
_DEFAULT_WORKDIR = "/app"


@dataclass(frozen=True)
class Runner:
    toolchain: Toolchain
    sandbox: Bubblewrap | None
    timeout: float | None
    source: Path

    @property
    def network(self) -> bool:
        return self.sandbox.network if self.sandbox else True

    @property
    def setting(self) -> str:
        """Where runs happen, for a report."""
        if not self.sandbox:
            return "with the host's toolchain and no sandbox"
        return f"with the host's toolchain, under bubblewrap, {'with' if self.network else 'without'} network"

    def time_limit(self, task: Task) -> float:
        return self.timeout or min(harbor_config(task).verifier_timeout, LONGEST_DECLARED)

    def place(self, scratch: Scratch, path: str) -> str:
        """The name that a script knows `path` by, which is relative to the scratch folder."""
        return f"/{path}" if self.sandbox else str(scratch.root / path)

    def run(
        self, task: Task, scratch: Scratch, script: str, log: CappedLog, *, as_harbor: bool, cold: bool = False
    ) -> int | None:
        """Run a line of bash from the repo folder, or `as_harbor` from the WORKDIR. None means that time ran out."""
        env = self._environment(task, scratch, cold=cold)
        if not (bash := shutil.which("bash", path=env["PATH"])):
            raise CannotRun("There is no bash on PATH.")
        command, limit = [bash, "-c", script], self.time_limit(task)
        if not self.sandbox:
            return run_limited(command, log, limit, env=env, cwd=scratch.direct(scratch.repo), stop=kill_family)
        mounts, workdir = _repo_mounts(task, self.sandbox)
        aliases = dict.fromkeys(mounts, scratch.repo)
        for folder in (TESTS, ENVIRONMENT, SOLUTION):
            if os.path.isdir(scratch.task / folder):
                aliases[folder.removeprefix("env")] = scratch.task / folder
        cwd = workdir if as_harbor else f"/task/{REPO}"
        return self.sandbox.run(command, scratch, log, limit, env=env, cwd=cwd, aliases=aliases)

    def without_host_paths(self, output: bytes, scratch: Scratch) -> bytes:
        names = {**self.toolchain.host_names(), str(self.source): "/task", str(scratch.root): ""}
        spelt = {os.fsencode(path): name.encode() for path, name in names.items() if os.fsencode(path) in output}
        if not spelt:
            return output
        paths = b"|".join(map(re.escape, sorted(spelt, key=len, reverse=True)))
        # A colour code ends in `m`, so it would pass for the end of a longer path.
        whole = re.compile(rb"(\x1b\[[0-9;]{0,20}m|(?<![\w.-]))(" + paths + rb")(?![\w-]|\.\w)")
        return whole.sub(lambda found: found[1] + spelt[found[2]], output)

    def _environment(self, task: Task, scratch: Scratch, *, cold: bool) -> Mapping[str, str]:
        places = {"HOME": "home/grader", "TMPDIR": "tmp", "BUNDLEKIT_LOGS": "logs/verifier"}
        if cold:
            places["PYTHONPYCACHEPREFIX"] = "tmp/pycache"
        fixed = {"LANG": "C.UTF-8", "TZ": "UTC", "TERM": "dumb", "CI": "true", "NO_COLOR": "1", "USER": "grader"}
        # Without this, git in a scratch copy would act on a repository that the temporary folder lies in.
        ceiling = {"GIT_CEILING_DIRECTORIES": self.place(scratch, "task")}
        own = {name: self.place(scratch, path) for name, path in places.items()}
        return {**fixed, **_declared_variables(task), **ceiling, **own, **self.toolchain.variables}


def host_runner(source: Path, *, sandbox: bool, network: bool, timeout: float | None) -> Runner:
    """Raises a BundlekitError if a sandbox is wanted and there is none."""
    if sys.platform == "win32":
        raise BundlekitError("Graders are bash scripts, which cannot be run on Windows. Use Linux, or WSL.")
    toolchain, source = host_toolchain(), source.resolve()
    return Runner(
        toolchain, working_bubblewrap(toolchain, [source], network=network) if sandbox else None, timeout, source
    )


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 < timeout < math.inf:
        raise UsageError(f"The time limit is {timeout}. Give a number of seconds above 0.")


def _declared_variables(task: Task) -> dict[str, str]:
    """The variables that task.toml sets. One that asks for the host's gets its default, or stays unset."""
    toml, variables = harbor_config(task).toml, {}
    for name, value in {**toml.environment.env, **toml.verifier.env}.items():
        from_host = re.fullmatch(r"\$\{[^}:]*(?::-(.*))?\}", str(value), re.DOTALL)
        text = from_host[1] if from_host else str(value)
        if text is not None and "\0" not in text and name.isascii() and name.isidentifier():
            variables[name] = text
    return variables


def _repo_mounts(task: Task, sandbox: Bubblewrap) -> tuple[list[str], str]:
    """Where a container would have the repo, and the folder that Harbor would start in."""
    declared = os.path.normpath("/" + (harbor_config(task).workdir or _DEFAULT_WORKDIR).lstrip("/"))
    workdir = top = Path(declared if declared.isprintable() and len(declared) < 200 else _DEFAULT_WORKDIR)
    if workdir.is_relative_to(_DEFAULT_WORKDIR) and task.snapshot.under(f"{REPO}/{'/'.join(workdir.parts[2:])}"):
        top = Path(_DEFAULT_WORKDIR)
    mounts = [str(top)] if sandbox.is_free(str(top)) else []
    cwd = str(workdir) if mounts else f"/task/{REPO}"
    if not top.is_relative_to(_DEFAULT_WORKDIR) and sandbox.is_free(_DEFAULT_WORKDIR):
        mounts.append(_DEFAULT_WORKDIR)
    return mounts, cwd
