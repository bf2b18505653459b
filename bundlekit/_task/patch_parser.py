"""Parse a patch as `git apply` does: git's diffs, plain unified diffs, and the mails that hold them."""

import base64
import codecs
import io
import re
import stat
import string
from dataclasses import dataclass, field, replace

from bundlekit._integrity.listing import folded, path_fault

FILE, EXECUTABLE, LINK, SUBMODULE = 0o100644, 0o100755, 0o120000, 0o160000
DAMAGED = "Its binary data is damaged."
CONVERTED_TO_CRLF = " The patch was converted to CRLF line endings, as by an editor or a checkout on Windows."


_HUNK = re.compile(rb"@@ -(\d{1,18})(?:,(\d{1,18}))? \+(\d{1,18})(?:,(\d{1,18}))? @@")
_FIELD = re.compile(
    rb"(---|\+\+\+|(?:old|new|new file|deleted file) mode|(?:copy|rename) (?:from|to)|rename (?:old|new)"
    rb"|(?:dis)?similarity index|index) "
)
_OLDER_FIELDS = {b"rename old": b"rename from", b"rename new": b"rename to"}
_INDEX = re.compile(rb"([0-9a-f]+)\.\.([0-9a-f]+)(?: ([0-7]+))?")
_BLOCK = re.compile(rb"(literal|delta) (\d{1,18})\n")
_NO_DATA = re.compile(rb"(?:Binary files|Files) (.*) differ\r?\n")
_LENGTH_LETTERS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_MAIL = re.compile(rb"From [0-9a-f]{40,64} ")

_QUOTED = re.compile(rb'"((?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+)"')
_TIME = re.compile(
    rb"(?:\t|(?<! ) ++)(?:\d\d)?\d\d-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d{1,9})?)?(?: [-+]\d\d:?\d\d)?\r?$"
)
_EPOCH = re.compile(rb"\t(1969-12-31|1970-01-01) (\d\d):(\d\d):00(?:\.0+)? ([-+])(\d\d):?(\d\d)\r?$")
# Windows drops trailing dots and spaces and has short names and streams; macOS ignores some invisible characters.
_GIT_FOLDER = re.compile(r"(?:^|/)(?:\.git|git~1)[. ]*+(?:[/:]|$)")
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


class PatchError(ValueError):
    """A patch does not parse or does not apply. The message is one or more sentences."""


class PatchTooCostly(PatchError):
    """Applying a patch would take more memory or work than its limit allows."""


@dataclass(frozen=True, slots=True)
class Hunk:
    """`old` and `new` include the context. Each line keeps its ending."""

    old_start: int
    new_start: int
    old: list[bytes]
    new: list[bytes]
    removed: list[bytes]
    added: list[bytes]
    ends_in_context: bool

    def reversed(self) -> "Hunk":
        return Hunk(self.new_start, self.old_start, self.new, self.old, self.added, self.removed, self.ends_in_context)


@dataclass(frozen=True, slots=True)
class BinaryBlock:
    """`size` is that of `deflated` once inflated."""

    is_delta: bool
    size: int
    deflated: bytes


@dataclass(slots=True)
class FilePatch:
    """The change to one file. `old_path` is None for a new file, and `new_path` for a deleted one."""

    old_path: str | None = None
    new_path: str | None = None
    old_mode: int | None = None
    new_mode: int | None = None
    old_id: str = ""
    new_id: str = ""
    hunks: list[Hunk] = field(default_factory=list)
    is_copy: bool = False
    is_binary: bool = False
    forward: BinaryBlock | None = None
    backward: BinaryBlock | None = None
    may_create: bool = False
    """A plain diff from nothing does not say whether the file was empty or absent."""
    mail: int = 0
    """How many mails of a series began before it."""
    crlf_header: bool = False

    @property
    def path(self) -> str:
        return self.new_path or self.old_path or ""

    @property
    def lacks_data(self) -> bool:
        """It names a change that it does not hold: "Binary files differ", or a submodule's commit."""
        return (self.is_binary and self.forward is None) or SUBMODULE in (self.old_mode, self.new_mode)

    def reversed(self) -> "FilePatch":
        return replace(
            self,
            old_path=self.new_path,
            new_path=self.new_path if self.is_copy else self.old_path,
            old_mode=self.new_mode,
            new_mode=self.old_mode,
            old_id=self.new_id,
            new_id=self.old_id,
            hunks=[hunk.reversed() for hunk in self.hunks],
            is_copy=False,
            forward=self.backward,
            backward=self.forward,
            may_create=False,
        )


