import pytest

from tests.support import tree_of
from tests.support.packs import Pack

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 6\n"
BENDS = {
    "letter case": (lambda bundle: bundle.write("readme.md", "x"), "tree.not-portable"),
    "device name": (lambda bundle: bundle.write("aux.txt", "x"), "tree.not-portable"),
    "pointer": (lambda bundle: bundle.write("weights", POINTER), "tree.lfs-pointer"),
    "litter": (lambda bundle: bundle.write(".DS_Store", b"\0\0\0\1Bud1"), "tree.litter"),
    "foreign statement": (lambda bundle: bundle.write("PROVENANCE.json", "{}"), "provenance.malformed"),
    "linked statement": (lambda bundle: bundle.link("PROVENANCE.json", "README.md"), "provenance.malformed"),
    "envelope's name": (lambda bundle: bundle.write("PROVENANCE.sig/a", "x"), "archive.unsafe-path"),
    "giveaway": (lambda bundle: bundle.declare(withheld=["bin"]), "leak.withheld"),
}


@pytest.mark.parametrize("name", BENDS)
def test_lint_says_all_that_sign_will(bundle, name):
    bend, code = BENDS[name]
    linted = bend(bundle).lint()
    assert linted.paths(code)
    assert linted.report.findings == bundle.sign().report.findings


def test_lint_finds_the_giveaways_that_sign_will_and_changes_nothing(task):
    task.write("README.md", task.read("env/solution/canonical.patch"))
    before = tree_of(task.declare(withheld=["env/solution", "env/tests"]).path)
    found = task.lint().paths("leak.withheld")
    assert tree_of(task.path) == before
    assert found == task.sign().paths("leak.withheld") == {"README.md"}


def test_a_buyer_can_lint_an_archive_for_names_that_would_merge(bundle):
    archive = bundle.write("readme.md", "x").sealed().packed()
    assert archive.lint().paths("tree.not-portable") == {"readme.md"}
    assert archive.verify().paths("tree.not-portable") == {"readme.md"}


def test_lint_warns_of_a_packs_own_names_and_of_its_tasks(tmp_path, key):
    pack = Pack.example(tmp_path / "pack", key, count=1).write("aux.txt", "x").write("tasks/task-001/nul", "x")
    assert pack.lint().paths("tree.not-portable") == {"aux.txt", "tasks/task-001/nul"}
