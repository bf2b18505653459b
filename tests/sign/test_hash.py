import re
from pathlib import Path

import bundlekit
from bundlekit._findings.codes import CODES
from tests.support import Bundle

SPEC = (Path(__file__).parents[2] / "formats/envelope-1.md").read_text(encoding="utf-8")


def test_the_worked_example_of_the_format(tmp_path, key):
    example = Bundle(tmp_path / "example", key).write("a.txt", "hello\n").write("bin/run", "exit 0\n", executable=True)
    report = bundlekit.hash(example.link("go", "bin/run").mkdir("empty"))
    assert f"content root is `{report.content_root}`" in SPEC
    assert f"file-tree hash is `{report.tree_hash}`" in SPEC
    assert f"`{bundlekit.hash(example / 'bin').tree_hash.removeprefix('blake3:')}` | `bin`" in SPEC


def test_the_format_names_only_codes_that_exist():
    named = set(re.findall(r"`((?:archive|provenance|signature|tree|layout|limit)\.[a-z-]+)`", SPEC))
    assert named and named <= CODES.keys()


def test_the_content_root_is_the_id_that_signing_gives(bundle):
    bundle.declare(exclude=["*.log"]).write("a.log", "left out")
    before = bundlekit.hash(bundle).content_root
    assert bundle.sign().report.bundle.id == f"sha256:{before}"
    assert bundlekit.hash(bundle).content_root == before


def test_an_exclude_that_could_not_be_applied_is_pointed_out(bundle):
    assert not bundlekit.hash(bundle.declare(version=None)).findings
    report = bundlekit.hash(bundle.declare(exclude=["docs"]))
    assert (report.verdict, [finding.severity for finding in report.findings]) == ("pass", ["warning"])
