"""The `traces` check: the traces cover each turn once, and agree with the trajectories and rewards."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from blake3 import blake3

from bundlekit._audit.check import Caveat, CheckResult, ContentCheck, absent_trials
from bundlekit._audit.transcripts import ShareGpt, Transcript
from bundlekit._audit.trial_outlines import is_reward_of, outline, reward_text, same_model
from bundlekit._findings.content_codes import TRACES_MISMATCH, TRACES_UNREADABLE
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._report.sections import Derived
from bundlekit._task.exclusions import counted_reward
from bundlekit._task.grading import grade, number
from bundlekit._task.task import GOLD, TRAJECTORIES, Task, once_per_task
from bundlekit._task.traces import (
    CONVERSATION,
    COVERED,
    JSONL,
    PARQUET,
    SHAREGPT,
    Row,
    Rows,
    audited_folders,
    jsonl_rows,
    single_precision,
    turns_covered,
)
from bundlekit._task.trial_files import read_trajectory
from bundlekit._util.limits import MIB
from bundlekit._util.units import counted

# A small Parquet file can promise billions of rows. Far past the number of turns, the verdict is plain.
_SPARE_ROWS = 10_000


_EPISODE = re.compile(r"episode-(0|[1-9][0-9]{0,9})")
_REQUIRED = (CONVERSATION, SHAREGPT, "model", "episode", "run_id", "trial_name")
_MAIN = "main"
_HELD_BYTES = 64 * MIB

_Fault = tuple[str, str]
"""A kind of fault, and the words for this case of it."""

_Key = tuple[str, ...]


@dataclass(frozen=True)
class _FolderResult:
    """One folder's traces. `rows` is None if no file could be read to its end."""

    findings: list[Finding]
    rows: int | None


def check_traces(task: Task) -> CheckResult:
    folders = audited_folders(task)
    traced = [folder for folder in folders if _names(task, folder)]
    if not traced:
        caveat = Caveat("no traces", is_about_missing_files=True)
        return CheckResult(detail=f"there is no {PARQUET} or {JSONL}", skipped=True, caveats=[caveat])
    findings = [finding for traces in _audits(task) for finding in traces.findings]
    rows = trace_rows(task)
    detail = f"{counted(rows or 0, 'row')} agree with the trajectories"
    if all(len(_names(task, folder)) == 2 for folder in traced):
        detail += ", in Parquet and JSONL alike"
    untraced = len(folders) - len(traced)
    caveats = [Caveat(f"{counted(untraced, 'run')} with no traces")] if untraced else []
    return CheckResult(findings, detail, caveats=caveats, derived=Derived(trace_rows=rows))


def trace_rows(task: Task) -> int | None:
    """The rows of gold and every run, unfolded, and counted once for both files; None if some cannot be read."""
    if absent_trials(task):
        return None
    counts = [traces.rows for traces in _audits(task)]
    return None if None in counts else sum(count or 0 for count in counts)


def _names(task: Task, folder: str) -> list[str]:
    return [name for name in (JSONL, PARQUET) if task.snapshot.exists(f"{folder}/{name}")]


@once_per_task
def _audits(task: Task) -> list[_FolderResult]:
    return [_audit(task, folder) for folder in audited_folders(task) if _names(task, folder)]


def _audit(task: Task, folder: str) -> _FolderResult:
    run = _TracedRun(task, folder)
    files = {name: _TracesFile(run, f"{folder}/{name}") for name in _names(task, folder)}
    comparison = _FileComparison(f"{folder}/{PARQUET}")
    try:
        while rows := {name: row for name, file in files.items() if (row := file.next_row()) is not None}:
            if len(files) == 2 and not any(file.fault for file in files.values()):
                comparison.add(rows)
            for name, row in rows.items():
                files[name].audit.add(files[name].place, row)
    except RecursionError:
        return _FolderResult([TRACES_UNREADABLE.at(folder, "A cell of its traces is nested too deeply.")], None)
    whole = [file for file in files.values() if not file.fault]
    if len(whole) == 2:
        comparison.require_same_rows()
    findings = [finding for file in files.values() for finding in file.findings()]
    findings += comparison.faults.findings()
    if run.calls_left_out:
        message = "The traces leave out tool calls that the trajectories have."
        findings.append(TRACES_MISMATCH.at(folder, message, severity="warning"))
    return _FolderResult(findings, max((file.audit.rows for file in whole), default=None))


