"""Which files, fields, rewards and withheld parts differ between two outlines."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args

from bundlekit._findings.findings import encodable
from bundlekit._integrity.listing import EMPTY_DIGEST, FILE_KINDS
from bundlekit._integrity.names import MANIFEST, folders_of
from bundlekit._integrity.parts import part_holding
from bundlekit._report.sections.changes import ChangeRole, Changes, FieldChange, FileChange, PartChange, RewardChange
from bundlekit._task.manifest import TASK_FORMAT
from bundlekit._task.roles import role_of
from bundlekit._task.task import ENV, EVIDENCE
from bundlekit._verify.versions.outline import Files, Outline

_ROLES: dict[str, ChangeRole] = {
    "repo": "repo",
    "instruction": "instruction",
    "solution": "solution",
    "tests": "grader",
    "trajectory": "trajectories",
}
_SIDES: tuple[Literal["old", "new"], ...] = ("old", "new")


def differences(old: Outline, new: Outline) -> Changes:
    hidden, is_task = [*old.absent, *new.absent], TASK_FORMAT in (old.info.format, new.info.format)
    before, after = (
        {path: entry for path, entry in side.files.items() if not part_holding(path, hidden)} for side in (old, new)
    )
    files = sorted(_files(before, after, is_task), key=lambda change: change.path)
    parts = [_part(path, old, new, files) for path in sorted({*old.parts, *new.parts})]
    roles = {change.role for change in files}
    roles |= {role_in_task(f"{part.path}/*") if is_task else "other" for part in parts if is_unseen_change(part)}
    rewards = [
        RewardChange(path, old.rewards[path], reward)
        for path, reward in new.rewards.items()
        if old.rewards.get(path, reward) != reward and not any(f"{each}/".startswith(f"{path}/") for each in hidden)
    ]
    return Changes(
        old_name=old.info.name,
        old_id=old.info.id,
        roles=in_order(roles),
        files=files,
        fields=list(_fields(old.fields, new.fields, "")),
        rewards=rewards,
        withheld=parts,
    )


def is_unseen_change(part: PartChange) -> bool:
    return bool(part.absent) and part.change not in ("unchanged", "unknown")


def in_order(roles: Iterable[ChangeRole]) -> list[ChangeRole]:
    return sorted(set(roles), key=get_args(ChangeRole).index)


def role_in_task(path: str) -> ChangeRole:
    if role := _ROLES.get(role_of(path)):
        return role
    if path.startswith(f"{ENV}/"):
        return "documents" if path == f"{ENV}/README.md" else "environment"
    return "evidence" if path.startswith(f"{EVIDENCE}/") else _plain_role(path)


def _plain_role(path: str) -> ChangeRole:
    if path == MANIFEST:
        return "manifest"
    return "documents" if "/" not in path and path.lower().endswith((".md", ".rst", ".pdf")) else "other"


def _files(old: Files, new: Files, is_task: bool) -> Iterator[FileChange]:
    role = role_in_task if is_task else _plain_role
    # A folder that was filled or emptied is told by its files.
    filled = folders_of([*old, *new])
    gone, come = (
        {path: entry for path, entry in one.items() if path not in other and not (entry[0] == "d" and path in filled)}
        for one, other in ((old, new), (new, old))
    )
    for path, (kind, digest) in new.items():
        if (was := old.get(path)) and was != (kind, digest):
            mode_only = was[1] == digest and kind in FILE_KINDS and was[0] in FILE_KINDS
            yield FileChange(encodable(path), role(path), "mode" if mode_only else "changed")
    for path, origin in _renames(gone, come, is_task):
        del gone[origin], come[path]
        yield FileChange(encodable(path), role(path), "renamed", encodable(origin))
    yield from (FileChange(encodable(path), role(path), "removed") for path in gone)
    yield from (FileChange(encodable(path), role(path), "added") for path in come)


def _renames(gone: Files, come: Files, is_task: bool) -> list[tuple[str, str]]:
    """Pairs with the same bytes and role: first those that kept their own name, as in a folder that was moved."""
    pairs: dict[str, str] = {}
    for by_name in (True, False):
        origins, taken = defaultdict(list), set(pairs.values())
        for path in reversed(gone):
            if path not in taken and gone[path][1] != EMPTY_DIGEST:
                origins[_likeness(path, gone, is_task, by_name)].append(path)
        for path in come:
            if path not in pairs and (found := origins.get(_likeness(path, come, is_task, by_name))):
                pairs[path] = found.pop()
    return list(pairs.items())


def _likeness(path: str, files: Files, is_task: bool, by_name: bool) -> tuple[object, ...]:
    kind, digest = files[path]
    return digest, kind == "l", is_task and role_in_task(path), by_name and path.rpartition("/")[2]


def _fields(old: dict[str, Any], new: dict[str, Any], prefix: str) -> Iterator[FieldChange]:
    for name in dict.fromkeys([*new, *old]):
        before, after = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _fields(before, after, f"{prefix}{name}.")
        elif before != after or isinstance(before, bool) != isinstance(after, bool):
            yield FieldChange(MANIFEST, encodable(prefix + name), _encodable(before), _encodable(after))


def _encodable(value: Any) -> Any:
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _part(path: str, old: Outline, new: Outline, files: list[FileChange]) -> PartChange:
    absent = tuple(name for name, side in zip(_SIDES, (old, new), strict=True) if part_holding(path, side.absent))
    in_old, in_new = (
        any(part_holding(each, [path]) for each in (*side.parts, *side.files)) or bool(part_holding(path, side.absent))
        for side in (old, new)
    )
    if in_old != in_new:
        return PartChange(path, "added" if in_new else "removed", absent)
    if not absent and not any(part_holding(each, [path]) for each in (*old.absent, *new.absent)):
        touched = any(part_holding(each, [path]) for change in files for each in (change.path, change.old_path or ""))
        return PartChange(path, "changed" if touched else "unchanged", absent)
    before, after = old.parts.get(path), new.parts.get(path)
    if not (before and after):
        return PartChange(path, "unknown", absent)
    return PartChange(path, "unchanged" if before == after else "changed", absent)
