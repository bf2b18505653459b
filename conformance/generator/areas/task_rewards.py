"""Logs, stated and derived rewards, and per-test results."""

from collections.abc import Iterator
from typing import Any

from conformance.generator import Case
from conformance.generator.auditing import (
    BINARY,
    GATE,
    OPAQUE,
    check,
    ctrf,
    derived,
    lint,
    one_gate,
    one_run,
    only_gold,
)
from conformance.generator.sample_task import FIRST, GOLD, LOG, Task, count_line, sample_task

PROFILES = "envelope content task"
INVALID, REWARD, COUNT = "layout.invalid", "evidence.reward-mismatch", "evidence.count-mismatch"
UNIT, HIDDEN, NO_HIDDEN = count_line(2, 0, "unit"), count_line(2, 0, "hidden"), count_line(0, 2, "hidden")
TEXT, JSON, TRIAL_LOG = f"{FIRST}/reward.txt", f"{FIRST}/reward.json", f"{FIRST}/{LOG}"


def _trial(lines: str, stated: str, **options: Any) -> Task:
    return one_run(0, **options).state(FIRST, lines, stated)


def _earns(reward: float | None) -> dict[str, Any]:
    return derived(runs=[{"rewards": [reward]}])


def log_cases() -> Iterator[Case]:
    log = "\ufeff\x1b[32m" + UNIT.replace(" p", "\tp").replace("\n", "\x1b[0m\r") + NO_HIDDEN.replace(" f", "\xa0f")
    task = one_run(0).write(TRIAL_LOG, log.encode() + b"\xff\r\nREWARD: 0.3333\r\n")
    about = "A log has a BOM, colours, CR, a tab, a no-break space and a bad byte."
    yield lint("untidy-log", "REW-1", about, task, report=_earns(1 / 3))
    task = one_run(0).write(TRIAL_LOG, UNIT + NO_HIDDEN + "50%\r\x1b[1mREWARD: 1.0\x1b[0m\n")
    yield lint("coloured-reward", "REW-1", "A false reward follows a CR, in bold.", task, REWARD)

    lines = (
        "[grader] TEST RESULTS: 2 PASSED, 0 FAILED, 1 skipped (Unit)\n"
        + NO_HIDDEN
        + "Test Results: 2 passed, 2 failed\n"
    )
    about = "A count line has a prefix, capitals and skips. Another is a sum."
    yield lint("count-line-forms", "REW-2", about, _trial(lines, "0.3333"), report=_earns(1 / 3))
    task = _trial(UNIT + "Test Results: 0 passed, 2 failed, 1 errors (hidden)\n", "0.3333")
    yield lint("errors-are-failures", "REW-2 REW-9", "With its errors, a layer has too many results.", task, COUNT)
    single = {"kind": "weighted", "layers": {"all": {"tests": 4}}}
    task = _trial("Test Results: 3 passed, 1 failed\n", "0.75", reward=single)
    yield lint("unnamed-only-layer", "REW-2", "A line with no layer is the only layer's.", task, report=_earns(0.75))
    unfinished = {
        "layer": ("Test Results: 0 passed, 0 failed (", "an open layer name"),
        "escape": ("\x1b[", "an open escape sequence"),
        "charset": ("\x1b(", "an open choice of character set"),
    }
    for name, (start, what) in unfinished.items():
        task, about = _trial(start + UNIT + NO_HIDDEN, "0.3333"), f"A count line follows {what}."
        yield lint(f"unfinished-{name}", "REW-2", about, task, report=_earns(1 / 3))

    lines = UNIT + NO_HIDDEN + "REWARD: 1.0\nREWARD: 0.3333 of 1\necho REWARD: 1.0\nreward: 1.0\n"
    task = one_run(0).write(TRIAL_LOG, lines)
    yield lint("last-reward-line", "REW-3", "Only the last true REWARD line counts.", task)
    task = one_run(0).edit(TRIAL_LOG, "REWARD: 0.3333", "2026-01-01T10:00:00Z REWARD: 1.0")
    yield lint("timestamped-reward", "REW-3", "A false REWARD line follows a timestamp.", task, REWARD)


