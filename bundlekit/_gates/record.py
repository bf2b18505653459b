"""`record`: run a task's gates, write their evidence into its folder, and check what was written."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import msgspec

from bundlekit._audit.binding import check_binding
from bundlekit._audit.gates import check_gates
from bundlekit._audit.rewards import FULL_MARKS, check_rewards
from bundlekit._audit.trials import check_trials
from bundlekit._bundle.folders import unwrapped
from bundlekit._bundle.load import Loaded, load
from bundlekit._bundle.opening import pack_in
from bundlekit._bundle.spool import Source
from bundlekit._findings.content_codes import GATE_FAILED, IMAGE_BUILD_FAILED, LAYOUT_MISSING, REPLAY_SETUP_FAILED
from bundlekit._findings.errors import BundlekitError, Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding, encodable
from bundlekit._gates.expected_tests import FindExpected, unfilled_settings, write_expected
from bundlekit._gates.gate import GateRun, all_gates, image_checks, not_run, prepared_task, run_check, run_gates
from bundlekit._gates.runner import OUTPUTS, SETUP, CannotRun, Platform, Runner, RunOptions, last_lines
from bundlekit._gates.saved_images import write_archive
from bundlekit._gates.task_pool import TaskPool
from bundlekit._integrity.listing import MANIFEST
from bundlekit._integrity.parts import part_holding
from bundlekit._report.report import Check, Report, conclude, judged
from bundlekit._report.sections import Derived, RunResult
from bundlekit._task import qc_report
from bundlekit._task.manifest import (
    TASK_FORMAT,
    parse_task_manifest,
    stage_manifest,
)
from bundlekit._task.run_record import CHANGE, RUN_RECORD, Repeat, RunRecord, file_digests, input_digests
from bundlekit._task.sources import GRADER_SETTINGS
from bundlekit._task.task import ENV, EVIDENCE, Task
from bundlekit._util.arguments import Paths, StrPath, as_path, existing, existing_folder, existing_parts
from bundlekit._util.concurrent_edits import locked
from bundlekit._util.files import Staging, content_now, encode_struct, remove_leftovers, sha256_of
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted

_EVIDENCE_CHECKS = {"rewards": check_rewards, "gates": check_gates, "binding": check_binding}
_PASS_DETAILS = {
    "rewards": "the logs and reward files of {} agree",
    "gates": "{} scored as declared",
    "binding": "{} bound to these bytes",
}
UNPACK_FIRST = "Put the task and its parts in one folder first: `bundlekit unpack --with`."


@dataclass(frozen=True)
class _RecordJob:
    root: Path
    parts: Sequence[Source]
    gates: list[str]
    repeat: int
    pool: TaskPool
    limits: Limits
    progress: Progress | None
    in_pack: bool = False

    def loading(self) -> AbstractContextManager[Loaded]:
        return load(self.root, self.limits, self.progress, parts=self.parts, in_pack=self.in_pack)


@dataclass
class _Recording:
    platform: Platform
    summary: str
    gates: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes | None] = field(default_factory=dict)
    """By path. None is a file of an earlier run that this one did not make."""
    findings: list[Finding] = field(default_factory=list)
    about_image: list[Finding] = field(default_factory=list)
    earlier: dict[str, str | None] = field(default_factory=dict)
    """The SHA-256 that each file had before the gates ran."""


@dataclass(frozen=True)
class _RunGates:
    """The `TaskJob`: it runs the gates, perhaps on a worker, and writes nothing."""

    gates: dict[str, str]
    repeat: int
    result_type = _Recording

    def reads(self, path: str) -> bool:
        return path.startswith(f"{ENV}/") or path.endswith(f"/{CHANGE}")

    def __call__(self, task: Task, runner: Runner, folder: Path | None, progress: Progress | None) -> _Recording:
        with prepared_task(runner, task, folder, progress) as prepared:
            gates = run_gates(task, prepared, self.gates, self.repeat, runner.capacity.cores, progress)
            recording = _Recording(prepared.platform, runner.summary, findings=gates.findings, about_image=gates.image)
        for name, runs in gates.runs.items():
            recording.gates[name] = kind = self.gates[name]
            recording.findings += (each for run in runs for each in _run_findings(run, kind))
            recording.files |= {f"{runs[0].folder}/{output}": runs[0].files.get(output) for output in OUTPUTS}
            recording.files[f"{runs[0].folder}/{RUN_RECORD}"] = _run_record(task, runs, kind, recording.platform)
        return recording


@explaining_os_errors()
def record(
    folder: StrPath,
    *,
    gate: str | Iterable[str] | None = None,
    repeat: int = 1,
    with_parts: Paths = None,
    runner: Literal["container", "host"] | None = None,
    sandbox: bool = True,
    network: bool = False,
    build_network: bool = True,
    image: StrPath | None = None,
    save_image: StrPath | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    work_dir: StrPath | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Run a task's gates as Harbor would, and write their evidence into its folder.

    This runs the task's code, each time in a fresh container.

    Args:
        folder: The task or pack.
        gate: The gates to run. The default is all of them.
        repeat: How many times to run each gate.
        with_parts: Withheld parts that are not in the folder, as archives or folders.
        runner: The default is "container" where docker or podman reaches an engine, and else "host".
        sandbox: If false, the task's code runs on the host, with your own files and network.
        network: Whether a task that asks for the network gets the host's.
        build_network: Whether the build may download, and the engine may pull the base image.
        image: Images that `save_image` wrote, to use in place of a build.
        save_image: Where to write the images: an OCI archive or, for a pack, a folder.
        timeout: The seconds allowed for each run. The default comes from task.toml.
        jobs: The cores to use. The default is all of them.
        scheduler: The address of a Dask scheduler, whose workers then run the tasks.
        work_dir: A folder in which each finished task's result is kept, so that a rerun skips it.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        A report on the gates that ran; `lint` judges the rest. A pack gets a verdict for each task.

    Raises:
        UsageError: A gate is unknown, the folder is not a task or a pack, or an argument is out of range.
        BundlekitError: The sandbox cannot start, or a file cannot be read or written.
    """
    root, limits = existing_folder(folder), limits or Limits()
    if repeat < 1:
        raise UsageError(f"A gate cannot be run {repeat} times. Give 1 or more.")
    names, parts = [gate] if isinstance(gate, str) else list(gate or ()), existing_parts(with_parts)
    options = RunOptions(
        runner=runner,
        sandbox=sandbox,
        network=network,
        build_network=build_network,
        image=None if image is None else existing(image, "saved image").absolute(),
        timeout=timeout,
        is_received=False,
    )
    pack = pack_in(unwrapped(root), limits)
    with ExitStack() as stack:
        target = None if save_image is None else _image_target(save_image, root, is_pack=bool(pack))
        if target:
            layout = (
                target if pack else stack.enter_context(TemporaryDirectory(prefix=".bundlekit-", dir=target.parent))
            )
            options = replace(options, save_image=Path(layout).absolute())
        pool = stack.enter_context(TaskPool(options, [root, *parts], jobs, scheduler, work_dir, progress))
        job = _RecordJob(root, parts, names, repeat, pool, limits, pool.progress)
        if pack:
            from bundlekit._gates.record_pack import record_pack

            def record_one(task: Path, its_parts: Sequence[Source]) -> Report:
                return _record_task(replace(job, root=task, parts=its_parts, progress=None, in_pack=True))

            report = record_pack(pack, parts, names, record_one, pool, limits)
        else:
            report = _record_task(job)
        # An image that no evidence names must not replace one that some does.
        if target and options.save_image and report.written:
            if not pack:
                write_archive(options.save_image, target)
            report.written.append(encodable(str(target)))
        return report


