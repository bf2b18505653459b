"""The section that a report of `diff` adds."""

from typing import Any, Literal

import msgspec

ChangeRole = Literal[
    "repo",
    "instruction",
    "environment",
    "solution",
    "grader",
    "evidence",
    "trajectories",
    "manifest",
    "documents",
    "other",
]


class FileChange(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """`mode` is a change of the exec bit alone. A renamed file has the same bytes as `old_path` had."""

    path: str
    role: ChangeRole
    change: Literal["added", "removed", "changed", "renamed", "mode"]
    old_path: str | None = None


class FieldChange(msgspec.Struct, frozen=True):
    """A field of the manifest at `path`, such as `source.commit`. It is null on the side that lacks it."""

    path: str
    field: str
    old: Any
    new: Any


class RewardChange(msgspec.Struct, frozen=True):
    """A gate's reward, or the mean of a run's trials. Null is no reward."""

    path: str
    old: float | None
    new: float | None


class PartChange(msgspec.Struct, frozen=True):
    """A withheld part. `absent` names the sides on which it was not at hand, and so was known by its digest alone."""

    path: str
    change: Literal["unchanged", "changed", "added", "removed", "unknown"]
    absent: tuple[Literal["old", "new"], ...]


class TaskChange(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A task of a pack. One that only `moved` has the same bytes, in another split."""

    name: str
    change: Literal["added", "removed", "changed", "moved", "unknown"]
    roles: tuple[ChangeRole, ...] = ()
    old_split: str | None = None
    new_split: str | None = None


class Changes(msgspec.Struct, kw_only=True):
    """How the report's bundle differs from the one that is called `old_name`. `tasks` is null unless they are packs."""

    old_name: str
    old_id: str | None
    roles: list[ChangeRole]
    files: list[FileChange]
    fields: list[FieldChange]
    rewards: list[RewardChange]
    withheld: list[PartChange]
    tasks: list[TaskChange] | None = None

    def any(self) -> bool:
        return bool(self.roles or self.files or self.tasks)
