"""Each task gets its own verdict, and the same one however the pack arrives."""

import random
from concurrent.futures import ThreadPoolExecutor

import click
import pytest
from msgspec.structs import replace

import bundlekit
from bundlekit._bundle import packs
from bundlekit._report.terminal import render
from tests.support import Item, items_of, tar_bytes, zip_bytes
from tests.support.packs import Pack

NAMES = ["task-001", "task-002", "task-003", "task-004"]
LITTER = b"\x00\x05\x16\x07 forks"


def rejected(outcome):
    return {task.name: set(task.errors) for task in outcome.report.tasks if task.verdict == "fail"}


def accepted(outcome):
    return [task.name for task in outcome.report.tasks if task.verdict == "pass"]


def hard_linked(items):
    first = {}
    for item in items:
        original = first.setdefault((item.kind, item.content), item.name) if item.kind in "fx" else item.name
        yield item if original == item.name else Item(item.name, original.encode(), "hard")


def shuffled(items):
    return random.Random(5).sample(items, len(items))


def littered(items):
    extra = ("._pack-1", "pack-1/._tasks", "pack-1/tasks/._task-001", "pack-1/tasks/task-001/._env")
    return [*items, *(Item(name, LITTER) for name in (*extra, "__MACOSX/pack-1/tasks/task-002/._env"))]


CARRIERS = {
    "sorted": lambda pack: tar_bytes(pack.items()),
    "reversed": lambda pack: tar_bytes(pack.items()[::-1]),
    "shuffled-hard-links": lambda pack: tar_bytes(hard_linked(shuffled(pack.items()))),
    "wrapped": lambda pack: tar_bytes(items_of(pack.path, "delivery/pack-1/")),
    "no-top-folder": lambda pack: tar_bytes(items_of(pack.path, "./")[::-1]),
    "named-tasks": lambda pack: tar_bytes(items_of(pack.path, "tasks/")[::-1]),
    "littered": lambda pack: tar_bytes(littered(pack.items())),
    "zip": lambda pack: zip_bytes(littered(pack.items())),
}


@pytest.mark.parametrize("form", CARRIERS)
def test_every_carrier_gives_the_folders_verdicts(pack, form):
    assert pack.archive(CARRIERS[form](pack)).verify(integrity_only=True, jobs=1).verdict == "pass"
    pack.write("tasks/task-002/env/instruction.md", "Changed.\n").remove("tasks/task-004/env/task.toml")
    outcome = pack.archive(CARRIERS[form](pack)).verify(integrity_only=True, jobs=2)
    assert rejected(outcome) == rejected(pack.verify(integrity_only=True, jobs=1))
    assert rejected(outcome) == {"task-002": {"tree.file-modified"}, "task-004": {"tree.file-missing"}}
    assert outcome.report.headline.startswith("fail, 2 of 4 tasks pass, 2 fail")
    assert outcome.paths("tree.file-modified") == {"tasks/task-002/env/instruction.md"}


def replace_with_copy(pack):
    pack.remove("tasks/task-002").copy("task-001", "task-002").declare(id="task-001")


def wrap(pack):
    pack.rename("tasks/task-002", "inner").rename("inner", "tasks/task-002/task-002")


