"""A verified task's traces in one schema, whatever the columns of its own tables. Importing this imports pyarrow."""

from collections.abc import Iterator
from datetime import date
from itertools import accumulate
from typing import Any

import pyarrow as pa

from bundlekit._integrity.snapshot import Snapshot
from bundlekit._task.exclusions import saw_solution, voiding_error
from bundlekit._task.manifest import TaskManifest
from bundlekit._task.parquet import parquet_rows
from bundlekit._task.task import GOLD, Task, once_per_task
from bundlekit._task.traces import (
    CONVERSATION,
    JSONL,
    PARQUET,
    SHAREGPT,
    Row,
    Rows,
    audited_folders,
    jsonl_rows,
    single_precision,
    unfolded,
)
from bundlekit._task.trial_files import read_trajectories
from bundlekit._util.limits import MIB, Limits

_MESSAGES = {CONVERSATION: ("role", "content"), SHAREGPT: ("from", "value")}
_LABELS = ("agent", "model", "model_provider", "date", "task", "episode", "run_id", "trial_name", "result")
SCHEMA = pa.schema(
    [
        *((name, pa.list_(pa.struct([(key, pa.string()) for key in keys]))) for name, keys in _MESSAGES.items()),
        *((name, pa.string()) for name in _LABELS),
        ("reward", pa.float64()),
        ("trace_source", pa.string()),
    ]
)

_MAIN = "main"
_BATCH_TEXT = 4 * MIB
_BATCH_ROWS = 1000


def trace_table(
    snapshot: Snapshot,
    manifest: TaskManifest,
    *,
    min_reward: float | None = None,
    whole: bool = False,
    limits: Limits | None = None,
) -> pa.Table:
    """The rows of gold, then of each run, as a table of `SCHEMA`. The task must have passed the content checks.

    `min_reward` keeps the trials that scored at least that, and none that has no reward. `whole` keeps only the last
    turn of each conversation. `task` is always the manifest's id, since Harbor calls every bundle's task "env".
    """
    rows = trace_rows(Task(snapshot, manifest, limits or Limits()))
    kept = (row for row, is_whole in rows if is_kept(row, is_whole, min_reward=min_reward, whole=whole))
    return pa.Table.from_batches(batches(kept), SCHEMA)


def trace_rows(task: Task) -> Iterator[tuple[Row, bool]]:
    """A row for each turn, with whether it ends its conversation. It still has the columns that `SCHEMA` lacks.

    A trial that was shown the solution gives no row, and one whose reward Harbor voids has no reward.
    """
    for folder in audited_folders(task):
        for row in (row for _, stored in stored_rows(task, folder) for row in unfolded(stored)):
            trial = GOLD if folder == GOLD else f"{folder}/{row['trial_name']}"
            if saw_solution(task, trial):
                continue
            plain = row | {name: _label(row.get(name)) for name in _LABELS}
            plain |= {"task": task.manifest.id, "reward": _reward(row.get("reward"))}
            plain["trace_source"] = source = _label(row.get("trace_source")) or _MAIN
            if error := voiding_error(task, trial):
                plain |= {"reward": None, "result": error}
            yield plain, source != _MAIN or row["episode"] in _last_episodes(task, trial)


def untraced_folders(task: Task) -> list[str]:
    """Gold and the runs that have no traces file, and so no row."""
    is_file = task.snapshot.is_file
    return [each for each in audited_folders(task) if not (is_file(f"{each}/{PARQUET}") or is_file(f"{each}/{JSONL}"))]


def is_kept(row: Row, is_whole: bool, *, min_reward: float | None, whole: bool) -> bool:
    if whole and not is_whole:
        return False
    return min_reward is None or (row["reward"] is not None and row["reward"] >= min_reward)


def batches(rows: Iterator[Row]) -> Iterator[pa.RecordBatch]:
    """Each holds a few megabytes of text, or one row."""
    held: list[Row] = []
    size = 0
    for row in rows:
        held.append(row)
        size += sum(len(message["content"]) + 16 for message in row[CONVERSATION])
        size += sum(len(row[name] or "") for name in _LABELS)
        if size >= _BATCH_TEXT or len(held) == _BATCH_ROWS:
            yield _batch(held)
            held, size = [], 0
    if held:
        yield _batch(held)


def stored_rows(task: Task, folder: str) -> Rows:
    """The two files were checked to hold the same rows, so one is read."""
    if task.snapshot.is_file(path := f"{folder}/{PARQUET}"):
        return parquet_rows(task, path)
    return jsonl_rows(task, path) if task.snapshot.is_file(path := f"{folder}/{JSONL}") else iter(())


@once_per_task
def _last_episodes(task: Task, trial: str) -> set[str]:
    """An agent that ran out of context went on in a new conversation, so a trial can have several."""
    turns = accumulate(each.turns for each in read_trajectories(task, trial).values())
    return {f"episode-{count - 1}" for count in turns}


def _label(value: Any) -> str | None:
    if value is None or value != value:  # pandas writes NaN for null.
        return None
    return value.isoformat() if isinstance(value, date) else str(value)


def _reward(value: float | None) -> float | None:
    if value is None or value != value:
        return None
    if single_precision(value) != value:
        return value
    # Kept in 32 bits, 0.9 is 0.899999976, which a filter at 0.9 would drop.
    spellings = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next(each for each in spellings if single_precision(each) == value)


def _batch(rows: list[Row]) -> pa.RecordBatch:
    try:
        return pa.RecordBatch.from_pylist(rows, SCHEMA)
    except UnicodeError:
        return pa.RecordBatch.from_pylist(
            [_in_utf8({name: row[name] for name in SCHEMA.names}) for row in rows], SCHEMA
        )


def _in_utf8(value: Any) -> Any:
    """JSON can hold half of a surrogate pair, and Arrow cannot."""
    if isinstance(value, dict):
        return {key: _in_utf8(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_utf8(item) for item in value]
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(value, str) else value
