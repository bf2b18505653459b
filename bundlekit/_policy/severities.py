"""Which findings a policy may grade otherwise, and how a report shows that it did."""

from collections.abc import Iterable

from msgspec.structs import replace

from bundlekit._findings.codes import CODES
from bundlekit._findings.findings import Finding, Severity

RANK = {"note": 0, "warning": 1, "error": 2}
WAIVED = "findings waived by the policy"
"""For the headline."""

_FIXED_FAMILIES = ("archive.", "provenance.", "signature.", "tree.", "limit.", "policy.", "pack.task-missing")
_UNCHECKED_ENDINGS = (".not-checked", ".unscanned")
_AUDIT_FAMILIES = ("layout.", "evidence.", "gate.", "patch.", "trials.", "traces.", "claim.", "leak.", "secret.")
_OF_OTHER_STEPS = (
    *("layout.looks-like-task", "layout.inferred", "leak.withheld"),
    *("claim.supersedes-missing", "claim.version-unchanged", "evidence.reward-moved"),
)
_LOWERED = " The policy waives this "


def is_waivable(code: str) -> bool:
    return not (code.startswith(_FIXED_FAMILIES) or code.endswith(_UNCHECKED_ENDINGS) or CODES[code].incomplete)


def needs_audit(code: str) -> bool:
    """Whether it is a task's content checks that look for it."""
    return code.startswith(_AUDIT_FAMILIES) and code not in _OF_OTHER_STEPS


def refusal_to_grade(code: str, severity: Severity) -> str | None:
    if CODES[code].incomplete:
        remedy = "List the part in `accept.withheld`" if code == "tree.withheld" else "Remove the line"
        return f"it means that something was not checked, which cannot be waived or graded. {remedy}"
    if not is_waivable(code) and RANK[severity] < RANK[CODES[code].severity]:
        return "findings of integrity, signatures, limits and what was not checked cannot be waived. Remove the line"
    return None


def graded(finding: Finding, severity: Severity, waiving: bool) -> Finding:
    if RANK[severity] > RANK[finding.severity]:
        return replace(finding, severity=severity, message=f"{finding.message} The policy raises this to {severity}.")
    if RANK[severity] < RANK[finding.severity] and waiving and is_waivable(finding.code):
        return replace(finding, severity=severity, message=f"{finding.message}{_LOWERED}{finding.severity}.")
    return finding


def waivers(findings: Iterable[Finding]) -> int:
    return sum(finding.message.endswith((f"{_LOWERED}error.", f"{_LOWERED}warning.")) for finding in findings)
