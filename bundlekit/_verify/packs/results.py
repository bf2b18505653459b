"""From the report on each task to one report on the pack."""

import statistics
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from bundlekit._audit.traits import Traits
from bundlekit._bundle.tasks import codes_of, in_task
from bundlekit._findings.codes.packs import PACK_TASK_MISSING
from bundlekit._findings.findings import Finding, encodable, has_error
from bundlekit._integrity.names import TASKS
from bundlekit._report.report import Check, Report, Status, verdict_of
from bundlekit._report.sections.derived import Derived
from bundlekit._report.sections.pack import Difficulty, PackSummary, TaskVerdict
from bundlekit._task.pack_manifest import PackManifest
from bundlekit._util.units import counted

_TASKS_NAMED = 20


class TaskResult(msgspec.Struct, gc=False):
    """What is kept of one task's report. Paths are still relative to the task."""

    name: str
    declared_name: str | None
    id: str | None
    caveat: str
    findings: list[Finding]
    checks: tuple[tuple[str, Status], ...]
    mean_reward: float | None
    traits: Traits | None
    withheld: tuple[str, ...] = ()


def result_of(name: str, report: Report, traits: Traits | None) -> TaskResult:
    bundle = report.bundle
    declared, identity = (bundle.name if bundle.format else None, bundle.id) if bundle else (None, None)
    checks = tuple((check.name, check.status) for check in report.checks)
    caveat, mean = report.headline.partition(", ")[2], _mean_reward(report.derived or Derived())
    withheld = bundle.withheld if bundle else ()
    return TaskResult(encodable(name), declared, identity, caveat, report.findings, checks, mean, traits, withheld)


class Interner:
    """Tasks of one pack say much the same, and 96,000 copies of each sentence would not fit."""

    def __init__(self) -> None:
        self._known: dict[object, object] = {}

    def __call__(self, result: TaskResult) -> TaskResult:
        known = self._known.setdefault
        result.findings = [known(each, each) for each in result.findings]  # type: ignore[misc]
        result.checks, result.caveat = known(result.checks, result.checks), sys.intern(result.caveat)  # type: ignore[assignment]
        result.withheld = known(result.withheld, result.withheld)  # type: ignore[assignment]
        return result


def with_tasks(
    own: Report,
    manifest: PackManifest | None,
    results: list[TaskResult],
    about_pack: list[Finding],
    listed: Collection[str],
    *,
    strict: bool,
) -> Report:
    """`own` is the report on the pack's own files. A finding `about_pack` below tasks/NAME counts against that task."""
    blamed: dict[str, list[Finding]] = {}
    for finding in (*about_pack, *own.findings):
        if (parts := finding.path.split("/"))[0] == TASKS and len(parts) > 1:
            blamed.setdefault(parts[1], []).append(finding)
    sides = {name: side for side, names in (manifest.splits if manifest else {}).items() for name in names}
    tasks = [_verdict(each, blamed.pop(each.name, []), sides, strict) for each in results]
    tasks += [
        TaskVerdict(name, "fail", errors=codes_of(findings, "error"), split=sides.get(name))
        for name, findings in blamed.items()
        # One that is missing, or in which reading stopped.
        if any(each.code == PACK_TASK_MISSING.code or each.path.count("/") > 1 for each in findings)
        and has_error(findings)
    ]
    tasks.sort(key=lambda task: task.name)
    findings = [*own.findings, *about_pack, *_task_findings(results)]
    findings.sort(key=lambda finding: ("error", "warning", "note").index(finding.severity))
    verdicts = {own.verdict, verdict_of(about_pack, strict=strict), *(task.verdict for task in tasks)}
    verdict = "fail" if "fail" in verdicts else "incomplete" if "incomplete" in verdicts else "pass"
    summary = _summary(manifest, tasks, listed)
    headline = _headline(verdict, tasks, listed, own.verdict == "fail" or (verdict == "fail" and not summary.rejected))
    checks = [*own.checks, *_task_checks(results)]
    if own.bundle and (withheld := {folder for each in results for folder in each.withheld}):
        own = replace(own, bundle=replace(own.bundle, withheld=tuple(sorted(withheld))))
    return replace(own, verdict=verdict, headline=headline, checks=checks, findings=findings, pack=summary, tasks=tasks)


def _verdict(result: TaskResult, more: list[Finding], sides: dict[str, str], strict: bool) -> TaskVerdict:
    findings = [*result.findings, *more]
    errors, warnings = codes_of(findings, "error"), codes_of(findings, "warning")
    verdict = verdict_of(findings, strict=strict)
    return TaskVerdict(
        result.name, verdict, result.id, result.caveat, errors, warnings, result.mean_reward, sides.get(result.name)
    )


