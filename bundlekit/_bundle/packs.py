"""Split a pack, as a folder or as archives, into its tasks, and run a function on each in a worker pool."""

import hashlib
import os
import re
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Set
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import inf
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from bundlekit._bundle.folders import task_folders
from bundlekit._bundle.opening import IN_TASK, Pack
from bundlekit._bundle.spool import Item, Source, Spool, SpooledMembers
from bundlekit._findings.content_codes import LAYOUT_MISSING
from bundlekit._findings.delivery_codes import TREE_FILE_UNEXPECTED
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, Severity, encodable
from bundlekit._integrity.archive import ZIP_MAGIC, archive_members
from bundlekit._integrity.listing import ENVELOPE, FILE_KINDS, LISTING, TASKS, WITHHELD_FOLDER, Listing, totals
from bundlekit._integrity.members import (
    MEMBER_COST,
    SLACK,
    Member,
    Tally,
    chunks_of,
    digest,
    is_litter,
    member_name,
    with_slack,
)
from bundlekit._integrity.received import MAX_ROOT_DEPTH
from bundlekit._report.sections import FieldChange, FileChange, PartChange, RewardChange
from bundlekit._util.limits import Limits
from bundlekit._util.progress import COUNTING_TASKS, Progress
from bundlekit._util.workers import parallel_map

Placed = TypeVar("Placed", Finding, FileChange, FieldChange, RewardChange, PartChange)

NO_TASKS = LAYOUT_MISSING.at(TASKS, "The pack has no tasks.", f"Put each task in {TASKS}/ under its id.")

_IN_MEMORY = 32 << 20
_MOST_SKIPPED = 512 << 20
_LINES = re.compile(rb"^([fxlw]) ([0-9]{1,19}) [0-9a-f]{64} (.*)", re.MULTILINE)
_SPOOL_NUMBERS = count()
R = TypeVar("R")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any], int], Iterator[Any]]
_FoundTask = tuple[str, Source, int, list[Spool]]
"""A task's name, where it is, the memory that it takes, and the spools that only it needs."""
_BATCH_TASKS = 32
_BATCH_BYTES = 4 << 20


def listed_tasks(listing: Listing) -> dict[str, str]:
    """The id of each task, by its name."""
    tasks = (entry for entry in listing.values() if entry.kind == "b")
    return {entry.path.removeprefix(f"{TASKS}/"): f"sha256:{entry.sha256}" for entry in tasks}


def in_task(name: str, item: Placed) -> Placed:
    """`item`, whose path is relative to the task `name`, with its path from the pack's root."""
    return msgspec.structs.replace(item, path=f"{TASKS}/{encodable(name)}/{item.path}".removesuffix("/"))


def codes_of(findings: Iterable[Finding], severity: Severity) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.code for each in findings if each.severity == severity))


class Scattered(Exception):
    """A task's members lie apart, or are hard links into another task, so the archive must be spooled whole."""


@dataclass
class _TaskMembers(SpooledMembers):
    """A task's members. With a `fault` it was refused, and reading it says why."""

    fault: Finding | None = None

    def members(self) -> Generator[Member, None, None]:
        if self.fault:
            raise Refusal(self.fault)
        return super().members()


@dataclass(slots=True)
class _PendingTask:
    """A task being read. `allowance` is what is left of its signed size, once that is known."""

    contents: _TaskMembers
    tally: Tally
    allowance: float = inf
    withheld: tuple[str, ...] = ()
    uncounted: int = len(ENVELOPE)
    size: int = 0
    spools: list[Spool] = field(default_factory=list)


