from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from bundlekit._bundle.received import IsPack
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._gates.gate import require_runnable
from bundlekit._gates.obstacles import not_run
from bundlekit._gates.read_back import read_back
from bundlekit._gates.recording import (
    Job,
    Recording,
    chosen_gates,
    manifest_with_gates,
    record_gate,
    require_parts,
    task_of,
    write_into,
)
from bundlekit._gates.runner import check_timeout, host_runner
from bundlekit._gates.scratch import CannotRun
from bundlekit._integrity.names import MANIFEST, TASKS
from bundlekit._report.report import BundleInfo, Check, Report, conclude, judged
from bundlekit._task.manifest import PACK_FORMAT, manifest_fields
from bundlekit._task.task_manifest import FIXED_GATES
from bundlekit._util.arguments import Paths, StrPath, existing_folder, existing_parts
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress


@explaining_os_errors()
def record(
    folder: StrPath,
    *,
    gate: str | Iterable[str] | None = None,
    repeat: int = 1,
    with_parts: Paths = None,
    sandbox: bool = True,
    network: bool = False,
    timeout: float | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Run a task's gates, or those named in `gate`, with the host's toolchain, and write their evidence into it.

    This runs the task's code: under bubblewrap, unless `sandbox` is false. Each gate runs `repeat` times, each time in
    a fresh copy and for at most `timeout` seconds. The verdict is that of the gates; `lint` judges the rest.
    `with_parts` are withheld parts that are not in the folder. A pack gets a verdict for each task.
    """
    root, limits = existing_folder(folder), limits or Limits()
    check_timeout(timeout)
    if repeat < 1:
        raise UsageError(f"A gate cannot be run {repeat} times. Give 1 or more.")
    names, parts = [gate] if isinstance(gate, str) else list(gate or ()), existing_parts(with_parts)
    new_runner = cache(partial(host_runner, root, sandbox=sandbox, network=network, timeout=timeout))
    job = Job(root, parts, names, repeat, new_runner, limits, progress)
    try:
        return _record_task(job)
    except IsPack as found:
        pack = found.with_traceback(None)
    return _record_pack(pack, job)


def _record_pack(pack: IsPack, job: Job) -> Report:
    from bundlekit._bundle.pack_source import PackSource
    from bundlekit._verify.packs.each_task import for_each_task, labelled, pack_outcome

    given = [part for part in job.parts if isinstance(part, Path)]
    with PackSource([pack], job.limits, parts=given, excluding=True) as source:
        parts = dict(source.map(lambda task: (task.name, task.parts)))
        folders = {name: pack.path / TASKS / name for name in parts}
        _require_known(job.gates, folders.values(), job.limits)

        def record_one(name: str) -> Report:
            progress = labelled(job.progress, name)
            return _record_task(replace(job, root=folders[name], parts=parts[name], progress=progress, in_pack=True))

        results, written = for_each_task("record", folders, record_one)
    fields = manifest_fields(pack.documents[MANIFEST], job.limits)
    own = conclude("record", BundleInfo(fields["id"], PACK_FORMAT), [], source.findings, written=written)
    return pack_outcome(own, fields, results)


def _require_known(gates: list[str], folders: Iterable[Path], limits: Limits) -> None:
    unknown = set(gates) - set(FIXED_GATES)
    for folder in folders if unknown else ():
        with suppress(Refusal, OSError, TypeError, LookupError):
            unknown -= set(manifest_fields((folder / MANIFEST).read_bytes(), limits)["gates"])
    if unknown:
        raise UsageError(f"No task of the pack has a gate {min(unknown)!r}. Check its spelling.")


def _record_task(job: Job) -> Report:
    with job.loading() as loaded:
        try:
            task = task_of(loaded, job.limits)
            gates = chosen_gates(task, job)
            require_parts(loaded, job.root)
            require_runnable(task)
        except Refusal as refusal:
            findings = [refusal.finding, *loaded.findings]
            return conclude("record", loaded.info, [judged("manifest", findings)], findings)
        except CannotRun as reason:
            checks = [Check("record", "skipped", reason.args[0])]
            return conclude("record", loaded.info, checks, [not_run("", reason)], caveat="nothing was run")
        runner, recording = replace(job.new_runner(), source=job.root.resolve()), Recording()
        for name, kind in gates.items():
            record_gate(recording, task, name, kind, runner, job.repeat, job.progress)
        if not recording.gates.keys() <= task.manifest.gates.keys():
            recording.files[MANIFEST] = manifest_with_gates(loaded.fields, recording.gates)
    write_into(job.root, recording.files)
    return read_back(job, recording, runner)
