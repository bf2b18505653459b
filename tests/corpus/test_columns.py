import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bundlekit._corpus import jsonl

_columns = pytest.importorskip("bundlekit._corpus._columns")

VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters(), max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "é", ""]), inner, max_size=3),
    max_leaves=8,
)


def meaning(split):
    """Field numbers may differ, since only the C parser sees the keys of a bad row."""
    columns, starts, bad_rows = split
    names = [()]
    for parent, key, *_ in columns[1:]:
        names.append((*names[parent], key))
    return {name: column[2:] for name, column in zip(names, columns, strict=True) if column[2]}, starts, bad_rows


def assert_agree(lines):
    assert meaning(_columns.split(lines)) == meaning(jsonl.split(lines))


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(VALUES, max_size=4), st.booleans())
def test_c_equals_python_on_valid_rows(rows, escaped):
    assert_agree("\n".join(json.dumps(row, ensure_ascii=escaped) for row in rows).encode(errors="surrogatepass"))


def test_c_equals_python_on_long_strings_with_escapes_anywhere():
    chance = random.Random(1)
    alphabet = [*'\\"\n/é😀\ud800\udc80\x01', *"abc" * 5, "x" * 61]
    rows = [{f"k{size % 70}": "".join(chance.choices(alphabet, k=size))} for size in range(600)]
    assert_agree("\n".join(map(json.dumps, rows)).encode())


def test_c_equals_python_on_damaged_rows():
    chance = random.Random(2)
    good = json.dumps({"a": [0, -1.5e30, None, True, {}, [], float("-inf")], "b": {"c": "é\n😀" + "x" * 140}}).encode()
    rows = []
    for _ in range(5000):
        at = chance.randrange(len(good))
        rest = good[at + chance.choice([0, 1, 2, 999]) :]
        rows.append(good[:at] + bytes(chance.choices(b'{}[]",:\\ue0-. \r\n\0\xff', k=chance.randrange(3))) + rest)
    assert_agree(b"\n".join(rows))


@pytest.mark.parametrize(
    "line", [b"[" * 200 + b"]" * 200, b"[" * 201 + b"]" * 201, b"[" * 100_000, b'{"a":"x","a":"y"}', b"9" * 9000]
)
def test_c_equals_python_at_the_extremes(line):
    assert_agree(line)
