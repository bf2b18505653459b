"""Real Harbor writes the job, exports its traces, and validates each trajectory that bundlekit writes."""

import json
import random

import pyarrow.parquet as pq
import pytest

import bundlekit
from bundlekit._cli.demo import EXAMPLE
from tests.interop.peers import ask
from tests.support.jobs import Job, trajectory
from tests.support.odd_trajectories import odd_trajectory
from tests.support.tasks import TaskBundle

WRITE_JOB = """
import json, sys, uuid
from pathlib import Path
from harbor.models.job.lock import build_trial_lock
from harbor.models.task.task import Task
from harbor.models.trajectories import Trajectory
from harbor.models.trial.config import AgentConfig, TaskConfig, TrialConfig
from harbor.models.trial.paths import TrialPaths
from harbor.models.trial.result import AgentInfo, ExceptionInfo, ModelInfo, TrialResult
from harbor.models.verifier.result import VerifierResult
from harbor.utils import traces_utils
from types import SimpleNamespace

env, job, plans = Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3])
task, job_id, rows = Task(env), uuid.uuid4(), []
for number, plan in enumerate(plans):
    agent = AgentConfig(name=plan["agent"], model_name="scripted/scripted-model" if plan["files"] else None)
    config = TrialConfig(task=TaskConfig(path=env), trials_dir=job, agent=agent, job_id=job_id)
    paths = TrialPaths(job / config.trial_name)
    paths.mkdir()
    paths.config_path.write_text(config.model_dump_json(exclude_defaults=True))
    if plan["locked"]:
        download = SimpleNamespace(path=env, content_hash=None, resolved_git_commit_id=None)
        lock = build_trial_lock(trial_config=config, task_download_result=download)
        paths.lock_path.write_text(lock.model_dump_json(exclude_none=True))
    for name, document in plan["files"].items():
        (paths.agent_dir / name).write_text(json.dumps(Trajectory(**document).to_json_dict()))
    reward, model = plan["reward"], ModelInfo(name="scripted-model", provider="scripted")
    if reward is not None:
        paths.reward_text_path.write_text(str(reward))
        paths.test_stdout_path.write_text(f"Scripted, in {paths.trial_dir}\\nREWARD: {reward}\\n")
    result = TrialResult(
        task_name=task.name, trial_name=config.trial_name, trial_uri=paths.trial_dir.as_uri(),
        task_id=config.task.get_task_id(), task_checksum=task.checksum, config=config,
        agent_info=AgentInfo(name=plan["agent"], version="1", model_info=model if plan["files"] else None),
        verifier_result=None if reward is None else VerifierResult(rewards={"reward": reward}),
        exception_info=ExceptionInfo.from_exception(TimeoutError(str(job))) if plan["fails"] else None,
        started_at=f"2026-12-01T10:00:0{number}Z",
    )
    paths.result_path.write_text(result.model_dump_json())

    # What `harbor traces export --sharegpt` does for a trial, short of making a Dataset of the rows.
    about = traces_utils.load_run_metadata(paths.trial_dir)
    sources = {"main": traces_utils.collect_conversations_from_trial(paths.trial_dir, about)}
    for source, found in (sources | traces_utils.collect_subagent_traces(paths.trial_dir, about)).items():
        for row in found:
            shared = traces_utils.openai_to_sharegpt(row["conversations"])
            rows.append(row | {"conversations_sharegpt": shared, "trace_source": source})
print(json.dumps(rows))
"""
VALIDATE = """
import json, sys
from pathlib import Path
from harbor.utils.trajectory_validator import TrajectoryValidator

validator, errors = TrajectoryValidator(), {}
for path in (path for root in sys.argv[1:] for path in Path(root).rglob("trajectory*.json")):
    validator.validate(path)
    errors[str(path)] = validator.errors
print(json.dumps(errors))
"""


