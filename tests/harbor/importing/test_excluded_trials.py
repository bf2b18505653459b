"""Trials count as Harbor counts them, and one that was shown the solution is not training data."""

import json

import pyarrow.parquet as pq
import pytest

import bundlekit
from tests.support.jobs import write_job
from tests.support.tasks import CART, SOLVED_CART, diff

PATCH = diff("shop/cart.py", CART, SOLVED_CART)
WRITE = (f"cat > shop/cart.py <<'EOF'\n{SOLVED_CART}EOF", "")
SHOW = ("git show 4f2a9c1", f"commit 4f2a9c1\n\n    Add vouchers\n\n{PATCH}")
NUMBERED = "".join(f"{number:6}\t{line}\n" for number, line in enumerate(SOLVED_CART.splitlines(), 1))
SAW = "trials.saw-solution"


def act(job, trial, *actions, name="trajectory.json"):
    steps = [{"source": "user", "message": "Solve the task."}]
    for command, output in actions:
        call = {"function_name": "bash", "arguments": {"command": command}}
        results = {"results": [{"content": output}]}
        steps.append({"source": "agent", "message": f"Scripted {trial}.", "tool_calls": [call], "observation": results})
    job.write(f"{trial}/agent/{name}", {"agent": {"name": "terminus-2", "version": "1"}, "steps": steps})


def rewards(outcome):
    return outcome.report.derived.runs[0].rewards


def exported(task, key, tmp_path):
    """The reward of each trial that `export` writes. `open_bundle` must give the same rows."""
    task.packed()
    assert bundlekit.export(task.path, tmp_path / "out", to="traces", trust=key.public).verdict == "pass"
    rows = pq.read_table(tmp_path / "out/data").to_pylist()
    with bundlekit.open_bundle(task.path, trust=key.public) as bundle:
        assert bundle.traces().to_pylist() == rows
    return {row["trial_name"]: row["reward"] for row in rows}


def test_rate_limited_trials_are_kept_but_not_counted(bare, job, take, key, tmp_path):
    job = write_job(job, bare.path, (1, 1))
    for name in ("limited-a", "limited-b", "limited-c"):
        job.trial(bare.path, name, 0.5, exception="ApiRateLimitError").update(f"{name}/result.json", reward_valid=False)
    outcome = take()
    assert rewards(outcome) == [1, 1, None, None, None]
    assert "ApiRateLimitError" in outcome.said("trials.incomplete")
    assert json.loads(bare.read("trajectories/pass-at-5-scripted-model/stats.json"))["mean"] == 1
    assert list(exported(bare, key, tmp_path).values()) == [1, 1, None, None, None]
    bare.declare(calibration={"runs": ["pass-at-5-scripted-model"], "band": [0.3, 0.8]})
    assert bare.lint().errors == {"trials.out-of-band"}


@pytest.mark.parametrize(
    ("exception", "fields", "counted"),
    [
        ("ApiOverloadedError", {}, False),
        ("AgentTimeoutError", {}, True),
        ("AgentTimeoutError", {"reward_valid": False}, False),
        ("ApiRateLimitError", {"reward_valid": True}, True),
        (None, {"reward_valid": False}, True),
        (None, {"step_results": [{"exception_info": {"exception_type": "CancelledError"}}]}, False),
    ],
)
def test_only_an_exception_voids_a_reward(bare, job, take, exception, fields, counted):
    job.trial(bare.path, "one", 1, exception=exception).update("one/result.json", **fields)
    assert rewards(take()) == [1 if counted else None]


def test_void_run_is_neither_a_gate_nor_gold(bare, job, take):
    job.trial(bare.path, "nop", 0, agent="nop", exception="HealthcheckError")
    job.trial(bare.path, "one", 1, exception="ApiRateLimitError")
    assert take(gold="one").verdict == "fail"
    assert not (bare / "qa-evidence").exists()
    assert not (bare / "trajectories/gold").exists()


@pytest.mark.parametrize(
    "setting",
    [
        {"verifier": {"import_path": "lenient:Verifier"}},
        {"verifier": {"disable": True}},
        {"install_only": True},
        {"environment": {"mounts": [{"type": "bind", "source": "/srv/easy", "target": "/tests"}]}},
    ],
)
def test_job_that_replaces_the_tests_is_no_evidence(bare, job, take, setting):
    write_job(job, bare.path, (1,))
    for name in ("oracle-a", "nop-a", "trial-a"):
        job.update(f"{name}/lock.json", **setting)
    assert take().errors == {"evidence.unbound"}
    assert not (bare / "qa-evidence").exists()
    assert not (bare / "trajectories").exists()


@pytest.mark.parametrize(("name", "bound"), [("PYTEST_ADDOPTS", False), ("JUDGE_API_KEY", True)])
def test_variable_for_the_grader_unbinds_a_trial(bare, job, take, name, bound):
    job.trial(bare.path, "one", 1).update("one/lock.json", verifier={"env": {name: "x"}})
    assert ("evidence.unbound" not in take().warnings) == bound


def test_trial_that_read_the_solution_is_not_gold_counted_or_exported(bare, job, take, key, tmp_path):
    write_job(job, bare.path, (1, 1, 0))
    act(job, "trial-a", SHOW, WRITE)
    outcome = take(gold="trial-a")
    assert (outcome.errors, rewards(outcome)) == ({SAW}, [None, 1, 0])
    assert not (bare / "trajectories/gold").exists()
    assert exported(bare, key, tmp_path) == {"trial-2": 1, "trial-3": 0}


@pytest.mark.parametrize(
    ("actions", "saw"),
    [
        ([("git log -p --color | head -20", PATCH[:520].replace("\n+", "\n\x1b[32m+"))], True),
        ([("git show origin/main:shop/cart.py | cat -n", NUMBERED), WRITE], True),
        ([("cat /solution/canonical.patch", json.dumps({"output": PATCH}))], True),
        ([("git cherry-pick -n 4f2a9c1", ""), ("git diff HEAD", PATCH)], True),
        ([("cat shop/cart.py", CART), WRITE, ("git diff", PATCH), ("cat -n shop/cart.py", NUMBERED)], False),
        ([("git log", ""), WRITE, ("git commit -am Fix", ""), SHOW], False),
        ([("python /tmp/make_the_fix.py", ""), ("git diff", PATCH)], False),
    ],
)
def test_seeing_is_told_from_writing(bare, job, take, actions, saw):
    act(job.trial(bare.path, "one", 1), "one", *actions)
    assert (SAW in take().warnings) == saw
    assert (SAW in bare.lint().warnings) == saw


@pytest.mark.parametrize(("first", "saw"), [("sed -i 's/sum/fsum/' shop/cart.py", False), ("ls", True)])
def test_one_line_fix(bare, job, take, first, saw):
    patch = diff("shop/cart.py", CART, CART.replace("sum(", "fsum("))
    bare.write("env/solution/canonical.patch", patch)
    act(job.trial(bare.path, "one", 1), "one", (first, ""), ("git show", patch))
    assert (SAW in take().warnings) == saw


def test_reading_what_a_subagent_wrote_is_innocent(bare, job, take):
    act(job.trial(bare.path, "one", 1), "one", ("cat shop/cart.py", SOLVED_CART))
    act(job, "one", WRITE, name="trajectory.helper.json")
    assert SAW not in take().warnings
