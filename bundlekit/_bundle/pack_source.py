"""Working through a pack's tasks on every core, one task at a time, whether it is a folder or archives."""

import hashlib
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from msgspec.structs import replace

from bundlekit._bundle.from_folder import task_folders
from bundlekit._bundle.parcel import Parcel, Spool
from bundlekit._bundle.received import MAX_ROOT_DEPTH, IsPack, Source
from bundlekit._bundle.routing import Router, Scattered
from bundlekit._findings.delivery_codes import TREE_FILE_UNEXPECTED
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, encodable
from bundlekit._integrity.archive import ZIP_MAGIC
from bundlekit._integrity.folder import prefetching
from bundlekit._integrity.litter import is_litter
from bundlekit._integrity.member import chunks_of, digest
from bundlekit._integrity.names import TASKS
from bundlekit._util.limits import Limits
from bundlekit._util.progress import COUNTING_TASKS, Progress
from bundlekit._util.workers import parallel_map

R = TypeVar("R")

_Arrival = tuple[str, Source, int, list[Spool]]
"""A task's name, where it is, the memory that it takes, and the spools that only it needs."""

_BATCH_TASKS = 32
_BATCH_BYTES = 4 << 20
_PREFETCHED_ENTRIES = 256


@dataclass(frozen=True)
class TaskSource:
    """Read it with `Request(in_pack=True)`. `parts` are its withheld parts.

    `listed_id` is the id that a signed pack lists under this name, if it does.
    """

    name: str
    source: Source
    parts: Sequence[Source] = ()
    listed_id: str | None = None


@dataclass
class _Batch:
    tasks: list[TaskSource] = field(default_factory=list)
    spools: list[Spool] = field(default_factory=list)
    size: int = 0


