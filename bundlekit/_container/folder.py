"""Reading a folder without following links, blocking on a FIFO, or passing over what cannot be read."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bundlekit._container.decompress import CHUNK
from bundlekit._container.member import SMALL, Content, Member, MemberKind, digest
from bundlekit._core.listing import Entry
from bundlekit._core.progress import Meter
from bundlekit._core.store import Store
from bundlekit._core.workers import parallel_map

Excluded = Callable[[str], bool]
"""Given a path, with a final slash for a folder."""

_FLAGS = os.O_RDONLY | sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
_FILE_COST = 8 << 10  # Opening a file takes about as long as hashing this much.
_BATCH_COST = 4 << 20
_WORTH_PROCESSES = 8  # batches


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
    root: Path, members: list[Member], tree_hashing: bool, store: Store | None, jobs: int, meter: Meter
) -> Iterator[Entry]:
    batches = list(_batches(members))
    if store or jobs == 1 or len(batches) < _WORTH_PROCESSES:
        for member in members:
            content = content_of(f"{root}/{member.name}", member.kind, member.size)
            yield digest(member.kind, member.name, metered(content, meter), tree_hashing, store)
        return
    for entries in parallel_map(partial(_digest_batch, str(root), tree_hashing), batches, jobs, processes=True):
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


def _batches(members: list[Member]) -> Iterator[list[tuple[str, str, int]]]:
    batch: list[tuple[str, str, int]] = []
    cost = 0
    for member in members:
        batch.append((member.kind, member.name, member.size))
        cost += member.size + _FILE_COST
        if cost >= _BATCH_COST:
            yield batch
            batch, cost = [], 0
    yield batch


def _digest_batch(root: str, tree_hashing: bool, batch: list[tuple[str, str, int]]) -> list[Entry]:
    return [
        digest(kind, path, content_of(f"{root}/{path}", kind, size), tree_hashing, None) for kind, path, size in batch
    ]
