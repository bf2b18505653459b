"""The `binding` check: the evidence was recorded from the bytes that the bundle has now."""

from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec

from bundlekit._audit.check import (
    Caveat,
    CheckResult,
    ContentCheck,
    absent_link_targets,
)
from bundlekit._audit.rewards import gate_kinds
from bundlekit._findings.content_codes import EVIDENCE_FLAKY, EVIDENCE_STALE, EVIDENCE_UNBOUND, LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.envelope import parse_strictly
from bundlekit._integrity.listing import WITHHELD_FOLDER, link_targets
from bundlekit._integrity.parts import parts_touching
from bundlekit._integrity.snapshot import Escape
from bundlekit._task.grading import Grade, grade, same_reward, trial_folders
from bundlekit._task.manifest import typed
from bundlekit._task.run_record import (
    RUN_FORMAT,
    RUN_RECORD,
    RunRecord,
    Unsalter,
    digest_of,
    file_digests,
    input_digests,
    is_input,
    is_salted,
    require_version,
)
from bundlekit._task.task import ENV, EVIDENCE, TRAJECTORIES, Task, once_per_task
from bundlekit._util.limits import enforce
from bundlekit._util.units import counted, first_few

_RECORD_AGAIN = "Do not edit run.json: `bundlekit record` writes it."
_NAMED = 4


@dataclass(frozen=True)
class Binding:
    record: RunRecord | None = None
    bound: bool = False
    findings: list[Finding] = field(default_factory=list)


def check_binding(task: Task) -> CheckResult:
    gates = list(gate_bindings(task).values())
    folders = trial_folders(task)
    trials = [_binding(task, folder, None) for folder in folders if task.snapshot.exists(f"{folder}/{RUN_RECORD}")]
    findings = [finding for binding in gates + trials for finding in binding.findings]
    bound_gates, bound_trials = sum(each.bound for each in gates), sum(each.bound for each in trials)
    if not bound_gates + bound_trials:
        detail = "no run.json ties the evidence to these bytes: `bundlekit record` writes one for each gate"
        is_unbound = findings if task.snapshot.absent else gates or folders
        return CheckResult(findings, detail, skipped=True, caveats=[Caveat("evidence unbound")] if is_unbound else [])
    detail = f"{bound_gates:,} of {counted(len(gates), 'gate')} bound to these bytes"
    if folders:
        detail += f", and {bound_trials:,} of {counted(len(folders), 'trajectory', 'trajectories')}"
    if all(each.bound for each in gates + trials):
        return CheckResult(findings, detail)
    return CheckResult(findings, detail, caveats=[Caveat("evidence partly unbound")])


@once_per_task
def gate_bindings(task: Task) -> dict[str, Binding]:
    """By folder. One run cannot be evidence of two kinds, and nothing says which folder has the copy."""
    kinds = gate_kinds(task)
    bindings = {folder: _binding(task, folder, kind) for folder, kind in kinds.items()}
    twins = defaultdict(list)
    for folder, binding in bindings.items():
        if (binding.bound or not binding.findings) and (record := binding.record):
            # A silent grader leaves equal logs for runs that differ, so the reward is part of what is compared.
            twins[frozenset(record.files.items()), record.repeats[0], kinds[folder] == "cold-cache"].append(folder)
    for folders in twins.values():
        for folder in folders if len({kinds[each] for each in folders}) > 1 else ():
            other = next(each for each in folders if kinds[each] != kinds[folder])
            message = f"It records the same run as {other}, a gate of another kind, so one of them is a copy."
            copied = EVIDENCE_UNBOUND.at(f"{folder}/{RUN_RECORD}", message)
            bindings[folder] = replace(bindings[folder], bound=False, findings=[*bindings[folder].findings, copied])
    return bindings


def _bound_bytes_are_unchanged(task: Task, folder: str, record: RunRecord) -> Iterator[Finding]:
    bound = [*record.inputs.items(), *((f"{folder}/{name}", digest) for name, digest in record.files.items())]
    differing = [(path, digest) for path, digest in bound if digest_of(task.snapshot, path) != digest]
    known = [(path, digest) for path, digest in differing if not parts_touching(path, task.snapshot.absent)]
    changed = [path for path, digest in known if not is_salted(digest) or _unsalter(task).salts_of(digest)]
    if lost := [path for path, _ in known if path not in changed]:
        message = f"It binds {_some(lost)} with the salt of a withheld part, and that salt is gone."
        hint = f"Restore the folder {WITHHELD_FOLDER}, or run `bundlekit record`."
        yield EVIDENCE_UNBOUND.at(f"{folder}/{RUN_RECORD}", message, hint)
    if record.reward != task.manifest.reward:
        changed.append("the manifest's `reward`")
    if changed:
        message = f"Changed or gone since this run was recorded: {_some(changed)}."
        yield EVIDENCE_STALE.at(f"{folder}/{RUN_RECORD}", message)


