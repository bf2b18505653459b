"""Reading Parquet's pages directly gives what pyarrow gives, on sound files and on damaged ones."""

import io
import random
from itertools import count, pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bundlekit._corpus import parquet as reading
from bundlekit._corpus.model import CorpusFile, ReadOptions, Shard, TableStats, Unreadable
from bundlekit._util.limits import Limits
from tests.dedup.samples import code, parquet

_pages = pytest.importorskip("bundlekit._corpus._pages")

seeded = settings(max_examples=50, derandomize=True, deadline=None, database=None)
TEXTS = [
    None,
    b"",
    b"a",
    b"ab" * 300,
    b"\0" * 100,
    code(1, 3).encode(),
    code(2, 20).encode(),
    random.Random(0).randbytes(400),
]
LAYOUTS = st.fixed_dictionaries(
    {
        "compression": st.sampled_from(["snappy", "zstd", "none"]),
        "use_dictionary": st.booleans(),
        "dictionary_pagesize_limit": st.sampled_from([100, 1 << 20]),
        "data_page_version": st.sampled_from(["1.0", "2.0"]),
        "version": st.sampled_from(["1.0", "2.6"]),
        "data_page_size": st.sampled_from([100, 1 << 20]),
        "write_batch_size": st.sampled_from([3, 1024]),
        "row_group_size": st.sampled_from([7, 1000]),
        "write_page_checksum": st.booleans(),
    }
)


def read(content, *, directly):
    """Every batch, or None if the file is refused, and how many rows were read directly."""
    source, taken, take = CorpusFile("c", "a", "c/a", len(content)), [], reading.Column.take

    def counting(column, rows):
        array = take(column, rows)
        taken.append(rows)
        return array

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_BATCH_SIZE", 2000)
        patch.setattr(reading, "SMALLEST_PAGES", 0 if directly else 1 << 40)
        patch.setattr(reading.Column, "take", counting)
        asked = ReadOptions(None, None, Limits(), ())
        batches = reading.parquet_batches(
            Shard((source,), 0), TableStats(source), asked, lambda _: None, io.BytesIO(content)
        )
        try:
            return [document for batch in batches for document in documents(batch)], sum(taken)
        except Unreadable:
            return None, sum(taken)


def documents(batch):
    spans = enumerate(pairwise(batch.offsets.tolist()))
    return [(batch.origin(row), bytes(batch.data[start:stop])) for row, (start, stop) in spans if stop > start]


def table_of(texts, *, has_nulls=True, has_others=True):
    texts = [text if has_nulls else text or b"" for text in texts]
    others = {"id": range(len(texts)), "tags": [[str(row)] for row in range(len(texts))]} if has_others else {}
    table = pa.table(others | {"text": pa.array(texts, pa.binary())})
    return table.cast(table.schema.set(table.num_columns - 1, pa.field("text", pa.binary(), has_nulls)))


@seeded
@given(st.lists(st.sampled_from(TEXTS), min_size=1, max_size=60), st.booleans(), st.booleans(), LAYOUTS)
def test_every_layout_is_read_directly_and_as_pyarrow_reads_it(texts, has_nulls, has_others, layout):
    content = parquet(table_of(texts, has_nulls=has_nulls, has_others=has_others), **layout)
    found, rows_taken = read(content, directly=True)
    assert (found, 0) == read(content, directly=False)
    assert [text for origin, text in found if origin.field == "text"] == [text for text in texts if text]
    assert rows_taken == len(texts)


