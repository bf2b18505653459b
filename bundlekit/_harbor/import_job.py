"""`import`: share out a Harbor job's trials among the tasks, import them, and check what was written."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from bundlekit._audit.binding import check_binding
from bundlekit._audit.gates import check_gates
from bundlekit._audit.rewards import check_rewards
from bundlekit._audit.trials import check_trials
from bundlekit._bundle.folders import unwrapped
from bundlekit._bundle.load import Loaded, load
from bundlekit._bundle.opening import Pack, pack_in
from bundlekit._bundle.spool import Source
from bundlekit._findings.content_codes import EVIDENCE_STALE, EVIDENCE_UNBOUND, TRIALS_CONTRADICTION, TRIALS_MISSING
from bundlekit._findings.delivery_codes import TREE_WITHHELD
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding, encodable
from bundlekit._gates.record import UNPACK_FIRST, part_outside, require_task
from bundlekit._harbor.import_matching import TaskIdentity, assign, identity, likely_name, ran_on, task_name
from bundlekit._harbor.import_runs import import_runs
from bundlekit._harbor.import_staging import finish_killed_import, staging
from bundlekit._harbor.import_trial import Remark, first_names
from bundlekit._harbor.importer import Importer, import_gate
from bundlekit._integrity.listing import MANIFEST, TASKS
from bundlekit._report.report import Assessment, BundleInfo, Check, Report, conclude, judged
from bundlekit._report.sections import Derived
from bundlekit._task import qc_report
from bundlekit._task.harbor_job import UNNAMED_TASK, JobTrial, find_trials
from bundlekit._task.manifest import FIXED_GATES, PACK_FORMAT, manifest_fields, parse_task_manifest
from bundlekit._task.task import EVIDENCE, TRAJECTORIES, Task
from bundlekit._util.arguments import Paths, StrPath, existing, existing_folder, existing_parts
from bundlekit._util.limits import Limits
from bundlekit._util.progress import COUNTING_TASKS, Progress
from bundlekit._util.units import counted

_WRITTEN_TO = (EVIDENCE, TRAJECTORIES)
_OTHER_BYTES = Remark(
    EVIDENCE_STALE,
    "It is not imported, since Harbor's digest says that it ran on other bytes than env/ has now",
    "Run it again, or undo the change to env/. Line endings count, and so do files that the manifest excludes.",
    "error",
)
_TaskTrials = tuple[list[JobTrial], JobTrial | None]
"""A task's trials, and the one of them that is gold."""
_HOW_MATCHED = "A trial is known by Harbor's digest of env/, or else by the task's id, folder or name in task.toml."
_IF_ANOTHER = "If it is another, delete what was written, and its entries in the manifest."


@dataclass(frozen=True)
class _ImportTarget:
    root: Path
    parts: Sequence[Source]
    limits: Limits
    in_pack: bool = False

    @contextmanager
    def loading(self, progress: Progress | None = None) -> Iterator[tuple[Loaded, Task]]:
        """Raises a Refusal."""
        with load(self.root, self.limits, progress, parts=self.parts, in_pack=self.in_pack) as loaded:
            self._require_usable(loaded)
            yield loaded, Task(loaded.snapshot, parse_task_manifest(loaded.fields), self.limits)

    def _require_usable(self, loaded: Loaded) -> None:
        require_task(loaded, _WRITTEN_TO, "trials")
        if absent := loaded.snapshot.absent:
            raise Refusal(TREE_WITHHELD.at(absent[0], "This part is withheld, so nothing was imported."))
        if folder := part_outside(loaded, self.root, _WRITTEN_TO):
            raise UsageError(f"{folder} is in a withheld part outside this folder. {UNPACK_FIRST}")


def _import_task(target: _ImportTarget, choose: Callable[[Task], _TaskTrials], progress: Progress | None) -> Assessment:
    """Raises a Refusal before anything is written."""
    with staging(target.root, target.limits, progress) as stage, ExitStack() as reading:
        loaded, task = reading.enter_context(target.loading(progress))
        trials, gold = choose(task)
        importer = Importer(task, dict(loaded.fields), stage, progress)
        bound = _stage_all(importer, trials, gold)
        if importer.fields != loaded.fields:
            stage.manifest(loaded.fields, importer.fields)
        if written := stage.commit():
            reading.close()
            loaded, task = reading.enter_context(target.loading(progress))
        checks, findings, derived = _read_back(task, importer.folders)
        written += _refresh_qc_report(target.root, task, derived) if written else []
    own = importer.remarks.findings()
    detail = f"{counted(len(trials), 'trial')} of this task, {bound:,} known to have run on these bytes"
    checks = [judged("import", own, detail), *checks, Check("content", "skipped", "`bundlekit lint` checks the rest")]
    caveats = [] if written else ["nothing new"]
    if bound < len(trials):
        caveats.append("evidence unbound")
    info = msgspec.structs.replace(loaded.info, id=None)
    paths = [encodable(str(target.root / path)) for path in written]
    return Assessment("import", info, checks, own + findings, caveats=caveats, derived=derived, written=paths)


