"""The one shape in which every operation answers."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from bundlekit._findings.codes import CODES
from bundlekit._findings.findings import Code, Finding
from bundlekit._report.sections import (
    Changes,
    CorpusSummary,
    Derived,
    Match,
    OverlapSummary,
    PackSummary,
    ScanParameters,
    TaskVerdict,
)

Verdict = Literal["pass", "fail", "incomplete"]
Status = Literal["pass", "fail", "skipped"]

_SEVERITY_ORDER = {"error": 0, "warning": 1, "note": 2}
_STATUS_ORDER = ("fail", "skipped", "pass")
_VERDICT_ORDER = ("fail", "incomplete", "pass")


class Check(msgspec.Struct, frozen=True):
    """One thing that was, or was not, checked. A skipped check's `detail` says why, and what would check it."""

    name: str
    status: Status
    detail: str = ""


class BundleInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which bundle a report is about. `format` and `id` are null where they could not be read.

    `withheld` lists such parts, at hand or not. In a pack they are relative to a task.
    """

    name: str
    # A factory's value is never omitted, so these two are null in JSON.
    format: str | None = msgspec.field(default_factory=lambda: None)
    id: str | None = msgspec.field(default_factory=lambda: None)
    withheld: tuple[str, ...] = ()


class Signer(msgspec.Struct, frozen=True):
    """A key that signed. `name` comes from your own trust or key file, never from the bundle."""

    keyid: str
    name: str


class Delivered(msgspec.Struct, frozen=True):
    """One of several bundles that were given together."""

    path: str
    verdict: Verdict
    headline: str
    bundle: BundleInfo | None
    signers: list[Signer]


class AttestationInfo(msgspec.Struct, frozen=True, kw_only=True):
    """An attestation that a trusted key made about these very bytes. All but `path` and `signers` is its word."""

    path: str
    command: str
    verdict: Verdict
    headline: str
    signed_at: str
    signers: list[Signer]
    bundles: list[str]
    scope: str


class PolicyInfo(msgspec.Struct, frozen=True):
    """The policy that was applied. `sha256` is that of `text`, and `key_files` has that of each file that it names."""

    path: str
    sha256: str
    text: str
    key_files: dict[str, str]


class Report(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The result of an operation. It is true only for a pass."""

    schema: Literal["bundlekit.report/1"]
    command: str
    verdict: Verdict
    headline: str
    bundle: BundleInfo | None
    checks: list[Check]
    findings: list[Finding]
    signers: list[Signer] | None = None
    derived: Derived | None = None
    attested: dict[str, str] | None = None
    attestations: list[AttestationInfo] | None = None
    policy: PolicyInfo | None = None
    pack: PackSummary | None = None
    tasks: list[TaskVerdict] | None = None
    deliveries: list[Delivered] | None = None
    changes: Changes | None = None
    written: list[str] | None = None
    content_root: str | None = None
    tree_hash: str | None = None
    codes: list[Code] | None = None
    backend: str | None = None
    parameters: ScanParameters | None = None
    corpus: CorpusSummary | None = None
    overlap: OverlapSummary | None = None
    matches: list[Match] | None = None

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def to_json(self) -> str:
        """The text that `--json` prints."""
        return msgspec.json.format(msgspec.json.encode(self), indent=2).decode()


def conclude(
    command: str,
    bundle: BundleInfo | None,
    checks: Iterable[Check] = (),
    findings: Iterable[Finding] = (),
    *,
    strict: bool = False,
    caveat: str = "",
    **sections: Any,
) -> Report:
    """Build a report whose verdict follows from its findings. `caveat` qualifies a verdict that is no failure."""
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: _SEVERITY_ORDER[finding.severity])
    verdict = verdict_of(ordered, strict=strict)
    return Report(
        schema="bundlekit.report/1",
        command=command,
        verdict=verdict,
        headline=f"{verdict}, {caveat}" if caveat and verdict != "fail" else verdict,
        bundle=bundle,
        checks=list(checks),
        findings=ordered,
        **sections,
    )


def combined(reports: dict[str, Report]) -> Report:
    """One report for several bundles, by the paths that were given. Each verdict and check is the worst of them."""
    findings = [
        msgspec.structs.replace(finding, path=f"{path}/{finding.path}".removesuffix("/"))
        for path, report in reports.items()
        for finding in report.findings
    ]
    statuses: dict[str, list[Status]] = {}
    for check in (check for report in reports.values() for check in report.checks):
        statuses.setdefault(check.name, []).append(check.status)
    checks = [
        Check(name, min(each, key=_STATUS_ORDER.index), f"{each.count('pass')} of {len(each)} passed")
        for name, each in statuses.items()
    ]
    worst = min(reports.values(), key=lambda report: (_VERDICT_ORDER.index(report.verdict), -len(report.headline)))
    deliveries = [
        Delivered(path, each.verdict, each.headline, each.bundle, each.signers or []) for path, each in reports.items()
    ]
    report = conclude(worst.command, None, checks, findings, deliveries=deliveries)
    headline = worst.headline
    if packs := [each.pack for each in reports.values() if each.pack]:
        # One pack's count of tasks would read as that of them all.
        passed = sum(each.verdict == "pass" for each in reports.values())
        tasks = f"{sum(each.accepted for each in packs):,} of {sum(each.listed for each in packs):,} packed tasks"
        caveats = dict.fromkeys(part for each in reports.values() if each for part in _caveats(each))
        headline = "; ".join([f"{worst.verdict}, {passed:,} of {len(reports):,} deliveries and {tasks} pass", *caveats])
    return msgspec.structs.replace(report, verdict=worst.verdict, headline=headline)


def _caveats(report: Report) -> list[str]:
    return report.headline.split("; ")[1:] if report.pack else report.headline.split(", ")[1:]


def revised(report: Report, checks: list[Check], findings: list[Finding], *, strict: bool = False) -> Report:
    """`report` with other checks and findings, and the verdict that follows from those."""
    caveat = report.headline.partition(", ")[2]
    fresh = conclude(report.command, report.bundle, checks, findings, strict=strict, caveat=caveat)
    return msgspec.structs.replace(
        report, verdict=fresh.verdict, headline=fresh.headline, checks=fresh.checks, findings=fresh.findings
    )


def verdict_of(findings: list[Finding], *, strict: bool = False) -> Verdict:
    failing = ("error", "warning") if strict else ("error",)
    if any(finding.severity in failing and not CODES[finding.code].incomplete for finding in findings):
        return "fail"
    return "incomplete" if any(CODES[finding.code].incomplete for finding in findings) else "pass"


def judged(name: str, findings: list[Finding], detail: str = "") -> Check:
    """The check that `findings` decide. `detail` describes a pass."""
    errors = sum(finding.severity == "error" for finding in findings)
    return Check(name, "fail", f"{errors:,} error{'s' * (errors > 1)}") if errors else Check(name, "pass", detail)