def _rows(task: Task, path: str, most: int) -> Rows:
    task.require_file(path, TRACES_UNREADABLE)
    if path.endswith(PARQUET):
        from bundlekit._task.parquet import parquet_rows

        rows = parquet_rows(task, path)
    else:
        rows = jsonl_rows(task, path)
    for count, row in enumerate(rows):
        if count == most:
            raise Refusal(TRACES_MISMATCH.at(path, f"It has over {most:,} rows, far more than there are turns."))
        yield row


class _Faults:
    """One finding for each kind of fault in a file, however many rows have it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._first: dict[str, str] = {}
        self._counts: dict[str, int] = defaultdict(int)

    def add(self, kind: str, message: str) -> None:
        self._first.setdefault(kind, message)
        self._counts[kind] += 1

    def findings(self) -> Iterator[Finding]:
        for kind, message in self._first.items():
            more = self._counts[kind] - 1
            others = f" There are {more:,} more like it." if more else ""
            yield TRACES_MISMATCH.at(self._path, f"{message}.{others}")


class _TracedRun:
    """The trials that one folder's traces stand for. Only the trajectories last used stay in memory."""

    def __init__(self, task: Task, folder: str) -> None:
        self.task, self.name = task, folder.removeprefix(f"{TRAJECTORIES}/")
        folders = [GOLD] if folder == GOLD else task.trial_folders(self.name)
        self.trials = {path.rpartition("/")[2]: path for path in folders}
        self.model = None if folder == GOLD else task.manifest.runs[self.name].model
        self.calls_left_out = False
        self._held: dict[str, Transcript] = {}

    def turn(self, folder: str, episode: int) -> tuple[Transcript, int] | None:
        """The file that has this turn, and the number of its reply there. Episodes count on through continuations."""
        transcript, turn = self._place(folder, episode)
        return (transcript, transcript.turns[turn]) if transcript else None

    def can_cover(self, folder: str, episode: int, count: int) -> bool:
        """Whether the `count` turns that end with this one are replies in a row, in one file."""
        transcript, last = self._place(folder, episode)
        first = last + 1 - count
        return bool(transcript and 0 <= first <= last and transcript.turns[last] - transcript.turns[first] < count)

    def _place(self, folder: str, episode: int) -> tuple[Transcript | None, int]:
        for path in outline(self.task, folder).files:
            transcript = self.transcript(path)
            if episode < len(transcript.turns):
                return transcript, episode
            episode -= len(transcript.turns)
        return None, episode

    def transcript(self, path: str) -> Transcript:
        if path not in self._held:
            entries = self.task.snapshot.entries
            if len(self._held) >= 1000 or sum(entries[held].size for held in self._held) > _HELD_BYTES:
                self._held.clear()
            self._held[path] = Transcript(read_trajectory(self.task, path))
        return self._held[path]


