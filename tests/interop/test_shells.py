"""Completion, by pressing Tab in real shells, and NO_COLOR on a real terminal."""

import os
import pty
import re
import select
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.interop.support import BUNDLEKIT, PROJECT, need, run

PATH = f"{BUNDLEKIT.parent}{os.pathsep}{os.environ['PATH']}"
COMPLETED = {
    "veri": "verify",
    "verify --integ": "verify --integrity-only",
    "unpack --view ag": "unpack --view agent",
    "dedup a --against b --depth mi": "dedup a --against b --depth minhash",
    "verify deli": "verify delivery.tar.zst",
    "verify a --trust ven": "verify a --trust vendor.pub",
    "dedup a --against b deli": "dedup a --against b delivery.tar.zst",
    "explain tree.file-mo": "explain tree.file-modified",
}
INTERACTIVE = {"bash": ("--norc", "--noprofile", "-i"), "zsh": ("-f", "-i")}


@pytest.fixture
def folder(tmp_path):
    for name in ("delivery.tar.zst", "vendor.pub"):
        (tmp_path / name).touch()
    return tmp_path


def set_up(shell):
    """The line that the manual gives."""
    return re.search(rf"`([^`]*{shell}_source[^`]*)`", (PROJECT / "README.md").read_text("utf-8"))[1]


@contextmanager
def on_terminal(*command, cwd, **variables):
    terminal, inner = pty.openpty()
    environment = {"PATH": PATH, "HOME": str(cwd), "TERM": "xterm", **variables}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    with subprocess.Popen(command, cwd=cwd, env=environment, start_new_session=True, **streams) as process:
        os.close(inner)
        try:
            yield terminal
        finally:
            process.kill()
            os.close(terminal)


def read_until(terminal, pattern):
    screen = ""
    while not (found := re.search(pattern, screen, re.S)):
        assert select.select([terminal], [], [], 60)[0], screen
        screen += os.read(terminal, 1 << 16).decode(errors="replace")
    return found


@pytest.mark.parametrize("shell", INTERACTIVE)
def test_tab_completes(folder, shell):
    need(shell)
    with on_terminal(shell, *INTERACTIVE[shell], cwd=folder) as terminal:
        start = "autoload -U compinit; compinit -uD; bindkey -e; " * (shell == "zsh")
        os.write(terminal, f"{start}{set_up(shell)}; PS1=$(printf 'ready%s' '>')\n".encode())
        read_until(terminal, "ready>")
        for typed, completed in COMPLETED.items():
            # Ctrl-A goes to the start of the line, so that the completed line is printed and not run.
            os.write(terminal, f"bundlekit {typed}\t end\x01echo got$((1+1)) \n".encode())
            found = read_until(terminal, r"got2 bundlekit (.*?) end.*ready>")
            assert found[1] == completed


def test_fish_completes(folder):
    need("fish")
    asks = "".join(f"; complete --do-complete 'bundlekit {typed}'" for typed in COMPLETED)
    done = run("fish", "--no-config", "-c", set_up("fish") + asks, cwd=folder, PATH=PATH, HOME=str(folder))
    offered = [line.partition("\t")[0] for line in done.stdout.splitlines()]
    assert offered == [completed.split()[-1] for completed in COMPLETED.values()]


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color_covers_reports_and_the_progress_bar(bundle, tmp_path, no_color, coloured):
    bundle.write("large", bytes(8 << 20)).sealed()
    program = (
        "from bundlekit._cli import main, output as bar; bar._PATIENCE = bar._REFRESH = 0\n"
        "for line in ('pack example -o x.tar.zst', 'verify x.tar.zst', 'explain tree', 'demo'): main.run(line.split())"
    )
    with on_terminal(sys.executable, "-c", program, cwd=tmp_path, NO_COLOR=no_color) as terminal:
        bar, rest = read_until(terminal, "(Packing.*?)PASS(.*)keeps the files").groups()
    assert [bool(re.search(r"\x1b\[(\d+;)*[349]\d[;m]", text)) for text in (bar, rest)] == [coloured] * 2
