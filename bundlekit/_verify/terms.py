"""The terms on which a buyer accepts a bundle: trusted keys, a policy, and the attestations at hand."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from bundlekit._integrity.envelope import Trust
from bundlekit._policy.attestation import OpenedAttestation
from bundlekit._policy.keyfiles import TrustFiles, read_trust
from bundlekit._util.arguments import Paths, StrPath, existing, one_or_many
from bundlekit._util.limits import Limits
from bundlekit._verify.attestations import read_attestations

if TYPE_CHECKING:
    from bundlekit._policy import Policy


@dataclass(frozen=True)
class Terms(Trust):
    """It goes wherever trust does, so that no operation can take a policy's keys without its rules."""

    policy: "Policy | None" = None
    attestations: dict[str, OpenedAttestation] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Workers see only a pack's tasks, and attestations are about the pack."""
        return vars(self) | {"attestations": {}}

    @property
    def inputs(self) -> list[str]:
        return [*self.attestations, *(self.policy.inputs if self.policy else ())]


def read_terms(trust: TrustFiles, policy: StrPath | None, attestation: Paths, limits: Limits) -> Terms:
    given = read_trust(trust)
    terms = Terms(given.keys, given.now, given.revoked)
    if policy is not None:
        from bundlekit._policy import read_policy

        rules = read_policy(policy)
        named = {each.key.keyid for each in rules.keyring.keys}
        others = [
            replace(each, signs_bundles=not rules.fields.signers) for each in given.keys if each.key.keyid not in named
        ]
        terms = Terms([*rules.keyring.keys, *others], given.now, given.revoked | rules.keyring.revoked, rules)
    files = [existing(each, "attestation") for each in one_or_many(attestation)]
    return replace(terms, attestations=read_attestations(files, terms, limits))


def policy_of(trust: Trust) -> "Policy | None":
    return trust.policy if isinstance(trust, Terms) else None
