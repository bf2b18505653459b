"""The checks of a predev-task, in the order in which a report shows them."""

from collections.abc import Callable
from importlib import import_module

from bundlekit._checks.outcome import Outcome
from bundlekit._core.errors import Refusal
from bundlekit._layout.task import Task

CHECKS = ("layout", "patches", "rewards", "gates", "binding", "trials", "traces", "claims", "leaks", "secrets")


def task_outcomes(task: Task) -> dict[str, Outcome]:
    outcomes = {}
    for name in CHECKS:
        try:
            check: Callable[[Task], Outcome] = getattr(import_module(f"bundlekit._checks.{name}"), f"check_{name}")
        except ModuleNotFoundError:
            outcomes[name] = Outcome(detail="not written yet", skipped=True)
            continue
        try:
            outcomes[name] = check(task)
        except Refusal as refusal:
            outcomes[name] = Outcome([refusal.finding])
    return outcomes