class PackSource:
    """One pack, perhaps in several volumes. `own`, `names`, `hollow` and `findings` are complete after `map`."""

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
        self._own_by_digest: dict[bytes, Parcel] = {}
        self.own: list[Source] = []
        """For each volume that was read to its end, the pack's own files. Read them with `Request(pack=True)`.

        Volumes with the same files give the same object.
        """
        self.names: set[str] = set()
        """Every task that is there, whether or not it was worked on."""
        self.hollow: list[Path] = []
        """The volumes that were read to their end and hold no task."""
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
        self.own, self.names, self.hollow, self.findings = [], set(), [], []
        under_way: deque[list[Spool]] = deque()
        scattered = False

        def sent() -> Iterator[list[TaskSource]]:
            nonlocal scattered
            try:
                for batch in self._batches(only, spooling):
                    under_way.append(batch.spools)
                    yield batch.tasks
            except Scattered:
                scattered = True  # The work that has begun must end before the same tasks are worked on again.

        jobs = 1 if only else self.jobs
        for done in parallel_map(partial(_work_on, work), sent(), jobs, processes=True, ahead=2, fork_first=True):
            for spool in under_way.popleft():
                spool.discard()
            yield from done
        if scattered:
            raise Scattered

    def _batches(self, only: str | None, spooling: bool) -> Iterator[_Batch]:
        parts: dict[str, list[Source]] = {}
        for part in self._parts:
            for name, source in self._tasks_of_part(part).items():
                parts.setdefault(name, []).append(source)
        signed = self.volumes[0].signed
        batch, sent = _Batch(), 0
        for name, source, size, spools in self._tasks(spooling):
            self.names.add(name)
            if only not in (None, name):
                for spool in spools:
                    spool.discard()
                continue
            entry = signed.listing.get(f"{TASKS}/{name}") if signed else None
            listed_id = f"sha256:{entry.sha256}" if entry else None
            batch.tasks.append(TaskSource(name, source, parts.get(name, ()), listed_id))
            batch.spools += spools
            batch.size += size
            # Batches start small, so that a few large tasks still use every core.
            if batch.size >= _BATCH_BYTES or len(batch.tasks) > min(_BATCH_TASKS, sent // (16 * self.jobs)):
                sent += len(batch.tasks)
                yield batch
                batch = _Batch()
        for name in parts:
            if signed and f"{TASKS}/{name}" not in signed.listing:
                message = "A withheld part was given for this task, which the pack does not list."
                self.findings.append(TREE_FILE_UNEXPECTED.at(f"{TASKS}/{name}", message, "Give this pack's own parts."))
        yield batch

    def _tasks(self, spooling: bool) -> Iterator[_Arrival]:
        for volume in self.volumes:
            task = None
            try:
                for task in self._in_folder(volume) if volume.prefix is None else self._in_archive(volume, spooling):
                    yield task
                self.hollow += [] if task else [volume.path]
            except Refusal as refusal:
                self.findings.append(self._located(refusal.finding, volume.path))

    def _located(self, finding: Finding, archive: Path) -> Finding:
        """Among several archives, say which one is damaged."""
        if len(self.volumes) + len(self._parts) == 1:
            return finding
        return replace(finding, message=f"{encodable(archive.name)}: {finding.message}")

    def _in_folder(self, volume: IsPack) -> Iterator[_Arrival]:
        folders = task_folders(volume.path, volume.documents, self.limits, excluding=self.excluding)
        for number, name in enumerate(folders):
            if self.progress:
                self.progress(COUNTING_TASKS, number, len(folders))
            yield name, volume.path / TASKS / name, 0, []
        self.own.append(volume.path)

    def _in_archive(self, volume: IsPack, spooling: bool) -> Iterator[_Arrival]:
        if not volume.path.is_file():
            raise UsageError(f"{volume.path}: a pack cannot be read from a pipe. Save it to a file first.")
        if not spooling and _is_zip(volume.path):
            raise Scattered  # Every envelope in a zip is read before any other file.
        listing = volume.signed.listing if volume.signed else None
        router = Router(volume.path, volume.prefix, listing, self.limits, Path(self._scratch.name), spooling)
        for pile in router.piles(self.progress):
            yield pile.parcel.name, pile.parcel, pile.size, pile.spools
        self.own.append(self._own_by_digest.setdefault(_digest_of(router.own), router.own))

    def _tasks_of_part(self, part: Path) -> dict[str, Source]:
        if part.is_dir():
            holders = (found for depth in range(MAX_ROOT_DEPTH + 1) for found in part.glob("*/" * depth + TASKS))
            holder = next(holders, None)
            return {name: holder / name for name in os.listdir(holder) if (holder / name).is_dir()} if holder else {}
        router = Router(part, None, None, self.limits, Path(self._scratch.name), spooling=True)
        try:
            tasks: dict[str, Source] = {pile.parcel.name: pile.parcel for pile in router.piles(self.progress)}
        except Refusal as refusal:
            self.findings.append(self._located(refusal.finding, part))
            return {}
        self.findings += _strays(router.own, part)
        return tasks


def _work_on(work: Callable[[TaskSource], R], tasks: list[TaskSource]) -> list[R]:
    with prefetching([task.source for task in tasks[1:] if isinstance(task.source, Path)], _PREFETCHED_ENTRIES):
        return [work(task) for task in tasks]


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == ZIP_MAGIC


def _digest_of(parcel: Parcel) -> bytes:
    sha256 = hashlib.sha256()
    for member in parcel.members():
        entry = digest("f", "", member.content, False, None)
        sha256.update(ascii((member.kind, member.name, entry.sha256)).encode())
    return sha256.digest()


def _strays(parcel: Parcel, part: Path) -> Iterator[Finding]:
    for member in parcel.members():
        if member.kind != "d" and not is_litter(member.name, next(iter(chunks_of(member.content)), b"")):
            yield TREE_FILE_UNEXPECTED.at(member.name, f"It is in {part.name}, but belongs to no task of the pack.")
