from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bundlekit._bundle.received import IsPack
from bundlekit._findings.codes.evidence import EVIDENCE_UNBOUND
from bundlekit._findings.codes.trials import TRIALS_MISSING
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding
from bundlekit._harbor.importing.matching import Identity, assign, called, identity, likely_name
from bundlekit._harbor.importing.remarks import some
from bundlekit._harbor.importing.staging import finish_killed_import
from bundlekit._harbor.importing.task import Choice, Target, import_task
from bundlekit._integrity.names import MANIFEST, TASKS
from bundlekit._report.report import BundleInfo, Report, conclude, judged
from bundlekit._task.harbor.job import UNNAMED_TASK, JobTrial, find_trials
from bundlekit._task.manifest import PACK_FORMAT, manifest_fields
from bundlekit._task.task import Task
from bundlekit._task.task_manifest import FIXED_GATES
from bundlekit._util.arguments import Paths, StrPath, existing, existing_folder, existing_parts
from bundlekit._util.limits import Limits
from bundlekit._util.progress import COUNTING_TASKS, Progress
from bundlekit._util.units import counted

_HOW_MATCHED = "A trial is known by Harbor's digest of env/, or else by the task's id, folder or name in task.toml."
_IF_ANOTHER = "If it is another, delete what was written, and its entries in the manifest."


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
    """Turn the trials of a Harbor job into the runs, traces and gate evidence of the task or pack in the folder `into`.

    `job` may also be one trial, or a folder of jobs. `gold` is Harbor's name for the trial that becomes the gold
    trajectory; a pack takes one for each task. A trial that ran on other bytes is refused, which fails the report,
    and the others are imported. What is there already stays, so a second job adds to the first.
    `with_parts` are withheld parts that are not in the folder.
    """
    source, target = existing(job, "job"), Target(existing_folder(into), existing_parts(with_parts), limits or Limits())
    if not source.is_dir():
        raise UsageError(f"{source} is a file. Name the job's folder, unpacked, which holds a folder for each trial.")
    finish_killed_import(target.root)
    if not (target.root / MANIFEST).exists():
        raise UsageError(f"{target.root} has no {MANIFEST}. Name a task or a pack, or make one with `bundlekit init`.")
    if progress:
        progress("Reading the job", 0, None)
    if not (trials := find_trials(source, target.limits)):
        raise UsageError(f"{source} holds no Harbor trial. Name a job's folder, such as jobs/2026-12-01__10-00-00.")
    golden = [_named(name, trials) for name in ([gold] if isinstance(gold, str) else gold or ())]
    try:
        return _into_task(target, trials, golden, progress)
    except IsPack as found:
        pack = found.with_traceback(None)
    return _into_pack(pack, target, trials, golden, progress)


def _named(name: str, trials: list[JobTrial]) -> JobTrial:
    """By Harbor's name for it, or by the end of its folder's path."""
    tail = Path(name).parts
    found = [each for each in trials if each.record.name == name or (tail and each.folder.parts[-len(tail) :] == tail)]
    found = found or [each for each in trials if each.folder.resolve() == Path(name).resolve()]
    if not found:
        agents = [each.record.name for each in trials if each.record.agent not in FIXED_GATES]
        raise UsageError(
            f"The job has no trial {name!r} to make gold. Its agents' trials are: {some(agents) or 'none'}."
        )
    if len(found) > 1:
        raise UsageError(f"Several jobs have a trial {name!r}. Give the path of one, such as {found[0].folder}.")
    if found[0].record.agent in FIXED_GATES:
        raise UsageError(f"{name} is a run of Harbor's {found[0].record.agent}, which has no trajectory to make gold.")
    return found[0]


def _choices(
    assigned: dict[str | None, list[JobTrial]], golden: list[JobTrial]
) -> tuple[dict[str, Choice], list[Finding]]:
    """Each task's share of the job, and what there is to say of the rest. Raises a Refusal if no task has any."""
    others = assigned.pop(None, [])
    names = some(list(dict.fromkeys(map(called, others))))
    if not assigned:
        raise Refusal(TRIALS_MISSING.at("", f"No trial of the job belongs here. It ran on {names}.", _HOW_MATCHED))
    choices: dict[str, Choice] = {}
    chosen = {trial.folder for trial in golden}
    for name, own in assigned.items():
        golds = [trial for trial in own if trial.folder in chosen]
        if len(golds) > 1:
            raise UsageError(f"{some([each.record.name for each in golds])} are of one task, which has one gold.")
        choices[name or ""] = own, next(iter(golds), None)
    if stray := next((trial for trial in others if trial.folder in chosen), None):
        raise UsageError(f"{stray.record.name} ran on another task, {called(stray)}, so it cannot be gold here.")
    message = f"Passed over: {counted(len(others), 'trial')} of other tasks ({names})."
    return choices, [TRIALS_MISSING.at("", message, _HOW_MATCHED, severity="note")] * bool(others)


def _into_task(target: Target, trials: list[JobTrial], golden: list[JobTrial], progress: Progress | None) -> Report:
    name, notes = target.root.resolve().name, list[Finding]()

    def choose(task: Task) -> Choice:
        assigned = assign(trials, {name: identity(task)})
        if name not in assigned and (guess := likely_name(trials, task)):
            assigned[name] = [trial for trial in trials if called(trial) == guess]
            assigned[None] = [trial for trial in trials if called(trial) != guess]
            if not all(trial.digest for trial in assigned[name]) and guess != UNNAMED_TASK:
                message = f"The job's task is {guess}, which is no name of this one. It was taken for this task."
                notes.append(EVIDENCE_UNBOUND.at("", message, _IF_ANOTHER, severity="warning"))
        choices, passed_over = _choices(assigned, golden)
        notes.extend(passed_over)
        return choices[name]

    try:
        report = import_task(target, choose, progress)
    except Refusal as refusal:
        return _refused(refusal)
    report.findings += notes
    return report


def _into_pack(
    pack: IsPack, target: Target, trials: list[JobTrial], golden: list[JobTrial], progress: Progress | None
) -> Report:
    from bundlekit._bundle.pack_source import PackSource
    from bundlekit._verify.packs.each_task import for_each_task, pack_outcome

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
            choices, notes = _choices(assign(trials, identities), golden)
        except Refusal as refusal:
            return _refused(refusal)

        def import_one(name: str) -> Report:
            return import_task(targets[name], lambda _: choices[name], None)

        results, written = for_each_task("import", _counting(sorted(choices), progress), import_one)
    if idle := sorted(targets.keys() - choices.keys()):
        message = f"The job has no trial of {counted(len(idle), 'task')}: {some(idle)}."
        notes.append(TRIALS_MISSING.at(TASKS, message, _HOW_MATCHED, severity="warning"))
    fields = manifest_fields(pack.documents[MANIFEST], target.limits)
    own = conclude("import", BundleInfo(fields["id"], PACK_FORMAT), [], [*source.findings, *notes], written=written)
    return pack_outcome(own, fields, results)


def _identity(target: Target) -> Identity:
    """A task that cannot be read is known by its folder, and fails if the job has a trial of that name."""
    with suppress(Refusal, UsageError), target.loading() as (_, task):
        return identity(task)
    return Identity(frozenset(), target.root.name, "")


def _counting(names: list[str], progress: Progress | None) -> Iterable[str]:
    for done, name in enumerate(names, 1):
        yield name
        if progress:
            progress(COUNTING_TASKS, done, len(names))


def _refused(refusal: Refusal) -> Report:
    findings = [refusal.finding]
    return conclude("import", None, [judged("import", findings)], findings, caveat="nothing was imported", written=[])
