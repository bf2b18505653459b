"""A leak is what the solution changes, under any name. What the agent starts with or is told to write is none."""

import base64
import hashlib
import json
import random
import zlib

import pytest

from bundlekit._audit import leak_search
from tests.audit.test_leaks import ADDED, OLD_TESTS, PATCH, solved_by, zipped
from tests.support.tasks import CART, HIDDEN_TESTS, INSTRUCTION, REPO, SOLVED_CART

COPY = f"{REPO}/tests/test_vouchers.py"
LEAKED = {("leak.tests", "error", COPY)}
ROUNDED = CART.replace("return subtotal(lines)", "return subtotal(lines) // 5 * 5")
ROUNDING = """from shop.cart import total


def basket(price):
    return [(price, 1)]


def test_round_price_stays():
    assert total(basket(500)) == 500


def test_odd_price_rounds_down():
    paid = total(basket(503))
    assert paid == 500
"""
BINARY = b"\0\1" + random.Random(0).randbytes(500)
SETTINGS = json.dumps(
    {f"till_{n}": {"opens": 8 + n, "currency": "euro", "rounding": "down"} for n in range(6)}, indent=1
)
COMMIT = "9fceb02d0ae598e95dc970b74767f19372d61af8"


def leaks(task):
    return {(f.code, f.severity, f.path) for f in task.lint().report.findings if f.code.startswith("leak.")}


def reported(task, **before):
    for gate in ("nop", "oracle"):
        tests = [{"name": f"t.py::{n}", "status": "passed" if gate == "oracle" else s} for n, s in before.items()]
        task.write(f"qa-evidence/{gate}/ctrf.json", json.dumps({"results": {"tests": tests}}))
    return task


def scripted(task, *files):
    script = "".join(f"cat > /app/{path} <<'END'\n{text}\nEND\n" for path, text in files)
    return task.remove("env/solution/canonical.patch").write("env/solution/solve.sh", f"#!/bin/sh\n{script}")


@pytest.mark.parametrize(
    "text",
    [
        HIDDEN_TESTS.replace("test_expired_voucher_is", "test_old_one_is"),
        HIDDEN_TESTS.replace("def test_", "def test_that_").replace("tenth_off", "v").replace("last_winter", "w"),
        HIDDEN_TESTS.replace("900", "901"),
        OLD_TESTS + HIDDEN_TESTS[HIDDEN_TESTS.index("def test_expired") :],
    ],
    ids=["one renamed", "all renamed", "one edited", "one among the repo's"],
)
def test_renamed_or_edited_hidden_test_is_a_leak(task, text):
    assert leaks(task.write(COPY, text)) == LEAKED


def test_renamed_javascript_case_is_a_leak(task):
    text = "describe('cart', () => {\n  it('%s', () => {\n    expect(voucher_value(gift, 300)).toBe(30)\n  })\n})\n"
    task.write("env/tests/cart.test.js", text % "takes a tenth").write(f"{REPO}/cart.test.js", text % "works")
    assert leaks(task) == {("leak.tests", "error", f"{REPO}/cart.test.js")}


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("odd_price", "other", LEAKED),
        ("paid", "due", LEAKED),
        ("basket", "lines", LEAKED),
        ("    assert paid", "    print(paid)\n    assert paid", LEAKED),
        ("paid == 500", "paid == 503", set()),
        ("(price, 1)", "(price // 5 * 5, 1)", set()),
    ],
)
def test_reports_tell_a_copy_from_an_earlier_version(task, old, new, found):
    solved_by(task, CART, ROUNDED).write("env/tests/test_vouchers.py", ROUNDING)
    reported(task, test_round_price_stays="passed", test_odd_price_rounds_down="failed")
    assert leaks(task.write(COPY, ROUNDING.replace(old, new))) == found


def test_old_case_that_fails_only_by_a_new_import_is_no_leak(task):
    task.write("env/tests/test_vouchers.py", f"from shop.cart import voucher_value\n{OLD_TESTS}{HIDDEN_TESTS}")
    reported(task, test_total_of_two_lines_is_their_sum="failed", test_empty_basket_costs_nothing_at_the_till="failed")
    assert leaks(task.write(COPY, OLD_TESTS)) == set()


def test_restored_tests_are_judged_by_the_reports_or_by_what_they_use(task):
    task.write("env/tests/test_own.py", ROUNDING).write(path := f"{REPO}/tests/test_own.py", ROUNDING)
    assert leaks(task) == set()
    assert leaks(task.remove("env/tests/test_vouchers.py")) == {("leak.tests", "error", path)}
    assert leaks(reported(task, test_round_price_stays="passed", test_odd_price_rounds_down="passed")) == set()
    reported(task, test_round_price_stays="passed", test_odd_price_rounds_down="failed")
    assert leaks(task.write("env/tests/test_vouchers.py", HIDDEN_TESTS)) == {("leak.tests", "error", path)}


