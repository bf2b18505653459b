import random

import pytest

from bundlekit._integrity.snapshot import link_faults


@pytest.mark.parametrize(
    "links",
    [{"a": "."}, {"d/a": "../b"}, {"a": "absent/../b"}, {"a": "a"}, {"a": "b", "b": "a"}, {"a": "d/e", "b": "a/../.."}],
    ids=str,
)
def test_links_that_stay_inside_dangle_or_loop_are_allowed(links):
    assert list(link_faults(links)) == []


@pytest.mark.parametrize("target", ["..", "/", "C:/x", "", "a\\b", "a\nb", "x" * 1025, "d/up/..", "D/UP/..", "here/.."])
def test_link_that_leaves_or_has_no_proper_target_is_refused(target):
    assert [fault.path for fault in link_faults({"d/up": "..", "here": ".", "link": target})] == ["link"]


def test_chain_too_long_to_follow_is_refused():
    assert "l0" in {fault.path for fault in link_faults({f"l{step}": f"l{step + 1}" for step in range(2000)})}


@pytest.mark.parametrize("end", ["file", "l0", "l30", "l64"])
def test_the_order_of_links_decides_nothing(end):
    links = [(f"l{step}", f"l{step + 1}") for step in range(64)] + [("l64", end)]
    for seed in range(10):
        random.Random(seed).shuffle(links)
        assert len(list(link_faults(dict(links)))) == (65 if end == "l0" else 1)
