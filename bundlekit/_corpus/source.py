"""A file of a corpus."""

import os
from typing import Literal

import msgspec

Setting = Literal["data", "mixed", "tree"]
"""What a file lies among: shards alone, shards and a script or two, or a source tree."""

INSIDE = "!/"


def stamp_of(status: os.stat_result) -> int:
    return (status.st_mtime_ns * 0x9E3779B97F4A7C15 + status.st_ctime_ns) % (1 << 63)


def _state(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return -1, 0
    return status.st_size, stamp_of(status)


class Source(msgspec.Struct, frozen=True, gc=False):
    """A file of the corpus that was given as `corpus`. `name` is relative to that.

    A member of an archive is named `a.tar!/src/b.py`, and its `path` is made likewise. For a remote file, `corpus`
    and `path` are addresses without their secrets: open it with `access.opened`.

    `stamp` changes when the file does. It is made of the modification and change times, or of a remote file's ETag or
    modification time. It is 0 where that cannot be known, and then no earlier result for the file may be reused.
    """

    corpus: str
    name: str
    path: str
    size: int
    setting: Setting = "data"
    stamp: int = 0

    def has_changed(self) -> bool:
        """Whether a file on a disk is no longer the one that was listed."""
        size, stamp = _state(self.path)
        return size != self.size or self.stamp not in (0, stamp)

    def stamped(self) -> "Source":
        """With the stamp that the file has here and now, if it had none."""
        return self if self.stamp else msgspec.structs.replace(self, stamp=_state(self.path)[1])

    def member(self, name: str, size: int, setting: Setting) -> "Source":
        return Source(self.corpus, self.name + INSIDE + name, self.path + INSIDE + name, size, setting)
