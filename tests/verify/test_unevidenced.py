"""Removing or relabelling evidence never buys a pass."""

import json

import pytest

import bundlekit
from tests.support.packs import Pack
from tests.support.tasks import CART, SOLVED_CART, diff


def without_gates(task):
    return task.remove("qa-evidence").declare(gates={})


def nop_called_faulty(task):
    (task / "qa-evidence/nop").rename(task / "qa-evidence/idle")
    gates = json.loads(task.read("manifest.json"))["gates"]
    del gates["nop"]
    task.write("qa-evidence/idle/change.patch", diff("shop/cart.py", SOLVED_CART, CART))
    return task.declare(gates=gates | {"idle": "faulty"})


def false_reward_as_files(task):
    return task.write("qa-evidence/nop/reward.txt", "0.0000\n").declare(format="files/1")


def harbor_task_as_files(task):
    (task.remove("qa-evidence").declare(format="files/1") / "env").rename(task / "fix-login")
    return task


@pytest.fixture
def lenient(tmp_path):
    (path := tmp_path / "policy.toml").write_text("accept.unevidenced = true\n")
    return path


@pytest.mark.parametrize("change", [without_gates, nop_called_faulty, false_reward_as_files, harbor_task_as_files])
def test_it_is_incomplete_but_can_be_shipped_and_unpacked(task, change, lenient, tmp_path):
    archive = change(task).packed()
    outcome = archive.verify()
    assert outcome.verdict == "incomplete" and "evidence.absent" in outcome.warnings
    assert task.lint().verdict == archive.verify(integrity_only=True).verdict == "pass"
    assert "unevidenced" in (accepted := archive.verify(policy=lenient)).report.headline and accepted.verdict == "pass"
    assert archive.unpack(tmp_path / "out").verdict == "incomplete"
    assert (tmp_path / "out/manifest.json").read_bytes() == task.read("manifest.json")
    with pytest.raises(bundlekit.VerificationError, match=r"evidence\.absent"):
        bundlekit.open_bundle(archive, trust=task.key.public)


def test_in_a_pack(tmp_path, key, lenient):
    pack = Pack.example(tmp_path / "pack", key, count=3)
    without_gates(pack.task("task-001"))
    pack.task("task-002").declare(format="files/1")
    archive = pack.packed()
    assert [task.verdict for task in archive.verify().report.tasks] == ["incomplete", "incomplete", "pass"]
    assert archive.verify(policy=lenient).verdict == "pass"
    assert bundlekit.export(archive, tmp_path / "out", to="harbor", trust=key.public).verdict == "incomplete"
    assert not (tmp_path / "out").exists()
    assert bundlekit.export(archive, tmp_path / "out", to="harbor", trust=key.public, policy=lenient)


def test_pack_labelled_as_files(tmp_path, key):
    pack = Pack.example(tmp_path / "pack", key, count=1).declare(format="files/1")
    assert pack.sealed().verify().verdict == "incomplete"


def test_waiving_a_missing_folder_does_not_stand_for_its_evidence(task, tmp_path):
    (policy := tmp_path / "policy.toml").write_text('[severity]\n"layout.missing" = "note"\n')
    bundlekit.sign(task.remove("qa-evidence/nop"), key=task.key.private, lint=False)
    assert task.verify(policy=policy).verdict == "incomplete"


def test_deleting_only_the_trials_shows_and_meets_no_band(task, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("evidence.band = [0.0, 1.0]\n")
    task.remove("trajectories").declare(runs={}, calibration=None, claims={}).sealed()
    assert "no trials" in task.verify().report.headline
    assert task.verify(policy=policy).errors == {"policy.violated"}


def test_project_with_an_example_task_deep_inside_is_ordinary(bundle):
    assert bundle.write("docs/examples/hello/env/task.toml", "").sealed().verify().verdict == "pass"
