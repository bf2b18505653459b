"""The list of a task's content checks, and the function that runs them."""

from contextlib import ExitStack
from functools import partial
from importlib import import_module

from msgspec.structs import replace

from bundlekit._audit.check import CheckResult, ContentCheck
from bundlekit._findings.codes import CODES, codes_in
from bundlekit._integrity.listing import totals
from bundlekit._task.task import Task
from bundlekit._util.limits import MIB
from bundlekit._util.workers import run_in_fork

# The modules of this package that declare a `CHECK`, in the order in which a report shows them.
_CHECK_MODULES = [
    "layout",
    "patches",
    "rewards",
    "gates",
    "binding",
    "trials",
    "traces",
    "claims",
    "leaks",
    "secrets",
]
_WORTH_A_FORK = 4 * MIB


def _register(module_name: str) -> ContentCheck:
    """Import a check, and add the codes that it defines to the table of codes."""
    module = import_module(f"bundlekit._audit.{module_name}")
    check: ContentCheck = module.CHECK
    new = [code for code in (*check.codes, *codes_in(module)) if CODES.data.get(code.code) is not code]
    CODES.add(code if check.quotes else replace(code, quotes="own-file") for code in new)
    for code in check.codes:
        if check.quotes and code.quotes not in ("other-files", "source"):
            raise ValueError(f"The check {check.name} quotes files, but a public report would not redact {code.code}.")
    return check


CONTENT_CHECKS = [_register(name) for name in _CHECK_MODULES]


def run_checks(task: Task, jobs: int = 1) -> dict[str, CheckResult]:
    """Return each check's result, by name. With several jobs, a large task's checks are shared with forks."""
    if jobs == 1 or totals(task.snapshot.entries)[1] < _WORTH_A_FORK:
        return {check.name: check.run(task) for check in CONTENT_CHECKS}
    task.snapshot.prepare_for_fork()
    with ExitStack() as stack:
        names = dict.fromkeys(check.fork for check in CONTENT_CHECKS if check.fork)
        forks = [stack.enter_context(run_in_fork(partial(_run_share, task, name))) for name in names]
        results = _run_share(task, None)
        for from_fork in forks:
            results |= from_fork()
    return {check.name: results[check.name] for check in CONTENT_CHECKS}


def _run_share(task: Task, fork: str | None) -> dict[str, CheckResult]:
    return {check.name: check.run(task) for check in CONTENT_CHECKS if check.fork == fork}
