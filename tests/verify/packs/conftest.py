import shutil

import pytest

from tests.support.packs import Pack


@pytest.fixture(scope="session")
def _signed_once(tmp_path_factory, key):
    return Pack.example(tmp_path_factory.mktemp("pack") / "pack-1", key).sealed(jobs=1)


@pytest.fixture
def pack(_signed_once, tmp_path, key):
    """A signed pack of task-001 to task-004."""
    return Pack(shutil.copytree(_signed_once.path, tmp_path / "pack-1"), key)
