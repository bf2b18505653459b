"""The keys of a policy file. Its JSON Schema is generated from these."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from bundlekit._findings.findings import Severity
from bundlekit._report.sections.overlap import Depth
from bundlekit._task.manifest import Text
from bundlekit._task.task_manifest import GateKind, Share

FORMAT = "bundlekit.policy/1"

Positive = Annotated[int, Meta(ge=1)]
Texts = Annotated[list[Text], Meta(min_length=1)]
Format = Literal["files/1", "predev-task/1", "predev-pack/1"]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A key that is ignored would be a rule that is not applied."""


class KeyHolder(_Table, frozen=True, kw_only=True):
    """A public `key`, or a trust `file` relative to the policy. `expires` is a date, or a date and time."""

    name: Text | None = None
    key: Text | None = None
    file: Text | None = None
    expires: str | None = None


class Accept(_Table, frozen=True, kw_only=True):
    """The formats and SPDX licences that a bundle may have, and the folders that may stay withheld."""

    formats: Annotated[list[Format], Meta(min_length=1)] | None = None
    licenses: Texts | None = None
    withheld: list[Text] = []


class RequiredRights(_Table, frozen=True, kw_only=True):
    """What the manifest's `rights` must grant."""

    uses: list[Text] = []
    exclusive: bool = False


class Evidence(_Table, frozen=True, kw_only=True):
    """What a task's gates and trials must show. `band` bounds the mean reward that is derived from the trials."""

    gates: list[GateKind] = []
    min_repeats: Positive | None = None
    bound: bool = False
    band: tuple[Share, Share] | None = None


class RequiredAttestation(_Table, frozen=True, kw_only=True):
    """A passing attestation by any one of `signed_by`. `depth` is the least that a `dedup` scan may have had."""

    kind: Literal["dedup", "replay", "verify"]
    signed_by: Texts
    depth: Depth | None = None


class Overlap(_Table, frozen=True, kw_only=True):
    """`dedup` fails a repo if more than the share `repo` of its own text is in the corpus, or if one corpus repo holds
    `repo_files` of its source files. The share `third_party` may be declared as third-party code.
    """

    repo: Share = 0.2
    repo_files: Positive = 5
    third_party: Share = 0.2


class PolicyFields(_Table, frozen=True, kw_only=True):
    """A buyer's policy. Each of `revoked` is a key's fingerprint, a public key, or a file of those."""

    format: Literal["bundlekit.policy/1"] = "bundlekit.policy/1"
    min_signers: Positive = 1
    revoked: list[Text] = []
    signers: Annotated[list[KeyHolder], Meta(min_length=1)] | None = None
    attesters: list[KeyHolder] = []
    accept: Accept = msgspec.field(default_factory=Accept)
    rights: RequiredRights = msgspec.field(default_factory=RequiredRights)
    evidence: Evidence = msgspec.field(default_factory=Evidence)
    attestations: list[RequiredAttestation] = []
    overlap: Overlap = msgspec.field(default_factory=Overlap)
    severity: dict[str, Severity] = {}
