"""Apply a parsed patch in memory, as `git apply` would: hunks at any offset, no fuzz, and binary deltas.

The result is safe to write below the repo's folder.
"""

import hashlib
import io
import re
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import NamedTuple

from bundlekit._integrity.listing import folded, folders_of
from bundlekit._task.globs import matches_file
from bundlekit._task.patch_parser import (
    CONVERTED_TO_CRLF,
    DAMAGED,
    FILE,
    LINK,
    SUBMODULE,
    BinaryBlock,
    Budget,
    FilePatch,
    Hunk,
    PatchError,
    refuse_unsafe,
)
from bundlekit._util.limits import Limits

_DEFAULT_LIMIT = Limits().max_document_size


_TEXT_ATTRIBUTES = {"text": "text", "text=auto": "auto", "-text": "binary", "binary": "binary", "!text": ""}
_HASH_BY_DIGITS = {40: "sha1", 64: "sha256"}


class Blob(NamedTuple):
    """A file or, with the mode LINK, a link and its target. `data` is None if a patch did not hold it."""

    mode: int
    data: bytes | None


@dataclass(frozen=True)
class Applied:
    changes: dict[str, Blob | None] = field(default_factory=dict)
    """What now differs, by path; None is deleted. On disk, remove all these paths first, then write the blobs."""
    unchecked: list[str] = field(default_factory=list)
    """The paths whose change could not be checked, for want of its data."""

    def contents(self) -> dict[str, bytes | None]:
        known = {path: blob for path, blob in self.changes.items() if blob is None or blob.data is not None}
        return {path: blob.data if blob else None for path, blob in known.items()}


@dataclass(frozen=True)
class Tree:
    """`modes` has every file and link. `read` gives the content of one, or the target."""

    modes: Mapping[str, int]
    read: Callable[[str], bytes | None]

    def get(self, path: str) -> Blob | None:
        return Blob(self.modes[path], self.read(path)) if path in self.modes else None

    def after(self, changes: Mapping[str, Blob | None]) -> "Tree":
        modes = {path: mode for path, mode in self.modes.items() if path not in changes}
        modes.update({path: blob.mode for path, blob in changes.items() if blob})
        return Tree(modes, lambda path: blob.data if (blob := changes.get(path)) else self.read(path))


class LineEndingError(PatchError):
    """A patch that would apply in a git repository, where .gitattributes converts the file's line endings."""


def apply_to_tree(
    files: Sequence[FilePatch], tree: Tree, limit: int = _DEFAULT_LIMIT, *, in_repository: bool = False
) -> Applied:
    """Raises PatchError. `limit` is the size of the largest patch allowed, which also bounds the work."""
    refuse_unsafe_paths(files)
    patcher = _Patcher(tree, Budget(limit), in_repository)
    for _, commit in groupby(files, lambda file: file.mail):
        patcher.commit(list(commit))
    changes = {path: blob for path, blob in patcher.done.items() if blob != tree.get(path)}
    if made := [path for path, blob in changes.items() if blob and blob.mode != tree.modes.get(path)]:
        _refuse_collisions(made, tree.after(changes).modes)
    return Applied(changes, list(dict.fromkeys(patcher.unchecked)))


def refuse_unsafe_paths(files: Sequence[FilePatch]) -> None:
    for path in dict.fromkeys(path for file in files for path in (file.old_path, file.new_path) if path is not None):
        refuse_unsafe(path)


