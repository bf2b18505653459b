"""Verify a received task or pack, and only then run a job on each task that passed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from bundlekit._bundle.opening import Pack
from bundlekit._bundle.packs import PackSource, TaskSource, codes_of, in_task, listed_tasks
from bundlekit._bundle.request import Request
from bundlekit._findings.content_codes import EVIDENCE_ABSENT, REPLAY_NOT_RUN
from bundlekit._findings.delivery_codes import PROVENANCE_MISMATCH
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, has_error
from bundlekit._gates.gate import not_run, run_check
from bundlekit._gates.runner import NEEDS_ENGINE, CannotRun, Platform
from bundlekit._gates.side_by_side import side_by_side
from bundlekit._gates.task_pool import TaskJob, TaskPool
from bundlekit._integrity.listing import TASKS
from bundlekit._integrity.verify import Trust
from bundlekit._policy.severities import waivers
from bundlekit._report.report import Assessment, Check, judged, verdict_of
from bundlekit._report.sections import ImageUse, Probe, TaskVerdict, recounted
from bundlekit._task.manifest import TASK_FORMAT, parse_task_manifest
from bundlekit._task.task import Task
from bundlekit._util.arguments import chosen_tasks
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted
from bundlekit._verify.pack_report import task_checks
from bundlekit._verify.packs import PackCheck, open_pack, verify_pack
from bundlekit._verify.verified import Verified, policy_of, verified, verify_or_find_pack

_NOTHING = "nothing was run"
_UNVERIFIED = "nothing runs until it verifies, whole, with a trusted key"
_PASSED = {"replay": "gave the same results again", "probe": "paid no cheat"}


@dataclass
class Outcome:
    """What the runs of one task showed."""

    checks: list[Check]
    findings: list[Finding]
    caveat: str = _NOTHING
    images: list[ImageUse] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)


def require_image(platform: Platform, allows_host: bool) -> list[Finding]:
    if platform.images or allows_host:
        return []
    hint = f"{NEEDS_ENGINE} If the host's toolchain is all that you want, give --runner host."
    return [REPLAY_NOT_RUN.at("", "It ran in no image, so nothing shows that it works in its own.", hint)]


def run_received(
    command: str, source: Path, trust: Trust, request: Request, only: str | None, job: TaskJob[Outcome], pool: TaskPool
) -> Assessment:
    with verify_or_find_pack(command, source, trust, request) as result:
        if not isinstance(result, Pack):
            report = result.assessment
            if only is not None and report.bundle and report.bundle.format and only != report.bundle.name:
                raise UsageError(f"{source} is no pack, and is not the task {only!r}. Leave out --task.")
            others = [each for each in report.findings if each.code != EVIDENCE_ABSENT.code]
            if verdict_of(others) != "pass" or not report.signers:
                return with_outcome(report, Outcome([Check(command, "skipped", _UNVERIFIED)], []))
            return with_outcome(report, run_verified(command, result, trust, request, job, pool, pool.progress))
    with open_pack([result], replace(request, jobs=pool.jobs)) as pack:
        report = verify_pack(pack, PackCheck(command, trust, request, None, False), chosen_tasks(only))
        own_fault = verdict_of([each for each in report.findings if not each.path.startswith(f"{TASKS}/")]) == "fail"
        passed = (task for task in report.tasks or () if task.verdict == "pass")
        ids = {task.name: task.id for task in passed if report.signers and not own_fault}

        def run(task: Verified) -> Outcome:
            return run_verified(command, task, trust, request, job, pool, None)

        outcomes = run_tasks(command, pack, ids, trust, request, run, pool)
        signed = pack.volumes[0].signed
        return with_outcomes(report, outcomes, len(listed_tasks(signed.listing)) - 1 if only and signed else 0)


def run_verified(
    command: str,
    result: Verified,
    trust: Trust,
    request: Request,
    job: TaskJob[Outcome],
    pool: TaskPool,
    progress: Progress | None,
) -> Outcome:
    contents, snapshot = result.contents, result.snapshot
    assert contents and snapshot

    def run() -> Outcome:
        if contents.manifest.format != TASK_FORMAT:
            raise CannotRun(f"The format {contents.manifest.format} has no grader.", "Use `bundlekit verify`.")
        if snapshot.absent:
            raise CannotRun(f"The withheld part {snapshot.absent[0]} is not at hand.", "Give it with --with.")
        return pool.run(job, Task(snapshot, parse_task_manifest(contents.fields), request.limits), None, progress)

    return under_policy(outcome_of(command, run), trust)


def outcome_of(command: str, run: Callable[[], Outcome]) -> Outcome:
    try:
        return run()
    except CannotRun as reason:
        return Outcome([Check(command, "skipped", reason.args[0])], [not_run("", reason)])
    except Refusal as refusal:
        return Outcome([judged(command, [refusal.finding])], [refusal.finding])


def under_policy(outcome: Outcome, trust: Trust) -> Outcome:
    """Give the findings the severities that the buyer's policy sets."""
    if not (policy := policy_of(trust)):
        return outcome
    findings, checks = policy.regraded(outcome.findings), outcome.checks
    if has_error(findings) and not has_error(outcome.findings):
        checks = [judged(checks[0].name, findings), *checks[1:]]
    elif not has_error(findings):
        detail = f"{counted(waivers(findings), 'finding')} waived by the policy"
        checks = [run_check(each.name, findings, detail) if each.status == "fail" else each for each in checks]
    return replace(outcome, checks=checks, findings=findings)


