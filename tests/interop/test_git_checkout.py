"""A signed folder that travels through a git repository."""

import shutil

from tests.interop.support import commit_all, problems, run, verify


def clone(desk, autocrlf):
    commit_all(desk / "example")
    run("git", "clone", "--quiet", "--config", f"core.autocrlf={autocrlf}", "example", "clone", cwd=desk)
    shutil.rmtree(desk / "clone/.git")
    return desk / "clone"


def test_faithful_clone_passes(desk):
    report = verify(clone(desk, "false"), desk / "vendor.pub")
    assert [(finding["severity"], finding["path"]) for finding in problems(report)] == [("warning", "empty")]


def test_clone_with_autocrlf_fails_and_names_line_endings(desk):
    folder = clone(desk, "true")
    assert b"\r\n" in (folder / "PROVENANCE.files").read_bytes()
    report = verify(folder, desk / "vendor.pub")
    assert report["verdict"] == "fail"
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    assert [error for error in errors if "line ending" not in error["message"]] == []