class _TaskSplitter:
    """Yields each task as soon as the next begins. With `spooling`, all wait on disk until the archive's end.

    What belongs to no task is in `own`. A `root` of None is taken from the first member of a task.
    """

    def __init__(
        self, path: Path, root: str | None, signed: Listing | None, limits: Limits, scratch: Path, spooling: bool
    ) -> None:
        self._path, self._root, self._signed, self._limits, self._scratch = path, root, signed, limits, scratch
        self._shared = self._new_spool() if spooling else None
        self._pending: dict[str, _PendingTask] = {}
        self._done: set[str] = set()
        self._by_name: dict[str, Item] = {}
        self._skipped = 0
        allowance = inf if signed is None else with_slack(totals(signed)[1], len(signed))
        self._own = _PendingTask(_TaskMembers(path.name), Tally(limits), allowance)
        self.own: SpooledMembers = self._own.contents

    def tasks(self, progress: Progress | None) -> Iterator[_PendingTask]:
        """Raises a Refusal where the archive cannot be read any further, or Scattered."""
        try:
            with closing(archive_members(self._path, self._limits, progress)) as members:
                for member in members:
                    name = self._task_of(member)
                    if name is None:
                        self._add(self._own, member, member.name.removeprefix(self._root or ""))
                        continue
                    if name not in self._pending:
                        if name in self._done:
                            raise Scattered
                        yield from () if self._shared else self._finished()
                        self._pending[name] = self._new_task(name)
                    self._add_to_task(self._pending[name], member)
            if self._shared:
                self._shared.close()
            yield from self._finished()
        finally:
            spools = [spool for pending in (self._own, *self._pending.values()) for spool in pending.spools]
            for spool in filter(None, [self._shared, *spools]):
                spool.close()

    def _task_of(self, member: Member) -> str | None:
        if self._root is None and (inside := IN_TASK.match(member.name)):
            self._root = inside["root"]
        if self._root is None or not member.name.startswith(prefix := f"{self._root}{TASKS}/"):
            return None
        name, slash, _ = member.name[len(prefix) :].partition("/")
        return name if slash or member.kind == "d" else None

    def _new_task(self, name: str) -> _PendingTask:
        unlisted = self._signed is not None and f"{TASKS}/{name}" not in self._signed
        return _PendingTask(_TaskMembers(name), Tally(self._limits), SLACK if unlisted else inf)

    def _finished(self) -> Iterator[_PendingTask]:
        tasks, self._pending = self._pending, {}
        self._done.update(tasks)
        self._by_name.clear()
        for pending in tasks.values():
            for spool in pending.spools:
                spool.close()
            yield pending

    def _add_to_task(self, pending: _PendingTask, member: Member) -> None:
        """A task past a limit is refused and passed over, so that the others are judged: unless that is slow too."""
        task, folder = pending.contents, f"{TASKS}/{pending.contents.name}/"
        if not task.fault:
            try:
                self._add(pending, member, member.name[len(f"{self._root}{folder}") :])
                return
            except Refusal as refusal:
                if refusal.finding.code.startswith("archive."):
                    raise
                task.fault, task.items = refusal.finding, []
        self._skipped += member.size + MEMBER_COST
        if self._skipped > _MOST_SKIPPED:
            raise Refusal(msgspec.structs.replace(task.fault, path=(folder + task.fault.path).removesuffix("/")))

    def _add(self, pending: _PendingTask, member: Member, path: str) -> None:
        """`path` is relative to the task, or to the pack for its own files."""
        is_own = pending is self._own
        name = member.name if is_own else member.name[len(f"{self._root}{TASKS}/") :]
        kind, size, content = member.kind, member.size, member.content
        item: Item
        if kind == "hard link":
            original = self._by_name.get(member_name(b"".join(chunks_of(content))))
            if not self._shared and (original is None or is_own):
                raise Scattered
            item = (original[0], name, *original[2:]) if original else (kind, name, 0, b"/")
            self._spend(pending, Member(item[0], name, item[2]), path)
        else:
            self._spend(pending, member, path)
            near = kind not in FILE_KINDS or (pending.size <= _IN_MEMORY and not self._shared)
            item = (
                kind,
                name,
                size,
                content if near and isinstance(content, bytes) else self._spool(pending).add(content),
            )
        pending.contents.items.append(item)
        if kind != "d" and (self._shared or not is_own):
            self._by_name[member.name] = item
        if path == LISTING and not is_own and kind in FILE_KINDS and isinstance(content, bytes):
            self._learn_size(pending, content)

    def _spend(self, pending: _PendingTask, member: Member, path: str) -> None:
        cost = member.size + MEMBER_COST + len(member.name)
        cost += len(member.content) if member.kind == "l" and isinstance(member.content, bytes) else 0
        pending.size += cost
        if member.kind == "d":
            pending.tally.count_folder()
        elif path in ENVELOPE and pending.uncounted and member.size <= self._limits.max_listing_size:
            pending.uncounted -= 1
            return
        else:
            pending.tally.count_file(path, member.size)
        pending.allowance -= 0 if path.startswith(pending.withheld) else cost
        if pending.allowance < 0:
            message = "The archive holds far more here than was signed, so the rest was not read."
            raise Refusal(TREE_FILE_UNEXPECTED.at(path, message))

    def _learn_size(self, pending: _PendingTask, listing: bytes) -> None:
        if not (signed := (self._signed or {}).get(f"{TASKS}/{pending.contents.name}")) or pending.allowance != inf:
            return
        # Another task in its place is read only far enough to be named.
        lines = _LINES.findall(listing) if signed.sha256 == hashlib.sha256(listing).hexdigest() else []
        pending.allowance = with_slack(sum(int(size) for _, size, _ in lines), len(lines))
        # The size of a withheld part is not public.
        if parts := [path.decode(errors="replace") for kind, _, path in lines if kind == b"w"]:
            pending.withheld = tuple(f"{folder}/" for folder in (*parts, WITHHELD_FOLDER))

    def _spool(self, pending: _PendingTask) -> Spool:
        if not (self._shared or pending.spools):
            pending.spools.append(self._new_spool())
        return self._shared or pending.spools[0]

    def _new_spool(self) -> Spool:
        return Spool(self._scratch / f"spool-{next(_SPOOL_NUMBERS)}")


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
class _TaskBatch:
    tasks: list[TaskSource] = field(default_factory=list)
    spools: list[Spool] = field(default_factory=list)
    size: int = 0