class _Patcher:
    def __init__(self, tree: Tree, budget: Budget, in_repository: bool) -> None:
        self._tree = tree
        self._in_repository = in_repository
        self._budget = budget
        self._pending: dict[str, Blob | None] = {}
        self._leaving: set[str | None] = set()
        self.done: dict[str, Blob | None] = {}
        self.unchecked: list[str] = []

    def commit(self, files: list[FilePatch]) -> None:
        """Renames and copies read the tree as it was before `files`, so two files can swap names."""
        self._pending = {}
        self._leaving = {file.old_path for file in files if file.old_path != file.new_path and not file.is_copy}
        for file in files:
            try:
                self._apply(file)
            except PatchError as error:
                cause = CONVERTED_TO_CRLF if file.crlf_header else ""
                raise type(error)(f"{file.old_path or file.path}: {error}{cause}") from None
        self.done.update(self._pending)

    def _before(self, path: str) -> Blob | None:
        return self.done[path] if path in self.done else self._tree.get(path)

    def _now(self, path: str) -> Blob | None:
        return self._pending[path] if path in self._pending else self._before(path)

    def _apply(self, file: FilePatch) -> None:
        old_path, new_path = file.old_path, file.new_path
        if SUBMODULE in (file.old_mode, file.new_mode):
            self.unchecked.append(file.path)
            return
        new = self._patched(file, self._source(file))
        if new_path and new_path != old_path and new_path not in self._leaving and self._now(new_path):
            raise PatchError(f"It creates {new_path}, which is already there.")
        if old_path and new_path is None:
            if new.data:
                raise PatchError("It deletes the file, which holds more than the patch says.")
            self._pending[old_path] = None
        elif old_path and not file.is_copy:
            self._pending.setdefault(old_path, None)
        if new_path:
            self._pending[new_path] = new
            self._leaving.discard(new_path)

    def _source(self, file: FilePatch) -> Blob:
        if file.old_path is not None:
            moves = file.new_path not in (None, file.old_path)
            if old := (self._before if moves else self._now)(file.old_path):
                return old
            if not file.may_create:
                raise PatchError(f"There is no such file.{self._why_absent(file.old_path)}")
        return Blob(file.new_mode or FILE, b"")

    def _why_absent(self, path: str) -> str:
        if any(self._tree.modes.get(folder) == LINK for folder in folders_of([path])):
            return " The path leads through a link, which is unsafe."
        if path.rstrip() in self._tree.modes:
            return " The patch has spaces after the name."
        near = (other for other in self._tree.modes if other.endswith("/" + path) or path.endswith("/" + other))
        other = next(near, None)
        return f" There is {other}: the patch may have been made in another folder, or without `a/`." if other else ""

    def _patched(self, file: FilePatch, old: Blob) -> Blob:
        mode = file.new_mode or old.mode
        if len({stat.S_IFMT(each) for each in (mode, old.mode, file.old_mode or mode)}) > 1:
            raise PatchError("It takes a link for a file, or a file for a link.")
        self._budget.spend(len(old.data or b""))
        if file.lacks_data or old.data is None:
            self.unchecked.append(file.path)
            return Blob(mode, None)
        if file.forward:
            data = _apply_binary(file, file.forward, old.data, self._budget)
        else:
            data = self._patched_text(file, old.data, is_link=mode == LINK) if file.hunks else old.data
        if mode == LINK and file.new_path and (not data or b"\0" in data):
            raise PatchError("No link can have that target.")
        return Blob(mode, data)

    def _patched_text(self, file: FilePatch, old: bytes, *, is_link: bool) -> bytes:
        if is_link:
            return _apply_hunks(old, file.hunks, self._budget)
        if self._in_repository:
            text = _apply_hunks(self._as_git_reads(file, old), file.hunks, self._budget)
            kind, eol = self._line_endings(file.path)
            converts = eol == "crlf" and (kind == "text" or (kind == "auto" and not re.search(rb"[\0\r]", text)))
            return re.sub(rb"(?<!\r)\n", b"\r\n", text) if converts else text
        try:
            return _apply_hunks(old, file.hunks, self._budget)
        except PatchError:
            if (converted := self._as_git_reads(file, old)) == old:
                raise
        _apply_hunks(converted, file.hunks, self._budget)
        raise LineEndingError(
            "The file has CRLF line endings and the patch has LF, because .gitattributes has git convert them. "
            "`git apply` converts them only in a git repository, and the task does not make one."
        )

    def _as_git_reads(self, file: FilePatch, content: bytes) -> bytes:
        if b"\r\n" not in content or any(line.endswith(b"\r\n") for hunk in file.hunks for line in hunk.old):
            return content
        kind, _ = self._line_endings(file.old_path or file.path)
        converts = kind == "text" or (kind == "auto" and not re.search(rb"\0|\r(?!\n)", content))
        return content.replace(b"\r\n", b"\n") if converts else content

    def _line_endings(self, path: str) -> tuple[str, str]:
        """By the tree's .gitattributes: `text`, `auto`, `binary` or nothing, and the `eol`."""
        kind = eol = ""
        for folder in ["", *(f"{each}/" for each in sorted(folders_of([path])) if each)]:
            blob = self._tree.get(f"{folder}.gitattributes")
            lines = (blob.data or b"").decode("utf-8-sig", "replace").splitlines() if blob else []
            self._budget.spend(lines=len(lines))
            for pattern, *words in filter(None, map(str.split, lines)):
                if not pattern.startswith("#") and matches_file(pattern, path.removeprefix(folder)):
                    for word in words:
                        kind = _TEXT_ATTRIBUTES.get(word, kind)
                        if word.lstrip("-!").partition("=")[0] == "eol":
                            eol = word.partition("=")[2]
        return kind or ("text" if eol in ("lf", "crlf") else ""), eol


def _refuse_collisions(made: list[str], modes: Mapping[str, int]) -> None:
    # Where letter case is ignored, writing `A/x` goes through a link named `a`, and writing `A` goes to its target.
    links = {folded(path): path for path, mode in modes.items() if mode == LINK}
    for folder in sorted(folders_of(made)):
        if folded(folder) in links:
            raise PatchError(f"It writes through the link {links[folded(folder)]}, which is unsafe.")
        if folder in modes:
            raise PatchError(f"It writes below {folder}, which is a file.")
    folders = folders_of(modes)
    for path in made:
        if path in folders:
            raise PatchError(f"It creates {path}, which is a folder.")
        if modes[path] != LINK and folded(path) in links:
            raise PatchError(f"It writes {path}, which is unsafe beside the link {links[folded(path)]}.")


