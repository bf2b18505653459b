from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bundlekit._task.grading import Counts, agrees, derive, parse_log, same_reward
from bundlekit._task.manifest import Layer, Reward

LAYERS = {"unit": Layer(11, 1), "behavioral": Layer(15, 4)}
WEIGHTED = Reward("weighted", LAYERS)
LOG = "Test Results: 11 passed, 0 failed (unit)\nTest Results: 12 passed, 3 failed (behavioral)\nREWARD: 0.8310\n"


def line(passed, failed, layer):
    return f"Test Results: {passed} passed, {failed} failed ({layer})\n"


@pytest.mark.parametrize(
    "text",
    [
        LOG,
        LOG.rstrip(),
        "\ufeff" + LOG,
        LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace("\n", " \t\n\n  "),
        LOG.replace("passed", "\x1b[1;32mpassed\x1b(B\x1b[m").replace("REWARD", "\x1b[2K\x1b]0;title\x07REWARD"),
        LOG.replace("unit", "Unit").replace("Results", "results"),
        LOG.replace("3 failed", "1 failed, 2 errors, 0 skipped"),
        "".join(f"2026-12-01T10:00:00.5Z {each}\n" for each in LOG.splitlines()),
        "REWARD: 1.0\n" + LOG + "+ echo 'Test Results: 0 passed, 1 failed (unit)'\nExpected REWARD: 1\n",
        LOG + LOG,
        LOG + "Test Results: 23 passed, 3 failed\n",
    ],
)
def test_logs_as_they_are_really_saved_read_the_same(text):
    log = parse_log(text.encode())
    assert (derive(WEIGHTED, log), log.reward) == (Fraction(59, 71), "0.8310")


@pytest.mark.parametrize("padding", [(1 << 20) - 20, (1 << 20) - 41, 3 << 20])
def test_a_count_line_is_found_after_any_unfinished_line(padding):
    assert parse_log(b"\xff" * padding + LOG.encode()).layers["unit"] == Counts(11, 0)


@pytest.mark.parametrize("unfinished", ["Test Results: 4 passed, 0 failed (x", "\x1b[32", "\x1b[", "\x1b(", "\x1b]0;"])
@pytest.mark.parametrize("spelling", [str, str.lower])
def test_an_unfinished_line_cannot_hide_the_count_line_that_disputes_a_forged_one(unfinished, spelling):
    forged, real = "Test Results: 5 passed, 0 failed (unit)\n", spelling("Test Results: 2 passed, 3 failed (unit)\n")
    assert parse_log((forged + unfinished + real).encode()).layers == {"unit": Counts(2, 3, disputed=True)}


@pytest.mark.parametrize(
    ("printed", "value", "expected"),
    [
        ("0.8310", "59/71", True),
        ("0.83", "59/71", True),
        ("8.31e-1", "59/71", True),
        ("0.8309", "59/71", False),
        ("0.8", "59/71", False),
        ("0.8", "4/5", True),
        ("1", "70/71", False),
        ("1.0", "999/1000", False),
        ("0.12", "1/8", True),
        ("0.13", "1/8", True),
        ("0.83098591590000", "59/71", True),
        ("0.83098591700000", "59/71", False),
        ("nan", "0", False),
        ("1e999999999", "1", False),
        ("\u0661", "1", False),
    ],
)
def test_rounding_rule(printed, value, expected):
    assert agrees(printed, Fraction(value)) is expected


def test_two_printed_rewards_are_compared_at_the_shorter():
    assert same_reward("0.8310", "0.83") and same_reward("1", "1.0000") and same_reward(None, None)
    assert not same_reward("0.8", "0.80001") and not same_reward(None, "0") and not same_reward("x", "x")


def test_each_kind_of_reward():
    full = parse_log((line(11, 0, "unit") + line(15, 0, "behavioral")).encode())
    assert [derive(Reward(kind, LAYERS), full) for kind in ("weighted", "binary", "opaque")] == [1, 1, None]
    assert derive(Reward("binary", LAYERS), parse_log(LOG.encode())) == 0
    tenths = Reward("weighted", {"unit": Layer(11, 0.1), "behavioral": Layer(15, 0.4)})
    assert derive(tenths, parse_log(LOG.encode())) == Fraction(59, 71)


def test_a_line_with_no_layer_is_that_of_the_only_one():
    log = parse_log(b"Test Results: 3 passed, 1 failed\n")
    assert derive(Reward("weighted", {"all": Layer(4)}), log) == Fraction(3, 4)


lines = st.lists(st.builds(line, st.integers(0, 30), st.integers(0, 3), st.sampled_from([*LAYERS, "UNIT", "other"])))


@given(lines, lines, st.integers(0, 11))
def test_no_printed_lines_raise_the_reward_above_the_graders_own(before, after, passed):
    own = line(passed, 0, "unit") + line(0, 0, "behavioral")
    assert derive(WEIGHTED, parse_log("".join([*before, own, *after]).encode())) <= Fraction(passed, 71)