def _stage_all(importer: Importer, trials: list[JobTrial], gold: JobTrial | None) -> int:
    """Stage the trials, and return how many are known to have run on these bytes."""
    accepted = []
    for trial in trials:
        if trial.digest and not ran_on(trial, identity(importer.task)):
            importer.remarks.add(trial.record.name, "", _OTHER_BYTES)
        elif trial.other_grader:
            message = f"It is not imported, and is no evidence for these tests, since {trial.other_grader}"
            remark = Remark(EVIDENCE_UNBOUND, message, "Run it again without that setting.", "error")
            importer.remarks.add(trial.record.name, "", remark)
        else:
            accepted.append(trial)
    for kind in FIXED_GATES:
        import_gate(importer, kind, [trial for trial in accepted if trial.record.agent == kind])
    import_runs(importer, [trial for trial in accepted if trial.record.agent not in FIXED_GATES], gold)
    return sum(map(importer.is_bound, accepted))


def _read_back(task: Task, folders: list[str]) -> tuple[list[Check], list[Finding], Derived]:
    """Judge the evidence that the job gave, as a buyer will."""
    outcomes = {"rewards": check_rewards(task), "gates": check_gates(task), "binding": check_binding(task)}
    checks, findings, ours = [], [], set(folders)
    for name, outcome in outcomes.items():
        own = [each for each in outcome.findings if _is_within(each.path, ours) and each.code != "evidence.unbound"]
        if own or (not outcome.skipped and any(name != "gates" or each.startswith(EVIDENCE) for each in ours)):
            checks.append(judged(name, own, "no fault in what the job gave"))
        findings += own
    runs = None
    with suppress(Refusal):
        trials = check_trials(task)
        runs = trials.derived.runs
        if own := [each for each in trials.findings if each.code == TRIALS_CONTRADICTION.code]:
            checks.append(judged("trials", own))
            findings += own
    return checks, findings, msgspec.structs.replace(outcomes["gates"].derived, runs=runs)


def _is_within(path: str, folders: set[str]) -> bool:
    return path in folders or path.rpartition("/")[0] in folders


def _refresh_qc_report(root: Path, task: Task, derived: Derived) -> list[str]:
    """Update the tables that `record` generated, so that they include the new trials."""
    name = qc_report.QC_REPORT
    if task.snapshot.is_file(name) and qc_report.BEGIN.encode() in task.snapshot.read(name):
        with suppress(Refusal):
            if qc_report.write_section(root / name, qc_report.tables(task, derived)):
                return [name]
    return []


