"""Version history, known by its usual names and, under any other, by its bytes."""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress

_NAMED = re.compile(r"(?:^|/)\.(?:git|hg|svn|bzr|jj)[. ]*(?=/|$)", re.IGNORECASE)
_STORE = re.compile(r"(?:^|/)objects/(?:pack|[0-9a-f]{2})/[^/]+$")
_FORMS = {
    "a git pack": rb"PACK\0\0\0[\2\3]",
    "a git bundle": rb"# v[23] git bundle\r?\n",
    "a git fast-export stream": rb"(?:feature done\n)?(?:blob|(?:reset refs/.*\n)?commit refs/.*)\nmark :\d+\n",
    "a Mercurial bundle": rb"HG(?:10(?:UN|GZ|BZ)|20\0\0\0)",
    "a Subversion dump": rb"SVN-fs-dump-format-version: \d",
}
_ANY_FORM = re.compile(b"|".join(b"(%s)" % form for form in _FORMS.values()))


def history_by_name(path: str) -> str | None:
    """The `.git`, or the like, that `path` is or lies in."""
    match = _NAMED.search(path)
    return path[: match.end()] if match else None


def repository_of(path: str, exists: Callable[[str], bool]) -> str | None:
    """The folder that `path` is the HEAD of, if it is laid out as a git repository."""
    folder, _, name = path.rpartition("/")
    if name == "HEAD" and exists(f"{folder}/objects") and (exists(f"{folder}/refs") or exists(f"{folder}/config")):
        return folder
    return None


def history_by_content(data: bytes) -> str | None:
    """The form of history that a file with these first bytes is."""
    if match := _ANY_FORM.match(data):
        return list(_FORMS)[(match.lastindex or 1) - 1]
    return "a git object" if _is_loose_object(data) else None


def store_of(path: str) -> str:
    """The repository that an object or pack lies in, so that thousands of them make one finding."""
    return _STORE.sub("", path)


def _is_loose_object(data: bytes) -> bool:
    if len(data) > 8 and data[0] & 0x8F == 8 and int.from_bytes(data[:2]) % 31 == 0:
        with suppress(zlib.error):
            return bool(re.match(rb"(?:blob|tree|commit|tag) \d+\0", zlib.decompressobj().decompress(data[:1024], 32)))
    return False
