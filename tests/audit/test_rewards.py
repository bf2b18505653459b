import json

import pytest

from tests.support.tasks import RUN

ORACLE, NOP, FAULTY, CRASH = (f"qa-evidence/{name}" for name in ("oracle", "nop", "no-expiry", "crash"))
TRIAL = f"{RUN}/trial-2"
LOG = "verifier-run.log"
MISMATCH, COUNTS = "evidence.reward-mismatch", "evidence.count-mismatch"


def edit(task, path, old, new):
    text = task.read(path).decode()
    assert old in text
    return task.write(path, text.replace(old, new))


def status(outcome, name):
    return next(check.status for check in outcome.report.checks if check.name == name)


def ctrf(**tests):
    return json.dumps({"results": {"tests": [{"name": name, "status": each} for name, each in tests.items()]}})


def junit(**tests):
    child = {"passed": "", "failed": "<failure/>", "skipped": "<skipped/>"}
    cases = "".join(f'<testcase name="{name}">{child[each]}</testcase>' for name, each in tests.items())
    return f"<testsuites><testsuite>{cases}</testsuite></testsuites>"


ALL_PASS = dict.fromkeys("abcde", "passed")
BEFORE = {**ALL_PASS, **dict.fromkeys("cde", "failed")}
reports = pytest.mark.parametrize(("name", "report"), [("ctrf.json", ctrf), ("junit.xml", junit)])


@pytest.mark.parametrize("folder", [NOP, ORACLE, TRIAL, "trajectories/gold"])
def test_reward_that_the_log_does_not_support_fails(task, folder):
    outcome = task.write(f"{folder}/reward.txt", "0.0100\n").sealed().verify()
    assert outcome.paths(MISMATCH) == {f"{folder}/reward.txt"}


def test_reward_line_must_agree_too(task):
    assert edit(task, f"{NOP}/{LOG}", "0.1429", "0.1500").sealed().verify().errors == {MISMATCH}


@pytest.mark.parametrize("kind", ["weighted", "opaque"])
def test_reward_txt_of_1_and_reward_json_of_0(task, kind):
    edit(task, "manifest.json", "weighted", kind).write(f"{ORACLE}/reward.json", '{"reward": 0}')
    assert task.sealed().verify().errors == {MISMATCH}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("reward.txt", "\ufeff 0.14\r\n\r\n"),
        ("reward.txt", "0.14285714285714285"),
        ("reward.json", '\ufeff{"time": 9, "reward": 0.1429}'),
        ("reward.json", '{"score": 0.143}'),
    ],
)
def test_other_spellings_of_a_reward_pass(task, name, text):
    assert task.remove(f"{NOP}/reward.txt").write(f"{NOP}/{name}", text).sealed().verify().errors == set()


@pytest.mark.parametrize(
    ("name", "text"),
    [("reward.txt", text) for text in ("0,1429", "nan", "7", "-1", "0.1429\n1", "9" * 5000)]
    + [("reward.json", text) for text in ("[]", "{", '{"a": 1, "b": 0}', '{"reward": true}', '{"reward": "0"}')]
    + [("reward.json", "[" * 5000)],
    ids=lambda value: value[:20],
)
def test_unreadable_reward_is_named(task, name, text):
    outcome = task.write(f"{NOP}/{name}", text).sealed().verify()
    assert f"{NOP}/{name}" in outcome.paths("layout.invalid")


@pytest.mark.parametrize("name", ["reward.txt", "reward.json", LOG, "ctrf.json", "junit.xml", "run.json"])
def test_a_link_does_not_switch_a_check_off(task, name):
    task.write(f"{TRIAL}/{name}", "").remove(f"{TRIAL}/{name}").link(f"{TRIAL}/{name}", "recording.cast")
    assert f"{TRIAL}/{name}" in task.sealed().verify().paths("layout.invalid")


@pytest.mark.parametrize(
    "line", ["3 passed, 0 failed (behavioral)", "1 passed, 0 failed (bonus)", "2 passed, 1 failed (UNIT)"]
)
def test_injected_count_line_fails(task, line):
    task.write(f"{NOP}/{LOG}", f"Test Results: {line}\n".encode() + task.read(f"{NOP}/{LOG}"))
    assert COUNTS in task.sealed().verify().errors


