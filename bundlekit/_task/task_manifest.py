"""manifest.json: the fields of a predev-task."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.names import MANIFEST
from bundlekit._task.manifest import Manifest, Text, typed

GateKind = Literal["oracle", "nop", "conforming", "faulty", "zero-tests", "cold-cache"]
FolderName = Annotated[str, Meta(pattern=r"^(?!\.\.?$)[^/\\\x00-\x1f]+$(?!\n)")]
Count = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]

FIXED_GATES = ("oracle", "nop")
"""A folder of one of these names has that kind."""
UNKNOWN_PRODUCER = "Unknown"
UNKNOWN_LICENSE = "LicenseRef-Unknown"


class Layer(msgspec.Struct, frozen=True):
    tests: Annotated[int, Meta(ge=1)]
    weight: Annotated[float, Meta(gt=0)] = 1


class Reward(msgspec.Struct, frozen=True):
    kind: Literal["weighted", "binary", "opaque"] = "opaque"
    layers: dict[str, Layer] = {}


class Run(msgspec.Struct, frozen=True):
    model: str
    trials: Annotated[int, Meta(ge=1)]


class Calibration(msgspec.Struct, frozen=True):
    runs: Annotated[list[str], Meta(min_length=1)]
    band: tuple[Share, Share]


class Claims(msgspec.Struct, frozen=True):
    repo_files: Count | None = None
    patch_files: Count | None = None
    gold_turns: Count | None = None
    trace_rows: Count | None = None


class DummySecret(msgspec.Struct, frozen=True):
    """`id` is the one that the finding gives, so that another secret in the same file is still caught."""

    id: str
    reason: Text


class TaskManifest(Manifest, frozen=True, kw_only=True):
    """What the vendor claims about a predev-task/1. Unknown fields are allowed."""

    ground_truth: Literal["planted", "mined", "authored", "borrowed"] | None = None
    family: str | None = None
    third_party: list[str] = []
    reward: Reward = msgspec.field(default_factory=Reward)
    gates: dict[FolderName, GateKind] = {}
    runs: dict[FolderName, Run] = {}
    calibration: Calibration | None = None
    claims: Claims = msgspec.field(default_factory=Claims)
    dummy_secrets: list[DummySecret] = []


def parse_task_manifest(fields: dict[str, Any]) -> TaskManifest:
    """Raises a Refusal."""
    _gates_have_kinds(fields.get("gates"))
    manifest = typed(fields, TaskManifest, MANIFEST)
    if faults := [*_reward_faults(manifest.reward), *_name_faults(manifest), *_calibration_faults(manifest)]:
        raise Refusal(LAYOUT_INVALID.at(MANIFEST, " ".join(faults)))
    return manifest


def _gates_have_kinds(gates: Any) -> None:
    # The general message for a wrong value would name neither the gate nor the choices.
    for name, kind in gates.items() if isinstance(gates, dict) else ():
        if kind not in get_args(GateKind):
            message = f"`gates` gives {name!r} the kind {json.dumps(kind)[:80]}, which does not exist."
            raise Refusal(LAYOUT_INVALID.at(MANIFEST, message, f"Write one of {', '.join(get_args(GateKind))}."))


def _reward_faults(reward: Reward) -> Iterator[str]:
    if reward.kind != "opaque" and not reward.layers:
        example = '"layers": {"unit": {"tests": 11, "weight": 1}}'
        yield f"A {reward.kind} reward needs its tests declared in `reward.layers`, such as {example}."


def _name_faults(manifest: TaskManifest) -> Iterator[str]:
    for name, kind in manifest.gates.items():
        if name.lower() in FIXED_GATES and kind != name.lower():
            yield f"The gate named {name} must have the kind {name.lower()}, not {kind}."
    if any(name.lower() == "gold" for name in manifest.runs):
        yield "`runs` cannot name gold, which is the folder of the gold trajectory and needs no declaration."


def _calibration_faults(manifest: TaskManifest) -> Iterator[str]:
    if manifest.calibration is None:
        return
    runs, (low, high) = manifest.calibration.runs, manifest.calibration.band
    if unknown := [name for name in runs if name not in manifest.runs]:
        yield f"`calibration.runs` names {unknown[0]!r}, which `runs` does not declare."
    if len(set(runs)) < len(runs):
        yield "`calibration.runs` names a run twice, which would count its trials twice."
    if low > high:
        yield f"`calibration.band` is [{low:g}, {high:g}]; its lower end must come first."
