"""Dealing the members of a pack's archive out to its tasks."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from bundlekit._bundle.received import MAX_ROOT_DEPTH, Tally
from bundlekit._container.archive import archive_members
from bundlekit._container.member import Member, chunks_of, member_name
from bundlekit._container.parcel import Item, Parcel, Spool
from bundlekit._core.codes.envelope import TREE_FILE_UNEXPECTED
from bundlekit._core.errors import Refusal
from bundlekit._core.limits import Limits
from bundlekit._core.listing import FILE_KINDS, Listing, totals
from bundlekit._core.names import ENVELOPE, LISTING, TASKS
from bundlekit._core.progress import Progress

_IN_MEMORY = 32 << 20
_SLACK = 64 << 20
_MEMBER_COST = 512
_SIZES = re.compile(rb"^([fxlw]) ([0-9]{1,19}) ", re.MULTILINE)
_ANY_ROOT = re.compile(rf"(?:[^/]+/){{0,{MAX_ROOT_DEPTH}}}?(?={TASKS}/[^/]+/)")
_SPOOL_NUMBERS = count()


class Scattered(Exception):
    """A task's members do not lie together, or lean on another task's, so the archive must be spooled whole."""


@dataclass
class Pile:
    """A parcel that is being filled. `allowance` is None until its signed size is known."""

    parcel: Parcel
    tally: Tally
    allowance: int | None = None
    size: int = 0
    spools: list[Spool] = field(default_factory=list)


class Router:
    """Yields each task as soon as the next begins. With `spooling`, all wait on disk until the archive's end.

    What belongs to no task is in `own`. A `root` of None is taken from the first member of a task.
    """

    def __init__(
        self, path: Path, root: str | None, signed: Listing | None, limits: Limits, scratch: Path, spooling: bool
    ) -> None:
        self._path, self._root, self._signed, self._limits, self._scratch = path, root, signed, limits, scratch
        self._shared = self._new_spool() if spooling else None
        self._piles: dict[str, Pile] = {}
        self._done: set[str] = set()
        self._by_name: dict[str, Item] = {}
        allowance = None if signed is None else _with_slack(totals(signed)[1], len(signed))
        self._own = Pile(Parcel(path.name), Tally(limits), allowance)
        self.own = self._own.parcel

    def piles(self, progress: Progress | None) -> Iterator[Pile]:
        """Raises a Refusal where the archive cannot be read any further, or Scattered."""
        try:
            with closing(archive_members(self._path, self._limits, progress)) as members:
                for member in members:
                    name = self._task_of(member)
                    if name is not None and name not in self._piles:
                        if name in self._done:
                            raise Scattered
                        yield from () if self._shared else self._finished()
                        self._piles[name] = Pile(Parcel(name), Tally(self._limits), self._first_allowance(name))
                    self._add(self._own if name is None else self._piles[name], member)
            if self._shared:
                self._shared.close()
            yield from self._finished()
        finally:
            for spool in filter(
                None, [self._shared, *(s for pile in (self._own, *self._piles.values()) for s in pile.spools)]
            ):
                spool.close()

    def _task_of(self, member: Member) -> str | None:
        if self._root is None and (root := _ANY_ROOT.match(member.name)):
            self._root = root[0]
        if self._root is None or not member.name.startswith(prefix := f"{self._root}{TASKS}/"):
            return None
        name, slash, _ = member.name[len(prefix) :].partition("/")
        return name if slash or member.kind == "d" else None

    def _finished(self) -> Iterator[Pile]:
        piles, self._piles = self._piles, {}
        self._done.update(piles)
        self._by_name.clear()
        for pile in piles.values():
            for spool in pile.spools:
                spool.close()
            yield pile

    def _add(self, pile: Pile, member: Member) -> None:
        name = member.name if pile is self._own else member.name[len(f"{self._root}{TASKS}/") :]
        kind, size, content = member.kind, member.size, member.content
        self._spend(pile, member, name)
        if kind == "hard link":
            original = self._by_name.get(member_name(b"".join(chunks_of(content))))
            if original is None and not self._shared:
                raise Scattered
            item: Item = (original[0], name, *original[2:]) if original else (kind, name, 0, b"/")
            if not self._shared and pile is self._own:
                raise Scattered
        elif isinstance(content, bytes) and (kind not in FILE_KINDS or (pile.size <= _IN_MEMORY and not self._shared)):
            item = kind, name, size, content
        else:
            if not (self._shared or pile.spools):
                pile.spools.append(self._new_spool())
            item = kind, name, size, (self._shared or pile.spools[0]).add(content)
        pile.parcel.items.append(item)
        if kind != "d" and (self._shared or pile is not self._own):
            self._by_name[member.name] = item
        if name == f"{pile.parcel.name}/{LISTING}" and isinstance(content, bytes):
            self._learn_size(pile, content)

    def _spend(self, pile: Pile, member: Member, name: str) -> None:
        if member.kind == "d":
            pile.tally.count_folder()
        elif (
            not (name.endswith(ENVELOPE) and len(pile.parcel.items) < len(ENVELOPE))
            or member.size > self._limits.max_listing_size
        ):
            pile.tally.count_file(member.name.removeprefix(self._root or ""), member.size)
        pile.size += (
            member.size
            + _MEMBER_COST
            + len(name)
            + (len(member.content) if member.kind == "l" and isinstance(member.content, bytes) else 0)
        )
        if pile.allowance is not None and pile.size > pile.allowance:
            message = "The archive holds far more here than was signed, so the rest was not read."
            raise Refusal(TREE_FILE_UNEXPECTED.at(member.name.removeprefix(self._root or ""), message))

    def _first_allowance(self, name: str) -> int | None:
        """Room for a task that the pack does not list, so that it can be named and the others still judged."""
        return None if self._signed is None or f"{TASKS}/{name}" in self._signed else 64 * _SLACK

    def _learn_size(self, pile: Pile, listing: bytes) -> None:
        signed = (self._signed or {}).get(f"{TASKS}/{pile.parcel.name}")
        if signed and signed.sha256 == hashlib.sha256(listing).hexdigest():
            lines = _SIZES.findall(listing)
            if all(kind != b"w" for kind, _ in lines):
                pile.allowance = _with_slack(sum(int(size) for _, size in lines), len(lines))

    def _new_spool(self) -> Spool:
        return Spool(self._scratch / f"spool-{next(_SPOOL_NUMBERS)}")


def _with_slack(size: int, entries: int) -> int:
    return size + size // 8 + 16 * _MEMBER_COST * entries + _SLACK
