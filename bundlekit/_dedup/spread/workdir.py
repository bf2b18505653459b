"""The work folder: each finished shard's result, and which tasks of an array have begun and ended.

Only results can lead to a pass. The marks of an array just keep a merge from scanning a task's share itself.
"""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from bundlekit._dedup.spread.model import Absent, Share
from bundlekit._util.files import Staging

FORMAT = "bundlekit-work/1"

_MAGIC = FORMAT.encode() + b"\n"
_HEAD_SIZE = len(_MAGIC) + 32
_MARK = re.compile(r"(\d{1,6})-of-([1-9]\d{0,5})\.(begun|ended)")
_NAME_SIZE = 32
_SHARES_NAMED = 10


class Results:
    """Those of one run. A file is the format's name, a checksum of its keys and its body, and the body."""

    def __init__(self, work_dir: Path, run: str) -> None:
        self.folder, self._run = work_dir / run[:_NAME_SIZE], run
        self.folder.mkdir(parents=True, exist_ok=True)
        with Staging() as trial:
            trial.create(self.folder / "trial")

    def get(self, key: str) -> memoryview | None:
        with suppress(OSError):
            content = memoryview(self._path(key).read_bytes())
            if content[:_HEAD_SIZE] == self._head(key, content[_HEAD_SIZE:]):
                return content[_HEAD_SIZE:]
        return None

    def put(self, key: str, body: bytes) -> None:
        _write(self._path(key), self._head(key, body), body)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:_NAME_SIZE]

    def _head(self, key: str, body: bytes | memoryview) -> bytes:
        return _MAGIC + blake3((self._run + key).encode()).update(body).digest()


class Array:
    """The tasks that share out one plan. `own` is this task's share, and None in a merge."""

    def __init__(self, results: Results, listing: str, own: Share | None) -> None:
        self._folder, self._own = results.folder / f"array-{listing[:_NAME_SIZE]}", own
        if own:
            _write(self._mark(own, "begun"), _MAGIC)
        self._open = self._open_shares()

    def end(self) -> None:
        if self._own:
            _write(self._mark(self._own, "ended"), _MAGIC)

    @property
    def is_open(self) -> bool:
        """Whether some other task had not ended when this run began."""
        return bool(self._open)

    def is_mine(self, place: int) -> bool:
        """Whether to work on this shard if it has no result. A merge redoes what an ended task did not leave."""
        if self._own:
            return self._own.holds(place)
        return not self._open or any(place % of not in numbers for of, numbers in self._open.items())

    def is_wanted(self, place: int) -> bool:
        """Until the others have ended, a task reads none of their results: each would read them all."""
        return not (self._own and self._open) or self._own.holds(place)

    def absence(self) -> Absent:
        if self._own:
            reason = f"This task reads only its own share of the corpus, --shard {self._own.number}/{self._own.of}."
            return Absent(reason, "When every task has ended, merge: run the same command without --shard.")
        of, numbers = min(self._open.items(), key=lambda item: len(item[1]) / item[0], default=(1, {0}))
        named = ", ".join(f"{number}/{of}" for number in sorted(numbers)[:_SHARES_NAMED])
        more = f" and {len(numbers) - _SHARES_NAMED:,} more" * (len(numbers) > _SHARES_NAMED)
        reason = f"Shards are missing, since these tasks of the array have not ended: --shard {named}{more}."
        return Absent(reason, "Run each of those and merge again, or do all that is left here with --shard 0/1.")

    def _open_shares(self) -> dict[int, set[int]]:
        """By the size of each array that was begun. Once any has ended, nothing is open."""
        ended: defaultdict[int, set[int]] = defaultdict(set)
        names = os.listdir(self._folder) if self._folder.is_dir() else []
        for mark in filter(None, map(_MARK.fullmatch, names)):
            ended[int(mark[2])].update([int(mark[1])] * (mark[3] == "ended"))
        if self._own:
            ended[self._own.of].add(self._own.number)
        shares = {of: set(range(of)) - numbers for of, numbers in ended.items()}
        return shares if all(shares.values()) else {}

    def _mark(self, share: Share, state: str) -> Path:
        return self._folder / f"{share.number}-of-{share.of}.{state}"


def _write(target: Path, *chunks: bytes) -> None:
    target.parent.mkdir(exist_ok=True)
    # Not flushed to the disk: what a crash cuts short fails its checksum, and is redone.
    with Staging(durable=False) as staging:
        staging.create(target).writelines(chunks)
        staging.commit()
