"""Is a task in a pack twice, or a family on both sides of a split?"""

from collections.abc import Iterator, Mapping

from bundlekit._core.findings import Finding
from bundlekit._dedup.traits import Traits
from bundlekit._layout.pack_manifest import PackManifest


def kinship_findings(manifest: PackManifest, traits: Mapping[str, Traits]) -> Iterator[Finding]:
    """A finding at tasks/NAME counts against that task."""
    yield from ()
