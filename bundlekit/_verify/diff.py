import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from bundlekit._bundle.received import IsPack, Request
from bundlekit._findings.codes.envelope import PROVENANCE_MISMATCH, TREE_FILE_UNEXPECTED
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding
from bundlekit._integrity.names import TASKS
from bundlekit._report.report import Check, Report, conclude, judged
from bundlekit._report.sections.changes import Changes
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted
from bundlekit._util.workers import job_count
from bundlekit._verify.versions.consequences import consequences, succession
from bundlekit._verify.versions.differences import differences
from bundlekit._verify.versions.outline import Outline, outline_of
from bundlekit._verify.versions.packs import PackOutline, pack_differences, pack_outline

_LINEAGE_CHECKS = {"supersedes": "claim.mismatch", "previous": "pack.chain-broken"}
_UNVERIFIED = Check("signature", "skipped", "the bytes were compared as they are: `bundlekit verify` checks each side")


@explaining_os_errors()
def diff(
    old: StrPath,
    new: StrPath,
    *,
    with_parts: Paths = None,
    strict: bool = False,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Say what changed from `old` to `new`, by role, and what follows from it. The report's `changes` has the details.

    Each is a folder or an archive, signed or not; both are packs, or neither. Differences alone are no failure.
    `with_parts` are the withheld parts of either, in any order. `strict` makes warnings fail.
    """
    paths, offered = (existing(old), existing(new)), existing_parts(with_parts)
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress)
    with ExitStack() as shelves:
        before, after = (_read(path, request, offered, shelves) for path in paths)
        first, second = (side.own if isinstance(side, PackOutline) else side for side in (before, after))
        if faults := [*_sided("OLD", first.faults), *_sided("NEW", second.faults)]:
            return conclude("diff", second.info, [judged("container", faults)], faults)
        if isinstance(before, PackOutline) and isinstance(after, PackOutline):
            changes, findings = pack_differences(before, after)
        elif isinstance(before, Outline) and isinstance(after, Outline):
            changes = differences(before, after)
            findings = [*consequences(before, after, changes), *(succession(before, after) if changes.any() else ())]
        else:
            pack = paths[isinstance(after, PackOutline)]
            raise UsageError(f"Only {pack} is a pack. Give two packs, or one of the folders in its {TASKS}/.")
    findings += _about_inputs(first, second, bool(offered))
    checks = [*_lineage(first, second, changes, findings), *_withheld(changes), _UNVERIFIED]
    return conclude("diff", second.info, checks, findings, strict=strict, caveat=_summary(changes), changes=changes)


def _read(path: Path, request: Request, offered: list[Path], shelves: ExitStack) -> Outline | PackOutline:
    try:
        return outline_of(path, request, offered)
    except IsPack as error:
        found = error.with_traceback(None)
    return pack_outline(found, request, offered, shelves.enter_context(tempfile.TemporaryFile()))


def _sided(side: str, findings: list[Finding]) -> list[Finding]:
    return [replace(finding, message=f"In {side}: {finding.message}") for finding in findings]


def _about_inputs(old: Outline, new: Outline, parts_given: bool) -> list[Finding]:
    findings, offered = [], {*old.fitting, *new.fitting}
    if (parts_given and not offered) or not all(old.fitting.get(each) or new.fitting.get(each) for each in offered):
        message = "A part that was given with --with belongs to neither version, or cannot be read."
        findings.append(TREE_FILE_UNEXPECTED.at("", message, "Ask the vendor for the parts that go with these ids."))
    for label, side in (("OLD", old), ("NEW", new)):
        if side.signed_id and side.info.id not in (None, side.signed_id):
            message = f"{label} has changed since it was signed as {side.signed_id}. It was compared as it is now."
            hint = "Sign it again if it is yours. If not, `bundlekit verify` says what differs."
            findings.append(PROVENANCE_MISMATCH.at("", message, hint, severity="warning" if side is old else "note"))
    return findings


def _lineage(old: Outline, new: Outline, changes: Changes, findings: list[Finding]) -> list[Check]:
    checks = []
    for name, code in list(_LINEAGE_CHECKS.items())[: 1 + (changes.tasks is not None)]:
        claimed = new.fields.get(name)
        check = judged(name, [finding for finding in findings if finding.code == code], "it names OLD")
        if check.status == "pass" and not old.is_known_as(claimed):
            check = Check(name, "skipped", "it names a bundle that was not given" if claimed else "NEW names none")
        checks.append(check)
    return checks


def _withheld(changes: Changes) -> list[Check]:
    absent = sum(bool(part.absent) for part in changes.withheld)
    detail = f"the files of {counted(absent, 'absent part')}: give the parts with --with"
    return [Check("withheld", "skipped", detail)] if absent else []


def _summary(changes: Changes) -> str:
    if changes.tasks:
        counts = Counter(task.change for task in changes.tasks)
        return "tasks: " + ", ".join(f"{count:,} {change}" for change, count in sorted(counts.items()))
    if changes.any():
        return f"changed: {', '.join(changes.roles)}"
    return "no differences" + " in what is at hand" * any(part.change == "unknown" for part in changes.withheld)
