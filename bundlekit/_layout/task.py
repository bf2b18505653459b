"""A predev-task, as the checks see it."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

from bundlekit._core.limits import Limits
from bundlekit._core.snapshot import Snapshot
from bundlekit._layout.task_manifest import TaskManifest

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
