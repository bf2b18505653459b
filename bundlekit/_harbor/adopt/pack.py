"""Adopting a pack: each of its tasks, and then its own manifest."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bundlekit._bundle.received import manifest_if_any
from bundlekit._findings.codes.task import LAYOUT_INFERRED, LAYOUT_MISSING
from bundlekit._findings.errors import UsageError
from bundlekit._findings.findings import Finding, encodable
from bundlekit._harbor.adopt.copying import copy_in, require_place
from bundlekit._harbor.adopt.request import NEXT_STEPS, Adoption, not_applied, parties, with_given
from bundlekit._harbor.adopt.source import spdx
from bundlekit._harbor.adopt.survey import as_id
from bundlekit._harbor.adopt.task import adopt_in_place, is_task
from bundlekit._integrity.litter import MAC_FOLDER
from bundlekit._integrity.names import MANIFEST, TASKS
from bundlekit._report.report import BundleInfo, Report, conclude
from bundlekit._task.manifest import PACK_FORMAT, Manifest, manifest_fields, parse_manifest
from bundlekit._task.task import ENV
from bundlekit._task.task_manifest import UNKNOWN_LICENSE, UNKNOWN_PRODUCER
from bundlekit._util.atomic import write_files
from bundlekit._util.json_files import encode_fields
from bundlekit._util.limits import Limits


def harbor_tasks(source: Path) -> dict[str, Path]:
    """The Harbor tasks in `source`, or in its tasks/, by the ids that they will have. Nothing if it is one task."""
    if is_task(source) or ((source / MANIFEST).exists() and is_task(source / ENV)):
        return {}
    tasks: dict[str, Path] = {}
    for folder in [each for each in _visible_folders(source) if is_task(each)] or _visible_folders(source / TASKS):
        if is_task(folder) and (first := tasks.setdefault(as_id(folder.name).lower(), folder)) != folder:
            raise UsageError(f"{first} and {folder} would get the same id. Rename one of them.")
    return {as_id(folder.name): folder for folder in tasks.values()}


def copy_in_all(source: Path, sources: Mapping[str, Path], request: Adoption) -> Report:
    require_place(source, Path(os.path.realpath(request.target / TASKS)))
    if os.path.lexists(request.target / ENV):
        raise UsageError(f"{request.target} is one task, and {source} holds several. Choose a new folder for the pack.")
    report = adopt_pack(sources, request)
    beside = _visible_folders(next(iter(sources.values())).parent)
    message = "It has no task.toml or instruction.md, so it was not copied."
    left = [
        LAYOUT_MISSING.at(str(each), message, "If it is a task, add them and run this again.", severity="warning")
        for each in beside
        if not is_task(each)
    ]
    report.findings += left
    return report


def adopt_pack(sources: Mapping[str, Path], request: Adoption) -> Report:
    """`sources` are copied in. The tasks that are there already are adopted as they are."""
    from bundlekit._verify.packs.each_task import for_each_task, labelled, pack_outcome

    root, kept = request.target, _pack_manifest(request)
    present = [each.name for each in _visible_folders(root / TASKS) if not each.is_symlink()]
    if not (names := sorted({*sources, *present})):
        raise UsageError(f"{root / TASKS} holds no task. Put them there, or copy them in with --from.")
    if plain := next((name for name in present if is_task(root / TASKS / name)), None):
        remedy = f"Copy them into a pack: bundlekit init NEW --from {shlex.quote(str(root / TASKS))}"
        raise UsageError(f"{root / TASKS / plain} is a plain Harbor task. {remedy}")
    producer = request.producer or (kept["producer"] if kept and kept["producer"] != UNKNOWN_PRODUCER else None)
    earlier = _pack_fields(root, _task_manifests(root, present, request.limits)) if sources else {}

    def adopt_one(name: str) -> Report:
        target = root / TASKS / name
        own = request.producer if os.path.lexists(target / MANIFEST) else producer
        one = replace(request, target=target, producer=own, progress=labelled(request.progress, name))
        return copy_in(sources[name], one) if name in sources else adopt_in_place(one)

    results, written = for_each_task("init", names, adopt_one)
    manifests = _task_manifests(root, names, request.limits)
    fresh = _pack_fields(root, manifests)
    fields = with_given(kept or fresh, earlier if kept else fresh, request)
    if manifests and fields != kept:
        write_files({root / MANIFEST: encode_fields(fields)})
        written.insert(0, encodable(str(root / MANIFEST)))
    info, findings = BundleInfo(fields["id"], PACK_FORMAT), list(_pack_advice(fields, request))
    return pack_outcome(conclude("init", info, [NEXT_STEPS], findings, written=written), fields, results)


def _visible_folders(parent: Path) -> list[Path]:
    children = sorted(parent.iterdir()) if parent.is_dir() else []
    return [each for each in children if each.is_dir() and not each.name.startswith(".") and each.name != MAC_FOLDER]


def _pack_fields(root: Path, tasks: Mapping[str, Manifest]) -> dict[str, Any]:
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


def _task_manifests(root: Path, names: list[str], limits: Limits) -> dict[str, Manifest]:
    paths = {name: path for name in names if (path := root / TASKS / name / MANIFEST).is_file()}
    read = {name: manifest_if_any({MANIFEST: path.read_bytes()}, limits) for name, path in paths.items()}
    return {name: manifest for name, manifest in read.items() if manifest}


def _pack_manifest(request: Adoption) -> dict[str, Any]:
    if not os.path.lexists(path := request.target / MANIFEST):
        return {}
    document = path.read_bytes()
    if (declared := parse_manifest(document, request.limits).format) != PACK_FORMAT:
        raise UsageError(f"{path} has the format {declared}. Move it away to have one written for a pack.")
    return dict(manifest_fields(document, request.limits))


def _pack_advice(fields: dict[str, Any], request: Adoption) -> Iterator[Finding]:
    yield from (LAYOUT_INFERRED.at(MANIFEST, remark) for remark in not_applied(fields, request))
    for key, value in parties(fields).items():
        if value in (UNKNOWN_PRODUCER, UNKNOWN_LICENSE):
            yield LAYOUT_MISSING.at(
                MANIFEST, f'"{key}" is not known.', f"Run this again with --{key}.", severity="warning"
            )
