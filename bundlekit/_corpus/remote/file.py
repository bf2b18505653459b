"""A remote file that reads like a local one: in ranges, fetched ahead, each retried by itself."""

import io
import os
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from bundlekit._corpus.model import Source, Unreadable
from bundlekit._corpus.remote.client import Client
from bundlekit._corpus.remote.store import Entry, Final
from bundlekit._findings.errors import Refusal
from bundlekit._util.limits import MIB

BLOCK_SIZE = 4 * MIB
_BLOCKS_AHEAD = 3
_BLOCKS_KEPT = 8
_SMALLEST_READ = MIB // 16
_GAP_WORTH_READING = MIB // 4


class RemoteFile(io.BufferedIOBase):
    """What `expect` announces, at first the whole file, is fetched in blocks. The rest is fetched as asked for."""

    def __init__(self, source: Source, client: Client) -> None:
        self._listed = Entry("" if source.path == source.corpus else source.name, source.size, source.stamp)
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
            raise Final("Nobody waits for it any more.")
        data = self._handle.read(start, stop)
        if not min(_SMALLEST_READ, stop - start) <= len(data) <= stop - start:
            raise OSError(f"{len(data):,} bytes came where {stop - start:,} were asked for")
        return data


@contextmanager
def remote_file(source: Source, client: Client) -> Iterator[RemoteFile]:
    """A reader may take a failed read, or a changed file, for damage. Leaving the context names the true cause."""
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
