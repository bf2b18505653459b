"""What a buyer of the public archive alone is told."""

import pytest

from tests.audit.test_binding import bind
from tests.support.tasks import GATES, REPO, RUN

GRADERS = ["env/solution", "env/tests"]


def public(task, *folders):
    task.sealed_carelessly(withhold=folders)
    for folder in (*folders, "PROVENANCE.withheld"):
        task.remove(folder)
    return task.verify()


def skipped(outcome):
    checks = outcome.report.checks
    return {check.name for check in checks if check.status == "skipped" and "--with" in check.detail} - {"withheld"}


@pytest.mark.parametrize(
    "folders",
    [
        [*GRADERS, "qa-evidence", "trajectories"],
        GRADERS,
        ["env"],
        ["env/environment"],
        [f"{REPO}/shop"],
        ["qa-evidence/oracle", "qa-evidence/renamed"],
        ["trajectories/gold"],
        [RUN],
        [f"{RUN}/trial-2"],
    ],
    ids="+".join,
)
def test_nothing_is_reported_only_because_it_is_withheld(task, folders):
    for name in GATES:
        bind(task, f"qa-evidence/{name}")
    assert not task.lint().report.findings
    outcome = public(task, *folders)
    assert {(each.code, each.path) for each in outcome.report.findings} == {("tree.withheld", each) for each in folders}
    assert outcome.report.headline.startswith("incomplete, withheld parts not audited")
    assert "unbound" not in outcome.report.headline


def test_checks_that_need_no_part_pass_and_the_others_name_the_option(task):
    outcome = public(task, *GRADERS)
    assert skipped(outcome) == {"layout", "patches", "binding", "claims", "leaks", "secrets"}
    assert {"rewards", "gates", "trials", "traces"} < {c.name for c in outcome.report.checks if c.status == "pass"}


@pytest.mark.parametrize(
    ("bend", "code"),
    [
        (lambda task: task.write("qa-evidence/nop/reward.txt", "0.0100\n"), "evidence.reward-mismatch"),
        (lambda task: task.write(f"{REPO}/.git/HEAD", "ref: refs/heads/main\n"), "leak.git-history"),
        (lambda task: task.remove(f"{RUN}/trial-1"), "trials.missing"),
        (lambda task: task.remove("env/instruction.md"), "layout.missing"),
        (lambda task: task.declare(claims={"repo_files": 9}), "claim.mismatch"),
        (lambda task: bind(task, "qa-evidence/nop").write(f"{REPO}/README.md", "New.\n"), "evidence.stale"),
    ],
)
def test_a_public_fault_is_still_found(task, bend, code):
    bend(task)
    assert code in public(task, *GRADERS, f"{RUN}/trial-3").errors


def test_withholding_a_scrap_switches_no_check_off(task):
    task.write(f"{RUN}/trial-1/notes/a.txt", "a").write("qa-evidence/nop/notes/a.txt", "a")
    task.declare(calibration={"runs": ["pass-at-3"], "band": [0, 0.1]}).result("qa-evidence/nop", (2, 3))
    assert public(task, f"{RUN}/trial-1/notes", "qa-evidence/nop/notes").errors == {"trials.out-of-band", "gate.failed"}


def test_the_name_of_a_withheld_folder_is_still_judged(task):
    task.write(f"{REPO}/.git/HEAD", "ref: refs/heads/main\n").write("trajectories/worse-run/trial-1/reward.txt", "0\n")
    assert public(task, f"{REPO}/.git", "trajectories/worse-run").errors == {"leak.git-history", "layout.invalid"}
