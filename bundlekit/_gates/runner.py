"""Running one command: a time limit, a log of bounded size, and no process left afterwards."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bundlekit._task.grading import ResultLines

LOG_LIMIT = 16 << 20
_POLL_SECONDS = 0.02
_CHUNK = 1 << 16


class CappedLog:
    """Keeps the start and the end of the output and, from between them, the lines that give results."""

    def __init__(self, limit: int = LOG_LIMIT) -> None:
        self._part = limit // 4
        self._head, self._results, self._tail = bytearray(), ResultLines(), bytearray()
        self.dropped = 0

    def write(self, data: bytes) -> None:
        self._tail += data
        if not self._head and len(self._tail) > self._part:
            self._head += self._take_lines()
        while len(self._tail) > 2 * self._part:
            lines = self._take_lines()
            self.dropped += len(lines)
            self._results.take_from(lines)

    def content(self) -> bytes:
        gap = b"\n[bundlekit: %d bytes of output are left out here]\n" % self.dropped if self.dropped else b""
        return b"".join((self._head, gap, self._results.content(), self._tail))

    def _take_lines(self) -> bytes:
        # A line that must be cut is cut far from its end, where counts may stand.
        end = max(self._tail.rfind(each, 0, self._part) for each in b"\n\r") + 1 or self._part // 2
        lines = bytes(self._tail[:end])
        del self._tail[:end]
        return lines


def run_limited(
    command: Sequence[str],
    log: CappedLog,
    timeout: float,
    *,
    env: Mapping[str, str],
    cwd: Path,
    stop: Callable[["subprocess.Popen[bytes]"], None],
    pass_fds: Sequence[int] = (),
) -> int | None:
    """The exit status, or None if time ran out. `stop` ends whatever still runs, however this returns."""
    # In a session of its own it has no terminal to read from or to type into.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=env,
        cwd=cwd,
        pass_fds=pass_fds,
        start_new_session=True,
    ) as process:
        try:
            return _follow(process, log, time.monotonic() + timeout)
        finally:
            stop(process)


def _follow(process: "subprocess.Popen[bytes]", log: CappedLog, deadline: float) -> int | None:
    assert process.stdout
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        # A server left in the background holds the pipe open, so the end of the output cannot be waited for.
        while process.poll() is None and time.monotonic() < deadline:
            if selector.select(_POLL_SECONDS):
                if not (data := os.read(process.stdout.fileno(), _CHUNK)):
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(deadline - time.monotonic())
                log.write(data)
        status = process.poll()
        if selector.select(0):
            log.write(os.read(process.stdout.fileno(), 16 * _CHUNK))
    return status


def kill_family(process: "subprocess.Popen[bytes]") -> None:
    """Kill a process's group and, where there is a /proc, the rest of its session and all their descendants."""
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGSTOP)
    try:
        for member in _family(process.pid):
            with suppress(OSError):
                os.kill(member, signal.SIGKILL)
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def _family(leader: int) -> list[int]:
    children: dict[int, list[int]] = {}
    family: list[int] = []
    for status in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            _, parent, _, session, *_ = (status / "stat").read_bytes().rpartition(b")")[2].split()
            (family if int(session) == leader else children.setdefault(int(parent), [])).append(int(status.name))
    for member in family:
        family += children.pop(member, ())
    return family
