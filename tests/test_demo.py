import json

from bundlekit._cli.main import run


def test_demo_tells_the_story_and_keeps_its_files(tmp_path, capsys):
    assert run(["demo", str(tmp_path / "play")]) == 0
    story = capsys.readouterr().out
    assert story.index("PASS") < story.index("tree.file-modified") < story.index("dedup.overlap")
    assert "shard-00.jsonl" in story
    assert run(["verify", str(tmp_path / "play/task.tar.zst"), "--trust", str(tmp_path / "play/vendor.pub")]) == 0


def test_demo_prints_one_report_as_json(capsys):
    assert run(["demo", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["command"], report["verdict"]) == ("demo", "pass")


def test_demo_leaves_a_used_folder_alone(tmp_path):
    (tmp_path / "mine").write_text("kept")
    assert run(["demo", str(tmp_path)]) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