class _RowAudit:
    """Takes the rows of one file, in any order."""

    def __init__(self, run: _TracedRun, path: str) -> None:
        self._run, self._task = run, run.task
        self.faults = _Faults(path)
        self.rows = 0
        self._seen: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._sharegpt = ShareGpt()
        self._last_labels: tuple[list[Any], list[_Fault]] = ([], [])

    def add(self, place: str, row: Row) -> None:
        self.rows += 1
        for kind, message in self._row_faults(row):
            self.faults.add(kind, f"{place}: {message}")

    def require_every_turn(self) -> None:
        for name, folder in self._run.trials.items():
            turns = len(outline(self._task, folder).turns)
            if absent := sorted(set(range(turns)) - self._seen[name, _MAIN]):
                lack = f"{len(absent)} of the {counted(turns, 'turn')} of {name}"
                self.faults.add("absent", f"There is no row for {lack}, from episode-{absent[0]}")

    def _row_faults(self, row: Row) -> Iterator[_Fault]:
        if absent := [f"`{column}`" for column in _REQUIRED if row.get(column) is None]:
            yield "columns", f"it has no {', '.join(absent)}"
        if row.get("run_id") not in (None, self._run.name):
            yield "run_id", f"`run_id` is {_shown(row['run_id'])}, not the name of its folder, {self._run.name!r}"
        name, episode = row.get("trial_name"), row.get("episode")
        if name is None or episode is None:
            return
        if not isinstance(name, str) or name not in self._run.trials:
            yield "trial_name", f"`trial_name` is {_shown(name)}, which is not the name of a trial's folder"
            return
        if not (numbered := isinstance(episode, str) and _EPISODE.fullmatch(episode)):
            yield "episode", f"`episode` is {_shown(episode)}, not episode-0, episode-1 and so on"
            return
        folder, source, own, count = self._run.trials[name], _source(row), int(numbered[1]), turns_covered(row)
        if outline(self._task, folder).fault:  # That is reported, and leaves nothing to hold the count against.
            self.rows, count = self.rows + min(max(count - 1, 0), own), 1
        elif count != 1 and not (source == _MAIN and self._run.can_cover(folder, own, count)):
            stated = _shown(row[COVERED])
            yield "covered", f"`{COVERED}` is {stated}, but so many turns in a row do not end at {episode}"
            count = 1
        seen = self._seen[name, source]
        for turn in range(own + 1 - count, own + 1):
            if turn in seen:
                yield "twice", f"it is a second row for episode-{turn} of {name}"
                break
            seen.add(turn)
        self.rows += count - 1
        # The rows of a trial come together and have the same labels, which are slow to compare.
        labels = [folder, source, *(repr(row.get(column)) for column in ("reward", "result", "model"))]
        if labels != self._last_labels[0]:
            self._last_labels = labels, list(self._label_faults(row, folder, source))
        yield from self._last_labels[1]
        yield from self._text_faults(row, folder, source, own)

    def _label_faults(self, row: Row, folder: str, source: str) -> Iterator[_Fault]:
        result, reward, model = grade(self._task, folder), row.get("reward"), row.get("model")
        has = f"but the reward of {row['trial_name']} is {reward_text(result.reward)}"
        if reward is None or reward != reward:  # pandas writes NaN for null.
            if counted_reward(self._task, folder) is not None:
                yield "reward", f"it has no `reward`, {has}"
        elif type(reward) not in (int, float):
            yield "reward", f"`reward` is {_shown(reward)}, not a number"
        elif not any(is_reward_of(text, result) for text in _readings(reward)):
            yield "reward", f"`reward` is {_shown(reward)}, {has}"
        # Any other `result` is the name of an exception, which a trial with a reward can have too.
        if number(stated := str(row.get("result"))) is not None and not is_reward_of(stated.strip(), result):
            yield "result", f"`result` is {_shown(stated)}, {has}"
        named = [name for _, names in outline(self._task, folder).models for name in names]
        models = [self._run.model] if self._run.model else named
        if source == _MAIN and models and model is not None and not any(same_model(str(model), m) for m in models):
            yield "model", f"`model` is {_shown(model)}, not {_shown(models[0])}"

    def _text_faults(self, row: Row, folder: str, source: str, episode: int) -> Iterator[_Fault]:
        trial, messages = outline(self._task, folder), row.get(CONVERSATION)
        if trial.fault or messages is None:
            return
        which = f"episode-{episode} of {row['trial_name']}"
        turn = self._run.turn(folder, episode) if source == _MAIN else self._subagent(folder, source, episode)
        if turn is None and source != _MAIN:
            yield "extra", f"`trace_source` is {_shown(source)}, but no subagent's trajectory gives {which}"
        elif turn is None:
            yield "extra", f"it is {which}, which has {counted(len(trial.turns), 'turn')}"
        elif not isinstance(messages, list):
            yield "shape", f"`{CONVERSATION}` is not a list of messages"
        elif fault := turn[0].fault(messages, turn[1]):
            yield "text", f"in the `{CONVERSATION}` of {which}, {fault}"
        else:
            self._run.calls_left_out |= turn[0].calls_left_out
            if row.get(SHAREGPT) is not None and (fault := self._sharegpt.fault(messages, row[SHAREGPT])):
                yield "sharegpt", f"`{SHAREGPT}` is not `{CONVERSATION}` in ShareGPT form: {fault}"

    def _subagent(self, folder: str, source: str, episode: int) -> tuple[Transcript, int] | None:
        """Harbor gives a subagent's whole conversation as one more row."""
        path = f"{folder}/trajectory.{source}.json"
        if episode or not self._task.snapshot.is_file(path) or path in outline(self._task, folder).files:
            return None
        try:
            transcript = self._run.transcript(path)
        except Refusal:
            return None
        return (transcript, transcript.replies) if transcript.replies else None