def _image_target(given: StrPath, root: Path, *, is_pack: bool) -> Path:
    target = as_path(given)
    if target.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"{target}: this is inside {root}, where it would be signed. Save the images beside it.")
    if not target.parent.is_dir():
        raise UsageError(f"{target.parent}: there is no such folder. Create it first.")
    if target.exists() and target.is_dir() != is_pack:
        wanted = "A pack's images go into a folder" if is_pack else "A task's images go into one file"
        raise UsageError(f"{target}: this exists. {wanted}, so give another name.")
    return target


def _record_task(job: _RecordJob) -> Report:
    with job.loading() as loaded:
        try:
            task = _task_of(loaded, job.limits)
            gates = _chosen_gates(task, job)
            _require_parts(loaded, job.root)
            if unfilled_settings(task) and (job.root / GRADER_SETTINGS).is_file():
                return _fill_in_and_record(job, task, loaded)
            paths = (f"{EVIDENCE}/{name}/{output}" for name in gates for output in (*OUTPUTS, RUN_RECORD))
            earlier = {path: sha256_of(content_now(job.root / path)) for path in paths}
            recording = replace(
                job.pool.run(_RunGates(gates, job.repeat), task, job.root, job.progress), earlier=earlier
            )
        except Refusal as refusal:
            findings = [refusal.finding, *loaded.findings]
            name = "image" if refusal.finding.code == IMAGE_BUILD_FAILED.code else "manifest"
            return conclude("record", loaded.info, [judged(name, findings)], findings)
        except CannotRun as reason:
            checks = [Check("record", "skipped", reason.args[0])]
            return conclude("record", loaded.info, checks, [not_run("", reason)], caveat="nothing was run")
    with locked(job.root, job.progress):
        written = _write_evidence(job, recording, loaded.fields)
        try:
            return _check_written(job, recording, recording.platform, written)
        except Refusal as refusal:  # The task was edited while its gates ran.
            findings = [refusal.finding, *recording.findings]
            checks = [judged("manifest", findings)]
            return conclude("record", None, checks, findings, written=_shown(job.root, written))


