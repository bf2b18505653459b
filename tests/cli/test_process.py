"""What only a real process shows: signals, limits, pipes, terminals and imports."""

import os
import pty
import random
import re
import signal
from contextlib import suppress

import pytest

from tests.support import tree_of

WRITERS = ["sign example", "pack example -o x.tar.zst", "pack example -o x.zip", "unpack good.zip new/dest"]


@pytest.fixture
def workplace(bundle, key, tmp_path, monkeypatch):
    """A changed bundle, a good archive, and earlier outputs that must come to no harm."""
    monkeypatch.setenv("BUNDLEKIT_KEY", str(key.private))
    monkeypatch.setenv("BUNDLEKIT_TRUST", str(key.public))
    bundle.write("noise", random.Random(0).randbytes(50_000)).pack(tmp_path / "good.zip")
    bundle.write("later", "x")
    for name in ("x.tar.zst", "x.tar.zst.sha256"):
        (tmp_path / name).write_text("earlier")
    return tree_of(tmp_path)


@pytest.mark.parametrize("line", WRITERS)
def test_a_full_disk_leaves_everything_as_it_was(start, workplace, tmp_path, line):
    process = start(*line.split(), prelude="import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (600, 600))")
    errors = process.communicate()[1].decode()
    assert process.returncode == 4
    assert re.fullmatch(r"Error: \S*(PROVENANCE.\w+|x.tar.zst|x.zip|dest): File too large\. Raise .*\n", errors)
    assert tree_of(tmp_path) == workplace


@pytest.mark.parametrize(
    ("line", "call", "number"),
    [
        (WRITERS[0], "fsync", signal.SIGINT),
        (WRITERS[1], "fsync", signal.SIGTERM),
        (WRITERS[3], "symlink", signal.SIGINT),
        (WRITERS[3], "symlink", signal.SIGTERM),
        (WRITERS[3], "symlink", signal.SIGHUP),
    ],
)
def test_a_signal_just_before_the_end_leaves_everything_as_it_was(start, workplace, tmp_path, line, call, number):
    prelude = f"""import os, signal
signal.signal(signal.SIGINT, signal.default_int_handler), signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.{call} = lambda *_: signal.raise_signal({int(number)})"""
    process = start(*line.split(), prelude=prelude)
    assert b"Traceback" not in process.communicate()[1]
    assert (process.returncode, tree_of(tmp_path)) == (128 + number, workplace)


def test_a_failed_rename_puts_the_earlier_files_back(cli, workplace, tmp_path, monkeypatch):
    failed = []

    def replace(source, target, real=os.replace):
        if os.path.basename(target) == "PROVENANCE.files" and not failed:
            failed.append(target)
            raise PermissionError(1, "Operation not permitted")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    assert (cli(*WRITERS[1].split())[0], tree_of(tmp_path)) == (4, workplace)


@pytest.mark.parametrize(("line", "code"), [("verify good.zip", 0), ("verify example -q", 1), ("verify absent", 2)])
def test_a_closed_pipe_does_not_change_the_exit_code(start, workplace, line, code):
    reader, writer = os.pipe()
    os.close(reader)
    assert start(*line.split(), stdout=writer, stderr=writer).wait() == code
    os.close(writer)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_report_that_could_not_be_saved_is_no_pass(start, workplace, tmp_path, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with open(tmp_path / "report", "wb") as file:
        limit = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100, 100))"
        process = start("verify", "good.zip", "--json", stdout=file, prelude=limit)
    assert (process.communicate()[1].count(b"\n"), process.returncode) == (1, 4)


def test_a_console_that_lacks_a_character(start, bundle, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    process = start("verify", bundle.sealed().write("é日", "x"))
    assert b"\xe9\\u65e5" in process.communicate()[0] and process.returncode == 1


@pytest.mark.parametrize("line", ["--help", "verify good.zip --integrity-only"])
def test_heavy_libraries_stay_unloaded(start, workplace, line):
    process = start(
        *line.split(),
        prelude="import atexit, os, sys; atexit.register(lambda: os.write(2, ' '.join(sys.modules).encode()))",
    )
    modules = set(process.communicate()[1].decode().split())
    assert process.returncode == 0 and "click" in modules
    assert not modules & {"pyarrow", "datasketch", "numpy", "rich"}


def on_terminal(start, line, answers=(), prelude=""):
    """The exit code, the output and what the terminal showed."""
    terminal, inner = pty.openpty()
    process = start(*line.split(), stdin=inner, stderr=inner, start_new_session=True, prelude=prelude)
    os.close(inner)
    screen, answers = b"", list(answers)
    with suppress(OSError), open(terminal, "r+b", 0) as file:
        while chunk := file.read(4096):
            screen += chunk
            if answers and screen.endswith(b": "):
                file.write(answers.pop(0) + b"\n")
    output = process.communicate()[0]
    return process.returncode, output, screen.decode()


def test_the_passphrase_is_asked_for_and_not_shown(start, bundle):
    for line, times in (("keygen k --json", 2), ("sign example --key k --json", 1)):
        code, output, screen = on_terminal(start, line, [b"sesame"] * times)
        assert (code, output[:1]) == (0, b"{")
        assert "Passphrase" in screen and "sesame" not in screen


def test_long_work_shows_a_rate_and_the_time_left(start, bundle, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    bundle.write("large", bytes(8 << 20)).sealed()
    eager = "from bundlekit._cli import output as bar; bar._PATIENCE = bar._REFRESH = 0"
    code, output, screen = on_terminal(start, "pack example -o x.tar.zst --json", prelude=eager)
    assert (code, output[:1]) == (0, b"{")
    assert re.search(r"Packing.*\d [kMG]B/s.*\d:\d\d:\d\d", screen)
