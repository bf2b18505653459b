"""Reads a patch as `git apply` does: git's diffs, plain unified diffs, and the mails that hold them."""

import codecs
import io
import re
import stat

from bundlekit._task.patches.binary import decode_line
from bundlekit._task.patches.model import (
    CONVERTED_TO_CRLF,
    EXECUTABLE,
    FILE,
    LINK,
    SUBMODULE,
    BinaryBlock,
    FilePatch,
    Hunk,
    PatchError,
)
from bundlekit._task.patches.names import dated_name_in, is_absent, name_given_twice, name_in, without_prefix

_HUNK = re.compile(rb"@@ -(\d{1,18})(?:,(\d{1,18}))? \+(\d{1,18})(?:,(\d{1,18}))? @@")
_FIELD = re.compile(
    rb"(---|\+\+\+|(?:old|new|new file|deleted file) mode|(?:copy|rename) (?:from|to)|rename (?:old|new)"
    rb"|(?:dis)?similarity index|index) "
)
_OLDER_FIELDS = {b"rename old": b"rename from", b"rename new": b"rename to"}
_INDEX = re.compile(rb"([0-9a-f]+)\.\.([0-9a-f]+)(?: ([0-7]+))?")
_BLOCK = re.compile(rb"(literal|delta) (\d{1,18})\n")
_NO_DATA = re.compile(rb"(?:Binary files|Files) (.*) differ\r?\n")
_MAIL = re.compile(rb"From [0-9a-f]{40,64} ")