@pytest.mark.parametrize("passed", ["2 passed", "4 passed"])
def test_oracle_with_short_or_surplus_counts_cannot_score_1(task, passed):
    edit(task, f"{ORACLE}/{LOG}", "3 passed", passed)
    assert task.sealed().verify().errors == {COUNTS, MISMATCH, "gate.failed"}


def test_total_counted_from_the_tests_that_ran_fails(task):
    task.write(f"{FAULTY}/{LOG}", "Test Results: 2 passed, 0 failed (unit)\nREWARD: 1.0\n")
    outcome = task.write(f"{FAULTY}/reward.txt", "1.0").sealed().verify()
    assert outcome.errors == {COUNTS, MISMATCH}
    assert "declared one" in outcome.said(MISMATCH)
    assert outcome.report.derived.faults_detected is None  # Refused evidence says nothing about the grader.


def test_short_log_that_is_scored_over_the_declared_total_passes(task):
    edit(task, f"{NOP}/{LOG}", "Test Results: 0 passed, 3 failed (behavioral)", "ImportError")
    outcome = edit(task, f"{FAULTY}/{LOG}", "1 failed", "0 failed").sealed().verify()
    assert (outcome.errors, outcome.paths(COUNTS)) == (set(), {f"{FAULTY}/{LOG}", f"{NOP}/{LOG}"})


def test_flood_of_layers_fails(task):
    flood = "".join(f"Test Results: 1 passed, 0 failed ({n})\n" for n in range(1001))
    task.declare(reward={}).write(f"{ORACLE}/{LOG}", flood + "Test Results: 0 passed, 1 failed (unit)\n")
    assert task.sealed().verify().errors == {COUNTS}


def test_binary_reward_gives_nothing_for_part(task):
    outcome = edit(task, "manifest.json", "weighted", "binary").sealed().verify()
    assert {path.rpartition("/")[0] for path in outcome.paths(MISMATCH)} == {NOP, FAULTY, TRIAL, f"{RUN}/trial-3"}


def test_opaque_reward_is_skipped_in_plain_sight(task):
    outcome = task.declare(reward={"kind": "opaque"}).sealed().verify()
    assert (outcome.errors, status(outcome, "rewards")) == (set(), "skipped")
    assert "opaque reward" in outcome.report.headline


@pytest.mark.parametrize("reward_line", ["REWARD:", "removed"])
@pytest.mark.parametrize("emptied", [True, False])
def test_trial_cannot_shed_its_score(task, emptied, reward_line):
    task.write(f"{TRIAL}/reward.txt", "\n") if emptied else task.remove(f"{TRIAL}/reward.txt")
    edit(task, f"{TRIAL}/{LOG}", "REWARD:", reward_line)
    assert task.sealed().verify().paths(MISMATCH) == {f"{TRIAL}/reward.txt"}


def test_trial_that_was_never_graded_has_no_reward(task):
    task.remove(f"{TRIAL}/reward.txt").write(f"{TRIAL}/{LOG}", "Test Results: 1 passed, 1 failed (unit)\nKilled\n")
    outcome = task.sealed().verify()
    assert (outcome.paths(MISMATCH), outcome.paths("trials.incomplete")) == (set(), {TRIAL, f"{TRIAL}/reward.txt"})


def test_trial_without_a_log_is_in_the_headline(task):
    outcome = task.remove(f"{TRIAL}/{LOG}").sealed().verify()
    assert outcome.paths("layout.missing") == {f"{TRIAL}/{LOG}"}
    assert "rewards without logs" in outcome.report.headline


@reports
def test_per_test_results_give_the_fail_to_pass_set(task, name, report):
    outcome = task.write(f"{ORACLE}/{name}", report(**ALL_PASS)).write(f"{NOP}/{name}", report(**BEFORE)).lint()
    assert outcome.errors == set()
    assert (outcome.report.derived.fail_to_pass, outcome.report.derived.broken_by_solution) == (list("cde"), [])


@reports
def test_per_test_results_must_match_the_log(task, name, report):
    assert task.write(f"{NOP}/{name}", report(**ALL_PASS)).sealed().verify().errors == {COUNTS}


