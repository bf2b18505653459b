"""What is derived from a run's trials: its traces, its stats.json and the manifest's counts."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bundlekit._audit.trials.facts import same_model
from bundlekit._findings.errors import UsageError
from bundlekit._harbor.importing.importer import Importer, imported_from
from bundlekit._harbor.importing.trajectories import NEXT
from bundlekit._task.evidence.grading import REWARD_TEXT, number
from bundlekit._task.harbor.job import UNNAMED_TASK
from bundlekit._task.lines import json_lines
from bundlekit._task.task import GOLD, TRAJECTORIES, Task
from bundlekit._task.traces.rows import JSONL, PARQUET
from bundlekit._task.traces.writer import LABELS, Chat, messages_of, write_traces
from bundlekit._task.trials.atif import Json, Mender, file_name, parse_leniently
from bundlekit._task.trials.record import TrialRecord
from bundlekit._task.trials.stats import STATS, encode_stats
from bundlekit._task.trials.trajectory import TRAJECTORY

_MAIN = "main"


def write_summaries(folder: Path, trials: dict[str, Path], model: str | None, task_id: str) -> int:
    """Returns the number of rows. Gold has no `model` of a run, and gets no stats.json."""
    records = {name: record for name, path in trials.items() if (record := imported_from(path))}
    rewards = {name: _reward(path) for name, path in trials.items()}
    if model:
        (folder / STATS).write_bytes(encode_stats(model, next(iter(records.values())).agent, list(rewards.values())))
    files = [file for path in trials.values() for file in path.glob("trajectory*.json")]
    # As in Harbor's export, these two columns are there only if some row needs them.
    columns = [*LABELS, *["tool_definitions"] * any(b'\n    "tool_definitions": [\n' in f.read_bytes() for f in files)]
    columns += ["trace_source"] * any(map(_subagent, files))

    def chats() -> Iterator[Chat]:
        for name, record in records.items():
            labels = _labels(record, rewards[name], task_id) | {"run_id": folder.name, "trial_name": name}
            yield from _chats(trials[name], labels)

    return write_traces(folder, chats(), columns)


def recount_claims(importer: Importer, rows: dict[str, int], gold: Path | None) -> None:
    """`rows` has the count of each folder that is written anew, and `gold` is the new gold, if there is one."""
    task, claims = importer.task, dict(importer.fields.get("claims", {}))
    others = {GOLD, *(f"{TRAJECTORIES}/{run}" for run in task.manifest.runs)} - rows.keys()
    claims["trace_rows"] = sum(rows.values()) + sum(_rows_in(task, folder) for folder in others)
    if gold:
        claims["gold_turns"] = sum(len(messages_of(each)[1]) for each in _chain(gold))
    importer.fields["claims"] = claims


def _rows_in(task: Task, folder: str) -> int:
    """A file that cannot be read is for `lint` to report."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if task.snapshot.is_file(path := f"{folder}/{PARQUET}"):
        with suppress(pa.ArrowException, OSError), task.snapshot.open(path) as file:
            return int(pq.read_metadata(file).num_rows)
    return sum(1 for _ in json_lines(task, path)) if task.snapshot.is_file(path := f"{folder}/{JSONL}") else 0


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
        name = file_name(document.get(NEXT, ""))


def _read(path: Path) -> Json:
    """The vendor may have edited a trial since it was imported."""
    try:
        return Mender("", "", lambda media: media).trajectory(parse_leniently(path.read_bytes()))
    except ValueError as error:
        name = "/".join(path.parts[-2:])
        raise UsageError(f"{name}, which was imported earlier: {error}. Restore it, or delete that trial.") from None
