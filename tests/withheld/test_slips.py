"""A part stays secret, and is held to its listing, when the bundle is unfinished, faulty or given wrongly."""

import shutil

import pytest

import bundlekit
from tests.support import Outcome
from tests.support.packs import Pack, small_task
from tests.withheld.test_delivery import GRADERS, halves
from tests.withheld.test_secrecy import payload

HIDDEN = "env/tests/zebra.sh"


def hiding(task):
    return task.write(HIDDEN, task.read("env/tests/test.sh")).link("env/tests/zebra:link", "zebra.sh")


@pytest.fixture
def corpus(tmp_path):
    def holding(task):
        (tmp_path / "corpus").mkdir()
        return shutil.copy(task / HIDDEN, tmp_path / "corpus/page.sh")

    return holding


def assert_tells_nothing(path, corpus, key, tmp_path, reason):
    page, scan = tmp_path / "page.html", tmp_path / "scan.att"
    assert "zebra" in bundlekit.dedup(path, against=corpus, html=page, jobs=1).to_json()
    assert "zebra" not in page.read_text()
    bundlekit.dedup(path, against=corpus, attest=scan, key=key.private, jobs=1)
    assert not scan.exists() or "zebra" not in payload(scan)
    assert "zebra" in bundlekit.lint(path, html=page, jobs=1).to_json()
    assert "zebra" not in page.read_text()
    with pytest.raises(bundlekit.UsageError, match=reason):
        bundlekit.fingerprint(path, tmp_path / "task.fp", jobs=1)


def test_a_task_that_is_new_in_a_pack_withholds_what_the_pack_does(corpus, key, tmp_path):
    pack = Pack.example(tmp_path / "pack", key, 0, withheld=["env/tests/"])
    assert_tells_nothing(pack, corpus(hiding(pack.add("task-001"))), key, tmp_path, "sign")
    assert bundlekit.hash(pack, jobs=1).content_root is None
    assert bundlekit.fingerprint(pack.sealed(), tmp_path / "task.fp", jobs=1)


@pytest.mark.parametrize("fields", [{"withheld": "env/tests"}, {"withheld": ["tasks/*/env/tests"], "version": 1}])
def test_a_pack_with_a_faulty_manifest_still_withholds_from_its_tasks(corpus, key, tmp_path, fields):
    pack = Pack.example(tmp_path / "pack", key, 0, **fields)
    assert_tells_nothing(pack, corpus(hiding(pack.add("task-001"))), key, tmp_path, "no valid manifest")


@pytest.mark.parametrize("slip", ["unsigned", "no JSON", "folder above", "in a pack"])
def test_without_a_valid_manifest_a_part_is_still_known(corpus, key, tmp_path, slip):
    pack = Pack.example(tmp_path / "pack", key, 0)
    task = hiding(pack.add("task-001", withheld=GRADERS))
    given = {"folder above": pack / "tasks", "in a pack": pack}.get(slip, task)
    if slip == "unsigned":
        task.declare(version=1)
    elif slip == "folder above":
        task.sealed(), pack.add("task-002")
    else:
        task.sealed().write("manifest.json", "{,}")
    assert_tells_nothing(given, corpus(task), key, tmp_path, "no valid manifest")


@pytest.mark.parametrize("bend", [lambda task: task.link("out", "/etc"), lambda task: task.remove("env/tests")])
def test_a_faulty_task_gets_no_fingerprint_file(key, tmp_path, bend):
    task = bend(small_task(tmp_path / "task", key).sealed(withhold=GRADERS))
    assert bundlekit.fingerprint(task, tmp_path / "task.fp").verdict == "fail"
    assert not (tmp_path / "task.fp").exists()


@pytest.mark.parametrize("is_pack", [False, True])
def test_another_versions_part_fails_where_no_signature_is_checked(key, tmp_path, is_pack):
    pack = Pack.example(tmp_path / "pack", key, 1)
    task = pack.task("task-001")
    public, part = halves(bundle := (pack if is_pack else task).sealed(withhold=GRADERS))
    task.write("env/tests/test.sh", "exit 0\n")
    _, later = halves(bundle)
    corpus = small_task(tmp_path / "other", key) / "env/environment/repo"
    for command in (
        lambda given: bundlekit.lint(public, with_parts=given, jobs=1),
        lambda given: bundlekit.dedup(public, against=corpus, with_parts=given, jobs=1),
        lambda given: bundlekit.fingerprint(public, tmp_path / "task.fp", with_parts=given, jobs=1),
    ):
        assert command(part) and Outcome(command(later)).errors == {"tree.file-modified"}
    public.unpack(tmp_path / "folder", jobs=1)
    assert "tree.file-modified" in Outcome(bundlekit.lint(tmp_path / "folder", with_parts=later, jobs=1)).warnings


def test_a_receipt_keeps_the_mean_of_withheld_trials_back(task, key, tmp_path):
    (tmp_path / "policy.toml").write_text("evidence.band = [0.99, 1]")
    terms = {"policy": tmp_path / "policy.toml", "attest": tmp_path / "receipt", "key": key.private}
    assert "mean reward is" in task.sealed(withhold="trajectories").verify(**terms).said("policy.violated")
    assert "evidence.band` is not met" in payload(tmp_path / "receipt")
    assert "mean reward is" not in payload(tmp_path / "receipt")


def test_a_packs_parts_given_as_a_bundle_are_named_as_such(key, tmp_path):
    _, part = halves(Pack.example(tmp_path / "pack", key, 1).sealed(withhold=GRADERS))
    assert "--with" in Outcome(bundlekit.verify(part, trust=key.public)).said("provenance.missing")


def test_a_folder_above_a_part_is_not_named_by_its_first_copy(key, tmp_path):
    task, repo = small_task(tmp_path / "task", key), "env/environment/repo"
    for name in ("a/zebra.py", "b.py", "c.py"):
        task.write(f"{repo}/{name}", small_task(tmp_path / name[0], key).read(f"{repo}/main.py"))
    corpus = shutil.copytree(task.sealed(withhold=f"{repo}/a") / repo, tmp_path / "corpus")
    (corpus / "more.py").write_text("more = 1\n")
    report = bundlekit.dedup(task, against=corpus, html=tmp_path / "page.html", jobs=1)
    assert "zebra" in Outcome(report).said("dedup.overlap")
    assert "zebra" not in (tmp_path / "page.html").read_text()
