"""trajectory.json, in ATIF. Real files break its schema in many ways, so only what is needed is looked at."""

import json
import posixpath
from dataclasses import dataclass
from typing import Any, NamedTuple

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.causes import LFS_CAUSE, LFS_POINTER
from bundlekit._task.lines import enforce_record_size
from bundlekit._task.loose_json import as_fields, as_items, as_text
from bundlekit._task.task import Task

TRAJECTORY = "trajectory.json"

SOURCES = {"system": "system", "user": "user", "agent": "agent", "assistant": "agent"}


class Call(NamedTuple):
    """A tool call without its id. `arguments` is JSON with sorted keys, however the file spelled it."""

    name: str
    arguments: str


class Step(NamedTuple):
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
    steps: list[Step]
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


def _step(step: dict[str, Any], number: int) -> Step:
    source = SOURCES.get(as_text(step.get("source")).lower())
    if source is None:
        raise ValueError(f"Step {number} has no `source` of system, user or agent")
    observation = step.get("observation")
    results = as_items(observation.get("results") if isinstance(observation, dict) else observation)
    return Step(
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
