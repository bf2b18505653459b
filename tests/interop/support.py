"""Running outside programs and the bundlekit command, and the example bundle that they are tried on."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
BUNDLEKIT = Path(sys.executable).with_name("bundlekit")

# Too long for a tar header's name field, so each tar format has to use its own way of storing it.
LONG_PATH = f"{'deep/' * 24}file.txt"
FILES = {
    "README.md": b"# Example\n\nTwo lines.\n",
    "bin/run.sh": b"#!/bin/sh\necho ok\n",
    "src/café.py": b"print('bonjour')\n",
    "src/任务 100%.txt": b"a name with a space\n",
    "src/copy.py": b"print('bonjour')\n",
    "src/blank": b"",
    "data.bin": bytes(range(256)) * 1200,
    ".config": b"a dotfile\n",
    LONG_PATH: b"far down\n",
}
MANIFEST = {
    "format": "files/1",
    "id": "example",
    "version": "1.0.0",
    "producer": "Example Vendor",
    "source": {"name": "example", "license": "MIT"},
}


def write_example(folder):
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "manifest.json").write_text(json.dumps(MANIFEST, indent=2) + "\n")
    (folder / "bin/run.sh").chmod(0o755)
    (folder / "bin/start").symlink_to("run.sh")
    (folder / "empty").mkdir()


def describe(folder):
    """Everything about a tree that a signature covers."""

    def entry(path):
        if path.is_symlink():
            return os.readlink(path)
        return None if path.is_dir() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))

    return {path.relative_to(folder).as_posix(): entry(path) for path in folder.rglob("*")}


def replace_in(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def run(*command, cwd=None, check=True, **variables):
    """Run a program untouched by the user's own bundlekit, git and Python settings."""
    need(command[0])
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("BUNDLEKIT_", "GIT_", "PYTHONPATH"))
    }
    environment |= {"LC_ALL": "C.UTF-8", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", **variables}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # With no terminal, nothing can stop to ask for a passphrase.
        timeout=900,
    )
    assert not check or done.returncode == 0, f"{command} exited with {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def shell(script, *needed, **options):
    need(*needed)
    return run("bash", "-e", "-o", "pipefail", "-c", script, **options)


def bundlekit(*arguments, **options):
    assert BUNDLEKIT.exists(), f"bundlekit is not installed for {sys.executable}"
    return run(BUNDLEKIT, *arguments, **options)


def verify(path, trust):
    done = bundlekit("verify", path, "--trust", trust, "--integrity-only", "--json", check=False)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["verdict"] == ("pass", "fail")[done.returncode]
    return report


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


def commit_all(folder):
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", "--force", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Add", cwd=folder)
