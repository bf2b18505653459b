"""A task of the size that is sold: a real repo, a gold run, 20 trials and 911 trace rows. Its runs are scripted."""

import json
import random
import shutil
import statistics
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data.cache import cached, files_under
from benchmarks.data.corpus import text_of
from benchmarks.data.packages import Package
from benchmarks.data.small_tasks import TESTS, result_files, write_task

GOLD_TURNS, TRIAL_TURNS, MODELS = 43, (41, 42, 43, 45, 46), 4
PATCHED_FILES, HIDDEN_FILES = 8, 3
_SHOWN = 600
_SPEAKERS = {"user": "human", "assistant": "gpt"}

Row = dict[str, Any]


@dataclass(frozen=True)
class _Trial:
    folder: str
    model: str
    turns: int
    passed: int

    @property
    def reward(self) -> float:
        return round(self.passed / TESTS, 4)


def reference_task(repo: Package) -> Path:
    """An unsigned task around `repo`."""

    def fill(root: Path) -> None:
        task = write_task(root, 1, repo.name)
        shutil.copytree(repo.unpacked(), task / "env/environment/repo", dirs_exist_ok=True)
        _write_answers(task / "env")
        excerpts = _excerpts(repo, _SHOWN)
        _write_run(task, "gold", [_Trial("gold", "scripted-gold", GOLD_TURNS, TESTS)], excerpts)
        shutil.copyfile(task / "env/solution/canonical.patch", task / "trajectories/gold/diff.patch")
        runs = {f"pass-at-5-{number}": f"scripted-{number}" for number in range(MODELS)}
        for run, model in runs.items():
            trials = [_Trial(f"{run}/trial-{n}", model, turns, n % TESTS) for n, turns in enumerate(TRIAL_TURNS, 1)]
            _write_run(task, run, trials, excerpts)
            _write_stats(task / "trajectories" / run, trials)
        manifest = json.loads((task / "manifest.json").read_bytes())
        manifest["runs"] = {run: {"model": model, "trials": len(TRIAL_TURNS)} for run, model in runs.items()}
        manifest["claims"] = {"gold_turns": GOLD_TURNS, "trace_rows": GOLD_TURNS + MODELS * sum(TRIAL_TURNS)}
        (task / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8")

    return next((cached(f"tasks/{repo.slug}", fill) / "tasks").iterdir())


def write_long_job(job: Path, task: Path, repo: Package, turns: int) -> Path:
    """What `harbor run` leaves of two trials, which are shown 2 kB of `repo` in each turn."""
    excerpts = _excerpts(repo, 2000)
    for name in ("a", "b"):
        trial = _Trial(name, "scripted", turns, 1)
        _write_trial(job / name / "agent", trial, list(_steps(trial, "Solve the task.", excerpts)))
        (job / name / "verifier").mkdir()
        for ours, theirs in (("verifier-run.log", "test-stdout.txt"), ("reward.txt", "reward.txt")):
            (job / name / "agent" / ours).rename(job / name / "verifier" / theirs)
        result = {
            "id": name,
            "task_name": task.name,
            "trial_name": name,
            "agent_info": {"name": "scripted", "version": "1", "model_info": {"name": trial.model}},
            "verifier_result": {"rewards": {"reward": trial.reward}},
            "finished_at": "2026-01-01T00:00:00Z",
        }
        (job / name / "result.json").write_text(json.dumps(result), encoding="utf-8")
    return job


def _excerpts(repo: Package, size: int) -> list[str]:
    return [text[:size] for text in map(text_of, files_under(repo.unpacked())) if len(text) > size]


def _write_answers(env: Path) -> None:
    """A solution and hidden tests of a usual size, which the search for leaks looks for in every file."""
    chance = random.Random("answers")
    with (env / "solution/canonical.patch").open("a", encoding="utf-8") as patch:
        for number in range(1, PATCHED_FILES):
            lines = _functions(chance, "feature", 4)
            patch.write(f"--- /dev/null\n+++ b/feature_{number}.py\n@@ -0,0 +1,{len(lines)} @@\n")
            patch.writelines(f"+{line}" for line in lines)
    for number in range(HIDDEN_FILES):
        (env / f"tests/test_{number}.py").write_text("".join(_functions(chance, "test", 24)), encoding="utf-8")


def _functions(chance: random.Random, prefix: str, count: int) -> list[str]:
    lines = []
    for _ in range(count):
        name, first, second, call = ("".join(chance.choices(string.ascii_lowercase, k=8)) for _ in range(4))
        lines += [
            f"def {prefix}_{name}({first}):\n",
            f"    {second} = {call}({first}, limit={chance.randrange(100)})\n",
            f"    assert {second}.{name} == {first}.{call}\n",
        ]
    return lines


def _write_run(task: Path, run: str, trials: Sequence[_Trial], excerpts: Sequence[str]) -> None:
    rows: list[Row] = []
    for trial in trials:
        steps = list(_steps(trial, (task / "env/instruction.md").read_text("utf-8"), excerpts))
        _write_trial(task / "trajectories" / trial.folder, trial, steps)
        rows += _rows(task.name, trial, steps)
    (task / "trajectories" / run / "traces.jsonl").write_text(_lines(rows), encoding="utf-8")
    pq.write_table(pa.Table.from_pylist(rows), task / "trajectories" / run / "traces.parquet", compression="zstd")


def _steps(trial: _Trial, instruction: str, excerpts: Sequence[str]) -> Iterator[Row]:
    yield {"step_id": 1, "source": "user", "message": instruction}
    for turn, excerpt in enumerate(random.Random(trial.folder).choices(excerpts, k=trial.turns)):
        call = {"tool_call_id": f"c{turn}", "function_name": "shell", "arguments": {"command": f"show excerpt {turn}"}}
        yield {
            "step_id": turn + 2,
            "source": "agent",
            "message": f"Scripted turn {turn} of {trial.folder}, which reads the start of one file of the repository.",
            "tool_calls": [call],
            "observation": {"results": [{"source_call_id": call["tool_call_id"], "content": excerpt}]},
        }


def _write_trial(folder: Path, trial: _Trial, steps: Sequence[Row]) -> None:
    agent = {"name": "scripted", "version": "1", "model_name": trial.model}
    events = [[float(step["step_id"]), "o", _output(step)] for step in steps[1:]]
    files = result_files(trial.passed) | {
        "trajectory.json": json.dumps({"schema_version": "ATIF-v1.6", "agent": agent, "steps": steps}, indent=2),
        "recording.cast": _lines([{"version": 2, "width": 120, "height": 40}, *events]),
    }
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def _rows(task: str, trial: _Trial, steps: Sequence[Row]) -> Iterator[Row]:
    said = [("user", steps[0]["message"])]
    for turn, step in enumerate(steps[1:]):
        said.append(("assistant", f"{step['message']}\n<tool_call>{json.dumps(step['tool_calls'][0])}</tool_call>"))
        yield {
            "conversations": [{"role": role, "content": text} for role, text in said],
            "conversations_sharegpt": [{"from": _SPEAKERS[role], "value": text} for role, text in said],
            "agent": "scripted",
            "model": trial.model,
            "model_provider": "none",
            "date": "2026-01-01T00:00:00Z",
            "task": task,
            "episode": f"episode-{turn}",
            "run_id": trial.folder.partition("/")[0],
            "trial_name": trial.folder.rpartition("/")[2],
            "result": f"{trial.reward:.4f}",
            "reward": trial.reward,
        }
        said.append(("user", _output(step)))


def _write_stats(folder: Path, trials: Sequence[_Trial]) -> None:
    rewards = [trial.reward for trial in trials]
    measures: dict[str, Any] = {"mean": statistics.mean, "std": statistics.stdev, "min": min, "max": max}
    stats = {"model": trials[0].model, "agent": "scripted", "n": len(rewards), "rewards": rewards}
    stats |= {name: round(measure(rewards), 4) for name, measure in measures.items()}
    (folder / "stats.json").write_text(json.dumps(stats), encoding="utf-8")


def _output(step: Row) -> str:
    return str(step["observation"]["results"][0]["content"])


def _lines(values: Sequence[object]) -> str:
    return "".join(json.dumps(value) + "\n" for value in values)
