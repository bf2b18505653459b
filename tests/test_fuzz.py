from importlib import import_module

import pytest

from bundlekit._fingerprint.backend import backend_name
from fuzz import TARGETS
from fuzz.engine import Watch

DEEPEST_OUTCOMES = {
    "listing": {"accepted"},
    "logs": {"log with counts", "junit accepted", "ctrf accepted"},
    "patch": {"applies"},
    "index": {"index fail", "index incomplete", "fingerprints fail"},
    "tar": {"accepted"},
    "kernel": {"words", "json_lines"},
}


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_get_past_the_parser_and_satisfy_the_oracles(name):
    if name == "kernel" and backend_name() != "c":
        pytest.skip("the C extensions were not built")
    target = import_module(f"fuzz.targets.{name}")
    assert DEEPEST_OUTCOMES[name] <= set(map(target.check, target.seeds()))


def test_shortest_input_of_each_fault_is_kept(tmp_path):
    (tmp_path / "faults").mkdir()
    watch = Watch(lambda data: str(1 // int(data)), tmp_path)
    for data in (b"000", b"0", b"00", b"1", b"x"):
        watch(data)
    assert {path.read_bytes() for path in (tmp_path / "faults").iterdir() if not path.suffix} == {b"0", b"x"}
