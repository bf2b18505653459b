"""Signing, packing and unpacking a pack."""

import pytest

import bundlekit
from bundlekit._bundle.writer import ArchiveContents
from tests.support import Bundle, tar_bytes, tree_of
from tests.support.packs import Pack


@pytest.mark.parametrize("suffix", [".tar.zst", ".zip"])
def test_a_pack_unpacks_to_what_was_signed(pack, suffix):
    pack.write("tasks/README.md", "Four tasks.\n").write("docs/terms.md", "Terms.\n")
    unpacked = pack.packed(suffix, jobs=2).unpacked(jobs=2)
    assert tree_of(unpacked) == tree_of(pack)
    assert unpacked.verify(jobs=1).report.bundle.id == f"sha256:{bundlekit.hash(pack, jobs=1).content_root}"


def test_a_scattered_archive_unpacks_whole(pack):
    items = pack.items()
    late = next(item for item in items if item.name.endswith("task-001/manifest.json"))
    items.remove(late)
    assert tree_of(pack.archive(tar_bytes([*items, late])).unpacked(jobs=2)) == tree_of(pack)


def test_one_task_comes_out_past_a_bad_neighbour(pack, carrier, tmp_path):
    carried = pack.write("tasks/task-001/env/instruction.md", "Changed.\n").remove("tasks/task-004").carried(carrier)
    task = carried.unpacked(task="task-003")
    assert tree_of(task) == tree_of(pack.task("task-003"))
    assert task.verify().verdict == "pass"
    for options in ({"task": "task-001"}, {"task": "task-004"}, {"jobs": 1}):
        assert carried.unpack(tmp_path / "out", **options).verdict == "fail"
        assert not (tmp_path / "out").exists()
    assert not list(tmp_path.rglob(".bundlekit-*"))


def test_a_swapped_task_does_not_come_out(pack, tmp_path):
    pack.task("task-002").write("more.txt", "x").sealed()
    assert pack.unpack(tmp_path / "out", task="task-002").errors == {"tree.file-modified"}
    assert not (tmp_path / "out").exists()


def test_only_a_listed_task_can_be_asked_for(pack, tmp_path):
    pack.write("tasks/README.md", "Four tasks.\n").sealed(jobs=1)
    for name in ("task-009", "README.md", "../x"):
        with pytest.raises(bundlekit.BundlekitError, match="has no task"):
            pack.unpack(tmp_path / "out", task=name)


def test_only_the_tasks_that_need_it_are_signed(pack, other_key, monkeypatch):
    pack.sealed(key=other_key.private, jobs=1)
    assert len(pack.verify(trust=[pack.key.public, other_key.public], jobs=1).report.signers) == 2
    before = tree_of(pack.task("task-001"))
    pack.write("tasks/task-002/more.txt", "x")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1000")
    assert pack.packed(jobs=1).verify(jobs=1).verdict == "pass"
    assert tree_of(pack.task("task-001")) == before
    assert pack.verify(trust=other_key.public, jobs=1).errors == {"signature.untrusted"}


def test_without_a_key_a_changed_pack_is_refused(pack, tmp_path):
    pack.add("task-005").sealed()
    assert pack.pack(tmp_path / "x.tar.zst", key=None, jobs=1).paths("tree.file-unexpected") == {"tasks/task-005"}
    assert not list(tmp_path.glob("x.*"))


def test_one_bad_task_leaves_all_unsigned(tmp_path, key):
    pack = Pack.example(tmp_path / "pack-1", key, 2).remove("tasks/task-002/env/task.toml")
    before = tree_of(pack)
    assert pack.sign(jobs=1).verdict == pack.pack(tmp_path / "x.tar.zst", jobs=1).verdict == "fail"
    assert tree_of(pack) == before


def test_a_folder_must_bear_its_tasks_id_and_a_pack_needs_tasks(pack):
    assert pack.rename("tasks/task-002", "tasks/other").sign(jobs=1).errors == {"layout.invalid"}
    assert pack.remove("tasks").sign(jobs=1).errors == {"layout.missing"}


def test_exclude_covers_own_files_and_whole_tasks_and_warns_of_the_rest(pack):
    pack.declare(exclude=["*.log.tmp", "tasks/task-004/"]).write("a.log.tmp", "x").write(
        "tasks/task-001/b.log.tmp", "x"
    )
    assert pack.sign(lint=False, jobs=1).paths("layout.invalid") == {"tasks/task-001/b.log.tmp"}
    assert pack.packed(jobs=1).verify(jobs=1).report.pack.accepted == 3
    assert pack.verify(jobs=1).paths("tree.file-unexpected") == {"a.log.tmp", "tasks/task-004"}


def test_the_summary_counts_the_vendors_exclusions(pack):
    pack.declare(exclusions=[{"id": "a", "reason": "flaky"}, {"reason": "flaky"}, {"reason": "too easy"}])
    summary = pack.sealed(jobs=1).verify(jobs=1).report.pack
    assert (summary.candidates, summary.accepted, summary.exclusion_reasons) == (7, 4, {"flaky": 2, "too easy": 1})


def test_an_interrupted_pack_leaves_no_archive_and_can_be_run_again(tmp_path, key, monkeypatch):
    pack, stage = Pack.example(tmp_path / "pack-1", key), ArchiveContents.stage

    def interrupted(packable, staging):
        paths = stage(packable, staging)
        if packable.root.name == "task-003":
            raise KeyboardInterrupt
        return paths

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ArchiveContents, "stage", interrupted)
        pack.pack(tmp_path / "x.tar.zst", jobs=1)
    assert [path.name for path in tmp_path.iterdir()] == ["pack-1"]
    assert not list(pack.task("task-003").path.glob("[.P]*"))
    assert Bundle(pack / "tasks/task-002", key).verify().verdict == "pass"
    assert pack.packed(jobs=1).verify(jobs=1).verdict == "pass"


def test_lint_reads_an_unsigned_archive_in_any_order(tmp_path, key):
    pack = Pack.example(tmp_path / "pack-1", key, 2)
    assert pack.archive(tar_bytes(pack.items()[::-1])).lint(jobs=1).report.tasks == pack.lint(jobs=1).report.tasks


def test_hash_holds_each_task_to_the_rules_apart(pack):
    assert bundlekit.hash(pack, limits=bundlekit.Limits(max_entries=11), jobs=1).verdict == "pass"
    findings = bundlekit.hash(pack.link("tasks/task-002/next", "../task-003"), jobs=1).findings
    assert [(each.code, each.path) for each in findings] == [("archive.unsafe-path", "tasks/task-002/next")]


def test_small_tasks_and_large_ones_are_packed_alike_and_all_signed(tmp_path, key, monkeypatch):
    monkeypatch.setattr("bundlekit._sign.prepare_pack._MAX_SYNCED_SINGLY", 2)
    pack = Pack.example(tmp_path / "pack-1", key, count=5)
    pack.task("task-001").write("PROVENANCE.withheld.txt", "An ordinary file.\n")
    pack.task("task-002").write("notes.txt", "Too long to be kept while the others are read.\n" * 2000)
    (pack / "tasks/task-003/link").symlink_to("manifest.json")
    (pack / "tasks/task-003/empty").mkdir()
    assert tree_of(pack.packed(jobs=2).unpacked()) == tree_of(pack)
    assert pack.verify().verdict == "pass"