def _headline(verdict: str, tasks: list[TaskVerdict], listed: Collection[str], pack_fails: bool) -> str:
    counts: Counter[str] = Counter(task.verdict if task.name in listed else "unlisted" for task in tasks)
    counts["not read"] = _unread(tasks, listed)
    others = {word: counts[word] for word in ("fail", "incomplete", "not read", "unlisted")}
    tally = "".join(f", {count:,} {word}" for word, count in others.items() if count > 0)
    itself = "; the pack itself fails" * pack_fails
    return f"{verdict}, {counts['pass']:,} of {counted(len(listed), 'task')} pass{tally}{itself}{_caveats(tasks)}"


def _unread(tasks: list[TaskVerdict], listed: Collection[str]) -> int:
    return len(listed) - sum(task.name in listed for task in tasks)


def _task_findings(results: list[TaskResult]) -> Iterator[Finding]:
    """Every error. Of a lesser kind of finding, those of the first tasks, and a count of the others."""
    tasks_with: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], Finding] = {}
    for result in results:
        tasks_with.update({(each.code, each.severity) for each in result.findings if each.severity != "error"})
        for finding in result.findings:
            if tasks_with[finding.code, finding.severity] <= _TASKS_NAMED:
                yield in_task(result.name, finding)
            else:
                examples.setdefault((finding.code, finding.severity), finding)
    for kind, finding in examples.items():
        message = f"{counted(tasks_with[kind] - _TASKS_NAMED, 'more task')} with this finding. See `tasks` in --json."
        yield replace(finding, path=TASKS, message=message)


def _task_checks(results: list[TaskResult]) -> Iterator[Check]:
    counts: dict[str, Counter[str]] = {}
    for checks, tasks in Counter(result.checks for result in results).items():
        for name, status in checks:
            counts.setdefault(name, Counter())[status] += tasks
    words = {"pass": "passed", "fail": "failed", "skipped": "not checked"}
    for name, statuses in counts.items():
        worst: Status = "fail" if statuses["fail"] else "skipped" if statuses["skipped"] else "pass"
        yield Check(
            f"task-{name}",
            worst,
            ", ".join(f"{statuses[key]:,} {word}" for key, word in words.items() if statuses[key]),
        )


def _caveats(tasks: list[TaskVerdict]) -> str:
    counts = Counter(part for task in tasks if task.verdict == "pass" for part in task.caveat.split(", ") if part)
    passed = sum(task.verdict == "pass" for task in tasks)
    return "".join(f"; {caveat}" + f" in {count:,}" * (count < passed) for caveat, count in counts.most_common(6))


def _summary(manifest: PackManifest | None, tasks: list[TaskVerdict], listed: Collection[str]) -> PackSummary:
    verdicts, excluded = Counter(task.verdict for task in tasks), manifest.excluded() if manifest else []
    reasons = Counter(code for task in tasks if task.verdict == "fail" for code in task.errors or task.warnings)
    return PackSummary(
        candidates=len(listed) + len(excluded),
        excluded=len(excluded),
        exclusion_reasons=dict(Counter(each.reason for each in excluded).most_common()),
        listed=len(listed),
        accepted=verdicts["pass"],
        rejected=verdicts["fail"],
        rejection_reasons=dict(reasons.most_common()),
        incomplete=verdicts["incomplete"],
        unread=_unread(tasks, listed),
        splits={side: len(set(names)) for side, names in manifest.splits.items()} if manifest else {},
        difficulty=_difficulty(task.mean_reward for task in tasks if task.verdict == "pass"),
    )


def _difficulty(means: Iterable[float | None]) -> Difficulty | None:
    if not (known := sorted(mean for mean in means if mean is not None)):
        return None
    low, middle, high = statistics.quantiles(known, method="inclusive") if len(known) > 1 else known * 3
    tenths = Counter(min(9, int(mean * 10)) for mean in known)
    quartiles = round(low, 4), round(middle, 4), round(high, 4)
    return Difficulty(len(known), known[0], quartiles, known[-1], [tenths[tenth] for tenth in range(10)])


def _mean_reward(derived: Derived) -> float | None:
    if derived.calibration:
        return round(derived.calibration.mean, 4)
    rewards = [reward for run in derived.runs or () for reward in run.rewards if reward is not None]
    return round(statistics.fmean(rewards), 4) if rewards else None
