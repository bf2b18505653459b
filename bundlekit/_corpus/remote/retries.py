"""Trying again, but not at length for each of thousands of files on a server that is gone."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

import msgspec

from bundlekit._corpus.model import CHANGED, Unreadable
from bundlekit._corpus.places import without_secrets
from bundlekit._corpus.remote.store import Busy, Final
from bundlekit._findings.errors import UsageError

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


class Missing(Unreadable):
    pass


class Outage(msgspec.Struct, frozen=True):
    """The files that have failed on one server since it last sent data. No attempt is made before `resume`."""

    files: frozenset[str] = frozenset()
    reason: str = ""
    resume: float = 0
    expiry: float = 0


OUTAGES: dict[str, Outage] = {}
"""By server. Values are replaced whole, so that there is no lock for a fork to inherit."""


def retried(call: Callable[[], T], server: str, address: str, name: str) -> T:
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
            if final := _final(error, reason):
                raise final from None
            asked = error.seconds if isinstance(error, Busy) else 0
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
    """The longer an attempt takes to fail, the rarer the next ones. It is remembered while the next file waits."""
    files, now = _outage(server).files, time.monotonic()
    files = files if len(files) >= _FILES_TO_PAUSE else files | {file}
    pause = min(PATIENCE, _PAUSE_FACTOR * cost) if len(files) >= _FILES_TO_PAUSE else 0
    OUTAGES[server] = Outage(files, reason, now + pause, now + 2 * (PATIENCE + waited))


def _final(error: Exception, reason: str) -> Unreadable | None:
    if isinstance(error, Final):
        return Unreadable(*error.args)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Missing("It was listed, and is not there.", CHANGED[1])
    if isinstance(error, PermissionError | ValueError | NotImplementedError):
        return Unreadable(f"The request was refused ({reason}).", _CHECK_ACCESS)
    return None


def _reason(error: Exception, address: str) -> str:
    return " ".join(without_secrets(str(error), address).split()).rstrip(".")[:240] or type(error).__name__
