"""What `init` needs to know to make a pack."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bundlekit._core.errors import UsageError
from bundlekit._core.litter import MAC_FOLDER
from bundlekit._core.names import MANIFEST, TASKS
from bundlekit._layout.manifest import PACK_FORMAT, Manifest
from bundlekit._layout.task import ENV
from bundlekit._layout.task_manifest import UNKNOWN_LICENSE, UNKNOWN_PRODUCER
from bundlekit._ops.adopt.source import spdx
from bundlekit._ops.adopt.survey import as_id

_MARKS_OF_A_TASK = ("task.toml", "instruction.md")


def is_task(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS_OF_A_TASK)


def harbor_tasks(source: Path) -> dict[str, Path]:
    """The Harbor tasks in `source`, or in its tasks/, by the ids that they will have. Nothing if it is one task."""
    if is_task(source) or ((source / MANIFEST).exists() and is_task(source / ENV)):
        return {}
    tasks: dict[str, Path] = {}
    for folder in [each for each in visible_folders(source) if is_task(each)] or visible_folders(source / TASKS):
        if is_task(folder) and (first := tasks.setdefault(as_id(folder.name).lower(), folder)) != folder:
            raise UsageError(f"{first} and {folder} would get the same id. Rename one of them.")
    return {as_id(folder.name): folder for folder in tasks.values()}


def visible_folders(parent: Path) -> list[Path]:
    children = sorted(parent.iterdir()) if parent.is_dir() else []
    return [each for each in children if each.is_dir() and not each.name.startswith(".") and each.name != MAC_FOLDER]


def pack_fields(root: Path, tasks: Mapping[str, Manifest]) -> dict[str, Any]:
    """A new pack's manifest, from what its tasks say."""
    producers = {task.producer for task in tasks.values()}
    licenses = sorted({task.source.license for task in tasks.values()})
    joined = " AND ".join(f"({each})" if " " in each and len(licenses) > 1 else each for each in licenses)
    return {
        "format": PACK_FORMAT,
        "id": as_id(Path(os.path.abspath(root)).name),
        "version": "1.0.0",
        "producer": producers.pop() if len(producers) == 1 else UNKNOWN_PRODUCER,
        "source": {"license": (UNKNOWN_LICENSE not in licenses and spdx(joined)) or UNKNOWN_LICENSE},
    }
