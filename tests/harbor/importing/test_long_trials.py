import json

import pyarrow.parquet as pq
import pytest

import bundlekit
from bundlekit._harbor import import_runs
from tests.support import Outcome

RUN = "trajectories/pass-at-2-scripted-model"


def stored(task, run=RUN):
    return [json.loads(line) for line in task.read(f"{run}/traces.jsonl").splitlines()]


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def exported(task, key, out, **options):
    assert bundlekit.sign(task.path, key=key.private)
    assert bundlekit.export(task.path, to="traces", output=out, trust=key.public, **options)
    return pq.read_table(out / "data").to_pylist()


@pytest.fixture
def job(job, bare):
    return job.trial(bare, "oracle", 1, agent="oracle").trial(bare, "nop", 0, agent="nop")


def test_a_long_trial_takes_room_in_step_with_its_turns(bare, job, take):
    take(job.trial(bare, "a", 0.5, turns=400).trial(bare, "b", 0.5, turns=400))
    assert [(row["episode"], row["turns_covered"]) for row in stored(bare)] == [("episode-399", 400)] * 2
    assert size_of(bare.path / RUN) < 3 * size_of(job.path)
    assert json.loads(bare.read("manifest.json"))["claims"]["trace_rows"] == 800
    report = bundlekit.lint(bare.path)
    assert report.verdict == "pass" and report.derived.trace_rows == 800


def test_fifty_turns_keep_a_row_each(bare, job, take):
    take(job.trial(bare, "a", 0.5, turns=50).trial(bare, "b", 0.5, turns=3))
    assert len(stored(bare)) == 53 and "turns_covered" not in stored(bare)[0]


def test_export_gives_the_rows_that_folding_left_out(bare, job, take, key, tmp_path, monkeypatch):
    job.trial(bare, "a", 1, turns=60).trial(bare, "b", 0.5, turns=3)
    document = job.read("a/agent/trajectory.json")
    document["steps"][30]["is_copied_context"] = True
    job.write("a/agent/trajectory.json", document)
    take()
    assert [row["turns_covered"] for row in stored(bare)] == [29, 30, 1, 1, 1]
    folded = exported(bare, key, tmp_path / "folded")
    assert len(exported(bare, key, tmp_path / "whole", whole_conversations=True)) == 2

    monkeypatch.setattr(import_runs, "MOST_UNFOLDED", 1000)
    bare.remove(f"{RUN}/traces.jsonl")
    take()
    assert len(stored(bare)) == 62
    assert folded == exported(bare, key, tmp_path / "unfolded")


def test_another_import_still_counts_every_turn(bare, job, take, tmp_path):
    take(job.trial(bare, "a", 0.5, turns=60))
    take(type(job)(tmp_path / "second").trial(bare, "b", 0.5, model="other", turns=2))
    assert json.loads(bare.read("manifest.json"))["claims"]["trace_rows"] == 62


@pytest.mark.parametrize("count", [59, 61, 0, -1, 60.5, "60", True, None, 10**30, float("inf"), [60]])
def test_a_row_cannot_misstate_the_turns_that_it_covers(bare, job, take, count):
    take(job.trial(bare, "a", 0.5, turns=60).trial(bare, "b", 0.5, turns=60))
    first, second = stored(bare)
    bare.remove(f"{RUN}/traces.parquet")
    bare.write(f"{RUN}/traces.jsonl", f"{json.dumps(first | {'turns_covered': count})}\n{json.dumps(second)}\n")
    assert "traces.mismatch" in Outcome(bundlekit.lint(bare.path)).errors


def test_a_broken_trajectory_is_not_blamed_on_its_traces(bare, job, take):
    take(job.trial(bare, "a", 0.5, turns=60).trial(bare, "b", 0.5, turns=60))
    min((bare.path / RUN).rglob("trajectory.json")).write_text("{")
    errors = Outcome(bundlekit.lint(bare.path)).errors
    assert errors and errors.isdisjoint({"traces.mismatch", "claim.mismatch"})
