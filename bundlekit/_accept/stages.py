"""The stages of `accept` for one delivery: verify, scan the corpus, and run replay and probe."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from bundlekit._accept.cases import Case, Stage
from bundlekit._accept.staging import Staged, Stager
from bundlekit._accept.store import Sender
from bundlekit._bundle.opening import Pack
from bundlekit._bundle.packs import listed_tasks
from bundlekit._bundle.request import Request
from bundlekit._findings.codes import CODES
from bundlekit._findings.content_codes import DEDUP_NOT_SCANNED, TRIALS_MISSING, TRIALS_NO_SPREAD
from bundlekit._findings.delivery_codes import ATTESTED_FAILURE, PACK_VOLUME_MISSING
from bundlekit._findings.errors import BundlekitError, UsageError
from bundlekit._findings.findings import Finding
from bundlekit._gates.gate import all_gates, not_run, prepared_task
from bundlekit._gates.probing import Probing
from bundlekit._gates.received import Outcome, run_tasks, run_verified
from bundlekit._gates.rerun import Rerun
from bundlekit._gates.runner import CannotRun, Runner
from bundlekit._gates.task_pool import TaskPool
from bundlekit._integrity.listing import STATEMENT, TASKS
from bundlekit._integrity.verify import Trust
from bundlekit._report.report import Assessment, Report, verdict_of
from bundlekit._report.sections import TaskVerdict
from bundlekit._task.manifest import TRAIN
from bundlekit._task.task import TRAJECTORIES, Task
from bundlekit._util.progress import Progress
from bundlekit._verify.pack_report import mean_reward
from bundlekit._verify.packs import PackCheck, open_pack, verify_pack
from bundlekit._verify.verified import Terms, Verified, verified, verify_or_find_pack

_FEWEST_ALIKE = 3


@dataclass
class Delivery:
    paths: list[Path]
    volumes: list[Pack]
    """Empty for a task that came alone."""
    report: Assessment
    cases: list[Case] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """About the delivery as a whole, and no reason for any task's outcome."""


def verify_all(paths: Sequence[Path], terms: Terms, request: Request, stager: Stager) -> list[Delivery]:
    deliveries, packs = [], dict[bytes, list[Pack]]()
    for path in paths:
        with verify_or_find_pack("accept", path, terms, request, scratch=stager.work) as result:
            if isinstance(result, Pack):
                volumes = packs.setdefault(result.documents[STATEMENT], [])
                volumes.append(result.like(volumes[0] if volumes else result))
            else:
                stager(None, result)
                deliveries.append(Delivery([path], [], result.assessment))
    for volumes in packs.values():
        with open_pack(volumes, request, stager.work) as pack:
            report = verify_pack(pack, PackCheck("accept", terms, request, None, False, stager))
        deliveries.append(Delivery([each.path for each in volumes], volumes, report))
    for delivery in deliveries:
        _open_cases(delivery, terms, stager)
    return deliveries


def _open_cases(delivery: Delivery, terms: Terms, stager: Stager) -> None:
    report, signers = delivery.report, delivery.report.signers or []
    bundle = report.bundle
    name, identity = (bundle.name, bundle.id) if bundle else (delivery.paths[0].name, None)
    keys = frozenset(each.keyid for each in signers)
    sender = Sender(identity or "", name, ", ".join(sorted({each.name for each in signers})), keys)
    tasks = {each.name: each for each in report.tasks or ()}
    if not delivery.volumes:
        tasks = {name: TaskVerdict(name, report.verdict, identity, mean_reward=mean_reward(report.derived))}
    elif signed := delivery.volumes[0].signed:
        absent = [PACK_VOLUME_MISSING.code]
        unread = {
            each: TaskVerdict(each, "incomplete", id_, warnings=tuple(absent))
            for each, id_ in listed_tasks(signed.listing).items()
        }
        tasks = dict(sorted((unread | tasks).items()))
    delivery.cases = [Case(t.name, t.id, sender, terms.policy, t.split or TRAIN, t.mean_reward) for t in tasks.values()]
    shared = _distribute(delivery, "verify", report.findings, tasks)
    # These two are given to just the tasks that they concern.
    is_specific = {PACK_VOLUME_MISSING.code} | {
        ATTESTED_FAILURE.code for t in tasks.values() if ATTESTED_FAILURE.code in t.errors
    }
    shared = [each for each in shared if each.code not in is_specific]
    delivery.findings = [each for each in shared if verdict_of([each]) == "pass"]
    for case in delivery.cases:
        case.add("verify", (each for each in shared if each not in delivery.findings), graded=True)
        if staged := stager.read(case.id):
            case.sketch = staged.sketch
            case.split = tasks[case.name].split or staged.noted_split or TRAIN
            case.add("verify", _about_trials(staged))


