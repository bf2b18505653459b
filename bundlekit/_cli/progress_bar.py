"""A progress bar on standard error, for work that turns out to be long."""

import time
from typing import TYPE_CHECKING

from bundlekit._report.text import printable
from bundlekit._util.progress import COUNTING_TASKS

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 0.3
_REFRESH = 0.1


class ProgressBar:
    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._stage = ""
        self._due: float | None = None

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *_error: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        self._due = self._due or now + _PATIENCE
        if now < self._due:
            return
        self._due = now + _REFRESH
        if self._bar is None or stage != self._stage:
            self.__exit__()
            self._bar, self._stage = _started_bar(in_tasks=stage == COUNTING_TASKS), stage
            self._bar.add_task(printable(stage), total=total, completed=done)
        bar = self._bar
        bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)


def _started_bar(in_tasks: bool) -> "Progress":
    from rich import progress
    from rich.console import Console

    # No refresh thread: with one running, worker processes could not be forked safely.
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        *(
            (progress.MofNCompleteColumn(),)
            if in_tasks
            else (progress.DownloadColumn(), progress.TransferSpeedColumn())
        ),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    bar.start()
    return bar