@reports
def test_per_test_results_may_cover_one_layer(task, name, report):
    assert task.write(f"{FAULTY}/{name}", report(c="passed", d="passed", e="failed")).lint().errors == set()


@reports
def test_a_test_that_the_solution_breaks(task, name, report):
    task.write(f"{ORACLE}/{name}", report(**ALL_PASS, old="failed"))
    outcome = task.write(f"{NOP}/{name}", report(a="passed", old="passed")).sealed().verify()
    assert outcome.errors == {"gate.failed", COUNTS}
    assert outcome.report.derived.broken_by_solution == ["old"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("junit.xml", '<!DOCTYPE t [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><testsuite name="&b;"/>'),
        ("junit.xml", '<!DOCTYPE t [<!ENTITY a "aa">]><testsuite/>'.encode("utf-16")),
        ("junit.xml", '<?xml version="1.0" encoding="nonesuch"?><testsuite/>'),
        ("junit.xml", '<?xml version="1.0" encoding="shift_jis"?><testsuite/>'),
        ("junit.xml", "<testsuite>" * 65 + "</testsuite>" * 65),
        ("junit.xml", "<testsuite><testcase>"),
        ("junit.xml", "<html/>"),
        ("ctrf.json", '{"results": {"tests": [{"name": "a", "status": "fine"}]}}'),
        ("ctrf.json", '{"results": []}'),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_unreadable_per_test_results_fail(task, name, text):
    assert task.write(f"{NOP}/{name}", text).sealed().verify().errors == {"layout.invalid"}


def test_opaque_trial_that_scores_1_with_a_failed_test_warns(task):
    edit(task.declare(reward={}), f"{RUN}/trial-1/{LOG}", "3 passed, 0 failed", "2 passed, 1 failed")
    outcome = task.sealed().verify()
    assert (outcome.errors, outcome.paths(MISMATCH)) == (set(), {f"{RUN}/trial-1/{LOG}"})


def test_log_with_no_reward_line_warns(task):
    outcome = edit(task, f"{NOP}/{LOG}", "REWARD:", "").sealed().verify()
    assert (outcome.errors, outcome.paths("layout.missing")) == (set(), {f"{NOP}/{LOG}"})


def test_gold_that_does_not_solve_the_task_warns(task):
    assert "evidence.gold-unsolved" in task.result("trajectories/gold", (2, 2)).sealed().verify().warnings


def test_trial_whose_log_counts_too_few_tests_warns(task):
    outcome = edit(task, f"{TRIAL}/{LOG}", "2 failed", "0 failed").sealed().verify()
    assert (outcome.errors, outcome.paths(COUNTS)) == (set(), {f"{TRIAL}/{LOG}"})


def test_per_test_results_that_show_no_fix_or_lose_a_test_warn(task):
    task.write(f"{ORACLE}/ctrf.json", ctrf(a="passed", b="passed"))
    outcome = task.write(f"{NOP}/ctrf.json", ctrf(a="passed", b="passed")).sealed().verify()
    assert (outcome.errors, outcome.paths("gate.not-evidenced")) == (set(), {f"{ORACLE}/ctrf.json"})
    outcome = task.write(f"{NOP}/ctrf.json", ctrf(a="passed", old="passed")).sealed().verify()
    assert (outcome.errors, outcome.paths("gate.failed")) == (set(), {f"{ORACLE}/ctrf.json"})


@pytest.mark.parametrize(
    ("extra", "errors"),
    [
        ('<testcase name="a todo" time="0">\n</testcase>', set()),
        ('<testcase name="x"><skipped message="\x1b[32m+ actual\x1b[39m&#27;[0m\x08"/></testcase>', set()),
        ('<testcase name="ran" time="0.2"/>', {"evidence.count-mismatch"}),
        ('<testcase name="x" time="0"><failure/></testcase>', {"evidence.count-mismatch", "gate.failed"}),
    ],
)
def test_junit_as_jest_and_node_write_it(task, extra, errors):
    cases = "".join(f'<testcase name="test {number}" time="0.01"/>' for number in range(5))
    task.write("qa-evidence/oracle/junit.xml", f"<testsuites><testsuite>{cases}{extra}</testsuite></testsuites>")
    assert task.lint().errors == errors
