"""Import agents' trials: one run for each agent and model, the gold trial, and their traces and statistics."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from bundlekit._audit.trial_outlines import same_model
from bundlekit._findings.content_codes import TRIALS_INCOMPLETE, TRIALS_SAW_SOLUTION
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import encodable
from bundlekit._harbor.import_staging import link_or_copy, write_folder
from bundlekit._harbor.import_trial import CONTINUATION_KEY, Remark, TrialFiles, add_recordings, add_trajectories
from bundlekit._harbor.importer import Importer, imported_from, with_records
from bundlekit._harbor.init_files import as_id
from bundlekit._integrity.listing import MANIFEST
from bundlekit._task.atif import AtifNormalizer, Json, file_name, parse_leniently
from bundlekit._task.exclusions import is_trajectory, shows_solution
from bundlekit._task.grading import REWARD_TEXT, number
from bundlekit._task.harbor_job import TRIAL_RECORD, UNKNOWN_MODEL, UNNAMED_TASK, JobTrial, TrialRecord
from bundlekit._task.task import GOLD, TRAJECTORIES, Task
from bundlekit._task.traces import (
    COVERED,
    JSONL,
    LABELS,
    MOST_UNFOLDED,
    PARQUET,
    Chat,
    messages_of,
    turns_covered,
    write_traces,
)
from bundlekit._task.trial_files import STATS, TRAJECTORY, encode_stats
from bundlekit._util.files import encode_struct

_SUMMARIES = (JSONL, PARQUET, STATS)
_MAIN = "main"
_SAW_SOLUTION = Remark(
    TRIALS_SAW_SOLUTION,
    "The agent was shown the solution, so the trial is left out of the mean and of exports",
    TRIALS_SAW_SOLUTION.hint,
)


@dataclass(eq=False)
class _ImportedTrial:
    """A trial whose files are in `source`. `home` is the folder that it had before this import."""

    record: TrialRecord
    source: Path
    home: str = ""
    is_changed: bool = False
    remarks: list[Remark] | None = None
    """None for a trial of an earlier import that this job does not have."""

    def is_from(self, draft: TrialFiles) -> bool:
        if not self.record.is_of_same_trial(draft.trial.record):
            return False
        path, new = self.source / TRAJECTORY, draft.files.get(TRAJECTORY)
        return not (self.record.is_anonymous and new and path.is_file()) or path.read_bytes() == new


@dataclass(eq=False)
class _AgentRun:
    """`name` is empty until a new run has one."""

    name: str
    agent: str
    model: str
    trials: dict[str, _ImportedTrial] = field(default_factory=dict)
    lost_a_trial: bool = False

    def add(self, member: _ImportedTrial) -> None:
        numbers = (int(found[1]) for name in self.trials if (found := re.fullmatch(r"trial-([0-9]{1,9})", name)))
        self.trials[f"trial-{max(numbers, default=0) + 1}"] = member


def import_runs(importer: Importer, trials: list[JobTrial], gold: JobTrial | None) -> None:
    trajectories = _Trajectories(importer)
    members = {trial.folder: member for trial in trials if (member := trajectories.take(trial))}
    trajectories.place_new_trials()
    if gold and gold.folder in members:
        trajectories.make_gold(members[gold.folder])
    trajectories.write()


class _Trajectories:
    """The task's trajectories/ folder. A run with any trial that `import` did not write is left alone."""

    def __init__(self, importer: Importer) -> None:
        self._importer, self._root = importer, importer.stage.root
        self._known: dict[str, list[_ImportedTrial]] = defaultdict(list)
        self._unplaced: list[_ImportedTrial] = []
        self._aliases: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._serial = count()
        self._gold = self._member(GOLD)
        self._runs: list[_AgentRun] = []
        for name, run in importer.task.manifest.runs.items():
            members = {path: self._member(path) for path in importer.task.trial_folders(name)}
            trials = {path.rpartition("/")[2]: member for path, member in members.items() if member}
            if trials and len(trials) == len(members):
                self._runs.append(_AgentRun(name, next(iter(trials.values())).record.agent, run.model, trials))

    def _member(self, folder: str) -> _ImportedTrial | None:
        if (record := imported_from(self._root / folder)) is None:
            return None
        self._known[record.name].append(member := _ImportedTrial(record, self._root / folder, folder))
        return member

    def take(self, trial: JobTrial) -> _ImportedTrial | None:
        importer = self._importer
        try:
            draft = importer.draft(trial)
            add_recordings(draft)
            model = add_trajectories(draft)
        except Refusal as refusal:
            importer.refuse(trial, refusal)
            return None
        member = next((each for each in self._known[trial.record.name] if each.is_from(draft)), None)
        if member and (member.remarks is not None or member.record.finished > trial.record.finished):
            return member
        if model:
            self._aliases[trial.record.agent, trial.record.model][model] += 1
        record = replace(trial.record, model=encodable(model or (member.record if member else trial.record).model))
        trajectories = (file for file in draft.files.items() if is_trajectory(file[0]))
        record = replace(record, saw_solution=shows_solution(importer.task, trajectories))
        bound = importer.run_record(draft, [draft.reward], agent_run=True) if importer.is_bound(trial) else None
        files = with_records(draft, record, bound)
        if member is None:
            self._known[record.name].append(member := _ImportedTrial(record, Path()))
            self._unplaced.append(member)
        if not (member.home and importer.holds(member.home, files)):
            self._renew(member, record, files)
        member.remarks = [*draft.remarks, *_missing_parts(draft)]
        if record.saw_solution:
            member.remarks.append(_SAW_SOLUTION)
        return member

    def _renew(self, member: _ImportedTrial, record: TrialRecord, files: dict[str, bytes]) -> None:
        source = self._importer.stage.scratch / str(next(self._serial))
        write_folder(source, files)
        for path in member.source.iterdir() if member.home else ():
            # What the vendor has added stays.
            if not (
                re.match(r"(trajectory|reward|run|traces|verifier-run)\.", path.name) or (source / path.name).exists()
            ):
                link_or_copy(path, source / path.name)
        run = self._run_of(member)
        if run and not same_model(run.model, record.model):
            self._remove_from_run(member)
            self._unplaced.append(member)
        member.record, member.source, member.is_changed = record, source, True

    def place_new_trials(self) -> None:
        for member in self._unplaced:
            aliases = self._aliases[member.record.agent, member.record.model]
            if aliases and not (member.source / TRAJECTORY).exists():
                # A trial that failed early belongs with those that were asked of the same model.
                member.record = replace(member.record, model=encodable(aliases.most_common(1)[0][0]))
                write_folder(member.source, {TRIAL_RECORD: encode_struct(member.record)})
            self._add_to_run(member)

    def make_gold(self, member: _ImportedTrial) -> None:
        if member.record.saw_solution or member.record.is_void:
            code = TRIALS_SAW_SOLUTION if member.record.saw_solution else TRIALS_INCOMPLETE
            remark = Remark(code, "An excluded trial cannot be gold", "Name another trial with --gold.", "error")
            self._importer.remarks.add(member.record.name, "", remark)
            return
        if member is self._gold:
            return
        if self._gold is None and self._importer.task.snapshot.files(GOLD):
            raise UsageError(f"{self._root / GOLD} was not imported, and is never overwritten. Move it away first.")
        if not (member.source / TRAJECTORY).exists():
            raise UsageError(f"{member.record.name} has no trajectory, so it cannot be gold. Name another trial.")
        if not self._run_of(member):
            raise UsageError(f"{self._root / member.home} is in a run that is not all imported. Move it out first.")
        self._remove_from_run(member, renumber=not member.home)
        if self._gold:
            self._gold.is_changed = True
            self._add_to_run(self._gold)
        self._gold, member.is_changed = member, True

    def _run_of(self, member: _ImportedTrial) -> _AgentRun | None:
        return next((run for run in self._runs if member in run.trials.values()), None)

    def _add_to_run(self, member: _ImportedTrial) -> None:
        agent, model = member.record.agent, member.record.model
        run = next((run for run in self._runs if (run.agent, run.model) == (agent, model)), None)
        if run is None:
            self._runs.append(run := _AgentRun("", agent, model))
        run.add(member)

    def _remove_from_run(self, member: _ImportedTrial, *, renumber: bool = False) -> None:
        if run := self._run_of(member):
            new_trials = [each for each in run.trials.values() if renumber and not each.home and each is not member]
            run.trials = {name: each for name, each in run.trials.items() if each not in (member, *new_trials)}
            run.lost_a_trial |= bool(member.home)
            for each in new_trials:
                run.add(each)

    def write(self) -> None:
        rows: dict[str, int] = {}
        for run in self._runs:
            if (
                run.lost_a_trial
                or any(each.is_changed for each in run.trials.values())
                or self._has_stale_summaries(run)
            ):
                self._write_run(run, rows)
            for name, member in run.trials.items():
                self._remark(member, f"{TRAJECTORIES}/{run.name}/{name}")
        gold, staged = self._gold, None
        if gold and (gold.is_changed or not all((gold.source / name).exists() for name in (JSONL, PARQUET))):
            self._copy(gold.source, staged := self._importer.stage.folder(GOLD))
            rows[GOLD] = _write_summaries(staged, {"gold": staged}, None, self._importer.task.manifest.id)
        if gold:
            self._remark(gold, GOLD)
        if rows:
            _recount_claims(self._importer, rows, staged)

    def _has_stale_summaries(self, run: _AgentRun) -> bool:
        """True if, for example, the vendor has deleted a trial."""
        if not run.name:
            return False
        lacks = not all((self._root / TRAJECTORIES / run.name / name).exists() for name in _SUMMARIES)
        return lacks or self._importer.task.manifest.runs[run.name].trials != len(run.trials)

    def _remark(self, member: _ImportedTrial, folder: str) -> None:
        if member.remarks is not None:
            self._importer.folders.append(folder)
            self._importer.remarks.add(member.record.name, folder, *member.remarks)

    def _write_run(self, run: _AgentRun, rows: dict[str, int]) -> None:
        stage, old = self._importer.stage, run.name
        run.name = self._name(run) if run.trials else ""
        _declare(self._importer, old, run)
        if old and old != run.name:
            stage.folder(f"{TRAJECTORIES}/{old}")
            rows[f"{TRAJECTORIES}/{old}"] = 0
        if run.trials:
            folder = stage.folder(f"{TRAJECTORIES}/{run.name}")
            for path in (self._root / TRAJECTORIES / old).iterdir() if old else ():
                if not path.is_dir() and path.name not in _SUMMARIES:
                    link_or_copy(path, folder / path.name)
            for name, member in run.trials.items():
                self._copy(member.source, folder / name)
            trials = {name: folder / name for name in run.trials}
            task_id = self._importer.task.manifest.id
            rows[f"{TRAJECTORIES}/{run.name}"] = _write_summaries(folder, trials, run.model, task_id)

    @staticmethod
    def _copy(source: Path, target: Path) -> None:
        link_or_copy(source, target)
        for name in (JSONL, PARQUET):
            (target / name).unlink(missing_ok=True)

    def _name(self, run: _AgentRun) -> str:
        """pass-at-N-MODEL, where N follows the number of trials. A name that the vendor chose or relies on stays."""
        manifest, declared = self._importer.task.manifest, self._importer.fields.get("runs", {})
        there = {path.name.lower() for path in (self._root / TRAJECTORIES).glob("*")}
        taken = there | {name.lower() for name in (*declared, *manifest.runs)}
        prefix = f"pass-at-{len(run.trials)}-"
        if run.name:
            old = f"pass-at-{manifest.runs[run.name].trials}-"
            is_withheld = any(
                f"{each}/".startswith(f"{TRAJECTORIES}/{run.name}/") for each in manifest.withheld_folders()
            )
            name = prefix + run.name.removeprefix(old)
            return name if run.name.startswith(old) and not is_withheld and name.lower() not in taken else run.name
        used = {each.name for each in self._runs}
        for name, planned in manifest.runs.items():
            is_empty = not any((self._root / TRAJECTORIES / name).glob("*/"))
            if is_empty and name not in used and same_model(planned.model, run.model):
                return name
        agent = as_id(run.agent)[:60]
        model = agent if run.model == UNKNOWN_MODEL else as_id(run.model.rpartition("/")[2])[:100]
        suffixes = chain(["", f"-{agent}"], (f"-{agent}-{number}" for number in count(2)))
        names = (f"{prefix}{model}{suffix}" for suffix in suffixes)
        return next(name for name in names if name.lower() not in taken)


