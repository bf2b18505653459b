"""The container engine, through the `docker` or `podman` command, and clearing what dead runs left in it."""

import hashlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, Any

import msgspec

from bundlekit._gates.processes import kill_process_tree, run_limited
from bundlekit._gates.runner import CannotRun, last_lines

PREFIX = "bundlekit-"
BUILD_LABEL = "bundlekit.build"
PROXY_VARIABLES = [form(f"{name}_proxy") for name in ("http", "https", "ftp", "no", "all") for form in (str, str.upper)]

RACE = rb"(?:reading|locating) (?:image|data blob|item named) .{0,300} (?:not known|does not exist)|layer not known"
"""What Podman says when another process removes an image while it looks through them all."""

_BUSY = re.compile(RACE + rb"|prune operation is already running")
_ANSWER_SECONDS = 30
_CALL_SECONDS = 1800
_LARGEST_ANSWER = 256 << 20
_NAME = re.compile(rf"(?:localhost/)?{PREFIX}([0-9a-f]{{8}})-(\d{{1,9}})-[0-9a-f]{{8}}\b")
_REMEDY = "Check the engine, and its free disk space, and try again."


@dataclass(frozen=True)
class Engine:
    program: str
    _version: "Future[str]"

    @property
    def version(self) -> str:
        """The server's name and version, such as "Podman 4.3.1"."""
        return self._version.result()

    @property
    def is_docker_on_podman(self) -> bool:
        """Podman's server takes some of docker's options for a build in another way, or not at all."""
        return not self.is_podman_client and self.version.startswith("Podman")

    @property
    def is_podman_client(self) -> bool:
        return os.path.basename(self.program) == "podman"

    def stream(
        self,
        arguments: Sequence[str],
        write: Callable[[bytes], object],
        timeout: float = _CALL_SECONDS,
        *,
        stdin: IO[bytes] | int = subprocess.DEVNULL,
        stderr: IO[bytes] | int = subprocess.STDOUT,
        proxies: bool = False,
    ) -> int | None:
        """As `run_limited`. podman hands its own proxy settings, which may hold a password, to a container."""
        env = {name: value for name, value in os.environ.items() if proxies or name not in PROXY_VARIABLES}

        def stop(process: "subprocess.Popen[bytes]") -> None:
            if process.poll() is None:
                process.terminate()  # A local podman then removes its build's container.
                with suppress(subprocess.TimeoutExpired):
                    process.wait(2)
                kill_process_tree(process.pid)

        with ExitStack() as cleanup:
            if arguments[0] == "cp" and self.is_podman_client and _state_is_outside_tmpdir():
                # podman leaves a copy of what it uploads, such as the hidden tests, in its temporary folder.
                env["TMPDIR"] = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=PREFIX))
            command = [self.program, *arguments]
            return run_limited(command, write, timeout, env=env, stop=stop, stdin=stdin, stderr=stderr)

    def pipe(
        self, arguments: Sequence[str], write: Callable[[bytes], object], stdin: IO[bytes] | int = subprocess.DEVNULL
    ) -> None:
        """Raises CannotRun if the command fails."""
        with tempfile.TemporaryFile() as errors:
            if self.stream(arguments, write, stdin=stdin, stderr=errors) != 0:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - 4096))
                said = last_lines(errors.read()) or "it gave no answer"
                raise CannotRun(f"`{os.path.basename(self.program)} {arguments[0]}` failed: {said}", _REMEDY)

    def call(self, *arguments: str, stdin: IO[bytes] | int = subprocess.DEVNULL) -> bytes:
        """What the command prints. Raises CannotRun if it fails."""
        answer = bytearray()

        def write(data: bytes) -> None:
            answer.extend(data)
            if len(answer) > _LARGEST_ANSWER:
                raise CannotRun(f"A container gave more than {_LARGEST_ANSWER >> 20} MiB where little was asked for.")

        self.pipe(arguments, write, stdin)
        return bytes(answer)

    def inspect(self, image: str) -> dict[str, Any] | None:
        """None if the engine does not have it. Podman may say so wrongly while another image is being removed."""
        for attempt in range(4):
            time.sleep(attempt / 10)
            with suppress(CannotRun, msgspec.DecodeError, IndexError):
                return msgspec.json.decode(self.call("image", "inspect", image), type=list[dict[str, Any]])[0]
        return None

    def removal(self, container: str) -> list[str]:
        return [self.program, "rm", "--force", "--volumes", *(["--time=0"] * self.is_podman_client), container]

    def remove_container(self, name: str) -> None:
        _quietly(self.removal(name))

    def remove_image(self, tag: str) -> None:
        """Remove the image and its build's steps, which `rmi` can leave behind."""
        _quietly([self.program, "rmi", tag])
        name = tag.removeprefix("localhost/")
        _quietly([self.program, "image", "prune", "--force", "--filter", f"label={BUILD_LABEL}={name}"])

    def clear_dead_runs(self) -> None:
        """A name says which process of which machine made it, so a live run's, or another machine's, is kept."""
        for name in _of_dead_runs(_quietly([self.program, "ps", "--all", "--format", "{{.Names}}"])):
            self.remove_container(name)
        names = _quietly([self.program, "images", "--format", "{{.Repository}}"])
        if steps := _quietly([self.program, "images", "--quiet", "--filter", f"label={BUILD_LABEL}"]).split():
            labels = f'{{{{index .Config.Labels "{BUILD_LABEL}"}}}}'
            # A live run may remove one of them meanwhile. The others are still printed.
            names += _quietly([self.program, "image", "inspect", "--format", labels, *steps], even_if_failed=True)
        for name in _of_dead_runs(names):
            self.remove_image(name)