def _fill_in_and_record(job: _RecordJob, task: Task, loaded: Loaded) -> Report:
    expected = job.pool.run(FindExpected(), task, job.root, job.progress)
    if not expected.layers:
        checks = [run_check("record", expected.findings, "the expected tests were not found")]
        return conclude("record", loaded.info, checks, expected.findings)
    with locked(job.root, job.progress):
        write_expected(job.root, task, loaded.fields, expected.layers)
    report = _record_task(job)
    report.written = [encodable(str(job.root / GRADER_SETTINGS)), *(report.written or ())]
    return report


def _task_of(loaded: Loaded, limits: Limits) -> Task:
    require_task(loaded, [EVIDENCE], "gates")
    return Task(loaded.snapshot, parse_task_manifest(loaded.fields), limits)


def _require_parts(loaded: Loaded, root: Path) -> None:
    if absent := loaded.snapshot.absent:
        raise CannotRun(f"The withheld part {absent[0]} is not at hand.", "Give it with --with.")
    if folder := part_outside(loaded, root, [EVIDENCE]):
        raise CannotRun(f"Evidence goes into {folder}, which is in a withheld part outside this folder.", UNPACK_FIRST)


def _chosen_gates(task: Task, job: _RecordJob) -> dict[str, str]:
    gates, names, root = all_gates(task), job.gates, job.root
    if job.in_pack and names and not (names := [name for name in names if name in gates]):
        raise CannotRun(f"It has no gate {job.gates[0]!r}.", "Leave out --gate, or declare the gate in this task too.")
    for name in names or gates:
        if name not in gates:
            remedy = f"Choose from {', '.join(gates)}, or declare it under `gates` in {MANIFEST}."
            raise UsageError(f"There is no gate {name!r}. {remedy}")
        for place in (root / EVIDENCE, root / EVIDENCE / name):
            if place.is_symlink() or (place.exists() and not place.is_dir()):
                raise UsageError(f"{place}: evidence goes here, but it is a link or a file. Move it away.")
    return {name: gates[name] for name in names or gates}


