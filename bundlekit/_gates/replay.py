"""`replay`: verify a task or a pack, run its gates again, and compare the results with its evidence."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from bundlekit._bundle.opening import Pack, Request
from bundlekit._bundle.packs import PackSource, TaskSource, codes_of, in_task, listed_tasks
from bundlekit._findings.content_codes import REPLAY_MISMATCH, REPLAY_NOT_RUN
from bundlekit._findings.delivery_codes import PROVENANCE_MISMATCH
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding
from bundlekit._gates.gate import not_run, out_of_time, run_check, run_gate
from bundlekit._gates.host_runner import HostRunner
from bundlekit._gates.runner import LOG_LIMIT, CannotRun, PreparedTask, Runner, check_timeout
from bundlekit._integrity.listing import TASKS
from bundlekit._integrity.verify import Trust
from bundlekit._policy.attestation import attester
from bundlekit._policy.keyfiles import Passphrase, TrustFiles
from bundlekit._policy.severities import waivers
from bundlekit._report.report import Assessment, Check, Report, verdict_of
from bundlekit._report.sections import TaskVerdict, recounted
from bundlekit._task.grading import Counts, Grade, Log, grade, layer_counts, same_reward
from bundlekit._task.manifest import TASK_FORMAT, parse_task_manifest
from bundlekit._task.run_record import LOG
from bundlekit._task.task import EVIDENCE, Task
from bundlekit._task.test_results import CTRF, JUNIT, RunResults, parse_ctrf, parse_junit
from bundlekit._util.arguments import Paths, StrPath, chosen_tasks, existing, existing_parts, one_or_many
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted
from bundlekit._util.workers import job_count
from bundlekit._verify.verified import Verified, policy_of, read_terms, verified, verify_or_find_pack

if TYPE_CHECKING:
    from bundlekit._verify.packs import PackCheck
_UNVERIFIED = Check("replay", "skipped", "nothing runs until it verifies, whole, with a trusted key")


@explaining_os_errors()
def replay(
    path: StrPath,
    *,
    trust: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: Paths = None,
    task: str | None = None,
    sandbox: bool = True,
    network: bool = False,
    timeout: float | None = None,
    attest: StrPath | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Verify a bundle, run its gates again with the host's toolchain, and compare the results with its evidence.

    This runs the task's code, but only after the bundle has verified with a trusted key.

    Args:
        path: The task or pack, as a folder or an archive.
        trust: Files of the public keys to trust.
        policy: The buyer's policy file.
        with_parts: Withheld parts, as archives or folders.
        attestation: Attestations to check, as in `verify`.
        task: In a pack, replay only this task.
        sandbox: If false, the task's code runs with your own files and network.
        network: Whether the sandbox shares the host's network.
        timeout: The seconds allowed for each run. The default comes from task.toml.
        attest: A file to write the report to, signed with `key`.
        key: The private key for `attest`.
        passphrase: The key's passphrase, or a function that returns it.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report, which is `incomplete` if a gate could not be run. A pack gets a verdict for each task.

    Raises:
        UsageError: A path or the task does not exist, or an argument is invalid.
        BundlekitError: The sandbox cannot start, or a file cannot be read or written.
    """
    source, parts, trust = existing(path), existing_parts(with_parts), one_or_many(trust)
    request = Request(limits=limits or Limits(), progress=progress, parts=parts)
    check_timeout(timeout)
    terms = read_terms(trust, policy, attestation, request.limits)
    signer = attester("replay", attest, key, passphrase, [source, *parts, *trust, *terms.inputs])
    report = _replay(source, terms, request, task, HostRunner(source, sandbox, network, timeout))
    return signer.signed(report.conclude(), [report.bundle])


def _replay(source: Path, trust: Trust, request: Request, only: str | None, runner: Runner) -> Assessment:
    with verify_or_find_pack("replay", source, trust, request) as result:
        if not isinstance(result, Pack):
            report = result.assessment
            if only is not None and report.bundle and report.bundle.format and only != report.bundle.name:
                raise UsageError(f"{source} is no pack, and is not the task {only!r}. Leave out --task.")
            others = [each for each in report.findings if each.code != "evidence.absent"]
            if verdict_of(others) != "pass" or not report.signers:
                return _with_replay(report, _Rerun(_UNVERIFIED, []))
            return _with_replay(
                report, _apply_policy(_rerun_task(result, request.limits, runner, request.progress), trust)
            )
    from bundlekit._verify.packs import PackCheck, open_pack

    with open_pack([result], replace(request, jobs=job_count(None))) as pack:
        return _replay_pack(pack, PackCheck("replay", trust, request, None, False), only, runner)


@dataclass(frozen=True)
class _Rerun:
    check: Check
    findings: list[Finding]
    caveat: str = "nothing was run"


