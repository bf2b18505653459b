"""What the gates and the runs of one task's import share."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from blake3 import blake3

from bundlekit._findings.codes import CODES
from bundlekit._findings.codes.evidence import EVIDENCE_UNBOUND
from bundlekit._findings.codes.task import LAYOUT_INVALID
from bundlekit._findings.codes.trials import TRIALS_INCOMPLETE
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._harbor.importing.matching import identity, ran_on
from bundlekit._harbor.importing.outputs import Draft, add_grading
from bundlekit._harbor.importing.remarks import Remark, Remarks
from bundlekit._harbor.importing.staging import Stage
from bundlekit._task.evidence.run_record import (
    BOUND_FILES,
    RUN_RECORD,
    Repeat,
    RunRecord,
    input_digests,
    require_version,
)
from bundlekit._task.evidence.salting import Unsalter
from bundlekit._task.harbor.env import DOCKERFILE, TASK_TOML, read_document
from bundlekit._task.harbor.host_paths import Scrubber
from bundlekit._task.harbor.job import JobTrial
from bundlekit._task.task import ENV, Task
from bundlekit._task.trials.record import TRIAL_FORMAT, TRIAL_RECORD, TrialRecord
from bundlekit._util.caching import cached_property
from bundlekit._util.json_files import encode_struct
from bundlekit._util.progress import Progress

_RUN_AGAIN = "To bind it, run it again with a Harbor that writes lock.json, on env/ as it is."


@dataclass
class Importer:
    task: Task
    fields: dict[str, Any]
    """The manifest, as it will be."""
    stage: Stage
    progress: Progress | None
    remarks: Remarks = field(default_factory=Remarks)
    folders: list[str] = field(default_factory=list)
    """Where the job's trials are, once the import is done."""

    def draft(self, trial: JobTrial) -> Draft:
        """With its grading. Raises a Refusal."""
        if self.progress:
            self.progress(f"Importing {trial.record.name[:60]}", 0, None)
        draft = Draft(trial, self.task.limits, Scrubber(trial.host_places, self._own_text))
        if trial.fault:
            draft.remarks.append(Remark(LAYOUT_INVALID, trial.fault, "Copy the job again, then import it again."))
        elif not trial.record.finished:
            hint = "If the job is still running, import it again when it has ended."
            draft.remarks.append(Remark(TRIALS_INCOMPLETE, "It has no result, as when a job is stopped", hint))
        if not self.is_bound(trial):
            draft.remarks.append(Remark(EVIDENCE_UNBOUND, _why_unbound(trial), _RUN_AGAIN))
        add_grading(draft)
        return draft

    def refuse(self, trial: JobTrial, refusal: Refusal) -> None:
        found = refusal.finding
        remark = Remark(CODES[found.code], f"It is not imported. {found.message.rstrip('.')}", found.hint, "error")
        self.remarks.add(trial.record.name, "", remark)

    def is_bound(self, trial: JobTrial) -> bool:
        return ran_on(trial, identity(self.task)) and not trial.departure

    def run_record(self, draft: Draft, rewards: list[str | None], *, agent_run: bool) -> RunRecord:
        names = (name for name in BOUND_FILES if name in draft.files)
        return RunRecord(
            format="bundlekit.run/1",
            ran_on="container",
            inputs=self._inputs[agent_run],
            files={name: f"blake3:{blake3(draft.files[name]).hexdigest()}" for name in names},
            reward=self.task.manifest.reward,
            repeats=[Repeat(reward) for reward in rewards],
        )

    def holds(self, folder: str, files: dict[str, bytes]) -> bool:
        """Whether the task's `folder` has these files already. Signing may have salted its run.json."""
        for name, content in files.items():
            path = self.stage.root / folder / name
            if name == RUN_RECORD and (record := self.record_in(folder)):
                if record != msgspec.json.decode(content, type=RunRecord):
                    return False
            elif not (path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content):
                return False
        return True

    def record_in(self, folder: str) -> RunRecord | None:
        with suppress(FileNotFoundError, ValueError):
            record = msgspec.json.decode((self.stage.root / folder / RUN_RECORD).read_bytes(), type=RunRecord)
            plain = Unsalter(self.task.snapshot).plain
            return msgspec.structs.replace(record, inputs=plain(record.inputs), files=plain(record.files, f"{folder}/"))
        return None

    @cached_property
    def _inputs(self) -> dict[bool, dict[str, str]]:
        return {agent_run: input_digests(self.task.snapshot, agent_run=agent_run) for agent_run in (False, True)}

    @cached_property
    def _own_text(self) -> bytes:
        paths = (TASK_TOML, DOCKERFILE, f"{ENV}/instruction.md")
        return b"\n".join(read_document(self.task, path) or b"" for path in paths)


def with_records(draft: Draft, trial: TrialRecord, run: RunRecord | None) -> dict[str, bytes]:
    records = {TRIAL_RECORD: draft.scrub(encode_struct(trial))} | ({RUN_RECORD: encode_struct(run)} if run else {})
    return draft.files | records


def imported_from(folder: Path) -> TrialRecord | None:
    """None for a folder that `import` did not write."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        fields = msgspec.json.decode((folder / TRIAL_RECORD).read_bytes().decode("utf-8-sig"))
        try:
            require_version(fields, TRIAL_FORMAT, TRIAL_RECORD)
        except Refusal as newer:  # Taken for a stranger's folder, its trial would be imported twice.
            raise UsageError(f"{folder / TRIAL_RECORD}: {newer.finding.message} {newer.finding.hint}") from None
        return msgspec.convert(fields, TrialRecord)
    return None


def _why_unbound(trial: JobTrial) -> str:
    if trial.departure:
        return f"{trial.departure}, so it is not bound to these bytes"
    differs = ", and its older checksum, which stray files change too, is another" * bool(trial.checksum)
    return f"The job has no digest of its task{differs}, so only a name ties it to these bytes"
