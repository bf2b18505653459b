import json

import pytest
from click.testing import CliRunner

import bundlekit
from bundlekit._cli.sign_commands import split_command as command
from tests.support.packs import Pack


@pytest.fixture
def pack(bundle, tmp_path):
    """Five families of two."""
    pack = Pack.example(tmp_path / "pack-1", bundle.key, count=0, note="größer")
    for number in range(10):
        pack.add(f"t{number}", repo=f"r{number // 2}")
    return pack


def manifest(pack):
    return json.loads((pack / "manifest.json").read_bytes())


def split(pack, share=0.2, jobs=1):
    return bundlekit.split(pack.path, eval=share, jobs=jobs)


def kinship(report):
    return [(each.code, each.path) for each in report.findings if each.code.startswith("pack.")]


def test_whole_families_go_to_one_side_and_other_fields_stay(pack):
    before = manifest(pack)
    report = split(pack, 0.4)
    after = manifest(pack)
    splits = after.pop("splits")
    assert (report.headline, after) == ("pass, 6 train, 4 eval; now sign the pack", before)
    assert len({int(name[1:]) // 2 for name in splits["eval"]}) == 2
    assert sorted(splits["train"] + splits["eval"]) == [f"t{number}" for number in range(10)]
    assert kinship(bundlekit.lint(pack.path, jobs=1)) == []


def test_jobs_do_not_matter_and_a_second_run_writes_nothing(pack):
    split(pack)
    first = manifest(pack)
    assert not split(pack).written
    pack.declare(splits={})
    split(pack, jobs=2)
    assert manifest(pack) == first


def test_earlier_sides_are_kept_and_lost_tasks_dropped(pack):
    pack.declare(splits={"train": ["t0", "gone"], "eval": ["t2"], "dev": ["t4"]})
    split(pack)
    assert manifest(pack)["splits"] == {
        "train": ["t0", "t1", "t6", "t7", "t8", "t9"],
        "eval": ["t2", "t3"],
        "dev": ["t4", "t5"],
    }


def test_task_that_joins_both_sides_changes_nothing(pack):
    pack.task("t2").declare(family="x")
    pack.declare(splits={"train": ["t0"], "eval": ["t2"]})
    pack.add("bridge", repo="r0", family="x")
    before = manifest(pack)
    report = split(pack)
    [finding] = report.findings
    assert (report.verdict, finding.code, finding.path) == ("fail", "pack.split-leak", "tasks/t2")
    assert "t0" in finding.message
    assert "bridge" in finding.message
    assert manifest(pack) == before


def test_share_that_cannot_be_met_is_said(pack):
    pack.declare(splits={"eval": ["t0", "t2", "t4"]})
    assert kinship(split(pack)) == [("pack.split-uneven", "manifest.json")]


def test_unreadable_task_changes_nothing(pack):
    pack.task("t3").write("manifest.json", "{")
    assert [each.path for each in split(pack).findings] == ["tasks/t3/manifest.json"]
    assert "splits" not in manifest(pack)


@pytest.mark.parametrize("share", [20, -0.1, float("nan"), "0.2"])
def test_share_must_be_a_fraction(tmp_path, share):
    with pytest.raises(bundlekit.UsageError, match="from 0 to 1"):
        bundlekit.split(tmp_path, eval=share)


def test_task_is_not_a_pack(pack):
    with pytest.raises(bundlekit.UsageError, match="not a pack"):
        bundlekit.split(pack / "tasks/t0", eval=0.2)


def test_command_takes_a_percentage(pack):
    result = CliRunner().invoke(command, [str(pack.path), "--eval", "40%", "--jobs", "1"])
    assert "6 train, 4 eval" in result.output


def test_lint_finds_leaks_and_tasks_on_no_side(pack):
    pack.declare(splits={"train": ["t0", "t2"], "eval": ["t1", "t2"]})
    assert kinship(bundlekit.lint(pack.path, jobs=1)) == [
        ("pack.split-leak", "tasks/t2"),
        ("pack.split-leak", "tasks/t1"),
        ("pack.split-unassigned", "manifest.json"),
    ]


def test_buyer_accepts_one_copy_and_sees_a_leak(pack):
    pack.copy("t0", "u0")
    pack.declare(splits={"train": ["t2"], "eval": ["t3"]})
    pack.sealed(jobs=1)
    report = bundlekit.verify(pack.path, trust=pack.key.public, jobs=1)
    rejected = {task.name: task.errors for task in report.tasks if task.verdict != "pass"}
    assert rejected == {"t3": ("pack.split-leak",), "u0": ("pack.task-duplicate",)}
