"""Reading a folder without following links, blocking on a FIFO, or passing over what cannot be read."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path

from bundlekit._integrity.archive import CHUNK
from bundlekit._integrity.batch import BATCH_BYTES, COMPILED, FILE_COST, read_each
from bundlekit._integrity.listing import Entry
from bundlekit._integrity.members import SMALL, Content, Member, MemberKind, digest, hash_together
from bundlekit._integrity.snapshot import Store
from bundlekit._util.progress import Meter
from bundlekit._util.workers import meanwhile, parallel_map

if COMPILED:
    from bundlekit._integrity import _batch

Excluded = Callable[[str], bool]
"""Given a path, with a final slash for a folder."""

_FLAGS = os.O_RDONLY | sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
_MOST_LISTED = 10_000
_MOST_READERS = 2  # More would only hold more in memory: the thread that takes the contents is the limit.


def walk(root: Path, excluded: Excluded | None = None) -> Iterator[Member]:
    """Everything below `root`, without content."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        for member in _children(f"{root}/{prefix}", prefix, excluded):
            if member.kind == "d":
                pending.append(member.name + "/")
            yield member


def _children(location: str, prefix: str, excluded: Excluded | None) -> Iterable[Member]:
    """C gives up on a folder that is huge or has any error, which may lie in a file that is excluded."""
    members = _batch.list_folder(os.fsencode(location), prefix, _MOST_LISTED, Member) if COMPILED else None
    if members is None:
        return _scanned(location, prefix, excluded)
    return [each for each in members if not excluded(each.name + "/" * (each.kind == "d"))] if excluded else members


def _scanned(location: str, prefix: str, excluded: Excluded | None) -> Iterator[Member]:
    with os.scandir(location) as children:
        for child in children:
            path = prefix + child.name
            if child.is_dir(follow_symlinks=False):
                if not (excluded and excluded(path + "/")):
                    yield Member("d", path)
            elif not (excluded and excluded(path)):
                yield described(path, child.stat(follow_symlinks=False))


def prefetching(folders: Sequence[Path], entries: int) -> AbstractContextManager[None]:
    """While the block runs, bring each folder and up to `entries` below it into the system's cache.

    A pack of many small files is seldom there, and a core would stand idle for each trip to the disk.
    """
    if not (COMPILED and folders):
        return nullcontext()
    return meanwhile(partial(_batch.prefetch, tuple(map(os.fsencode, folders)), entries))


def described(path: str, status: os.stat_result) -> Member:
    mode = status.st_mode
    kind: MemberKind
    if stat.S_ISREG(mode):
        kind = "x" if mode & stat.S_IXUSR else "f"
    else:
        kind = "l" if stat.S_ISLNK(mode) else "d" if stat.S_ISDIR(mode) else "special"
    return Member(kind, path, status.st_size)


def content_of(location: str, kind: str, size: int) -> Content:
    """What is at `location` now. `size` is what it had when listed; at most one byte beyond that is read."""
    if kind == "l":
        return os.fsencode(os.readlink(location))
    if size > SMALL:
        return _chunks(location, size + 1)
    descriptor = os.open(location, _FLAGS)
    try:
        content = os.read(descriptor, size + 1)
        while len(content) < size and (more := os.read(descriptor, size + 1 - len(content))):
            content += more
        return content
    finally:
        os.close(descriptor)


def with_contents(root: Path, members: Iterable[Member], jobs: int) -> Iterator[Member]:
    """The members with what they now hold. Small ones are read and hashed ahead, by other threads."""
    readers = min(jobs, _MOST_READERS) if COMPILED else 1
    return chain.from_iterable(parallel_map(partial(_read_batch, str(root)), _batches(members), readers, ahead=1))


def digest_files(
    root: Path, members: Iterable[Member], tree_hashing: bool, store: Store | None, jobs: int, meter: Meter
) -> Iterator[Entry]:
    if store or jobs == 1:
        yield from _digested(with_contents(root, members, jobs), tree_hashing, store, meter)
    elif COMPILED:
        work = partial(_digest_batch, str(root), tree_hashing, meter)
        yield from chain.from_iterable(parallel_map(work, _batches(members), jobs))
    else:
        # Python reads small files with the GIL held, so only processes help.
        work = partial(_digest_batch, str(root), tree_hashing, None)
        for entries in parallel_map(work, _batches(members), jobs, processes=True):
            meter.advance(sum(entry.size for entry in entries))
            yield from entries


def metered(content: Content, meter: Meter) -> Content:
    if isinstance(content, bytes):
        meter.advance(len(content))
        return content
    return (chunk for chunk in content if metered(chunk, meter))


def _chunks(location: str, limit: int) -> Iterator[bytes]:
    with open(os.open(location, _FLAGS), "rb", 0) as file:
        while limit and (chunk := file.read(min(CHUNK, limit))):
            limit -= len(chunk)
            yield chunk


def _batches(members: Iterable[Member]) -> Iterator[list[Member]]:
    batch: list[Member] = []
    cost = 0
    for member in members:
        batch.append(member)
        cost += member.size + FILE_COST
        if cost >= BATCH_BYTES:
            yield batch
            batch, cost = [], 0
    yield batch


def _read_batch(root: str, batch: list[Member]) -> list[Member]:
    locations = [f"{root}/{member.name}" for member in batch]
    contents = read_each(locations, [member.size if member.size <= SMALL else 0 for member in batch])
    filled = []
    for member, location, content in zip(batch, locations, contents, strict=True):
        if member.kind == "d":
            filled.append(member)
        elif content is None or member.kind == "l":
            filled.append(Member(member.kind, member.name, member.size, content_of(location, member.kind, member.size)))
        else:
            filled.append(Member(member.kind, member.name, member.size, content))
    return hash_together(filled)


def _digest_batch(root: str, tree_hashing: bool, meter: Meter | None, batch: list[Member]) -> list[Entry]:
    return list(_digested(_read_batch(root, batch), tree_hashing, None, meter))


def _digested(
    members: Iterable[Member], tree_hashing: bool, store: Store | None, meter: Meter | None
) -> Iterator[Entry]:
    for member in members:
        content = metered(member.content, meter) if meter else member.content
        yield digest(member.kind, member.name, content, tree_hashing, store, member.sha256)