def find_engine() -> Engine | None:
    """The first command that reaches an engine. One whose variable is set is tried first."""
    prefers_podman = "CONTAINER_HOST" in os.environ and "DOCKER_HOST" not in os.environ
    for program in filter(None, map(shutil.which, ("podman", "docker") if prefers_podman else ("docker", "podman"))):
        if _quietly([program, "ps", "--last=1"], _ANSWER_SECONDS):
            # Podman takes half a second to tell, which the work need not wait for.
            pool = ThreadPoolExecutor(1, "bundlekit")
            engine = Engine(program, pool.submit(_version_of, program))
            pool.shutdown(wait=False)
            return engine
    return None


def _version_of(program: str) -> str:
    with suppress(msgspec.DecodeError, LookupError, TypeError, AttributeError):
        said = msgspec.json.decode(_quietly([program, "version", "--format", "{{json .}}"], _ANSWER_SECONDS))
        server = said.get("Server") or said["Client"]
        is_podman = "Podman" in str(server) or os.path.basename(program) == "podman"
        return f"{'Podman' if is_podman else 'Docker'} {server['Version']}"
    return os.path.basename(program)


def _state_is_outside_tmpdir() -> bool:
    """A local, rootless podman that has no runtime folder makes one under TMPDIR."""
    return bool({"CONTAINER_HOST", "XDG_RUNTIME_DIR"} & os.environ.keys()) or os.getuid() == 0


def new_name() -> str:
    """For a container, a tag or a build."""
    return f"{PREFIX}{_machine()}-{os.getpid()}-{os.urandom(4).hex()}"


def _machine() -> str:
    """Differs wherever process ids mean something else."""
    namespace = os.readlink(path) if os.path.exists(path := "/proc/self/ns/pid") else ""
    return hashlib.sha256(f"{socket.gethostname()} {namespace}".encode()).hexdigest()[:8]


def _of_dead_runs(listing: str) -> set[str]:
    found = (_NAME.fullmatch(name) for name in listing.split())
    return {each[0] for each in found if each and each[1] == _machine() and not _is_alive(int(each[2]))}


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _quietly(command: Sequence[str], timeout: float = 120, *, even_if_failed: bool = False) -> str:
    """What it prints if it succeeds. It is not interrupted, so it can clean up after Ctrl-C."""
    with suppress(OSError, subprocess.SubprocessError):
        for attempt in range(8):
            time.sleep(attempt / 10)
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, start_new_session=True
            )
            if not _BUSY.search(done.stderr):
                return "" if done.returncode and not even_if_failed else done.stdout.decode(errors="replace")
    return ""