def _declare(importer: Importer, old: str, run: _AgentRun) -> None:
    fields = importer.fields
    runs = {(run.name if name == old else name): entry for name, entry in fields.get("runs", {}).items()}
    runs[run.name] = runs.get(run.name, {}) | {"model": run.model, "trials": len(run.trials)}
    fields["runs"] = {name: entry for name, entry in runs.items() if name}
    if old in (calibrated := (fields.get("calibration") or {}).get("runs", ())):
        names = [run.name if name == old else name for name in calibrated if name != old or run.name]
        if not names:
            raise UsageError(f"That would take the last trial from {old}, which `calibration` in {MANIFEST} rests on.")
        fields["calibration"] = fields["calibration"] | {"runs": names}


def _missing_parts(draft: TrialFiles) -> list[Remark]:
    exception = draft.trial.record.exception
    cause = f" ({exception[:100]})" if exception else ""
    hint = "It is imported as it is. Run it again if the buyer counts on it."
    lacks = []
    if draft.reward is None:
        lacks.append(f"It has no reward{cause}, and is left out of the mean")
    elif draft.trial.record.is_void:
        lacks.append(f"Harbor does not count its reward{cause}, so it is left out of the mean")
    if TRAJECTORY not in draft.files:
        lacks.append("It has no trajectory")
    return [Remark(TRIALS_INCOMPLETE, lack, hint) for lack in lacks]


