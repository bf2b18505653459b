"""Read trajectory.json (ATIF), recording.cast (asciicast 2 or 3) and a run's stats.json.

Real trajectories break ATIF's schema in many ways, so only what is needed is read.
"""

import json
import posixpath
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec
from blake3 import blake3

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.causes import LFS_CAUSE, LFS_POINTER
from bundlekit._integrity.envelope import parse_strictly
from bundlekit._task.manifest import typed
from bundlekit._task.task import Task, enforce_record_size
from bundlekit._util.files import encode_fields
from bundlekit._util.limits import enforce

TRAJECTORY = "trajectory.json"

SOURCES = {"system": "system", "user": "user", "agent": "agent", "assistant": "agent"}


CAST = "recording.cast"

STATS = "stats.json"


class Call(NamedTuple):
    """A tool call without its id. `arguments` is JSON with sorted keys, however the file spelled it."""

    name: str
    arguments: str


class TrajectoryStep(NamedTuple):
    """`message` and each of `results` are the texts of their parts."""

    source: str
    message: list[str]
    reasoning: str
    calls: list[Call]
    results: list[list[str]]
    model: str
    copied: bool

    @property
    def is_turn(self) -> bool:
        return self.source == "agent" and not self.copied


@dataclass(frozen=True)
class Trajectory:
    """One file. `continued_in` names the next one, if the run went on in another."""

    model: str
    steps: list[TrajectoryStep]
    tools: Any
    continued_in: str

    @property
    def turns(self) -> int:
        return sum(step.is_turn for step in self.steps)


def parse_trajectory(data: bytes) -> Trajectory:
    """Raises ValueError, with a reason for people."""
    if data.startswith(LFS_POINTER):
        raise ValueError(LFS_CAUSE)
    try:
        # Unlike msgspec, json takes a BOM, NaN and lone surrogates, all of which agents' logs hold.
        document = as_fields(json.loads(data))
        if not isinstance(document.get("steps"), list):
            raise ValueError("It has no list of `steps`, so it is not an ATIF trajectory")
        steps = [_step(as_fields(step), number) for number, step in enumerate(document["steps"], 1)]
    except (json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"It is not JSON in UTF-8, or is cut short ({error})") from None
    except RecursionError:
        raise ValueError("It is nested too deeply") from None
    agent = as_fields(document.get("agent"))
    following = as_text(document.get("continued_trajectory_ref"))
    return Trajectory(as_text(agent.get("model_name")), steps, agent.get("tool_definitions"), following)


def read_trajectory(task: Task, path: str) -> Trajectory:
    """The file at `path`. Raises a Refusal."""
    task.require_file(path)
    enforce_record_size(task.limits, task.snapshot.entries[path].size, path)
    try:
        return parse_trajectory(task.snapshot.read(path))
    except ValueError as error:
        raise Refusal(LAYOUT_INVALID.at(path, f"{error}.")) from None


def read_trajectories(task: Task, folder: str) -> dict[str, Trajectory]:
    """A trial's trajectory and its continuations, by path and in order; empty if it has none. Raises a Refusal."""
    chain: dict[str, Trajectory] = {}
    path = f"{folder}/{TRAJECTORY}"
    while task.snapshot.exists(path):
        chain[path] = trajectory = read_trajectory(task, path)
        if not trajectory.continued_in:
            break
        following = f"{folder}/{posixpath.basename(trajectory.continued_in)}"
        if following in chain:
            raise Refusal(LAYOUT_INVALID.at(path, "Its `continued_trajectory_ref` leads back to an earlier file."))
        path = following
    return chain


def parse_call(value: Any) -> Call:
    """Takes ATIF's spelling, that of Harbor's traces, and OpenAI's."""
    call = as_fields(value)
    call = as_fields(call.get("function")) or call
    arguments = call.get("arguments") or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except ValueError:
            arguments = arguments.strip()
    name = as_text(call.get("function_name") or call.get("name"))
    return Call(name, json.dumps(arguments, sort_keys=True, ensure_ascii=False))


