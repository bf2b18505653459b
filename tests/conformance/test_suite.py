"""The vectors as a whole: what they cover, that they are up to date, and that they owe nothing to bundlekit."""

import ast
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

from bundlekit._findings.codes import CODES
from conformance import run
from conformance.generator import frozen_bytes
from conformance.generator.building import area_names, build

ROOT = Path(__file__).parents[2]
CASES = run.load_cases()
SPECS = "".join(spec.read_text(encoding="utf-8") for spec in sorted((ROOT / "formats").glob("*.md")))
RULES = re.findall(r"\*\*([A-Z]+-\d+)\b", SPECS)
CODE_KEYS = ("errors", "tolerated", "warnings", "notes", "without", "at")


def _imports(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_rule_has_a_vector_and_every_vector_a_rule():
    cited = {rule for case in CASES.values() for rule in case["rules"]}
    assert [rule for rule in RULES if rule not in cited] == []
    assert sorted(cited - set(RULES)) == []
    assert [name for name, case in CASES.items() if not case["rules"]] == []


def test_no_two_rules_have_one_number():
    assert [rule for rule, count in Counter(RULES).items() if count > 1] == []


def test_every_error_code_has_a_vector():
    expected = {code for case in CASES.values() for code in case["errors"]}
    assert sorted(name for name, code in CODES.items() if code.severity == "error" and name not in expected) == []


def test_vectors_name_only_codes_that_exist():
    assert {code for case in CASES.values() for key in CODE_KEYS for code in case.get(key, ())} <= set(CODES)


def test_the_specs_name_every_code_and_check_that_a_vector_does():
    codes = {code for case in CASES.values() for key in CODE_KEYS for code in case.get(key, ())}
    patterns = [case.get("report", {}).get("checks", {}) for case in CASES.values()]
    checks = {check["name"] for pattern in patterns for check in pattern.get("$has", ())}
    assert sorted(name for name in codes | checks if f"`{name}`" not in SPECS) == []


def test_most_vectors_are_failures():
    assert sum(case["verdict"] == "fail" for case in CASES.values()) > len(CASES) / 2 >= 100


def test_the_readme_has_every_profile_operation_and_option():
    readme = (ROOT / "conformance" / "README.md").read_text(encoding="utf-8")
    used = {word for case in CASES.values() for word in (*case["profiles"], case["command"][0])}
    assert sorted(used - set(re.findall(r"(?m)^\| `([a-z-]+)", readme))) == []
    for operation, *words in (each for case in CASES.values() for each in (case["command"], *case.get("before", ()))):
        row = re.search(rf"(?m)^\| `{operation} .*", readme)[0]
        options = {word for word in words if word.startswith("-") and not word.startswith("--max-")}
        assert options <= set(re.findall(r"-[a-z-]+", row)), operation


def test_the_vectors_are_what_the_generator_builds():
    built = {}
    for area in area_names():
        for path, data in build(area).items():
            assert built.setdefault(run.VECTORS / path, data) == data, f"Two areas differ on {path}."
    built |= frozen_bytes.used
    files = [path for folder in (run.VECTORS, frozen_bytes.STORE) for path in folder.rglob("*") if path.is_file()]
    stored = {path: path.read_bytes() for path in files}
    drifted = sorted(str(path.relative_to(ROOT)) for path in {*built, *stored} if built.get(path) != stored.get(path))
    assert drifted == [], "Run `python -m conformance.generator`."


def test_the_generator_imports_nothing_of_bundlekit():
    allowed = {*sys.stdlib_module_names, "conformance", "blake3", "cryptography", "pyarrow", "zstandard", "numpy"}
    assert {name for file in (ROOT / "conformance").rglob("*.py") for name in _imports(file)} <= allowed


def test_the_runner_needs_only_the_standard_library():
    assert set(_imports(Path(run.__file__))) <= sys.stdlib_module_names


@pytest.mark.parametrize(
    ("pattern", "fitting", "unfitting"),
    [
        ({"a": 1, "b": None}, {"a": 1, "c": 2}, [{"a": 2}, {"a": True}, {"a": 1, "b": 0}, [], None]),
        ([{"a": 1}], [{"a": 1, "b": 2}], [[], [{"a": 1}, {"a": 1}], [{}]]),
        (0.3, 0.1 + 0.2, [0.3001, "0.3", None]),
        ({"$has": [{"a": 1}, 2]}, [2, {"a": 1}], [[2], [], None, {}]),
        ({"$contains": ["ab"], "$lacks": ["c"]}, "dab", ["a b", "abc", None]),
        ({"$lacks": [{"a": 1}]}, [{"a": 2}], [[{"a": 1}], 0]),
    ],
)
def test_patterns(pattern, fitting, unfitting):
    assert list(run.mismatches(pattern, fitting, "")) == []
    assert [value for value in unfitting if not list(run.mismatches(pattern, value, ""))] == []


@pytest.mark.parametrize(
    ("name", "exit_code", "output"),
    [
        ("listing/every-kind", 0, '{"verdict": "fail", "findings": []}'),
        ("listing/every-kind", 1, '{"verdict": "pass", "findings": []}'),
        ("listing/every-kind", 0, "pass"),
        ("listing/crlf", 1, '{"verdict": "fail", "findings": [{"code": "signature.invalid", "severity": "error"}]}'),
        ("transport/one-byte", 1,
         '{"verdict": "fail", "findings": [{"code": "tree.file-modified", "severity": "error"}]}'),
        ("transport/folder-lost", 0, '{"verdict": "pass", "findings": []}'),
        ("writing/first", 0, '{"verdict": "pass", "findings": []}'),
    ],
)  # fmt: skip
def test_an_answer_that_is_nearly_right_fails(name, exit_code, output, tmp_path):
    assert run.judge(name, CASES[name], lambda *_: (exit_code, output.encode()), tmp_path)
