import pytest

from tests.gates.graded import Graded


@pytest.fixture
def graded(tmp_path, key):
    return Graded.example(tmp_path / "calc", key)