def stated_cases() -> Iterator[Case]:
    malformed = {
        "decimal-comma": (TEXT, "0,3333\n", "A reward has a comma."),
        "above-one": (TEXT, "33.33\n", "A reward is above 1."),
        "not-a-number": (TEXT, "NaN\n", "A reward is NaN."),
        "two-numbers": (TEXT, "0.3333\n0.3333\n", "A reward file has two numbers."),
        "json-key-twice": (JSON, '{"reward": 1, "reward": 0.3333}', "reward.json is not strict JSON."),
        "json-without-reward": (JSON, '{"unit": 1, "hidden": 0}', "reward.json has two keys, neither `reward`."),
    }
    for name, (path, text, about) in malformed.items():
        yield lint(name, "REW-4", about, one_run(0).write(path, text), INVALID, tolerated=REWARD)
    task = one_run(0).move(TEXT, f"{FIRST}/score").link(TEXT, "score")
    yield lint("reward-is-link", "REW-4", "reward.txt is a link.", task, INVALID, tolerated=REWARD)
    task = one_run(0).write(TEXT, "\ufeff 3.333e-1 \r\n").write(JSON, '{"score": 0.3333}')
    yield lint("reward-forms", "REW-4", "A reward has a BOM and an exponent, or is an object's only value.", task)
    task = one_run(0).write(JSON, '{"unit": 1, "reward": 0.5}')
    yield lint("false-reward-json", "REW-4 REW-6", "reward.json alone is false.", task, REWARD)


def derivation_cases() -> Iterator[Case]:
    yield lint("unweighted", "REW-5", "The stated reward ignores the weights.", _trial(UNIT + NO_HIDDEN, "0.5"), REWARD)
    task = _trial(UNIT + count_line(1, 1, "hidden"), "0", reward=BINARY)
    yield lint("binary-zero", "REW-5", "One failed test makes a binary reward 0.", task, report=_earns(0))
    task = _trial(UNIT + NO_HIDDEN, "0.9", reward=OPAQUE)
    yield lint("opaque", "REW-5", "An opaque reward is not derived.", task, report=check("rewards", "skipped"))

    for stated, errors in {"0.33": "", "0.3333333333": "", "0.3": REWARD, "0.3334": REWARD, "0.330": REWARD}.items():
        about = f"A third is stated as {stated}."
        yield lint(f"third-as-{stated}", "REW-6", about, _trial(UNIT + NO_HIDDEN, stated), errors)
    eighths = {"kind": "weighted", "layers": {"unit": {"tests": 8, "weight": 0.1}}}
    task = _trial(count_line(1, 7, "unit"), "0.12", reward=eighths).write(TEXT, "0.13\n")
    yield lint("half-way", "REW-6", "An eighth may be rounded either way.", task)
    task = _trial("", "0.75", reward=OPAQUE).write(TEXT, "0.70\n")
    yield lint("opaque-disagreement", "REW-6", "Two stated opaque rewards differ.", task, REWARD)

    task = _trial("", "0.6667", reward=OPAQUE).write(TEXT, "0.67\n")
    yield lint("most-decimals", "REW-7", "The opaque reward is the finest stated.", task, report=_earns(0.6667))
    task = one_run(0).remove(TEXT).write(TRIAL_LOG, "The container did not start.\n")
    yield lint("no-reward", "REW-7", "A run that states none has no reward.", task, report=_earns(None))


