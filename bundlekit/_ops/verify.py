from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from bundlekit._bundle.received import IsPack, Request
from bundlekit._core.arguments import Paths, StrPath, existing, existing_parts, one_or_many
from bundlekit._core.errors import UsageError, explaining_os_errors
from bundlekit._core.findings import encodable
from bundlekit._core.limits import Limits
from bundlekit._core.names import STATEMENT
from bundlekit._core.progress import Progress
from bundlekit._core.report import BundleInfo, Report, combined, revised
from bundlekit._core.workers import job_count
from bundlekit._ops.attestations import Attached, attached, read_attestations
from bundlekit._ops.attesting import attester
from bundlekit._ops.chain import KeptManifest, with_chain
from bundlekit._ops.confirmation import Confirmation
from bundlekit._ops.keyfiles import Passphrase, TrustFiles, read_trust
from bundlekit._ops.verified import INTEGRITY_ONLY, verified


@explaining_os_errors()
def verify(
    path: StrPath | Iterable[StrPath],
    *,
    trust: TrustFiles = None,
    with_parts: Paths = None,
    attestation: StrPath | Iterable[StrPath] | None = None,
    fingerprint: StrPath | None = None,
    integrity_only: bool = False,
    strict: bool = False,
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
    `with_parts` are withheld parts. The volumes of a pack are given together, as several paths.
    Given several bundles, the report has the worst verdict, and each one's own in `deliveries`.
    """
    limits, paths, keys = limits or Limits(), [existing(each) for each in one_or_many(path)], read_trust(trust)
    if not paths:
        raise UsageError("There is nothing to verify. Give at least one bundle.")
    parts = existing_parts(with_parts)
    opened = read_attestations([existing(each, "attestation") for each in one_or_many(attestation)], keys, limits)
    confirmation = None if fingerprint is None else Confirmation(existing(fingerprint, "fingerprint file"), limits)
    signer = attester(attest, key, passphrase, [*paths, *one_or_many(trust), *one_or_many(attestation)])
    request = Request(
        limits=limits, jobs=job_count(jobs), progress=progress, store_plain=bool(confirmation), parts=parts
    )
    unaudited = INTEGRITY_ONLY if integrity_only else None

    reports: dict[str, Report] = {}
    manifests: dict[str, dict[str, Any]] = {}
    packs: dict[bytes, list[IsPack]] = {}
    for each in paths:
        try:
            with verified("verify", each, keys, request, unaudited=unaudited, strict=strict) as result:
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
        from bundlekit._bundle.pack_source import PackSource
        from bundlekit._ops.packs.checking import PackCheck, verify_pack

        with PackSource(volumes, limits, parts=parts, jobs=request.jobs, progress=progress) as pack:
            report = verify_pack(pack, PackCheck("verify", keys, request, unaudited, strict, kept := KeptManifest()))
            reports[encodable(str(volumes[0].path))] = report
            manifests[encodable(str(volumes[0].path))] = kept.fields
            if confirmation:
                confirmation.hold_against_pack(pack, report, keys, request)
    report = next(iter(reports.values())) if len(reports) == 1 else combined(reports)
    report = with_chain(report, reports, manifests, strict=strict)
    bundles: list[BundleInfo | None] = [each.bundle for each in reports.values()]
    if confirmation:
        check, findings = confirmation.outcome()
        report = revised(report, [*report.checks, check], [*report.findings, *findings], strict=strict)
    if opened:
        confirmed = confirmation.confirmed if confirmation else ()
        report = _with_attestations(report, attached(opened, list(filter(None, bundles)), confirmed), strict)
    return signer.signed(report, bundles)


def _with_attestations(report: Report, extra: Attached, strict: bool) -> Report:
    report = revised(report, [*report.checks, extra.check], [*report.findings, *extra.findings], strict=strict)
    report.attestations = extra.attestations
    for verdict in ("incomplete", "fail"):
        ids = {bundle for each in extra.attestations if each.verdict == verdict for bundle in each.bundles}
        for index, delivery in enumerate(report.deliveries or ()):
            if report.deliveries and delivery.bundle and delivery.bundle.id in ids and delivery.verdict != "fail":
                report.deliveries[index] = replace(delivery, verdict=verdict, headline=f"{verdict}, by an attestation")
    return report
