"""Attestations: a command's report, signed, about the bundles that it read. No I/O and no clock."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from bundlekit._findings.codes.envelope import PROVENANCE_MALFORMED, PROVENANCE_UNSUPPORTED_VERSION
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, has_error
from bundlekit._integrity.dsse import Dsse
from bundlekit._integrity.envelope import Trust, judge_signers, read_signatures
from bundlekit._integrity.keys import PrivateKey
from bundlekit._integrity.statement import Digest, Subject
from bundlekit._integrity.strict_json import parse_strictly
from bundlekit._report.report import BundleInfo, Report, Signer, Verdict
from bundlekit._util.json_files import encode_struct
from bundlekit._util.limits import Limits

FAMILY = "urn:bundlekit:attestation:"
PREDICATE_TYPES = {command: f"{FAMILY}{command}:1" for command in ("verify", "dedup", "replay")}


class _Severity(msgspec.Struct):
    severity: str


class _ReportCore(msgspec.Struct):
    """What a verifier relies on. The rest of a report may grow in later releases."""

    schema: Literal["bundlekit.report/1"]
    command: str
    verdict: Verdict
    headline: str
    signed_at: str
    findings: list[_Severity]


class Attestation(msgspec.Struct, rename={"type": "_type", "predicate_type": "predicateType"}):
    """The payload of an attestation's DSSE envelope. `predicate` is a report, with `signed_at`."""

    type: Literal["https://in-toto.io/Statement/v1"]
    subject: Annotated[list[Subject], msgspec.Meta(min_length=1)]
    predicate_type: str
    predicate: dict[str, Any]

    def is_about(self, bundle_id: str | None) -> bool:
        return any(f"sha256:{subject.digest.sha256}" == bundle_id for subject in self.subject)


@dataclass
class OpenedAttestation:
    """It has an `attestation` only if no finding is an error."""

    findings: list[Finding] = field(default_factory=list)
    signers: list[Signer] = field(default_factory=list)
    attestation: Attestation | None = None


def attest(report: Report, bundles: list[BundleInfo], key: PrivateKey, now: str) -> bytes:
    subjects = [Subject(each.name, Digest(each.id.removeprefix("sha256:"))) for each in bundles if each.id]
    predicate = {**msgspec.to_builtins(report), "signed_at": now}
    statement = Attestation("https://in-toto.io/Statement/v1", subjects, PREDICATE_TYPES[report.command], predicate)
    return Dsse(encode_struct(statement)).signed_with(key).encode()


def open_attestation(document: bytes, trust: Trust, limits: Limits, path: str) -> OpenedAttestation:
    opened = OpenedAttestation()
    try:
        dsse = read_signatures(document, limits, path)
        opened.signers, opened.findings = judge_signers(dsse, trust, path, attesting=True)
        if not has_error(opened.findings):
            opened.attestation = _parse(dsse.payload, limits, path)
    except Refusal as refusal:
        opened.findings.append(refusal.finding)
    return opened


def _parse(payload: bytes, limits: Limits, path: str) -> Attestation:
    try:
        attestation = msgspec.convert(parse_strictly(payload.decode(), limits, path), Attestation)
        declared = attestation.predicate_type
        if declared not in PREDICATE_TYPES.values():
            if declared.startswith(FAMILY):
                message = f"It is a {declared[:80]}, which this bundlekit does not know."
                raise Refusal(PROVENANCE_UNSUPPORTED_VERSION.at(path, message))
            raise ValueError(f"Its predicateType is {declared[:80]}")
        report = msgspec.convert(attestation.predicate, _ReportCore)
        if PREDICATE_TYPES.get(report.command) != declared:
            raise ValueError(f"Its predicateType is {declared}, but it holds a report of `{report.command[:80]}`")
        if report.verdict != "fail" and any(finding.severity == "error" for finding in report.findings):
            raise ValueError(f"Its verdict is {report.verdict}, but it holds an error")
    except ValueError as error:
        hint = "Give a file that --attest wrote."
        raise Refusal(PROVENANCE_MALFORMED.at(path, f"It is not a bundlekit attestation. {error}.", hint)) from None
    return attestation
