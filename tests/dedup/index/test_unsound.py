"""Indexes whose checksums hold and whose content is wrong, as a faulty writer would leave them."""

import json
import tracemalloc

import msgspec
import numpy as np
import pytest
import zstandard

from bundlekit._dedup import index_segment
from bundlekit._dedup.index_segment import compressed, decompressed
from fuzz.targets import index as target

CATALOG, SEGMENT = (2, 0, "body", "z", 1), (2, 1)
INVERTED = (*SEGMENT, "tiers", 0, "inverted")
LONG_LABELS = zstandard.compress(msgspec.msgpack.encode([[None] * 3, ["x" * (1 << 20)] * 3, [None] * 3]))
UNSOUND = {
    "negative weight": ((1, 0, "weight"), -3),
    "no root": ((*CATALOG, 1, 0), []),
    "unknown root": ((*CATALOG, 1, 0), [7]),
    "digest of 65 bits": ((*CATALOG, 2, 0), 1 << 63),
    "negative documents": ((*CATALOG, 3, 0), -9),
    "negative size": ((*CATALOG, 4, 0), -9999),
    "unknown gap": ((*CATALOG, 7, 0), [["corpus.odd", "a.txt", "Odd."]]),
    "gap that is none": ((*CATALOG, 7, 0), [["tree.not-portable", "a.txt", "Odd."]]),
    "no column of gaps": ((*CATALOG, slice(7, 8)), []),
    "frame of a terabyte": ((*SEGMENT, "rows"), {"x": "28b52ffde0" + "0000000000010000" + "010000"}),
    "frame that unpacks too far": ((*SEGMENT, "labels"), {"x": LONG_LABELS.hex()}),
    "catalog nested too deep": ((2, 0, "body"), {"x": zstandard.compress(b"\x91" * 200_000).hex()}),
    "negative source": ((*SEGMENT, "sources", "#"), [-1, 0, 0]),
    "negative row": ((*SEGMENT, "rows", "#"), [-5, 0, 0]),
    "label that is a number": ((*SEGMENT, "labels", "z", 0), [1, 2, 3]),
    "too few labels": ((*SEGMENT, "labels", "z"), [[None]] * 3),
    "negative member": ((*SEGMENT, "tiers", 0, "members", "#"), [-3, 1, 1]),
    "member twice": ((*SEGMENT, "tiers", 0, "members", "#"), [0, 1, 0]),
    "no fingerprints": (INVERTED, None),
    "huge count": ((*INVERTED, "count"), 1 << 40),
    "huge width": ((*INVERTED, "width"), 1 << 40),
    "huge keys": ((*SEGMENT, "tiers", 0, "shape", 1), 1 << 40),
    "keys in no bucket": ((*INVERTED, "high", "x"), "ff" * 8),
    "no buckets": ((*INVERTED, "high", "x"), ""),
}


def outcome_with(path, value):
    """The verdict of a scan. The index is then updated, which must work or change nothing."""
    place = described = json.loads(next(target.seeds()))
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = value
    data = json.dumps(described).encode()
    return target.check(data + b" " * (-len(data) % target.UPDATE_EVERY))


@pytest.mark.parametrize("fault", UNSOUND)
@pytest.mark.filterwarnings("error")
def test_unsound_index_is_incomplete_and_an_update_of_it_is_no_crash(fault):
    assert outcome_with(*UNSOUND[fault]) == "index incomplete"


def test_update_of_an_index_with_keys_past_the_last_bucket_is_no_crash():
    assert outcome_with((*INVERTED, "high", "x"), "ffffff0100000000").startswith("index ")


@pytest.mark.parametrize("unit", [b"\0", b"\xa7content"])
@pytest.mark.parametrize("count", [1 << 20, (1 << 20) + 1])
def test_what_is_written_is_read_however_well_it_compresses(unit, count):
    assert decompressed(compressed(unit * count)) == unit * count


def test_one_bucket_for_every_pair_is_searched_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(index_segment, "_WIDTHS", [32])
    tier = index_segment.invert(np.arange(3000) * 2, np.zeros(3000, np.int64), 32, 1)
    tracemalloc.start()
    try:
        asked, _ = index_segment.look_up(tier, 1, np.arange(4000))
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
    assert asked.tolist() == list(range(0, 4000, 2))