def _distribute(
    delivery: Delivery, stage: Stage, findings: Sequence[Finding], tasks: dict[str, TaskVerdict]
) -> list[Finding]:
    """Give each case its findings, and return those that are about no one task."""
    cases, shared = {case.name: case for case in delivery.cases}, []
    for finding in findings:
        top, name, path = (*finding.path.split("/", 2), "", "")[:3]
        if not delivery.volumes:
            delivery.cases[0].add(stage, [finding], graded=True)
        elif top == TASKS and name in cases:
            cases[name].add(stage, [structs.replace(finding, path=path)], graded=True)
        elif finding.path != TASKS or finding.severity == "error":
            shared.append(finding)
    # A pack's report spells out a warning only for the first tasks that have it.
    for case in (each for each in delivery.cases if each.name in tasks):
        said, task = {each.finding.code for each in case.reasons}, tasks[case.name]
        for severity, codes in (("error", task.errors), ("warning", task.warnings)):
            lacking = (CODES[code] for code in codes if code not in said)
            case.add(stage, (code.at("", code.meaning, severity=severity) for code in lacking), graded=True)  # type: ignore[arg-type]
    return shared


def _about_trials(staged: Staged) -> Iterator[Finding]:
    if not staged.rewards:
        message = "It has no trial with a reward, so nothing shows how hard it is."
        yield TRIALS_MISSING.at(TRAJECTORIES, message, "Ship trials, with `bundlekit import`.", severity="warning")
    elif len(staged.rewards) >= _FEWEST_ALIKE and len(set(staged.rewards)) == 1:
        message = (
            f"All {len(staged.rewards)} trials score {staged.rewards[0]:g}, so a model has nothing to learn from it."
        )
        yield TRIALS_NO_SPREAD.at(TRAJECTORIES, message, severity="error")


def add_scan(delivery: Delivery, scan: Callable[[list[Path]], Report]) -> Report | None:
    """The scan reads the delivery by itself, so it counts only for a task that had the id that was verified."""
    if not any(case.outcome in ("accepted", "undecided") for case in delivery.cases):
        return None
    try:
        report = scan(delivery.paths)
    except UsageError:
        raise
    except BundlekitError as error:
        for case in delivery.cases:
            case.add("dedup", [DEDUP_NOT_SCANNED.at("", f"The corpus was not scanned: {error}", "Try again.")])
        return None
    tasks = {each.name: each for each in report.tasks or ()}
    if not delivery.volumes and report.bundle:
        tasks = {delivery.cases[0].name: TaskVerdict("", report.verdict, report.bundle.id)}
    # `verify` has spoken of the bytes.
    findings = [each for each in report.findings if each.code.startswith(("dedup.", "corpus.", "pack.split-leak"))]
    own = {name: structs.replace(each, errors=(), warnings=()) for name, each in tasks.items()}
    shared = _distribute(delivery, "dedup", findings, own)
    for case in delivery.cases:
        case.add("dedup", (each for each in shared if each.code.startswith("corpus.")), graded=True)
        task = tasks.get(case.name)
        if case.outcome == "accepted" and not (task and task.id == case.id and task.verdict == "pass"):
            codes = [each for each in (*task.errors, *task.warnings) if each != "tree.withheld"] if task else []
            causes = [CODES[code].at("", CODES[code].meaning) for code in codes if CODES[code].incomplete]
            case.add(
                "dedup", causes or [DEDUP_NOT_SCANNED.at("", "The scan did not read it whole, as it was verified.")]
            )
    return report


