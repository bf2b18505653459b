"""Check one bundle against a policy's rules. A rule that cannot be judged is never met."""

import statistics
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from bundlekit._findings.delivery_codes import POLICY_NOT_JUDGED, POLICY_VIOLATED
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import MANIFEST
from bundlekit._integrity.parts import parts_touching
from bundlekit._policy.attestation import OpenedAttestation
from bundlekit._policy.policy import Policy
from bundlekit._policy.schema import RequiredAttestation, RequiredEvidence, is_acceptable
from bundlekit._report.sections import Depth, Derived
from bundlekit._task.manifest import PACK_FORMAT, Manifest


def manifest_is_acceptable(policy: Policy, manifest: Manifest) -> Iterator[Finding]:
    accept, needed, rights = policy.fields.accept, policy.fields.rights, manifest.rights
    if accept.formats and manifest.format not in accept.formats:
        yield POLICY_VIOLATED.at(MANIFEST, f"`accept.formats` leaves out {manifest.format}.", rule="accept.formats")
    if accept.licenses and not is_acceptable(manifest.source.license, policy.licences):
        yield POLICY_VIOLATED.at(
            MANIFEST, f"`accept.licenses` does not cover {manifest.source.license[:200]!r}.", rule="accept.licenses"
        )
    if manifest.format == PACK_FORMAT and rights is None:
        return  # Each of its tasks must grant them.
    granted = {use.casefold() for use in (rights and rights.uses) or ()}
    if lacking := [use for use in needed.uses if use.casefold() not in granted]:
        yield POLICY_VIOLATED.at(
            MANIFEST, f"`rights.uses` needs {', '.join(lacking)}, which is not granted.", rule="rights.uses"
        )
    if needed.exclusive and not (rights and rights.exclusive):
        yield POLICY_VIOLATED.at(
            MANIFEST, "`rights.exclusive` needs exclusive rights, which are not granted.", rule="rights.exclusive"
        )


def evidence_suffices(
    rules: RequiredEvidence, derived: Derived | None, absent: list[str], findings: list[Finding]
) -> Iterator[Finding]:
    """`derived` is None where the content was not audited as a task's."""
    for name in ("gates", "min_repeats", "bound", "band"):
        if not getattr(rules, name):
            continue
        if derived is None:
            reason = "the content checks of a predev-task, which did not run"
            yield POLICY_NOT_JUDGED.at("", f"`evidence.{name}` needs {reason}.")
            continue
        hidden = parts_touching("trajectories" if name == "band" else "qa-evidence", absent)
        faults = [None] if hidden else list(_faults(name, rules, derived, absent, findings))
        yield from (
            POLICY_VIOLATED.at("", f"`evidence.{name}`: {fault}.", rule=f"evidence.{name}") for fault in faults if fault
        )
        if None in faults:
            yield POLICY_NOT_JUDGED.at("", f"`evidence.{name}` needs a withheld part.")


def _faults(
    name: str, rules: RequiredEvidence, derived: Derived, absent: list[str], findings: list[Finding]
) -> Iterator[str | None]:
    """None stands for what only an absent part could settle."""
    gates = derived.gates or []
    if name == "band" and rules.band:
        rewards = [reward for run in derived.runs or () for reward in run.rewards if reward is not None]
        mean = derived.calibration.mean if derived.calibration else statistics.mean(rewards) if rewards else None
        if mean is None:
            yield "no trial has a reward"
        elif not rules.band[0] <= round(mean, 12) <= rules.band[1]:
            yield f"the trials' mean reward is {mean:.6g}, outside {rules.band[0]:g} to {rules.band[1]:g}"
    elif not gates:
        yield "there are no gates"
    elif name == "gates":
        idle = {each.path for each in findings if each.code == "gate.not-evidenced"}
        rates = {"conforming": derived.false_failures, "faulty": derived.faults_detected}
        is_blind = parts_touching("env/solution", absent) or parts_touching("env/environment", absent)
        for kind in rules.gates:
            found = [gate for gate in gates if gate.kind == kind]
            if found and kind in rates and is_blind:
                yield None  # Whether a variant changes anything shows only against the solved repo.
            elif not (rates.get(kind, True) and any(f"qa-evidence/{gate.name}" not in idle for gate in found)):
                yield f"no {kind} gate shows anything"
            yield from (f"the {kind} gate {gate.name} did not pass" for gate in found if not gate.passed)
    else:
        least = 1 if name == "bound" else rules.min_repeats or 1
        unrecorded = {each.path for each in findings if each.code == "evidence.unbound"}
        fault = "is not bound to these bytes" if name == "bound" else f"has fewer than {least} bound runs"
        for gate in gates:
            if gate.repeats < least or not (gate.bound or (name == "min_repeats" and least == 1)):
                # A withheld grader can hide the proof that a run is bound, but not that there is no record of it.
                may_hold = absent and gate.repeats >= least and f"qa-evidence/{gate.name}" not in unrecorded
                yield None if may_hold else f"the gate {gate.name} {fault}"


def attestations_suffice(
    policy: Policy, identity: str | None, attestations: Iterable[OpenedAttestation]
) -> Iterator[Finding]:
    for rule in policy.fields.attestations:
        if not any(_meets(each, rule, policy, identity) for each in attestations):
            wanted = f"a passing {rule.kind} attestation by {' or '.join(rule.signed_by)}"
            depth = f", at depth {rule.depth}" if rule.depth else ""
            hint = "Give it with --attestation. It must cover all these bytes, and be made under this policy or none."
            yield POLICY_VIOLATED.at("", f"`attestations` needs {wanted}{depth}.", hint, rule="attestations")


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
