"""Gate evidence from the runs of Harbor's oracle and nop agents."""

from bundlekit._audit.evidence.binding import gate_bindings
from bundlekit._audit.evidence.gates import gate_scores_as_declared
from bundlekit._findings.codes.evidence import EVIDENCE_FLAKY, GATE_NOT_EVIDENCED
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import has_error
from bundlekit._gates.gate import OUTPUTS
from bundlekit._harbor.importing.importer import Importer, imported_from, with_records
from bundlekit._harbor.importing.outputs import Draft
from bundlekit._harbor.importing.remarks import Remark
from bundlekit._harbor.importing.staging import carry_over, write_folder
from bundlekit._task.evidence.grading import grade, number, same_reward
from bundlekit._task.evidence.run_record import LOG, RUN_RECORD
from bundlekit._task.harbor.job import JobTrial
from bundlekit._task.task import EVIDENCE
from bundlekit._task.trials.record import TRIAL_RECORD

_FLAKY = "Make the setup and the tests deterministic, then run the job again."


def import_gate(importer: Importer, kind: str, trials: list[JobTrial]) -> None:
    """Several runs are repeats. The one that ships is the worst, so that none is hidden by a better one."""
    name = next((name for name, declared in importer.task.manifest.gates.items() if declared == kind), kind)
    folder = f"{EVIDENCE}/{name}"
    drafts = sorted(_graded(importer, trials, folder), key=lambda draft: _merit(draft, kind))
    if not drafts:
        return
    shipped = drafts[0]
    rewards = [draft.reward for draft in drafts if importer.is_bound(draft.trial)]
    record = importer.run_record(shipped, rewards, agent_run=False) if importer.is_bound(shipped.trial) else None
    files = with_records(shipped, shipped.trial.record, record)
    is_there = importer.holds(folder, files)
    is_kept = not is_there and _is_kept(importer, folder, kind, drafts)
    if is_kept:
        message = "The gate has evidence of another run, which stays"
        remark = Remark(GATE_NOT_EVIDENCED, message, "To take the job's in its place, delete the folder.", "note")
        importer.remarks.add(shipped.trial.record.name, folder, remark)
    else:
        importer.fields["gates"] = importer.fields.get("gates", {}) | {name: kind}
        importer.folders.append(folder)
        importer.remarks.add(shipped.trial.record.name, folder, *shipped.remarks)
    if not (is_there or is_kept):
        _replace(importer, folder, files)
    # Repeats in a run.json are compared by the checks themselves.
    standing = grade(importer.task, folder).printed if is_kept else shipped.reward
    for draft in drafts if is_kept or len(rewards) < len(drafts) else ():
        if not same_reward(draft.reward, standing):
            message = f"It scored {draft.reward or 'nothing'}, where the gate's evidence has {standing or 'nothing'}"
            importer.remarks.add(draft.trial.record.name, folder, Remark(EVIDENCE_FLAKY, message, _FLAKY, "error"))


def _graded(importer: Importer, trials: list[JobTrial], folder: str) -> list[Draft]:
    """A run that never reached its grader says nothing about it."""
    drafts = []
    for trial in trials:
        try:
            draft = importer.draft(trial)
        except Refusal as refusal:
            importer.refuse(trial, refusal)
            continue
        if LOG in draft.files and (draft.reward or trial.record.finished):
            drafts.append(draft)
        else:
            cause = f" ({trial.record.exception[:100]})" if trial.record.exception else ""
            message = f"It has no whole log of the grader that gives its reward{cause}, so it is no evidence"
            remark = Remark(GATE_NOT_EVIDENCED, message, "Run it again, or use `bundlekit record`.")
            importer.remarks.add(trial.record.name, folder, remark)
    return drafts


def _merit(draft: Draft, kind: str) -> float:
    if (reward := number(draft.reward or "")) is None:
        return -float("inf")
    return float(reward if kind == "oracle" else -reward)


def _is_kept(importer: Importer, folder: str, kind: str, drafts: list[Draft]) -> bool:
    """Evidence gives way only where it is out of date, or to evidence that shows more."""
    task = importer.task
    binding = gate_bindings(task).get(folder)
    if binding is None or (has_error(binding.findings) and not binding.bound) or grade(task, folder).reward is None:
        return False
    source = imported_from(importer.stage.root / folder)
    if source and any(source.is_of_same_trial(draft.trial.record) for draft in drafts):
        return bool(binding.record and len(binding.record.repeats) > len(drafts))
    if not importer.is_bound(drafts[0].trial):
        return True
    # A failure on the host may be for want of a tool that the container has.
    failed_on_host = source is None and has_error(list(gate_scores_as_declared(task, folder, kind)))
    return binding.bound and not failed_on_host


def _replace(importer: Importer, folder: str, files: dict[str, bytes]) -> None:
    old, new = importer.stage.root / folder, importer.stage.folder(folder)
    for path in old.glob("*"):
        if path.name not in (*OUTPUTS, RUN_RECORD, TRIAL_RECORD) and not path.name.startswith("verifier-run."):
            carry_over(path, new / path.name)
    write_folder(new, files)
