"""A task as the checks read it: its folders, the role of each file, and what the agent may see."""

import codecs
import functools
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from posixpath import dirname
from typing import Any, Concatenate, ParamSpec, TypeVar

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.delivery_codes import LIMIT_EXCEEDED
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Code
from bundlekit._integrity.listing import REPO, Listing, link_targets
from bundlekit._integrity.parts import parts_touching
from bundlekit._integrity.snapshot import Escape, LinkResolver, Snapshot
from bundlekit._report.sections import MatchRole
from bundlekit._task.manifest import TaskManifest
from bundlekit._util.limits import Limits
from bundlekit._util.workers import cached_property

ENV = "env"
ENVIRONMENT = "env/environment"
SOLUTION = "env/solution"
TESTS = "env/tests"
EVIDENCE = "qa-evidence"
TRAJECTORIES = "trajectories"
GOLD = "trajectories/gold"

P = ParamSpec("P")
R = TypeVar("R")


# Not task.toml: it can hold the grader's and the solution's settings.
_VISIBLE = re.compile(r"env/(instruction\.md$|environment(/|$)|steps/[^/]+/(instruction\.md$|workdir(/|$)))")
_ABOVE_VISIBLE = re.compile(r"env(/steps(/[^/]+)?)?")


@dataclass(frozen=True)
class Task:
    snapshot: Snapshot
    manifest: TaskManifest
    limits: Limits
    memory: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def links(self) -> LinkResolver:
        return LinkResolver(link_targets(self.snapshot.entries))

    def followed(self, path: str) -> str:
        """Where `path` leads; `path` itself if that is into a loop, to the root or out of the bundle."""
        if not self.snapshot.is_file(path):
            with suppress(Escape):
                return self.links.resolve(path) or path
        return path

    def require_file(self, path: str, code: Code = LAYOUT_INVALID) -> None:
        """Raises a Refusal unless `path`, which exists, is a plain file."""
        if not self.snapshot.is_file(path):
            raise Refusal(code.at(path, "It is a link or a folder.", "Put the file itself here."))

    def subfolders(self, folder: str) -> list[str]:
        """The paths of the folders directly in `folder`, with numbers in their natural order: trial-2, trial-10."""
        paths = (f"{folder}/{name}" for name in self.snapshot.children(folder))
        entries = self.snapshot.entries
        folders = [path for path in paths if path not in entries or entries[path].kind == "d"]
        return sorted(folders, key=lambda path: (path.rstrip("0123456789"), len(path), path))

    def gate_folders(self) -> dict[str, str]:
        """The kind of each declared gate that is there, by its folder's path."""
        gates = {f"{EVIDENCE}/{name}": kind for name, kind in self.manifest.gates.items()}
        return {folder: kind for folder, kind in gates.items() if self.snapshot.under(folder)}

    def trial_folders(self, run: str) -> list[str]:
        return self.subfolders(f"{TRAJECTORIES}/{run}")


def once_per_task(function: Callable[Concatenate[Task, P], R]) -> Callable[Concatenate[Task, P], R]:
    """Let several checks share one reading of a file. Keep large results out of it."""

    @functools.wraps(function)
    def remembered(task: Task, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = (function, args, *kwargs.items())
        if key not in task.memory:
            task.memory[key] = function(task, *args, **kwargs)
        result: R = task.memory[key]
        return result

    return remembered


def absent_from(task: Task, folder: str) -> list[str]:
    """The absent parts that hold `folder`, or are folders directly in it, as a run's trials are."""
    return [part for part in parts_touching(folder, task.snapshot.absent) if len(dirname(part)) <= len(folder)]


def role_of(path: str) -> MatchRole:
    """The role of `path` in a predev-task. In any other folder every file is `repo`."""
    if path.startswith(REPO + "/"):
        return "repo"
    match path.split("/"):
        case ["env", "instruction.md"] | ["env", "steps", _, "instruction.md"]:
            return "instruction"
        case ["env", "solution", _, *_] | ["env", "steps", _, "solution", _, *_]:
            return "solution"
        case ["env", "tests", _, *_] | ["env", "steps", _, "tests", _, *_]:
            return "tests"
        case ["trajectories", _, *_]:
            return "trajectory"
    return "other"


def agent_view(snapshot: Snapshot) -> Listing:
    """The instruction and the environment, without the links that lead out of those."""
    links = LinkResolver(link_targets(snapshot.entries))

    def stays_inside(link: str) -> bool:
        try:
            return bool(_VISIBLE.match(links.resolve(link) or link))
        except Escape:
            return False

    visible = (entry for path, entry in snapshot.entries.items() if _VISIBLE.match(path))
    return {entry.path: entry for entry in visible if entry.kind != "l" or stays_inside(entry.path)}


def is_beyond_view(folder: str) -> bool:
    return not (_VISIBLE.match(folder) or _ABOVE_VISIBLE.fullmatch(folder))


def json_lines(task: Task, path: str) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number. Only LF ends one: U+2028 may stand in a string."""
    with task.snapshot.open(path) as file:
        for number, line in enumerate(iter(partial(file.readline, task.limits.max_line_size + 1), b""), 1):
            enforce_record_size(task.limits, len(line) - line.endswith(b"\n"), path)
            if content := line.removeprefix(codecs.BOM_UTF8).strip():
                yield number, content


def enforce_record_size(limits: Limits, size: int, path: str) -> None:
    """A trajectory, like a line that holds a whole conversation, is parsed in one piece."""
    if size > limits.max_line_size:
        message = f"Past the limit of {limits.max_line_size:,} bytes in one trajectory or line (--max-line-size)."
        raise Refusal(LIMIT_EXCEEDED.at(path, message, "If you expect this much, raise it with --max-line-size."))
