"""Verify one bundle under the buyer's terms: its bytes, then its content, then the policy.

Every operation that goes on to use a bundle's bytes starts here.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from bundlekit._audit import Audit, audit, imports_of_audit, not_audited
from bundlekit._bundle.delivery import Contents, Delivery, check_delivery
from bundlekit._bundle.load import Loaded
from bundlekit._bundle.opening import Pack, one_bundle
from bundlekit._bundle.request import Request
from bundlekit._bundle.spool import Source
from bundlekit._findings.codes import CODES
from bundlekit._findings.delivery_codes import POLICY_NOT_JUDGED, POLICY_VIOLATED, POLICY_WITHHELD
from bundlekit._findings.findings import Finding, has_error
from bundlekit._integrity.causes import portability_warnings
from bundlekit._integrity.listing import SIGNATURE
from bundlekit._integrity.parts import salts_in
from bundlekit._integrity.snapshot import Snapshot, Store
from bundlekit._integrity.timestamps import Timestamps
from bundlekit._integrity.verify import NOT_SIGNED, ONLY_A_PART, Trust
from bundlekit._policy.attestation import OpenedAttestation
from bundlekit._policy.keyfiles import TrustFiles, read_roots, read_trust
from bundlekit._report.report import Assessment, Check, judged
from bundlekit._task.manifest import PACK_FORMAT, TASK_FORMAT, Manifest
from bundlekit._util.arguments import Paths, StrPath, existing, one_or_many
from bundlekit._util.limits import Limits
from bundlekit._util.workers import importing_ahead
from bundlekit._verify.attestations import add_attestations, read_attestations

if TYPE_CHECKING:
    from bundlekit._policy.policy import Policy
INTEGRITY_ONLY = "--integrity-only was given: run `bundlekit verify` without it"
Attestations = Iterable[OpenedAttestation] | None
"""None for a pack's task, since it is the pack that is attested."""


@dataclass(frozen=True)
class Terms(Trust):
    """Trusted keys, a policy and attestations. It is a `Trust`, so a policy's keys never travel without its rules."""

    policy: "Policy | None" = None
    attestations: dict[str, OpenedAttestation] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Workers see only a pack's tasks, and attestations are about the pack."""
        return vars(self) | {"attestations": {}}

    @property
    def inputs(self) -> list[str]:
        return [*self.attestations, *(self.policy.inputs if self.policy else ())]


def read_terms(
    trust: TrustFiles, timestamp_root: TrustFiles, policy: StrPath | None, attestation: Paths, limits: Limits
) -> Terms:
    given, roots, revoked_at = read_trust(trust), read_roots(timestamp_root), {}
    terms = Terms(given.keys, given.now, given.revoked)
    if policy is not None:
        from bundlekit._policy.policy import read_policy

        rules = read_policy(policy)
        named = {each.key.keyid for each in rules.keyring.keys}
        others = [
            replace(each, signs_bundles=not rules.fields.signers) for each in given.keys if each.key.keyid not in named
        ]
        for_good = given.revoked | rules.keyring.revoked
        terms = Terms([*rules.keyring.keys, *others], given.now, for_good.union(rules.revoked_at), policy=rules)
        roots += rules.timestamp_roots
        revoked_at = {keyid: time for keyid, time in rules.revoked_at.items() if keyid not in for_good}
    terms = replace(terms, timestamps=Timestamps(tuple(roots), revoked_at) if roots else None)
    files = [existing(each, "attestation") for each in one_or_many(attestation)]
    return replace(terms, attestations=read_attestations(files, terms, limits))


def policy_of(trust: Trust) -> "Policy | None":
    return trust.policy if isinstance(trust, Terms) else None


