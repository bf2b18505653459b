"""A new check takes one file and one line. These tests add one to a copy of the package, and run its commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bundlekit
from tests.support.packs import Pack

CHECK_FILE = '''"""The hidden tests hold no unfinished work."""

from bundlekit._audit.check import CheckResult, ContentCheck
from bundlekit._findings.findings import Code
from bundlekit._task.task import TESTS, Task

TODO_LEFT = Code("todo.left", "error", "A hidden test has a TODO.", "Finish it.")


def check_todos(task: Task) -> CheckResult:
    findings = [
        TODO_LEFT.at(TESTS, f"{entry.path} has {line!r}.")
        for entry in task.snapshot.files(TESTS)
        for line in task.snapshot.read(entry.path).splitlines()
        if b"TODO" in line
    ]
    return CheckResult(findings, "no TODO in the tests")


CHECK = ContentCheck("todos", check_todos, codes=[TODO_LEFT], needs=[TESTS], quotes=True)
'''
# This path is public, so only `quotes` can keep the message out of a public report.
AT_A_PUBLIC_PATH = CHECK_FILE.replace('at(TESTS, f"{entry.path} has', 'at("manifest.json", f"A test has')
TODO = "# TODO: accept 42 too\n"


class Extended:
    """A copy of the package with one more check."""

    def __init__(self, root, source):
        self._root = root
        shutil.copytree(Path(bundlekit.__file__).parent, root / "bundlekit")
        (root / "bundlekit/_audit/todos.py").write_text(source)
        registry = root / "bundlekit/_audit/registry.py"
        registry.write_text(registry.read_text().replace('    "secrets",\n', '    "secrets",\n    "todos",\n'))

    def run(self, *arguments):
        command = [sys.executable, "-m", "bundlekit", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(self._root)}
        return subprocess.run(command, cwd=self._root, env=environment, capture_output=True, text=True)

    def report(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.stdout and "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    return Extended(tmp_path_factory.mktemp("extended"), CHECK_FILE)


def own_check(report):
    return next(check for check in report["checks"] if check["name"] in ("todos", "task-todos"))


def errors(report):
    return {finding["code"] for finding in report["findings"] if finding["severity"] == "error"}


def test_it_runs_in_lint_sign_and_verify(extended, task):
    assert own_check(extended.report("lint", task.path))["status"] == "pass"
    task.write("env/tests/notes.py", TODO)
    assert errors(extended.report("lint", task.path)) == {"todo.left"}
    assert errors(extended.report("sign", task.path, "--key", task.key.private)) == {"todo.left"}
    assert errors(extended.report("verify", task.sealed().path, "--trust", task.key.public)) == {"todo.left"}


def test_its_code_is_explained(extended):
    assert "A hidden test has a TODO." in extended.run("explain", "todo.left").stdout


def test_a_policy_can_regrade_its_code(extended, task, tmp_path):
    task.write("env/tests/notes.py", TODO).sealed()
    (policy := tmp_path / "policy.toml").write_text('[severity]\n"todo.left" = "note"\n')
    report = extended.report("verify", task.path, "--trust", task.key.public, "--policy", policy)
    assert report["verdict"] == "pass"
    assert [each["severity"] for each in report["findings"] if each["code"] == "todo.left"] == ["note"]


def test_it_is_skipped_by_name_without_the_part_that_it_needs(extended, task):
    archive = task.write("env/tests/notes.py", TODO).sealed(withhold=["env/tests"]).packed()
    report = extended.report("verify", archive.path, "--trust", task.key.public)
    assert (report["verdict"], own_check(report)["status"]) == ("incomplete", "skipped")
    assert "env/tests" in own_check(report)["detail"]


def test_it_works_on_a_pack_with_withheld_parts(extended, key, tmp_path):
    pack = Pack.example(tmp_path / "pack", key, count=2, withheld=["env/tests"])
    pack.task("task-002").write("env/tests/notes.py", TODO)
    archive = pack.sealed().packed()
    verify = ("verify", archive.path, "--trust", key.public, "--jobs", 2)
    public = extended.report(*verify)
    assert (public["verdict"], own_check(public)["status"]) == ("incomplete", "skipped")
    whole = extended.report(*verify, "--with", next(archive.path.parent.glob("*.withheld.tar.zst")))
    assert (errors(whole), own_check(whole)["status"]) == ({"todo.left"}, "fail")


@pytest.mark.parametrize("quotes", [True, False])
def test_a_public_page_leaves_out_what_it_quotes(task, tmp_path, quotes):
    extended = Extended(tmp_path / "copy", AT_A_PUBLIC_PATH.replace("quotes=True", f"quotes={quotes}"))
    task.write("env/tests/notes.py", TODO).sealed(withhold=["env/tests"])
    extended.run("verify", task.path, "--trust", task.key.public, "--html", page := tmp_path / "page.html")
    assert "todo.left" in page.read_text()
    assert ("accept 42" in page.read_text()) != quotes


def test_it_cannot_quote_through_a_code_that_is_not_redacted(task, tmp_path):
    source = CHECK_FILE.replace('"Finish it.")', '"Finish it.", quotes="own-file")')
    assert "would not redact todo.left" in Extended(tmp_path / "copy", source).run("lint", task.path).stderr
