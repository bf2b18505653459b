"""The steps of `record` on one task: choosing its gates, running each, and writing their evidence."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bundlekit._bundle.load import Loaded, load
from bundlekit._bundle.received import Source
from bundlekit._findings.codes.replay import REPLAY_SETUP_FAILED
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding
from bundlekit._gates.editable import UNPACK_FIRST, part_outside, require_task
from bundlekit._gates.gate import OUTPUTS, Execution, execute
from bundlekit._gates.obstacles import missing_program, not_run, obstacle, out_of_time
from bundlekit._gates.runner import Runner
from bundlekit._gates.scratch import CannotRun
from bundlekit._integrity.names import MANIFEST
from bundlekit._task.evidence.run_record import RUN_RECORD, Repeat, RunRecord, file_digests, input_digests
from bundlekit._task.task import EVIDENCE, Task
from bundlekit._task.task_manifest import parse_task_manifest
from bundlekit._util.atomic import Staging, remove_leftovers
from bundlekit._util.json_files import encode_fields, encode_struct
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress


@dataclass(frozen=True)
class Job:
    root: Path
    parts: Sequence[Source]
    gates: list[str]
    repeat: int
    new_runner: Callable[[], Runner]
    limits: Limits
    progress: Progress | None
    in_pack: bool = False

    def loading(self) -> AbstractContextManager[Loaded]:
        return load(self.root, self.limits, self.progress, parts=self.parts, in_pack=self.in_pack)


@dataclass
class Recording:
    gates: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes | None] = field(default_factory=dict)
    """By path. None is a file of an earlier run that this one did not make."""
    findings: list[Finding] = field(default_factory=list)


def task_of(loaded: Loaded, limits: Limits) -> Task:
    require_task(loaded, [EVIDENCE], "gates")
    return Task(loaded.snapshot, parse_task_manifest(loaded.fields), limits)


def require_parts(loaded: Loaded, root: Path) -> None:
    if absent := loaded.snapshot.absent:
        raise CannotRun(f"The withheld part {absent[0]} is not at hand.", "Give it with --with.")
    if folder := part_outside(loaded, root, [EVIDENCE]):
        raise CannotRun(f"Evidence goes into {folder}, which is in a withheld part outside this folder.", UNPACK_FIRST)


def chosen_gates(task: Task, job: Job) -> dict[str, str]:
    declared, names, root = task.manifest.gates, job.gates, job.root
    gates: dict[str, str] = {kind: kind for kind in ("oracle", "nop") if kind not in declared.values()}
    gates.update(declared)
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


def record_gate(
    recording: Recording, task: Task, name: str, kind: str, runner: Runner, repeat: int, progress: Progress | None
) -> None:
    folder, first, repeats = f"{EVIDENCE}/{name}", None, []
    try:
        for number in range(repeat):
            if progress:
                progress(f"Running {name}" + f" ({number + 1} of {repeat})" * (repeat > 1), 0, None)
            run = execute(task, name, kind, runner)
            first = first or run
            repeats.append(Repeat(None if run.timed_out else run.grade.printed, run.start))
            recording.findings += _troubles(task, run, kind, runner)
    except CannotRun as reason:
        recording.findings.append(not_run(folder, reason))
    except Refusal as refusal:
        recording.findings.append(refusal.finding)
    else:
        assert first
        recording.gates[name] = kind
        recording.files |= {f"{folder}/{output}": first.files.get(output) for output in OUTPUTS}
        recording.files[f"{folder}/{RUN_RECORD}"] = _run_record(task, first, kind, runner, repeats)


def _troubles(task: Task, run: Execution, kind: str, runner: Runner) -> Iterable[Finding]:
    for script in run.failed_scripts:
        yield REPLAY_SETUP_FAILED.at(run.folder, f"{script} ended with an error.")
    reward = run.grade.reward
    if run.timed_out:
        yield out_of_time(task, run, runner)
    elif kind in ("nop", "faulty"):
        # A wrong solution may well lack a module, but one that scores 0 for want of a program has shown nothing.
        if not reward and (lack := missing_program(run)):
            yield lack
    elif kind != "zero-tests" and reward != 1 and (lack := obstacle(run, runner)):
        yield lack


def _run_record(task: Task, run: Execution, kind: str, runner: Runner, repeats: list[Repeat]) -> bytes:
    kept = {name: digest for name, digest in file_digests(task.snapshot, run.folder).items() if name not in OUTPUTS}
    document = RunRecord(
        format="bundlekit.run/1",
        ran_on="host",
        sandbox="bubblewrap" if runner.sandbox else None,
        network=runner.network,
        cold_cache=kind == "cold-cache",
        inputs=input_digests(task.snapshot),
        files=kept | file_digests(run.as_task.snapshot, run.folder),
        reward=task.manifest.reward,
        repeats=repeats,
    )
    return encode_struct(document)


def manifest_with_gates(fields: dict[str, Any], gates: Mapping[str, str]) -> bytes:
    declared = {**fields, "gates": {**fields.get("gates", {}), **gates}}
    return encode_fields(declared)


def write_into(root: Path, files: Mapping[str, bytes | None]) -> None:
    with Staging() as staging:
        for path, content in files.items():
            if content is not None:
                (target := root / path).parent.mkdir(parents=True, exist_ok=True)
                staging.create(target, target.stat().st_mode & 0o777 if target.is_file() else 0o666).write(content)
        staging.commit()
    for path in (path for path, content in files.items() if content is None):
        (root / path).unlink(missing_ok=True)
    for folder in {root, *((root / path).parent for path in files)}:
        remove_leftovers(folder)