@explaining_os_errors()
def import_job(
    job: StrPath,
    into: StrPath,
    *,
    gold: str | Iterable[str] | None = None,
    with_parts: Paths = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Turn the trials of a Harbor job into the runs, traces and gate evidence of a task or a pack.

    What is there already stays, so a second job adds to the first.

    Args:
        job: The folder of a job, of one trial, or of several jobs.
        into: The folder of the task or pack.
        gold: Harbor's name for the trial that becomes the gold trajectory. A pack takes one for each task.
        with_parts: Withheld parts that are not in the folder, as archives or folders.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report. A trial that ran on other bytes is refused, which fails the report; the others are imported.

    Raises:
        UsageError: `job` has no trial, `into` has no manifest, or `gold` names no suitable trial.
        BundlekitError: A file cannot be read or written.
    """
    source, target = (
        existing(job, "job"),
        _ImportTarget(existing_folder(into), existing_parts(with_parts), limits or Limits()),
    )
    if not source.is_dir():
        raise UsageError(f"{source} is a file. Name the job's folder, unpacked, which holds a folder for each trial.")
    finish_killed_import(target.root)
    if not (target.root / MANIFEST).exists():
        raise UsageError(f"{target.root} has no {MANIFEST}. Name a task or a pack, or make one with `bundlekit init`.")
    if progress:
        progress("Reading the job", 0, None)
    if not (trials := find_trials(source, target.limits)):
        raise UsageError(f"{source} holds no Harbor trial. Name a job's folder, such as jobs/2026-12-01__10-00-00.")
    gold_trials = [_named(name, trials) for name in ([gold] if isinstance(gold, str) else gold or ())]
    if pack := pack_in(unwrapped(target.root), target.limits):
        return _into_pack(pack, target, trials, gold_trials, progress)
    return _into_task(target, trials, gold_trials, progress)


def _named(name: str, trials: list[JobTrial]) -> JobTrial:
    """Find a trial by Harbor's name for it, or by the end of its folder's path."""
    tail = Path(name).parts
    found = [each for each in trials if each.record.name == name or (tail and each.folder.parts[-len(tail) :] == tail)]
    found = found or [each for each in trials if each.folder.resolve() == Path(name).resolve()]
    if not found:
        agents = [each.record.name for each in trials if each.record.agent not in FIXED_GATES]
        raise UsageError(
            f"The job has no trial {name!r} to make gold. Its agents' trials are: {first_names(agents) or 'none'}."
        )
    if len(found) > 1:
        raise UsageError(f"Several jobs have a trial {name!r}. Give the path of one, such as {found[0].folder}.")
    if found[0].record.agent in FIXED_GATES:
        raise UsageError(f"{name} is a run of Harbor's {found[0].record.agent}, which has no trajectory to make gold.")
    return found[0]


def _choices(
    assigned: dict[str | None, list[JobTrial]], gold_trials: list[JobTrial]
) -> tuple[dict[str, _TaskTrials], list[Finding]]:
    """Return each task's trials, and a note on those of other tasks. Raises a Refusal if no task has any."""
    others = assigned.pop(None, [])
    names = first_names(list(dict.fromkeys(map(task_name, others))))
    if not assigned:
        raise Refusal(TRIALS_MISSING.at("", f"No trial of the job belongs here. It ran on {names}.", _HOW_MATCHED))
    choices: dict[str, _TaskTrials] = {}
    chosen = {trial.folder for trial in gold_trials}
    for name, own in assigned.items():
        golds = [trial for trial in own if trial.folder in chosen]
        if len(golds) > 1:
            raise UsageError(
                f"{first_names([each.record.name for each in golds])} are of one task, which has one gold."
            )
        choices[name or ""] = own, next(iter(golds), None)
    if stray := next((trial for trial in others if trial.folder in chosen), None):
        raise UsageError(f"{stray.record.name} ran on another task, {task_name(stray)}, so it cannot be gold here.")
    message = f"Passed over: {counted(len(others), 'trial')} of other tasks ({names})."
    return choices, [TRIALS_MISSING.at("", message, _HOW_MATCHED, severity="note")] if others else []


def _into_task(
    target: _ImportTarget, trials: list[JobTrial], gold_trials: list[JobTrial], progress: Progress | None
) -> Report:
    name, notes = target.root.resolve().name, list[Finding]()

    def choose(task: Task) -> _TaskTrials:
        assigned = assign(trials, {name: identity(task)})
        if name not in assigned and (guess := likely_name(trials, task)):
            assigned[name] = [trial for trial in trials if task_name(trial) == guess]
            assigned[None] = [trial for trial in trials if task_name(trial) != guess]
            if not all(trial.digest for trial in assigned[name]) and guess != UNNAMED_TASK:
                message = f"The job's task is {guess}, which is no name of this one. It was taken for this task."
                notes.append(EVIDENCE_UNBOUND.at("", message, _IF_ANOTHER, severity="warning"))
        choices, passed_over = _choices(assigned, gold_trials)
        notes.extend(passed_over)
        return choices[name]

    try:
        report = _import_task(target, choose, progress)
    except Refusal as refusal:
        return _refused(refusal)
    report.add(notes)
    return report.conclude()


def _into_pack(
    pack: Pack, target: _ImportTarget, trials: list[JobTrial], gold_trials: list[JobTrial], progress: Progress | None
) -> Report:
    from bundlekit._bundle.packs import PackSource
    from bundlekit._verify.pack_report import for_each_task, pack_outcome

    for folder in (pack.path / TASKS).glob("*/"):
        finish_killed_import(folder)
    given = [part for part in target.parts if isinstance(part, Path)]
    with PackSource([pack], target.limits, parts=given, excluding=True) as source:
        parts = dict(source.map(lambda task: (task.name, task.parts)))
        targets = {
            name: replace(target, root=pack.path / TASKS / name, parts=parts[name], in_pack=True) for name in parts
        }
        try:
            identities = {name: _identity(targets[name]) for name in _counting(list(targets), progress)}
            choices, notes = _choices(assign(trials, identities), gold_trials)
        except Refusal as refusal:
            return _refused(refusal)

        def import_one(name: str) -> Report:
            return _import_task(targets[name], lambda _: choices[name], None).conclude()

        results, written = for_each_task("import", _counting(sorted(choices), progress), import_one)
    if idle := sorted(targets.keys() - choices.keys()):
        message = f"The job has no trial of {counted(len(idle), 'task')}: {first_names(idle)}."
        notes.append(TRIALS_MISSING.at(TASKS, message, _HOW_MATCHED, severity="warning"))
    fields = manifest_fields(pack.documents[MANIFEST], target.limits)
    own = Assessment("import", BundleInfo(fields["id"], PACK_FORMAT), [], [*source.findings, *notes], written=written)
    return pack_outcome(own, fields, results)


def _identity(target: _ImportTarget) -> TaskIdentity:
    """A task that cannot be read is known by its folder, and fails if the job has a trial of that name."""
    with suppress(Refusal, UsageError), target.loading() as (_, task):
        return identity(task)
    return TaskIdentity(frozenset(), target.root.name, "")


def _counting(names: list[str], progress: Progress | None) -> Iterable[str]:
    for done, name in enumerate(names, 1):
        yield name
        if progress:
            progress(COUNTING_TASKS, done, len(names))


def _refused(refusal: Refusal) -> Report:
    findings = [refusal.finding]
    return conclude("import", None, [judged("import", findings)], findings, caveat="nothing was imported", written=[])
