"""The checks of a predev-task, in the order in which a report shows them."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from bundlekit._checks.absence import with_absence
from bundlekit._checks.claims import check_claims
from bundlekit._checks.evidence.binding import check_binding
from bundlekit._checks.evidence.gates import check_gates
from bundlekit._checks.evidence.rewards import check_rewards
from bundlekit._checks.layout.check import check_layout
from bundlekit._checks.leaks.check import check_leaks
from bundlekit._checks.outcome import Outcome
from bundlekit._checks.patches import check_patches
from bundlekit._checks.secrets.check import check_secrets
from bundlekit._checks.traces.check import check_traces
from bundlekit._checks.trials.check import check_trials
from bundlekit._core.errors import Refusal
from bundlekit._core.limits import MIB
from bundlekit._core.listing import totals
from bundlekit._core.workers import beside
from bundlekit._layout.task import Task
from bundlekit._layout.traces.rows import PARQUET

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
