"""Signing withholds the gates and runs that quote a part, and refuses whatever else would give one away."""

import base64
import io
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

import bundlekit
from tests.support import tree_of
from tests.support.packs import Pack
from tests.support.tasks import HIDDEN_TESTS, REPO

GRADERS = ["env/solution", "env/tests"]
GIVEAWAY = "leak.withheld"
PATCH = "env/solution/canonical.patch"
CASE = "test_expired_voucher_is_worth_nothing_at_the_till"


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("old/file", data)
    return buffer.getvalue()


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def committed(bundle):
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        git(bundle.path, *arguments)
    return bundle


def said(outcome):
    return next(check.detail for check in outcome.report.checks if check.name == "withheld")


def test_the_documented_command_leaves_nothing_of_the_demos_parts_in_public(tmp_path, key):
    subprocess.run([sys.executable, "-m", "bundlekit", "demo", tmp_path / "demo"], check=True, capture_output=True)
    task, archive = tmp_path / "demo/example-task", tmp_path / "task.tar.zst"
    whole = bundlekit.lint(task).derived
    report = bundlekit.sign(task, key=key.private, withhold=GRADERS)
    assert (report.verdict, [each for each in report.findings if each.severity != "note"]) == ("pass", [])
    assert "trajectories/gold" in next(check.detail for check in report.checks if check.name == "withheld")
    assert bundlekit.sign(task, key=key.private).bundle.id == report.bundle.id
    assert bundlekit.pack(task, archive).verdict == "pass"
    bundlekit.unpack(archive, tmp_path / "public", trust=key.public)
    public = b"".join(path.read_bytes() for path in (tmp_path / "public").rglob("*") if path.is_file()).decode()
    repo = "".join(path.read_text() for path in (task / REPO).rglob("*.py"))
    lines = [
        line[1:].strip() for line in (task / PATCH).read_text().split("\n") if line[:1] == "+" and line[1:2] != "+"
    ]
    tests = "".join(path.read_text() for path in (task / "env/tests").glob("*.py"))
    names = [line[4:].partition("(")[0] for line in tests.split("\n") if line.startswith("def test_")]
    assert len(names) == 8
    assert not [each for each in (*lines, *names) if len(each) > 12 and each in public and each not in repo]
    full = bundlekit.verify(archive, trust=key.public, with_parts=tmp_path / "task.withheld.tar.zst")
    assert (full.verdict, list(full.findings), full.derived) == ("pass", [], whole)


@pytest.mark.parametrize(
    ("path", "content", "folder"),
    [
        ("qa-evidence/nop/more.log", f"FAILED ::{CASE}", "qa-evidence/nop"),
        ("qa-evidence/nop/saved.zip", zipped(HIDDEN_TESTS), "qa-evidence/nop"),
        ("qa-evidence/nop/closed.7z", b"7z\xbc\xaf\x27\x1c" + bytes(40), "qa-evidence/nop"),
        ("qa-evidence/summary.txt", CASE, "qa-evidence"),
    ],
    ids=["log", "zip", "closed", "loose"],
)
def test_a_gate_that_quotes_a_part_is_withheld_and_named(task, path, content, folder):
    task.write(path, content).declare(withheld=["env/tests"])
    assert folder in said(task.lint())
    outcome = task.sign(lint=False)
    assert (outcome.verdict, folder in outcome.report.bundle.withheld, folder in said(outcome)) == ("pass", True, True)


QUOTES = {
    f"{REPO}/notes/copy.py": lambda task: HIDDEN_TESTS,
    f"{REPO}/.pytest_cache/v/cache/nodeids": lambda task: f'["test_vouchers.py::{CASE}"]',
    "env/environment/unused.patch": lambda task: task.read(PATCH),
    "env/instruction.md": lambda task: f"Make {CASE} pass.\n",
    "README.md": lambda task: task.read(PATCH),
    "backup.zip": lambda task: zipped(zipped(task.read(PATCH))),
    "backup.b64": lambda task: base64.encodebytes(task.read(PATCH)),
}


