"""The paths in a patch's headers: how they are spelt, and which are safe to write."""

import codecs
import re

from bundlekit._integrity.names import folded, path_fault
from bundlekit._task.patches.model import PatchError

_QUOTED = re.compile(rb'"((?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+)"')
_TIME = re.compile(
    rb"(?:\t|(?<! ) ++)(?:\d\d)?\d\d-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d{1,9})?)?(?: [-+]\d\d:?\d\d)?\r?$"
)
_EPOCH = re.compile(rb"\t(1969-12-31|1970-01-01) (\d\d):(\d\d):00(?:\.0+)? ([-+])(\d\d):?(\d\d)\r?$")
# Windows drops trailing dots and spaces and has short names and streams; macOS ignores some invisible characters.
_GIT_FOLDER = re.compile(r"(?:^|/)(?:\.git|git~1)[. ]*+(?:[/:]|$)")
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def name_in(text: bytes) -> str:
    """The name at the start of `text`, without its quotes or what follows a tab."""
    if quoted := _QUOTED.match(text):
        return _decoded(codecs.decode(quoted[1], "unicode_escape").encode("latin-1"))
    return _decoded(re.split(rb"[\t\r\n]", text, maxsplit=1)[0])


def dated_name_in(text: bytes) -> str:
    """Only in a plain diff may spaces, instead of a tab, come between the name and a time."""
    return name_in(_TIME.sub(b"", text))


def without_prefix(name: str) -> str:
    """Drop the first folder, such as `a/`."""
    _, slash, path = re.sub("//+", "/", name).partition("/")
    if not slash or not path:
        raise PatchError(f"The name {name[:200]!r} has no prefix such as `a/`, as when made with --no-prefix.")
    return path


def name_given_twice(text: bytes) -> str | None:
    """The path in `a/PATH b/PATH`. Either may hold spaces, so only their being equal shows where one ends."""
    if first := _QUOTED.match(text):
        path = without_prefix(name_in(text))
        return path if path == without_prefix(name_in(text[first.end() :].lstrip())) else None
    names, previous = text.partition(b"/")[2], -1
    for slash in re.finditer(b"/", names):
        length = len(names) - slash.end()
        if previous < length < slash.start() and names[: length + 1] == names[slash.end() :] + b" ":
            return _decoded(names[:length])
        previous = slash.start()
    return None


def is_absent(text: bytes) -> bool:
    """Whether a `---` or `+++` line stands for no file: /dev/null, or the time zero that `diff -N` gives."""
    if time := _EPOCH.search(text):
        minutes = int(time[2]) * 60 + int(time[3]) - (24 * 60 if time[1].startswith(b"1969") else 0)
        if minutes == int(time[4] + b"1") * (int(time[5]) * 60 + int(time[6])):
            return True
    return dated_name_in(text) == "/dev/null"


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