def _readings(reward: float) -> list[str]:
    if not 0 <= reward <= 2:
        return []
    if single_precision(reward) == reward:
        return [repr(reward), f"{reward:.7f}", repr(round(reward, 6))]
    return [repr(reward)]


def _source(row: Row) -> str:
    return str(row.get("trace_source") or _MAIN)


def _shown(value: Any) -> str:
    return repr(value)[:100]


class _FileComparison:
    """Compares the Parquet and JSONL rows. A row not yet seen in the other file is kept as digests of its cells."""

    def __init__(self, path: str) -> None:
        self.faults = _Faults(path)
        self._waiting: dict[str, dict[_Key, dict[str, bytes]]] = {JSONL: {}, PARQUET: {}}

    def add(self, rows: dict[str, Row]) -> None:
        """The next row of each file that has one, by the file's name.

        Equal cells become one object, so that whatever compares them later need not read them again.
        """
        if len(rows) == 2 and _key(rows[JSONL]) == _key(rows[PARQUET]):
            one, other = rows[JSONL], rows[PARQUET]
            unlike = [column for column in one | other if not _alike(one.get(column), other.get(column))]
            other.update({column: one[column] for column in one.keys() - unlike})
            if unlike:
                self._compare(_key(one), _digests(one, unlike), _digests(other, unlike))
            return
        for name, row in rows.items():
            key, cells = _key(row), _digests(row, list(row))
            counterpart = self._waiting[JSONL if name == PARQUET else PARQUET].pop(key, None)
            if counterpart is None:
                self._waiting[name][key] = cells
            else:
                self._compare(key, cells, counterpart)

    def require_same_rows(self) -> None:
        for name, waiting in self._waiting.items():
            for trial, episode, _ in waiting:
                self.faults.add(f"only {name}", f"Only {name} has a row for {episode} of {trial}")

    def _compare(self, key: _Key, one: dict[str, bytes], other: dict[str, bytes]) -> None:
        if unlike := [f"`{column[:50]}`" for column in one | other if one.get(column) != other.get(column)]:
            self.faults.add("cells", f"It differs from {JSONL} in {', '.join(unlike[:5])}, for {key[1]} of {key[0]}")


def _key(row: Row) -> _Key:
    return tuple(str(row.get(column) or "")[:300] for column in ("trial_name", "episode", "trace_source"))


def _alike(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one == other)


def _digests(row: Row, columns: list[str]) -> dict[str, bytes]:
    """Parquet has no absent cell, only a null one, and pandas adds its index to it."""
    cells = {column: _plain(row.get(column)) for column in columns if not column.startswith("__index_level_")}
    if isinstance(date := cells.get("date"), str):
        cells["date"] = _moment(date)
    return {
        column: blake3(json.dumps(cell, sort_keys=True, default=str).encode()).digest(16)
        for column, cell in cells.items()
        if cell is not None
    }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: cell for key, item in value.items() if (cell := _plain(item)) is not None}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        if value != value:  # pandas writes NaN for null.
            return None
        return int(value) if value.is_integer() else single_precision(value)
    return value.isoformat() if isinstance(value, datetime) else value


def _moment(text: str) -> str | float:
    """A Parquet writer may have made a timestamp of the text."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return text


class _TracesFile:
    """A traces file that is audited as it is read."""

    def __init__(self, run: _TracedRun, path: str) -> None:
        self.audit = _RowAudit(run, path)
        self.fault: Finding | None = None
        self.place = ""
        turns = sum(len(outline(run.task, folder).turns) for folder in run.trials.values())
        self._rows = _rows(run.task, path, 2 * turns + _SPARE_ROWS)

    def next_row(self) -> Row | None:
        try:
            self.place, row = next(self._rows)
        except StopIteration:
            return None
        except Refusal as refusal:
            self.fault = refusal.finding
            return None
        return row

    def findings(self) -> Iterator[Finding]:
        if self.fault:
            yield self.fault
        else:
            self.audit.require_every_turn()
        yield from self.audit.faults.findings()


CHECK = ContentCheck(
    "traces",
    check_traces,
    codes=[TRACES_MISMATCH, TRACES_UNREADABLE],
    needs=[absent_trials],
    quotes=True,
    runs_without_parts=True,
    fork="traces",
)
