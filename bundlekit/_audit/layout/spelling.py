"""Keys of the manifest that are nearly known ones. Unknown keys are allowed, so a slip would switch a check off."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from bundlekit._findings.content_codes import LAYOUT_MISSPELT_KEY
from bundlekit._findings.findings import Finding
from bundlekit._integrity.names import MANIFEST
from bundlekit._task.manifest import Rights, Source, manifest_fields
from bundlekit._task.task import Task
from bundlekit._task.task_manifest import Calibration, Claims, Layer, Reward, TaskManifest

_SECTIONS: dict[str, type[msgspec.Struct]] = {
    "source": Source,
    "rights": Rights,
    "reward": Reward,
    "calibration": Calibration,
    "claims": Claims,
}
_MISPLACED = {"layers": "reward", "band": "calibration", **dict.fromkeys(Claims.__struct_fields__, "claims")}
_OTHER_WORDS = {"type": "kind"}
_LIKENESS = 0.8
_LONGEST_KEY = 32


def keys_are_spelt_right(task: Task) -> Iterator[Finding]:
    if not task.snapshot.is_file(MANIFEST):
        return
    fields = manifest_fields(task.snapshot.read(MANIFEST), task.limits)
    yield from _near_misses(fields, TaskManifest, "")
    for name, shape in _SECTIONS.items():
        yield from _near_misses(fields.get(name) or {}, shape, f"{name}.")
    for name, layer in fields.get("reward", {}).get("layers", {}).items():
        yield from _near_misses(layer, Layer, f"reward.layers.{name}.")
    for key, section in _MISPLACED.items():
        if key in fields and key not in (fields.get(section) or {}):
            yield LAYOUT_MISSPELT_KEY.at(MANIFEST, f"`{key}` is ignored where it is. It belongs inside `{section}`.")


def _near_misses(given: dict[str, Any], shape: type[msgspec.Struct], place: str) -> Iterator[Finding]:
    known = shape.__struct_fields__
    for key in (key for key in given if key not in known and len(key) <= _LONGEST_KEY):
        # Beside a field that has a value, only another case or number of its name is taken for a slip.
        meant = (name for name in known if _bare(name) == _bare(key) or (not given.get(name) and _alike(key, name)))
        if name := next(meant, None):
            yield LAYOUT_MISSPELT_KEY.at(MANIFEST, f"`{place}{key}` is ignored. Is it meant to be `{name}`?")


def _alike(key: str, name: str) -> bool:
    one, other = _bare(_OTHER_WORDS.get(key, key)), _bare(name)
    if abs(len(one) - len(other)) > 2:
        return False
    return sorted(one) == sorted(other) or difflib.SequenceMatcher(None, one, other).ratio() >= _LIKENESS


def _bare(key: str) -> str:
    return re.sub(r"[\W_]", "", key.casefold()).removesuffix("s")
