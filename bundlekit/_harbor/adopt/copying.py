"""`init --from`: copying a Harbor task in as env/, whole or not at all."""

import os
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from bundlekit._bundle.extract import write_tree
from bundlekit._bundle.load import Loaded, load
from bundlekit._findings.errors import UsageError
from bundlekit._findings.findings import encodable, has_error
from bundlekit._harbor.adopt.request import Adoption
from bundlekit._harbor.adopt.task import adopt, is_task, refused
from bundlekit._integrity.parts import part_holding
from bundlekit._report.report import Report
from bundlekit._task.task import ENV
from bundlekit._util.atomic import staged_folder


def copy_in(source: Path, request: Adoption) -> Report:
    target = Path(os.path.realpath(request.target))
    _require_room(source, target)
    with load(source, request.limits, request.progress) as loaded, ExitStack() as undo:
        if not loaded.whole or has_error(loaded.findings):
            return refused(loaded.findings)
        if os.path.lexists(target / ENV):
            _require_same(loaded, source, target / ENV, request)
            return adopt(target, replace(request, repeated=True))
        if target.exists():
            with staged_folder(target / ENV) as staged:
                _write_task(loaded, staged, request)
            undo.callback(shutil.rmtree, target / ENV, ignore_errors=True)
            report = adopt(target, request)
        else:
            with staged_folder(target) as staged:
                (staged / ENV).mkdir()
                _write_task(loaded, staged / ENV, request)
                report = adopt(staged, request)
        undo.pop_all()
    report.written = [encodable(str(request.target / ENV)), *(report.written or ())]
    return report


def _require_room(source: Path, target: Path) -> None:
    if not is_task(source):
        inside = next((path.parent for path in sorted(source.glob("*/task.toml"))), None)
        remedy = f"Name the folder of one task, such as {inside}." if inside else "Name the folder that holds them."
        raise UsageError(f"{source} is not a Harbor task: it has no task.toml or instruction.md. {remedy}")
    require_place(source, target)


def require_place(source: Path, target: Path) -> None:
    if target.is_relative_to(source.resolve()):
        raise UsageError(f"{target} is inside the task that would be copied. Choose a place outside it.")
    if not (nearest := next(path for path in (target, *target.parents) if os.path.lexists(path))).is_dir():
        raise UsageError(f"{nearest} is not a folder. Choose another name.")


def _require_same(task: Loaded, source: Path, env: Path, request: Adoption) -> None:
    """An env/ that is there already must be the copy that this would make."""
    if env.is_dir() and not env.is_symlink() and not env.samefile(source):
        with load(env, request.limits, request.progress) as copy:
            ours, theirs = (
                {path: each.sha256 for path, each in side.snapshot.entries.items() if not part_holding(path, [".git"])}
                for side in (copy, task)
            )
        # The shim for Harbor may have been added.
        if theirs.items() <= ours.items() and ours.keys() - theirs.keys() <= {"tests/test.sh"}:
            return
    raise UsageError(f"{env} already exists, and is never overwritten. Leave out --from to adopt it.")


def _write_task(loaded: Loaded, env: Path, request: Adoption) -> None:
    write_tree(loaded.snapshot, env, request.progress)
    # The history of the task's own folder is no part of the task.
    shutil.rmtree(env / ".git", ignore_errors=True)
