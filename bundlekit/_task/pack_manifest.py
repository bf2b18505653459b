"""manifest.json: the fields of a predev-pack."""

from typing import Any

import msgspec

from bundlekit._integrity.names import MANIFEST
from bundlekit._task.manifest import BundleId, Manifest, Text, typed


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