def count_cases() -> Iterator[Case]:
    task = _trial(UNIT + UNIT + NO_HIDDEN, "0.3333")
    yield lint("equal-lines", "REW-8", "A repeated count line counts once.", task, report=_earns(1 / 3))
    task = _trial(UNIT + NO_HIDDEN + HIDDEN, "0.3333")
    yield lint("differing-lines", "REW-8", "Two count lines of a layer differ.", task, COUNT)
    task = _trial(UNIT + NO_HIDDEN + count_line(1, 0, "style"), "0.3333")
    yield lint("undeclared-layer", "REW-9", "A count line is of no declared layer.", task, COUNT)
    task = _trial(UNIT + count_line(3, 0, "hidden"), "0.3333")
    yield lint("too-many-results", "REW-9 REW-5", "A layer has too many results, and earns nothing.", task, COUNT)

    task = one_gate().state(GATE, UNIT + count_line(1, 0, "hidden"), "0.6667")
    yield lint("short-oracle", "REW-10", "An oracle's log lacks a test.", task, f"{COUNT} gate.failed")
    yield lint(
        "short-and-inflated", "REW-10", "A reward ignores a missing layer.", _trial(UNIT, "1.0"), f"{COUNT} {REWARD}"
    )
    yield lint(
        "short-trial", "REW-10", "A trial's short log has its true reward.", _trial(UNIT, "0.3333"), warnings=COUNT
    )

    task = one_run(0).remove(TEXT).write(TRIAL_LOG, UNIT + NO_HIDDEN)
    yield lint("graded-without-reward", "REW-11", "A fully graded trial states no reward.", task, REWARD)
    yield lint("reward-only-in-log", "REW-11", "A trial's reward file was dropped.", one_run(0).remove(TEXT), REWARD)
    task = sample_task().write(TRIAL_LOG, UNIT + NO_HIDDEN)
    yield lint("no-reward-line", "REW-12", "A log has counts but no REWARD line.", task, warnings="layout.missing")
    task = sample_task().remove(TRIAL_LOG)
    yield lint("reward-without-log", "REW-12", "A trial has a reward but no log.", task, warnings="layout.missing")

    task = _trial(UNIT + NO_HIDDEN, "1", reward=OPAQUE)
    yield lint("opaque-full-with-failure", "REW-15", "An opaque reward of 1 has failed tests.", task, warnings=REWARD)
    task = only_gold().grade(GOLD, 2, 1)
    yield lint("gold-unsolved", "REW-16", "Gold scores below 1.", task, warnings="evidence.gold-unsolved")


def per_test_cases() -> Iterator[Case]:
    def with_results(name: str, content: str | dict[str, Any]) -> Task:
        return one_run(0).write(f"{FIRST}/{name}", content)

    cases = '<testcase name="a"/><testcase name="b"/><testcase name="c"><failure/></testcase>'
    cases += '<testcase name="d"><error/></testcase>'
    junit = f'<testsuite name="all" tests="9" failures="0">{cases}</testsuite>'
    about = "JUnit's test cases are read, and its summary is not."
    yield lint("junit", "REW-13 REW-14", about, with_results("junit.xml", junit))
    stated = junit.replace("</testsuite>", '<testcase name="e" status="run" result="skipped"/></testsuite>')
    yield lint("junit-result", "REW-13 REW-14", "A test case is skipped by its `result` alone, so it is no pass.",
               with_results("junit.xml", stated))  # fmt: skip
    refused: dict[str, tuple[str, Any, str]] = {
        "junit-doctype": ("junit.xml", f"<!DOCTYPE testsuite>{junit}", "junit.xml has a DOCTYPE."),
        "junit-root": ("junit.xml", f"<report>{cases}</report>", "junit.xml has another root."),
        "ctrf-status": ("ctrf.json", ctrf(a="passed", b="green"), "A CTRF status is unknown."),
    }
    for name, (file, content, about) in refused.items():
        yield lint(name, "REW-13", about, with_results(file, content), INVALID)

    task = with_results("ctrf.json", ctrf(a="passed", b="passed", c="passed", d="failed"))
    yield lint("more-passes-than-log", "REW-14", "Per-test results have a pass that the log lacks.", task, COUNT)
    task = with_results("ctrf.json", ctrf(c="failed", d="skipped"))
    yield lint("results-of-one-layer", "REW-14", "Per-test results describe one layer, with a skip.", task)