@pytest.mark.parametrize("copy", [BINARY, zipped("inner", BINARY)], ids=["plain", "zipped"])
def test_binary_of_the_solution_is_a_leak(task, copy):
    task.write("env/solution/table.bin", BINARY).write(f"{REPO}/other.bin", BINARY[:-1] + b"x")
    assert leaks(task.write(f"{REPO}/a.dat", copy)) == {("leak.solution", "error", f"{REPO}/a.dat")}


def test_binary_that_the_patch_adds_is_a_leak(task):
    packed = zlib.compress(content := BINARY[:30])
    literal = f"literal 30\n{chr(ord('a') + len(packed) - 27)}{base64.b85encode(packed, pad=True).decode()}\n\n"
    blob = hashlib.sha1(b"blob 30\0" + content).hexdigest()
    header = f"diff --git a/t.bin b/t.bin\nnew file mode 100644\nindex {'0' * 40}..{blob}\nGIT binary patch\n"
    task.write("env/solution/canonical.patch", PATCH + header + literal)
    assert leaks(task.write(f"{REPO}/a.dat", content)) == {("leak.solution", "error", f"{REPO}/a.dat")}


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        (f"See {COMMIT}.", True),
        (f"It was fixed in commit `{COMMIT[:8]}`.", True),
        ("The repo is at commit 1a2b3c4d.", False),
        (f"```\nsha1: {COMMIT}\n```\nThe id is e4d909c2.", False),
    ],
)
def test_commit_hash_in_the_instruction_is_a_warning(task, text, is_found):
    task.declare(source={"license": "MIT", "commit": "1a2b3c4d" * 5}).write(
        "env/instruction.md", f"{INSTRUCTION}\n{text}"
    )
    assert leaks(task) == ({("leak.reference", "warning", "env/instruction.md")} if is_found else set())


def test_output_that_the_instruction_specifies_is_no_leak(task):
    scripted(task, ("tills.json", SETTINGS)).write("env/instruction.md", f"{INSTRUCTION}\n{SETTINGS}")
    assert leaks(task) == set()
    assert leaks(task.write("env/solution/solve.sh", f"#!/bin/sh\necho '{SETTINGS}' > tills.json\n")) == set()
    task.write("env/solution/canonical.patch", PATCH)
    scripted(task, ("tills.json", SETTINGS), ("new.py", ADDED)).write("env/instruction.md", SETTINGS + ADDED)
    assert leaks(task) == {("leak.solution", "error", "env/instruction.md")}


@pytest.mark.parametrize("starter", [SOLVED_CART.replace("amount < ", "amount > "), SOLVED_CART + "total = None\n"])
def test_starter_file_that_the_script_rewrites_is_no_leak(task, starter):
    scripted(task, ("shop/cart.py", SOLVED_CART), ("tills.json", SETTINGS)).write(f"{REPO}/tills.json", SETTINGS)
    assert leaks(task.write(f"{REPO}/shop/cart.py", starter)) == set()
    assert leaks(task.write(f"{REPO}/x", SOLVED_CART)) == {("leak.solution", "error", f"{REPO}/x")}


@pytest.mark.parametrize("mark", ["# ", ""])
def test_shared_header_makes_no_candidates(task, monkeypatch, mark):
    header = "".join(f"{mark}clause_{chr(97 + n)} holds for all who copy_{chr(97 + n)} this work\n" for n in range(20))
    case = header + "def test_case():\n    assert total([(%d, 2)]) == 7\n"
    for number in range(60):
        task.write(f"env/tests/test_{number}.py", case % number).write(f"{REPO}/test_m{number}.py", f"{header}x = 1\n")
    compared, whole_file = [], leak_search._whole_file
    monkeypatch.setattr(leak_search, "_whole_file", lambda *pair: compared.append(pair) or whole_file(*pair))
    assert leaks(task.write(f"{REPO}/x", case % 41)) == {("leak.tests", "error", f"{REPO}/x")}
    assert len(compared) < 600


def test_renamed_copy_of_the_only_tests_is_a_leak_though_the_fix_adds_no_name(task):
    solved_by(task, CART, ROUNDED).write("env/tests/test_vouchers.py", ROUNDING)
    assert leaks(task.write(COPY, ROUNDING.replace("odd_price", "other"))) == LEAKED
    assert leaks(task.write("env/tests/test_more.py", OLD_TESTS)) == {("leak.tests", "warning", COPY)}


def test_restored_helper_of_the_tests_is_no_leak(task):
    helper = "".join(f"def check_{n}(page):\n    assert page.status_{n} == page.wanted\n" for n in range(9))
    assert leaks(task.write("env/tests/unit/testcase.py", helper).write(f"{REPO}/unit/testcase.py", helper)) == set()


def test_starter_file_that_the_script_copies_over_is_no_leak(task):
    scripted(task).write("env/solution/solve.sh", "cp /solution/fixed.py /app/shop/cart.py\n")
    task.write("env/solution/fixed.py", SOLVED_CART)
    assert leaks(task.write(f"{REPO}/shop/cart.py", SOLVED_CART.replace("amount < ", "amount > "))) == set()
    assert leaks(task.write(f"{REPO}/shop/cart.py", SOLVED_CART)) == {
        ("leak.solution", "error", f"{REPO}/shop/cart.py")
    }
