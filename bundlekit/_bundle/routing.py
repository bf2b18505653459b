"""Dealing the members of a pack's archive out to its tasks."""

import hashlib
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from math import inf
from pathlib import Path

from msgspec.structs import replace

from bundlekit._bundle.parcel import Item, Parcel, Spool
from bundlekit._bundle.received import IN_TASK
from bundlekit._findings.delivery_codes import TREE_FILE_UNEXPECTED
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.archive import archive_members
from bundlekit._integrity.listing import FILE_KINDS, Listing, totals
from bundlekit._integrity.member import Member, chunks_of, member_name
from bundlekit._integrity.names import ENVELOPE, LISTING, TASKS, WITHHELD_FOLDER
from bundlekit._integrity.tally import MEMBER_COST, SLACK, Tally, with_slack
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress

_IN_MEMORY = 32 << 20
_MOST_SKIPPED = 512 << 20
_LINES = re.compile(rb"^([fxlw]) ([0-9]{1,19}) [0-9a-f]{64} (.*)", re.MULTILINE)
_SPOOL_NUMBERS = count()


class Scattered(Exception):
    """A task's members do not lie together, or lean on another task's, so the archive must be spooled whole."""


@dataclass
class _Share(Parcel):
    """A task's members. With a `fault` it was refused, and reading it says why."""

    fault: Finding | None = None

    def members(self) -> Generator[Member, None, None]:
        if self.fault:
            raise Refusal(self.fault)
        return super().members()


@dataclass(slots=True)
class Pile:
    """A parcel that is being filled. `allowance` is what is left of its signed size, once that is known."""

    parcel: _Share
    tally: Tally
    allowance: float = inf
    withheld: tuple[str, ...] = ()
    uncounted: int = len(ENVELOPE)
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
        self._skipped = 0
        allowance = inf if signed is None else with_slack(totals(signed)[1], len(signed))
        self._own = Pile(_Share(path.name), Tally(limits), allowance)
        self.own: Parcel = self._own.parcel

    def piles(self, progress: Progress | None) -> Iterator[Pile]:
        """Raises a Refusal where the archive cannot be read any further, or Scattered."""
        try:
            with closing(archive_members(self._path, self._limits, progress)) as members:
                for member in members:
                    name = self._task_of(member)
                    if name is None:
                        self._add(self._own, member, member.name.removeprefix(self._root or ""))
                        continue
                    if name not in self._piles:
                        if name in self._done:
                            raise Scattered
                        yield from () if self._shared else self._finished()
                        self._piles[name] = self._new_pile(name)
                    self._add_to_task(self._piles[name], member)
            if self._shared:
                self._shared.close()
            yield from self._finished()
        finally:
            spools = [spool for pile in (self._own, *self._piles.values()) for spool in pile.spools]
            for spool in filter(None, [self._shared, *spools]):
                spool.close()

    def _task_of(self, member: Member) -> str | None:
        if self._root is None and (inside := IN_TASK.match(member.name)):
            self._root = inside["root"]
        if self._root is None or not member.name.startswith(prefix := f"{self._root}{TASKS}/"):
            return None
        name, slash, _ = member.name[len(prefix) :].partition("/")
        return name if slash or member.kind == "d" else None

    def _new_pile(self, name: str) -> Pile:
        unlisted = self._signed is not None and f"{TASKS}/{name}" not in self._signed
        return Pile(_Share(name), Tally(self._limits), SLACK if unlisted else inf)

    def _finished(self) -> Iterator[Pile]:
        piles, self._piles = self._piles, {}
        self._done.update(piles)
        self._by_name.clear()
        for pile in piles.values():
            for spool in pile.spools:
                spool.close()
            yield pile

    def _add_to_task(self, pile: Pile, member: Member) -> None:
        """A task past a limit is refused and passed over, so that the others are judged: unless that is slow too."""
        share, folder = pile.parcel, f"{TASKS}/{pile.parcel.name}/"
        if not share.fault:
            try:
                self._add(pile, member, member.name[len(f"{self._root}{folder}") :])
                return
            except Refusal as refusal:
                if refusal.finding.code.startswith("archive."):
                    raise
                share.fault, share.items = refusal.finding, []
        self._skipped += member.size + MEMBER_COST
        if self._skipped > _MOST_SKIPPED:
            raise Refusal(replace(share.fault, path=(folder + share.fault.path).removesuffix("/")))

    def _add(self, pile: Pile, member: Member, path: str) -> None:
        """`path` is relative to the bundle that the pile holds."""
        is_own = pile is self._own
        name = member.name if is_own else member.name[len(f"{self._root}{TASKS}/") :]
        kind, size, content = member.kind, member.size, member.content
        item: Item
        if kind == "hard link":
            original = self._by_name.get(member_name(b"".join(chunks_of(content))))
            if not self._shared and (original is None or is_own):
                raise Scattered
            item = (original[0], name, *original[2:]) if original else (kind, name, 0, b"/")
            self._spend(pile, Member(item[0], name, item[2]), path)
        else:
            self._spend(pile, member, path)
            near = kind not in FILE_KINDS or (pile.size <= _IN_MEMORY and not self._shared)
            item = kind, name, size, content if near and isinstance(content, bytes) else self._spool(pile).add(content)
        pile.parcel.items.append(item)
        if kind != "d" and (self._shared or not is_own):
            self._by_name[member.name] = item
        if path == LISTING and not is_own and kind in FILE_KINDS and isinstance(content, bytes):
            self._learn_size(pile, content)

    def _spend(self, pile: Pile, member: Member, path: str) -> None:
        cost = member.size + MEMBER_COST + len(member.name)
        cost += len(member.content) if member.kind == "l" and isinstance(member.content, bytes) else 0
        pile.size += cost
        if member.kind == "d":
            pile.tally.count_folder()
        elif path in ENVELOPE and pile.uncounted and member.size <= self._limits.max_listing_size:
            pile.uncounted -= 1
            return
        else:
            pile.tally.count_file(path, member.size)
        pile.allowance -= 0 if path.startswith(pile.withheld) else cost
        if pile.allowance < 0:
            message = "The archive holds far more here than was signed, so the rest was not read."
            raise Refusal(TREE_FILE_UNEXPECTED.at(path, message))

    def _learn_size(self, pile: Pile, listing: bytes) -> None:
        if not (signed := (self._signed or {}).get(f"{TASKS}/{pile.parcel.name}")) or pile.allowance != inf:
            return
        # Another task in its place is read only far enough to be named.
        lines = _LINES.findall(listing) if signed.sha256 == hashlib.sha256(listing).hexdigest() else []
        pile.allowance = with_slack(sum(int(size) for _, size, _ in lines), len(lines))
        # The size of a withheld part is not public.
        if parts := [path.decode(errors="replace") for kind, _, path in lines if kind == b"w"]:
            pile.withheld = tuple(f"{folder}/" for folder in (*parts, WITHHELD_FOLDER))

    def _spool(self, pile: Pile) -> Spool:
        if not (self._shared or pile.spools):
            pile.spools.append(self._new_spool())
        return self._shared or pile.spools[0]

    def _new_spool(self) -> Spool:
        return Spool(self._scratch / f"spool-{next(_SPOOL_NUMBERS)}")
