"""Doing to each task folder of a pack what a command does to one, and going on past those that fail."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from bundlekit._bundle.tasks import NO_TASKS
from bundlekit._findings.codes.task import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._report.report import Report, conclude, judged
from bundlekit._task.pack_manifest import parse_pack_manifest
from bundlekit._util.progress import Progress
from bundlekit._verify.packs.results import Interner, TaskResult, result_of, with_tasks


def for_each_task(
    command: str, names: Iterable[str], work: Callable[[str], Report]
) -> tuple[list[TaskResult], list[str]]:
    """Each task's result, and all that was written. What would be wrong usage for one task is a finding here."""
    results, written, interned = [], list[str](), Interner()
    for name in names:
        try:
            report = work(name)
        except (Refusal, UsageError) as error:
            hint = "Correct this task, or take it out of the pack."
            fault = error.finding if isinstance(error, Refusal) else LAYOUT_INVALID.at("", str(error), hint)
            report = conclude(command, None, [judged("layout", [fault])], [fault])
        results.append(interned(result_of(name, report, None)))
        written += report.written or ()
    return results, written


def pack_outcome(own: Report, fields: dict[str, Any], results: list[TaskResult]) -> Report:
    manifest = None
    # A fault in the pack's own manifest is for `lint` to report.
    with suppress(Refusal):
        manifest = parse_pack_manifest(fields)
    return with_tasks(
        own, manifest, results, [] if results else [NO_TASKS], {each.name for each in results}, strict=False
    )


def labelled(progress: Progress | None, name: str) -> Progress | None:
    return progress and (lambda stage, done, total: progress(f"{name}: {stage}", done, total))
