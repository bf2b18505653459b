"""A policy that has been read, with its keys."""

from collections.abc import Iterable
from dataclasses import dataclass

from bundlekit._findings.findings import Finding
from bundlekit._integrity.parts import part_holding
from bundlekit._integrity.trust import Keyring
from bundlekit._policy.fields import Accept, Overlap, PolicyFields
from bundlekit._policy.severities import graded, waivers
from bundlekit._report.report import Check, PolicyInfo, judged
from bundlekit._task.manifest import plain_folder
from bundlekit._util.units import counted


@dataclass(frozen=True)
class Policy:
    info: PolicyInfo
    """For `Report.policy`."""
    fields: PolicyFields
    keyring: Keyring
    keyids: dict[str, frozenset[str]]
    """By the names that the policy itself gives. A name in a key file is whatever its sender typed."""
    licences: frozenset[str]
    inputs: list[str]
    """The policy's file and those that it names, which nothing may overwrite."""

    @property
    def overlap(self) -> Overlap:
        return self.fields.overlap

    @property
    def goes_beyond_scans(self) -> bool:
        """Whether it has rules that `dedup` does not apply."""
        fields = self.fields
        accept = Accept(withheld=fields.accept.withheld)
        return fields != PolicyFields(accept=accept, overlap=fields.overlap, severity=fields.severity)

    def lets_stay_withheld(self, folder: str) -> bool:
        return bool(part_holding(folder, list(map(plain_folder, self.fields.accept.withheld))))

    def regraded(self, findings: Iterable[Finding], *, waiving: bool = True) -> list[Finding]:
        """With the policy's severities. A finding that changes says so. Without `waiving`, none is lowered."""
        severities = self.fields.severity
        return [graded(each, severities.get(each.code, each.severity), waiving) for each in findings]

    def rechecked(self, check: Check, findings: list[Finding], *, waiving: bool = True) -> Check:
        """`check`, which rests on `findings`, as it stands once they are regraded."""
        if (regraded := self.regraded(findings, waiving=waiving)) == findings:
            return check
        count = waivers(regraded)
        after = judged(check.name, regraded, f"{counted(count, 'finding')} waived by the policy")
        return after if after.status == "fail" or (count and check.status != "skipped") else check
