"""Installed outside the checkout, with and without a compiler, the demo runs and the backend is named."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.interop.support import PROJECT, commit_all, need, run

COMPILERS = {"compiler": {}, "no-compiler": {"CC": "no-such-compiler", "LDSHARED": "no-such-compiler"}}
BACKENDS = {"compiler": "c", "no-compiler": "numpy"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, less what git ignores, as a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=PROJECT).stdout
    for name in names.split("\0"):
        if (PROJECT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, folder / name)
    commit_all(folder)
    return folder


@pytest.fixture(scope="module")
def shared_environment(tmp_path_factory):
    """The first install fills this from bundlekit's own metadata, and the others reuse those dependencies."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


@pytest.fixture
def scripts(shared_environment):
    yield shared_environment
    run(shared_environment / "pip", "uninstall", "--yes", "bundlekit")


def from_wheel(repository, folder, variables):
    pytest.importorskip("build.env")
    # This builds a source distribution and the wheel from that, so a file that either leaves out is missed.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", repository, cwd=folder, **variables)
    return next(folder.glob("dist/*.whl"))


def from_git_url(repository, folder, variables):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("source", [from_wheel, from_git_url])
def test_installed_copy_runs_the_demo(repository, scripts, tmp_path, source, compiler):
    if compiler == "compiler":
        need("cc")
    requirement = source(repository, tmp_path, COMPILERS[compiler])
    run(scripts / "pip", "install", "--no-compile", requirement, cwd=tmp_path, **COMPILERS[compiler])

    version = run(scripts / "bundlekit", "--version", cwd=tmp_path).stdout
    assert f"(dedup backend: {BACKENDS[compiler]})" in version
    run(scripts / "bundlekit", "demo", cwd=tmp_path)
    marker = "import importlib.resources as r; print(r.files('bundlekit') / 'py.typed')"
    installed = run(scripts / "python", "-c", marker, cwd=tmp_path).stdout.strip()
    assert installed in map(str, scripts.parent.glob("lib/*/site-packages/bundlekit/py.typed"))


@pytest.mark.skipif(sys.platform != "linux", reason="It builds a manylinux wheel.")
def test_the_manylinux_wheel_needs_no_compiler(repository, scripts, tmp_path):
    need("cc")
    pytest.importorskip("auditwheel")
    run(repository / "tools/wheel", "dist", cwd=tmp_path, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    [wheel] = tmp_path.glob("dist/*")
    assert "-cp311-abi3-manylinux" in wheel.name
    run(scripts / "pip", "install", "--no-compile", wheel, cwd=tmp_path, **COMPILERS["no-compiler"])
    assert "(dedup backend: c)" in run(scripts / "bundlekit", "--version", cwd=tmp_path).stdout
    run(scripts / "bundlekit", "demo", cwd=tmp_path)
