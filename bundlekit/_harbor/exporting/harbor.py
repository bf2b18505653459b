"""A Harbor dataset: a folder for each task, dataset.toml, and the registry.json that verifiers is pointed at."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from bundlekit._bundle.extract import write_tree
from bundlekit._findings.codes.export import EXPORT_DIFFERS, EXPORT_UNLOADABLE
from bundlekit._findings.errors import UsageError
from bundlekit._findings.findings import Finding, encodable
from bundlekit._harbor.adopt.survey import as_id
from bundlekit._harbor.exporting.harbor_form import from_env, obstacles, standalone
from bundlekit._harbor.exporting.receipts import Delivery, Receipt, Result
from bundlekit._integrity.names import TASKS
from bundlekit._integrity.parts import parts_touching
from bundlekit._task.harbor.digest import harbor_digest
from bundlekit._task.harbor.env import harbor_config
from bundlekit._task.task import ENV, Task
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted

_DATASET, _REGISTRY = "dataset.toml", "registry.json"


class HarborTarget:
    def add(self, task: Task, receipt: Receipt, work: Path) -> None:
        alone, changes = standalone(task)
        (folder := work / receipt.name).mkdir()
        write_tree(from_env(alone), folder, None)
        package = harbor_config(alone).toml.task
        receipt.harbor_name, receipt.digest = package.name if package else None, harbor_digest(alone)
        receipt.findings += [*changes, *obstacles(alone)]
        for part in parts_touching(ENV, task.snapshot.absent):
            message = "It is withheld, so the exported task lacks it, and has another digest than the whole task."
            receipt.findings.append(EXPORT_DIFFERS.at(part, message, "Give the part with --with.", severity="warning"))
        if not receipt.digest:
            message = f"Harbor cannot read a .gitignore or .harborignore in it, so it has no digest for {_DATASET}."
            receipt.findings.append(EXPORT_UNLOADABLE.at(ENV, message))
        receipt.exported = True

    def finish(self, delivery: Delivery, work: Path, root: Path, jobs: int, progress: Progress | None) -> Result:
        tasks = [each for each in delivery.receipts if each.exported]
        if not tasks:
            return Result("There is no task to export.", is_empty=True)
        for task in tasks:
            if task.name.lower() in (_DATASET, _REGISTRY):
                raise UsageError(f"The task {task.name} has the name of a file that Harbor needs. Use `unpack`.")
            (work / task.name).rename(root / task.name)
        _write_dataset(root / _DATASET, delivery, tasks)
        with (root / _REGISTRY).open("w", encoding="utf-8", newline="\n") as file:
            json.dump(list(_registry(delivery, tasks)), file, indent=2)
            file.write("\n")
        sides = Counter(delivery.sides[task.name] for task in tasks if task.name in delivery.sides)
        by_side = "".join(f", {count:,} of them in {side}" for side, count in sides.items())
        return Result(f"{counted(len(tasks), 'Harbor task')}{by_side}", list(_shared_names(tasks)))


def _write_dataset(path: Path, delivery: Delivery, tasks: list[Receipt]) -> None:
    manifest, bundle = delivery.manifest, delivery.report.bundle
    organisation = _name(manifest.producer).lower()
    about = {
        "name": f"{organisation}/{_dataset_name(delivery, delivery.split)}",
        "version": encodable(manifest.version),
        "description": encodable(manifest.title or ""),
        "authors": [{"name": encodable(manifest.producer)}],
    }
    metadata = {"bundle_id": bundle and bundle.id, "license": manifest.source.license, "split": delivery.split}
    known = {key: encodable(value) for key, value in metadata.items() if value}
    with path.open("wb") as file:
        tomli_w.dump({"schema_version": "1.0", "dataset": about, "metadata": known}, file)
        for task in (each for each in tasks if each.digest):
            file.write(b"\n[[tasks]]\n")
            tomli_w.dump(
                {"name": task.harbor_name or f"{organisation}/{_name(task.name)}", "digest": task.digest}, file
            )


def _registry(delivery: Delivery, tasks: list[Receipt]) -> Iterator[dict[str, Any]]:
    """One dataset of all that was exported, and one for each split."""
    datasets: dict[str, list[dict[str, str]]] = defaultdict(list)
    names = {side: _dataset_name(delivery, side) for side in {None, delivery.split, *delivery.sides.values()}}
    for task in tasks:
        entry = {"name": task.name, "path": task.name}
        for side in dict.fromkeys((delivery.split, delivery.sides.get(task.name, delivery.split))):
            datasets[names[side]].append(entry)
    manifest = delivery.manifest
    for name, entries in datasets.items():
        yield {"name": name, "version": manifest.version, "description": manifest.title or "", "tasks": entries}


def _dataset_name(delivery: Delivery, side: str | None) -> str:
    return _name(delivery.manifest.id) + ("" if side is None else f"-{delivery.label(side)}")


def _name(text: str) -> str:
    """Half of Harbor's org/name."""
    return re.sub(r"\.{2,}", ".", as_id(text))


def _shared_names(tasks: list[Receipt]) -> Iterator[Finding]:
    for name, count in Counter(task.harbor_name for task in tasks if task.harbor_name).items():
        if count > 1:
            message = (
                f"{count:,} tasks have the [task].name {name}. They run from this folder, with their results under "
                "that one name; once published, they are versions of one task, and verifiers refuses the dataset."
            )
            yield EXPORT_UNLOADABLE.at(TASKS, message, "Ask the vendor to give each task its own name.")
