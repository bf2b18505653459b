import fcntl
import os
import shutil

import pytest

from tests.interop.support import bundlekit, need, write_example


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failing_on_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failing_on_a_skip_in_ci((yield))


def _failing_on_a_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI is set, so this may not be skipped. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def signed_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signed")
    write_example(folder / "example")
    bundlekit("keygen", "vendor", "--no-passphrase", cwd=folder)
    bundlekit("sign", "example", "--key", "vendor", cwd=folder)
    return folder


@pytest.fixture
def desk(signed_once, tmp_path):
    """A folder to work in, holding the signed `example/` and the key `vendor`."""
    return shutil.copytree(signed_once, tmp_path / "desk", symlinks=True)


@pytest.fixture
def engine_lock(tmp_path_factory):
    with (tmp_path_factory.getbasetemp().parent / "engine.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield file


@pytest.fixture
def engine_alone(engine, engine_lock):
    """Podman can fail a build that uses its cache while any image is removed. Other programs do not try again."""
    fcntl.flock(engine_lock, fcntl.LOCK_EX)


@pytest.fixture
def engine(request, monkeypatch, engine_lock):
    """The client that reaches the tests' engine: docker, unless the test's parameter is podman."""
    client = getattr(request, "param", "docker")
    need(client)
    if not (address := os.environ.get("BUNDLEKIT_TEST_ENGINE")):
        pytest.skip("needs a container engine: run under tools/engine")
    monkeypatch.setenv("DOCKER_HOST" if client == "docker" else "CONTAINER_HOST", address)
    return client
