"""List and read a corpus at a remote address, with retries. Imported only when an address is given.

Each kind of storage implements `RemoteStore`, where a call is one attempt and may raise anything. Whatever cannot be
listed or read is reported as unread.
"""

import io
import os
import random
import time
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from blake3 import blake3

from bundlekit._corpus import formats
from bundlekit._corpus.addresses import parse, shown, without_secrets
from bundlekit._corpus.model import CHANGED, CorpusFile, Unread, Unreadable
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._util.limits import MIB
from bundlekit._util.workers import parallel_map

TIMEOUT = 20.0
"""Seconds to wait for a connection, or for the next bytes of an answer."""

T = TypeVar("T")
WAITS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
"""The most seconds before each further attempt."""
PATIENCE = 60.0
"""No attempt starts later than this after the first, and a server's failures are forgotten after twice this."""
LONGEST_WAIT = 600.0
"""The most seconds that one request waits at a server's wish, in all. They do not count against `PATIENCE`."""
# One bad file says nothing of the server.
_FILES_TO_DOUBT, _FILES_TO_PAUSE = 2, 3
_PAUSE_FACTOR = 20
_TRY_AGAIN = "Check the server and the network, and scan again. With --work-dir, finished shards are not read twice."
_CHECK_ACCESS = "Check the address and the credentials."

REQUESTS = 8
"""How many a job makes at once, where each is mostly waiting."""
_WEB, _S3 = ("http", "https"), ("s3", "s3a", "s3n")

BLOCK_SIZE = 4 * MIB
_BLOCKS_AHEAD = 3
_BLOCKS_KEPT = 8
_SMALLEST_READ = MIB // 16
_GAP_WORTH_READING = MIB // 4

_MAX_DEPTH = 64
_INDEX_NAMES = frozenset(formats.INDEX_NAMES)
_NO_FILE = "It is no regular file, or its size is not known."
_DOWNLOAD_THE_INDEX = "Download it, and name its folder after --against."


class PermanentError(Exception):
    """A failure that a retry would not fix. The arguments are the reason and, optionally, a remedy."""


class ServerBusy(Exception):
    """The server asks the client to wait for `seconds`."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


def changed() -> PermanentError:
    return PermanentError(*CHANGED)


class RemoteEntry(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A file, or a folder if its name ends with a slash. A `size` of None is still to be asked for."""

    name: str
    size: int | None = None
    stamp: int = 0


class RemoteHandle(ABC):
    """An open file, which several threads may read at once."""

    has_ranges = True
    """Whether a part can be read without all that comes before it. Known after the first read."""

    @abstractmethod
    def read(self, start: int, stop: int) -> bytes: ...

    def confirm(self) -> None:  # noqa: B027
        """Raises `changed()` unless every read was of the file as it was listed."""

    def close(self) -> None:  # noqa: B027
        pass


class RemoteStore(ABC):
    """Names are relative to the address, and the empty name is the address itself."""

    server: str
    """What is out of reach as a whole, when a file is."""

    checks_reads = True
    """Whether its handles notice that a file has changed. If not, the listing is compared again after the scan."""

    def differ(self, listed: RemoteEntry, now: RemoteEntry) -> bool:
        return listed != now

    @abstractmethod
    def describe(self, name: str) -> RemoteEntry:
        """The name in the result is "/" for a folder. Raises FileNotFoundError if nothing is there."""

    @abstractmethod
    def list(self, folder: str) -> list[RemoteEntry]:
        """What is in a folder, at any depth."""

    @abstractmethod
    def open(self, file: RemoteEntry) -> RemoteHandle: ...


def stamp_of(*marks: object) -> int:
    return int.from_bytes(blake3(ascii(marks).encode()).digest(7), "big")


class RemoteFileMissing(Unreadable):
    pass


class Outage(msgspec.Struct, frozen=True):
    """The files that have failed on one server since it last sent data. No attempt is made before `resume`."""

    files: frozenset[str] = frozenset()
    reason: str = ""
    resume: float = 0
    expiry: float = 0


