import random

import pytest

import bundlekit
from tests.support import Outcome, tar_bytes
from tests.support.packs import Pack

SIZE = 30_000


@pytest.fixture(scope="module")
def cut(tmp_path_factory, key):
    """A pack of six tasks, and its three volumes. Tests leave both unchanged."""
    names = [f"task-{number:03}" for number in range(1, 7)]
    pack = Pack.example(tmp_path_factory.mktemp("cut") / "pack-1", key, 6, splits={"train": names})
    for name in names:
        pack.task(name).write("noise.bin", random.Random(name).randbytes(8000))
    return pack, pack.volumes(SIZE, jobs=1)


def together(volumes, **options):
    return Outcome(bundlekit.verify(volumes, trust=volumes[0].key.public, jobs=1, **options))


def without(pack, *tasks):
    """An archive of the signed pack's own files and every task but these."""
    return pack.archive(tar_bytes(item for item in pack.items() if not any(f"/task-00{n}" in item.name for n in tasks)))


def test_each_is_within_the_size_and_incomplete_alone(cut):
    _, volumes = cut
    assert [len(volume.read()) <= SIZE for volume in volumes] == [True] * 3
    alone = volumes[1].verify(jobs=1)
    assert alone.report.headline.startswith("incomplete, 2 of 6 tasks pass, 4 not read")
    assert [(task.name, task.verdict) for task in alone.report.tasks] == [("task-003", "pass"), ("task-004", "pass")]
    assert {check.name: check.status for check in alone.report.checks}["kinship"] == "skipped"
    linted = volumes[1].lint(jobs=1)
    assert (linted.verdict, linted.errors) == ("incomplete", set())


def test_together_they_account_for_the_whole(cut):
    pack, (one, two, three) = cut
    assert together([three, one, two]).report.tasks == pack.verify(jobs=1).report.tasks
    twice = together([one, two, two, three])
    assert (twice.verdict, twice.report.pack.accepted) == ("pass", 6)
    short = together([one, one, three])
    assert short.verdict == "incomplete"
    assert "Volume 2 of 3" in short.said("pack.volume-missing")


def test_a_volume_that_lost_tasks_fails(cut, tmp_path):
    pack, (one, _, three) = cut
    lost_one, lost_all = without(pack, 1, 2, 4, 5, 6), without(pack, 1, 2, 3, 4, 5, 6)
    assert together([one, lost_one, three]).paths("pack.task-missing") == {"tasks/task-004"}
    assert lost_one.unpack(tmp_path / "out", task="task-004").errors == {"pack.task-missing"}
    assert together([one, lost_all, three]).errors == lost_all.verify(jobs=1).errors == {"pack.task-missing"}


def test_a_damaged_volume_is_named(cut):
    pack, (one, _, three) = cut
    broken = pack.archive(without(pack, 1, 2, 5, 6).read()[:-3000], "broken.tar")
    outcome = together([one, broken, three])
    assert outcome.errors == {"archive.truncated"}
    assert "broken.tar" in outcome.said("archive.truncated")


def test_another_packs_volume_fills_no_gap(cut, pack):
    _, (one, two, _) = cut
    assert together([one, two, pack.volumes(1, jobs=1)[2]]).verdict == "incomplete"


def test_cutting_again_gives_the_same_bytes_whatever_the_jobs(cut):
    pack, volumes = cut
    expected = [volume.read() for volume in volumes]
    assert [volume.read() for volume in pack.volumes(SIZE, jobs=2)] == expected
    keyless = bundlekit.pack(pack, pack.path.parent / "x.tar.zst", volume_size=SIZE, jobs=1)
    assert len([path for path in keyless.written if path.endswith(".tar.zst")]) == 3


def test_an_earlier_cut_left_beside_is_warned_of_and_kept(pack, tmp_path):
    first = pack.pack(tmp_path / "x.tar.zst", volume_size=1, lint=False, jobs=1)
    assert first.warnings == {"pack.volume-oversize"}
    second = pack.pack(tmp_path / "x.tar.zst", volume_size=1 << 20, lint=False, jobs=1)
    assert "x.vol-002.tar.zst and 2 more" in second.said("pack.volume-stale")
    mixed = bundlekit.verify(sorted(tmp_path.glob("x.vol-*.tar.zst")), trust=pack.key.public, jobs=1)
    assert mixed.verdict != "pass"


def test_one_volume_unpacks_with_its_tasks(cut, tmp_path):
    outcome = cut[1][0].unpack(tmp_path / "out", jobs=1)
    assert outcome.verdict == "incomplete"
    assert sorted(path.name for path in (tmp_path / "out/tasks").iterdir()) == ["task-001", "task-002"]
    assert cut[1][0].unpack(tmp_path / "none", task="task-005").verdict == "incomplete"
    assert not (tmp_path / "none").exists()


def test_more_volumes_than_files_may_stay_open(tmp_path, key):
    volumes = Pack.example(tmp_path / "pack-1", key, 35).volumes(1, jobs=1)
    assert len(volumes) == 35
    assert together(volumes, integrity_only=True).report.pack.accepted == 35
