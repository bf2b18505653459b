"""manifest.json: the fields that every format has, those of a task, and those of a pack."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta

from bundlekit._findings.content_codes import LAYOUT_INVALID, LAYOUT_MISSING
from bundlekit._findings.delivery_codes import PROVENANCE_UNSUPPORTED_VERSION
from bundlekit._findings.errors import BundlekitError, Refusal
from bundlekit._integrity.envelope import parse_strictly
from bundlekit._integrity.listing import FILES_FORMAT as FILES_FORMAT
from bundlekit._integrity.listing import MANIFEST
from bundlekit._integrity.listing import PACK_FORMAT as PACK_FORMAT
from bundlekit._util.caching import remembered_if_small
from bundlekit._util.concurrent_edits import merged
from bundlekit._util.files import Staging, changed_meanwhile, content_now, encode_fields
from bundlekit._util.limits import Limits

TASK_FORMAT = "predev-task/1"
FORMATS = (FILES_FORMAT, TASK_FORMAT, PACK_FORMAT)

# `$` alone would let a final newline through.
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$(?!\n)", max_length=200)]
BundleId = Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}$(?!\n)")]
Text = Annotated[str, Meta(pattern=r"\S")]

T = TypeVar("T")

_SMALLEST = (
    '{"format": "files/1", "id": "my-bundle", "version": "1.0.0", "producer": "My Company", '
    '"source": {"license": "LicenseRef-Proprietary"}}'
)
_PLAINER = {
    r"`str` matching regex '\^\[A-Za-z0-9\].*?'": "letters, digits, `.`, `_` and `-`, starting with a letter or digit",
    r"`str` matching regex '\^sha256.*?'": "a bundle id, `sha256:` and 64 hex digits",
    r"`str` matching regex '\\+S'": "text that is not blank",
    r"Expected `str`, got `(?:int|float)`": "Expected text, got a number: put it in quotes",
    r" - at `(?:\$\.?)?": ", at `",
}


GateKind = Literal["oracle", "nop", "conforming", "faulty", "zero-tests", "cold-cache"]
FolderName = Annotated[str, Meta(pattern=r"^(?!\.\.?$)[^/\\\x00-\x1f]+$(?!\n)")]
Count = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]

FIXED_GATES = ("oracle", "nop")
"""A folder of one of these names has that kind."""
TRAIN = "train"
"""The split of a task that has no other."""
UNKNOWN_PRODUCER = "Unknown"
UNKNOWN_LICENSE = "LicenseRef-Unknown"


class Source(msgspec.Struct, frozen=True, kw_only=True):
    license: Text
    name: str | None = None
    commit: str | None = None
    visibility: str | None = None

    def summary(self) -> str:
        return ", ".join(filter(None, (self.name, self.commit, self.visibility)))


class Rights(msgspec.Struct, frozen=True, kw_only=True):
    uses: list[str] | None = None
    exclusive: bool | None = None

    def summary(self) -> str:
        exclusive = {True: ["exclusive"], False: ["not exclusive"], None: []}[self.exclusive]
        return ", ".join([*(self.uses or ()), *exclusive])


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """What the vendor claims about a bundle of any format. Unknown fields are allowed."""

    format: str
    id: Name
    version: Text
    producer: Text
    source: Source
    title: str | None = None
    review_policy: str | None = None
    contamination: str | None = None
    rights: Rights | None = None
    exclude: list[str] = []
    withheld: list[str] = []
    supersedes: BundleId | None = None

    def withheld_folders(self) -> list[str]:
        return sorted({plain_folder(folder) for folder in self.withheld})


def plain_folder(folder: str) -> str:
    """Normalise a folder as a person typed it to the form that a listing uses."""
    names = folder.replace("\\", "/").split("/")
    root = "/" if folder.startswith("/") else ""
    return root + "/".join(name for name in names if name not in ("", "."))


def parse_manifest(document: bytes | None, limits: Limits) -> Manifest:
    """Raises a Refusal."""
    if document is None:
        hint = f"Write one in the bundle's top folder. The least that it needs is {_SMALLEST}"
        raise Refusal(LAYOUT_MISSING.at(MANIFEST, "There is no manifest.", hint))
    return _parsed(document, limits)


@remembered_if_small
def _parsed(document: bytes, limits: Limits) -> Manifest:
    fields = manifest_fields(document, limits)
    declared = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(declared, str) and declared not in FORMATS:
        message = f"The manifest's format is {declared!r}; this bundlekit knows {', '.join(FORMATS)}."
        raise Refusal(PROVENANCE_UNSUPPORTED_VERSION.at(MANIFEST, message, "Check the spelling, or upgrade bundlekit."))
    return typed(fields, Manifest, MANIFEST)


def manifest_fields(document: bytes, limits: Limits) -> Any:
    """A copy of the caller's own."""
    _require_strict_json(document, limits)
    return json.loads(document)


@remembered_if_small
def _require_strict_json(document: bytes, limits: Limits) -> None:
    try:
        parse_strictly(document, limits, MANIFEST)
    except ValueError as error:
        raise Refusal(LAYOUT_INVALID.at(MANIFEST, f"{error}.")) from None


def stage_manifest(
    staging: Staging,
    root: Path,
    before: dict[str, Any],
    after: dict[str, Any],
    limits: Limits,
    *,
    whole: str | None = None,
) -> None:
    """Apply the change from `before` to `after` to the manifest as it is now, so that an edit made since is kept.

    The field `whole` cannot be merged, so an edit of it is refused.
    """
    path = root / MANIFEST
    document = content_now(path)
    if bool(before) != (document is not None):
        raise changed_meanwhile(path)
    try:
        current = {} if document is None else manifest_fields(document, limits)
    except Refusal as refusal:
        fault = f"{path} was edited meanwhile, and is left as it is. {refusal.finding.message}"
        raise BundlekitError(f"{fault} Correct it, and run the command again.") from None
    if not isinstance(current, dict) or (whole and current.get(whole) != before.get(whole)):
        raise changed_meanwhile(path)
    staging.rewrite(path, document, encode_fields(merged(before, after, current)))


def typed(fields: Any, shape: type[T], path: str) -> T:
    """`fields`, the parsed document at `path`, as a `shape`. Raises a Refusal that names the field at fault."""
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        message = str(error)
        for jargon, plain in _PLAINER.items():
            message = re.sub(jargon, plain, message)
        raise Refusal(LAYOUT_INVALID.at(path, f"{message}.")) from None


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


class Exclusion(msgspec.Struct, frozen=True):
    """A candidate that the vendor left out."""

    reason: Text
    id: str | None = None


class PackManifest(Manifest, frozen=True, kw_only=True):
    """What the vendor claims about a predev-pack/1. Here `withheld` names folders of each task."""

    splits: dict[str, list[str]] = {}
    exclusions: list[Exclusion] | dict[str, Text] = []
    previous: BundleId | None = None

    def excluded(self) -> list[Exclusion]:
        if isinstance(self.exclusions, list):
            return self.exclusions
        return [Exclusion(reason, name) for name, reason in self.exclusions.items()]


def parse_pack_manifest(fields: dict[str, Any]) -> PackManifest:
    """Raises a Refusal."""
    return typed(fields, PackManifest, MANIFEST)


def sides_of(splits: Mapping[str, list[str]]) -> dict[str, str]:
    """The split of each task. One that is named twice is not in `train`."""
    return {name: side for side in sorted(splits, key=lambda side: side != TRAIN) for name in splits[side]}
