"""How bytes most likely came to differ from the signed ones."""

import hashlib
from codecs import BOM_UTF8
from collections.abc import Iterator

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LFS_CAUSE = "It is a Git LFS pointer, not the file itself: run `git lfs pull`"

_CRLF = "line endings (CRLF), as after a Git checkout with core.autocrlf or an editor on Windows"
_BOM = "an added byte-order mark (BOM), as after saving in Notepad"


def text_change(content: bytes, signed_sha256: str) -> str | None:
    """A sentence on the change that, once undone, gives the signed bytes back."""
    for original, change in _undoings(content):
        if original != content and hashlib.sha256(original).hexdigest() == signed_sha256:
            return f"Differs from the signed file only in {change}."
    return None


def _undoings(content: bytes) -> Iterator[tuple[bytes, str]]:
    unix = content.replace(b"\r\n", b"\n")
    yield unix, _CRLF
    yield unix.replace(b"\n", b"\r\n"), "line endings (LF where CRLF was signed), as after a commit to Git"
    yield content.removeprefix(BOM_UTF8), _BOM
    yield unix.removeprefix(BOM_UTF8), f"{_BOM}, and in {_CRLF}"
    yield BOM_UTF8 + content, "a lost byte-order mark (BOM), as after saving in an editor"
    yield content.removesuffix(b"\n"), "an added final newline, as after saving in an editor"
    yield content + b"\n", "a lost final newline: it is 1 byte short"