def long_run():
    first, second = trajectory("the first file", 3), trajectory("the second file", 2)
    first["agent"]["tool_definitions"] = [{"type": "function", "function": {"name": "bash", "description": "Café"}}]
    first["steps"][0]["source"] = "system"
    first["steps"][1] |= {"reasoning_content": "Scripted thought, 任务."}
    first["steps"][2] |= {"message": "Scripted thought.</think>Scripted words."}
    first["steps"][2]["observation"]["results"].append({"content": "More\u2028output."})
    second["steps"][1]["is_copied_context"] = True
    return {
        "trajectory.json": first | {"continued_trajectory_ref": "trajectory.cont-1.json"},
        "trajectory.cont-1.json": second,
        "trajectory.summarization-1-summary.json": trajectory("the subagent"),
    }


def plan(agent, reward, files=None, *, fails=False, locked=True):
    return {"agent": agent, "reward": reward, "files": files or {}, "fails": fails, "locked": locked}


@pytest.fixture(scope="module")
def imported(tmp_path_factory, key):
    home = tmp_path_factory.mktemp("import")
    task = TaskBundle.example(home / "task-001", key).remove("qa-evidence").remove("trajectories")
    task.declare(reward={}, gates={}, runs={}, calibration=None, claims={})
    plans = [
        plan("oracle", 1),
        plan("nop", 0),
        plan("terminus-2", 1, long_run()),
        plan("terminus-2", 0.25, {"trajectory.json": trajectory("a late trial")}, fails=True),
        plan("terminus-2", None, {"trajectory.json": trajectory("an ungraded trial")}, fails=True),
        plan("terminus-2", 0, {"trajectory.json": trajectory("a trial with only a checksum")}, locked=False),
    ]
    theirs = ask("harbor", WRITE_JOB, task / "env", home / "job", json.dumps(plans), home=home)
    return task, bundlekit.import_job(home / "job", task), theirs


def test_job_of_harbors_own_models_is_bound_and_verifies(imported):
    task, report, _ = imported
    assert report.headline == "pass" and report.checks[0].detail.startswith("6 trials of this task, 6 known")
    assert task.packed().verify().verdict == "pass"
    host = str(task.path.parent).encode()
    assert not [path for path in task.path.rglob("*") if path.is_file() and host in path.read_bytes()]


def test_rows_are_harbors(imported):
    task, _, theirs = imported
    run = task / "trajectories/pass-at-4-scripted-model"
    ours = [json.loads(line) for line in (run / "traces.jsonl").read_bytes().splitlines()]
    assert pq.read_table(run / "traces.parquet").to_pylist() == ours and len(ours) == 11
    for our, their in zip(ours, theirs, strict=True):
        assert json.loads((run / our["trial_name"] / "trial.json").read_text())["name"] == their["trial_name"]
        our["tool_definitions"] = json.loads(our["tool_definitions"] or "null")
        additions = {"run_id": run.name, "trial_name": our["trial_name"], "reward": our["reward"]}
        assert our == {"tool_definitions": None} | their | additions


def bent(value, chance):
    """With some values, at any depth, swapped for ones of another type."""
    if chance.random() < 0.06:
        return chance.choice([None, True, -1, 1.5, "", "text", [], [1], ["text"], {}, {"key": 1}, [{}]])
    if isinstance(value, dict):
        return {key: bent(item, chance) for key, item in value.items()}
    return [bent(item, chance) for item in value] if isinstance(value, list) else value


def test_harbor_validates_every_trajectory_that_we_write(imported, task, tmp_path):
    job, chance = Job(tmp_path / "job"), random.Random(6)
    documents = [odd_trajectory(), *long_run().values()]
    documents += [bent(document, chance) for document in documents * 25]
    for number, document in enumerate(documents):
        job.trial(task.path, f"t{number}", 1).write(f"t{number}/agent/trajectory.json", json.dumps(document))
        job.write(f"t{number}/agent/images/shot.png", b"\x89PNG")
    task.remove("trajectories").declare(runs={}, calibration=None, claims={})
    assert bundlekit.import_job(job, task)
    errors = ask("harbor", VALIDATE, task.path, imported[0].path, EXAMPLE, home=tmp_path)
    assert len(errors) > 90 and not {path: found for path, found in errors.items() if found}
    # The trials are variations on a few, so they are copies.
    assert task.lint().errors == {"trials.duplicate"}
