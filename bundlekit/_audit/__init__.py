"""Run the content checks that a bundle's format calls for. `registry` lists those of a task."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import asdict, replace

from bundlekit._findings.content_codes import EVIDENCE_ABSENT, LAYOUT_INVALID, LAYOUT_LOOKS_LIKE_TASK
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import MANIFEST
from bundlekit._integrity.snapshot import Snapshot
from bundlekit._report.report import Check, judged
from bundlekit._report.sections import Derived
from bundlekit._task.manifest import FILES_FORMAT, FIXED_GATES, PACK_FORMAT, TASK_FORMAT, Manifest, parse_task_manifest
from bundlekit._util.limits import Limits

UNAUDITED = "withheld parts not audited"
NOTHING_AUDITED = "no evidence audited"
RERUN = Check("replay", "skipped", "that the logs came from real runs: `bundlekit replay` reruns the gates")
# At the top, in a folder, or where a pack keeps its tasks. Deeper down it is likely an example in some project.
_TASK_FILE = re.compile(
    r"(?P<folder>(?:(?:tasks/)?[^/]+/)??)"
    r"(?:env/task\.toml|env/instruction\.md|qa-evidence/(?:oracle|nop)/.+|(?P<harbor>task\.toml))"
)


@dataclass(frozen=True)
class Audit:
    checks: list[Check]
    findings: list[Finding]
    caveats: list[str]
    """What the headline must add, so that a check with nothing to work on is never taken for one that passed."""
    derived: Derived | None = None
    by_check: dict[str, list[Finding]] = field(default_factory=dict)
    unevidenced: Finding | None = None
    """It is not among `findings`, since it concerns only a buyer: such a task can be signed and packed."""

    @property
    def caveat(self) -> str:
        return ", ".join(self.caveats)


def not_audited(reason: str) -> Audit:
    return Audit([Check("content", "skipped", reason)], [], [NOTHING_AUDITED])


def imports_of_audit(declared_format: str) -> list[str]:
    """The slow modules that the audit will import, which another thread can load early."""
    return ["bundlekit._audit.registry"] if declared_format == TASK_FORMAT else []


def audit(snapshot: Snapshot, manifest: Manifest, fields: dict[str, Any], limits: Limits, jobs: int = 1) -> Audit:
    findings = list(_licence_is_spdx(manifest))
    if manifest.format == PACK_FORMAT:
        return Audit([judged("manifest", findings, f"a valid {PACK_FORMAT}")], findings, [])
    if manifest.format != FILES_FORMAT:
        return _audit_task(snapshot, fields, limits, findings, jobs)
    reason = f"the format {FILES_FORMAT} has no content rules"
    unevidenced = None
    if path := _task_file(snapshot):
        unevidenced = EVIDENCE_ABSENT.at(MANIFEST, f"It holds a task ({path}), which as {FILES_FORMAT} is not audited.")
    if path or any(map(snapshot.exists, ("qa-evidence", "task.toml"))):
        findings.append(LAYOUT_LOOKS_LIKE_TASK.at(MANIFEST, f"It is laid out like a task, but {reason}."))
    checks = [judged("manifest", findings, f"a valid {FILES_FORMAT}"), Check("content", "skipped", reason)]
    return Audit(checks, findings, [NOTHING_AUDITED], unevidenced=unevidenced)


def _task_file(snapshot: Snapshot) -> str | None:
    """A file that shows a task's layout. Other tools have a task.toml too, so that alone does not."""
    for found in filter(None, map(_TASK_FILE.fullmatch, snapshot.entries)):
        beside = (found["folder"] + name for name in ("instruction.md", "environment", "steps"))
        if not found["harbor"] or any(map(snapshot.exists, beside)):
            return found[0]
    return None


def _audit_task(
    snapshot: Snapshot, fields: dict[str, Any], limits: Limits, findings: list[Finding], jobs: int
) -> Audit:
    from bundlekit._audit.registry import run_checks
    from bundlekit._task.task import EVIDENCE, Task
    from bundlekit._util.secrets import redacted

    try:
        manifest = parse_task_manifest(fields)
    except Refusal as refusal:
        findings.append(refusal.finding)
        return Audit([judged("manifest", findings), *not_audited("it needs a valid manifest").checks], findings, [])
    results = run_checks(Task(snapshot, manifest, limits), jobs)
    checks = [judged("manifest", findings, f"a valid {manifest.format}")]
    derived, by_check = {}, {"manifest": list(findings)} | {name: each.findings for name, each in results.items()}
    for name, result in results.items():
        checks.append(result.as_check(name))
        findings += result.findings
        derived.update({key: value for key, value in asdict(result.derived).items() if value is not None})
    if results["secrets"].findings:
        # Other findings quote the bundle's text too.
        findings = [replace(each, path=redacted(each.path), message=redacted(each.message)) for each in findings]
    if results["gates"].skipped and results["trials"].skipped:
        caveats = [NOTHING_AUDITED]
    else:
        caveats = list(dict.fromkeys(caveat.text for result in results.values() for caveat in result.caveats))
    if snapshot.absent:
        caveats.insert(0, UNAUDITED)
    if not results["gates"].skipped:
        checks.append(RERUN)
    gates = ((f"{EVIDENCE}/{name}", kind) for name, kind in manifest.gates.items())
    kinds = {kind for folder, kind in gates if snapshot.under(folder) or snapshot.lacks(folder)}
    lacking = " or ".join(kind for kind in FIXED_GATES if kind not in kinds)
    unevidenced = EVIDENCE_ABSENT.at(EVIDENCE, f"The task has no {lacking} evidence.") if lacking else None
    return Audit(checks, findings, caveats, Derived(**derived), by_check, unevidenced)


def _licence_is_spdx(manifest: Manifest) -> Iterator[Finding]:
    from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

    try:
        canonicalize_license_expression(manifest.source.license)
    except InvalidLicenseExpression:
        message = f"`source.license` is {manifest.source.license!r}, which is not an SPDX expression."
        yield LAYOUT_INVALID.at(
            MANIFEST, message, "Write, say, MIT, Apache-2.0, or LicenseRef-Name for your own terms."
        )
