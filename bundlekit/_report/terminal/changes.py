"""What `diff` found, as rows of a label and its text."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from bundlekit._integrity.names import MANIFEST
from bundlekit._report.sections.changes import Changes, FieldChange, FileChange, TaskChange

Rows = Iterator[tuple[str, str]]

_SHOWN = 5
_FIELDS_SHOWN = 12
_LONGEST_VALUE = 40


def change_rows(changes: Changes) -> Rows:
    yield "from", f"{changes.old_name}  {changes.old_id or ''}".rstrip()
    if changes.tasks is not None:
        yield from _task_rows(changes.tasks)
    files = [each for each in changes.files if not (changes.tasks is not None and each.path.startswith("tasks/"))]
    fields = [f"{each.field}: {_value(each.old)} -> {_value(each.new)}" for each in changes.fields if _is_own(each)]
    for role in changes.roles:
        if role == "manifest" and fields:
            yield from _block(role, fields, _FIELDS_SHOWN)
        elif own := [each for each in files if each.role == role]:
            counts = Counter("mode only" if each.change == "mode" else each.change for each in own)
            tally = [", ".join(f"{count:,} {change}" for change, count in counts.items())] * (len(own) > _SHOWN)
            yield from _block(role, [*tally, *map(_file, own)], _SHOWN + len(tally))
    parts = [
        f"{part.change:<8} {part.path}" + f"  (absent from {' and '.join(part.absent).upper()})" * bool(part.absent)
        for part in changes.withheld
    ]
    yield from _block("withheld", parts, _SHOWN)


def _is_own(change: FieldChange) -> bool:
    return change.path == MANIFEST


def _task_rows(tasks: list[TaskChange]) -> Rows:
    for change in ("added", "removed", "changed", "moved", "unknown"):
        yield from _block(change, [_task(task) for task in tasks if task.change == change], 2 * _SHOWN)


def _task(task: TaskChange) -> str:
    moved = task.change not in ("added", "removed") and task.old_split != task.new_split
    split = f"{task.old_split or 'no split'} -> {task.new_split or 'no split'}" * moved
    return "  ".join(filter(None, (task.name, ", ".join(task.roles), split)))


def _file(change: FileChange) -> str:
    return f"{change.change:<8} {f'{change.old_path} -> ' if change.old_path else ''}{change.path}"


def _block(label: str, lines: list[str], most: int) -> Rows:
    for number, line in enumerate(lines[:most]):
        yield "" if number else label, line
    if len(lines) > most:
        yield "", f"and {len(lines) - most:,} more, which --json lists"


def _value(value: Any) -> str:
    text = "none" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."
