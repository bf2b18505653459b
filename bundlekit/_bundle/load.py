"""Reading a bundle, or any folder or archive, with no signature needed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from bundlekit._bundle.receive import receive
from bundlekit._bundle.received import Received, Request, Source
from bundlekit._bundle.withholding import Split, salts_for, split, stray_parts
from bundlekit._findings.delivery_codes import TREE_WITHHELD
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, encodable, has_error
from bundlekit._integrity.listing import Listing, bundle_id, encode_listing
from bundlekit._integrity.names import MANIFEST, is_envelope
from bundlekit._integrity.parts import part_holding, salts_in
from bundlekit._integrity.snapshot import Snapshot
from bundlekit._integrity.store import Store
from bundlekit._report.report import BundleInfo
from bundlekit._task.manifest import PACK_FORMAT, Manifest, manifest_fields, parse_manifest
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress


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
    public: Listing
    """The listing that is signed, in which one line stands for each withheld part."""
    received: Received | None = None
    """All that was found, litter and envelope included, unless it was verified."""

    def in_pack_withholding(self, folders: Sequence[str]) -> "Loaded":
        """A task that is yet to be signed with these parts of its pack. Until then it has no id."""
        new = [each for each in folders if self.snapshot.under(each) and not part_holding(each, self.info.withheld)]
        info = BundleInfo(self.info.name, self.info.format, None, tuple(sorted({*self.info.withheld, *new})))
        return replace(self, info=info) if new else self

    def without_withheld(self) -> "Loaded":
        """As the public archive would load."""
        folders = [folder for folder in self.info.withheld if folder not in self.snapshot.absent]
        if not folders:
            return self
        findings = [each for each in self.findings if each.severity == "error" or not part_holding(each.path, folders)]
        return replace(self, snapshot=self.snapshot.without(folders), findings=findings + _unread(folders))


@contextmanager
def load(
    path: Source,
    limits: Limits,
    progress: Progress | None = None,
    *,
    parts: Sequence[Source] = (),
    in_pack: bool = False,
) -> Iterator[Loaded]:
    """The contents that signing `path` would cover. The snapshot lasts as long as the block. Raises IsPack."""
    with closing(Store()) as store:
        request = Request(limits=limits, progress=progress, store=store, excluding=True, parts=parts, in_pack=in_pack)
        yield loaded_from(receive(path, request), store, limits)[0]


def loaded_from(
    received: Received, store: Store, limits: Limits, salts: Mapping[str, bytes] | None = None
) -> tuple[Loaded, Split]:
    """Without `salts`, a folder whose withheld parts were never signed has no id, which depends on their salt."""
    listing = signable(received)
    manifest, fault, fields = None, None, {}
    try:
        manifest = parse_manifest(received.documents.get(MANIFEST), limits)
        fields = manifest_fields(received.documents[MANIFEST], limits)
    except Refusal as refusal:
        fault = refusal.finding
    sound = received.whole and not has_error(received.findings)
    declared_parts = manifest.withheld_folders() if manifest and manifest.format != PACK_FORMAT else []
    folders = declared_parts if sound else []
    parts = split(listing, salts or salts_for(folders, received.documents), received.documents, limits)
    known = sound and not parts.findings and (salts or parts.documents.keys() <= received.documents.keys())
    identity = bundle_id(encode_listing(parts.public)) if known else None
    name, declared = (manifest.id, manifest.format) if manifest else (encodable(received.name), None)
    for folder in parts.absent:
        listing.pop(folder, None)
    snapshot = Snapshot(listing, store, parts.absent, [*salts_in(received.documents), *(salts or {}).values()])
    findings = received.findings + parts.findings + _unread(parts.absent)
    info = BundleInfo(name, declared, identity, tuple(declared_parts if manifest else stray_parts(received, limits)))
    return Loaded(info, snapshot, received.whole, findings, manifest, fault, fields, parts.public, received), parts


def _unread(folders: Sequence[str]) -> list[Finding]:
    return [TREE_WITHHELD.at(folder, "This part is withheld, so it was not read.") for folder in folders]


def signable(received: Received) -> Listing:
    return {
        path: entry
        for path, entry in received.entries.items()
        if not (entry.litter or (path.startswith("PROVENANCE.") and is_envelope(path)))
    }