OUTAGES: dict[str, Outage] = {}
"""By server. Values are replaced whole, so that there is no lock for a fork to inherit."""


def _retried(call: Callable[[], T], server: str, address: str, name: str) -> T:
    """Raises `Unreadable`, whose words hold none of the secrets of `address`."""
    deadline, waits, waited = time.monotonic() + PATIENCE, iter(WAITS), 0.0
    if (outage := _outage(server)).resume > time.monotonic():
        raise Unreadable(f"It was not tried, as the server has stopped answering ({outage.reason}).", _TRY_AGAIN)
    while True:
        started = time.monotonic()
        try:
            return call()
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            reason = _reason(error, address)
            if permanent := _permanent_error(error, reason):
                raise permanent from None
            asked = error.seconds if isinstance(error, ServerBusy) else 0
        wait = asked or next(waits, PATIENCE)
        is_late = waited + asked > LONGEST_WAIT if asked else time.monotonic() + wait >= deadline
        if is_late or len(_outage(server).files) >= _FILES_TO_DOUBT:
            _note_failure(server, f"{hash(address)}/{name}", reason, time.monotonic() - started, waited)
            raise Unreadable(f"The server keeps failing ({reason}).", _TRY_AGAIN)
        time.sleep(asked or wait * random.SystemRandom().uniform(0.5, 1))
        waited, deadline = waited + asked, deadline + asked


def _outage(server: str) -> Outage:
    outage = OUTAGES.get(server)
    return outage if outage and outage.expiry > time.monotonic() else Outage()


def _note_failure(server: str, file: str, reason: str, cost: float, waited: float) -> None:
    """Record a failed file. After a few, requests to the server pause, for longer the slower it fails."""
    files, now = _outage(server).files, time.monotonic()
    files = files if len(files) >= _FILES_TO_PAUSE else files | {file}
    pause = min(PATIENCE, _PAUSE_FACTOR * cost) if len(files) >= _FILES_TO_PAUSE else 0
    OUTAGES[server] = Outage(files, reason, now + pause, now + 2 * (PATIENCE + waited))


def _permanent_error(error: Exception, reason: str) -> Unreadable | None:
    if isinstance(error, PermanentError):
        return Unreadable(*error.args)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return RemoteFileMissing("It was listed, and is not there.", CHANGED[1])
    if isinstance(error, PermissionError | ValueError | NotImplementedError):
        return Unreadable(f"The request was refused ({reason}).", _CHECK_ACCESS)
    return None


def _reason(error: Exception, address: str) -> str:
    return " ".join(without_secrets(str(error), address).split()).rstrip(".")[:240] or type(error).__name__


class RetryingClient:
    def __init__(self, address: str) -> None:
        self._address, self.store = address, _store(address)

    def call(self, name: str, request: Callable[[], T]) -> T:
        """Raises `Unreadable` if it keeps failing. `name` is the file or folder that it is about."""
        return _retried(request, self.store.server, self._address, name)

    def fetch(self, name: str, request: Callable[[], T]) -> T:
        """A `call` whose success shows that the server is well. One that only opens a file does not."""
        answer = self.call(name, request)
        OUTAGES.pop(self.store.server, None)
        return answer


def run_in_subprocess(address: str, work: Callable[[], T]) -> T:
    """Do `work` in a process of its own, where that is possible, so that this one may still fork its workers.

    Cloud clients start threads that a child does not inherit, and would wait for.
    """
    if parse(address).scheme in _WEB:
        return work()
    _store(address)  # Imported once, for every child.
    [(result, outages)] = parallel_map(partial(_with_outages, work), [None], 2, processes=True, fork_first=True)
    OUTAGES.clear()
    OUTAGES.update(outages)
    return result


def _with_outages(work: Callable[[], T], _: None) -> tuple[T, dict[str, Outage]]:
    return work(), dict(OUTAGES)


def _store(address: str) -> RemoteStore:
    scheme = parse(address).scheme
    if scheme in _S3:
        from bundlekit._corpus.remote_s3 import S3Store

        return S3Store(address)
    if scheme in _WEB:
        from bundlekit._corpus.remote_http import WebStore

        return WebStore(address)
    from bundlekit._corpus.remote_fsspec import FsspecStore

    return FsspecStore(address)