def _rerun_task(result: Verified, limits: Limits, runner: Runner, progress: Progress | None) -> _Rerun:
    """Rerun the gates of a task that has verified."""
    contents, snapshot = result.contents, result.snapshot
    assert contents and snapshot
    try:
        if contents.manifest.format != TASK_FORMAT:
            raise CannotRun(f"The format {contents.manifest.format} has no gates.", "Use `bundlekit verify`.")
        if snapshot.absent:
            raise CannotRun(f"The withheld part {snapshot.absent[0]} is not at hand.", "Give it with --with.")
        task = Task(snapshot, parse_task_manifest(contents.fields), limits)
        if not task.manifest.gates:
            raise CannotRun("The task declares no gates.", "Ask the vendor to run `bundlekit record`.")
        with runner.prepare(task) as prepared:
            platform, findings = prepared.platform, list(_rerun_gates(task, prepared, progress))
    except CannotRun as reason:
        return _Rerun(Check("replay", "skipped", reason.args[0]), [not_run("", reason)])
    total = len(task.manifest.gates)
    detail = f"{total - len(findings)} of {counted(total, 'gate')} gave the same results again, {platform.description}"
    return _Rerun(run_check("replay", findings, detail), findings, runner.summary)


def _apply_policy(outcome: _Rerun, trust: Trust) -> _Rerun:
    """Give the findings the severities that the buyer's policy sets."""
    if not (policy := policy_of(trust)):
        return outcome
    findings = policy.regraded(outcome.findings)
    if waived := waivers(findings):
        detail = f"{counted(waived, 'gate')} gave other results, which the policy waives"
        return _Rerun(run_check("replay", findings, detail), findings, outcome.caveat)
    return _Rerun(outcome.check, findings, outcome.caveat)


def _with_replay(report: Assessment, outcome: _Rerun) -> Assessment:
    report.checks = [each for each in report.checks if each.name != outcome.check.name]
    report.add(outcome.findings, outcome.check)
    report.caveats.append(outcome.caveat)
    if outcome.check.status != "pass":
        report.derived = None  # A reader would take the evidence's figures for the rerun's.
    return report


def _rerun_gates(task: Task, prepared: PreparedTask, progress: Progress | None) -> Iterator[Finding]:
    """At most one finding for each gate."""
    oracle_passed = False
    for name, kind in sorted(task.manifest.gates.items(), key=lambda gate: gate[1] != "oracle"):
        if progress:
            progress(f"Running {name}", 0, None)
        if finding := _rerun_gate(task, name, kind, prepared, oracle_passed=oracle_passed):
            yield finding
        # Once the oracle has passed here, a log that reports a missing tool no longer excuses a difference.
        oracle_passed |= kind == "oracle" and not finding


def _rerun_gate(task: Task, name: str, kind: str, prepared: PreparedTask, *, oracle_passed: bool) -> Finding | None:
    folder = f"{EVIDENCE}/{name}"
    try:
        run = run_gate(prepared, task, name, kind)
    except CannotRun as reason:
        return not_run(folder, reason)
    except Refusal as refusal:
        return refusal.finding
    if run.output.timed_out:
        return out_of_time(run)
    found = list(_differences(task, run.as_task, folder))
    # A 0 that is due to a missing tool matches a recorded 0 only by chance.
    if not oracle_passed and (found or not run.grade.reward):
        if lack := prepared.diagnose(run.output.log, expected=_recorded_log(task, folder)):
            return not_run(folder, lack)
        if found and run.output.failed_scripts:
            hint = "Put its tools on PATH and, if it downloads anything, give --network."
            return REPLAY_NOT_RUN.at(folder, f"{run.output.failed_scripts[0]} ended with an error on this host.", hint)
    return REPLAY_MISMATCH.at(folder, " ".join(found[:4])) if found else None


def _recorded_log(task: Task, folder: str) -> bytes:
    if not task.snapshot.is_file(f"{folder}/{LOG}"):
        return b""
    with task.snapshot.open(f"{folder}/{LOG}") as log:
        return log.read(LOG_LIMIT)


def _differences(task: Task, rerun: Task, folder: str) -> Iterator[str]:
    """How a rerun differs from the evidence in reward, counts or test outcomes. Other log text may differ."""
    was, now = grade(task, folder), grade(rerun, folder)
    if not _same_reward(was, now):
        yield f"The evidence has {_reward_text(was)}, but the rerun gave {_reward_text(now)}."
    before, after = (layer_counts(task.manifest.reward, each.log or Log()) for each in (was, now))
    # An opaque reward needs no counts, so evidence without any claims none.
    for layer in {**before, **after} if before or was.score else ():
        if before.get(layer) != after.get(layer):
            counts = _counts_text(before.get(layer)), _counts_text(after.get(layer))
            yield f"{f'Layer {layer}' if layer else 'Its log'}: {counts[0]} in the evidence, {counts[1]} in the rerun."
    yield from _test_differences(_results(task, folder), _results(rerun, folder))


def _same_reward(was: Grade, now: Grade) -> bool:
    if not same_reward(was.printed, now.printed):
        return False
    # Rounding may explain a difference between opaque rewards, but never turns less into a full pass.
    return was.reward == now.reward or (not was.score and 1 not in (was.reward, now.reward))


def _test_differences(was: RunResults | None, now: RunResults | None) -> Iterator[str]:
    """Only tests that both name are compared, since a name can hold a path or a time."""
    if was and now:
        for name, status in was.by_name.items():
            if now.by_name.get(name, status) != status:
                yield f"The test {name[:200]!r}: {status} in the evidence, {now.by_name[name]} in the rerun."