def _step(step: dict[str, Any], number: int) -> TrajectoryStep:
    source = SOURCES.get(as_text(step.get("source")).lower())
    if source is None:
        raise ValueError(f"Step {number} has no `source` of system, user or agent")
    observation = step.get("observation")
    results = as_items(observation.get("results") if isinstance(observation, dict) else observation)
    return TrajectoryStep(
        source,
        text_parts(step.get("message")),
        as_text(step.get("reasoning_content")),
        [parse_call(call) for call in as_items(step.get("tool_calls"))],
        [text_parts(result.get("content") if isinstance(result, dict) else result) for result in results],
        as_text(step.get("model_name")),
        bool(step.get("is_copied_context")),
    )


def text_parts(content: Any) -> list[str]:
    return [as_text(part.get("text", part) if isinstance(part, dict) else part) for part in as_items(content)]


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def as_fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_items(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


@dataclass(frozen=True)
class Cast:
    """`text` is a digest of all that was shown or typed, `size` its length, and `timing` a digest of the pauses."""

    text: bytes
    size: int
    timing: bytes
    bad_lines: list[int]


def parse_cast(lines: Iterable[tuple[int, bytes]]) -> Cast | None:
    """Takes the numbered lines that are not blank. None if there are none. Raises ValueError, with a reason."""
    numbered = ((number, line) for number, line in lines if not line.startswith(b"#"))
    if (header := next(numbered, None)) is None:
        return None
    version = _version(header[1])
    text, timing, size, clock = blake3(), blake3(), 0, 0.0
    bad_lines: list[int] = []
    for number, line in numbered:
        match _value(line):
            case [int() | float() as time, str(code), data, *_] if abs(time) < 1e15:
                # Version 2 counts from the start, version 3 from the last event.
                pause, clock = (time - clock if version == 2 else time), time
                if code in ("o", "i") and isinstance(data, str):
                    timing.update(b"%.3f " % pause if size else b"")
                    text.update(data.encode(errors="surrogatepass"))
                    size += len(data)
            case _ if len(bad_lines) < 3:
                bad_lines.append(number)
    return Cast(text.digest(), size, timing.digest(), bad_lines)


def _version(line: bytes) -> int:
    match _value(line):
        case {"version": 2 | "2"}:
            return 2
        case {"version": 3 | "3"}:
            return 3
    raise ValueError(LFS_CAUSE if line.startswith(LFS_POINTER) else "It has no asciicast header of version 2 or 3")


def _value(line: bytes) -> Any:
    try:
        return json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


class Stats(msgspec.Struct, frozen=True, kw_only=True):
    """The rewards of a run's trials. Unknown fields are allowed.

    A trial with no reward is null in `rewards`, or left out, and is no part of any figure. `std` is that of the sample.
    A figure is null where there are too few rewards to give it.
    """

    model: str
    agent: str | None = None
    n: Annotated[float, msgspec.Meta(ge=0, multiple_of=1)]  # pandas writes a count as 5.0.
    rewards: list[float | None]
    mean: float | None
    min: float | None
    max: float | None
    std: float | None = None


@dataclass(frozen=True)
class PrintedStats:
    """The numbers with the digits that they were written with, which the rounding rule needs."""

    model: str
    n: int
    rewards: list[str | None]
    figures: dict[str, str | None]


def encode_stats(model: str, agent: str, rewards: list[float | None]) -> bytes:
    given = [reward for reward in rewards if reward is not None]
    figures = {
        "mean": round(statistics.mean(given), 10) if given else None,
        "min": min(given, default=None),
        "max": max(given, default=None),
        "std": round(statistics.stdev(given), 10) if len(given) > 1 else None,
    }
    stats = {"model": model, "agent": agent, "n": len(rewards), "rewards": rewards, **figures}
    return encode_fields(stats)


def read_stats(task: Task, path: str) -> PrintedStats:
    """Raises a Refusal."""
    task.require_file(path)
    enforce(task.limits, "max_document_size", task.snapshot.entries[path].size, path)
    data = task.snapshot.read(path)
    try:
        stats = typed(parse_strictly(data, task.limits, path), Stats, path)
    except ValueError as error:
        raise Refusal(LAYOUT_INVALID.at(path, f"{error}.")) from None
    digits = json.loads(data, parse_float=str, parse_int=str)
    figures = {name: digits.get(name) for name in ("mean", "min", "max", "std")}
    return PrintedStats(stats.model, int(stats.n), digits["rewards"], figures)