def run_tasks(
    command: str,
    pack: PackSource,
    ids: dict[str, str | None],
    trust: Trust,
    request: Request,
    run: Callable[[Verified], Outcome],
    pool: TaskPool,
) -> dict[str, Outcome]:
    """Read the tasks that have these ids again, and `run` each, in one of several threads."""
    done: Callable[[Outcome], Outcome] = pool.counter(len(ids))

    def one(task: TaskSource) -> tuple[str, Outcome]:
        its = replace(request, in_pack=True, parts=task.parts, progress=None, jobs=1)
        with verified(command, task.source, trust, its, unaudited="done already") as result:
            bundle = result.assessment.bundle
            if result.snapshot and bundle and bundle.id == ids[task.name]:
                return task.name, done(run(result))
        changed = [PROVENANCE_MISMATCH.at("", "The task changed while the pack was being read.")]
        return task.name, Outcome([judged(command, changed)], changed)

    pack.jobs, pack.progress, pack.mapper = pool.width, None, side_by_side
    return dict(pack.map(one, ids.keys())) if ids else {}


def with_outcome(report: Assessment, outcome: Outcome) -> Assessment:
    names = {check.name for check in outcome.checks}
    report.checks = [each for each in report.checks if each.name not in names]
    # The cause of an `incomplete` comes before the audit's warnings.
    earlier, report.findings = report.findings, []
    report.add(outcome.findings, *outcome.checks)
    report.findings += earlier
    report.caveats.append(outcome.caveat)
    report.images, report.probes = outcome.images or None, outcome.probes or None
    if outcome.checks[0].status != "pass":
        report.derived = None  # A reader would take the evidence's figures for the rerun's.
    return report


def with_outcomes(report: Assessment, outcomes: dict[str, Outcome], others: int = 0) -> Assessment:
    """Add the outcomes to a pack's report. `others` counts the tasks that --task left out."""
    command, unrun = report.command, [REPLAY_NOT_RUN.at("", "Nothing was run.")]
    report.tasks = tasks = [
        judged_task(task, outcomes[task.name].findings if task.name in outcomes else unrun)
        if task.verdict == "pass"
        else task
        for task in report.tasks or ()
    ]
    findings = [in_task(name, finding) for name, each in outcomes.items() for finding in each.findings]
    total = (report.pack.listed if report.pack else len(tasks)) + others
    passed = [task.name for task in tasks if task.verdict == "pass"]
    sound = sum(not waivers(outcomes[name].findings) for name in passed)
    detail = f"{sound:,} of {counted(total, 'task')} {_PASSED[command]}"
    check = run_check(command, findings, detail) if outcomes else Check(command, "skipped", _UNVERIFIED)
    if check.status == "pass" and len(passed) + others < total:
        check = Check(command, "skipped", f"not every task was run: {detail}")
    own = task_checks(tuple((c.name, c.status) for c in each.checks if c.name != command) for each in outcomes.values())
    report.checks = [*(each for each in report.checks if each.name not in (command, f"task-{command}")), check, *own]
    if others:
        report.checks.append(Check("other-tasks", "skipped", f"{others:,} neither verified nor run: leave out --task"))
    scope = f"a sample, {tasks[0].name} alone: " if others and tasks else ""
    where = ", ".join(sorted({each.caveat for each in outcomes.values()} - {_NOTHING})) or _NOTHING
    report.findings, report.caveats = [*findings, *report.findings], []
    report.summary = f"{scope}{detail}, {where}" if outcomes else _NOTHING
    report.images = [structs.replace(use, task=name) for name, each in outcomes.items() for use in each.images] or None
    report.probes = [structs.replace(p, task=name) for name, each in outcomes.items() for p in each.probes] or None
    report.pack = report.pack and recounted(report.pack, tasks)
    return report


def judged_task(task: TaskVerdict, findings: list[Finding]) -> TaskVerdict:
    errors = tuple(dict.fromkeys([*task.errors, *codes_of(findings, "error")]))
    warnings = tuple(dict.fromkeys([*task.warnings, *codes_of(findings, "warning")]))
    return structs.replace(task, verdict=verdict_of(findings), errors=errors, warnings=warnings)
