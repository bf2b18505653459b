"""Does the content hold up? Runs the checks of a bundle's format over its snapshot."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bundlekit._core.codes.task import LAYOUT_INVALID, LAYOUT_LOOKS_LIKE_TASK
from bundlekit._core.errors import Refusal
from bundlekit._core.findings import Finding
from bundlekit._core.names import MANIFEST
from bundlekit._core.report import Check, judged
from bundlekit._core.snapshot import Snapshot
from bundlekit._layout.manifest import FILES_FORMAT, Manifest, typed
from bundlekit._layout.task_manifest import TaskManifest

NOTHING_AUDITED = "no evidence audited"


@dataclass(frozen=True)
class Audit:
    checks: list[Check]
    findings: list[Finding]
    caveat: str
    """What the headline must add, so that a check with nothing to work on is never taken for one that passed."""


def not_audited(reason: str) -> Audit:
    return Audit([Check("content", "skipped", reason)], [], NOTHING_AUDITED)


def audit(snapshot: Snapshot, manifest: Manifest, fields: dict[str, Any]) -> Audit:
    findings = list(_licence_is_spdx(manifest))
    if manifest.format == FILES_FORMAT:
        reason = f"the format {FILES_FORMAT} has no content rules"
        if any(map(snapshot.exists, ("env/task.toml", "env/instruction.md", "qa-evidence", "task.toml"))):
            findings.append(LAYOUT_LOOKS_LIKE_TASK.at(MANIFEST, f"It is laid out like a task, but {reason}."))
    else:
        reason = "this version checks a task's manifest alone"
        try:
            typed(fields, TaskManifest, MANIFEST)
        except Refusal as refusal:
            findings.append(refusal.finding)
    checks = [judged("manifest", findings, f"a valid {manifest.format}"), Check("content", "skipped", reason)]
    return Audit(checks, findings, NOTHING_AUDITED)


def _licence_is_spdx(manifest: Manifest) -> Iterator[Finding]:
    from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

    try:
        canonicalize_license_expression(manifest.source.license)
    except InvalidLicenseExpression:
        message = f"`source.license` is {manifest.source.license!r}, which is not an SPDX expression."
        yield LAYOUT_INVALID.at(
            MANIFEST, message, "Write, say, MIT, Apache-2.0, or LicenseRef-Name for your own terms."
        )
