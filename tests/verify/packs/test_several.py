import pytest

import bundlekit
from tests.support.packs import Pack


@pytest.fixture
def deliveries(key, tmp_path):
    """Everything that `pack` wrote for two deliveries, of which the second follows one that is not there."""
    (tmp_path / "out").mkdir()
    for name, fields in (("jan", {}), ("mar", {"previous": "sha256:" + "0" * 64})):
        pack = Pack.example(tmp_path / name, key, 0, **fields)
        pack.add(f"{name}-task")
        bundlekit.pack(pack.path, tmp_path / f"out/{name}.tar.zst", key=key.private, jobs=1)
    return sorted((tmp_path / "out").iterdir())


def test_checksum_files_beside_their_archives_are_passed_over(deliveries, key, tmp_path):
    january, march = deliveries[:2], deliveries[2]
    assert january[1].name == "jan.tar.zst.sha256"
    assert bundlekit.verify(january, trust=key.public, jobs=1)
    assert not bundlekit.verify(january[1], trust=key.public, jobs=1)
    assert bundlekit.dedup(march, against=january, jobs=1)
    assert bundlekit.index(january, tmp_path / "index", jobs=1)


def test_report_says_that_the_chain_broke_and_that_tasks_were_not_compared(deliveries, key):
    report = bundlekit.verify(deliveries, trust=key.public, jobs=1)
    assert report.headline == "fail, the chain of deliveries is broken"
    assert {check.name: check.status for check in report.checks}["redelivery"] == "skipped"


def test_diff_notices_deliveries_in_the_wrong_order(key, tmp_path):
    old = Pack.example(tmp_path / "jan", key, 1).sealed()
    new = Pack.example(tmp_path / "feb", key, 2, previous=old.verify(jobs=1).report.bundle.id)
    hints = {each.code: each.hint for each in bundlekit.diff(new.path, old.path, jobs=1).findings}
    assert "swap them" in hints["claim.supersedes-missing"]


def test_split_counts_the_names_that_it_drops(key, tmp_path):
    pack = Pack.example(tmp_path / "pack", key, 2, splits={"eval": ["tasks/task-001"]})
    assert "dropped 1 name" in bundlekit.split(pack.path, eval=0.5, jobs=1).headline


def test_headline_counts_the_tasks_that_supersede(key, tmp_path):
    old = Pack.example(tmp_path / "jan", key, 1).sealed()
    new = Pack.example(tmp_path / "feb", key, 2)
    new.task("task-001").declare(supersedes=old.verify(jobs=1).report.tasks[0].id)
    report = bundlekit.dedup(new.path, against=old.path, jobs=1)
    assert report and "1 task not new" in report.headline
