"""A predev-task, as the checks see it."""

import functools
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Code
from bundlekit._integrity.links import Escape, LinkResolver
from bundlekit._integrity.snapshot import Snapshot, link_targets
from bundlekit._task.task_manifest import TaskManifest
from bundlekit._util.caching import cached_property
from bundlekit._util.limits import Limits

ENV = "env"
ENVIRONMENT = "env/environment"
SOLUTION = "env/solution"
TESTS = "env/tests"
EVIDENCE = "qa-evidence"
TRAJECTORIES = "trajectories"
GOLD = "trajectories/gold"

P = ParamSpec("P")
R = TypeVar("R")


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
