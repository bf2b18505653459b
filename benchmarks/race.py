"""Timing whole processes in turn, so that a busy spell on the machine slows them all alike."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

STOPWATCH = Path(__file__).with_name("stopwatch.py")
SCRIPTS = Path(sys.executable).parent
BUNDLEKIT = SCRIPTS / "bundlekit"

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """A run gave the wrong answer or could not start, so its time would mean nothing."""


@dataclass(frozen=True)
class Settings:
    quick: bool
    rounds: int
    scratch: Path
    clones: Path | None = None


@dataclass(frozen=True)
class Contender:
    """A command, the bytes of input that it gets through, and how to tell that it did the job.

    `check` is given the standard output. Whatever the command writes under `output` is removed, untimed.
    The files under `warm` are read just before each run, since a system may drop idle pages from its cache.
    """

    name: str
    command: Command
    size: int
    check: Callable[[str], bool] | None = None
    exit_code: int = 0
    cwd: Path | None = None
    output: Path | None = None
    warm: Sequence[Path] = ()


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    memory: int


@dataclass(frozen=True)
class Figures:
    name: str
    size: int
    runs: Sequence[Cost]

    @property
    def wall(self) -> float:
        return median(run.wall for run in self.runs)

    @property
    def cpu(self) -> float:
        return median(run.cpu for run in self.runs)

    @property
    def memory(self) -> int:
        return max(run.memory for run in self.runs)

    def scaled_to(self, size: int, start_up: "Figures") -> "Figures":
        """What `size` bytes would cost at this sample's rate, with the start-up paid only once."""
        factor = size / self.size
        wall = start_up.wall + (self.wall - start_up.wall) * factor
        cpu = start_up.cpu + (self.cpu - start_up.cpu) * factor
        return Figures(self.name, size, [Cost(wall, cpu, self.memory)])


def race(contenders: Sequence[Contender], rounds: int) -> list[Figures]:
    """Return each contender's figures, in the order given."""
    costs: dict[str, list[Cost]] = {contender.name: [] for contender in contenders}
    for number in range(rounds):
        for contender in reversed(contenders) if number % 2 else contenders:
            cost = _measure(contender)
            costs[contender.name].append(cost)
            print(f"round {number + 1}/{rounds}: {cost.wall:6.2f} s  {contender.name}", file=sys.stderr)
    return [Figures(contender.name, contender.size, costs[contender.name]) for contender in contenders]


def _measure(contender: Contender) -> Cost:
    if contender.output:
        contender.output.mkdir()
    if contender.warm:
        run(shell('find "$@" -type f -exec cat {} + > /dev/null', *contender.warm))
    with tempfile.NamedTemporaryFile("r") as result:
        timed: Command = [sys.executable, "-I", "-S", STOPWATCH, result.name, *contender.command]
        printed = run(timed, cwd=contender.cwd, exit_code=contender.exit_code).stdout
        cost = Cost(**json.load(result))
    if contender.check and not contender.check(printed):
        raise BenchmarkError(f"{contender.name} gave the wrong result:\n{printed[:2000]}")
    if contender.output:
        shutil.rmtree(contender.output)
    return cost


def run(command: Command, *, cwd: Path | None = None, exit_code: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != exit_code:
        line = shlex.join(map(str, command))
        raise BenchmarkError(
            f"{line}\nexited with {done.returncode}, not {exit_code}:\n{done.stdout[:2000]}{done.stderr[-2000:]}"
        )
    return done


def shell(script: str, *arguments: str | Path) -> Command:
    """A pipeline that fails if any part of it does. It reads `arguments` as $1, $2 and so on."""
    return ["bash", "-e", "-o", "pipefail", "-c", script, "bash", *arguments]


def require(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise BenchmarkError(f"Install {', '.join(missing)} first. docs/benchmarks.md lists what is needed.")
