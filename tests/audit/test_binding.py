import json
import shutil

import pytest
from blake3 import blake3

from bundlekit._integrity.snapshot import tree_hashes
from tests.support.tasks import GATES, REPO, RUN

ORACLE, NOP, TRIAL = "qa-evidence/oracle", "qa-evidence/nop", f"{RUN}/trial-1"
STALE, UNBOUND = "evidence.stale", "evidence.unbound"


def digest(path):
    if path.is_file():
        return "blake3:" + blake3(path.read_bytes()).hexdigest()
    entries = [
        (
            str(each.relative_to(path.parent)),
            link,
            blake3(bytes(each.readlink()) if link else each.read_bytes()).digest(),
        )
        for each in sorted(path.rglob("*"), key=str)
        if (link := each.is_symlink()) or each.is_file()
    ]
    return tree_hashes(entries)[path.name]


def bind(task, folder, **fields):
    parts = ["environment", "tests", "task.toml", "instruction.md" if folder.startswith(RUN) else "solution"]
    names = [
        name for name in ("change.patch", "verifier-run.log", "trajectory.json") if (task / folder / name).exists()
    ]
    record = {
        "format": "bundlekit.run/1",
        "ran_on": "host",
        "cold_cache": folder.endswith("cold"),
        "inputs": {f"env/{name}": digest(task / "env" / name) for name in parts},
        "files": {name: digest(task / folder / name) for name in names},
        "reward": json.loads(task.read("manifest.json"))["reward"],
        "repeats": [{"reward": task.read(f"{folder}/reward.txt").decode().strip()}],
    }
    return task.write(f"{folder}/run.json", json.dumps({**record, **fields}))


@pytest.fixture
def bound(task):
    for name in GATES:
        bind(task, f"qa-evidence/{name}")
    return task


def status(outcome):
    return next(check.status for check in outcome.report.checks if check.name == "binding")


def unbound_gates(outcome):
    return {gate.name for gate in outcome.report.derived.gates if not gate.bound}


def test_evidence_with_no_record_is_unbound(task):
    outcome = task.sealed().verify()
    assert (outcome.errors, status(outcome), unbound_gates(outcome)) == (set(), "skipped", set(GATES))
    assert UNBOUND in outcome.warnings and "evidence unbound" in outcome.report.headline


def test_bound_evidence_survives_a_lost_mode_and_new_prose(bound):
    (bound / "env/tests/setup.sh").chmod(0o644)
    outcome = bind(bound, TRIAL).write("env/README.md", "Notes\n").sealed().verify()
    assert (outcome.errors, status(outcome), outcome.paths(UNBOUND)) == (set(), "pass", set())
    assert "unbound" not in outcome.report.headline


@pytest.mark.parametrize(
    "path",
    ["env/tests/run.sh", f"{REPO}/README.md", "env/solution/solve.sh", "env/task.toml", f"{NOP}/verifier-run.log"],
)
def test_change_after_recording_is_stale(bound, path):
    outcome = bound.write(path, bound.read(path) + b"# later\n").sealed().verify()
    assert outcome.errors == {STALE}
    assert "nop" in unbound_gates(outcome)


def test_gates_with_stale_evidence_are_not_checked_and_give_no_rates(bound):
    report = bound.write(f"{REPO}/new.py", "x = 1\n").lint().report
    assert {check.name: check.status for check in report.checks}["gates"] == "skipped"
    assert (report.derived.false_failures, report.derived.faults_detected) == (None, None)


def test_other_declared_reward_is_stale(bound):
    assert bound.declare(reward={}).sealed().verify().errors == {STALE}


def test_record_of_another_reward_is_stale(bound):
    assert bind(bound, ORACLE, repeats=[{"reward": "0.5"}]).sealed().verify().errors == {STALE}


def test_trial_is_stale_once_its_instruction_changes(bound):
    bind(bound, TRIAL).write("env/instruction.md", "# Another task\n")
    assert bound.sealed().verify().paths(STALE) == {f"{TRIAL}/run.json"}


@pytest.mark.parametrize("field", ["inputs", "files"])
def test_record_that_binds_too_little_is_unbound(bound, field):
    outcome = bind(bound, ORACLE, **{field: {}}).sealed().verify()
    assert (outcome.paths(UNBOUND), unbound_gates(outcome)) == ({f"{ORACLE}/run.json"}, {"oracle"})
    assert "partly unbound" in outcome.report.headline


def test_grader_behind_a_link_must_be_bound_too(task):
    task.write("grader.sh", "true\n").link("env/tests/helper.sh", "../../grader.sh")
    assert "grader.sh" in bind(task, ORACLE).lint().said(UNBOUND)


@pytest.mark.parametrize("gate", ["cold", "renamed", "nop"])
def test_record_copied_from_the_oracle_does_not_bind(bound, gate):
    outcome = bound.write(f"qa-evidence/{gate}/run.json", bound.read(f"{ORACLE}/run.json")).sealed().verify()
    assert unbound_gates(outcome) == {gate}


def test_one_run_is_not_evidence_of_two_kinds(bound):
    shutil.copytree(bound / "qa-evidence/crash", bound / "qa-evidence/no-expiry", dirs_exist_ok=True)
    assert "no-expiry" in unbound_gates(bound.lint())


@pytest.mark.parametrize(
    ("second", "errors"),
    [
        ({"reward": "1"}, set()),
        ({"reward": "0.7143"}, {"evidence.flaky"}),
        ({"reward": None}, {"evidence.flaky"}),
        ({"reward": "1.0000", "start": "blake3:02"}, {"evidence.flaky"}),
    ],
)
def test_repeats_must_agree(bound, second, errors):
    outcome = bind(bound, ORACLE, repeats=[{"reward": "1.0000", "start": "blake3:01"}, second]).sealed().verify()
    oracle = outcome.report.derived.gates[0]
    assert (outcome.errors, oracle.repeats, oracle.passed) == (errors, 2, not errors)


@pytest.mark.parametrize("text", ["", "{}", "[]", '{"format": "bundlekit.run/1"}'])
def test_unreadable_record_fails(bound, text):
    assert bound.write(f"{ORACLE}/run.json", text).sealed().verify().errors == {"layout.invalid"}


def test_silent_grader_leaves_equal_logs_that_are_no_copies(task):
    task.declare(reward={"kind": "opaque"})
    for folder in (ORACLE, NOP):
        bind(task.write(f"{folder}/verifier-run.log", ""), folder)
    assert not {"oracle", "nop"} & unbound_gates(task.lint())
