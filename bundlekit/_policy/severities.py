"""A policy's `[severity]` table: which findings it may regrade, and how."""

from collections.abc import Iterable

from msgspec.structs import replace

from bundlekit._findings.codes import CODES
from bundlekit._findings.findings import SEVERITY_RANK, Finding, Severity, is_waived

_REMEDIES = {"tree.withheld": "List the part in `accept.withheld`", "evidence.absent": "Set `accept.unevidenced`"}


def is_waivable(code: str) -> bool:
    return CODES[code].waivable and not CODES[code].incomplete


def refusal_to_grade(code: str, severity: Severity) -> str | None:
    if CODES[code].incomplete:
        remedy = _REMEDIES.get(code, "Remove the line")
        return f"it means that something was not checked, which cannot be waived or graded. {remedy}"
    if not is_waivable(code) and SEVERITY_RANK[severity] < SEVERITY_RANK[CODES[code].severity]:
        return "findings of integrity, signatures, limits and what was not checked cannot be waived. Remove the line"
    return None


def graded(finding: Finding, severity: Severity, waiving: bool) -> Finding:
    if SEVERITY_RANK[severity] > SEVERITY_RANK[finding.severity]:
        remark = f"The policy raises this to {severity}."
    elif severity != finding.severity and waiving and is_waivable(finding.code):
        remark = f"The policy waives this {finding.severity}."
    else:
        return finding
    return replace(finding, severity=severity, regraded_from=finding.severity, message=f"{finding.message} {remark}")


def waivers(findings: Iterable[Finding]) -> int:
    return sum(map(is_waived, findings))
