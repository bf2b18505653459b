"""Where symbolic links lead, worked out from the names alone."""

import re
from collections.abc import Iterator, Mapping

from bundlekit._core.codes.envelope import ARCHIVE_UNSAFE_PATH
from bundlekit._core.findings import Finding
from bundlekit._core.names import MAX_PATH_BYTES, character_fault, folded

_MAX_CHAIN = 64


class Escape(Exception):
    """A link leads outside the tree, or through too many others to tell."""


class LinkResolver:
    def __init__(self, targets: Mapping[str, str]) -> None:
        self._targets = targets
        self._resolved: dict[str, list[str] | None] = {}
        self._chain: list[str] = []

    def resolve(self, path: str) -> str | None:
        """The path that `path` names once every link is followed; None if the links form a loop."""
        self._chain.clear()
        parts = self._walk([], path)
        return None if parts is None else "/".join(parts)

    def _walk(self, start: list[str], path: str) -> list[str] | None:
        if path.startswith("/"):
            raise Escape
        parts = list(start)
        for name in path.split("/"):
            if name == "..":
                if not parts:
                    raise Escape
                parts.pop()
            elif name not in ("", "."):
                parts.append(name)
                if (here := "/".join(parts)) in self._targets:
                    if (followed := self._follow(here)) is None:
                        return None
                    parts = list(followed)
        return parts

    def _follow(self, link: str) -> list[str] | None:
        if link in self._chain:
            return None
        if link not in self._resolved:
            if len(self._chain) >= _MAX_CHAIN:
                raise Escape
            self._chain.append(link)
            parts = self._walk(link.split("/")[:-1], self._targets[link])
            self._chain.pop()
            # No system resolves a path this long, and a chain of links can double it at each step.
            if parts is not None and len(parts) > MAX_PATH_BYTES:
                raise Escape
            self._resolved[link] = parts
        return self._resolved[link]


def link_faults(targets: Mapping[str, str]) -> Iterator[Finding]:
    """Findings for the links, given as path and target, that a bundle may not hold."""
    exact = LinkResolver(targets)
    # On macOS and Windows `A` and `a` are one name, which can give a link another way out.
    caseless = LinkResolver({folded(path): folded(target) for path, target in targets.items()})
    for path, target in targets.items():
        if target.startswith("/") or re.match("[A-Za-z]:", target):
            yield ARCHIVE_UNSAFE_PATH.at(path, f"The link leads to an absolute path, {target}.")
        elif not target or character_fault(target) or len(target.encode()) > MAX_PATH_BYTES:
            yield ARCHIVE_UNSAFE_PATH.at(path, f"The link's target, {target[:200]!r}, is not a name that is allowed.")
        else:
            try:
                exact.resolve(path)
                caseless.resolve(folded(path))
            except Escape:
                yield ARCHIVE_UNSAFE_PATH.at(path, f"The link, to {target}, does not stay inside the bundle.")