def _run_findings(run: GateRun, kind: str) -> Iterable[Finding]:
    for script in run.output.failed_scripts:
        said = last_lines(run.output.agent_log) if script != SETUP else ""
        yield REPLAY_SETUP_FAILED.at(run.folder, f"{script} ended with an error{f': {said}' if said else '.'}")
    # The `gates` check goes by the log's counts, where a trainer goes by the reward file.
    if kind not in FULL_MARKS and run.paid == 1 != run.grade.reward:
        yield GATE_FAILED.at(
            run.folder, f"The {kind} is paid {run.grade.printed} in the reward file, but must get less."
        )


def _run_record(task: Task, runs: list[GateRun], kind: str, platform: Platform) -> bytes:
    folder = runs[0].folder
    kept = {name: digest for name, digest in file_digests(task.snapshot, folder).items() if name not in OUTPUTS}
    document = RunRecord(
        format="bundlekit.run/1",
        ran_on=platform.ran_on,
        sandbox=platform.sandbox,
        network=platform.network,
        cold_cache=kind == "cold-cache",
        inputs=input_digests(task.snapshot),
        files=kept | file_digests(runs[0].as_task.snapshot, folder),
        reward=task.manifest.reward,
        repeats=[Repeat(run.grade.printed, run.output.start_hash) for run in runs],
    )
    if platform.images:
        agents, *graders = platform.images
        document = msgspec.structs.replace(
            document,
            engine=agents.engine,
            image=agents.id,
            base_image=agents.base or msgspec.UNSET,
            grader_images={each.context: each.id for each in graders} or msgspec.UNSET,
        )
    return encode_struct(document)


def _write_evidence(job: _RecordJob, recording: _Recording, fields: dict[str, Any]) -> list[str]:
    """Write the evidence, declare its gates in the manifest, and return the paths."""
    root, files, declared = job.root, recording.files, fields.get("gates", {})
    written = [path for path, content in files.items() if content is not None]
    fault = None
    with Staging() as staging:
        for name in recording.gates:
            # Evidence that another command wrote meanwhile is replaced, as if that had run first. An edit is not.
            run_record = f"{EVIDENCE}/{name}/{RUN_RECORD}"
            if sha256_of(content_now(root / run_record)) == recording.earlier[run_record]:
                for path in (f"{EVIDENCE}/{name}/{output}" for output in OUTPUTS):
                    staging.expect(root / path, recording.earlier[path])
        for path, content in files.items():
            if content is not None:
                (target := root / path).parent.mkdir(parents=True, exist_ok=True)
                staging.create(target, target.stat().st_mode & 0o777 if target.is_file() else 0o666).write(content)
        if not recording.gates.keys() <= declared.keys():
            try:
                stage_manifest(staging, root, fields, fields | {"gates": declared | recording.gates}, job.limits)
                written.append(MANIFEST)
            except BundlekitError as error:  # The evidence may have taken hours, so it is still written.
                fault = error
        staging.commit()
    for path in (path for path, content in files.items() if content is None):
        (root / path).unlink(missing_ok=True)
    for folder in {root, *((root / path).parent for path in files)}:
        remove_leftovers(folder)
    if fault:
        raise fault
    return written


def _shown(root: Path, paths: list[str]) -> list[str]:
    return list(dict.fromkeys(encodable(os.path.join(root, *path.split("/")[:2])) for path in paths))


