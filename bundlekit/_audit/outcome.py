"""What one check gives back."""

from dataclasses import dataclass, field

from bundlekit._findings.findings import Finding
from bundlekit._report.report import Check, judged
from bundlekit._report.sections import Derived


@dataclass(frozen=True)
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    detail: str = ""
    """What a pass showed or, if skipped, why there was nothing to work on and what would check it."""
    skipped: bool = False
    caveat: str = ""
    """A few words for the headline, such as "opaque reward", when something was switched off."""
    derived: Derived = field(default_factory=Derived)
    partial: bool = False
    """Whether some of it could not be judged, as for want of a withheld part. The rest was still checked."""

    def as_check(self, name: str) -> Check:
        check = judged(name, self.findings, self.detail)
        return (
            Check(name, "skipped", self.detail) if (self.skipped or self.partial) and check.status == "pass" else check
        )
