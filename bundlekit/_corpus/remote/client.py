"""The storage behind an address, with every call retried."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from bundlekit._corpus.places import parse
from bundlekit._corpus.remote.retries import OUTAGES, Outage, retried
from bundlekit._corpus.remote.store import Store
from bundlekit._util.workers import parallel_map

T = TypeVar("T")

REQUESTS = 8
"""How many a job makes at once, where each is mostly waiting."""

_WEB, _S3 = ("http", "https"), ("s3", "s3a", "s3n")


class Client:
    def __init__(self, address: str) -> None:
        self._address, self.store = address, _store(address)

    def call(self, name: str, request: Callable[[], T]) -> T:
        """Raises `Unreadable` if it keeps failing. `name` is the file or folder that it is about."""
        return retried(request, self.store.server, self._address, name)

    def fetch(self, name: str, request: Callable[[], T]) -> T:
        """A `call` whose success shows that the server is well. One that only opens a file does not."""
        answer = self.call(name, request)
        OUTAGES.pop(self.store.server, None)
        return answer


def aside(address: str, work: Callable[[], T]) -> T:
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


def _store(address: str) -> Store:
    scheme = parse(address).scheme
    if scheme in _S3:
        from bundlekit._corpus.remote.s3 import S3Store

        return S3Store(address)
    if scheme in _WEB:
        from bundlekit._corpus.remote.web import WebStore

        return WebStore(address)
    from bundlekit._corpus.remote.others import OtherStore

    return OtherStore(address)
