"""The short cuts for millions of small files and for one huge one change nothing but the time."""

import gzip
import os
import pickle
import threading
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bundlekit._corpus import formats, model, parquet, reader, shards
from bundlekit._corpus import jsonl as jsonl_reader
from bundlekit._corpus.model import CorpusFile, PackedFiles, ReadOptions, Shard
from bundlekit._util.limits import Limits
from tests.dedup import samples
from tests.dedup.samples import SECRET, code, found, gaps, jsonl, rows_of, write

STARTS = [
    *(*formats._POINTERS, *formats._NOT_READ, *formats._ASSETS),
    *(b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\x5e\x2a\x4d\x18", b"\xfd7zXZ\0", b"BZh91AY&SY", b"PK\x03\x04", b"PAR1\x15"),
    *(b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"outs:\n- md5: ", b"bundlekit-fingerprint 1\n", b"404 Not Found"),
    *(b'{"text": "a b c"}\n', b'[{"text": "a"}]', b"0123456789abcdef" * 4 + b"  a\n", b"https://a/b\n", b"a.gz\n"),
    *(b"# note\n", b"words and words\n", b" \n", b"\0", b"<|endoftext|>", b"text,id\n"),
]
NAMES = ["a.py", "README.md", "a", "a.txt", "a.json.bak", "a.JSONL", "a.csv", "a.parquet", "a.bin", "a.7z", "SHA1SUMS"]


def read(shard):
    shard_reader = reader.ShardReader(shard, ReadOptions(None, None, Limits(), range(100)), (told := []).append)
    batches = [(bytes(each.data), each.offsets.tolist(), each.origin(0)) for each in shard_reader.batches()]
    return batches, shard_reader.ledger, sum(told)


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(NAMES), st.lists(st.sampled_from(STARTS), max_size=3), st.sampled_from(["data", "tree"]))
def test_an_ordinary_file_is_read_as_it_would_be_the_long_way(name, pieces, setting):
    content = b"".join(pieces)
    shard = Shard((CorpusFile("c", name, f"c/{name}", len(content), setting),), len(content))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "small_contents", lambda shard: [(shard.sources[0], content)])
        short_way = read(shard)
        patch.setattr(reader, "_is_ordinary", lambda *_: False)
        assert read(shard) == short_way


def test_files_come_in_the_order_of_their_names(tmp_path):
    names = ["a-b", "a.b", "a/b", "a/c/d", "a0", "b/\udcff", "link/x", "z"]
    for name in names:
        write(tmp_path / ("outside/x" if name == "link/x" else f"corpus/{name}"), name.encode(errors="replace"))
    (tmp_path / "corpus/link").symlink_to(tmp_path / "outside")
    (tmp_path / "corpus/A").symlink_to("a")
    sources = shards.find_corpus(f"{tmp_path}/corpus/").sources
    assert [(each.name, each.size) for each in sources] == [
        (name, os.stat(each.path).st_size) for name, each in zip(names, sources, strict=True)
    ]
    assert (len(sources), sources[2].name, sources[-1].name) == (8, "a/b", "z")


def test_the_listing_and_the_plan_take_a_few_bytes_a_file():
    count = 12_000
    files = ((f"owner-{n // 50}/repo/src/module_{n}.py", 1000 + n % 977, hash((n,)) % 2**63) for n in range(count))
    tracemalloc.start()
    try:
        corpus = shards.Corpus("/data", True, PackedFiles.of("/data", "/data/", files))
        plan = list(shards.shards_of(corpus))
        model._unpacked_run.cache_clear()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 50 * count
    assert [source for shard in pickle.loads(pickle.dumps(plan)) for source in shard.sources] == list(corpus.sources)


@pytest.mark.parametrize("name", ["a.jsonl", "c4.json", "000"])
def test_json_lines_are_cut_into_parts_whatever_their_name(scan, monkeypatch, tmp_path, name):
    monkeypatch.setattr(shards, "SHARD_SIZE", 5000)
    report = scan({name: jsonl(rows_of(*map(code, range(20)), SECRET)).replace(b'{"', b'{ "')})
    assert len(list(shards.shards_of(shards.find_corpus(str(tmp_path / "corpus"))))) > 5
    assert (found(report), gaps(report)) == ([("a.py", "exact", name, 20)], set())


def test_a_file_that_shrinks_between_its_parts_is_unread(monkeypatch, tmp_path):
    monkeypatch.setattr(shards, "SHARD_SIZE", 5000)
    path = write(tmp_path / "a.jsonl", jsonl(rows_of(*map(code, range(20)))))
    *_, last = shards.shards_of(shards.find_corpus(str(path)))
    write(path, jsonl(rows_of(code(0))))
    assert [gap.reason for gap in read(last)[1].unread] == ["It changed during the scan."]


@pytest.mark.parametrize(
    ("name", "module", "limit"),
    [
        ("a.jsonl.gz", reader, "OVERLAPPED_SIZE"),
        ("a.jsonl.gz", jsonl_reader, "OVERLAPPED_TEXT"),
        ("a.parquet", parquet, "OVERLAPPED_GROUP"),
    ],
)
def test_a_file_that_cannot_be_cut_is_decoded_by_a_second_thread(scan, monkeypatch, name, module, limit):
    texts = [*(code(row) * 20 for row in range(100)), SECRET]
    content = samples.parquet({"text": texts}) if name == "a.parquet" else gzip.compress(jsonl(rows_of(*texts)), 1)
    expected, threads = scan({name: content}, jobs=1).to_json(), set()
    read_ahead = module.read_ahead
    noting = lambda items: read_ahead(item for item in items if not threads.add(threading.get_ident()))  # noqa: E731
    monkeypatch.setattr(module, limit, 1000)
    monkeypatch.setattr(module, "read_ahead", noting)
    assert scan({}, jobs=1).to_json() == expected
    assert threads - {threading.get_ident()}
    assert ("corpus.unreadable", name) in gaps(scan({name: content[:-10_000]}))
