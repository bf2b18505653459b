import difflib
import json

import pytest

from tests.support.tasks import CART, REPO, RUN, SOLVED_CART, diff

CODE = "trials.contradiction"
SOLUTION = diff("shop/cart.py", CART, SOLVED_CART)
WRONG = CART.replace("sum(", "max(")


def plain_diff(new, context):
    names = "old/shop/cart.py", "new/shop/cart.py"
    return "".join(difflib.unified_diff(CART.splitlines(True), new.splitlines(True), *names, n=context))


def ship(task, trial, patch):
    return task.write(f"{RUN}/trial-{trial}/diff.patch", patch)


def test_gold_and_a_trial_claim_full_marks_for_a_diff_that_earns_less(task):
    wrong = diff("shop/cart.py", CART, WRONG)
    ship(ship(task, 1, wrong), 3, wrong).write("trajectories/gold/diff.patch", wrong)
    assert task.lint().errors == {CODE}


@pytest.mark.parametrize("has_repo", [True, False])
def test_form_of_a_diff_does_not_matter(task, has_repo):
    ship(ship(task, 1, diff("shop/cart.py", CART, WRONG)), 2, plain_diff(WRONG, 1))
    if not has_repo:
        task.remove(REPO)
    assert CODE in task.lint().errors


@pytest.mark.parametrize(("trial", "patch", "other"), [(2, SOLUTION, "oracle"), (1, "", "nop")])
def test_trial_is_compared_with_the_gates(task, trial, patch, other):
    outcome = ship(task, trial, patch).lint()
    assert outcome.errors == {CODE}
    assert f"qa-evidence/{other}" in outcome.said(CODE)


def test_same_diff_with_the_same_reward_passes(task):
    outcome = ship(ship(task, 1, SOLUTION), 2, plain_diff(WRONG, 3)).lint()
    assert CODE not in outcome.errors | outcome.warnings


def test_work_outside_the_repo_makes_it_a_warning(task):
    ship(task, 2, SOLUTION).write("env/solution/solve.sh", "pip install money\ngit apply /solution/canonical.patch\n")
    task.remove("trajectories/gold/diff.patch")
    assert CODE in task.lint().warnings


def test_trial_that_harbor_voids_contradicts_nothing(task):
    record = dict.fromkeys(("id", "agent_version", "model_provider", "started_at"))
    record |= dict.fromkeys(("name", "task", "agent", "model"), "x")
    record |= {"format": "bundlekit.trial/1", "finished": True, "exception": "VerifierTimeoutError", "rewards": {}}
    outcome = ship(task, 2, SOLUTION).write(f"{RUN}/trial-2/trial.json", json.dumps(record)).lint()
    assert (outcome.errors, outcome.report.derived.runs[0].rewards[1]) == (set(), None)
    assert "excluded" in outcome.said("trials.stats-mismatch")
