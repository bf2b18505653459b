"""Is this a task that `record` or `import` can write into? `written_to` are the folders that they fill."""

from collections.abc import Sequence
from pathlib import Path

from bundlekit._bundle.load import Loaded
from bundlekit._findings.codes.task import LAYOUT_MISSING
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._integrity.parts import part_holding
from bundlekit._task.manifest import TASK_FORMAT

UNPACK_FIRST = "Put the task and its parts in one folder first: `bundlekit unpack --with`."


def require_task(loaded: Loaded, written_to: Sequence[str], needed: str) -> None:
    """Raises a Refusal. `needed` is what only a task has."""
    for finding in loaded.findings:
        # A withheld folder is not there until it has been written.
        is_awaited = finding.code == LAYOUT_MISSING.code and part_holding(finding.path, written_to)
        if finding.severity == "error" and not is_awaited:
            raise Refusal(finding)
    if loaded.manifest_fault:
        raise Refusal(loaded.manifest_fault)
    if loaded.info.format != TASK_FORMAT:
        raise UsageError(f"The format is {loaded.info.format}, which has no {needed}. Only a {TASK_FORMAT} has.")


def part_outside(loaded: Loaded, root: Path, written_to: Sequence[str]) -> str | None:
    """A withheld folder that would be written to, but that was read from somewhere else than `root`."""
    for folder in loaded.manifest.withheld_folders() if loaded.manifest else ():
        if part_holding(folder, written_to) and loaded.snapshot.under(folder) and not (root / folder).is_dir():
            return folder
    return None
