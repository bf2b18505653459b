"""A task keeps its split and its pack's findings wherever it goes."""

import json
from pathlib import Path

import msgspec
import pytest

import bundlekit
from bundlekit._cli.main import run
from bundlekit._dedup import deliveries
from tests.support import Outcome
from tests.support.packs import Pack, small_task
from tests.support.tasks import TaskBundle


@pytest.fixture(scope="module")
def doubled(tmp_path_factory, key):
    """task-009 repeats task-001, and task-008 is in eval on the repo of task-002, which is in train."""
    splits = {"train": ["task-001", "task-002", "task-009"], "eval": ["task-003", "task-008"]}
    pack = Pack.example(tmp_path_factory.mktemp("doubled") / "pack", key, 3, splits=splits)
    pack.copy("task-001", "task-009")
    pack.add("task-008", repo="task-002")
    return pack.packed(lint=False, jobs=1)


@pytest.mark.parametrize(("command", "folder"), [(["unpack"], "out/tasks"), (["export", "--to=harbor", "-o"], "out")])
def test_task_may_repeat(doubled, command, folder, tmp_path, key):
    options = ["--trust", str(key.public), "--task", "task-001", "--task", "task-003", "--quiet", "--jobs=1"]
    assert run([command[0], str(doubled.path), *command[1:], str(tmp_path / "out"), *options]) == 0
    assert sorted(path.name for path in (tmp_path / folder).glob("task-*")) == ["task-001", "task-003"]


@pytest.mark.parametrize(("name", "code"), [("task-009", "pack.task-duplicate"), ("task-008", "pack.split-leak")])
def test_rejected_task_does_not_come_out(doubled, name, code, tmp_path, key):
    assert doubled.unpack(tmp_path / "out", task=name, jobs=1).errors == {code}
    exported = bundlekit.export(doubled, tmp_path / "out", to="harbor", trust=key.public, task=["task-003", name])
    assert exported.verdict == "fail" and not (tmp_path / "out").exists()
    with pytest.raises(bundlekit.VerificationError, match=code):
        bundlekit.open_bundle(doubled, trust=key.public, task=name, jobs=1)
    assert doubled.unpack(tmp_path / "out", task=name, integrity_only=True).verdict == "pass"


@pytest.mark.parametrize("command", ["verify", "dedup"])
def test_attestation_counts_for_the_task_that_it_fails(command, tmp_path, key, other_key):
    pack, receipt = Pack.example(tmp_path / "pack", key, 2), tmp_path / "receipt"
    pack.task("task-001").declare(source={"license": "GPL-3.0-only"})
    signing = {"attest": receipt, "key": other_key.private, "jobs": 1}
    pack.sealed(jobs=1)
    (policy := tmp_path / "policy.toml").write_text('accept.licenses = ["MIT"]\n')

    def attest():
        if command == "verify":
            return pack.verify(policy=policy, **signing)
        return bundlekit.dedup(pack, against=pack.task("task-001").path, **signing)

    def taken(name, folder):
        options = {"attestation": receipt, "trust": [key.public, other_key.public], "jobs": 1}
        return pack.unpack(tmp_path / folder, task=name, **options)

    assert attest().verdict == "fail"
    assert taken("task-001", "a").errors == {"provenance.attested-failure"}
    assert taken("task-002", "b").verdict == "pass"
    if command == "verify":
        policy.write_text('accept.licenses = ["MIT"]\naccept.formats = ["predev-task/1"]\n')
        assert attest().verdict == taken("task-002", "c").verdict == "fail", "the pack itself was refused"


def test_eval_task_never_lands_in_train(tmp_path, key, other_key):
    pack = Pack.example(tmp_path / "pack", key, 1, splits={"train": ["task-001"], "eval": ["exam"]})
    TaskBundle.example(pack / "tasks/exam", key)
    alone = pack.sealed(jobs=1).unpacked(task="exam", jobs=1)
    assert alone.verify().report.bundle.id == pack.task("exam").verify().report.bundle.id
    bundlekit.sign(alone, key=other_key.private)
    for number, source in enumerate([alone, alone.packed(), pack.task("exam")]):
        assert bundlekit.export(source, tmp_path / f"{number}", to="traces", trust=key.public)
        assert [path.name[:5] for path in (tmp_path / f"{number}/data").iterdir()] == ["eval-"]
    assert bundlekit.export(alone, tmp_path / "tasks", to="harbor", trust=key.public)
    assert "exam-eval" in [each["name"] for each in json.loads((tmp_path / "tasks/registry.json").read_text())]
    with pytest.raises(bundlekit.UsageError, match="no split 'train'"):
        bundlekit.export(alone, tmp_path / "train", to="traces", trust=key.public, split="train")


def two_deliveries(folder, key, before, after):
    old = Pack.example(folder / "old", key, 1, splits={before: ["task-001"]} if before else {}).sealed(jobs=1)
    new = Pack.example(folder / "new", key, 0, splits={after: ["again"]} if after else {})
    new.add("again", seed="task-001", supersedes=old.task("task-001").verify().report.bundle.id)
    return old, new


@pytest.mark.parametrize(
    ("before", "after", "leaks"),
    [("train", "eval", True), ("eval", "train", True), (None, "eval", True), ("eval", None, True)]
    + [(side, side, False) for side in ("eval", None)],
)
def test_superseding_does_not_change_sides(before, after, leaks, tmp_path, key):
    old, new = two_deliveries(tmp_path, key, before, after)
    assert bundlekit.index(old.path, tmp_path / "index", jobs=1)
    for earlier in (old.path, tmp_path / "index"):
        outcome = Outcome(bundlekit.dedup(new, against=earlier, jobs=1))
        assert (outcome.verdict, outcome.errors) == (("fail", {"pack.split-leak"}) if leaks else ("pass", set()))


def test_task_taken_out_has_its_split_in_dedup(tmp_path, key):
    old, _ = two_deliveries(tmp_path, key, "eval", None)
    alone = old.unpacked(task="task-001", jobs=1)
    new = small_task(tmp_path / "again", key, seed="task-001", supersedes=alone.verify().report.bundle.id)
    assert Outcome(bundlekit.dedup(new, against=alone.path, jobs=1)).errors == {"pack.split-leak"}


def test_index_without_splits_is_incomplete_until_updated(tmp_path, key):
    old, new = two_deliveries(tmp_path, key, "train", "eval")
    [delivery] = deliveries.read_earlier({Path(old): []}, deliveries.Request(limits=bundlekit.Limits()))
    deliveries.add_deliveries(tmp_path / "index", [msgspec.structs.replace(delivery, splits=None)])
    assert bundlekit.dedup(new, against=tmp_path / "index", jobs=1).verdict == "incomplete"
    assert bundlekit.index(old.path, tmp_path / "index", jobs=1)
    assert bundlekit.dedup(new, against=tmp_path / "index", jobs=1).verdict == "fail"
