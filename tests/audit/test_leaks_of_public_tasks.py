"""False alarms of the kinds that public Harbor tasks raised, each beside the leak that it resembles."""

import pytest

from tests.support.tasks import CART, INSTRUCTION, SOLVED_CART, diff

PATCH = diff("shop/cart.py", CART, SOLVED_CART)
USAGE = "".join(f"basket_{n} = till.redeem(voucher_{n}, lines_{n})\n" for n in range(6))
SAMPLE = "let width = false;\nfunction test() {\n  width = 'wide enough for the whole basket';\n}\nring(till, width)\n"
MESSAGE = "This voucher kind is experimental. See https://github.com/shops/till/issues/1274 for its state."


def severities(task, instruction, code):
    findings = task.write("env/instruction.md", INSTRUCTION + instruction).lint().report.findings
    return {each.severity for each in findings if (each.code, each.path) == (code, "env/instruction.md")}


@pytest.mark.parametrize(
    ("path", "with_fix", "severity"),
    [("demos/till.py", True, "warning"), ("demos/till.py", False, "error"), ("com/example/till.py", True, "error")],
)
def test_usage_that_a_demo_shows_too_is_not_the_fix(task, path, with_fix, severity):
    added = diff(path, "", USAGE).replace(f"--- a/{path}", "new file mode 100644\n--- /dev/null")
    task.write("env/solution/canonical.patch", PATCH * with_fix + added)
    assert severities(task, USAGE, "leak.solution") == {severity}


@pytest.mark.parametrize(("text", "found"), [(SAMPLE, set()), (SAMPLE + "assert(width);\n", {"error"})])
def test_sample_input_with_a_function_named_test_is_no_test(task, text, found):
    assert severities(task.write("env/tests/inputs/valid.js", text), text, "leak.tests") == found


@pytest.mark.parametrize(
    ("instruction", "snapshot", "severity"),
    [
        (f'Print "{MESSAGE}"', MESSAGE, "warning"),
        (f"```\n{MESSAGE}\n```", MESSAGE, "warning"),
        (f'Print "{MESSAGE}"', f"// {MESSAGE}", "error"),
        (MESSAGE, MESSAGE, "error"),
        ("See `https://github.com/shops/till/issues/1274`.", MESSAGE, "error"),
    ],
)
def test_an_address_in_a_message_that_the_tests_expect_is_a_warning(task, instruction, snapshot, severity):
    task.write("env/tests/till.snap", f"The till shows these lines for a basket with one voucher:\n{snapshot}\n")
    assert severities(task, instruction, "leak.reference") == {severity}
