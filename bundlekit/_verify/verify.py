from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bundlekit._bundle.received import IsPack, Request
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._integrity.names import STATEMENT
from bundlekit._policy.attesting import attester
from bundlekit._policy.keyfiles import Passphrase, TrustFiles
from bundlekit._policy.pages import page_at
from bundlekit._report.report import BundleInfo, Report, combined, judged, revised
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts, one_or_many, without_checksums
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import job_count
from bundlekit._verify.attestations import attached, with_attestations
from bundlekit._verify.chain import KeptManifest, with_chain
from bundlekit._verify.confirmation import Confirmation
from bundlekit._verify.terms import read_terms
from bundlekit._verify.verified import INTEGRITY_ONLY, verified

_LAPSED = {"signature.expired", "signature.revoked", "signature.untrusted"}


@explaining_os_errors()
def verify(
    path: StrPath | Iterable[StrPath],
    *,
    trust: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: StrPath | Iterable[StrPath] | None = None,
    fingerprint: StrPath | None = None,
    integrity_only: bool = False,
    strict: bool = False,
    html: StrPath | None = None,
    attest: StrPath | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check a bundle, a folder or an archive, against the public keys or allowed_signers files in `trust`.

    It is read once; nothing is written into it and none of it is run. Without `trust` the best verdict is
    `incomplete`. `integrity_only` leaves out the content checks, and `strict` makes warnings fail. Each
    `attestation` must be by a trusted key and about these bytes, and the `fingerprint` file must have been made
    from them. `attest` names a file for the report, signed with `key`: a receipt.
    `policy` is the buyer's policy file, whose signers stand in for `trust`.
    `html` names a file for the report as a web page, which is written whatever the verdict.
    `with_parts` are withheld parts. The volumes of a pack are given together, as several paths.
    Given several bundles, the report has the worst verdict, and each one's own in `deliveries`.
    """
    limits, paths = limits or Limits(), without_checksums([existing(each) for each in one_or_many(path)])
    trust = one_or_many(trust)
    terms = read_terms(trust, policy, attestation, limits)
    if not paths:
        raise UsageError("There is nothing to verify. Give at least one bundle.")
    parts = existing_parts(with_parts)
    confirmation = None if fingerprint is None else Confirmation(existing(fingerprint, "fingerprint file"), limits)
    inputs = [*paths, *trust, *terms.inputs, *parts, *one_or_many(fingerprint)]
    page = page_at(html, [*inputs, attest, key])
    signer = attester("verify", attest, key, passphrase, inputs)
    request = Request(
        limits=limits, jobs=job_count(jobs), progress=progress, store_plain=bool(confirmation), parts=parts
    )
    unaudited = INTEGRITY_ONLY if integrity_only else None

    reports: dict[str, Report] = {}
    manifests: dict[str, dict[str, Any]] = {}
    packs: dict[bytes, list[IsPack]] = {}
    for each in paths:
        try:
            with verified("verify", each, terms, request, unaudited=unaudited, strict=strict) as result:
                reports[encodable(str(each))] = result.report
                manifests[encodable(str(each))] = result.contents.fields if result.contents else {}
                if confirmation and (loaded := result.as_loaded()):
                    confirmation.hold_against(loaded, progress)
        except IsPack as found:
            volumes = packs.setdefault(found.documents[STATEMENT], [])
            volumes.append(found.like(volumes[0] if volumes else found))
    if parts and len(reports) + len(packs) > 1:
        raise UsageError("--with goes with one bundle, or with the volumes of one pack. Verify each by itself.")
    for volumes in packs.values():
        from bundlekit._verify.packs.checking import PackCheck, open_pack, verify_pack

        with open_pack(volumes, request) as pack:
            report = verify_pack(pack, PackCheck("verify", terms, request, unaudited, strict, kept := KeptManifest()))
            reports[encodable(str(volumes[0].path))] = report
            manifests[encodable(str(volumes[0].path))] = kept.fields
            if confirmation:
                confirmation.hold_against_pack(pack, report, terms, request)
    report = next(iter(reports.values())) if len(reports) == 1 else combined(reports)
    report = with_chain(report, reports, manifests, strict=strict, policy=terms.policy)
    bundles: list[BundleInfo | None] = [each.bundle for each in reports.values()]
    if confirmation:
        check, findings = confirmation.outcome()
        report = revised(report, [*report.checks, check], [*report.findings, *findings], strict=strict)
    report.policy = terms.policy.info if terms.policy else None
    if terms.attestations:
        known = list(filter(None, bundles))
        if not all(each.id for each in known) and (again := _lapsed(paths, report, parts, limits, jobs)) is not None:
            known = _intact(again) or known
            damage = [each for each in again.findings if each.code != "signature.unchecked"]
            check = judged("bytes", damage, "what is at hand is as listed, though the signature does not count")
            report = revised(report, [*report.checks, check], [*report.findings, *damage], strict=strict)
        confirmed = confirmation.confirmed if confirmation else ()
        report = with_attestations(report, attached(terms.attestations, known, confirmed), strict)
    report = signer.signed(report, bundles)
    if len(reports) == 1:
        return page.written(report, next(iter(manifests.values())))
    return page.written(report, each={name: (own, manifests[name]) for name, own in reports.items()})


def _lapsed(paths: list[Path], report: Report, parts: list[Path], limits: Limits, jobs: int | None) -> Report | None:
    """A receipt outlives the vendor's key, so the bytes are still held against their listing, trusting no one."""
    errors = {finding.code for finding in report.findings if finding.severity == "error"}
    if not errors & _LAPSED or not all(each.is_file() or each.is_dir() for each in paths):
        return None
    return verify(paths, with_parts=parts, integrity_only=True, limits=limits, jobs=jobs)


def _intact(report: Report) -> list[BundleInfo]:
    found = [(each.bundle, each.verdict) for each in report.deliveries or ()] or [(report.bundle, report.verdict)]
    return [bundle for bundle, verdict in found if bundle and verdict != "fail"]
