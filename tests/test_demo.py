import json

import pytest

import bundlekit
from bundlekit._cli.demo import EXAMPLE, copy_example
from bundlekit._cli.main import run


@pytest.fixture
def example(tmp_path):
    copy_example(tmp_path / "example-task")
    return tmp_path / "example-task"


def test_example_is_complete_and_has_no_warning(example):
    report = bundlekit.lint(example, strict=True)
    assert report.verdict == "pass", report.findings
    assert [check.name for check in report.checks if check.status == "skipped"] == ["replay", "signature"]
    gates = report.derived.gates
    assert {gate.kind for gate in gates} == {"oracle", "nop", "conforming", "faulty", "zero-tests", "cold-cache"}
    assert all(gate.bound and gate.repeats == 2 for gate in gates)


def test_example_is_small_and_has_no_name_that_a_wheel_would_drop(example):
    files = [path for path in example.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 250_000
    assert not list(EXAMPLE.rglob(".*"))


def test_example_says_that_its_runs_are_scripted(example):
    names = ("trajectory.json", "recording.cast", "stats.json", "traces.jsonl")
    files = [path for path in example.rglob("*") if path.name in names]
    assert len(files) == 11
    assert all("scripted" in path.read_text().lower() for path in [*files, example / "README.md"])


def test_demo_tells_the_story_and_keeps_its_files(tmp_path, capsys):
    assert run(["demo", str(tmp_path / "play")]) == 0
    story = capsys.readouterr().out
    landmarks = ["PASS", "tree.file-modified", "evidence.reward-mismatch", "dedup.overlap"]
    assert sorted(landmarks, key=story.index) == landmarks
    assert "shard-00.jsonl" in story
    assert run(["verify", str(tmp_path / "play/task.tar.zst"), "--trust", str(tmp_path / "play/vendor.pub")]) == 0


def test_demos_lie_is_validly_signed(tmp_path):
    assert run(["demo", str(tmp_path), "--quiet"]) == 0
    verify = ["verify", str(tmp_path / "inflated.tar.zst"), "--trust", str(tmp_path / "vendor.pub")]
    assert (run([*verify, "--integrity-only"]), run(verify)) == (0, 1)


def test_demo_prints_one_report_as_json(capsys):
    assert run(["demo", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["command"], report["verdict"]) == ("demo", "pass")


def test_demo_leaves_a_used_folder_alone(tmp_path):
    (tmp_path / "mine").write_text("kept")
    assert run(["demo", str(tmp_path)]) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