@seeded
@given(LAYOUTS, st.integers(0, 1 << 32))
def test_a_damaged_page_never_gives_other_text_than_pyarrow_finds(layout, seed):
    chance = random.Random(seed)
    content = bytearray(parquet(table_of(chance.choices(TEXTS[:6], k=20), has_others=False), **layout))
    pages_end = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    content[chance.randrange(4, pages_end)] ^= 1 << chance.randrange(8)
    assert read(bytes(content), directly=True)[0] == read(bytes(content), directly=False)[0]


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_damage_to_which_rows_are_null_is_judged_as_pyarrow_judges_it(use_dictionary):
    table = table_of([b"%d" % row for row in range(9)], has_others=False)
    content = parquet(table, compression="none", use_dictionary=use_dictionary, data_page_version="1.0")
    levels = content.index(b"\2\0\0\0\x12\1") + 4
    for run in (bytes([header, value]) for header in (3, 5, 0x12, 0x13, 0x16, 0x7F) for value in (0, 1, 0x55)):
        damaged = content[:levels] + run + content[levels + 2 :]
        assert read(damaged, directly=True)[0] == read(damaged, directly=False)[0], run


@pytest.mark.parametrize(("rest", "is_regular"), [(b"", True), (bytes(8), True), (b"\1\0\0\0b", False)])
def test_only_padding_may_follow_the_last_value(rest, is_regular):
    assert _pages.locate(b"\1\0\0\0a" + rest, bytearray(8), bytearray(8)) == is_regular
    assert _pages.unpack(b"\2\1" + rest, 1, bytearray(8)) == is_regular


def test_a_row_group_that_counts_too_few_rows_is_refused():
    content = parquet({"text": [b"a"] * 37}, row_group_size=30)
    places = [place for place in range(len(content)) if content[place : place + 2] == b"\x16\x0e"]
    damaged = content[: places[-1]] + b"\x16\0" + content[places[-1] + 2 :]
    assert pq.read_metadata(io.BytesIO(damaged)).row_group(1).num_rows == 0
    assert read(damaged, directly=True)[0] is None


def test_a_damaged_footer_is_refused_or_does_no_harm():
    """Asking pyarrow about a column chunk aborts the process for some of these."""
    content = parquet(table_of(TEXTS[:4], has_others=False), store_schema=False, write_statistics=False)
    outcomes = set()
    for place in range(len(content) - 8 - int.from_bytes(content[-8:-4], "little"), len(content) - 8):
        found, _ = read(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :], directly=True)
        outcomes.add(found and tuple(text for _, text in found))
    assert outcomes == {None, tuple(TEXTS[2:4])}


def test_pyarrow_takes_over_in_the_middle_without_losing_a_row(monkeypatch):
    content, calls, plain = parquet(table_of(TEXTS * 10), row_group_size=10), count(), reading._plain
    monkeypatch.setattr(reading, "_plain", lambda *given: reading.require(next(calls) < 4) or plain(*given))
    found, rows_taken = read(content, directly=True)
    assert 0 < rows_taken < 80
    assert found == read(content, directly=False)[0]


@pytest.mark.parametrize("layout", [{"compression": "gzip"}, {"column_encoding": "DELTA_BYTE_ARRAY"}], ids=str)
def test_other_layouts_are_left_to_pyarrow(layout):
    found, rows_taken = read(parquet({"text": [b"a", b"b"]}, use_dictionary=False, **layout), directly=True)
    assert ([text for _, text in found], rows_taken) == ([b"a", b"b"], 0)


@seeded
@given(st.lists(st.tuples(st.binary(max_size=80), st.integers(1, 40)), max_size=30), st.integers(0, 1 << 32))
def test_snappy_equals_arrows_also_after_damage(runs, seed):
    text, chance = b"".join(piece * times for piece, times in runs) + code(seed, 30).encode(), random.Random(seed)
    packed, out = bytearray(pa.compress(text, "snappy", asbytes=True)), bytearray(len(text))
    assert _pages.unsnappy(packed, out)
    assert out == text
    assert not _pages.unsnappy(packed[:-1], out)
    assert not _pages.unsnappy(packed, bytearray(len(text) + 1))
    packed[chance.randrange(3, len(packed))] = chance.randrange(256)
    try:
        expected = pa.decompress(packed, len(text), "snappy", asbytes=True)
    except OSError:
        expected = None
    assert (bytes(out) if _pages.unsnappy(packed, out) else None) == expected