def parse_patch(data: bytes) -> list[FilePatch]:
    """The changes in `data`, in order. Only a blank file has none. Raises PatchError."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise PatchError("It was saved as UTF-16 with a byte-order mark (BOM), as by `>` in Windows PowerShell.")
    if data.startswith(codecs.BOM_UTF8):
        raise PatchError("It was saved with a byte-order mark (BOM), which hides its first line from git.")
    parser = _Parser(data)
    try:
        files = parser.files()
    except PatchError as error:
        cause = CONVERTED_TO_CRLF if data.count(b"\r\n") == data.count(b"\n") > 0 else ""
        raise PatchError(f"At line {parser.number:,} of the patch: {error}{cause}") from None
    if not files and data.strip():
        raise PatchError(f"It holds no unified diff.{_why_no_diff(data)}")
    return files


def _why_no_diff(data: bytes) -> str:
    if b"\x1b[" in data:
        return " It holds colour codes: make it with --no-color."
    return " Its lines end in CR alone, not LF." if b"\r@@ -" in data else ""


class _Parser:
    def __init__(self, data: bytes) -> None:
        self._stream = io.BytesIO(data)
        self._has_prefixes = True
        self.line = self._stream.readline()
        self.number = 1

    def files(self) -> list[FilePatch]:
        files, mail = [], 0
        while self.line:
            if _HUNK.match(self.line):
                raise PatchError("A hunk has no file header, or the hunk before it is longer than it declares.")
            line = self._take()
            if line.startswith(b"diff --git ") and _FIELD.match(self.line):
                file = self._git_file(line)
            elif line.startswith(b"--- ") and self.line.startswith(b"+++ ") and self._peek().startswith(b"@@ -"):
                file = self._plain_file(line[4:], self._take()[4:])
            elif line.startswith(b"Binary files ") and (path := _plain_binary_path(line)):
                file = FilePatch(path, path, is_binary=True, may_create=True)
            else:
                mail += bool(_MAIL.match(line))
                continue
            file.mail, file.crlf_header = mail, line.endswith(b"\r\n")
            files.append(_consistent(file))
        return files

    def _take(self) -> bytes:
        line, self.line = self.line, self._stream.readline()
        self.number += bool(self.line)
        return line

    def _peek(self) -> bytes:
        line = self._stream.readline()
        self._stream.seek(-len(line), io.SEEK_CUR)
        return line

    def _git_file(self, first_line: bytes) -> FilePatch:
        if not self._has_prefixes:
            raise PatchError("After a diff whose names have no `a/` and `b/`, git takes these for real folders.")
        fields: dict[bytes, bytes] = {}
        while (field := _FIELD.match(self.line)) and self.line.endswith(b"\n"):
            key, value = _OLDER_FIELDS.get(field[1], field[1]), self._take()[field.end() :]
            if fields.setdefault(key, value) != value:
                raise PatchError("The header's lines contradict each other.")
        file = _from_git_header(name_given_twice(first_line[len(b"diff --git ") : -1]), fields)
        file.hunks = self._hunks()
        if not file.hunks and self.line == b"GIT binary patch\n":
            self._take()
            file.is_binary, file.forward, file.backward = True, self._binary_block(), self._binary_block()
            if file.forward is None:
                raise PatchError("The binary data is missing.")
        elif not file.hunks and self.line.startswith(b"GIT binary patch"):
            raise PatchError("Its binary data is damaged.")
        elif not file.hunks and _NO_DATA.match(self.line):
            self._take()
            file.is_binary = True
        return file

    def _plain_file(self, old: bytes, new: bytes) -> FilePatch:
        names = [name for name in (dated_name_in(old), dated_name_in(new)) if name != "/dev/null"]
        if not names:
            raise PatchError("Neither side names a file.")
        if "/" not in names[-1]:
            self._has_prefixes = False
        if self._has_prefixes:
            names = [without_prefix(name) for name in names if "/" in name]
        # Of `x` and `x.new`, the shorter is meant.
        path = names[0] if names[-1].startswith(names[0]) else names[-1]
        is_new, is_deleted = is_absent(old), is_absent(new)
        file = FilePatch(None if is_new else path, None if is_deleted and not is_new else path, hunks=self._hunks())
        file.may_create = not is_deleted and len(file.hunks) == 1 and not file.hunks[0].old
        return file

    def _hunks(self) -> list[Hunk]:
        hunks = []
        while self.line.startswith(b"@@ -"):
            if not (header := _HUNK.match(self.line)):
                raise PatchError("The hunk's header is malformed.")
            self._take()
            hunks.append(self._hunk(*(int(number or 1) for number in header.groups())))
        return hunks

    def _hunk(self, old_start: int, old_count: int, new_start: int, new_count: int) -> Hunk:
        old: list[bytes] = []
        new: list[bytes] = []
        removed, added, mark = [], [], b""
        while len(old) < old_count or len(new) < new_count:
            if self.line and not self.line.endswith(b"\n"):
                raise PatchError("The last line has no newline: the patch was cut short or trimmed.")
            # Editors strip the space that marks an empty line of context.
            mark, text = (b" ", b"\n") if self.line == b"\n" else (self.line[:1], self.line[1:])
            if mark not in (b" ", b"-", b"+"):
                raise PatchError("The hunk is shorter than it declares.")
            self._take()
            if self.line.startswith(b"\\ "):
                self._take()
                text = text[:-1]
            if mark != b"+":
                old.append(text)
            if mark != b"-":
                new.append(text)
            if mark == b"-":
                removed.append(text)
            elif mark == b"+":
                added.append(text)
        if (len(old), len(new)) != (old_count, new_count):
            raise PatchError("The hunk's lines do not add up to what it declares.")
        if not added and not removed:
            raise PatchError("The hunk adds and removes nothing.")
        return Hunk(old_start, new_start, old, new, removed, added, ends_in_context=mark == b" ")

    def _binary_block(self) -> BinaryBlock | None:
        if not (header := _BLOCK.match(self.line)):
            return None
        self._take()
        deflated = bytearray()
        while self.line != b"\n":
            deflated += decode_line(self.line)
            self._take()
        self._take()
        return BinaryBlock(header[1] == b"delta", int(header[2]), bytes(deflated))


def _from_git_header(name: str | None, fields: dict[bytes, bytes]) -> FilePatch:
    is_new, is_deleted = b"new file mode" in fields, b"deleted file mode" in fields
    is_copy, is_rename = b"copy from" in fields, b"rename from" in fields
    old = _side(name, fields.get(b"copy from") or fields.get(b"rename from"), fields.get(b"---"), is_new)
    new = _side(name, fields.get(b"copy to") or fields.get(b"rename to"), fields.get(b"+++"), is_deleted)
    if is_new + is_deleted + is_copy + is_rename > 1 or (old and new and old != new and not (is_copy or is_rename)):
        raise PatchError("The header's lines contradict each other.")
    file = FilePatch(old, new, is_copy=is_copy)
    file.old_mode = _mode(fields.get(b"old mode") or fields.get(b"deleted file mode"))
    file.new_mode = _mode(fields.get(b"new mode") or fields.get(b"new file mode"))
    if index := _INDEX.match(fields.get(b"index", b"")):
        file.old_id, file.new_id = index[1].decode(), index[2].decode()
        file.old_mode = file.old_mode or _mode(index[3])
    return file


def _side(name: str | None, moved: bytes | None, marked: bytes | None, absent: bool) -> str | None:
    """The path of one side, given the `diff --git` line, the `rename` or `copy` line, and the `---` or `+++` line."""
    if marked and (marked.split()[:1] == [b"/dev/null"]) != absent:
        raise PatchError("/dev/null and a `new file mode` or `deleted file mode` line must go together.")
    if absent:
        return None
    stated = without_prefix(name_in(marked)) if marked else None
    path = name_in(moved) if moved else name or stated
    if not path:
        raise PatchError("The header names no file, or lacks the prefixes `a/` and `b/`.")
    if stated not in (None, path):
        raise PatchError("The header gives one file two names.")
    return path


def _mode(text: bytes | None) -> int | None:
    if text is None:
        return None
    mode = int(text, 8) if re.fullmatch(rb"[0-7]{6}\s*", text) else 0
    if stat.S_ISREG(mode):
        return EXECUTABLE if mode & stat.S_IXUSR else FILE
    if mode not in (LINK, SUBMODULE):
        raise PatchError("A mode is not that of a file, a link or a submodule.")
    return mode


def _plain_binary_path(line: bytes) -> str | None:
    """All that `diff -r` says of a binary file is one line, with no header."""
    names = _NO_DATA.match(line)
    return name_given_twice(names[1].replace(b" and ", b" ", 1)) if names else None


def _consistent(file: FilePatch) -> FilePatch:
    if file.old_path is None and any(hunk.old for hunk in file.hunks):
        raise PatchError("A new file has old lines.")
    if file.new_path is None and any(hunk.new for hunk in file.hunks):
        raise PatchError("A deleted file has new lines.")
    changes_mode = file.new_mode not in (None, file.old_mode)
    if not (file.hunks or file.is_binary or changes_mode or file.old_path != file.new_path):
        raise PatchError("A file's header is followed by no change.")
    return file
