import json
import shutil

import pytest

import bundlekit
from bundlekit._cli.main import run
from tests.gates.graded import Graded
from tests.support import Outcome
from tests.support.packs import Pack, small_task
from tests.support.tasks import REPO, RUN

OTHER = "sha256:" + "1" * 64


def identity(bundle):
    return "sha256:" + bundlekit.hash(bundle).content_root


def copy(old):
    return type(old)(shutil.copytree(old.path, old._fresh(old.path.name), symlinks=True), old.key)


def successor(old):
    return copy(old).declare(version="2", supersedes=identity(old))


def diff(old, new, **options):
    return Outcome(bundlekit.diff(old, new, jobs=1, **options))


def files(outcome):
    return {each.path: (each.role, each.change) for each in outcome.report.changes.files}


@pytest.fixture
def small(tmp_path, key):
    return small_task(tmp_path / "small", key)


def test_a_folder_equals_its_archive(bundle, carrier):
    outcome = diff(bundle.declare(supersedes=OTHER).sealed(), bundle.carried(carrier))
    assert (outcome.report.headline, outcome.report.findings) == ("pass, no differences", [])


def test_each_kind_of_change_is_told_and_none_fails(bundle):
    new = successor(bundle).rename("README.md", "GUIDE.md").write("empty/a", "a").remove("run")
    outcome = diff(bundle, new.write("bin/run.sh", bundle.read("bin/run.sh"), executable=False))
    assert files(outcome) == {
        "GUIDE.md": ("documents", "renamed"),
        "bin/run.sh": ("other", "mode"),
        "empty/a": ("other", "added"),
        "run": ("other", "removed"),
        "manifest.json": ("manifest", "changed"),
    }
    assert {each.field for each in outcome.report.changes.fields} == {"version", "supersedes"}
    assert (outcome.verdict, outcome.report.findings) == ("pass", [])


@pytest.mark.parametrize(
    ("path", "role", "stale", "outdated"),
    [
        ("env/tests/run.sh", "grader", 6, True),
        (f"{REPO}/README.md", "repo", 6, True),
        ("env/solution/solve.sh", "solution", 5, False),
        ("env/instruction.md", "instruction", 0, True),
        ("qa-evidence/renamed/change.patch", "evidence", 1, False),
        ("env/README.md", "documents", 0, False),
    ],
)
def test_a_change_has_its_consequences(task, path, role, stale, outdated):
    outcome = diff(task, successor(task).write(path, "# edited\n"))
    assert files(outcome)[path][0] == role
    assert len(outcome.paths("evidence.stale")) == stale
    assert (RUN in outcome.paths("trials.outdated")) == outdated
    assert outcome.verdict == ("fail" if stale else "pass")


def test_rerun_evidence_is_not_stale_even_with_the_same_log(tmp_path, key):
    old = Graded.example(tmp_path / "calc", key).recorded()
    new = successor(old).grading("# a comment")
    assert "The grader changed, the evidence was not rerun" in diff(old, new).said("evidence.stale")
    assert diff(old, new.recorded()).report.findings == []


def test_rewards_that_moved_are_noted(task):
    outcome = diff(task, successor(task).result("qa-evidence/nop", (1, 0)))
    assert "from 0.1429 to 0.0714" in outcome.said("evidence.reward-moved")
    assert outcome.verdict == "pass"


def test_succession_is_checked(small):
    new = copy(small).write("README.md", "New.\n")
    assert diff(small, new).warnings == {"claim.supersedes-missing", "claim.version-unchanged"}
    assert diff(small, new, strict=True).verdict == "fail"
    assert diff(small, new.declare(version="2", supersedes=OTHER)).errors == {"claim.mismatch"}


def test_a_lost_exec_bit_does_not_lose_the_signed_id(small):
    new = successor(small.sealed())
    (small / "env/tests/test.sh").chmod(0o644)
    outcome = diff(small, new)
    assert (outcome.verdict, outcome.warnings) == ("pass", {"provenance.mismatch"})


def test_damage_and_a_broken_manifest_are_never_no_difference(small):
    archive = small.packed()
    assert "In NEW" in diff(archive, archive.archive(archive.read()[:-40])).report.findings[0].message
    assert diff(copy(small).write("manifest.json", "{"), small).errors == {"layout.invalid"}


@pytest.mark.parametrize("as_pack", [False, True])
def test_withheld_parts_go_to_their_own_version(tmp_path, key, as_pack):
    old = Pack.example(tmp_path / "p", key, 2) if as_pack else small_task(tmp_path / "t", key)
    prefix = "tasks/task-001/" * as_pack
    first = old.sealed(withhold=["env/tests"]).packed()
    second = successor(old).write(f"{prefix}env/tests/test.sh", "exit 1\n").packed()
    parts = [next(each.path.parent.glob("*.withheld.tar.zst")) for each in (second, first)]
    blind = diff(first, second)
    assert (blind.verdict, blind.paths("tree.withheld")) == ("incomplete", {f"{prefix}env/tests"})
    assert "grader" in blind.report.changes.roles
    assert "test.sh" not in blind.report.to_json()
    assert diff(first, second, with_parts=parts[0]).verdict == "incomplete"
    seeing = diff(first, second, with_parts=parts)
    assert (files(seeing)[f"{prefix}env/tests/test.sh"], seeing.errors) == (("grader", "changed"), {"evidence.stale"})
    assert diff(first, first).verdict == "pass"
    assert diff(first, first, with_parts=parts[0]).errors == {"tree.file-unexpected"}


def test_withheld_evidence_with_its_old_digest_was_not_rerun(small):
    first = small.sealed(withhold=["qa-evidence"]).packed()
    second = successor(small).write("env/tests/test.sh", "exit 1\n").packed()
    assert diff(first, second).paths("evidence.stale") == {"qa-evidence"}


def test_packs_are_compared_task_by_task(tmp_path, key, capfd):
    old = Pack.example(tmp_path / "p", key, splits={"train": ["task-001", "task-002"]}).sealed()
    new = successor(old).remove("tasks/task-004").declare(splits={"train": ["task-001"], "eval": ["task-002"]})
    new.add("task-005"), new.task("task-003").write("env/instruction.md", "Other.\n")
    archive = old.packed()
    assert run(["diff", str(archive.path), str(new.path), "--json", "-j1"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert report["changes"]["old_id"] == identity(old)
    assert report["changes"]["tasks"] == [
        {"name": "task-002", "change": "moved", "old_split": "train", "new_split": "eval"},
        {"name": "task-003", "change": "changed", "roles": ["instruction"]},
        {"name": "task-004", "change": "removed"},
        {"name": "task-005", "change": "added"},
    ]
    assert run(["diff", str(archive.path), str(new.path), "-j1"]) == 0
    assert "task-002  train -> eval" in capfd.readouterr().out
    with pytest.raises(bundlekit.UsageError, match="two packs"):
        diff(old, new.task("task-001"))


def test_the_next_delivery_names_the_last(tmp_path, key):
    old = Pack.example(tmp_path / "may", key, 1).sealed()
    new = Pack.example(tmp_path / "june", key, 2, previous=identity(old))
    assert diff(old, new).report.findings == []
    assert diff(old, new.declare(previous=OTHER)).errors == {"pack.chain-broken"}


def test_tasks_in_another_volume_are_not_called_removed(tmp_path, key):
    pack = Pack.example(tmp_path / "p", key, 3)
    volume = pack.volumes(5000)[0]
    outcome = diff(pack, volume)
    assert (outcome.verdict, outcome.report.changes.tasks) == ("incomplete", [])
