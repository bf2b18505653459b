"""Where a run's shards are worked on, what is done to each, and what stands in for a result that never came."""

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from bundlekit._findings.errors import UsageError
from bundlekit._util.arguments import StrPath, as_path
from bundlekit._util.workers import job_count

if TYPE_CHECKING:
    from bundlekit._corpus.model import Advance, Shard

R = TypeVar("R")

_SHARE = re.compile(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*")
_MOST_SHARES = 100_000
_SCHEDULER = re.compile(r"(?!inproc:)(?:[a-z]+://)?(?:[\w.-]+|\[[0-9a-f:.]+\]):\d{1,5}(?:/\S*)?", re.IGNORECASE)


class Share(NamedTuple):
    """The shards whose place in the plan leaves `number` when divided by `of`."""

    number: int
    of: int

    def holds(self, place: int) -> bool:
        return place % self.of == self.number


@dataclass(frozen=True)
class Spread:
    jobs: int = 1
    executor: Executor | None = None
    scheduler: str | None = None
    work_dir: Path | None = None
    share: Share | None = None

    @property
    def is_local(self) -> bool:
        return self.executor is None and self.scheduler is None

    @property
    def is_plain(self) -> bool:
        """Whether everything happens here and now."""
        return self.is_local and self.work_dir is None


@dataclass(frozen=True)
class Stage(Generic[R]):
    """`work` depends on its shard alone, and can be pickled. A result that is not `is_done` is never kept."""

    name: str
    work: "Callable[[Shard, Advance], R]"
    is_done: Callable[[R], bool]


@dataclass(frozen=True)
class Absent:
    """Why a shard has no result."""

    reason: str
    remedy: str


def spread_of(
    jobs: int | None,
    executor: Executor | None,
    scheduler: str | None,
    work_dir: StrPath | None,
    shard: str | None,
    others: Iterable[object],
) -> Spread:
    """Checks a caller's arguments. The work folder may not lie in any of the paths among `others`."""
    if executor is not None and scheduler is not None:
        raise UsageError("Give an executor or a scheduler, not both.")
    if executor is not None and not isinstance(executor, Executor):
        kind = type(executor).__name__
        raise UsageError(f"A {kind} is no concurrent.futures.Executor. For a Dask client, give client.get_executor().")
    if scheduler is not None:
        _require_dask(scheduler)
    if shard is not None and work_dir is None:
        raise UsageError("--shard needs --work-dir: a folder that every task of the array can write to.")
    share = None if shard is None else _share(shard)
    return Spread(job_count(jobs), executor, scheduler, None if work_dir is None else _folder(work_dir, others), share)


def _require_dask(scheduler: object) -> None:
    # Without an address Dask would start a cluster, and for `inproc` it looks up a route to an outside host.
    if not (isinstance(scheduler, str) and _SCHEDULER.fullmatch(scheduler)):
        raise UsageError(f"--scheduler: {scheduler!r} is no address of a Dask scheduler. Give tcp://HOST:PORT.")
    if find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask, which is not installed. Run: pip install 'bundlekit[dask]'")


def _share(given: object) -> Share:
    if found := _SHARE.fullmatch(text := str(given)):
        number, of = map(int, found.groups())
        if number <= of and 0 < of <= _MOST_SHARES:
            # N/N is 0/N, so that an array covers every share whether it counts from 0 or from 1.
            return Share(number % of, of)
    raise UsageError(
        f"--shard: {text!r} is not I/N. N is the number of tasks, at most {_MOST_SHARES:,}, "
        "and I runs from 0 to N-1 or from 1 to N."
    )


def _folder(given: StrPath, others: Iterable[object]) -> Path:
    folder = as_path(given)
    if not os.fspath(given) or "://" in os.fspath(given):
        raise UsageError("--work-dir must name a folder on a file system. For an array, use one that all tasks share.")
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"{folder}: this is not a folder. Give --work-dir a folder, new or used before.")
    for other in others:
        if isinstance(other, str | os.PathLike) and folder.resolve().is_relative_to(Path(other).resolve()):
            raise UsageError(f"{folder}: the work folder would change {other}. Put it somewhere else.")
    return folder