FAULTS = {
    "missing": (lambda pack: pack.remove("tasks/task-002"), "pack.task-missing"),
    "swapped": (replace_with_copy, "tree.file-modified"),
    "re-signed": (lambda pack: pack.task("task-002").write("more.txt", "x").sealed(), "tree.file-modified"),
    "emptied": (lambda pack: pack.remove("tasks/task-002").mkdir("tasks/task-002"), "provenance.missing"),
    "wrapped": (wrap, "provenance.missing"),
    "link": (lambda pack: pack.remove("tasks/task-002").link("tasks/task-002", "task-001"), "pack.task-missing"),
    "file": (lambda pack: pack.remove("tasks/task-002").write("tasks/task-002", ""), "pack.task-missing"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_rejects_only_its_task(pack, fault):
    bend, code = FAULTS[fault]
    bend(pack)
    for carrier in ("folder", "tar"):
        outcome = pack.carried(carrier).verify(integrity_only=True, jobs=1)
        assert outcome.verdict == "fail"
        assert accepted(outcome) == ["task-001", "task-003", "task-004"]
        assert code in rejected(outcome)["task-002"]


def test_a_renamed_task_is_missing_and_unlisted(pack, carrier):
    outcome = pack.rename("tasks/task-002", "tasks/other").carried(carrier).verify(jobs=1)
    assert rejected(outcome) == {"other": {"tree.file-unexpected"}, "task-002": {"pack.task-missing"}}
    assert outcome.report.headline.startswith("fail, 3 of 4 tasks pass, 1 fail, 1 unlisted")


def test_a_link_in_place_of_the_tasks_folder(pack, carrier):
    outcome = pack.rename("tasks", "real").link("tasks", "real").carried(carrier).verify(jobs=1)
    assert list(rejected(outcome)) == NAMES


def test_a_link_over_a_task_rejects_it(pack):
    items = [*pack.items(), Item("pack-1/tasks/task-002", b"task-001", "l")]
    assert list(rejected(pack.archive(tar_bytes(items)).verify(jobs=1))) == ["task-002"]


def test_a_packs_link_cannot_leave_through_a_tasks_link(pack):
    pack.link("tasks/task-001/a/b/up", "../..").link("out", "tasks/task-001/a/b/up/../../../..")
    assert pack.sign(jobs=1).paths("archive.unsafe-path") == {"out"}
    assert pack.remove("out").link("docs/first", "../tasks/task-001").sign(jobs=1).verdict == "pass"
    assert pack.link("tasks/task-005", "task-001").sign(jobs=1).paths("archive.unsafe-path") == {"tasks/task-005"}


def test_a_task_needs_a_trusted_signature_of_its_own(pack, other_key):
    pack.task("task-002").remove("PROVENANCE.sig").sealed(key=other_key.private)
    assert rejected(pack.verify(jobs=1)) == {"task-002": {"signature.untrusted"}}
    assert pack.verify(trust=[pack.key.public, other_key.public], jobs=1).verdict == "pass"


def test_without_trust_nothing_is_accepted(pack):
    outcome = pack.verify(trust=None, jobs=1)
    assert (outcome.verdict, accepted(outcome)) == ("incomplete", [])


def test_a_pack_cannot_hold_a_pack(pack):
    Pack.example(pack / "tasks/inner", pack.key, 1).sealed(jobs=1)
    assert rejected(pack.sign(lint=False, jobs=1)) == {"inner": {"layout.invalid"}}


def test_a_changed_manifest_fails_the_pack_itself(pack, carrier):
    outcome = pack.declare(version="2").carried(carrier).verify(jobs=1)
    assert outcome.report.headline.startswith("fail, 4 of 4 tasks pass; the pack itself fails")
    assert outcome.paths("tree.file-modified") == {"manifest.json"}


def test_a_cut_or_damaged_archive_accepts_only_what_verified(pack):
    whole = tar_bytes(pack.items())
    cut = pack.archive(whole[: whole.index(b"pack-1/tasks/task-003/env/task.toml")]).verify(jobs=1)
    assert (cut.errors, accepted(cut)) == ({"archive.truncated"}, NAMES[:2])
    assert cut.report.pack.unread == 2
    ours = pack.packed(jobs=1).read()
    for offset in range(len(ours) - 1, 200, -len(ours) // 6):
        damaged = ours[:offset] + bytes([ours[offset] ^ 1]) + ours[offset + 1 :]
        assert pack.archive(damaged).verify(jobs=1).verdict == "fail"


def test_strict_and_integrity_only(pack):
    pack.write("tasks/task-002/qa-evidence/oracle/reward.txt", "0.5\n").sealed(jobs=1)
    assert list(rejected(pack.verify(jobs=1))) == ["task-002"]
    assert accepted(pack.verify(strict=True, jobs=1)) == []
    assert accepted(pack.verify(integrity_only=True, strict=True, jobs=1)) == NAMES
    pack.write("tasks/task-003/._x", LITTER)
    assert list(rejected(pack.verify(integrity_only=True, strict=True, jobs=1))) == ["task-003"]


@pytest.mark.parametrize("form", ["folder", "sorted", "reversed", "zip"])
def test_limits_count_for_each_task_apart(pack, form):
    pack.write("tasks/task-002/one-more.txt", "x").sealed(jobs=1)
    carried = pack if form == "folder" else pack.carried("zip") if form == "zip" else pack.archive(CARRIERS[form](pack))
    assert carried.verify(limits=bundlekit.Limits(max_entries=12), jobs=1).verdict == "pass"
    assert rejected(carried.verify(limits=bundlekit.Limits(max_entries=11), jobs=1)) == {"task-002": {"limit.exceeded"}}


@pytest.mark.parametrize("task", ["task-002", "unlisted"])
def test_a_bomb_is_passed_over_or_stops_the_reading(pack, monkeypatch, task):
    monkeypatch.setattr(packs, "SLACK", 1 << 16)
    monkeypatch.setattr("bundlekit._integrity.members.SLACK", 1 << 16)
    bomb = f"pack-1/tasks/{task}/zeros"
    links = [Item(f"{bomb}-{number:03}", bomb.encode(), "hard") for number in range(100)]
    archive = pack.archive(tar_bytes(sorted([*pack.items(), Item(bomb, bytes(20_000)), *links])))
    outcome = archive.verify(jobs=1)
    assert rejected(outcome) == {task: {"tree.file-unexpected"}}
    assert "far more" in outcome.said("tree.file-unexpected")
    assert len(accepted(outcome)) == 3 + (task == "unlisted")
    monkeypatch.setattr(packs, "_MOST_SKIPPED", 1000)
    stopped = archive.verify(jobs=1)
    assert list(rejected(stopped)) == [task]
    assert accepted(stopped) == NAMES[: 1 if task == "task-002" else 4]


def test_threads_may_verify_at_once(pack):
    archive = pack.packed(jobs=1)
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(lambda each: each.verify(jobs=2), [archive, pack, archive]))
    assert [accepted(outcome) for outcome in outcomes] == [NAMES] * 3


def test_the_terminal_report_stays_short_for_thousands(pack):
    report = pack.remove("tasks/task-002").verify(jobs=1).report
    finding, task = report.findings[0], report.tasks[1]
    names = [f"task-{number}" for number in range(3000)]
    findings = [replace(finding, path=f"tasks/{name}") for name in names]
    text = click.unstyle(render(replace(report, findings=findings, tasks=[replace(task, name=n) for n in names])))
    assert text.startswith("FAIL, 3 of 4 tasks pass, 1 fail")
    assert len(text.splitlines()) < 150
    assert "2,960 more" in text


def test_a_copy_that_kept_its_salts_fails_without_the_withheld_parts(key, tmp_path):
    parts = ["env/solution", "env/tests"]
    pack = Pack.example(tmp_path / "pack", key, 2).sealed(withhold=parts)
    pack.copy("task-001", "task-003").write("env/instruction.md", "Other words ask for the same thing.\n")
    report = pack.packed(lint=False).verify(jobs=1).report
    assert report.pack.rejection_reasons == {"pack.task-duplicate": 1}


def test_a_doubt_is_counted_in_the_headline_and_rejects_nothing(key, tmp_path):
    pack = Pack.example(tmp_path / "pack", key, 2, splits={"train": ["task-001", "task-001"]})
    twin = pack.add("task-003", repo="task-001")
    twin.write("env/tests/test.sh", pack.task("task-001").read("env/tests/test.sh").decode(), executable=True)
    report = bundlekit.lint(pack.path, jobs=1)
    assert report and report.headline.endswith("; 1 task may repeat another")
    assert "pack.task-similar" in report.tasks[2].warnings
    assert report.pack.splits == {"train": 1}