def _results(task: Task, folder: str) -> RunResults | None:
    try:
        if task.snapshot.is_file(path := f"{folder}/{CTRF}"):
            return parse_ctrf(task.snapshot.read(path), task.limits, path)
        return parse_junit(task.snapshot.open(path)) if task.snapshot.is_file(path := f"{folder}/{JUNIT}") else None
    except (ValueError, Refusal):
        return None


def _reward_text(result: Grade) -> str:
    if result.printed is None:
        return "no reward"
    return f"the reward {result.printed}" + (f" ({result.score})" if result.score else "")


def _counts_text(counts: Counts | None) -> str:
    return f"{counts.passed} passed and {counts.failed} failed" if counts else "no results"


@dataclass(frozen=True)
class _PackTaskRerun:
    check: "PackCheck"
    ids: dict[str, str | None]
    """The bundle id of each task that verified, by name."""
    runner: Runner

    def __call__(self, task: TaskSource) -> tuple[str, list[Finding] | None]:
        from bundlekit._verify.pack_report import labelled

        if task.name not in self.ids:
            return task.name, None
        check, progress = self.check, labelled(self.check.request.progress, task.name)
        request = replace(check.request, in_pack=True, parts=task.parts, progress=None, jobs=1)
        with verified(check.command, task.source, check.trust, request, unaudited="done already") as result:
            bundle = result.assessment.bundle
            # Without its audit, a task is `incomplete` under a policy that has rules for evidence.
            if not (result.contents and bundle and bundle.id == self.ids[task.name]):
                return task.name, [PROVENANCE_MISMATCH.at("", "The task changed while the pack was being read.")]
            return task.name, _apply_policy(
                _rerun_task(result, request.limits, self.runner, progress), check.trust
            ).findings


def _replay_pack(pack: PackSource, check: "PackCheck", only: str | None, runner: Runner) -> Assessment:
    """Verify the whole pack, then rerun the tasks that passed, one at a time."""
    from bundlekit._verify.packs import verify_pack

    report = verify_pack(pack, check, chosen := chosen_tasks(only))
    tasks = report.tasks or []
    own_fault = verdict_of([each for each in report.findings if not each.path.startswith(f"{TASKS}/")]) == "fail"
    ids = {} if own_fault or not report.signers else {task.name: task.id for task in tasks if task.verdict == "pass"}
    # Graders that shared the cores could run out of time, which would say nothing about them.
    pack.jobs, pack.progress = 1, None
    reruns = dict(pack.map(_PackTaskRerun(check, ids, runner), chosen)) if ids else {}
    skipped = [REPLAY_NOT_RUN.at("", "Nothing was run.", "Settle the findings about the pack itself, and try again.")]
    outcomes = {task.name: skipped if (ran := reruns.get(task.name)) is None else ran for task in tasks}
    findings = [in_task(name, finding) for name in ids for finding in outcomes[name]]
    report.tasks = [_judged(task, outcomes[task.name]) if task.verdict == "pass" else task for task in tasks]
    return _with_reruns(report, findings, runner, ran=bool(ids), sample=_other_task_count(pack) if only else None)


def _other_task_count(pack: PackSource) -> int:
    signed = pack.volumes[0].signed
    return len(listed_tasks(signed.listing)) - 1 if signed else 0


def _judged(task: TaskVerdict, findings: list[Finding]) -> TaskVerdict:
    errors = tuple(dict.fromkeys([*task.errors, *codes_of(findings, "error")]))
    warnings = tuple(dict.fromkeys([*task.warnings, *codes_of(findings, "warning")]))
    return structs.replace(task, verdict=verdict_of(findings), errors=errors, warnings=warnings)


def _with_reruns(
    report: Assessment, findings: list[Finding], runner: Runner, *, ran: bool, sample: int | None
) -> Assessment:
    tasks = report.tasks or []
    verdicts = Counter(task.verdict for task in tasks)
    total = (report.pack.listed if report.pack else len(tasks)) + (sample or 0)
    excused = {each.path.split("/")[1] for each in findings if waivers([each])}
    same = sum(task.verdict == "pass" and task.name not in excused for task in tasks)
    detail = f"{same:,} of {counted(total, 'task')} gave the same results again"
    check = run_check("replay", findings, detail) if ran else _UNVERIFIED
    if check.status == "pass" and verdicts["pass"] + (sample or 0) < total:
        check = Check("replay", "skipped", f"not every task was rerun: {detail}")
    checks = [*(each for each in report.checks if each.name not in ("replay", "task-replay")), check]
    if sample:
        checks.append(Check("other-tasks", "skipped", f"{sample:,} neither verified nor rerun: leave out --task"))
    scope = f"a sample, {tasks[0].name} alone: " if sample and tasks else ""
    report.checks, report.findings, report.caveats = checks, [*report.findings, *findings], []
    report.summary = f"{scope}{detail}, {runner.summary}" if ran else "nothing was run"
    report.pack = report.pack and recounted(report.pack, tasks)
    return report
