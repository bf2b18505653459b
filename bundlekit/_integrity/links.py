"""Where symbolic links lead, worked out from the names alone."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bundlekit._findings.delivery_codes import ARCHIVE_UNSAFE_PATH
from bundlekit._findings.findings import Finding
from bundlekit._integrity.names import MAX_PATH_BYTES, character_fault, folded

_MAX_CHAIN = 64


class Escape(Exception):
    """A link leads outside the tree, or through too many others to tell."""


class _End(NamedTuple):
    """Where a walk ends: at `parts`, or at a link that leads into a loop. It came out of `nested` nested links."""

    parts: list[str] | None
    nested: int
    loops_at: str = ""


class LinkResolver:
    """No link may be followed through a name in `ambiguous`, since more than one target goes by it."""

    def __init__(self, targets: Mapping[str, str], ambiguous: Collection[str] = ()) -> None:
        self._targets, self._ambiguous = targets, ambiguous
        self._ends: dict[str, _End] = {}
        self._chain: list[str] = []

    def resolve(self, path: str) -> str | None:
        """The path that `path` names once every link is followed; None if the links form a loop."""
        self._chain = []
        parts = self._walk([], path).parts
        return None if parts is None else "/".join(parts)

    def require_inside(self, link: str, target: str) -> None:
        """Raises Escape unless `link` stays inside with this `target`, its own even if its name is ambiguous."""
        self._chain = [link]
        self._walk(link.split("/")[:-1], target)

    def _walk(self, start: list[str], path: str) -> _End:
        if path.startswith("/"):
            raise Escape
        parts, nested = list(start), 0
        for name in path.split("/"):
            if name == "..":
                if not parts:
                    raise Escape
                parts.pop()
            elif name not in ("", "."):
                parts.append(name)
                # No system resolves a path this long, and a chain of links can double it at each step.
                if len(parts) > MAX_PATH_BYTES:
                    raise Escape
                if (here := "/".join(parts)) in self._targets:
                    if (end := self._follow(here)).parts is None:
                        return _End(None, nested, here)
                    parts, nested = list(end.parts), max(nested, end.nested + 1)
        return _End(parts, nested)

    def _follow(self, link: str) -> _End:
        if link in self._chain:
            return _End(None, 0)
        if len(self._chain) >= _MAX_CHAIN or link in self._ambiguous:
            raise Escape
        self._chain.append(link)
        # A known end still counts with its depth, or the order in which links are asked for would decide.
        if (end := self._ends.get(link)) is None:
            end = self._ends[link] = self._walk(link.split("/")[:-1], self._targets[link])
        elif end.loops_at:
            self._follow(end.loops_at)
        if len(self._chain) + end.nested > _MAX_CHAIN:
            raise Escape
        self._chain.pop()
        return end


def _caseless(targets: Mapping[str, str]) -> LinkResolver:
    """On macOS and Windows `A` and `a` are one name, which can give a link another way out."""
    pairs = [(folded(path), folded(target)) for path, target in targets.items()]
    merged = dict(pairs)
    return LinkResolver(merged, {path for path, target in pairs if merged[path] != target})


def link_faults(targets: Mapping[str, str]) -> Iterator[Finding]:
    """Findings for the links, given as path and target, that a bundle may not hold."""
    exact, caseless = LinkResolver(targets), _caseless(targets)
    for path, target in targets.items():
        if target.startswith("/") or re.match("[A-Za-z]:", target):
            yield ARCHIVE_UNSAFE_PATH.at(path, f"The link leads to an absolute path, {target}.")
        elif not target or character_fault(target) or len(target.encode()) > MAX_PATH_BYTES:
            yield ARCHIVE_UNSAFE_PATH.at(path, f"The link's target, {target[:200]!r}, is not a name that is allowed.")
        else:
            try:
                exact.require_inside(path, target)
                caseless.require_inside(folded(path), folded(target))
            except Escape:
                hint = "Point it straight at a path in the bundle. Links named alike but for case count as a way out."
                yield ARCHIVE_UNSAFE_PATH.at(path, f"The link, to {target}, does not stay inside the bundle.", hint)
