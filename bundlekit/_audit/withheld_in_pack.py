"""Find what one task of a pack withholds in the other tasks' public files, and in the pack's own.

All tasks' secrets go into one index, and each distinct public file is read once.
"""

import hashlib
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import nsmallest
from typing import IO, NamedTuple
from zlib import crc32

from bundlekit._audit.documents import Unpacker
from bundlekit._audit.leak_patterns import COMMON_FROM, LeakPattern
from bundlekit._audit.withheld_leaks import (
    HISTORY,
    QUOTE_BYTES,
    RUN_FOLDERS,
    Phrases,
    Secrets,
    history_folders,
    is_history,
    is_telling,
    lines_of,
    spelled_as_name,
    texts_in,
    withheld_leak,
)
from bundlekit._bundle.load import Loaded
from bundlekit._bundle.writer import ArchiveContents
from bundlekit._findings.content_codes import LEAK_TESTS, LEAK_UNSCANNED
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import FILE_KINDS, TASKS
from bundlekit._integrity.parts import part_holding
from bundlekit._integrity.snapshot import Snapshot, Store
from bundlekit._task.task import SOLUTION, TESTS
from bundlekit._util.limits import Limits

_SAMPLED_LINES = 64
# Tasks of one repo share code, so another task's file must have most of a text, and that must be no mere line.
_SHARE = 0.7
_FEWEST_BYTES = 64


class TaskSecrets(NamedTuple):
    """What a worker keeps of one task's parts. `files` gives the path for each SHA-256."""

    files: dict[str, str]
    usual: set[str]
    """The files that another task may rightly have too, such as a log or the script that starts the grader."""
    texts: list[tuple[str, frozenset[bytes]]]
    names: dict[bytes, str]


def secrets_of(loaded: Loaded, limits: Limits) -> TaskSecrets | None:
    if not (loaded.manifest and loaded.manifest.withheld_folders()):
        return None
    secrets = Secrets(loaded.snapshot, loaded.manifest, limits)
    own = [each for each in secrets.patterns if not (each.code is LEAK_TESTS and each.kind == "script")]
    sources = {each.source for each in own}
    usual = {
        digest
        for digest, path in secrets.files.items()
        if part_holding(path, (*RUN_FOLDERS, SOLUTION, TESTS)) and path not in sources
    }
    solved = {
        hashlib.sha256(each.change.new).hexdigest(): each.source
        for each in own
        if each.change and each.change.old and each.change.new and len(each.change.new) >= _FEWEST_BYTES
    }
    for entry in secrets.public:
        solved.pop(entry.sha256, None)
    texts = [(each.source, sample) for each in own if (sample := _sample(each, secrets))]
    return TaskSecrets(solved | secrets.files, usual, texts, secrets.names.sources)


def _sample(pattern: LeakPattern, secrets: Secrets) -> frozenset[bytes]:
    lines = lines_of(b"\n".join(pattern.texts)) & secrets.lines.sources.keys()
    return frozenset(nsmallest(_SAMPLED_LINES, (line for line in lines if is_telling(line, pattern)), key=crc32))


class _OnDisk(Store):
    """The public files of a folder, read where they lie."""

    def __init__(self, contents: ArchiveContents) -> None:
        super().__init__()
        self._contents = contents
        self._paths = {entry.sha256: entry.path for entry in contents.public if entry.kind in FILE_KINDS}

    def open(self, digest: str) -> IO[bytes]:
        contents, path = self._contents, self._paths[digest]
        if path in contents.documents:
            return io.BytesIO(contents.documents[path])
        return (contents.root / contents.arrived_as.get(path, path)).open("rb")

    def read(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()


class PackSecrets:
    """`add` every task's secrets, then ask for the `leaks_in` each task and the pack's own files."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.is_empty = True
        self._files: dict[str, tuple[str, str]] = {}
        self._usual: dict[str, tuple[str, str]] = {}
        self._texts: dict[frozenset[bytes], tuple[str, str]] = {}
        self._holders: dict[bytes, list[frozenset[bytes]]] = {}
        self._names = Phrases()
        self._sizes: dict[frozenset[bytes], int] = {}
        self._clean: set[str] = set()

    def add(self, task: str, secrets: TaskSecrets) -> None:
        self.is_empty = False
        for digest, path in secrets.files.items():
            (self._usual if digest in secrets.usual else self._files).setdefault(digest, (task, path))
        for source, sample in secrets.texts:
            if sample not in self._texts:
                self._texts[sample] = task, source
                for line in sample:
                    self._holders.setdefault(line, []).append(sample)
        for name in secrets.names:
            self._names.add(name, name.split(), task)

    def leaks_in(self, task: str | None, contents: ArchiveContents) -> Iterator[Finding]:
        """`task` is None for the pack's own files."""
        files = {entry.path: entry for entry in contents.public if entry.kind in FILE_KINDS}
        unpacker, above = Unpacker(Snapshot(files, _OnDisk(contents)), self._limits), f"{TASKS}/{task}/" if task else ""
        history = set(history_folders(files))
        yield from (withheld_leak(above + root, HISTORY) for root in sorted(history))
        for entry in files.values():
            if part_holding(entry.path, history) or (task and entry.sha256 in self._clean):
                continue
            held = [*self._copied(entry.sha256, task)]
            for member, data in texts_in(entry, unpacker):
                held += self._held(member, data, task)
            if others := [(owner, what) for owner, what in held if owner != task]:
                yield withheld_leak(above + entry.path, others[0][1])
            elif task and not held:
                self._clean.add(entry.sha256)
        for path, why in unpacker.unscanned.items():
            yield LEAK_UNSCANNED.at(above + path, f"Not searched for what the pack's tasks withhold: {why}.")

    def _copied(self, digest: str, task: str | None) -> Iterator[tuple[str, str]]:
        if original := self._files.get(digest) or (None if task else self._usual.get(digest)):
            yield original[0], f"holds what {original[0]} withholds in {original[1]}"

    def _held(self, member: str, data: bytes, task: str | None) -> Iterator[tuple[str, str]]:
        """Each task whose secret `data` holds, and what to say of it."""
        yield from self._copied(hashlib.sha256(data).hexdigest(), task)
        sizes: Counter[frozenset[bytes]] = Counter()
        for line in self._rare(sorted(lines_of(data) & self._holders.keys())):
            sizes.update(dict.fromkeys(self._holders[line], len(line)))
        for sample, size in sizes.items():
            if size >= (max(_FEWEST_BYTES, _SHARE * self._size(sample)) if task else QUOTE_BYTES):
                owner, source = self._texts[sample]
                yield owner, f"quotes {source}, which {owner} withholds"
        if not task:
            for name in self._names.found_in(data, spelled_as_name)[:1]:
                owner = self._names.sources[name]
                yield owner, f"names a test that {owner} withholds: {name.decode(errors='replace').strip()[:200]}"
        if is_history(member, data):
            yield "", HISTORY

    def _rare(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        return (line for line in lines if len(self._holders[line]) <= COMMON_FROM)

    def _size(self, sample: frozenset[bytes]) -> int:
        if sample not in self._sizes:
            self._sizes[sample] = sum(map(len, self._rare(sample)))
        return self._sizes[sample]