@dataclass
class Verified:
    assessment: Assessment
    contents: Contents | None = None
    snapshot: Snapshot | None = None
    """The bytes that were checked. Like `contents`, it is absent after a failure."""

    def as_loaded(self) -> Loaded | None:
        if not (self.assessment.bundle and self.contents and self.snapshot):
            return None
        return Loaded(
            self.assessment.bundle,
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
    """As `verify_or_find_pack`, where a pack is a usage error."""
    with verify_or_find_pack(
        command, path, trust, request, unaudited=unaudited, strict=strict, scratch=scratch
    ) as found:
        yield one_bundle(found)


@contextmanager
def verify_or_find_pack(
    command: str,
    path: Source,
    trust: Trust,
    request: Request,
    *,
    unaudited: str | None = None,
    strict: bool = False,
    scratch: Path | None = None,
) -> Iterator[Verified | Pack]:
    """Verify `path`. `unaudited` is the reason to leave out the content checks; large contents wait in `scratch`."""
    with closing(Store(scratch)) as store:
        keeping = request.store_plain or not unaudited
        delivery = _delivered(path, trust, replace(request, store=store if keeping else None), not unaudited)
        if isinstance(delivery, Pack):
            yield delivery
            return
        if isinstance(path, Path) and ".withheld." in path.name:
            # A pack's parts have nothing at their root that would show what they are.
            delivery.findings = [ONLY_A_PART if each == NOT_SIGNED else each for each in delivery.findings]
        contents = delivery.contents
        snapshot = None
        if not contents:
            content = not_audited("it needs the signature and the tree to hold")
        else:
            snapshot = Snapshot(contents.listing, store, contents.absent, salts_in(contents.documents))
            if unaudited:
                content = not_audited(unaudited)
            else:
                content = audit(snapshot, contents.manifest, contents.fields, request.limits, request.jobs)
                if command == "verify":  # `unpack` finds out for itself what this disk can hold.
                    delivery.findings += portability_warnings(contents.listing)
            if contents.manifest.withheld and (command == "pack" or (command == "verify" and not unaudited)):
                content = _with_withheld_leaks(content, command, snapshot, contents.manifest, request)
        assessment = Assessment(
            command,
            delivery.info,
            delivery.checks + content.checks,
            delivery.findings + content.findings,
            strict,
            caveats=list(content.caveats),
            signers=delivery.signers,
            derived=content.derived,
            attested=_attested(contents) if contents and delivery.signers else None,
        )
        policy = policy_of(trust)
        if (gap := content.unevidenced) and command != "pack":
            if policy and policy.fields.accept.unevidenced:
                assessment.caveats.append("unevidenced as the policy allows")
            else:
                content = replace(content, findings=[*content.findings, gap])
                assessment.findings.append(gap)
        if isinstance(trust, Terms):
            if policy:
                attestations = None if request.in_pack else trust.attestations.values()
                _apply_policy(assessment, policy, delivery, content, attestations)
            # `verify` checks attestations against all its bundles at once.
            if trust.attestations and command != "verify" and not request.in_pack:
                add_attestations(assessment, trust.attestations, [delivery.info])
        yield Verified(assessment) if assessment.verdict == "fail" else Verified(assessment, contents, snapshot)


def _with_withheld_leaks(
    content: Audit, command: str, snapshot: Snapshot, manifest: Manifest, request: Request
) -> Audit:
    """They stop `pack`. Once the files are delivered the harm is done, and they are warnings."""
    from bundlekit._audit.withheld_leaks import find_withheld_leaks

    has_contents = request.store_plain or request.in_pack or manifest.format == TASK_FORMAT
    leaks = find_withheld_leaks(snapshot, manifest, request.limits, has_contents=has_contents)
    if command != "pack":
        leaks = [structs.replace(each, severity="warning") for each in leaks]
    return replace(content, findings=[*content.findings, *leaks])


def _delivered(path: Source, trust: Trust, request: Request, auditing: bool) -> Delivery | Pack:
    if not auditing or request.jobs == 1:
        return check_delivery(path, trust, request)
    with importing_ahead() as start:
        return check_delivery(
            path,
            trust,
            request,
            lambda signed: start(imports_of_audit(signed.statement.predicate.format)),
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


def _apply_policy(
    assessment: Assessment, policy: "Policy", delivery: Delivery, content: Audit, attestations: Attestations
) -> None:
    """Regrade one bundle's findings and checks, and add what breaks the policy's rules."""
    contents = delivery.contents
    # If a task's manifest does not parse, nothing else was looked at.
    waiving = content.derived is not None or not (contents and contents.manifest.format == TASK_FORMAT)
    about_bytes = policy.regraded(delivery.findings, waiving=False)
    findings = [*about_bytes, *policy.regraded(content.findings, waiving=waiving)]
    checks = [
        policy.rechecked(check, [each for each in delivery.findings if each.code.startswith(f"{check.name}.")])
        for check in delivery.checks
    ]
    for check in content.checks:
        own = content.by_check.get(check.name, content.findings if check.name == "manifest" else [])
        checks.append(policy.rechecked(check, own, waiving=waiving))
    if contents:
        breaches = list(_breaches(policy, delivery, contents, content, attestations))
        # `replay` cannot run a part that it does not have.
        kept = [] if assessment.command == "replay" else list(filter(policy.lets_stay_withheld, contents.absent))
        findings = [each for each in findings if not (each.code == "tree.withheld" and each.path in kept)]
        findings += breaches + [POLICY_WITHHELD.at(each, "It was not checked, as the policy allows.") for each in kept]
        assessment.caveats += [f"{folder} withheld as the policy allows" for folder in kept]
        if breaches and not has_error(breaches):
            checks.append(Check("policy", "skipped", "a rule was not judged"))
        else:
            checks.append(judged("policy", breaches, "every rule is met"))
    else:
        checks.append(Check("policy", "skipped", "its rules need the signature and the tree to hold"))
    assessment.checks, assessment.findings, assessment.policy = checks, findings, policy.info


def _breaches(
    policy: "Policy", delivery: Delivery, contents: Contents, content: Audit, attestations: Attestations
) -> Iterator[Finding]:
    from bundlekit._policy.rules import attestations_suffice, evidence_suffices, manifest_is_acceptable

    fields, signed = policy.fields, len(delivery.signers)
    if signed < fields.min_signers and (signed or fields.min_signers > 1):
        code = POLICY_VIOLATED if signed else POLICY_NOT_JUDGED
        yield code.at(
            SIGNATURE,
            f"`min_signers` is {fields.min_signers}, and {signed} of the trusted keys signed.",
            rule="min_signers",
        )
    yield from manifest_is_acceptable(policy, contents.manifest)
    if contents.manifest.format != PACK_FORMAT:
        yield from evidence_suffices(fields.evidence, content.derived, contents.absent, content.findings)
        for name, severity in fields.severity.items():
            if severity == "error" and content.derived is None and CODES[name].needs_audit:
                yield POLICY_NOT_JUDGED.at("", f"`severity` forbids {name}, but a task's content checks did not run.")
    if attestations is not None:
        yield from attestations_suffice(policy, delivery.info.id, attestations)
