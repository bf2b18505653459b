"""Are the tasks that arrived those that the pack lists, and do they fit its manifest?"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bundlekit._audit.kinship import kinship_check, kinship_findings
from bundlekit._bundle.tasks import NO_TASKS
from bundlekit._findings.codes.envelope import TREE_FILE_MODIFIED, TREE_FILE_UNEXPECTED
from bundlekit._findings.codes.kinship import PACK_SPLIT_UNASSIGNED, PACK_TASK_SIMILAR
from bundlekit._findings.codes.packs import PACK_TASK_MISSING, PACK_VOLUME_MISSING
from bundlekit._findings.codes.policy import POLICY_NOT_JUDGED
from bundlekit._findings.codes.task import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.names import MANIFEST, TASKS
from bundlekit._policy import Policy
from bundlekit._policy.severities import WAIVED, waivers
from bundlekit._report.report import Check, Report, judged, verdict_of
from bundlekit._task.pack_manifest import PackManifest, parse_pack_manifest
from bundlekit._util.units import counted
from bundlekit._verify.packs.results import TaskResult, with_tasks

_VERDICTS = ("pass", "incomplete", "fail")


@dataclass(frozen=True)
class Holding:
    """`listed` has the signed id of each task, or is None where the pack is whatever is `present`.

    Unless the pack was read `whole`, no task is called missing.
    """

    listed: Mapping[str, str] | None
    volumes: list[list[str]] | None
    present: Collection[str]
    whole: bool = True

    def absent_volumes(self) -> dict[int, list[str]]:
        # An archive that has lost every task is no volume at all.
        volumes = enumerate(self.volumes or (), 1) if self.present else ()
        return {number: names for number, names in volumes if not any(name in self.present for name in names)}


def pack_report(
    own: Report,
    fields: dict[str, Any] | None,
    results: list[TaskResult],
    holding: Holding,
    *,
    audited: bool,
    strict: bool = False,
    only: str | None = None,
    policy: Policy | None = None,
) -> Report:
    """`own` judges the pack's own files, whose manifest is `fields` if they hold up.

    With `only`, the other tasks were not asked for.
    """
    by_name = _worst_by_name(results)
    listed: Mapping[str, str | None] | None = holding.listed
    if listed is None:
        elsewhere = (name for names in holding.absent_volumes().values() for name in names)
        listed = dict.fromkeys(elsewhere) | {name: result.id for name, result in by_name.items()}
    if only:
        listed = {name: identity for name, identity in listed.items() if name == only}
    findings = list(_mismatches(listed, by_name))
    findings += _absences(listed, by_name, holding) if holding.whole else ()
    own.checks.append(_accounted(findings, len(by_name), len(listed)))

    manifest = None
    try:
        manifest = parse_pack_manifest(fields) if fields else None
    except Refusal as refusal:
        findings += [refusal.finding] * audited
    is_blind = False
    if manifest and audited and not only:
        traits = {
            name: result.traits for name, result in by_name.items() if result.traits and _is_listed(result, listed)
        }
        content = [*_declarations(manifest, listed), *kinship_findings(manifest, traits)]
        own.checks.append(kinship_check(content, traits, len(listed)))
        if policy:
            own.checks[-1], content = policy.rechecked(own.checks[-1], content), policy.regraded(content)
        findings += content
        is_blind = len(listed) > 1 and any(each.solved_by == "withheld" for each in traits.values())
    else:
        own.checks.append(
            Check("kinship", "skipped", "duplicates and splits need the whole pack, and its content checks")
        )
        findings += _unjudged(policy) if policy and not audited else ()
    report = with_tasks(own, manifest, list(by_name.values()), findings, listed, strict=strict)
    if doubted := sum(each.code == PACK_TASK_SIMILAR.code and each.severity == "warning" for each in findings):
        report.headline += f"; {counted(doubted, 'task')} may repeat another"
    if is_blind and report.pack and report.pack.accepted:
        report.headline += "; edited duplicates not ruled out without the solutions"
    if policy and waivers(report.findings) and WAIVED not in report.headline:
        report.headline += f"; {WAIVED}"
    return report


def _unjudged(policy: Policy) -> Iterator[Finding]:
    for code in (PACK_SPLIT_UNASSIGNED.code, PACK_TASK_SIMILAR.code):
        if policy.fields.severity.get(code) == "error":
            yield POLICY_NOT_JUDGED.at("", f"`severity` forbids {code}, but the pack's content checks did not run.")


def _is_listed(result: TaskResult, listed: Mapping[str, str | None]) -> bool:
    return result.name in listed and listed[result.name] == result.id


def _worst_by_name(results: list[TaskResult]) -> dict[str, TaskResult]:
    """A task arrives twice if a volume does."""
    by_name: dict[str, TaskResult] = {}
    for result in results:
        other = by_name.setdefault(result.name, result)
        if other is not result and other.id != result.id:
            other.findings.append(TREE_FILE_MODIFIED.at("", "Two archives hold different tasks under this name."))
        elif other is not result:
            by_name[result.name] = max(other, result, key=lambda each: _VERDICTS.index(verdict_of(each.findings)))
    return dict(sorted(by_name.items()))


def _mismatches(listed: Mapping[str, str | None], results: Mapping[str, TaskResult]) -> Iterator[Finding]:
    for name, result in results.items():
        path = f"{TASKS}/{name}"
        if name not in listed:
            yield TREE_FILE_UNEXPECTED.at(path, "The pack does not list this task.")
        elif result.id and result.id != listed[name]:
            yield TREE_FILE_MODIFIED.at(
                path, f"It is not the task that the pack lists, {listed[name]}: another was put in its place."
            )
        elif result.declared_name not in (None, name):
            message = f"Its id is {result.declared_name!r}, but its folder is {name!r}."
            yield LAYOUT_INVALID.at(f"{path}/{MANIFEST}", message, "Name each task's folder after its id.")


def _absences(listed: Collection[str], judged_tasks: Collection[str], holding: Holding) -> Iterator[Finding]:
    elsewhere: set[str] = set()
    for number, names in holding.absent_volumes().items():
        if any(name in listed for name in names):
            elsewhere.update(names)
            volume = f"Volume {number} of {len(holding.volumes or ())}"
            yield PACK_VOLUME_MISSING.at(TASKS, f"{volume}, with {counted(len(names), 'task')}, was not given.")
    for name in listed:
        if name not in judged_tasks and name not in elsewhere:
            yield PACK_TASK_MISSING.at(f"{TASKS}/{name}", "The pack lists this task, but it is not there.")
    if not listed:
        yield NO_TASKS


def _accounted(findings: list[Finding], present: int, listed: int) -> Check:
    check = judged("tasks", findings, f"{counted(listed, 'task')}, each the one that the pack lists")
    if check.status == "pass" and present < listed:
        return Check("tasks", "skipped", f"{listed - present:,} of {listed:,} were not at hand")
    return check


def _declarations(manifest: PackManifest, listed: Collection[str]) -> Iterator[Finding]:
    for side, names in manifest.splits.items():
        for name in names:
            if name not in listed:
                hint = "Run `bundlekit split` again, or add the task."
                yield PACK_TASK_MISSING.at(
                    MANIFEST, f"The split {side!r} names {name!r}, which is not in the pack.", hint
                )
    for exclusion in manifest.excluded():
        if exclusion.id in listed:
            message = f"The pack's manifest says that this task was excluded: {exclusion.reason[:200]}"
            yield LAYOUT_INVALID.at(f"{TASKS}/{exclusion.id}", message, "Remove the task, or its exclusion.")
