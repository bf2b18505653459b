"""Replaying a pack: all of it is verified first, and then the tasks that passed are rerun, one at a time."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from msgspec import structs

from bundlekit._bundle.pack_source import PackSource, TaskSource
from bundlekit._bundle.tasks import codes_of, in_task, listed_tasks
from bundlekit._findings.codes.envelope import PROVENANCE_MISMATCH
from bundlekit._findings.codes.replay import REPLAY_NOT_RUN
from bundlekit._findings.findings import Finding
from bundlekit._gates.obstacles import run_check
from bundlekit._gates.rerunning import UNVERIFIED, regraded, rerun
from bundlekit._gates.runner import Runner
from bundlekit._integrity.names import TASKS
from bundlekit._policy.severities import WAIVED, waivers
from bundlekit._report.report import Check, Report, revised, verdict_of
from bundlekit._report.sections.pack import TaskVerdict, recounted
from bundlekit._util.units import counted
from bundlekit._verify.packs.checking import PackCheck, verify_pack
from bundlekit._verify.packs.each_task import labelled
from bundlekit._verify.verified import verified


@dataclass(frozen=True)
class _Rerun:
    check: PackCheck
    ids: dict[str, str | None]
    """Of the tasks that passed."""
    runner: Callable[[], Runner]

    def __call__(self, task: TaskSource) -> tuple[str, list[Finding] | None]:
        if task.name not in self.ids:
            return task.name, None
        check, progress = self.check, labelled(self.check.request.progress, task.name)
        request = replace(check.request, in_pack=True, parts=task.parts, progress=None, jobs=1)
        with verified(check.command, task.source, check.trust, request, unaudited="done already") as result:
            bundle = result.report.bundle
            # Without its audit, a task is `incomplete` under a policy that has rules for evidence.
            if not (result.contents and bundle and bundle.id == self.ids[task.name]):
                return task.name, [PROVENANCE_MISMATCH.at("", "The task changed while the pack was being read.")]
            return task.name, regraded(rerun(result, request.limits, self.runner, progress), check.trust).findings


def replay_pack(pack: PackSource, check: PackCheck, only: str | None, new_runner: Callable[[], Runner]) -> Report:
    report = verify_pack(pack, check, only)
    tasks = report.tasks or []
    own_fault = verdict_of([each for each in report.findings if not each.path.startswith(f"{TASKS}/")]) == "fail"
    ids = {} if own_fault or not report.signers else {task.name: task.id for task in tasks if task.verdict == "pass"}
    # Graders that shared the cores could run out of time, which would say nothing about them.
    pack.jobs, pack.progress, runner = 1, None, cache(new_runner)
    reruns = dict(pack.map(_Rerun(check, ids, runner), only)) if ids else {}
    skipped = [REPLAY_NOT_RUN.at("", "Nothing was run.", "Settle the findings about the pack itself, and try again.")]
    outcomes = {task.name: skipped if (ran := reruns.get(task.name)) is None else ran for task in tasks}
    findings = [in_task(name, finding) for name in ids for finding in outcomes[name]]
    report.tasks = [_judged(task, outcomes[task.name]) if task.verdict == "pass" else task for task in tasks]
    return _concluded(report, findings, ran=bool(ids), sample=_others(pack) if only else None)


def _others(pack: PackSource) -> int:
    signed = pack.volumes[0].signed
    return len(listed_tasks(signed.listing)) - 1 if signed else 0


def _judged(task: TaskVerdict, findings: list[Finding]) -> TaskVerdict:
    errors = tuple(dict.fromkeys([*task.errors, *codes_of(findings, "error")]))
    warnings = tuple(dict.fromkeys([*task.warnings, *codes_of(findings, "warning")]))
    return structs.replace(task, verdict=verdict_of(findings), errors=errors, warnings=warnings)


def _concluded(report: Report, findings: list[Finding], *, ran: bool, sample: int | None) -> Report:
    tasks = report.tasks or []
    verdicts = Counter(task.verdict for task in tasks)
    total = (report.pack.listed if report.pack else len(tasks)) + (sample or 0)
    excused = {each.path.split("/")[1] for each in findings if waivers([each])}
    same = sum(task.verdict == "pass" and task.name not in excused for task in tasks)
    detail = f"{same:,} of {counted(total, 'task')} gave the same results again"
    check = run_check("replay", findings, detail) if ran else UNVERIFIED
    if check.status == "pass" and verdicts["pass"] + (sample or 0) < total:
        check = Check("replay", "skipped", f"not every task was rerun: {detail}")
    checks = [*(each for each in report.checks if each.name not in ("replay", "task-replay")), check]
    if sample:
        checks.append(Check("other-tasks", "skipped", f"{sample:,} neither verified nor rerun: leave out --task"))
    result = revised(report, checks, [*report.findings, *findings])
    worst = {report.verdict, result.verdict, *verdicts}
    result.verdict = "fail" if "fail" in worst else "incomplete" if "incomplete" in worst else "pass"
    scope = f"a sample, {tasks[0].name} alone: " if sample and tasks else ""
    result.headline = f"{result.verdict}, " + (
        f"{scope}{detail}, on the host's toolchain" if ran else "nothing was run"
    )
    result.headline += f"; {WAIVED}" * bool(waivers(result.findings))
    result.pack = result.pack and recounted(result.pack, tasks)
    return result