class PackSource:
    """One pack, perhaps in several volumes. `own`, `names`, `empty_volumes` and `findings` are complete after `map`."""

    def __init__(
        self,
        volumes: Sequence[Pack],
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
        self.mapper: Mapper | None = None
        """If set, it does the work in place of worker processes, a task at a time."""
        self._own_by_digest: dict[bytes, SpooledMembers] = {}
        self.own: list[Source] = []
        """For each volume that was read to its end, the pack's own files. Read them with `Request(pack=True)`.

        Volumes with the same files give the same object.
        """
        self.names: set[str] = set()
        """Every task that is there, whether or not it was worked on."""
        self.empty_volumes: list[Path] = []
        """The volumes that were read to their end and hold no task."""
        self.findings: list[Finding] = []
        """Why an archive could not be read to its end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._scratch.cleanup()

    def map(
        self,
        work: Callable[[TaskSource], R],
        only: Set[str] | None = None,
        keep: Callable[[R], R] = lambda result: result,
    ) -> list[R]:
        """`work` and its results must pickle. It may see a task twice, and then only the last result counts.

        `keep` sees each result as it arrives, and may make it smaller.
        """
        try:
            return list(map(keep, self.results(work, only)))
        except Scattered:
            return list(map(keep, self.results(work, only, spooling=True)))

    def results(
        self, work: Callable[[TaskSource], R], only: Set[str] | None = None, spooling: bool = False
    ) -> Iterator[R]:
        """As `map`, without holding the results. For an archive it may raise Scattered, unless `spooling`."""
        self.own, self.names, self.empty_volumes, self.findings = [], set(), [], []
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

        jobs = 1 if only and len(only) == 1 else self.jobs
        mapper = self.mapper or partial(parallel_map, processes=True, ahead=2, fork_first=True)
        for done in mapper(partial(_work_on, work), sent(), jobs):
            for spool in under_way.popleft():
                spool.discard()
            yield from done
        if scattered:
            raise Scattered

    def _batches(self, only: Set[str] | None, spooling: bool) -> Iterator[_TaskBatch]:
        parts: dict[str, list[Source]] = {}
        for part in self._parts:
            for name, source in self._tasks_of_part(part).items():
                parts.setdefault(name, []).append(source)
        signed = self.volumes[0].signed
        batch, sent = _TaskBatch(), 0
        for name, source, size, spools in self._tasks(spooling):
            self.names.add(name)
            if only and name not in only:
                for spool in spools:
                    spool.discard()
                continue
            entry = signed.listing.get(f"{TASKS}/{name}") if signed else None
            listed_id = f"sha256:{entry.sha256}" if entry else None
            batch.tasks.append(TaskSource(name, source, parts.get(name, ()), listed_id))
            batch.spools += spools
            batch.size += size
            # Batches start small, so that a few large tasks still use every core.
            most = 0 if self.mapper else min(_BATCH_TASKS, sent // (16 * self.jobs))
            if batch.size >= _BATCH_BYTES or len(batch.tasks) > most:
                sent += len(batch.tasks)
                yield batch
                batch = _TaskBatch()
        for name in parts:
            if signed and f"{TASKS}/{name}" not in signed.listing:
                message = "A withheld part was given for this task, which the pack does not list."
                self.findings.append(TREE_FILE_UNEXPECTED.at(f"{TASKS}/{name}", message, "Give this pack's own parts."))
        yield batch

    def _tasks(self, spooling: bool) -> Iterator[_FoundTask]:
        for volume in self.volumes:
            task = None
            try:
                for task in self._in_folder(volume) if volume.prefix is None else self._in_archive(volume, spooling):
                    yield task
                self.empty_volumes += [] if task else [volume.path]
            except Refusal as refusal:
                self.findings.append(self._located(refusal.finding, volume.path))

    def _located(self, finding: Finding, archive: Path) -> Finding:
        """Among several archives, say which one is damaged."""
        if len(self.volumes) + len(self._parts) == 1:
            return finding
        return msgspec.structs.replace(finding, message=f"{encodable(archive.name)}: {finding.message}")

    def _in_folder(self, volume: Pack) -> Iterator[_FoundTask]:
        folders = task_folders(volume.path, volume.documents, self.limits, excluding=self.excluding)
        for number, name in enumerate(folders):
            if self.progress:
                self.progress(COUNTING_TASKS, number, len(folders))
            yield name, volume.path / TASKS / name, 0, []
        self.own.append(volume.path)

    def _in_archive(self, volume: Pack, spooling: bool) -> Iterator[_FoundTask]:
        if not volume.path.is_file():
            raise UsageError(f"{volume.path}: a pack cannot be read from a pipe. Save it to a file first.")
        if not spooling and _is_zip(volume.path):
            raise Scattered  # Every envelope in a zip is read before any other file.
        listing = volume.signed.listing if volume.signed else None
        splitter = _TaskSplitter(volume.path, volume.prefix, listing, self.limits, Path(self._scratch.name), spooling)
        for pending in splitter.tasks(self.progress):
            yield pending.contents.name, pending.contents, pending.size, pending.spools
        self.own.append(self._own_by_digest.setdefault(_digest_of(splitter.own), splitter.own))

    def _tasks_of_part(self, part: Path) -> dict[str, Source]:
        if part.is_dir():
            holders = (found for depth in range(MAX_ROOT_DEPTH + 1) for found in part.glob("*/" * depth + TASKS))
            holder = next(holders, None)
            return {name: holder / name for name in os.listdir(holder) if (holder / name).is_dir()} if holder else {}
        splitter = _TaskSplitter(part, None, None, self.limits, Path(self._scratch.name), spooling=True)
        try:
            tasks: dict[str, Source] = {
                pending.contents.name: pending.contents for pending in splitter.tasks(self.progress)
            }
        except Refusal as refusal:
            self.findings.append(self._located(refusal.finding, part))
            return {}
        self.findings += _strays(splitter.own, part)
        return tasks


def _work_on(work: Callable[[TaskSource], R], tasks: list[TaskSource]) -> list[R]:
    return [work(task) for task in tasks]


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == ZIP_MAGIC


def _digest_of(spooled: SpooledMembers) -> bytes:
    sha256 = hashlib.sha256()
    for member in spooled.members():
        entry = digest("f", "", member.content, False, None)
        sha256.update(ascii((member.kind, member.name, entry.sha256)).encode())
    return sha256.digest()


def _strays(spooled: SpooledMembers, part: Path) -> Iterator[Finding]:
    for member in spooled.members():
        if member.kind != "d" and not is_litter(member.name, next(iter(chunks_of(member.content)), b"")):
            yield TREE_FILE_UNEXPECTED.at(member.name, f"It is in {part.name}, but belongs to no task of the pack.")