@pytest.mark.parametrize("path", QUOTES)
def test_a_file_that_cannot_be_withheld_is_refused_and_nothing_is_written(task, path):
    before = tree_of(task.write(path, QUOTES[path](task)).path)
    outcome = task.sign(withhold=GRADERS, lint=False)
    assert (outcome.verdict, outcome.paths(GIVEAWAY)) == ("fail", {path})
    assert tree_of(task.path) == before


def test_what_was_signed_with_a_leak_verifies_with_a_warning_and_is_not_packed(task, tmp_path):
    outcome = task.sealed_carelessly(withhold=GRADERS).verify()
    assert (outcome.verdict, GIVEAWAY in outcome.warnings) == ("pass", True)
    for lint in (True, False):
        assert task.pack(tmp_path / "out.zip", key=None, lint=lint).errors == {GIVEAWAY}
    assert not (tmp_path / "out.zip").exists()


@pytest.mark.parametrize("form", [".git", "bare", "history.bundle", "history.tar", ".hg"])
def test_version_history_is_never_shipped_beside_a_part(task, form):
    history = committed(task) / ".git"
    if form == "history.bundle":
        git(task.path, "bundle", "create", form, "--all")
    elif form == "history.tar":
        with tarfile.open(task / form, "w") as archive:
            archive.add(history, ".git")
    elif form != ".git":
        shutil.copytree(history, task / form)
    task.declare(exclude=[] if form == ".git" else [".git"])
    outcome = task.sign(withhold="env/solution")
    assert outcome.verdict == "fail"
    assert form in outcome.paths(GIVEAWAY)
    assert task.declare(exclude=[".git", form]).sign(withhold="env/solution").verdict == "pass"


def test_a_plain_bundle_is_refused_for_an_archive_of_a_part(bundle):
    bundle.write("exam/answer", "The answer is forty-two.\n").write("old.zip", zipped("The answer is forty-two.\n"))
    assert bundle.sign(withhold="exam").paths(GIVEAWAY) == {"old.zip"}


@pytest.fixture
def pack(tmp_path, key):
    pack = Pack.example(tmp_path / "pack-1", key, 3)
    pack.task("task-001").write("env/tests/test_vouchers.py", HIDDEN_TESTS)
    return pack


def added_by(task):
    return "".join(line[1:] for line in task.read(PATCH).decode().splitlines(True)[3:] if line.startswith("+"))


IN_A_PACK = {
    f"tasks/task-002/{REPO}/tests/test_other.py": lambda task: "# Ours.\n" + HIDDEN_TESTS,
    f"tasks/task-002/{REPO}/fix.patch": lambda task: task.read(PATCH),
    f"tasks/task-003/{REPO}/later.py": lambda task: "import os\n" + added_by(task),
    "tasks/task-003/samples.zip": lambda task: zipped(HIDDEN_TESTS),
    "README.md": lambda task: f"The hardest is {CASE}.\n",
    "docs/sample.md": lambda task: "For example:\n" + "".join(added_by(task).splitlines(True)[:3]),
}


@pytest.mark.parametrize("path", IN_A_PACK)
def test_a_pack_is_refused_if_one_tasks_part_lies_elsewhere_in_it(pack, path):
    before = tree_of(pack.write(path, IN_A_PACK[path](pack.task("task-001"))).path)
    outcome = pack.sign(withhold=GRADERS, lint=False)
    assert (outcome.verdict, outcome.paths(GIVEAWAY)) == ("fail", {path})
    assert tree_of(pack.path) == before


def test_a_pack_is_refused_with_history_at_its_top(pack):
    assert committed(pack).sign(withhold=GRADERS).paths(GIVEAWAY) == {".git"}


def test_tasks_may_share_a_repo_and_a_grading_script(pack):
    for name in ("same-1", "same-2"):
        pack.add(name, repo="one").write("env/tests/run.sh", "#!/bin/bash\npython -m pytest /tests --quiet\n")
    assert not pack.sign(withhold="tasks/same-1/env/tests", lint=False).paths(GIVEAWAY)


def test_a_pack_says_what_else_its_tasks_withhold(pack):
    pack.task("task-001").write("qa-evidence/nop/more.log", CASE)
    assert said(pack.sign(withhold=GRADERS, lint=False)).endswith(": qa-evidence/nop")
