"""The manifest that can be read off a task's files. What only the vendor knows is left out."""

import json
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from bundlekit._audit.claims import patch_files, repo_files
from bundlekit._audit.traces.check import trace_rows
from bundlekit._audit.trials.check import gold_turns
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import encodable
from bundlekit._harbor.adopt.source import source_license, source_name
from bundlekit._harbor.adopt.weights import reward_from
from bundlekit._integrity.snapshot import Snapshot
from bundlekit._task.evidence.grading import grade, trial_folders
from bundlekit._task.harbor.env import harbor_config, read_document
from bundlekit._task.manifest import TASK_FORMAT
from bundlekit._task.task import ENV, EVIDENCE, TRAJECTORIES, Task
from bundlekit._task.task_manifest import (
    FIXED_GATES,
    UNKNOWN_LICENSE,
    UNKNOWN_PRODUCER,
    FolderName,
    Reward,
    parse_task_manifest,
)
from bundlekit._task.trials.trajectory import TRAJECTORY, read_trajectory
from bundlekit._util.limits import Limits

_LONGEST_TITLE = 120


def survey(
    snapshot: Snapshot, limits: Limits, name: str, producer: str | None, license: str | None
) -> tuple[dict[str, Any], list[str]]:
    """The manifest's fields, and a remark on each value that was read off the files and that the vendor must check."""
    fields: dict[str, Any] = {"format": TASK_FORMAT, "id": as_id(name), "version": "1.0.0"}
    least = {**fields, "producer": UNKNOWN_PRODUCER, "source": {"license": UNKNOWN_LICENSE}}
    task, remarks = Task(snapshot, parse_task_manifest(least), limits), []
    if not producer and (producer := _authors(task)):
        remarks.append(f'"producer" is {producer}, the author in env/task.toml.')
    if not license and (found := source_license(task)):
        license = found[0]
        remarks.append(f'"license" is {license}, as in {found[1]}.')
    if title := _title(task):
        fields["title"] = title
    fields["producer"] = producer or UNKNOWN_PRODUCER
    named = {"name": encodable(source)} if (source := source_name(task)) else {}
    fields["source"] = {**named, "license": license or UNKNOWN_LICENSE}
    gates = {gate: gate.lower() for gate in _folder_names(task, EVIDENCE) if gate.lower() in FIXED_GATES}
    declared = {"gates": gates, "runs": _runs(task)}
    task = replace(task, manifest=parse_task_manifest(fields | declared), memory={})
    fields |= {"reward": reward_fields(logged_reward(task)), **declared}
    return fields | {"claims": _claims(task)}, remarks


def as_id(name: str) -> str:
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return re.sub(r"[^A-Za-z0-9._-]+", "-", plain).lstrip("._-")[:200].rstrip("-") or "task"


def _authors(task: Task) -> str | None:
    toml = harbor_config(task).toml
    names = [author.name for author in toml.task.authors] if toml.task else []
    names = names or [toml.metadata.get("author_name", "")]
    known = [name.strip() for name in names if isinstance(name, str) and name.strip().lower() not in ("", "unknown")]
    return ", ".join(known) or None


def _title(task: Task) -> str:
    package = harbor_config(task).toml.task
    instruction = (read_document(task, f"{ENV}/instruction.md") or b"").decode("utf-8-sig", "replace")
    heading = re.match(
        r"\s*# +(?!.*canary|(?:task|instructions?|description|problem)\W*\n)(.*)", instruction, re.IGNORECASE
    )
    titles = (
        " ".join(text.split()) for text in (package.description if package else "", heading[1] if heading else "")
    )
    return next((title for title in titles if 0 < len(title) <= _LONGEST_TITLE), "")


def _folder_names(task: Task, parent: str) -> list[str]:
    names = []
    for folder in task.subfolders(parent):
        with suppress(msgspec.ValidationError, UnicodeError):
            if task.snapshot.under(folder) and folder.encode():
                names.append(msgspec.convert(folder.rpartition("/")[2], FolderName))
    return names


def _runs(task: Task) -> dict[str, Any]:
    runs = {}
    for name in _folder_names(task, TRAJECTORIES):
        if name.lower() != "gold" and (trials := task.trial_folders(name)) and (model := _model(task, name)):
            runs[name] = {"model": encodable(model), "trials": len(trials)}
    return runs


def _model(task: Task, run: str) -> str | None:
    stats = task.snapshot.entries.get(f"{TRAJECTORIES}/{run}/stats.json")
    if stats and task.snapshot.is_file(stats.path) and stats.size <= task.limits.max_document_size:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if isinstance(model := json.loads(task.snapshot.read(stats.path))["model"], str) and model:
                return model
    for trial in task.trial_folders(run):
        with suppress(Refusal):
            trajectory = read_trajectory(task, f"{trial}/{TRAJECTORY}")
            if model := next(filter(None, (trajectory.model, *(step.model for step in trajectory.steps))), None):
                return model
    return None


def logged_reward(task: Task) -> Reward:
    oracles = (grade(task, folder).log for folder, kind in task.gate_folders().items() if kind == "oracle")
    if (oracle := next(oracles, None)) is None:
        return Reward()
    grades = [grade(task, folder) for folder in (*task.subfolders(EVIDENCE), *trial_folders(task))]
    return reward_from(oracle, [(each.log, each.printed) for each in grades if each.log and each.printed])


def reward_fields(reward: Reward) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(reward)
    if reward.kind != "weighted":
        fields["layers"] = {name: {"tests": layer.tests} for name, layer in reward.layers.items()}
    return {key: value for key, value in fields.items() if value}


def _claims(task: Task) -> dict[str, int]:
    counts = {
        "repo_files": repo_files(task),
        "patch_files": patch_files(task),
        "gold_turns": gold_turns(task),
        "trace_rows": trace_rows(task),
    }
    return {name: count for name, count in counts.items() if count}
