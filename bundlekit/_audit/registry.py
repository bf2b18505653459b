"""The checks of a predev-task, in the order in which a report shows them."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from bundlekit._audit.binding import check_binding
from bundlekit._audit.check import Outcome, with_absence
from bundlekit._audit.claims import check_claims
from bundlekit._audit.gates import check_gates
from bundlekit._audit.layout import check_layout
from bundlekit._audit.leaks import check_leaks
from bundlekit._audit.patches import check_patches
from bundlekit._audit.rewards import check_rewards
from bundlekit._audit.secrets import check_secrets
from bundlekit._audit.traces import check_traces
from bundlekit._audit.trials import check_trials
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.listing import totals
from bundlekit._task.task import Task
from bundlekit._task.traces import PARQUET
from bundlekit._util.limits import MIB
from bundlekit._util.workers import beside

_WORTH_A_FORK = 4 * MIB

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


def task_outcomes(task: Task, jobs: int = 1) -> dict[str, Outcome]:
    """With more than one job, the two searches of a large task run beside the other checks."""
    pending = {name: partial(_outcome, task, name) for name in CHECKS}
    if jobs == 1 or totals(task.snapshot.entries)[1] < _WORTH_A_FORK:
        return {name: outcome() for name, outcome in pending.items()}
    task.snapshot.prepare_for_fork()
    with beside(pending["leaks"]) as leaks:
        if any(path.endswith(PARQUET) for path in task.snapshot.entries):
            import_module("pyarrow.parquet")  # Once, for both the secrets and the traces.
        with beside(pending["secrets"]) as secrets:
            return {name: outcome() for name, outcome in (pending | {"leaks": leaks, "secrets": secrets}).items()}


def _outcome(task: Task, name: str) -> Outcome:
    try:
        outcome = CHECKS[name](task)
    except Refusal as refusal:
        outcome = Outcome([refusal.finding])
    return with_absence(task, name, outcome) if task.snapshot.absent else outcome
