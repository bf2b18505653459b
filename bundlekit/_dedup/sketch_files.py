"""Sketch each file of a bundle, and of the archives in it, before quoted text is taken out."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import IO, NamedTuple

from bundlekit._bundle.searching import MAX_DEPTH, MAX_UNPACKED, BudgetExceeded, UnpackBudget, packed_as, packed_members
from bundlekit._dedup import sketch_conversations, sketch_text
from bundlekit._dedup.query import Apart, Digests, may_be_reworded, table_numbers
from bundlekit._dedup.rules import MIN_FINGERPRINTS, MIN_SHINGLES, TINY_SIZE, is_tiny
from bundlekit._dedup.sketch_text import (
    TextHashes,
    own_prints,
    prints_of,
    shingles_of,
    whole_prints,
    without,
)
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import encodable
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes
from bundlekit._fingerprint.scheme import HEAD_SIZE, SURE_RUN, as_utf8, is_binary
from bundlekit._fingerprint.scoring import fingerprint
from bundlekit._fingerprint.stoplists import digest_key, in_stoplist
from bundlekit._integrity.archive import CHUNK, plain_chunks
from bundlekit._integrity.listing import Entry
from bundlekit._integrity.members import digest, member_name
from bundlekit._integrity.snapshot import Snapshot, Store
from bundlekit._report.sections import MatchRole
from bundlekit._task.manifest import FORMATS
from bundlekit._task.patch_apply import Tree
from bundlekit._task.run_record import RUN_FORMAT
from bundlekit._task.solution import PATCH_SUFFIXES
from bundlekit._task.sources import STOCK_DIGESTS
from bundlekit._task.task import Task
from bundlekit._task.traces import jsonl_rows
from bundlekit._task.trial_files import parse_trajectory
from bundlekit._util.limits import MIB, Limits

MAX_TEXT_SIZE = 64 * MIB
_MEMBER_COST = 16 << 10

TASK_ROLES = ("instruction", "solution", "tests")
_FEWEST_NEW = 2
_PARQUET = b"PAR1"
_TRACE_ROW = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*+\{[^\n]*?"(?:%b)": ?\[' % "|".join(sketch_conversations.COLUMNS).encode()
)
_GRADER_LINE = re.compile(rb"^(?:\x1b\[[0-9;]*m| )*+(?:REWARD: *[-+.0-9]|Test Results: \d+ passed)", re.MULTILINE)
_JUNIT = re.compile(rb"\s*+(?:<\?xml[^>]*+>)?\s*+<testsuites?\b")


def is_git_file(path: str) -> bool:
    """Git's own files are left out, as they are from a corpus: every clone has the same sample hooks."""
    return "/.git/" in f"/{path}"


def _digests_of(content: bytes) -> Digests:
    return _digests(digest("f", "", content, True, None), [content])


def _digests(entry: Entry, chunks: Iterable[bytes]) -> Digests:
    plain = hashlib.sha1(usedforsecurity=False)
    blob = hashlib.sha1(b"blob %d\0" % entry.size, usedforsecurity=False)
    for chunk in chunks:
        plain.update(chunk)
        blob.update(chunk)
    return Digests(entry.blake3 or b"", bytes.fromhex(entry.sha256), plain.digest(), blob.digest())


@dataclass(frozen=True, slots=True)
class BundleFile:
    """`line` is that of the file in the listing, or of the outermost archive that holds it."""

    line: int
    role: MatchRole
    entry: Entry
    snapshot: Snapshot

    def open(self) -> IO[bytes]:
        return self.snapshot.open(self.entry.path)

    def head(self) -> bytes:
        if self.entry.size <= CHUNK:
            return self.snapshot.read(self.entry.path)[:HEAD_SIZE]
        with self.open() as file:
            return file.read(HEAD_SIZE)

    def text(self) -> bytes:
        """Empty for a binary file, and for one too large to hold."""
        if self.entry.size > MAX_TEXT_SIZE or is_binary(self.head()):
            return b""
        return as_utf8(self.snapshot.read(self.entry.path))

    def digests(self) -> Digests:
        if self.entry.size <= CHUNK:
            return _digests(self.entry, [self.snapshot.read(self.entry.path)])
        with self.open() as file:
            return _digests(self.entry, plain_chunks(file))


class _MemberStore(Store):
    """Lasts as long as any probe can ask for a member's text."""

    def __del__(self) -> None:
        self.close()


