"""Verifying one bundle, for every operation that goes on to use its bytes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bundlekit._audit.audit import audit, imports_of_audit, not_audited
from bundlekit._bundle.delivery import Contents, Delivery, check_delivery
from bundlekit._bundle.load import Loaded
from bundlekit._bundle.received import Request, Source
from bundlekit._integrity.envelope import NOT_SIGNED, ONLY_A_PART, Trust
from bundlekit._integrity.parts import salts_in
from bundlekit._integrity.snapshot import Snapshot
from bundlekit._integrity.store import Store
from bundlekit._report.report import Report, conclude
from bundlekit._util.workers import importing_ahead
from bundlekit._verify.attestations import attached, with_attestations
from bundlekit._verify.terms import Terms

INTEGRITY_ONLY = "--integrity-only was given: run `bundlekit verify` without it"


@dataclass
class Verified:
    report: Report
    contents: Contents | None = None
    snapshot: Snapshot | None = None
    """The bytes that were checked. Like `contents`, it is absent after a failure."""

    def as_loaded(self) -> Loaded | None:
        if not (self.report.bundle and self.contents and self.snapshot):
            return None
        return Loaded(
            self.report.bundle,
            self.snapshot,
            True,
            [],
            self.contents.manifest,
            None,
            self.contents.fields,
            self.contents.signed.listing,
        )


@contextmanager
def verified(
    command: str,
    path: Source,
    trust: Trust,
    request: Request,
    *,
    unaudited: str | None = None,
    strict: bool = False,
    scratch: Path | None = None,
) -> Iterator[Verified]:
    """Verify `path`. `unaudited` is the reason to leave out the content checks; large contents wait in `scratch`."""
    with closing(Store(scratch)) as store:
        keeping = request.store_plain or not unaudited
        delivery = _delivered(path, trust, replace(request, store=store if keeping else None), not unaudited)
        if isinstance(path, Path) and ".withheld." in path.name:
            # A pack's parts have nothing at their root that would show what they are.
            delivery.findings = [ONLY_A_PART if each == NOT_SIGNED else each for each in delivery.findings]
        contents = delivery.contents
        snapshot = (
            Snapshot(contents.listing, store, contents.absent, salts_in(contents.documents)) if contents else None
        )
        if contents and snapshot:
            content = (
                not_audited(unaudited)
                if unaudited
                else audit(snapshot, contents.manifest, contents.fields, request.limits, request.jobs)
            )
        else:
            content = not_audited("it needs the signature and the tree to hold")
        report = conclude(
            command,
            delivery.info,
            delivery.checks + content.checks,
            delivery.findings + content.findings,
            strict=strict,
            caveat=content.caveat,
            signers=delivery.signers,
            derived=content.derived,
            attested=_attested(contents) if contents and delivery.signers else None,
        )
        if isinstance(trust, Terms):
            if trust.policy:
                from bundlekit._verify.policing import policed

                at_hand = None if request.in_pack else trust.attestations.values()
                report = policed(report, trust.policy, delivery, content, at_hand, strict)
            # `verify` holds attestations against all its bundles at once.
            if trust.attestations and command != "verify" and not request.in_pack:
                report = with_attestations(report, attached(trust.attestations, [delivery.info], ()), strict)
        yield Verified(report) if report.verdict == "fail" else Verified(report, contents, snapshot)


def _delivered(path: Source, trust: Trust, request: Request, auditing: bool) -> Delivery:
    if not auditing or request.jobs == 1:
        return check_delivery(path, trust, request)
    with importing_ahead() as start:
        return check_delivery(
            path,
            trust,
            request,
            lambda signed: start(imports_of_audit(signed.statement.predicate.format, signed.listing)),
        )


def _attested(contents: Contents) -> dict[str, str]:
    """What the signer says, and no bytes can show."""
    manifest, source, rights = contents.manifest, contents.manifest.source, contents.manifest.rights
    claims = {
        "producer": manifest.producer,
        "version": manifest.version,
        "signed_at": contents.signed.statement.predicate.signed_at,
        "source": source.summary(),
        "license": source.license,
        "rights": rights.summary() if rights else None,
        "review_policy": manifest.review_policy,
        "contamination": manifest.contamination,
    }
    return {name: claim for name, claim in claims.items() if claim}
