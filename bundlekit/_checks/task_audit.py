"""The checks of a predev-task, in the order in which a report shows them."""

from collections.abc import Callable

from bundlekit._checks.absence import with_absence
from bundlekit._checks.binding import check_binding
from bundlekit._checks.claims import check_claims
from bundlekit._checks.gates import check_gates
from bundlekit._checks.layout import check_layout
from bundlekit._checks.leaks import check_leaks
from bundlekit._checks.outcome import Outcome
from bundlekit._checks.patches import check_patches
from bundlekit._checks.rewards import check_rewards
from bundlekit._checks.secrets import check_secrets
from bundlekit._checks.traces import check_traces
from bundlekit._checks.trials import check_trials
from bundlekit._core.errors import Refusal
from bundlekit._layout.task import Task

CHECKS: dict[str, Callable[[Task], Outcome]] = {
    "layout": check_layout,
    "patches": check_patches,
    "rewards": check_rewards,
    "gates": check_gates,
    "binding": check_binding,
    "trials": check_trials,
    "traces": check_traces,
    "claims": check_claims,
    "leaks": check_leaks,
    "secrets": check_secrets,
}


def task_outcomes(task: Task) -> dict[str, Outcome]:
    outcomes = {}
    for name, check in CHECKS.items():
        try:
            outcomes[name] = check(task)
        except Refusal as refusal:
            outcomes[name] = Outcome([refusal.finding])
        if task.snapshot.absent:
            outcomes[name] = with_absence(task, name, outcomes[name])
    return outcomes
