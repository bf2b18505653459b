"""The files of an image being built, each known by where its content came from."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from posixpath import basename, dirname, join
from typing import NamedTuple

from bundlekit._task.dockerfile import absolute
from bundlekit._task.globs import matches_name
from bundlekit._task.task import Task

GIT_STATE = ".git/\0"
RELATIVE_COMMIT = re.compile(r"[~^]")
_MOST_STEPS = 3_000_000
_MOST_UNPACKED = 1 << 30


class TooIntricate(Exception):
    """Following the build would take too long."""


@dataclass(frozen=True)
class GitState:
    """What a repository in the image has been through."""

    url: str = ""
    has_commits: bool = True
    only: str | None = None
    """The one commit, with its ancestors, that it has. None if it has the upstream's newest commits."""
    checked_out: str | None = None
    """The commit that it went to, if it has later ones."""
    patches: tuple["Source", ...] = ()
    """Those applied on top of a commit, which `git diff` or `git log` therefore shows."""
    cleaning: frozenset[str] = frozenset()
    """Which of "refs" and "objects" were pruned."""

    @property
    def went_back(self) -> bool:
        return bool(RELATIVE_COMMIT.search(self.checked_out or ""))


class Source(NamedTuple):
    """A file of the bundle, a `member` of it, or `data` that it spells out for the Dockerfile's `line`."""

    path: str
    member: str = ""
    data: bytes | None = None
    line: int = 0
    git: GitState | None = None


Content = tuple[Source, ...]
Folder = dict[str, "Folder | Content"]


@dataclass
class Budget:
    steps: int = _MOST_STEPS

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise TooIntricate


@dataclass
class Files:
    """A file system of which only the files that come from the bundle are known."""

    budget: Budget
    root: Folder = field(default_factory=dict)
    removed: set[Source] = field(default_factory=set)
    used: set[Source] = field(default_factory=set)
    """What was given to a program whose effect is not known."""

    def get(self, path: str) -> Folder | Content | None:
        node: Folder | Content | None = self.root
        for name in filter(None, path.split("/")):
            node = node.get(name) if isinstance(node, dict) else None
        return node

    def folder(self, path: str) -> Folder:
        node = self.root
        self.budget.spend(1 + len(path) // 64)
        for name in filter(None, path.split("/")):
            if not isinstance(child := node.get(name), dict):
                self.removed.update(child or ())
                child = node[name] = {}
            node = child
        return node

    def put(self, path: str, content: Content) -> None:
        self.budget.spend(len(content) // 16)
        folder, name = self.folder(dirname(path)), basename(path)
        if not isinstance(old := folder.get(name, ()), dict):
            self.removed.update(joined(old) if content[: len(old)] != old else ())
            folder[name] = content

    def remove(self, path: str) -> None:
        self.removed.update(self.sources(path))
        self.detach(path)

    def detach(self, path: str) -> None:
        if isinstance(folder := self.get(dirname(path)), dict):
            folder.pop(basename(path), None)

    def walk(self, path: str) -> list[tuple[str, Content]]:
        """The files at or below `path`, each by what its own path adds to that."""
        found, pending = [], [("", self.get(path))]
        while pending:
            name, node = pending.pop()
            self.budget.spend(1 + len(name) // 64)
            if isinstance(node, dict):
                pending += [(f"{name}/{child}", below) for child, below in node.items()]
            elif node is not None:
                found.append((name, node))
        return found

    def sources(self, path: str) -> Content:
        contents = [content for _, content in self.walk(path)]
        self.budget.spend(sum(1 + len(source.data or b"") // 32 for content in contents for source in content))
        return tuple(source for content in contents for source in joined(content))

    def glob(self, pattern: str, *, hidden: bool = True) -> list[str]:
        """The paths that match. Without `hidden`, a wildcard skips names that start with a dot, as in a shell."""
        found = ["/"]
        for part in filter(None, pattern.split("/")):
            folders = [(path, node) for path in found if isinstance(node := self.get(path), dict)]
            found = [join(path, part) for path, node in folders if part in node]
            if not found and re.search(r"[*?[]", part):
                self.budget.spend(sum(len(node) for _, node in folders))
                names = ((path, name) for path, node in folders for name in node if matches_name(name, part))
                found = [join(path, name) for path, name in names if hidden or part[0] == "." or name[:1] != "."]
        return found


def joined(content: Iterable[Source]) -> Iterator[Source]:
    """Text that was written piece by piece, as one."""
    for is_text, group in groupby(content, lambda source: source.data is not None):
        pieces = list(group)
        yield from [pieces[0]._replace(data=b"".join(each.data or b"" for each in pieces))] if is_text else pieces


def content_of(task: Task, content: Iterable[Source]) -> bytes:
    """Without archive members, and up to about the limit for a document."""

    def read(source: Source) -> bytes:
        is_whole = not (source.member or source.git) and task.snapshot.is_file(source.path)
        if is_whole and task.snapshot.entries[source.path].size <= task.limits.max_document_size:
            return task.snapshot.read(source.path)
        return b""

    data = bytearray()
    for source in content:
        if len(data) <= task.limits.max_document_size:
            data += read(source) if source.data is None else source.data
    return bytes(data)


def member_names(task: Task, source: Source, *, zips: bool) -> list[str] | None:
    """The files in a tar or zip. None if it is neither, or cannot be listed."""
    import tarfile
    import zipfile

    if source.member or (source.data is None and not task.snapshot.is_file(source.path)):
        return None
    opened = task.snapshot.open(source.path) if source.data is None else io.BytesIO(source.data)
    with opened as file, suppress(Exception):  # Each decoder has errors of its own.
        if zips and file.read(2) == b"PK":
            return [name for name in zipfile.ZipFile(file).namelist() if not name.endswith("/")]
        file.seek(0)
        names = []
        with tarfile.open(fileobj=file) as archive:
            for info in archive:
                if info.offset_data + info.size > _MOST_UNPACKED:
                    return None
                names += [] if info.isdir() else [info.name]
        return names
    return None


def git_states(files: Iterable[tuple[str, Content]]) -> Iterator[tuple[str, Source, GitState]]:
    """Each repository's folder, the place that made it, and its state."""
    for path, content in files:
        for source in content:
            if source.git:
                yield dirname(dirname(path)), source, source.git


def unpack(task: Task, files: Files, source: Source, folder: str, strip: int = 0) -> None:
    """What cannot be listed lands in `folder` whole."""
    names = member_names(task, source, zips=True)
    if names is None:
        files.put(join(folder, f"\0{source.path}\0{source.member}".replace("/", "\0")), (source,))
    for name in names or ():
        if parts := name.strip("/").split("/")[strip:]:
            files.put(absolute(folder, "/".join(parts)), (source._replace(member=name),))
