"""Are these the signed bytes? The one path that `verify`, `unpack` and `pack` all take."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bundlekit._bundle.opening import Pack, Request, Source, open_source
from bundlekit._bundle.seal import misplaced_tasks, statement_mismatches
from bundlekit._bundle.withholding import expanded
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, encodable, has_error
from bundlekit._integrity.listing import MANIFEST, Listing, is_envelope, totals
from bundlekit._integrity.received import Received
from bundlekit._integrity.verify import Comparison, Envelope, Signed, Trust, open_envelope
from bundlekit._report.report import BundleInfo, Check, Signer, judged
from bundlekit._task.manifest import Manifest, manifest_fields, parse_manifest
from bundlekit._util.units import counted, size_text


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
    signers: list[Signer]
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
    path: Source, trust: Trust, request: Request, foresee: Callable[[Signed], None] = lambda signed: None
) -> Delivery | Pack:
    """`foresee` is shown what was signed as soon as that is known, perhaps before the files are read."""

    def opened(documents: Mapping[str, bytes]) -> Envelope:
        envelope = open_envelope(documents, trust, request.limits)
        if envelope.signed:
            foresee(envelope.signed)
        return envelope

    request = replace(request, open_envelope=opened)
    received = open_source(path, request)
    if isinstance(received, Pack):
        return received
    envelope = received.envelope or Envelope()
    delivery = Delivery(_info(received, envelope.signed), envelope.signers)

    container = [finding for finding in received.findings if not finding.code.startswith("tree.")]
    strays = [finding for finding in received.findings if finding.code.startswith("tree.")]
    if received.whole or container:
        delivery.judge("container", container, "read to its end; every name and link is safe")
    else:
        delivery.skip("container", "reading stopped early")
    _judge_envelope(delivery, received.envelope)

    if received.whole and envelope.signed:
        _judge_contents(delivery, received, envelope.signed, strays, request)
        return delivery
    if has_error(strays):
        delivery.judge("tree", strays, "")
    else:
        delivery.skip("tree", "the archive could not be read" if envelope.signed else "there is no listing to trust")
    if not any(check.name == "provenance" for check in delivery.checks):
        delivery.skip("provenance", "it needs the signature and the tree to hold")
    return delivery


def _info(received: Received, signed: Signed | None) -> BundleInfo:
    if signed is None:
        return BundleInfo(encodable(received.name))
    [subject] = signed.statement.subject
    withheld = tuple(path for path, entry in signed.listing.items() if entry.kind == "w")
    return BundleInfo(subject.name, signed.statement.predicate.format, f"sha256:{subject.digest.sha256}", withheld)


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
    delivery: Delivery, received: Received, signed: Signed, strays: list[Finding], request: Request
) -> None:
    if malformed := list(misplaced_tasks(signed.statement, signed.listing)):
        delivery.skip("tree", "there is no listing to trust")
        delivery.judge("provenance", malformed, "")
        return
    expected, wrong_parts = expanded(signed.listing, received, request.limits)
    comparison = Comparison(expected, received)
    listing, absent = comparison.matched, [path for path, entry in expected.items() if entry.kind == "w"]
    for path in filter(is_envelope, received.documents):
        listing.pop(path, None)
    files, size = totals(listing)
    detail = f"{counted(files, 'file')}, {size_text(size)}, all as signed"
    delivery.judge("tree", strays + wrong_parts + comparison.findings, detail)
    if absent:
        delivery.skip("withheld", f"{', '.join(absent)}: give the withheld archive with --with")
    if has_error(delivery.findings):
        delivery.skip("provenance", "it needs the tree to hold")
        return
    try:
        manifest = parse_manifest(received.documents.get(MANIFEST), request.limits)
    except Refusal as refusal:
        delivery.judge("provenance", [refusal.finding], "")
        return
    public = listing
    if expected is not signed.listing or len(listing) != len(expected):
        public = {path: listing.get(path, entry) for path, entry in signed.listing.items()}
    mismatches = list(statement_mismatches(signed.statement, manifest, public))
    delivery.judge("provenance", mismatches, "the signed statement agrees with the manifest and the files")
    if not mismatches:
        fields = manifest_fields(received.documents[MANIFEST], request.limits)
        delivery.contents = Contents(
            manifest, fields, listing, signed, absent, received.documents, comparison.arrived_as
        )
