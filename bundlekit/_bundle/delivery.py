"""Report a verification as checks, and hold the signed statement against the manifest."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import msgspec

from bundlekit._bundle.folders import manifest_if_any
from bundlekit._bundle.opening import Pack, open_source
from bundlekit._bundle.request import Request
from bundlekit._bundle.seal import statement_mismatches
from bundlekit._bundle.spool import Source
from bundlekit._findings.delivery_codes import ARCHIVE_UNSAFE_PATH, TREE_FILE_UNEXPECTED
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, encodable, has_error
from bundlekit._integrity.envelope import TIME_FORMAT, Signed
from bundlekit._integrity.listing import MANIFEST, Listing, totals
from bundlekit._integrity.received import Received
from bundlekit._integrity.verify import Envelope, Trust, Verification
from bundlekit._report.report import BundleInfo, Check, SignerInfo, judged
from bundlekit._task.globs import excluder
from bundlekit._task.manifest import Manifest, manifest_fields, parse_manifest
from bundlekit._util.files import sha256_of
from bundlekit._util.limits import Limits
from bundlekit._util.units import counted, size_text

if TYPE_CHECKING:
    from bundlekit._integrity.keys import TrustedKey


@dataclass(frozen=True)
class Contents:
    """A bundle that is, to the last byte, what its envelope lists. Who signed it is for `Delivery` to say."""

    manifest: Manifest
    fields: dict[str, Any]
    listing: Listing
    """The files, links and empty folders that are at hand, those of withheld parts included."""
    signed: Signed
    absent: list[str]
    """The withheld folders that are not at hand."""
    documents: dict[str, bytes]
    arrived_as: dict[str, str]


@dataclass
class Delivery:
    info: BundleInfo
    signers: list[SignerInfo]
    checks: list[Check] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    contents: Contents | None = None
    """Present only if no finding is an error."""

    def judge(self, name: str, findings: list[Finding], detail: str) -> None:
        self.findings += findings
        self.checks.append(judged(name, findings, detail))

    def skip(self, name: str, reason: str) -> None:
        self.checks.append(Check(name, "skipped", reason))


def check_delivery(
    path: Source, trust: Trust, request: Request, on_signed: Callable[[Signed], None] | None = None
) -> Delivery | Pack:
    """`on_signed` is shown what was signed as soon as that is known, perhaps before the files are read."""
    result = open_source(path, replace(request, on_signed=on_signed), trust)
    if isinstance(result, Pack):
        return result
    received, envelope = result.received, result.envelope or Envelope()
    signers = list(map(signer_info, envelope.signers))
    delivery = Delivery(_info(received, envelope.signed), signers)

    container = [finding for finding in received.findings if not finding.code.startswith("tree.")]
    strays = [finding for finding in received.findings if finding.code.startswith("tree.")]
    if received.whole or container:
        delivery.judge("container", container, "read to its end; every name and link is safe")
    else:
        delivery.skip("container", "reading stopped early")
    _judge_envelope(delivery, result.envelope)

    if received.whole and envelope.signed:
        _judge_contents(delivery, result, envelope.signed, strays, request)
        if has_error(delivery.findings):
            delivery.findings = _explain_excluded(delivery.findings, received, envelope.signed, request.limits)
        return delivery
    if has_error(strays):
        delivery.judge("tree", strays, "")
    else:
        delivery.skip("tree", "the archive could not be read" if envelope.signed else "there is no listing to trust")
    if not any(check.name == "provenance" for check in delivery.checks):
        delivery.skip("provenance", "it needs the signature and the tree to hold")
    return delivery


def _explain_excluded(findings: list[Finding], received: Received, signed: Signed, limits: Limits) -> list[Finding]:
    """A verifier ignores `exclude`, so the vendor's own folder can fail. Say so where that is the cause."""
    manifest, entry = manifest_if_any(received.documents, limits), signed.listing.get(MANIFEST)
    if not (manifest and manifest.exclude and entry and entry.sha256 == sha256_of(received.documents[MANIFEST])):
        return findings
    try:
        matches = excluder(manifest.exclude)
    except Refusal:
        return findings
    hint = "Verify the archive that `bundlekit pack` writes, which leaves it out. Or move it out of the folder."

    def explained(finding: Finding) -> Finding:
        path = finding.path
        if finding.code not in (ARCHIVE_UNSAFE_PATH.code, TREE_FILE_UNEXPECTED.code) or path in signed.listing:
            return finding
        folders = [path[: end + 1] for end, mark in enumerate(path) if mark == "/"]
        if not (top := next(filter(matches, [*folders, f"{path}/" if path in received.folders else path]), None)):
            return finding
        cause = f"The manifest's `exclude` kept {top} from being signed, and `verify` checks all that is there."
        return msgspec.structs.replace(finding, message=f"{finding.message} {cause}", hint=hint)

    return list(map(explained, findings))


def _info(received: Received, signed: Signed | None) -> BundleInfo:
    if signed is None:
        return BundleInfo(encodable(received.name))
    [subject] = signed.statement.subject
    withheld = tuple(path for path, entry in signed.listing.items() if entry.kind == "w")
    return BundleInfo(subject.name, signed.statement.predicate.format, f"sha256:{subject.digest.sha256}", withheld)


def signer_info(trusted: "TrustedKey") -> SignerInfo:
    return SignerInfo(trusted.key.keyid, trusted.name, f"{trusted.stamped:{TIME_FORMAT}}" if trusted.stamped else None)


def _judge_envelope(delivery: Delivery, envelope: Envelope | None) -> None:
    if envelope is None:
        delivery.skip("signature", "the envelope could not be read")
        return
    signature = [finding for finding in envelope.findings if finding.code.startswith("signature.")]
    if has_error(signature):
        delivery.signers = []
    if delivery.signers or has_error(signature):
        delivery.judge("signature", signature, f"made by {counted(len(delivery.signers), 'key')} that you trust")
    else:
        delivery.findings += signature
        delivery.skip("signature", "no trusted key was given: use --trust" if signature else "the envelope is unsound")
    if provenance := [finding for finding in envelope.findings if finding not in signature]:
        delivery.judge("provenance", provenance, "")


def _judge_contents(
    delivery: Delivery, result: Verification, signed: Signed, strays: list[Finding], request: Request
) -> None:
    received, comparison, absent = result.received, result.comparison, result.absent
    if comparison is None:
        delivery.skip("tree", "there is no listing to trust")
        delivery.judge("provenance", result.listing_faults, "")
        return
    files, size = totals(comparison.matched)
    detail = f"{counted(files, 'file')}, {size_text(size)}, all as signed"
    delivery.judge("tree", strays + comparison.findings, detail)
    if absent:
        delivery.skip("withheld", f"{', '.join(absent)}: give the withheld archive with --with")
    if (listing := result.files) is None:
        delivery.skip("provenance", "it needs the tree to hold")
        return
    try:
        manifest = parse_manifest(received.documents.get(MANIFEST), request.limits)
    except Refusal as refusal:
        delivery.judge("provenance", [refusal.finding], "")
        return
    public = listing
    if delivery.info.withheld or len(listing) != len(signed.listing):
        public = {path: listing.get(path, entry) for path, entry in signed.listing.items()}
    mismatches = list(statement_mismatches(signed.statement, manifest, public))
    delivery.judge("provenance", mismatches, "the signed statement agrees with the manifest and the files")
    if not mismatches:
        fields = manifest_fields(received.documents[MANIFEST], request.limits)
        delivery.contents = Contents(
            manifest, fields, listing, signed, absent, received.documents, comparison.arrived_as
        )
