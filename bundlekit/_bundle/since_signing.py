"""How a bundle differs from the listing that it carries, for commands that check no signature."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import msgspec

from bundlekit._bundle.received import Received, Source
from bundlekit._bundle.withholding import expanded
from bundlekit._findings.delivery_codes import TREE_LITTER, TREE_WITHHELD
from bundlekit._findings.findings import Finding, encodable
from bundlekit._integrity.compare import Comparison
from bundlekit._integrity.listing import Entry, Listing
from bundlekit._integrity.names import ENVELOPE, MANIFEST, WITHHELD_FOLDER
from bundlekit._integrity.parts import part_holding, part_listing_path
from bundlekit._util.limits import Limits

EDITED = "It was read as it is now, which is not the signed bundle. If the change is meant, sign it again."


def changes_since_signing(received: Received | None, limits: Limits, parts: Sequence[Source] = ()) -> list[Finding]:
    """The findings of `verify`. For what came in a folder they are warnings, since vendors scan while they edit."""
    if not (received and received.whole):
        return []
    if received.documents.keys().isdisjoint(ENVELOPE):
        marks = {} if MANIFEST in received.documents else _marks_of_a_part(received)
        findings = _compared(marks, received, limits) if marks else []
        return list(map(as_edit, findings)) if received.root else findings
    from bundlekit._bundle.seal import is_signed
    from bundlekit._integrity.envelope import Trust, open_envelope

    if not is_signed(received.documents):
        return []
    envelope = open_envelope(received.documents, Trust((), datetime.min), limits)
    findings, archived = [each for each in envelope.findings if each.severity == "error"], []
    if envelope.signed:
        findings = _compared(envelope.signed.listing, received, limits)
        if not all(isinstance(part, Path) and part.is_dir() for part in parts):
            archived = [WITHHELD_FOLDER, *(path for path, each in envelope.signed.listing.items() if each.kind == "w")]
    return [as_edit(each) if received.root and not part_holding(each.path, archived) else each for each in findings]


def as_edit(finding: Finding) -> Finding:
    return msgspec.structs.replace(finding, severity="warning", hint=EDITED) if finding.severity == "error" else finding


def with_changes(findings: list[Finding], changes: list[Finding]) -> list[Finding]:
    """Reading a withheld part has found some of them already."""
    said = {(each.code, each.path) for each in changes}
    return [*(each for each in findings if (each.code, each.path) not in said), *changes]


def _marks_of_a_part(received: Received) -> Listing:
    """A withheld part that is given without its bundle still has its own listing."""
    listed = map(encodable, sorted(received.folders)) if received.documents else ()
    documents = ((folder, received.documents.get(part_listing_path(folder))) for folder in listed)
    return {folder: Entry("w", 0, hashlib.sha256(text).hexdigest(), folder) for folder, text in documents if text}


def _compared(listing: Listing, received: Received, limits: Limits) -> list[Finding]:
    received = replace(received, entries=dict(received.entries))
    expected, wrong_parts = expanded(listing, received, limits)
    findings = wrong_parts + Comparison(expected, received).findings
    return [each for each in findings if each.code not in (TREE_WITHHELD.code, TREE_LITTER.code)]