def _recorded_reward_is_the_one_shipped(run: Grade, record: RunRecord, path: str) -> Iterator[Finding]:
    recorded = record.repeats[0].reward
    if not run.unreadable and not same_reward(recorded, run.printed):
        message = f"The run's reward was {_text(recorded)}, but the folder now has {_text(run.printed)}."
        yield EVIDENCE_STALE.at(path, message)


def _record_binds_everything(task: Task, folder: str, kind: str | None, record: RunRecord) -> Iterator[Finding]:
    path = f"{folder}/{RUN_RECORD}"
    omitted = [name for name in _needed_inputs(task, kind is None) if not _is_within(name, record.inputs)]
    withheld = ("/".join(part.split("/")[:2]) for part in task.snapshot.absent if part.startswith(f"{ENV}/"))
    omitted += [
        name
        for name in withheld
        if is_input(name, kind is None) and name not in omitted and not parts_touching(name, record.inputs)
    ]
    omitted += [name for name in file_digests(task.snapshot, folder) if name not in record.files]
    if omitted:
        yield EVIDENCE_UNBOUND.at(
            path, f"It does not bind {_some(omitted)}: added since, or the record of another run."
        )
    if kind == "cold-cache" and not record.cold_cache:
        yield EVIDENCE_UNBOUND.at(path, "It records a run whose caches were not emptied, so not this gate's run.")


def _repeats_agree(record: RunRecord, path: str) -> Iterator[Finding]:
    rewards = list(dict.fromkeys(repeat.reward for repeat in record.repeats))
    # The longest, since two rewards that differ can round to one shorter text.
    finest = max(rewards, key=lambda text: len(text or ""))
    if len(rewards) > 1 and not all(same_reward(finest, reward) for reward in rewards):
        scores = _some([_text(reward) for reward in rewards])
        yield EVIDENCE_FLAKY.at(path, f"{len(record.repeats):,} runs of one submission scored differently: {scores}.")
    if len({repeat.start for repeat in record.repeats} - {None}) > 1:
        yield EVIDENCE_FLAKY.at(path, "The repeats did not all start from the same bytes.")


def _binding(task: Task, folder: str, kind: str | None) -> Binding:
    path = f"{folder}/{RUN_RECORD}"
    if not task.snapshot.exists(path):
        message = "It has no run.json, so it may come from another repo, solution or grader."
        return Binding(findings=[EVIDENCE_UNBOUND.at(folder, message)])
    try:
        record = _read_record(task, path)
    except Refusal as refusal:
        return Binding(findings=[refusal.finding])
    if task.snapshot.salts:
        inputs, files = _unsalter(task).plain(record.inputs), _unsalter(task).plain(record.files, f"{folder}/")
        record = msgspec.structs.replace(record, inputs=inputs, files=files)
    faults = [
        *_bound_bytes_are_unchanged(task, folder, record),
        *_recorded_reward_is_the_one_shipped(grade(task, folder), record, path),
        *_record_binds_everything(task, folder, kind, record),
    ]
    is_whole = not any(parts_touching(name, task.snapshot.absent) for name in record.inputs)
    return Binding(record, is_whole and not faults, [*faults, *_repeats_agree(record, path)])


def _read_record(task: Task, path: str) -> RunRecord:
    if not task.snapshot.is_file(path):
        raise Refusal(LAYOUT_INVALID.at(path, "It is a link or a folder, where a file belongs.", _RECORD_AGAIN))
    enforce(task.limits, "max_document_size", task.snapshot.entries[path].size, path)
    try:
        fields = parse_strictly(task.snapshot.read(path), task.limits, path)
        require_version(fields, RUN_FORMAT, path)
        return typed(fields, RunRecord, path)
    except ValueError as error:
        raise Refusal(LAYOUT_INVALID.at(path, f"{error}.", _RECORD_AGAIN)) from None


@once_per_task
def _unsalter(task: Task) -> Unsalter:
    return Unsalter(task.snapshot)


@once_per_task
def _needed_inputs(task: Task, agent_run: bool) -> list[str]:
    """The parts of env/, and what their links lead to: a link's own digest covers only the name of its target."""
    parts = input_digests(task.snapshot, agent_run=agent_run)
    linked = []
    for link in link_targets(task.snapshot.entries):
        with suppress(Escape):
            if _is_within(link, parts) and (target := task.links.resolve(link)) and not _is_within(target, parts):
                linked.append(target)
    return [*parts, *(target for target in dict.fromkeys(linked) if digest_of(task.snapshot, target))]


def _is_within(path: str, parts: Container[str]) -> bool:
    names = path.split("/")
    return any("/".join(names[:depth]) in parts for depth in range(1, len(names) + 1))


def _text(reward: str | None) -> str:
    return "none" if reward is None else reward[:40]


def _some(names: list[str]) -> str:
    return first_few(names, _NAMED, 200)


CHECK = ContentCheck(
    "binding",
    check_binding,
    codes=[EVIDENCE_STALE, EVIDENCE_UNBOUND, EVIDENCE_FLAKY],
    needs=[ENV, EVIDENCE, TRAJECTORIES, absent_link_targets],
    quotes=True,
    runs_without_parts=True,
)
