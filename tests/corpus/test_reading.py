import gzip
import json
import os

import pyarrow as pa
import pytest
import zstandard

import bundlekit
from bundlekit._corpus import shards, text_formats
from tests.dedup.samples import SECRET, code, found, gaps, jsonl, parquet, rows_of, write

ROWS = jsonl(rows_of(code(1), SECRET, code(2)))
HALF = len(ROWS) // 2


def long_window(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=31)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


FORMS = {
    "plain.jsonl": ROWS,
    "LOUD.NDJSON": ROWS,
    "rows.json": ROWS,
    "windows.jsonl": b"\xef\xbb\xbf" + ROWS.replace(b"\n", b"\r\n\r\n").rstrip(),
    "utf16.jsonl": ROWS.decode().encode("utf-16"),
    "c4.json.gz": gzip.compress(ROWS),
    "members.jsonl.gz": gzip.compress(ROWS[:HALF]) + gzip.compress(ROWS[HALF:]),
    "joined.jsonl.zst": zstandard.compress(ROWS[:HALF]) + zstandard.compress(ROWS[HALF:]),
    "pzstd.jsonl.zst": b"\x50\x2a\x4d\x18\x04\0\0\0abcd" + zstandard.compress(ROWS),
    "long.jsonl.zst": long_window(ROWS),
    "already-unpacked.jsonl.gz": ROWS,
    "a.parquet": parquet({"id": ["doc-0", "doc-1", "doc-2"], "text": [code(1), SECRET, code(2)]}),
    "000000_0": parquet({"id": ["doc-0", "doc-1", "doc-2"], "text": [code(1), SECRET, code(2)]}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_shard_gives_the_same_result(scan, name):
    report = scan({name: FORMS[name]})
    assert found(report) == [("a.py", "exact", name, 1)]
    assert (report.matches[0].document.id, report.corpus.fields, gaps(report)) == ("doc-1", ["text"], set())
    assert (report.corpus.documents, report.corpus.bytes) == (3, len(code(1) + SECRET + code(2)))


@pytest.mark.parametrize(
    "kind",
    [pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.dictionary(pa.int32(), pa.string())],
    ids=str,
)
def test_parquet_with_any_string_type(scan, kind):
    if kind == pa.string_view():
        pytest.importorskip("pyarrow", minversion="21", reason="Older releases write no string views to Parquet")
    column = pa.array([None] * 300 + [SECRET]).cast(kind)
    assert found(scan({"a.parquet": parquet({"whatever": column})})) == [("a.py", "exact", "a.parquet", 300)]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([None, [], [None, {"role": "user", "content": None}, {"role": "tool", "content": SECRET}]]),
        pa.array([None, {"inner": None}, {"inner": [[None, SECRET], None]}]),
        pa.array([None, [], [("a.py", SECRET)]], pa.map_(pa.string(), pa.string())),
        pa.array([["a", "b"], ["c", None], ["d", SECRET]], pa.list_(pa.string(), 2)),
        pa.array([None, [], [SECRET]], pa.large_list(pa.large_string())),
    ],
    ids=lambda column: str(column.type),
)
def test_nested_parquet(scan, column):
    report = scan({"a.parquet": parquet({"messages": column})})
    assert ([match.document.row for match in report.matches], gaps(report)) == ([2], set())


def test_parquet_that_is_not_utf8(scan):
    text, identity = (pa.array([value]).view(pa.string()) for value in (b"\xff " + SECRET.encode(), b"\xff"))
    report = scan({"a.parquet": parquet({"text": text, "id": identity})})
    assert [(match.kind, match.document.id) for match in report.matches] == [("near", "\\xff")]


@pytest.mark.parametrize(
    "row",
    [
        {"id": 1, "text": SECRET, "score": float("nan"), "title": "\ud800 \u2028"},
        {"text": "an innocent summary", "answer": SECRET},
        {"messages": [None, {"role": "user"}, {"tool_calls": [{"arguments": json.dumps({"code": SECRET})}]}]},
        {"text": "filler " * 500_000 + SECRET},
        SECRET,
    ],
    ids=["nan and surrogate", "second field", "tool call", "3 MiB", "bare string"],
)
def test_awkward_json_rows_are_scanned(scan, row):
    line = json.dumps(row).replace("\\u2028", "\u2028").encode()
    report = scan({"a.jsonl": jsonl([{"id": "x", "text": None}]) + line})
    assert [(match.containment, match.document.row) for match in report.matches] == [(1.0, 1)]
    assert not gaps(report)
    json.loads(report.to_json())


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_choosing_fields(scan, name):
    row = {"key": 7, "body": code(1), "extra": SECRET}
    corpus = {name: jsonl([row]) if name == "a.jsonl" else parquet({key: [value] for key, value in row.items()})}
    assert scan(corpus, text_field="body").verdict == "pass"
    assert scan(corpus, text_field="extra", id_field="key").matches[0].document.id == "7"
    assert scan(corpus, text_field="key").verdict == "incomplete"
    for option in ("text_field", "id_field"):
        with pytest.raises(bundlekit.UsageError, match=r"typo.*body, extra, key"):
            scan(corpus, **{option: "typo"})


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("size", [700, 5000])
def test_one_file_is_cut_into_parts_that_lose_no_row(scan, monkeypatch, tmp_path, name, size):
    monkeypatch.setattr(shards, "SHARD_SIZE", size)
    texts = [SECRET if row % 19 == 3 else code(row, row % 7) for row in range(60)]
    content = jsonl(rows_of(*texts)) if name == "a.jsonl" else parquet({"text": texts}, row_group_size=4)
    report = scan({name: content}, jobs=3)
    assert len(list(shards.shards_of(shards.find_corpus(str(tmp_path / "corpus"))))) > 2
    assert [match.document.row for match in report.matches] == [3, 22, 41]
    assert (report.corpus.documents, gaps(report)) == (60, set())
    assert report.to_json() == scan({}, jobs=1).to_json()


def test_a_copy_across_two_slices_of_a_huge_file(scan, monkeypatch):
    monkeypatch.setattr(text_formats, "SLICE_SIZE", 1 << 20)
    report = scan({"dump.txt.gz": gzip.compress(b"x " * ((1 << 19) - 500) + SECRET.encode())})
    assert [match.containment for match in report.matches] == [1.0]


def test_source_files_in_any_encoding_and_under_any_name(scan):
    report = scan({"utf16.py": SECRET.encode("utf-16"), "nul.py": "\0" + SECRET, os.fsdecode(b"\xff.py"): SECRET})
    assert {match.document.source for match in report.matches} == {"utf16.py", "nul.py", "\\xff.py"}


def test_links_are_followed_and_loops_end(scan, tmp_path):
    blob = write(tmp_path / "blobs/abc", FORMS["a.parquet"])
    write(tmp_path / "elsewhere/b.py", SECRET)
    (tmp_path / "corpus").mkdir()
    for name, target in {"a.parquet": blob, "loop": ".", "more": "../elsewhere"}.items():
        (tmp_path / "corpus" / name).symlink_to(target)
    assert found(scan({})) == [("a.py", "exact", "a.parquet", 1), ("a.py", "exact", "more/b.py", None)]


def test_apple_double_files_are_ignored(scan):
    assert scan({"._0.parquet": b"\0\x05\x16\x07" + bytes(60), "0.parquet": parquet({"text": [code(1)]})})
