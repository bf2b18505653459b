"""One bundle's report, as it stands under the buyer's policy."""

from collections.abc import Iterable, Iterator
from typing import Any, get_args

from msgspec.structs import replace

from bundlekit._audit.audit import Audit
from bundlekit._bundle.delivery import Contents, Delivery
from bundlekit._findings.codes.policy import POLICY_NOT_JUDGED, POLICY_VIOLATED, POLICY_WITHHELD
from bundlekit._findings.findings import Finding, has_error
from bundlekit._integrity.names import SIGNATURE
from bundlekit._policy import Policy
from bundlekit._policy.attestation import OpenedAttestation
from bundlekit._policy.fields import RequiredAttestation
from bundlekit._policy.rules import evidence_suffices, manifest_is_acceptable
from bundlekit._policy.severities import WAIVED, needs_audit, waivers
from bundlekit._report.report import Check, Report, conclude, judged
from bundlekit._report.sections.overlap import Depth
from bundlekit._task.manifest import PACK_FORMAT, TASK_FORMAT

Attestations = Iterable[OpenedAttestation] | None
"""None for a pack's task, since it is the pack that is attested."""


def policed(
    report: Report, policy: Policy, delivery: Delivery, content: Audit, attestations: Attestations, strict: bool
) -> Report:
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
    caveats = [content.caveat, WAIVED if waivers(findings) else ""]
    if contents:
        breaches = [*_breaches(policy, delivery, contents, content), *_unattested(policy, report, attestations)]
        # `replay` cannot run a part that it does not have.
        kept = [] if report.command == "replay" else list(filter(policy.lets_stay_withheld, contents.absent))
        findings = [each for each in findings if not (each.code == "tree.withheld" and each.path in kept)]
        findings += breaches + [POLICY_WITHHELD.at(each, "It was not checked, as the policy allows.") for each in kept]
        caveats += [f"{folder} withheld as the policy allows" for folder in kept]
        check = judged("policy", breaches, "every rule is met")
        checks.append(
            Check("policy", "skipped", "a rule was not judged") if breaches and not has_error(breaches) else check
        )
    else:
        checks.append(Check("policy", "skipped", "its rules need the signature and the tree to hold"))
    caveat = ", ".join(filter(None, caveats))
    now = conclude(report.command, report.bundle, checks, findings, strict=strict, caveat=caveat)
    return replace(
        report, verdict=now.verdict, headline=now.headline, checks=checks, findings=now.findings, policy=policy.info
    )


def _breaches(policy: Policy, delivery: Delivery, contents: Contents, content: Audit) -> Iterator[Finding]:
    fields, signed = policy.fields, len(delivery.signers)
    if signed < fields.min_signers and (signed or fields.min_signers > 1):
        code = POLICY_VIOLATED if signed else POLICY_NOT_JUDGED
        yield code.at(SIGNATURE, f"`min_signers` is {fields.min_signers}, and {signed} of the trusted keys signed.")
    yield from manifest_is_acceptable(policy, contents.manifest)
    if contents.manifest.format == PACK_FORMAT:
        return
    yield from evidence_suffices(fields.evidence, content.derived, contents.absent, content.findings)
    for name, severity in fields.severity.items() if content.derived is None else ():
        if severity == "error" and needs_audit(name):
            yield POLICY_NOT_JUDGED.at("", f"`severity` forbids {name}, but a task's content checks did not run.")


def _unattested(policy: Policy, report: Report, attestations: Attestations) -> Iterator[Finding]:
    identity = report.bundle.id if report.bundle else None
    for rule in policy.fields.attestations if attestations is not None else ():
        if not any(_meets(each, rule, policy, identity) for each in attestations or ()):
            wanted = f"a passing {rule.kind} attestation by {' or '.join(rule.signed_by)}"
            depth = f", at depth {rule.depth}" if rule.depth else ""
            hint = "Give it with --attestation. It must cover all these bytes, and be made under this policy or none."
            yield POLICY_VIOLATED.at("", f"`attestations` needs {wanted}{depth}.", hint)


def _meets(opened: OpenedAttestation, rule: RequiredAttestation, policy: Policy, identity: str | None) -> bool:
    keyids = {keyid for name in rule.signed_by for keyid in policy.keyids[name]}
    if not (opened.attestation and opened.attestation.is_about(identity)):
        return False
    said, depths = opened.attestation.predicate, get_args(Depth)
    under, parameters = said.get("policy"), said.get("parameters")
    depth = parameters.get("depth") if isinstance(parameters, dict) else None
    return (
        any(signer.keyid in keyids for signer in opened.signers)
        and (said["command"], said["verdict"]) == (rule.kind, "pass")
        and _is_whole(said, needs_corpus=rule.depth is not None)
        # Another policy may have waived what this one does not.
        and (under is None or (isinstance(under, dict) and under.get("sha256") == policy.info.sha256))
        and (rule.depth is None or depth in depths[depths.index(rule.depth) :])
    )


def _is_whole(said: dict[str, Any], *, needs_corpus: bool) -> bool:
    """A rerun of one task, a check of the bytes alone and a scan of no corpus all pass, but show less."""
    checks, corpus = said.get("checks"), said.get("corpus")
    if needs_corpus and not (isinstance(corpus, dict) and corpus.get("documents")):
        return False
    names = [each.get("name") for each in checks if isinstance(each, dict)] if isinstance(checks, list) else []
    return "other-tasks" not in names and ("content" not in names or "manifest" in names)
