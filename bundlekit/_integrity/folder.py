"""Reading a folder without following links, blocking on a FIFO, or passing over what cannot be read."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from bundlekit._integrity.archive import CHUNK
from bundlekit._integrity.listing import Entry
from bundlekit._integrity.members import SMALL, Content, Member, MemberKind, digest
from bundlekit._integrity.snapshot import Store
from bundlekit._util.progress import Meter
from bundlekit._util.workers import parallel_map

Excluded = Callable[[str], bool]
"""Given a path, with a final slash for a folder."""

_FLAGS = os.O_RDONLY | sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


_BATCH_BYTES = 16 << 20
_FILE_COST = 4 << 10
"""What a file adds to a batch, beside its size."""


def walk(root: Path, excluded: Excluded | None = None) -> Iterator[Member]:
    """Everything below `root`, without content."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with os.scandir(f"{root}/{prefix}") as children:
            for child in children:
                path = prefix + child.name
                if child.is_dir(follow_symlinks=False):
                    if not (excluded and excluded(path + "/")):
                        pending.append(path + "/")
                        yield Member("d", path)
                elif not (excluded and excluded(path)):
                    yield described(path, child.stat(follow_symlinks=False))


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


def digest_files(
    root: Path, members: Iterable[Member], tree_hashing: bool, store: Store | None, jobs: int, meter: Meter
) -> Iterator[Entry]:
    """Read and hash files and links, in any order."""
    folder = str(root)
    large: list[Member] = []

    def digest_large(member: Member) -> Entry:
        content = metered(content_of(f"{folder}/{member.name}", member.kind, member.size), meter)
        return digest(member.kind, member.name, content, tree_hashing, store)

    # Small files are read with the GIL held, so only processes help. A store belongs to one thread.
    jobs = 1 if store else jobs
    work = partial(_digest_batch, folder, tree_hashing, store)
    for entries in parallel_map(work, _batches(members, large), jobs, processes=True):
        meter.advance(sum(entry.size for entry in entries))
        yield from entries
    yield from parallel_map(digest_large, large, jobs)


def _batches(members: Iterable[Member], large: list[Member]) -> Iterator[list[tuple[str, str, int]]]:
    """The small members, as tuples, which pickle quickly. The others are added to `large`."""
    batch: list[tuple[str, str, int]] = []
    cost = 0
    for member in members:
        if member.size > SMALL:
            large.append(member)
            continue
        batch.append((member.kind, member.name, member.size))
        cost += member.size + _FILE_COST
        if cost >= _BATCH_BYTES:
            yield batch
            batch, cost = [], 0
    yield batch


def _digest_batch(root: str, tree_hashing: bool, store: Store | None, batch: list[tuple[str, str, int]]) -> list[Entry]:
    return [
        digest(kind, name, content_of(f"{root}/{name}", kind, size), tree_hashing, store) for kind, name, size in batch
    ]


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