def _apply_hunks(content: bytes, hunks: list[Hunk], budget: Budget) -> bytes:
    text = _PatchedText(content, budget)
    for number, hunk in enumerate(hunks, 1):
        start = next((start for start in _places(hunk, text.length) if text.holds(start, hunk.old)), None)
        if start is None:
            raise PatchError(f"Hunk {number}, for line {hunk.old_start:,}, does not match.{_cause(content, hunk)}")
        text.replace(start, hunk)
    return text.content()


class _PatchedText:
    """A file being patched. Lines are split off only as far as needed, so that a hunk moves few of them.

    A line that a hunk wrote is kept in a tuple, which no later hunk can match.
    """

    def __init__(self, content: bytes, budget: Budget) -> None:
        self._lines: list[bytes | tuple[bytes]] = []
        self._rest = io.BytesIO(content)
        self._budget = budget
        self.length = content.count(b"\n") + (content[-1:] not in (b"", b"\n"))

    def holds(self, start: int, lines: list[bytes]) -> bool:
        end = start + len(lines)
        unread = max(end - len(self._lines), 0)
        self._budget.spend(lines=1 + unread)
        if unread:
            self._lines += islice(self._rest, unread)
        for index, line in enumerate(lines, start):
            if self._lines[index] != line:
                return False
            self._budget.spend(len(line) // 8, lines=1)
        return True

    def replace(self, start: int, hunk: Hunk) -> None:
        self._budget.spend((len(self._lines) - start) // 8)
        self._lines[start : start + len(hunk.old)] = zip(hunk.new)
        self.length += len(hunk.new) - len(hunk.old)

    def content(self) -> bytes:
        content = io.BytesIO()
        content.writelines(line if isinstance(line, bytes) else line[0] for line in self._lines)
        content.write(self._rest.read())
        return content.getvalue()


def _places(hunk: Hunk, length: int) -> Iterator[int]:
    """Where the hunk may start, nearest first. Missing context ties it to that end of the file."""
    last = length - len(hunk.old)
    if last < 0:
        return
    if hunk.old_start <= 1:
        if hunk.ends_in_context or last == 0:
            yield 0
    elif not hunk.ends_in_context:
        yield last
    else:
        stated = min(max(hunk.new_start - 1, 0), last)
        yield stated
        for distance in range(1, max(stated, last - stated) + 1):
            if stated + distance <= last:
                yield stated + distance
            if distance <= stated:
                yield stated - distance


def _cause(content: bytes, hunk: Hunk) -> str:
    old = b"".join(hunk.old)
    if len(hunk.old) == len(hunk.removed) and old in content:
        return " It has no lines of context, as when made with -U0."
    if old not in content and old.replace(b"\r\n", b"\n") in content.replace(b"\r\n", b"\n"):
        return " The file and the patch differ in their line endings (CRLF and LF)."
    return ""


def _apply_binary(file: FilePatch, block: BinaryBlock, old: bytes, budget: Budget) -> bytes:
    if len(file.old_id) not in _HASH_BY_DIGITS or len(file.new_id) != len(file.old_id):
        raise PatchError("A binary change needs an `index` line with both ids in full.")
    if file.old_path and not _has_id(old, file.old_id):
        raise PatchError("The binary change was made from other content.")
    if file.new_path is None:
        return b""
    new = _inflated(block, budget)
    if block.is_delta:
        try:
            new = _from_delta(old, iter(new), budget)
        except StopIteration:
            raise PatchError(DAMAGED) from None
    if not _has_id(new, file.new_id):
        raise PatchError("The binary change does not give the content that its `index` line names.")
    return new


def _has_id(content: bytes, blob_id: str) -> bool:
    digest = hashlib.new(_HASH_BY_DIGITS[len(blob_id)], b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return digest.hexdigest() == blob_id


def _inflated(block: BinaryBlock, budget: Budget) -> bytes:
    budget.spend(block.size)
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(block.deflated, block.size + 1)
    except zlib.error:
        raise PatchError(DAMAGED) from None
    if len(data) != block.size or not inflater.eof:
        raise PatchError(DAMAGED)
    return data


def _from_delta(old: bytes, delta: Iterator[int], budget: Budget) -> bytes:
    old_size, new_size = _varint(delta), _varint(delta)
    budget.spend(new_size)
    new = bytearray()
    for opcode in delta:
        if opcode & 0x80:
            start, length = _sparse_int(delta, opcode, 4), _sparse_int(delta, opcode >> 4, 3) or 0x10000
            piece = old[start : start + length]
        else:
            piece, length = bytes([next(delta) for _ in range(opcode)]), opcode
        budget.spend(lines=2 + (0 if opcode & 0x80 else length // 8))
        if not piece or len(piece) != length or len(new) + length > new_size:
            raise PatchError(DAMAGED)
        new += piece
    if (len(old), len(new)) != (old_size, new_size):
        raise PatchError(DAMAGED)
    return bytes(new)


def _varint(delta: Iterator[int]) -> int:
    value = 0
    for shift in range(0, 63, 7):
        byte = next(delta)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise PatchError(DAMAGED)


def _sparse_int(delta: Iterator[int], present: int, width: int) -> int:
    """A little-endian number whose zero bytes are left out. `present` has a bit for each byte."""
    return int.from_bytes([next(delta) if present >> index & 1 else 0 for index in range(width)], "little")