def _check_written(job: _RecordJob, recording: _Recording, platform: Platform, written: list[str]) -> Report:
    """Check the new evidence as a buyer's `verify` will, and update the generated documents."""
    root, repeat = job.root, job.repeat
    folders = tuple(f"{EVIDENCE}/{name}/" for name in recording.gates)
    findings = list(recording.findings)
    times = f", {repeat} times each," if repeat > 1 else ""
    detail = f"{counted(len(folders), 'gate')} run{times} {platform.description}"
    checks = [run_check("record", findings, detail), *image_checks(platform, recording.about_image)]
    with job.loading() as loaded:
        task = _task_of(loaded, job.limits)
        outcomes = {name: judge(task) for name, judge in _EVIDENCE_CHECKS.items()}
        for name, outcome in outcomes.items() if folders else ():
            own = [each for each in outcome.findings if _concerns(each, folders)]
            check = judged(name, own, _PASS_DETAILS[name].format(counted(len(folders), "gate")))
            idle = outcome.skipped and check.status == "pass"
            checks.append(Check(name, "skipped", outcome.detail) if idle else check)
            findings += own
        findings += _excluded_files(task, recording)
        derived = outcomes["gates"].derived
        documents = _write_documents(task, root, derived, platform, findings) if folders else []
    written, findings = _shown(root, written + documents), [*findings, *recording.about_image]
    caveat = recording.summary if folders else "no evidence was written"
    # Writing the documents has changed the bundle's id.
    info = msgspec.structs.replace(loaded.info, id=None)
    figures, images = derived if folders else None, list(platform.images) or None
    return conclude("record", info, checks, findings, caveat=caveat, derived=figures, written=written, images=images)


def _excluded_files(task: Task, recording: _Recording) -> Iterable[Finding]:
    for path, content in recording.files.items():
        if content is not None and not task.snapshot.is_file(path):
            message = "It was written, but the manifest's `exclude` leaves it out of the bundle."
            yield LAYOUT_MISSING.at(path, message, "Narrow the pattern that matches it.")


def _concerns(finding: Finding, folders: tuple[str, ...]) -> bool:
    """Whether it is about a gate that was just run, or is an error in what they all depend on."""
    if finding.path.startswith((f"{EVIDENCE}/", "trajectories")):
        return f"{finding.path}/".startswith(folders)
    return finding.severity == "error" and finding.code != "gate.not-evidenced"


def _runs(task: Task) -> list[RunResult] | None:
    """Trials that cannot be read are for `lint` to report."""
    try:
        return check_trials(task).derived.runs
    except Refusal:
        return None


def _write_documents(
    task: Task, root: Path, derived: Derived, platform: Platform, findings: list[Finding]
) -> list[str]:
    sections = {
        qc_report.QC_REPORT: qc_report.tables(task, msgspec.structs.replace(derived, runs=_runs(task))),
        qc_report.REPRODUCTION_KIT: qc_report.commands(
            task, network=platform.network_requested, in_image=bool(platform.images)
        ),
    }
    written = []
    for name, section in sections.items():
        try:
            # A link, or a file that the manifest excludes, is not ours to replace.
            is_ours = task.snapshot.is_file(name) or not os.path.lexists(root / name)
            if is_ours and qc_report.write_section(root / name, section):
                written.append(name)
        except Refusal as refusal:
            findings.append(refusal.finding)
    return written


def require_task(loaded: Loaded, written_to: Sequence[str], needed: str) -> None:
    """Raise unless this is a task whose `written_to` folders can be filled. `needed` names what only a task has."""
    for finding in loaded.findings:
        # A withheld folder is not there until it has been written.
        is_awaited = finding.code == LAYOUT_MISSING.code and part_holding(finding.path, written_to)
        if finding.severity == "error" and not is_awaited:
            raise Refusal(finding)
    if loaded.manifest_fault:
        raise Refusal(loaded.manifest_fault)
    if loaded.info.format != TASK_FORMAT:
        raise UsageError(f"The format is {loaded.info.format}, which has no {needed}. Only a {TASK_FORMAT} has.")


def part_outside(loaded: Loaded, root: Path, written_to: Sequence[str]) -> str | None:
    """A withheld folder that would be written to, but that was read from somewhere else than `root`."""
    for folder in loaded.manifest.withheld_folders() if loaded.manifest else ():
        if part_holding(folder, written_to) and loaded.snapshot.under(folder) and not (root / folder).is_dir():
            return folder
    return None
