"""What every kind of remote storage offers. A call is one attempt, and may raise anything: see `retries`."""

from abc import ABC, abstractmethod

import msgspec
from blake3 import blake3

from bundlekit._corpus.model import CHANGED

TIMEOUT = 20.0
"""Seconds to wait for a connection, or for the next bytes of an answer."""


class Final(Exception):
    """A failure that another attempt would not mend. The arguments are the reason and, perhaps, a remedy."""


class Busy(Exception):
    """The server asks to be left alone for some `seconds`."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


def changed() -> Final:
    return Final(*CHANGED)


class Entry(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A file, or a folder if its name ends with a slash. A `size` of None is still to be asked for."""

    name: str
    size: int | None = None
    stamp: int = 0


class Handle(ABC):
    """An open file, which several threads may read at once."""

    has_ranges = True
    """Whether a part can be read without all that comes before it. Known after the first read."""

    @abstractmethod
    def read(self, start: int, stop: int) -> bytes: ...

    def confirm(self) -> None:  # noqa: B027
        """Raises `changed()` unless every read was of the file as it was listed."""

    def close(self) -> None:  # noqa: B027
        pass


class Store(ABC):
    """Names are relative to the address, and the empty name is the address itself."""

    server: str
    """What is out of reach as a whole, when a file is."""

    checks_reads = True
    """Whether its handles notice that a file has changed. If not, the listing is compared again after the scan."""

    def differ(self, listed: Entry, now: Entry) -> bool:
        return listed != now

    @abstractmethod
    def describe(self, name: str) -> Entry:
        """The name in the result is "/" for a folder. Raises FileNotFoundError if nothing is there."""

    @abstractmethod
    def list(self, folder: str) -> list[Entry]:
        """What is in a folder, at any depth."""

    @abstractmethod
    def open(self, file: Entry) -> Handle: ...


def stamp_of(*marks: object) -> int:
    return int.from_bytes(blake3(ascii(marks).encode()).digest(7), "big")