@dataclass(frozen=True)
class RunStages:
    """The `TaskJob`: `replay` and then `probe`, on one build of the image."""

    replay: Rerun | None
    probe: Probing | None
    waived: frozenset[str]
    """The codes that the policy lowers, which therefore do not end the work."""
    result_type = Outcome

    def reads(self, path: str) -> bool:
        return True

    def __call__(self, task: Task, runner: Runner, folder: Path | None, progress: Progress | None) -> Outcome:
        if not (self.replay and self.probe):
            job = self.replay or self.probe
            assert job
            return job(task, runner, folder, progress)
        with prepared_task(runner, task, folder, progress) as prepared:
            outcome, gates = self.replay.on(task, runner, prepared, progress)
            if verdict_of([each for each in outcome.findings if each.code not in self.waived]) != "pass":
                return outcome
            probed = self.probe.on(task, runner, prepared, gates, all_gates(task), progress)
        checks, findings = [*outcome.checks, *probed.checks], list(dict.fromkeys([*outcome.findings, *probed.findings]))
        return replace(outcome, checks=checks, findings=findings, probes=probed.probes)


def run_open_cases(
    delivery: Delivery, terms: Terms, request: Request, job: RunStages, pool: TaskPool, stager: Stager
) -> dict[str, Outcome]:
    def run(result: Verified) -> Outcome:
        try:
            outcome = run_verified(
                "replay", result, terms, request, job, pool, None if delivery.volumes else pool.progress
            )
        except UsageError:
            raise
        except BundlekitError as error:
            return Outcome([], [not_run("", CannotRun(str(error)))])
        if verdict_of(outcome.findings) == "pass":
            stager.export(result, outcome.images)
        return outcome

    cases = [case for case in delivery.cases if case.is_open]
    outcomes = _for_each(delivery, cases, terms, request, run, pool)
    for case in cases:
        unrun = [not_run("", CannotRun("It could not be read again."))]
        case.add("runs", outcomes[case.name].findings if case.name in outcomes else unrun, graded=True)
    return outcomes


def stage_forced_cases(
    delivery: Delivery,
    terms: Terms,
    request: Request,
    pool: TaskPool,
    stager: Stager,
    outcomes: Mapping[str, Outcome] | None,
) -> None:
    """A task that failed a stage was not kept, so one that is accepted all the same is read again.

    Before the runs, with no `outcomes`, it is sketched. After them it is exported.
    """

    def stage(result: Verified) -> Outcome:
        stager.note(result)
        if outcomes is not None and result.assessment.bundle:
            stager.export(result, outcomes.get(result.assessment.bundle.name, Outcome([], [])).images)
        return Outcome([], [])

    forced = (case for case in delivery.cases if case.is_forced)
    cases = [case for case in forced if not (case.sketch if outcomes is None else stager.receipt(case))]
    _for_each(delivery, cases, terms, request, stage, pool)
    for case in cases:
        if staged := stager.read(case.id):
            case.sketch = staged.sketch


def _for_each(
    delivery: Delivery,
    cases: Collection[Case],
    terms: Terms,
    request: Request,
    work: Callable[[Verified], Outcome],
    pool: TaskPool,
) -> dict[str, Outcome]:
    """Read these tasks again. They have met the policy's rules, or been excused, so only their bytes are checked."""
    trust = Trust(terms.keys, terms.now, terms.revoked, terms.timestamps)
    if cases and delivery.volumes:
        with open_pack(delivery.volumes, request) as pack:
            return run_tasks("accept", pack, {case.name: case.id for case in cases}, trust, request, work, pool)
    for case in cases:
        with verified("accept", delivery.paths[0], trust, request, unaudited="done already") as result:
            if result.snapshot and result.assessment.bundle and result.assessment.bundle.id == case.id:
                return {case.name: work(result)}
    return {}
