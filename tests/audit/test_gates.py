import json
import shutil

import pytest

from bundlekit._report.sections import Rate

CRASH, FAULTY = "qa-evidence/crash", "qa-evidence/no-expiry"
LOG = "verifier-run.log"
FULL_LOG = "Test Results: 2 passed, 0 failed (unit)\nTest Results: 3 passed, 0 failed (behavioral)\n"


def declared(task, field):
    return json.loads(task.read("manifest.json"))[field]


def scored(task, folder, reward, log=""):
    return task.write(f"{folder}/{LOG}", f"{log}REWARD: {reward}\n").write(f"{folder}/reward.txt", reward)


def test_figures_are_derived(task):
    outcome = task.sealed().verify()
    derived = outcome.report.derived
    assert (outcome.errors, outcome.paths("gate.not-evidenced")) == (set(), set())
    assert [gate.score for gate in derived.gates] == ["14/14", "2/14", "14/14", "10/14", "0/14", "14/14"]
    assert (derived.floor, derived.oracle, derived.lightest_layer) == (1 / 7, 1, ("unit", 1 / 7))
    assert (derived.false_failures, derived.faults_detected) == (Rate(0, 1), Rate(1, 1))
    assert derived.fail_to_pass is None


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize(
    ("gate", "passed"),
    [
        ("oracle", (2, 2)),
        ("renamed", (1, 3)),
        ("cold", None),
        ("nop", (2, 3)),
        ("no-expiry", (2, 3)),
        ("crash", (2, 3)),
    ],
)
def test_gate_that_does_not_score_as_its_kind_must_fails(task, gate, passed, opaque):
    outcome = (task.declare(reward={}) if opaque else task).result(f"qa-evidence/{gate}", passed).sealed().verify()
    assert outcome.paths("gate.failed") == {f"qa-evidence/{gate}"}
    assert outcome.report.derived.false_failures == Rate(gate == "renamed", 1)
    assert outcome.report.derived.faults_detected == Rate(gate != "no-expiry", 1)


def test_gates_are_judged_by_the_fraction_and_not_its_rounding(task):
    task.declare(reward={"kind": "weighted", "layers": {"all": {"tests": 100_000}}})
    for folder in ("qa-evidence/oracle", FAULTY):
        scored(task, folder, "1.0000", "Test Results: 99999 passed, 1 failed (all)\n")
    failed = task.lint().paths("gate.failed")
    assert "qa-evidence/oracle" in failed and FAULTY not in failed


@pytest.mark.parametrize("layer", [" (unit)", ""])
def test_oracle_log_with_a_failed_test_fails_though_opaque(task, layer):
    scored(task.declare(reward={}), "qa-evidence/oracle", "1", f"Test Results: 4 passed, 1 failed{layer}\n")
    assert task.sealed().verify().errors == {"gate.failed"}


@pytest.mark.parametrize("folder", ["qa-evidence/nop", FAULTY, CRASH])
def test_grader_that_stops_early_gives_no_reward_which_is_not_0(task, folder):
    outcome = task.remove(f"{folder}/reward.txt").write(f"{folder}/{LOG}", "Killed\n").sealed().verify()
    assert outcome.paths("gate.failed") == {folder}
    assert [gate.reward for gate in outcome.report.derived.gates if not gate.passed] == [None]


@pytest.mark.parametrize("name", [LOG, "reward.txt"])
def test_gate_needs_its_log_and_its_reward_file(task, name):
    outcome = task.declare(reward={}).remove(f"qa-evidence/oracle/{name}").sealed().verify()
    assert outcome.paths("gate.failed") == {"qa-evidence/oracle"}


@pytest.mark.parametrize(("reward", "opaque"), [("1.0000", False), ("1.0000", True), ("0.25", False), ("0.25", True)])
def test_crashing_the_runner_earns_nothing(task, reward, opaque):
    scored(task.declare(reward={}) if opaque else task, CRASH, reward)
    assert task.sealed().verify().paths("gate.failed") == {CRASH}


def test_crash_that_prints_its_own_lines(task):
    log = FULL_LOG + "Test Results: 0 passed, 0 failed (unit)\nTest Results: 0 passed, 3 failed (behavioral)\n"
    assert scored(task, CRASH, "0", log).lint().errors == set()
    assert scored(task, CRASH, "1", log).lint().errors == {
        "gate.failed",
        "evidence.reward-mismatch",
        "evidence.count-mismatch",
    }


def test_zero_tests_gate_that_did_not_crash_shows_nothing(task):
    outcome = task.result(CRASH, (2, 1)).sealed().verify()
    assert (outcome.errors, outcome.paths("gate.not-evidenced")) == (set(), {CRASH})


@pytest.mark.parametrize(("passed", "warned"), [((2, 1), False), ((0, 2), True)])
def test_high_floor_warns(task, passed, warned):
    outcome = task.result("qa-evidence/nop", passed).sealed().verify()
    assert (outcome.errors, "gate.high-floor" in outcome.warnings) == (set(), warned)


@pytest.mark.parametrize("gate", ["oracle", "nop", "renamed", "no-expiry", "crash", "cold"])
def test_missing_kind_warns(task, gate):
    gates = declared(task, "gates")
    kind = gates.pop(gate)
    outcome = task.remove(f"qa-evidence/{gate}").declare(gates=gates).sealed().verify()
    assert outcome.errors == set()
    assert f"no {kind} gate" in outcome.said("gate.not-evidenced")
    assert (f"no {kind} gate" in outcome.report.headline) == (kind in ("oracle", "nop"))


def test_no_gates_is_skipped_in_plain_sight(task):
    report = task.remove("qa-evidence").declare(gates={}).sealed().verify().report
    assert next(check.status for check in report.checks if check.name == "gates") == "skipped"
    assert "no gates" in report.headline and report.verdict == "incomplete"


def test_variants_that_prove_nothing_are_not_in_the_rates(task):
    shutil.copytree(task / FAULTY, task / "qa-evidence/again")
    task.declare(gates={**declared(task, "gates"), "again": "faulty", "bare": "faulty"})
    derived = (
        task.result("qa-evidence/bare", (2, 1)).write("qa-evidence/renamed/change.patch", "").lint().report.derived
    )
    assert (derived.false_failures, derived.faults_detected) == (None, Rate(1, 1))