class ArchiveOpener:
    """Opens all the archives of a bundle, out of one allowance."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.unscanned: list[tuple[int, str | None, str]] = []
        self._store, self._allowance = _MemberStore(), UnpackBudget(min(MAX_UNPACKED, limits.max_total_size))

    def note_unscanned(self, source: BundleFile, reason: str) -> None:
        self.unscanned.append((source.line, source.entry.path, reason))

    def with_members(self, source: BundleFile, depth: int = 0) -> Iterator[BundleFile]:
        yield source
        for member in self._members(source, depth):
            yield from self.with_members(member, depth + 1)

    def _members(self, source: BundleFile, depth: int) -> list[BundleFile]:
        members: list[BundleFile] = []
        if not (packed := packed_as(source.head())):
            return members
        if packed["closed"]:
            self.note_unscanned(source, "It is a 7-Zip, RAR or LZ4 archive, which bundlekit does not open.")
        elif depth >= MAX_DEPTH:
            self.note_unscanned(source, f"It lies in archives nested {MAX_DEPTH} deep.")
        else:
            try:
                with source.open() as file:
                    for name, chunks in packed_members(file, packed, self.limits):
                        members += self._member(source, name, chunks)
            except BudgetExceeded:
                self.note_unscanned(
                    source, f"The bundle's archives unpack to more than {self._allowance.size:,} bytes."
                )
            except Exception:  # Each decoder has errors of its own, and their text can quote the data.
                self.note_unscanned(source, "It is a damaged or encrypted archive.")
        return members

    def _member(self, outer: BundleFile, name: str, chunks: Iterable[bytes]) -> list[BundleFile]:
        self._allowance.charge(_MEMBER_COST)
        if is_git_file(name):
            return []
        entry = digest("f", _path(outer, name), self._allowance.charged(chunks), True, self._store)
        if not entry.size or entry.litter:
            return []
        if not name and self._is_tar(entry):
            entry.path = outer.entry.path
        return [replace(outer, entry=entry, snapshot=Snapshot({entry.path: entry}, self._store))]

    def _is_tar(self, entry: Entry) -> bool:
        with self._store.open(entry.sha256) as file:
            return bool((packed := packed_as(file.read(HEAD_SIZE))) and packed["tar"])


def _path(outer: BundleFile, name: str) -> str:
    """What a compressed stream holds is named as `gunzip` would."""
    name = name or posixpath.splitext(posixpath.basename(outer.entry.path))[0]
    return f"{outer.entry.path}!/{encodable(member_name(name.encode('utf-8', 'surrogateescape')))}"


class Variant(NamedTuple):
    """One thing to look for. `exact` is the size and digests of a content whose exact copy counts."""

    prints: TextHashes
    exact: tuple[int, Digests] | None = None


@dataclass
class FileSketch:
    """`prints` are of the file itself, and `others` of what else a corpus may hold of it."""

    source: BundleFile
    prints: TextHashes = field(default_factory=TextHashes)
    others: list[Variant] = field(default_factory=list)
    apart: Apart | None = None
    min_shingles: int = MIN_SHINGLES
    known: TextHashes = field(default_factory=TextHashes)
    """What else to take away, such as the lines that a patch starts from."""
    is_recording: bool = False
    text: bytes = b""
    """Of a plain file that may be sought reworded."""
    numbers: Hashes = field(default_factory=lambda: NO_HASHES)


def sketch_plain_file(source: BundleFile, text: bytes, opener: ArchiveOpener, *, renamed: bool) -> FileSketch:
    if not text and is_binary(source.head()):
        if source.entry.size < TINY_SIZE:
            return FileSketch(source, apart="tiny")
        return FileSketch(
            source, apart="scaffolding" if in_stoplist(digest_key(source.entry.blake3 or b""))[0] else None
        )
    if source.entry.size > MAX_TEXT_SIZE:
        opener.note_unscanned(source, f"It is over {MAX_TEXT_SIZE // MIB} MiB, so only an exact copy was looked for.")
        return FileSketch(source)
    if _is_tiny(text):
        return FileSketch(source, apart="tiny")
    if source.entry.sha256 in STOCK_DIGESTS:
        return FileSketch(source, apart="scaffolding")
    blind = renamed and source.role in ("repo", "solution", "tests")
    prints, apart = own_prints(text, blind=blind, shingled=source.role != "repo")
    if apart:
        return FileSketch(source, whole_prints(text), apart=apart)
    return FileSketch(
        source, prints, text=text if may_be_reworded(text, source.role) else b"", numbers=table_numbers(text)
    )


def _is_tiny(text: bytes) -> bool:
    return len(text.strip()) < TINY_SIZE and is_tiny(text, fingerprint(text)[1])


@dataclass
class TaskFileSketcher:
    """Sketches the files of a task that are outside its repo."""

    task: Task
    opener: ArchiveOpener
    renamed: bool
    repo: Tree | None
    solved: Tree | None
    touched: set[str] | None = field(default_factory=set)
    """The repo's paths that the solution changes. None if a patch of it cannot be read."""
    written: list[bytes] = field(default_factory=list)
    """The files that the patches of the solution and the tests give."""
    tool_output: defaultdict[str, list[Hashes]] = field(default_factory=lambda: defaultdict(list))
    """By folder, the shingles that its trajectories' tools printed and the agent did not write."""

    def sketch(self, source: BundleFile) -> FileSketch:
        if source.role not in TASK_ROLES and (sketch := self._traces(source)):
            return sketch
        text = source.text()
        if source.role == "solution" and (sketch_text.starts_as_patch(text) or sketch_text.has_hunks(text)):
            self._note_touched(text)
        if self._is_patch(source, text):
            return self._patch(source, text)
        if source.role not in TASK_ROLES and (sketch := self._run_file(source, text)):
            return sketch
        return sketch_plain_file(source, text, self.opener, renamed=self.renamed)

    def _is_patch(self, source: BundleFile, text: bytes) -> bool:
        # A solve.sh often holds its patch. A diff inside a test or an instruction is part of that text.
        named = source.entry.path.lower().endswith(PATCH_SUFFIXES)
        return (source.role == "solution" or named or sketch_text.starts_as_patch(text)) and sketch_text.has_hunks(text)

    def _note_touched(self, text: bytes) -> None:
        paths = sketch_text.touched_paths(text)
        self.touched = None if paths is None or self.touched is None else self.touched | paths

    def _patch(self, source: BundleFile, text: bytes) -> FileSketch:
        trees = (self.solved, self.repo) if source.role == "other" else (self.repo, self.solved)
        changes = next(filter(None, (sketch_text.patched_files(text, tree, self.task.limits) for tree in trees)), {})
        results = [content for content in changes.values() if content]
        if source.role in TASK_ROLES:
            self.written += results
        patch = sketch_text.read_changes(text, results, blind=self.renamed and source.role in TASK_ROLES)
        others = [
            Variant(prints, None if _is_tiny(content) else (len(content), _digests_of(content)))
            for content, prints in patch.patched
        ]
        others += map(Variant, patch.forms)
        if patch.around:
            others.append(Variant(prints_of(patch.around)))
        # A line's change must be found when it is the whole answer, but in a larger patch it is likely an import.
        added = without(patch.whole.fingerprints, patch.originals.shingles)
        fewest = _FEWEST_NEW if len(added) < 2 * MIN_FINGERPRINTS and source.role == "solution" else SURE_RUN
        return FileSketch(source, patch.whole, others, min_shingles=fewest, known=patch.originals)

    def _traces(self, source: BundleFile) -> FileSketch | None:
        head, task = source.head(), Task(source.snapshot, self.task.manifest, self.task.limits)
        try:
            if head.startswith(_PARQUET):
                from bundlekit._task.parquet import parquet_rows

                rows = parquet_rows(task, source.entry.path)
            elif _TRACE_ROW.match(head) and b'"steps"' not in head:
                rows = jsonl_rows(task, source.entry.path)
            else:
                return self._large_trajectory(source)
            trials = sketch_conversations.from_rows(row for _, row in rows)
        except Refusal as refusal:
            if source.text():
                return None
            self.opener.note_unscanned(source, refusal.finding.message)
            return FileSketch(source)
        return FileSketch(
            source, others=[Variant(form) for trial in trials for form in trial.forms()], min_shingles=SURE_RUN
        )

    def _large_trajectory(self, source: BundleFile) -> FileSketch | None:
        if MAX_TEXT_SIZE < source.entry.size <= self.task.limits.max_line_size and b"{" in source.head()[:8]:
            return self._trajectory(source, source.snapshot.read(source.entry.path))
        return None

    def _trajectory(self, source: BundleFile, text: bytes) -> FileSketch | None:
        with suppress(ValueError):
            return self._conversation(source, sketch_conversations.from_trajectory(parse_trajectory(text)))
        return None

    def _conversation(self, source: BundleFile, conversation: sketch_conversations.Conversation) -> FileSketch:
        everything, spoken = conversation.forms()
        tool_output = shingles_of([*conversation.prompt, *conversation.tool_output])
        self.tool_output[posixpath.dirname(source.entry.path)].append(without(tool_output, everything.shingles))
        return FileSketch(source, everything, [Variant(spoken)], min_shingles=SURE_RUN)

    def _run_file(self, source: BundleFile, text: bytes) -> FileSketch | None:
        """A recording, a trajectory or a record, each known by its content."""
        if sketch_conversations.is_cast(text[:HEAD_SIZE]):
            prints = prints_of([sketch_conversations.screen_text(text)])
            return FileSketch(source, prints, min_shingles=SURE_RUN, is_recording=True)
        if b'"steps"' in text and (sketch := self._trajectory(source, text)):
            return sketch
        document = sketch_conversations.parsed(text) if b"{" in text[:8] else None
        if isinstance(document, dict) and isinstance(document.get("messages"), list):
            return self._conversation(source, next(sketch_conversations.from_rows([document])))
        if _is_record(document) or _GRADER_LINE.search(text) or _JUNIT.match(text):
            return FileSketch(source, apart="tiny") if _is_tiny(text) else FileSketch(source, apart="scaffolding")
        return None


def _is_record(document: object) -> bool:
    """Whether it is a manifest, a run record, run statistics or a CTRF report, which look alike in every task."""
    match document:
        case {"format": str(declared)}:
            return declared in (*FORMATS, RUN_FORMAT)
        case {"rewards": list(), "mean": _} | {"results": {"tool": _, "tests": list()}}:
            return True
    return False
