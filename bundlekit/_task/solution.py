"""A task's repo, its solution, and the variants that the gates put on top of that."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from bundlekit._integrity.listing import REPO
from bundlekit._task.harbor_env import DOCKERFILE, read_document
from bundlekit._task.patch_apply import Applied, Tree, apply_to_tree, refuse_unsafe_paths
from bundlekit._task.patch_parser import EXECUTABLE, FILE, LINK, FilePatch, PatchError, PatchTooCostly, parse_patch
from bundlekit._task.run_record import CHANGE
from bundlekit._task.task import SOLUTION, Task, once_per_task

CANONICAL = f"{SOLUTION}/canonical.patch"
PATCH_SUFFIXES = (".patch", ".diff")
VARIANT_KINDS = ("conforming", "faulty", "zero-tests")
_MAKES_A_REPOSITORY = re.compile(rb"^[^#\n]*\bgit\b[^\n|;&]{0,200}\b(?:init|clone)\b", re.MULTILINE)
_MODES = {"f": FILE, "x": EXECUTABLE, "l": LINK}


class Attempt(NamedTuple):
    """The result of one patch. `effect` is equal for patches that do the same, and None if it does nothing."""

    error: PatchError | None = None
    applied: bool = False
    effect: bytes | None = None
    unchecked: tuple[str, ...] = ()
    file_count: int | None = None


def is_present(task: Task, path: str) -> bool:
    return task.snapshot.exists(path) or task.snapshot.exists(task.followed(path))


@once_per_task
def solution_patch(task: Task) -> str | None:
    """The path of canonical.patch or, failing that, of the only patch in the solution's folder."""
    if is_present(task, CANONICAL):
        return task.followed(CANONICAL)
    entries = task.snapshot.under(task.followed(SOLUTION))
    patches = [entry.path for entry in entries if entry.path.lower().endswith(PATCH_SUFFIXES)]
    return task.followed(patches[0]) if len(patches) == 1 else None


def read_patch(task: Task, path: str) -> list[FilePatch]:
    """Raises PatchError."""
    path = task.followed(path)
    if not task.snapshot.is_file(path):
        raise PatchError("It is not a file, nor a link to one.")
    if task.snapshot.entries[path].size > task.limits.max_document_size:
        raise PatchTooCostly(f"It is past the limit of {task.limits.max_document_size:,} bytes in a patch.")
    return parse_patch(task.snapshot.read(path))


@once_per_task
def repo_tree(task: Task) -> Tree | None:
    snapshot, root = task.snapshot, task.followed(REPO)
    entries = {entry.path[len(root) + 1 :]: entry for entry in snapshot.under(root) if entry.kind in _MODES}

    def read(path: str) -> bytes:
        target = entries[path].target
        return snapshot.read(entries[path].path) if target is None else target.encode("utf-8", "surrogateescape")

    return Tree({path: _MODES[entry.kind] for path, entry in entries.items()}, read) if entries else None


def apply_file(task: Task, path: str, tree: Tree) -> Applied:
    """Apply the bundle's patch at `path`. Raises PatchError."""
    return _apply(task, read_patch(task, path), tree)


def _apply(task: Task, files: list[FilePatch], tree: Tree) -> Applied:
    return apply_to_tree(files, tree, task.limits.max_document_size, in_repository=_is_git_repository(task))


@once_per_task
def _is_git_repository(task: Task) -> bool:
    """Whether the task makes its repo a git repository. Only there does `git apply` read .gitattributes."""
    scripts = (read_document(task, path) or b"" for path in (DOCKERFILE, f"{SOLUTION}/solve.sh"))
    return any(_MAKES_A_REPOSITORY.search(script) for script in scripts)


@once_per_task
def solution(task: Task) -> tuple[Attempt, Applied | None]:
    path = solution_patch(task)
    return attempt(task, path, repo_tree(task)) if path else (Attempt(), None)


@once_per_task
def solved_files(task: Task) -> dict[str, bytes | None] | None:
    """What the solution writes or deletes (None). None if there is no repo or patch, or it does not apply."""
    _, applied = solution(task)
    return applied.contents() if applied else None


@once_per_task
def solved_tree(task: Task) -> Tree | None:
    repo, (_, applied) = repo_tree(task), solution(task)
    return repo.after(applied.changes) if repo and applied else None


@once_per_task
def is_already_solved(task: Task) -> bool:
    """Whether the solution does not apply to the repo, but can be taken out of it."""
    path, repo = solution_patch(task), repo_tree(task)
    if path and repo and solution(task)[0].error:
        with suppress(PatchError):
            undoing = [file.reversed() for file in reversed(read_patch(task, path))]
            return bool(_apply(task, undoing, repo).contents())
    return False


@once_per_task
def variant(task: Task, folder: str) -> Attempt:
    path = f"{folder}/{CHANGE}"
    return attempt(task, path, solved_tree(task))[0] if is_present(task, path) else Attempt()


@once_per_task
def repeated_variants(task: Task) -> dict[str, str]:
    """For each variant that does just what an earlier one does, the folder of that one."""
    first: dict[bytes, str] = {}
    repeated = {}
    for folder, kind in task.gate_folders().items():
        effect = variant(task, folder).effect if kind in VARIANT_KINDS else None
        if effect and first.setdefault(effect, folder) != folder:
            repeated[folder] = first[effect]
    return repeated


def variant_changes_something(task: Task, folder: str) -> bool:
    """Whether the gate counts as a variant: its patch is sound, and makes a change that no earlier one makes."""
    return variant(task, folder).effect is not None and folder not in repeated_variants(task)


def attempt(task: Task, path: str, tree: Tree | None) -> tuple[Attempt, Applied | None]:
    """Apply the patch at `path` or, with no tree, judge it by its text alone."""
    count = None
    try:
        files = read_patch(task, path)
        count = len({file.path for file in files})
        if tree is None:
            refuse_unsafe_paths(files)
            unchecked = tuple(file.path for file in files if file.lacks_data)
            return Attempt(None, False, _digest(_stated_changes(files)), unchecked, count), None
        applied = _apply(task, files, tree)
    except PatchError as error:
        # A new one, since the traceback would keep the whole patch in memory.
        return Attempt(type(error)(str(error)), file_count=count), None
    return Attempt(None, True, _digest(_made_changes(applied)), tuple(applied.unchecked), count), applied


def _made_changes(applied: Applied) -> Iterable[object]:
    for path, blob in applied.changes.items():
        if blob is None:
            yield path
        elif blob.data is not None:
            yield path, blob.mode, hashlib.sha256(blob.data).digest()


def _stated_changes(files: list[FilePatch]) -> Iterable[object]:
    for file in files:
        edits = [(hunk.old_start, hunk.old, hunk.new) for hunk in file.hunks if hunk.old != hunk.new]
        mode = file.new_mode if file.new_mode != file.old_mode else None
        if not file.lacks_data and (edits or mode or file.forward or file.old_path != file.new_path):
            yield file.old_path, file.new_path, mode, edits, file.forward


def _digest(changes: Iterable[object]) -> bytes | None:
    text = "\n".join(sorted(map(ascii, changes)))
    return hashlib.sha256(text.encode()).digest() if text else None
