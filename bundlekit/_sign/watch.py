"""Notice a file that is edited, added or removed while `sign` or `pack` reads its folder."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bundlekit._bundle.folders import signing_exclusions
from bundlekit._bundle.request import Request
from bundlekit._findings.delivery_codes import TREE_FILE_MISSING, TREE_FILE_MODIFIED, TREE_FILE_UNEXPECTED
from bundlekit._findings.findings import Finding, encodable
from bundlekit._integrity.listing import TASKS
from bundlekit._report.report import Assessment, Check
from bundlekit._util.concurrent_edits import Stamp, await_next_tick, stamps
from bundlekit._util.limits import Limits
from bundlekit._util.workers import parallel_map

_HINT = "Stop whatever is writing to the folder, and run this again."
_MOST_NAMED = 20
_BATCH = 64


class _TaskState(NamedTuple):
    """A summary, so that a pack of any size fits in memory."""

    digest: int
    newest: Stamp
    newest_path: str


class FolderWatch:
    """Make one before the folder is read, and call `confirm` before anything is written."""

    def __init__(self, root: Path, request: Request) -> None:
        self._root, self._request = root, request
        self._own, self._tasks = self._look()
        await_next_tick([*self._own.values(), *(task.newest for task in self._tasks.values())])

    def confirm(self, report: Assessment) -> bool:
        """Whether the folder is as it was. If not, `report` fails."""
        if findings := list(islice(self._changes(), _MOST_NAMED)):
            report.add(findings, Check("folder", "fail", "it changed while it was read, so nothing was written"))
        return not findings

    def _look(self) -> tuple[dict[str, Stamp], dict[str, _TaskState]]:
        own, is_pack = _stamps_of(self._root, self._request.limits, may_be_pack=True)
        names = [path for path in own if is_pack and _is_task(path)]
        batches = [names[at : at + _BATCH] for at in range(0, len(names), _BATCH)]
        work = partial(_task_states, self._root, self._request.limits)
        states = parallel_map(work, batches, self._request.jobs, processes=True)
        return own, {name: state for batch in states for name, state in batch.items()}

    def _changes(self) -> Iterator[Finding]:
        own, tasks = self._look()
        for path in sorted({path for path, _ in own.items() ^ self._own.items()}):
            shown = encodable(path.removesuffix("/"))
            if path not in own:
                yield TREE_FILE_MISSING.at(shown, "It was removed while the folder was being read.", _HINT)
            elif path not in self._own:
                yield TREE_FILE_UNEXPECTED.at(shown, "It was added while the folder was being read.", _HINT)
            else:
                yield TREE_FILE_MODIFIED.at(shown, "It changed while the folder was being read.", _HINT)
        for name, now in sorted(tasks.items()):
            if (before := self._tasks.get(name, now)).digest != now.digest:
                path = name + now.newest_path if now.newest > before.newest else name.removesuffix("/")
                yield TREE_FILE_MODIFIED.at(encodable(path), "It changed while the pack was being read.", _HINT)


def _is_task(path: str) -> bool:
    return path.startswith(f"{TASKS}/") and path.endswith("/") and path.count("/") == 2


def _stamps_of(root: Path, limits: Limits, *, may_be_pack: bool) -> tuple[dict[str, Stamp], bool]:
    """What signing would read, and whether it is a pack. A pack's tasks are named, but not entered."""
    excluded, is_pack = signing_exclusions(root, limits)

    def outside_own_files(path: str) -> bool:
        return excluded(path) or _is_task(path.removesuffix("/").rpartition("/")[0] + "/")

    found = stamps(root, outside_own_files if is_pack and may_be_pack else excluded)
    # A folder with more than this is past the limits, and is refused when it is read.
    return dict(islice(found, 3 * max(limits.max_entries, Limits().max_entries))), is_pack


def _task_states(root: Path, limits: Limits, names: list[str]) -> dict[str, _TaskState]:
    states = {}
    for name in names:
        found = _stamps_of(root / name, limits, may_be_pack=False)[0]
        newest = max(((stamp, path) for path, stamp in found.items()), default=((0, 0, 0, 0), ""))
        states[name] = _TaskState(hash(frozenset(found.items())), *newest)
    return states
