"""Reading a bundle, or any folder or archive, with no signature needed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bundlekit._bundle.receive import receive
from bundlekit._bundle.received import Received, Request
from bundlekit._core.errors import Refusal
from bundlekit._core.findings import Finding, encodable, has_error
from bundlekit._core.limits import Limits
from bundlekit._core.listing import Listing, bundle_id, encode_listing
from bundlekit._core.names import MANIFEST, is_envelope
from bundlekit._core.progress import Progress
from bundlekit._core.report import BundleInfo
from bundlekit._core.snapshot import Snapshot
from bundlekit._core.store import Store
from bundlekit._layout.manifest import Manifest, manifest_fields, parse_manifest


@dataclass(frozen=True)
class Loaded:
    info: BundleInfo
    snapshot: Snapshot
    whole: bool
    """Whether it was read to its end. If not, the snapshot is empty and `findings` say why."""
    findings: list[Finding]
    """Damage, limits, and names or links that a bundle may not hold."""
    manifest: Manifest | None
    manifest_fault: Finding | None
    """Why there is no manifest."""
    fields: dict[str, Any]
    """The manifest as it was written, or nothing."""


@contextmanager
def load(path: Path, limits: Limits, progress: Progress | None = None) -> Iterator[Loaded]:
    """The contents that signing `path` would cover. The snapshot lasts as long as the block."""
    with closing(Store()) as store:
        yield loaded_from(
            receive(path, Request(limits=limits, progress=progress, store=store, excluding=True)), store, limits
        )


def loaded_from(received: Received, store: Store, limits: Limits) -> Loaded:
    listing = signable(received)
    identity = bundle_id(encode_listing(listing)) if received.whole and not has_error(received.findings) else None
    manifest, fault, fields = None, None, {}
    try:
        manifest = parse_manifest(received.documents.get(MANIFEST), limits)
        fields = manifest_fields(received.documents[MANIFEST], limits)
    except Refusal as refusal:
        fault = refusal.finding
    name, declared = (manifest.id, manifest.format) if manifest else (encodable(received.name), None)
    info = BundleInfo(name, declared, identity)
    return Loaded(info, Snapshot(listing, store), received.whole, received.findings, manifest, fault, fields)


def signable(received: Received) -> Listing:
    return {
        path: entry
        for path, entry in received.entries.items()
        if not (entry.litter or (path.startswith("PROVENANCE.") and is_envelope(path)))
    }
