import pytest

from tests.support.tasks import CART, REPO, SOLVED_CART, diff

CANONICAL, GOLD = "env/solution/canonical.patch", "trajectories/gold/diff.patch"
FAULTY = "qa-evidence/no-expiry/change.patch"
MISFIT = diff("shop/cart.py", "other\n", "lines\n")
NO_DATA = "diff --git a/logo.png b/logo.png\nnew file mode 100644\nBinary files /dev/null and b/logo.png differ\n"


def check_of(result):
    return next(check for check in result.report.checks if check.name == "patches")


def test_good_patches_pass(task):
    check = check_of(task.sealed().verify())
    assert (check.status, check.detail) == ("pass", "5 patches apply")


@pytest.mark.parametrize("path", [CANONICAL, GOLD, FAULTY])
@pytest.mark.parametrize("text", [MISFIT, "Not a diff.\n", diff("../x", "", "x\n")], ids=["misfit", "prose", "unsafe"])
def test_patch_that_does_not_apply_fails(task, path, text):
    assert task.write(path, text).sealed().verify().paths("patch.does-not-apply") == {path}


def test_variant_applies_to_the_solved_repo(task):
    task.write(FAULTY, diff("shop/cart.py", CART, CART + "pass\n"))
    assert task.sealed().verify().errors == {"patch.does-not-apply"}


def test_empty_solution_fails(task):
    assert CANONICAL in task.write(CANONICAL, "").sealed().verify().paths("patch.does-not-apply")


def test_link_or_folder_does_not_switch_the_check_off(task):
    task.write("elsewhere", MISFIT).remove(CANONICAL).link(CANONICAL, "../../elsewhere").remove(GOLD).mkdir(GOLD)
    assert task.sealed().verify().paths("patch.does-not-apply") == {"elsewhere", GOLD}


def test_only_patch_stands_in_for_the_canonical_one(task):
    task.remove(CANONICAL).write("env/solution/fix.patch", MISFIT)
    assert task.sealed().verify().paths("patch.does-not-apply") == {"env/solution/fix.patch"}


def test_binary_change_without_data_is_not_checked(task):
    result = task.write(GOLD, diff("shop/cart.py", CART, SOLVED_CART) + NO_DATA).sealed().verify()
    assert (result.errors, result.paths("patch.not-checked")) == (set(), {GOLD})


@pytest.mark.parametrize(
    "text",
    [None, "", NO_DATA, "--- a/README.md\n+++ b/README.md\n@@ -1 +1 @@\n-# Shop\n+# Shop\n"],
    ids=["absent", "empty", "no-data", "same-line"],
)
def test_variant_that_changes_nothing_proves_nothing(task, text):
    result = (task.remove(FAULTY) if text is None else task.write(FAULTY, text)).sealed().verify()
    assert result.errors == {"gate.not-evidenced", *["layout.missing"] * (text is None)}
    assert FAULTY in result.paths("gate.not-evidenced")


def test_two_variants_with_one_effect_are_one(task):
    task.write("qa-evidence/crash/change.patch", "A note.\n" + (task / FAULTY).read_text())
    result = task.sealed().verify()
    assert result.errors == {"gate.not-evidenced"}
    assert "same effect" in result.said("gate.not-evidenced")


@pytest.mark.parametrize("gate", ["oracle", "nop", "cold"])
def test_baseline_gate_has_no_variant(task, gate):
    task.write(f"qa-evidence/{gate}/change.patch", (task / FAULTY).read_text())
    assert task.sealed().verify().errors == {"gate.not-evidenced"}


def test_solved_repo_is_reported_as_a_leak(task):
    result = task.write(f"{REPO}/shop/cart.py", SOLVED_CART).sealed().verify()
    assert (result.errors, check_of(result).status) == ({"leak.solution"}, "skipped")


def test_with_no_repo_patches_are_only_parsed(task):
    task.rename(REPO, "moved").write("env/steps/one/solution/fix.patch", "Not a diff.\n")
    result = task.sealed().verify()
    assert check_of(result).status != "pass"
    assert result.paths("patch.not-checked") == {"env/steps/one/solution/fix.patch"}
    assert task.write(GOLD, "Not a diff.\n").sealed().verify().paths("patch.does-not-apply") == {GOLD}


def test_patch_to_a_file_that_git_converts_applies_only_in_a_repository(task):
    task.write(f"{REPO}/.gitattributes", "*.bat text eol=crlf\n").write(f"{REPO}/run.bat", b"a\r\nb\r\n")
    patch = diff("shop/cart.py", CART, SOLVED_CART) + diff("run.bat", "a\nb\n", "a\nc\n")
    outcome = task.write("env/solution/canonical.patch", patch).declare(claims={}).lint()
    assert outcome.errors == {"patch.does-not-apply"}
    assert ".gitattributes" in outcome.said("patch.does-not-apply")
    dockerfile = "env/environment/Dockerfile"
    task.write(dockerfile, (task / dockerfile).read_text() + "RUN git init\n")
    assert task.lint().errors == set()
