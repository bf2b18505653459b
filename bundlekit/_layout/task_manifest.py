"""manifest.json: the fields of a predev-task."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from bundlekit._core.names import MANIFEST
from bundlekit._layout.manifest import Manifest, Text, typed

GateKind = Literal["oracle", "nop", "conforming", "faulty", "zero-tests", "cold-cache"]
FolderName = Annotated[str, Meta(pattern=r"^(?!\.\.?$)[^/\\\x00-\x1f]+$(?!\n)")]
Count = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]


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
    return typed(fields, TaskManifest, MANIFEST)
