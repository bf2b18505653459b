import pytest

from bundlekit._integrity.causes import portability_warnings
from bundlekit._integrity.listing import name_faults


@pytest.mark.parametrize("name", ["", "..", "a/../b", "/a", "a/", "./a", "a\0", "a\x7f", "a\x85", "a\\b", "\udce9"])
def test_unsafe_name_is_refused_among_good_ones(name):
    assert [fault.code for fault in name_faults(["good", name])] == ["archive.unsafe-path"]


def test_odd_but_safe_names_are_allowed():
    assert list(name_faults(["...", "..a", "a..", " ", "-rf", "[id]/page.tsx", "a\u00a0b", "A", "a"])) == []


@pytest.mark.parametrize("name", ["aux.py", "d/NUL", "a:b", "a?", "dot./a", "space ", "GOOD", "é" * 128])
def test_name_that_another_system_cannot_hold_is_a_warning(name):
    assert [each.code for each in portability_warnings(["good", "auxiliary", name])] == ["tree.not-portable"]