class Budget:
    """The bytes that one patch may still produce. A little text can ask for a great many, or for a long search."""

    TIMES_THE_LIMIT = 8
    BYTES_PER_LINE = 64

    def __init__(self, limit: int) -> None:
        self._left = limit * self.TIMES_THE_LIMIT

    def spend(self, size: int = 0, *, lines: int = 0) -> None:
        self._left -= size + lines * self.BYTES_PER_LINE
        if self._left < 0:
            raise PatchTooCostly("Applying it takes more memory or searching than the limit allows.")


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
        file = _from_git_header(_name_given_twice(first_line[len(b"diff --git ") : -1]), fields)
        file.hunks = self._hunks()
        if not file.hunks and self.line == b"GIT binary patch\n":
            self._take()
            file.is_binary, file.forward, file.backward = True, self._binary_block(), self._binary_block()
            if file.forward is None:
                raise PatchError("The binary data is missing.")
        elif not file.hunks and self.line.startswith(b"GIT binary patch"):
            raise PatchError(DAMAGED)
        elif not file.hunks and _NO_DATA.match(self.line):
            self._take()
            file.is_binary = True
        return file

    def _plain_file(self, old: bytes, new: bytes) -> FilePatch:
        names = [name for name in (_dated_name_in(old), _dated_name_in(new)) if name != "/dev/null"]
        if not names:
            raise PatchError("Neither side names a file.")
        if "/" not in names[-1]:
            self._has_prefixes = False
        if self._has_prefixes:
            names = [_without_prefix(name) for name in names if "/" in name]
        # Of `x` and `x.new`, the shorter is meant.
        path = names[0] if names[-1].startswith(names[0]) else names[-1]
        is_new, is_deleted = _is_absent(old), _is_absent(new)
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
            deflated += _decode_base85(self.line)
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
    stated = _without_prefix(_name_in(marked)) if marked else None
    path = _name_in(moved) if moved else name or stated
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
    return _name_given_twice(names[1].replace(b" and ", b" ", 1)) if names else None


def _consistent(file: FilePatch) -> FilePatch:
    if file.old_path is None and any(hunk.old for hunk in file.hunks):
        raise PatchError("A new file has old lines.")
    if file.new_path is None and any(hunk.new for hunk in file.hunks):
        raise PatchError("A deleted file has new lines.")
    changes_mode = file.new_mode not in (None, file.old_mode)
    if not (file.hunks or file.is_binary or changes_mode or file.old_path != file.new_path):
        raise PatchError("A file's header is followed by no change.")
    return file


def _decode_base85(line: bytes) -> bytes:
    length = _LENGTH_LETTERS.find(line[:1]) + 1
    if not length or len(line) - 2 != (length + 3) // 4 * 5:
        raise PatchError(DAMAGED)
    try:
        return base64.b85decode(line[1:-1])[:length]
    except ValueError:
        raise PatchError(DAMAGED) from None


def _name_in(text: bytes) -> str:
    """The name at the start of `text`, without its quotes or what follows a tab."""
    if quoted := _QUOTED.match(text):
        return _decoded(codecs.decode(quoted[1], "unicode_escape").encode("latin-1"))
    return _decoded(re.split(rb"[\t\r\n]", text, maxsplit=1)[0])


def _dated_name_in(text: bytes) -> str:
    """Only in a plain diff may spaces, instead of a tab, come between the name and a time."""
    return _name_in(_TIME.sub(b"", text))


def _without_prefix(name: str) -> str:
    """Drop the first folder, such as `a/`."""
    _, slash, path = re.sub("//+", "/", name).partition("/")
    if not slash or not path:
        raise PatchError(f"The name {name[:200]!r} has no prefix such as `a/`, as when made with --no-prefix.")
    return path


def _name_given_twice(text: bytes) -> str | None:
    """The path in `a/PATH b/PATH`. Either may hold spaces, so only their being equal shows where one ends."""
    if first := _QUOTED.match(text):
        path = _without_prefix(_name_in(text))
        return path if path == _without_prefix(_name_in(text[first.end() :].lstrip())) else None
    names, previous = text.partition(b"/")[2], -1
    for slash in re.finditer(b"/", names):
        length = len(names) - slash.end()
        if previous < length < slash.start() and names[: length + 1] == names[slash.end() :] + b" ":
            return _decoded(names[:length])
        previous = slash.start()
    return None


def _is_absent(text: bytes) -> bool:
    """Whether a `---` or `+++` line stands for no file: /dev/null, or the time zero that `diff -N` gives."""
    if time := _EPOCH.search(text):
        minutes = int(time[2]) * 60 + int(time[3]) - (24 * 60 if time[1].startswith(b"1969") else 0)
        if minutes == int(time[4] + b"1") * (int(time[5]) * 60 + int(time[6])):
            return True
    return _dated_name_in(text) == "/dev/null"


def refuse_unsafe(path: str) -> None:
    if fault := path_fault(path):
        reason = fault.message
    elif _GIT_FOLDER.search(_INVISIBLE.sub("", folded(path))):
        reason = "It lies in `.git`."
    elif re.match("[A-Za-z]:", path):
        reason = "On Windows it names a drive."
    else:
        return
    raise PatchError(f"The path {path[:200]!r} is unsafe. {reason}")


def _decoded(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")