def _write_summaries(folder: Path, trials: dict[str, Path], model: str | None, task_id: str) -> int:
    """Returns the number of rows. Gold has no `model` of a run, and gets no stats.json."""
    records = {name: record for name, path in trials.items() if (record := imported_from(path))}
    excluded = {name for name, record in records.items() if record.is_void or record.saw_solution}
    rewards = {name: None if name in excluded else _reward(path) for name, path in trials.items()}
    if model:
        (folder / STATS).write_bytes(encode_stats(model, next(iter(records.values())).agent, list(rewards.values())))
    files = [file for path in trials.values() for file in path.glob("trajectory*.json")]
    # As in Harbor's export, these columns are there only if some row needs them.
    columns = list(LABELS)
    if any(b'\n    "tool_definitions": [\n' in file.read_bytes() for file in files):
        columns.append("tool_definitions")
    if any(map(_subagent, files)):
        columns.append("trace_source")
    if any(len(messages_of(each)[1]) > MOST_UNFOLDED for path in trials.values() for each in _chain(path)):
        columns.append(COVERED)

    def chats() -> Iterator[Chat]:
        for name, record in records.items():
            labels = _labels(record, rewards[name], task_id) | {"run_id": folder.name, "trial_name": name}
            yield from _chats(trials[name], labels)

    return write_traces(folder, chats(), columns)


