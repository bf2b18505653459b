"""Working through a pack's tasks on every core, one task at a time, whether it is a folder or archives."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from bundlekit._bundle.from_folder import task_folders
from bundlekit._bundle.received import MAX_ROOT_DEPTH, IsPack, Source
from bundlekit._bundle.routing import Router, Scattered
from bundlekit._container.member import chunks_of
from bundlekit._container.parcel import Parcel, Spool
from bundlekit._core.codes.envelope import TREE_FILE_UNEXPECTED
from bundlekit._core.errors import Refusal, UsageError
from bundlekit._core.findings import Finding
from bundlekit._core.limits import Limits
from bundlekit._core.litter import is_litter
from bundlekit._core.names import TASKS
from bundlekit._core.progress import COUNTING_TASKS, Progress
from bundlekit._core.workers import parallel_map

R = TypeVar("R")

_BATCH_TASKS = 32
_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class TaskSource:
    """Read it with `Request(in_pack=True)`. `parts` are its withheld parts."""

    name: str
    source: Source
    parts: Sequence[Source] = ()


@dataclass
class _Batch:
    tasks: list[TaskSource] = field(default_factory=list)
    size: int = 0


class PackSource:
    """One pack, perhaps in several volumes. `own`, `counts` and `findings` are complete once `map` has returned."""

    def __init__(
        self,
        volumes: Sequence[IsPack],
        limits: Limits,
        *,
        parts: Sequence[Path] = (),
        jobs: int = 1,
        progress: Progress | None = None,
        excluding: bool = False,
        scratch: Path | None = None,
    ) -> None:
        self.volumes, self.limits, self.jobs, self.progress, self.excluding = volumes, limits, jobs, progress, excluding
        self._parts, self._scratch = parts, tempfile.TemporaryDirectory(prefix=".bundlekit-", dir=scratch)
        self._spools: dict[str, list[Spool]] = {}
        self.own: list[Source] = []
        """For each volume that was read to its end, the pack's own files. Read them with `Request(pack=True)`."""
        self.counts: list[int] = []
        """For each volume, how many tasks it holds."""
        self.findings: list[Finding] = []
        """Why an archive could not be read to its end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._scratch.cleanup()

    def map(
        self, work: Callable[[TaskSource], R], only: str | None = None, keep: Callable[[R], R] = lambda result: result
    ) -> list[R]:
        """`work` and its results must pickle. It may see a task twice, and then only the last result counts.

        `keep` sees each result as it arrives, and may make it smaller.
        """
        try:
            return list(map(keep, self.results(work, only)))
        except Scattered:
            return list(map(keep, self.results(work, only, spooling=True)))

    def results(self, work: Callable[[TaskSource], R], only: str | None = None, spooling: bool = False) -> Iterator[R]:
        """As `map`, without holding the results. For an archive it may raise Scattered, unless `spooling`."""
        self.own, self.counts, self.findings = [], [], []
        batches = self._batches(only, spooling)
        jobs = 1 if only else self.jobs
        for done in parallel_map(partial(_work_on, work), batches, jobs, processes=True, ahead=2, fork_first=True):
            for name, result in done:
                for spool in self._spools.pop(name, ()):
                    spool.discard()
                yield result

    def _batches(self, only: str | None, spooling: bool) -> Iterator[list[TaskSource]]:
        parts = [self._tasks_of_part(part) for part in self._parts]
        batch, sent = _Batch(), 0
        for name, source, size in self._tasks(spooling):
            if only in (None, name):
                batch.tasks.append(TaskSource(name, source, [part[name] for part in parts if name in part]))
                batch.size += size
            # Batches start small, so that a few large tasks still use every core.
            if batch.size >= _BATCH_BYTES or len(batch.tasks) > min(_BATCH_TASKS, sent // (16 * self.jobs)):
                sent += len(batch.tasks)
                yield batch.tasks
                batch = _Batch()
        yield batch.tasks

    def _tasks(self, spooling: bool) -> Iterator[tuple[str, Source, int]]:
        for volume in self.volumes:
            self.counts.append(0)
            try:
                for task in self._in_folder(volume) if volume.prefix is None else self._in_archive(volume, spooling):
                    self.counts[-1] += 1
                    yield task
            except Refusal as refusal:
                self.findings.append(refusal.finding)

    def _in_folder(self, volume: IsPack) -> Iterator[tuple[str, Source, int]]:
        folders = task_folders(volume.path, volume.documents, self.limits, excluding=self.excluding)
        for number, name in enumerate(folders):
            if self.progress:
                self.progress(COUNTING_TASKS, number, len(folders))
            yield name, volume.path / TASKS / name, 0
        self.own.append(volume.path)

    def _in_archive(self, volume: IsPack, spooling: bool) -> Iterator[tuple[str, Source, int]]:
        if not volume.path.is_file():
            raise UsageError(f"{volume.path}: a pack cannot be read from a pipe. Save it to a file first.")
        listing = volume.signed.listing if volume.signed else None
        router = Router(volume.path, volume.prefix, listing, self.limits, Path(self._scratch.name), spooling)
        for pile in router.piles(self.progress):
            if len(self.volumes) == 1 or pile.parcel.name not in self._spools:
                self._spools[pile.parcel.name] = pile.spools
            yield pile.parcel.name, pile.parcel, pile.size
        self.own.append(router.own)

    def _tasks_of_part(self, part: Path) -> dict[str, Source]:
        if part.is_dir():
            holders = (found for depth in range(MAX_ROOT_DEPTH + 1) for found in part.glob("*/" * depth + TASKS))
            holder = next(holders, None)
            return {name: holder / name for name in os.listdir(holder) if (holder / name).is_dir()} if holder else {}
        router = Router(part, None, None, self.limits, Path(self._scratch.name), spooling=True)
        try:
            tasks: dict[str, Source] = {pile.parcel.name: pile.parcel for pile in router.piles(self.progress)}
        except Refusal as refusal:
            self.findings.append(refusal.finding)
            return {}
        self.findings += _strays(router.own, part)
        return tasks


def _work_on(work: Callable[[TaskSource], R], tasks: list[TaskSource]) -> list[tuple[str, R]]:
    return [(task.name, work(task)) for task in tasks]


def _strays(parcel: Parcel, part: Path) -> Iterator[Finding]:
    for member in parcel.members():
        if member.kind != "d" and not is_litter(member.name, next(iter(chunks_of(member.content)), b"")):
            yield TREE_FILE_UNEXPECTED.at(member.name, f"It is in {part.name}, but belongs to no task of the pack.")
