import base64
import gzip
import io
import json
import marshal
import tarfile
import zipfile
import zlib

import pytest

import bundlekit
from bundlekit._audit import documents, leak_text
from tests.support.tasks import CART, HIDDEN_TESTS, INSTRUCTION, REPO, SOLVED_CART, diff

PATCH = diff("shop/cart.py", CART, SOLVED_CART)
ADDED = SOLVED_CART[SOLVED_CART.index("def voucher_value") :]
PACK = b"PACK\0\0\0\2\0\0\0\1" + bytes(40)
LOOSE = zlib.compress(b"blob 3\0fix")
OLD_TESTS = """from shop.cart import subtotal, total


def test_total_of_two_lines_is_their_sum():
    assert total([(500, 2), (250, 4)]) == subtotal([(1000, 2)])


def test_empty_basket_costs_nothing_at_the_till():
    assert total([]) == subtotal([]) == 0
"""


def leaks(task):
    findings = task.sealed().verify().report.findings
    return {(each.code, each.severity, each.path) for each in findings if each.code.startswith("leak.")}


def zipped(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def tarred(name, content, compression="gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}") as archive:
        info = tarfile.TarInfo(name)
        info.size = len(content)
        archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def solved_by(task, old, new):
    return task.write(f"{REPO}/shop/cart.py", old).write("env/solution/canonical.patch", diff("shop/cart.py", old, new))


DISGUISES = {
    "as it is": lambda text: text,
    "reformatted": lambda text: "\ufeff" + text.replace("    ", "\t").replace('"', "'").replace("\n", "\r\n"),
    "commented out": lambda text: "".join(f"# {line}" for line in text.splitlines(True)),
    "numbered": lambda text: "".join(f"{n:6}\t{line}" for n, line in enumerate(text.splitlines(True))),
    "in JSON": lambda text: json.dumps({"sourcesContent": ["other words " * 500, text]}),
    "UTF-16": lambda text: text.encode("utf-16"),
    "base64": lambda text: base64.encodebytes(text.encode()),
    "gzip": lambda text: gzip.compress(text.encode()),
    "nested": lambda text: tarred("inner", zipped("x", text), "xz"),
}


def test_good_task_has_no_leak(task):
    assert leaks(task) == set()


def test_solution_is_found_at_the_end_of_a_source_map_of_megabytes(task):
    filler = b"var q = 1;\n" * 330_000
    task.write(f"{REPO}/app.js", filler + b"//# data:;base64," + base64.b64encode(filler * 2 + PATCH.encode()))
    assert "leak.solution" in str(leaks(task))


@pytest.mark.parametrize("disguise", DISGUISES)
def test_solution_and_tests_are_found_under_any_name(task, disguise):
    for name, text in {"a": PATCH, "b": SOLVED_CART, "c": ADDED, "d": HIDDEN_TESTS}.items():
        task.write(f"{REPO}/{name}", DISGUISES[disguise](text))
    expected = {("leak.solution", "error", f"{REPO}/{name}") for name in "abc"}
    assert leaks(task) == expected | {("leak.tests", "error", f"{REPO}/d")}


def test_copy_across_windows_of_a_large_file_is_found(task):
    task.write(f"{REPO}/big", "." * ((4 << 20) - 200) + ADDED + "." * (2 << 20))
    assert leaks(task) == {("leak.solution", "error", f"{REPO}/big")}


def test_numpy_finds_what_the_kernel_does(task, monkeypatch):
    monkeypatch.setattr(leak_text, "backend_name", lambda: "numpy")
    assert leaks(task.write(f"{REPO}/a", ADDED)) == {("leak.solution", "error", f"{REPO}/a")}


def test_bytecode_of_a_hidden_test_is_a_leak(task):
    path = f"{REPO}/__pycache__/test_vouchers.cpython-311.pyc"
    task.write(path, marshal.dumps(compile(HIDDEN_TESTS, "t", "exec")))
    assert leaks(task) == {("leak.tests", "error", path)}


def test_the_same_bytes_at_an_earlier_path_hide_no_leak(task):
    path, code = f"{REPO}/test_vouchers.pyc", marshal.dumps(compile(HIDDEN_TESTS, "t", "exec"))
    assert ("leak.tests", "error", path) in leaks(task.write(f"{REPO}/a.bin", code).write(path, code))


def test_copy_outside_the_repo_is_a_warning_with_no_dockerfile_to_follow(task):
    task.rename("env/environment/Dockerfile", "env/environment/docker-compose.yaml")
    task.write("env/environment/fix.patch", PATCH).write("env/environment/history", PACK)
    assert leaks(task) == {
        ("leak.solution", "warning", "env/environment/fix.patch"),
        ("leak.git-history", "warning", "env/environment/history"),
    }


@pytest.mark.parametrize(
    ("name", "content", "where"),
    [
        (".git/logs/HEAD", "a reflog", ".git"),
        (".git/refs/tags/fixed", "0" * 40, ".git"),
        (".git/objects/pack/pack-1.pack", PACK, ".git"),
        ("vendor/lib/.GIT", "gitdir: ../x", "vendor/lib/.GIT"),
        ("old/objects/ab/cdef", LOOSE, "old"),
        ("data.bin", PACK, "data.bin"),
        ("data.bin", b"# v2 git bundle\n", "data.bin"),
        ("data.bin", tarred("repo/.git/HEAD", b"ref"), "data.bin"),
        ("data.bin", zipped("renamed/objects/ab/cd", LOOSE), "data.bin"),
    ],
    ids=range(9),
)
def test_history_is_found_in_any_form(task, name, content, where):
    assert leaks(task.write(f"{REPO}/{name}", content)) == {("leak.git-history", "error", f"{REPO}/{where}")}


def test_git_settings_and_history_outside_env_are_no_leak(task):
    task.write(f"{REPO}/.gitignore", "x").write(f"{REPO}/.github/HEAD", "x").write("history/repo.pack", PACK)
    assert leaks(task) == set()


@pytest.mark.parametrize(
    ("target", "codes"),
    [
        ("../../solution/canonical.patch", {"leak.solution"}),
        ("../../tests", {"leak.tests"}),
        ("../../../trajectories/gold", {"leak.solution"}),
        ("../../../qa-evidence", {"leak.solution"}),
        ("../../../docs", {"leak.tests"}),
        ("../../../docs/next/run.sh", {"leak.tests"}),
        ("../..", {"leak.solution", "leak.tests"}),
        ("README.md", set()),
        ("link", set()),
    ],
)
def test_links_are_followed(task, target, codes):
    task.link("docs/next", "../env/tests").link(f"{REPO}/link", target)
    assert leaks(task) == {(code, "error", f"{REPO}/link") for code in codes}


def test_hidden_test_that_is_a_link_into_the_repo_is_a_leak(task):
    task.rename("env/tests/test_vouchers.py", f"{REPO}/x.py").link("env/tests/test_v.py", "../environment/repo/x.py")
    assert leaks(task) == {("leak.tests", "error", f"{REPO}/x.py")}


def test_solved_repo_is_a_leak(task):
    assert ("leak.solution", "error", REPO) in leaks(task.write(f"{REPO}/shop/cart.py", SOLVED_CART))


def test_solution_commented_out_in_its_own_file_is_a_leak(task):
    old = DISGUISES["commented out"](ADDED) + CART
    assert leaks(solved_by(task, old, old + ADDED)) == {("leak.solution", "error", f"{REPO}/shop/cart.py")}


def test_solution_in_a_here_document_is_looked_for(task):
    task.remove("env/solution/canonical.patch").write("env/solution/solve.sh", f"cat >x <<'END'\n{SOLVED_CART}END\n")
    assert leaks(task) == set()
    assert leaks(task.write(f"{REPO}/x", SOLVED_CART)) == {("leak.solution", "error", f"{REPO}/x")}


@pytest.mark.parametrize("name", ["test_vouchers.py", "test_other.py"])
def test_tests_that_extend_a_file_are_no_leak(task, name):
    task.write("env/tests/test_vouchers.py", OLD_TESTS + HIDDEN_TESTS)
    assert leaks(task.write(f"{REPO}/tests/{name}", OLD_TESTS)) == set()
    assert leaks(task.write(f"{REPO}/x", HIDDEN_TESTS)) == {("leak.tests", "error", f"{REPO}/x")}


def test_test_with_one_changed_number_is_no_leak(task):
    task.write("env/tests/test_vouchers.py", OLD_TESTS)
    assert leaks(task.write(f"{REPO}/tests/test_vouchers.py", OLD_TESTS.replace("1000", "900"))) == set()
    assert leaks(task.write(f"{REPO}/x", OLD_TESTS)) == {("leak.tests", "error", f"{REPO}/x")}


def test_shared_fixture_is_no_leak(task):
    fixture = "".join(f"def fixture_{n}(shop):\n    assert shop.opens(day_{n})\n" for n in range(20))
    assert leaks(task.write("env/tests/conftest.py", fixture).write(f"{REPO}/conftest.py", fixture)) == set()


def test_restored_regression_test_is_no_leak(task):
    own = "def test_subtotal():\n    assert subtotal([(price, quantity)]) == price * quantity\n"
    task.write("env/tests/unit/test_own.py", own).write(f"{REPO}/unit/test_own.py", own)
    assert leaks(task) == set()


def test_moved_or_imitated_code_is_no_leak(task):
    task.write(f"{REPO}/shop/coupons.py", ADDED.replace("voucher_value", "coupon_value"))
    assert not any(severity == "error" for _, severity, _ in leaks(task))
    task.write(f"{REPO}/shop/coupons.py", ADDED)
    assert leaks(task.write("env/solution/canonical.patch", PATCH + diff("shop/coupons.py", ADDED, "\n"))) == set()


def test_patch_of_one_operator_has_an_exact_rule(task):
    new = CART.replace("price * quantity", "price + quantity")
    solved_by(task, CART, new).write(f"{REPO}/old", CART).write(f"{REPO}/alike", "price + quantity for price")
    task.write(f"{REPO}/c", "return sum(price + quantity for price, quantity in lines)")
    task.write(f"{REPO}/a", new.replace("    ", "\t")).write(f"{REPO}/b", diff("shop/cart.py", CART, new))
    assert leaks(task) == {("leak.solution", "error", f"{REPO}/{name}") for name in "abc"}


def test_archive_past_the_allowance_is_reported(task, monkeypatch):
    monkeypatch.setattr(documents, "MAX_UNPACKED", 1 << 16)
    task.write(f"{REPO}/big", gzip.compress(bytes(1 << 20)))
    assert leaks(task) == {("leak.unscanned", "warning", f"{REPO}/big")}
    assert [check.status for check in bundlekit.lint(task.path).checks if check.name == "leaks"] == ["skipped"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (ADDED, "leak.solution"),
        (f"```diff\n{PATCH}```", "leak.solution"),
        (HIDDEN_TESTS, "leak.tests"),
        ("See https://github.com/shops/till/pull/4821.", "leak.reference"),
        ("Fixes #4821", "leak.reference"),
        ("As in PR 77.", "leak.reference"),
        ("Reported in shops/till#12", "leak.reference"),
        ("Add `def voucher_value(voucher, amount):` and `def total(lines, voucher=None):`.", None),
        ('Do `raise ValueError("the basket is below the minimum spend of this voucher")`.', None),
        ("Use #123456 or the colour (#333). Fix #112233 as the border.", None),
        ("#1 Open it\n\n## Issue #2: totals\nStep #3 follows.", None),
        ("Render `fixes #12` as a link to https://example.com/issues/12.", None),
    ],
    ids=range(12),
)
def test_instruction(task, text, code):
    expected = {(code, "error", "env/instruction.md")} if code else set()
    assert leaks(task.write("env/instruction.md", INSTRUCTION + text)) == expected


def test_copy_of_the_tests_that_drops_a_case_is_a_leak(task):
    cases = [f"def test_case_{n}():\n    assert total(lines_{n}, voucher_{n}) == sum_{n}\n" for n in range(15)]
    task.write("env/tests/test_many.py", "".join(cases)).write(f"{REPO}/old.py", "".join(cases[:-1]))
    assert leaks(task) == {("leak.tests", "error", f"{REPO}/old.py")}
