"""Running a function in a fork of this warm process, where it can be capped, starved, stripped of rights or killed."""

import ctypes
import gc
import os
import pickle
import pkgutil
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import count
from pathlib import Path

import bundlekit

NOBODY = 65534
KILLED = "killed"
_LONGEST_WAIT = 900
_CHANGES = {"os.rename", "os.link", "os.symlink", "os.mkdir", "os.remove", "os.rmdir", "os.chmod", "os.truncate"}
_NEW_MOUNTS, _RECURSIVELY_PRIVATE = 0x20000, 0x4000 | 0x40000


@cache
def warm():
    """Import everything once. A child that has given up its rights may not be able to."""
    for module in pkgutil.walk_packages(bundlekit.__path__, "bundlekit."):
        if not any(part in module.name for part in ("__main__", "remote", "cluster", "_cli", "html")):
            import_module(module.name)
    for name in ("pyarrow.compute", "pyarrow.parquet"):
        import_module(name)


def in_child(work, *preparations):
    """What `work()` returns, or KILLED. Any other end, such as an abort or an exception, fails the test."""
    warm()
    with tempfile.TemporaryFile() as answer:
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if not child:
            _serve(work, preparations, answer)
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        # Its workers end with it, as when a machine stops. Until it is reaped, its id cannot be another's.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == -signal.SIGKILL:
            return KILLED
        answer.seek(0)
        assert status == 0, answer.read().decode() or f"The child ended with {status}."
        return pickle.load(answer)


def _serve(work, preparations, answer):
    status = 1
    try:
        os.setpgid(0, 0)
        signal.alarm(_LONGEST_WAIT)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for prepare in preparations:
            prepare()
        answer.write(pickle.dumps(work()))
        status = 0
    except BaseException:
        answer.write(traceback.format_exc().encode())
    finally:
        with suppress(OSError):
            answer.flush()
        os._exit(status)


def capped(memory=256 << 20, seconds=20):
    """At most this much more memory, and this much CPU time."""

    def prepare():
        # What earlier tests freed, or left as garbage, counts as held but could be used again. Put it out of reach.
        gc.freeze()
        malloc, block = ctypes.CDLL(None).malloc, 64 << 10
        held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        no_growth, cap = (held, held + memory), (held + memory,) * 2
        resource.setrlimit(resource.RLIMIT_DATA, no_growth)
        for _ in range(held // block):
            malloc(block)
        resource.setrlimit(resource.RLIMIT_DATA, cap)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))

    return prepare


def at_each_change(folder, action):
    """Calls `action` with 0, 1, 2 and so on, just before each change to a name in `folder`."""
    steps, inside = count(), os.fspath(folder)

    def hook(event, arguments):
        if event in _CHANGES or (event == "open" and arguments[2] & os.O_CREAT):
            # A relative name is that of `rmtree`, which works through descriptors.
            names = [os.fsdecode(each) for each in arguments[:2] if isinstance(each, str | bytes | os.PathLike)]
            names = names if event in ("os.rename", "os.link", "os.symlink") else names[:1]
            if names and (names[-1].startswith(inside) or not os.path.isabs(names[-1])):
                action(next(steps))

    return lambda: sys.addaudithook(hook)


def killed_at_change(folder, step):
    return at_each_change(folder, lambda number: number == step and os.killpg(0, signal.SIGKILL))


def killed_after(seconds):
    """The kernel sends the signal, so that it can also arrive inside C code or a system call."""

    def prepare():
        libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
        event = (ctypes.c_int * 16)(0, 0, signal.SIGKILL)
        when = (ctypes.c_long * 4)(0, 0, *divmod(max(1, int(seconds * 1e9)), 10**9))
        assert libc.timer_create(1, event, ctypes.byref(timer)) == libc.timer_settime(timer, 0, when, None) == 0

    return prepare


def unprivileged():
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        # A process that has changed its user may not look at its own /proc until it says so.
        ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)


def mount_small_disk(folder, size):
    """In a child: put a tmpfs on `folder`, which no other process sees. False where that is not allowed."""
    libc = ctypes.CDLL(None)
    return not (
        libc.unshare(_NEW_MOUNTS)
        or libc.mount(None, b"/", None, ctypes.c_ulong(_RECURSIVELY_PRIVATE), None)
        or libc.mount(b"tmpfs", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(0), b"size=%d" % size)
    )