def _recount_claims(importer: Importer, rows: dict[str, int], gold: Path | None) -> None:
    """`rows` has the count of each folder that is written anew, and `gold` is the new gold, if there is one."""
    task, claims = importer.task, dict(importer.fields.get("claims", {}))
    others = {GOLD, *(f"{TRAJECTORIES}/{run}" for run in task.manifest.runs)} - rows.keys()
    claims["trace_rows"] = sum(rows.values()) + sum(_rows_in(task, folder) for folder in others)
    if gold:
        claims["gold_turns"] = sum(len(messages_of(each)[1]) for each in _chain(gold))
    importer.fields["claims"] = claims


def _rows_in(task: Task, folder: str) -> int:
    """A file that cannot be read is for `lint` to report."""
    from bundlekit._task.trace_table import stored_rows

    with suppress(Refusal):
        return sum(turns_covered(row) for _, row in stored_rows(task, folder))
    return 0


def _reward(trial: Path) -> float | None:
    path = trial / REWARD_TEXT
    value = number(path.read_bytes().decode("utf-8-sig", "replace")) if path.is_file() else None
    return None if value is None or abs(value) > 1e100 else float(value)


def _labels(record: TrialRecord, reward: float | None, task_id: str) -> dict[str, Any]:
    return {
        "agent": record.agent,
        "model": record.model,
        "model_provider": record.model_provider or "unknown-provider",
        "date": record.started_at or "",
        "task": task_id if record.task == UNNAMED_TASK else record.task,
        "result": record.exception or (None if reward is None else str(reward)),
        "reward": reward,
        "tool_definitions": None,
        "trace_source": _MAIN,
    }


def _chats(trial: Path, labels: dict[str, Any]) -> Iterator[Chat]:
    turns = 0
    for document in _chain(trial):
        agent, (messages, ends) = document["agent"], messages_of(document)
        own = labels | {"agent": agent["name"] or labels["agent"]}
        if same_model(agent.get("model_name", ""), labels["model"]):
            own["model"] = agent["model_name"]
        if tools := agent.get("tool_definitions"):
            own["tool_definitions"] = json.dumps(tools, ensure_ascii=False)
        yield Chat(messages, ends, [own | {"episode": f"episode-{turns + turn}"} for turn in range(len(ends))])
        turns += len(ends)
    for path in filter(_subagent, sorted(trial.glob("trajectory.*.json"))):
        document = _read(path)
        messages = messages_of(document, with_tools=False)[0]
        if any(role == "assistant" for role, _ in messages):
            model = document["agent"].get("model_name") or labels["model"]
            own = labels | {"model": model, "episode": "episode-0", "trace_source": _subagent(path)}
            yield Chat(messages, [len(messages)], [own])


def _subagent(path: Path) -> str:
    name = path.name.removeprefix("trajectory.").removesuffix(".json")
    return "" if path.name == TRAJECTORY or name.startswith("cont-") else name


def _chain(trial: Path) -> Iterator[Json]:
    name, seen = TRAJECTORY, set()
    while name and name not in seen and (trial / name).is_file():
        seen.add(name)
        yield (document := _read(trial / name))
        name = file_name(document.get(CONTINUATION_KEY, ""))


def _read(path: Path) -> Json:
    """The vendor may have edited a trial since it was imported."""
    try:
        return AtifNormalizer("", "", lambda media: media).trajectory(parse_leniently(path.read_bytes()))
    except ValueError as error:
        name = "/".join(path.parts[-2:])
        raise UsageError(f"{name}, which was imported earlier: {error}. Restore it, or delete that trial.") from None
