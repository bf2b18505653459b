"""The workers behind any executor, of which nothing is known but what their replies tell."""

import os
import pickle
from concurrent.futures import Executor, Future

from bundlekit._dedup.spread.worker import Job, Order, Parcel, Reply, Work, carry_out
from bundlekit._util.version import VERSION
from bundlekit._util.workers import cached_property

_MOST_THREADS = 1024


class Crew:
    """Serves one stage of one run. `width` is the number of shards that can be worked on at once."""

    def __init__(self, executor: Executor, work: Work, width: int) -> None:
        self.run, self.width = os.urandom(16).hex(), width
        self._executor, self._work = executor, work
        self._threads: set[tuple[str, int]] = set()

    @cached_property
    def parcel(self) -> Parcel:
        return Parcel(self.run, VERSION, pickle.dumps(self._work, pickle.HIGHEST_PROTOCOL))

    def submit(self, order: Order) -> Future[Reply]:
        return self._executor.submit(carry_out, order)

    def heard(self, reply: Reply) -> None:
        if len(self._threads) < _MOST_THREADS:
            self._threads.add((reply.process, reply.thread))
            self.width = max(self.width, len(self._threads))

    def supply(self, sample: Job) -> bool:
        """Hand the parcel to the workers that lack it, if they can be addressed. Otherwise an order carries it."""
        return False

    def killed_workers(self, error: BaseException) -> bool:
        """Whether the executor gave an order up because workers died under it."""
        return False

    def breakdown(self) -> str | None:
        """Why no reply will ever come. Asked whenever none has come for a while."""
        return None
