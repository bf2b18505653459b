import os
import subprocess
import sys

import pytest

from bundlekit._cli.main import run


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "isatty", lambda descriptor: False)
    return lambda *arguments: (run([os.fspath(each) for each in arguments]), *capsys.readouterr())


@pytest.fixture
def start(tmp_path):
    """Starts a command line as a process of its own, which first runs the Python in `prelude`."""

    def popen(*arguments, prelude="", **options):
        program = f"{prelude}\nfrom bundlekit._cli.main import main\nmain()"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", program, *arguments], cwd=tmp_path, **pipes | options)

    return popen
