"""Finding the files at an address. What cannot be listed is a gap, never an absence."""

from collections.abc import Iterable
from functools import partial
from urllib.parse import unquote

import msgspec

from bundlekit._corpus import formats
from bundlekit._corpus.model import CHANGED, Source, Unread, Unreadable
from bundlekit._corpus.places import parse, shown
from bundlekit._corpus.remote.client import REQUESTS, Client
from bundlekit._corpus.remote.retries import Missing
from bundlekit._corpus.remote.store import Entry
from bundlekit._findings.errors import UsageError
from bundlekit._util.workers import parallel_map

_MAX_DEPTH = 64
_INDEX_NAMES = frozenset(formats.INDEX_NAMES)
_NO_FILE = "It is no regular file, or its size is not known."
_DOWNLOAD_THE_INDEX = "Download it, and name its folder after --against."


class Found(msgspec.Struct):
    path: str
    is_folder: bool = True
    files: list[Entry] = []
    unread: list[Unread] = []

    @property
    def base(self) -> str:
        return self.path.removesuffix("/") + "/"

    def source(self, entry: Entry) -> Source:
        path = self.base + entry.name if self.is_folder else self.path
        return Source(self.path, entry.name, path, entry.size or 0, "data", entry.stamp)

    def skip(self, name: str, reason: str, remedy: str | None = None) -> None:
        name = name.rstrip("/")
        source = self.source(Entry(name)) if name else Source(self.path, self.path, self.path, 0)
        self.unread.append(Unread(source, reason, remedy))


def list_address(address: str) -> Found:
    """Raises `UsageError` if the server answers that nothing is there."""
    client, found = Client(address), Found(shown(address))
    try:
        top = client.fetch("", partial(client.store.describe, ""))
        if top.name == "/":
            _walk(client, found, client.fetch("", partial(client.store.list, "")))
        elif top.size is None:
            raise Unreadable(_NO_FILE)
        else:
            found.is_folder, found.files = False, [Entry(_file_name(found.path), top.size, top.stamp)]
    except Missing:
        remedy = "Give a prefix: patterns are not expanded." if "*" in found.path else "Check the address."
        raise UsageError(f"{found.path}: there is no such bucket, prefix or file. {remedy}") from None
    except Unreadable as error:
        found.skip("", f"It cannot be listed. {error.args[0]}", *error.args[1:])
    return found


def changed_among(address: str, sources: Iterable[Source]) -> list[Unread]:
    """The files that are no longer as they were listed."""
    store = Client(address).store
    try:
        found = list_address(address)
    except UsageError:
        found = Found("")
    now, gaps = {entry.name: entry for entry in found.files}, []
    unknown = (
        (f"It may have changed during the scan. {found.unread[0].reason}", CHANGED[1]) if found.unread else CHANGED
    )
    for source in sources:
        if not (entry := now.get(source.name)):
            gaps.append(Unread(source, *unknown))
        elif store.differ(Entry(source.name, source.size, source.stamp), entry):
            gaps.append(Unread(source, *CHANGED))
    return gaps


def _walk(client: Client, found: Found, entries: list[Entry]) -> None:
    indexes, seen = set[str](), set[str]()
    while entries:
        unknown = []
        for entry in entries:
            parts = entry.name.split("/")
            if ".git" in parts[:-1]:
                continue
            if not _INDEX_NAMES.isdisjoint(parts):
                indexes.add("/".join(parts[: next(n for n, part in enumerate(parts) if part in _INDEX_NAMES)]))
            elif entry.size is not None:
                found.files.append(entry)
            elif entry.name not in seen:
                seen.add(entry.name)
                unknown.append(entry.name)
        entries = []
        for name, answer in zip(unknown, parallel_map(partial(_ask, client), unknown, REQUESTS), strict=True):
            if isinstance(answer, Unreadable):
                found.skip(name, *answer.args)
            else:
                entries += answer
    for folder in indexes:
        found.skip(folder, "It is an index, which is not searched at an address.", _DOWNLOAD_THE_INDEX)
    found.files = sorted({entry.name: entry for entry in found.files}.values(), key=lambda entry: entry.name)
    found.unread.sort(key=lambda gap: gap.source.name)


def _ask(client: Client, name: str) -> list[Entry] | Unreadable:
    """What a folder holds, or what a file is."""
    try:
        if name.count("/") > _MAX_DEPTH:
            return Unreadable(f"It lies under more than {_MAX_DEPTH} folders, as when a link leads in a circle.")
        if name.endswith("/"):
            return client.fetch(name, partial(client.store.list, name))
        entry = client.fetch(name, partial(client.store.describe, name))
    except Unreadable as error:
        return error
    if entry.name == "/":
        return [Entry(name + "/")]
    return Unreadable(_NO_FILE) if entry.size is None else [entry]


def _file_name(path: str) -> str:
    link = parse(path.partition("::")[0] if "://" in path.partition("::")[0] else path)
    name = link.place.rpartition("/")[2]
    return unquote(name, errors="surrogateescape") if link.scheme in ("http", "https") else name