class RemoteFile(io.BufferedIOBase):
    """What `expect` announces, at first the whole file, is fetched in blocks. The rest is fetched as asked for."""

    def __init__(self, source: CorpusFile, client: RetryingClient) -> None:
        self._listed = RemoteEntry("" if source.path == source.corpus else source.name, source.size, source.stamp)
        self._client, self._size, self._position = client, source.size, 0
        self._blocks: OrderedDict[range, Future[bytes]] = OrderedDict()
        self._current, self._data = range(0), b""
        self._pool = ThreadPoolExecutor(_BLOCKS_AHEAD, "bundlekit")
        self._fault: Unreadable | None = None
        self._handle = client.call(self._listed.name, partial(client.store.open, self._listed))
        self.expect([range(source.size)])

    @property
    def has_ranges(self) -> bool:
        return self._handle.has_ranges

    def expect(self, spans: Iterable[range]) -> None:
        joined: list[range] = []
        for span in sorted(filter(None, spans), key=lambda span: span.start):
            near = joined.pop() if joined and span.start <= joined[-1].stop + _GAP_WORTH_READING else span
            joined.append(range(max(0, near.start), min(self._size, max(near.stop, span.stop))))
        self._plan = [span[at : at + BLOCK_SIZE] for span in joined for at in range(0, len(span), BLOCK_SIZE)]

    def read(self, size: int | None = -1, /) -> bytes:
        return self._take(size, None)

    def readline(self, size: int | None = -1, /) -> bytes:
        return self._take(size, b"\n")

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("A position lies before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def confirm(self) -> None:
        """Raises unless all that was read came whole from the file as it was listed."""
        if self._fault:
            raise self._fault
        self._client.call(self._listed.name, self._handle.confirm)

    def release(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._blocks.clear()
        self._current, self._data = range(0), b""
        self.close()
        self._handle.close()

    def _take(self, size: int | None, until: bytes | None) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._size, self._position + size)
        pieces = []
        while self._position < stop:
            if self._position not in self._current:
                self._turn_to(range(self._position, stop))
            start, end = self._position - self._current.start, min(stop, self._current.stop) - self._current.start
            if until and (found := self._data.find(until, start, end)) >= 0:
                end, stop = found + 1, 0
            pieces.append(self._data[start:end])
            self._position += end - start
        return b"".join(pieces)

    def _turn_to(self, wanted: range) -> None:
        if self._fault:
            raise self._fault
        place = bisect_right(self._plan, wanted.start, key=lambda block: block.start) - 1
        is_planned = place >= 0 and wanted.start in self._plan[place]
        length = min(BLOCK_SIZE, max(_SMALLEST_READ, len(wanted)))
        block = self._fetched(wanted.start) or (
            self._plan[place] if is_planned else range(wanted.start, min(self._size, wanted.start + length))
        )
        # The first block only tells the format. Columns that are read side by side would evict what was fetched ahead.
        goes_on = is_planned and wanted.start > 0 and (place == 0 or self._fetched(self._plan[place - 1].stop - 1))
        for ahead in self._plan[place + 1 : place + 1 + _BLOCKS_AHEAD] if goes_on else ():
            if not self._fetched(ahead.start):
                self._blocks[ahead] = self._pool.submit(self._fetch, ahead)
        try:
            pending = self._blocks.pop(block, None) or _done(self._fetch(block))
            self._current, self._data, self._blocks[block] = block, pending.result(), pending
        except Unreadable as error:
            self._fault = error
            raise
        while len(self._blocks) > _BLOCKS_KEPT:
            self._blocks.popitem(last=False)[1].cancel()

    def _fetched(self, position: int) -> range | None:
        return next((block for block in self._blocks if position in block), None)

    def _fetch(self, block: range) -> bytes:
        """An answer that ends early is kept, and the rest is asked for."""
        pieces, start = [], block.start
        while start < block.stop:
            pieces.append(self._client.fetch(self._listed.name, partial(self._some, start, block.stop)))
            start += len(pieces[-1])
        return b"".join(pieces)

    def _some(self, start: int, stop: int) -> bytes:
        if self.closed:
            raise PermanentError("Nobody waits for it any more.")
        data = self._handle.read(start, stop)
        if not min(_SMALLEST_READ, stop - start) <= len(data) <= stop - start:
            raise OSError(f"{len(data):,} bytes came where {stop - start:,} were asked for")
        return data


@contextmanager
def remote_file(source: CorpusFile, client: RetryingClient) -> Iterator[RemoteFile]:
    """Open a remote file. On exit, raise the true cause if a reader mistook a failed read or a change for damage."""
    file = RemoteFile(source, client)
    try:
        yield file
    except (Unreadable, Refusal, OSError):
        file.confirm()
        raise
    else:
        file.confirm()
    finally:
        file.release()


def _done(data: bytes) -> Future[bytes]:
    future = Future[bytes]()
    future.set_result(data)
    return future


class RemoteListing(msgspec.Struct):
    path: str
    is_folder: bool = True
    files: list[RemoteEntry] = []
    unread: list[Unread] = []

    @property
    def base(self) -> str:
        return self.path.removesuffix("/") + "/"

    def source(self, entry: RemoteEntry) -> CorpusFile:
        path = self.base + entry.name if self.is_folder else self.path
        return CorpusFile(self.path, entry.name, path, entry.size or 0, "data", entry.stamp)

    def skip(self, name: str, reason: str, remedy: str | None = None) -> None:
        name = name.rstrip("/")
        source = self.source(RemoteEntry(name)) if name else CorpusFile(self.path, self.path, self.path, 0)
        self.unread.append(Unread(source, reason, remedy))


def list_address(address: str) -> RemoteListing:
    """Raises `UsageError` if the server answers that nothing is there."""
    client, found = RetryingClient(address), RemoteListing(shown(address))
    try:
        top = client.fetch("", partial(client.store.describe, ""))
        if top.name == "/":
            _walk(client, found, client.fetch("", partial(client.store.list, "")))
        elif top.size is None:
            raise Unreadable(_NO_FILE)
        else:
            found.is_folder, found.files = False, [RemoteEntry(_file_name(found.path), top.size, top.stamp)]
    except RemoteFileMissing:
        remedy = "Give a prefix: patterns are not expanded." if "*" in found.path else "Check the address."
        raise UsageError(f"{found.path}: there is no such bucket, prefix or file. {remedy}") from None
    except Unreadable as error:
        found.skip("", f"It cannot be listed. {error.args[0]}", *error.args[1:])
    return found


def changed_among(address: str, sources: Iterable[CorpusFile]) -> list[Unread]:
    """The files that are no longer as they were listed."""
    store = RetryingClient(address).store
    try:
        found = list_address(address)
    except UsageError:
        found = RemoteListing("")
    now, gaps = {entry.name: entry for entry in found.files}, []
    unknown = (
        (f"It may have changed during the scan. {found.unread[0].reason}", CHANGED[1]) if found.unread else CHANGED
    )
    for source in sources:
        if not (entry := now.get(source.name)):
            gaps.append(Unread(source, *unknown))
        elif store.differ(RemoteEntry(source.name, source.size, source.stamp), entry):
            gaps.append(Unread(source, *CHANGED))
    return gaps


def _walk(client: RetryingClient, found: RemoteListing, entries: list[RemoteEntry]) -> None:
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


def _ask(client: RetryingClient, name: str) -> list[RemoteEntry] | Unreadable:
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
        return [RemoteEntry(name + "/")]
    return Unreadable(_NO_FILE) if entry.size is None else [entry]


def _file_name(path: str) -> str:
    link = parse(path.partition("::")[0] if "://" in path.partition("::")[0] else path)
    name = link.place.rpartition("/")[2]
    return unquote(name, errors="surrogateescape") if link.scheme in ("http", "https") else name
