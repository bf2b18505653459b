import json
import shutil

import pytest

import bundlekit
from tests.support import Bundle, Outcome
from tests.support.packs import Pack, small_task


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


@pytest.fixture
def harbor(tmp_path, key):
    for name in ("fix login", "two"):
        shutil.copytree(small_task(tmp_path / "made" / name, key) / "env", tmp_path / "harbor" / name)
    return tmp_path / "harbor"


def test_a_folder_of_harbor_tasks_becomes_a_pack_that_verifies(harbor, tmp_path, key):
    (harbor / "notes").mkdir()
    pack = Bundle(tmp_path / "june", key)
    first = Outcome(bundlekit.init(pack, from_task=harbor, license="MIT"))
    assert str(harbor / "notes") in first.paths("layout.missing")
    assert bundlekit.init(pack, from_task=harbor, producer="Vendor")
    assert {manifest(each)["producer"] for each in (pack.path, pack / "tasks/two")} == {"Vendor"}
    report = pack.packed(lint=True, jobs=1).verify(jobs=1).report
    assert [(each.name, each.verdict) for each in report.tasks] == [("fix-login", "incomplete"), ("two", "incomplete")]


def test_tasks_are_initialised_in_place_past_one_that_fails(tmp_path, key):
    pack = Pack.example(tmp_path / "p", key, 3).remove("manifest.json").remove("tasks/task-003/manifest.json")
    kept = pack.remove("tasks/task-001/env").read("tasks/task-002/manifest.json")
    report = bundlekit.init(pack, producer="Vendor", license="MIT")
    assert [each.verdict for each in report.tasks] == ["fail", "pass", "pass"]
    assert (manifest(pack.path)["format"], manifest(pack.path)["producer"]) == ("predev-pack/1", "Vendor")
    assert manifest(pack / "tasks/task-003")["id"] == "task-003"
    assert pack.read("tasks/task-002/manifest.json") == kept


def test_names_that_would_collide_are_refused_before_anything_is_written(harbor, tmp_path):
    shutil.copytree(harbor / "two", harbor / "fix-login")
    with pytest.raises(bundlekit.UsageError, match="same id"):
        bundlekit.init(tmp_path / "new", from_task=harbor)
    assert not (tmp_path / "new").exists()


def test_from_can_be_repeated_to_name_the_producer(harbor, tmp_path):
    new = tmp_path / "new"
    for producer, expected in ((None, "Unknown"), ("Vendor", "Vendor"), ("Another", "Vendor")):
        assert bundlekit.init(new, from_task=harbor / "two", producer=producer)
        assert manifest(new)["producer"] == expected
    with pytest.raises(bundlekit.UsageError, match="never overwritten"):
        bundlekit.init(new, from_task=harbor / "fix login")
