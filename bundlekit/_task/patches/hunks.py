"""Places the hunks of a text file where `git apply` would: at any offset, and with no fuzz."""

import io
from collections.abc import Iterator
from itertools import islice

from bundlekit._task.patches.model import Budget, Hunk, PatchError


def apply_hunks(content: bytes, hunks: list[Hunk], budget: Budget) -> bytes:
    text = _Text(content, budget)
    for number, hunk in enumerate(hunks, 1):
        start = next((start for start in _places(hunk, text.length) if text.holds(start, hunk.old)), None)
        if start is None:
            raise PatchError(f"Hunk {number}, for line {hunk.old_start:,}, does not match.{_cause(content, hunk)}")
        text.replace(start, hunk)
    return text.content()


class _Text:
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
