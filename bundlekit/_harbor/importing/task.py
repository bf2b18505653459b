"""Importing the trials that belong to one task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bundlekit._audit.evidence.binding import check_binding
from bundlekit._audit.evidence.gates import check_gates
from bundlekit._audit.evidence.rewards import check_rewards
from bundlekit._audit.trials.check import check_trials
from bundlekit._bundle.load import Loaded, load
from bundlekit._bundle.received import Source
from bundlekit._findings.codes.envelope import TREE_WITHHELD
from bundlekit._findings.codes.evidence import EVIDENCE_STALE
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, encodable
from bundlekit._gates.editable import UNPACK_FIRST, part_outside, require_task
from bundlekit._harbor.importing.gates import import_gate
from bundlekit._harbor.importing.importer import Importer
from bundlekit._harbor.importing.matching import identity, ran_on
from bundlekit._harbor.importing.remarks import Remark
from bundlekit._harbor.importing.runs import import_runs
from bundlekit._harbor.importing.staging import staging
from bundlekit._report.report import Check, Report, conclude, judged
from bundlekit._report.sections.derived import Derived
from bundlekit._task import generated
from bundlekit._task.harbor.job import JobTrial
from bundlekit._task.task import EVIDENCE, TRAJECTORIES, Task
from bundlekit._task.task_manifest import FIXED_GATES, parse_task_manifest
from bundlekit._util.atomic import write_files
from bundlekit._util.json_files import encode_fields
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted

_WRITTEN_TO = (EVIDENCE, TRAJECTORIES)
_OTHER_BYTES = Remark(
    EVIDENCE_STALE,
    "It is not imported, since Harbor's digest says that it ran on other bytes than env/ has now",
    "Run it again, or undo the change to env/. Line endings count, and so do files that the manifest excludes.",
    "error",
)


@dataclass(frozen=True)
class Target:
    root: Path
    parts: Sequence[Source]
    limits: Limits
    in_pack: bool = False

    @contextmanager
    def loading(self, progress: Progress | None = None) -> Iterator[tuple[Loaded, Task]]:
        """Raises a Refusal, or IsPack."""
        with load(self.root, self.limits, progress, parts=self.parts, in_pack=self.in_pack) as loaded:
            self._require_usable(loaded)
            yield loaded, Task(loaded.snapshot, parse_task_manifest(loaded.fields), self.limits)

    def _require_usable(self, loaded: Loaded) -> None:
        require_task(loaded, _WRITTEN_TO, "trials")
        if absent := loaded.snapshot.absent:
            raise Refusal(TREE_WITHHELD.at(absent[0], "This part is withheld, so nothing was imported."))
        if folder := part_outside(loaded, self.root, _WRITTEN_TO):
            raise UsageError(f"{folder} is in a withheld part outside this folder. {UNPACK_FIRST}")


Choice = tuple[list[JobTrial], JobTrial | None]
"""A task's trials, and the one of them that is gold."""


def import_task(target: Target, choose: Callable[[Task], Choice], progress: Progress | None) -> Report:
    """Raises a Refusal, or IsPack, before anything is written."""
    with staging(target.root) as stage, ExitStack() as reading:
        loaded, task = reading.enter_context(target.loading(progress))
        trials, gold = choose(task)
        importer = Importer(task, dict(loaded.fields), stage, progress)
        bound = _stage_all(importer, trials, gold)
        if importer.fields != loaded.fields:
            stage.manifest(encode_fields(importer.fields))
        if written := stage.commit():
            reading.close()
            loaded, task = reading.enter_context(target.loading(progress))
        checks, findings, derived = _read_back(task, importer.folders)
        written += _refresh_qc_report(target.root, task, derived) if written else []
    own = importer.remarks.findings()
    detail = f"{counted(len(trials), 'trial')} of this task, {bound:,} known to have run on these bytes"
    checks = [judged("import", own, detail), *checks, Check("content", "skipped", "`bundlekit lint` checks the rest")]
    caveat = ", ".join(["nothing new"] * (not written) + ["evidence unbound"] * (bound < len(trials)))
    info = msgspec.structs.replace(loaded.info, id=None)
    paths = [encodable(str(target.root / path)) for path in written]
    return conclude("import", info, checks, own + findings, caveat=caveat, derived=derived, written=paths)


def _stage_all(importer: Importer, trials: list[JobTrial], gold: JobTrial | None) -> int:
    """Returns how many are bound."""
    accepted = []
    for trial in trials:
        if trial.digest and not ran_on(trial, identity(importer.task)):
            importer.remarks.add(trial.record.name, "", _OTHER_BYTES)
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
        runs = check_trials(task).derived.runs
    return checks, findings, msgspec.structs.replace(outcomes["gates"].derived, runs=runs)


def _is_within(path: str, folders: set[str]) -> bool:
    return path in folders or path.rpartition("/")[0] in folders


def _refresh_qc_report(root: Path, task: Task, derived: Derived) -> list[str]:
    """Tables that `record` generated would otherwise be those of other trials."""
    name = generated.QC_REPORT
    if task.snapshot.is_file(name) and generated.BEGIN.encode() in (old := task.snapshot.read(name)):
        with suppress(Refusal):
            if (new := generated.with_section(name, old, generated.tables(task, derived))) != old:
                write_files({root / name: new})
                return [name]
    return []
