import bz2
import csv
import gzip
import hashlib
import io
import json
import lzma
import random
import tarfile
import zipfile

import pyarrow as pa
import pytest
import zstandard

import bundlekit
from bundlekit._corpus import reader
from bundlekit._corpus.fields import record_scan
from bundlekit._corpus.jsonl import as_lines
from bundlekit._corpus.model import ReadOptions
from bundlekit._corpus.shards import corpus_digest, corpus_of_documents, find_corpus, shards_of
from bundlekit._dedup.coverage import coverage
from bundlekit._util.limits import Limits
from tests.dedup.samples import SECRET, code, found, gaps, jsonl, parquet, rows_of, write

RECORDS = rows_of(code(1), SECRET, code(2))
ROWS = jsonl(RECORDS)
GOOD = {"good.jsonl": jsonl(rows_of(code(1)))}
TREE = {f"src/m{seed}.py": code(seed) for seed in range(3)}
CARD = {"README.md": code(7), ".gitattributes": "*.gz filter=lfs\n", "dataset_info.json": '{"description": "x"}'}
SHA1, SHA256 = (hashlib.new(name, SECRET.encode()).hexdigest() for name in ("sha1", "sha256"))
BLOB = hashlib.sha1(b"blob %d\0" % len(SECRET) + SECRET.encode()).hexdigest()


def sheet(rows=RECORDS, **dialect):
    csv.writer(sink := io.StringIO(), **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return sink.getvalue().encode()


def arrow(new, kind=None):
    table = pa.Table.from_pylist(RECORDS, pa.schema({"id": pa.string(), "text": kind or pa.string()}))
    with new(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 1)
    return sink.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return sink.getvalue().rstrip(b"\0").ljust(archive.offset, b"\0")


def zipped(members):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


SEALED = {
    "a.jsonl.gz": gzip.compress(ROWS),
    "a.jsonl.zst": zstandard.compress(ROWS),
    "a.jsonl.xz": lzma.compress(ROWS),
    "a.jsonl.bz2": bz2.compress(ROWS),
    "a.json": json.dumps(RECORDS).encode(),
    "indented.json": json.dumps(RECORDS, indent=1).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}).encode(),
    "a.csv.gz": gzip.compress(sheet()),
    "a.parquet": parquet(pa.Table.from_pylist(RECORDS).to_pydict()),
    "stream.arrow": arrow(pa.ipc.new_stream),
    "file.arrow": arrow(pa.ipc.new_file, pa.string_view()),
    "a.tar": tarred({"a.jsonl": ROWS}),
    "a.zip": zipped({"train.csv": sheet()}),
}
FORMS = {
    **SEALED,
    "joined.jsonl.xz": lzma.compress(ROWS[:999]) + bytes(4) + lzma.compress(ROWS[999:]),
    "joined.jsonl.bz2": bz2.compress(ROWS[:999]) + bz2.compress(ROWS[999:]),
    "jq.jsonl": "\n".join(json.dumps(row, indent=2) for row in RECORDS),
    "rows.csv": ROWS,
    "a.csv": sheet(),
    "a.tsv": sheet(delimiter="\t"),
    "excel.csv": b"\xef\xbb\xbfExport, March;\r\n;\r\n" + sheet(delimiter=";") + b";\r\n",
    "utf16.csv": sheet(delimiter="|").decode().encode("utf-16"),
    "nested.tgz": gzip.compress(tarred({"in.zip": zipped({"a.parquet": SEALED["a.parquet"]})})),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_row(scan, name):
    report = scan({name: FORMS[name]})
    (match,) = report.matches
    assert (match.kind, match.document.row, match.document.id) == ("exact", 1, "doc-1")
    assert (report.corpus.documents, report.corpus.fields, gaps(report)) == (3, ["text"], set())


def is_read_whole(tmp_path, name, content):
    corpus = find_corpus(str(write(tmp_path / "corpus" / name, content).parent))
    reading = ReadOptions(None, None, Limits(), frozenset())
    shard = reader.ShardReader(next(shards_of(corpus)), reading, lambda _: None)
    for batch in shard.batches():
        record_scan(batch, 99, reading)
    return not coverage([corpus], {corpus.path: shard.ledger})[1]


@pytest.mark.parametrize("name", SEALED)
def test_no_cut_goes_unnoticed(tmp_path, name):
    whole = SEALED[name]
    cuts = {*range(12), *range(0, len(whole), 256), *range(len(whole) - 12, len(whole) + 1)}
    assert [cut for cut in cuts if is_read_whole(tmp_path, name, whole[:cut])] == [len(whole)]


@pytest.mark.parametrize(("name", "whole", "end"), [("a.jsonl", ROWS, b"}"), ("a.csv", sheet(), b'\n"')])
def test_only_a_cut_at_the_end_of_a_cell_or_row_leaves_no_trace(tmp_path, name, whole, end):
    unnoticed = [cut for cut in range(0, len(whole), 29) if is_read_whole(tmp_path, name, whole[:cut])]
    assert all(whole[:cut].rstrip(b"\r\n").endswith((end, b",")) for cut in unnoticed)
    assert is_read_whole(tmp_path, name, whole)


def test_json_is_split_alike_wherever_its_chunks_end():
    chance = random.Random(0)
    rows = [{"a": ["".join(chance.choices('\\"[]{},\nx', k=9))]} for _ in range(400)]
    data = json.dumps(rows, indent=1).encode()
    lines = b"".join(as_lines(data[start : start + 7] for start in range(0, len(data), 7)))
    assert [json.loads(line) for line in lines.splitlines() if line.strip()] == rows


def test_a_huge_cell(scan):
    report = scan({"a.csv": sheet(rows_of('say "x"\n' * 300_000 + SECRET))})
    assert (found(report), gaps(report)) == ([("a.py", "near", "a.csv", 0)], set())


HASHES = {
    "v1.parquet": parquet({"hexsha": ["0" * 40, BLOB], "max_stars_repo_path": ["a", "b"]}),
    "v2.parquet": parquet(
        {"files": [[], [{"blob_id": each, "language": "Git Config"} for each in [SHA1, *["0" * 40] * 20]]]}
    ),
    "raw.parquet": parquet({"sha1": pa.array([None, bytes.fromhex(SHA1)], pa.binary(20))}),
    "a.jsonl": jsonl([{"sha256": "0" * 64, "description": code(1)}, {"sha256": SHA256.upper()}]),
    "a.csv": sheet([{"path": "a", "sha1": "0" * 40}, {"path": "b", "sha1": SHA1}]),
    "SHA256SUMS": f"{'0' * 64}  a\n{SHA256} *b\n",
    "bare.txt": f"{'0' * 40}\r\n{SHA1}\r\n",
}


@pytest.mark.parametrize("name", HASHES)
def test_hashes_show_exact_copies_and_no_more(scan, name):
    assert ("a.py", "exact", name, 1) in found(scan({name: HASHES[name], **CARD}))
    assert gaps(scan({}, {"a.py": code(9)})) == {("corpus.too-shallow", name)}
    assert scan({}, {"a.py": code(9)}, depth="exact").verdict == "pass"


ATTRIBUTES = {"attributes/tagger/a.jsonl": jsonl([{"id": SHA1, "attributes": {"score": [[0, 9, 0.5]]}}])}


@pytest.mark.parametrize(
    "files",
    [
        {},
        ATTRIBUTES,
        {"urls.txt": "https://example.org/a.gz\n" * 9},
        {"a.jsonl": jsonl(rows_of("s3://bucket/a.txt"))},
        {"a.tar": tarred({"0.jpg": bytes(99), "0.json": b'{"width": 1}', "0.cls": b"7"})},
        {**GOOD, "state.json": '{"_data_files": [{"filename": "gone.arrow"}]}'},
        {"load.py": code(3), "train.csv": sheet(rows_of(code(1), code(2)))[:-50]},
    ],
)
def test_a_card_does_not_make_up_for_missing_text(scan, files):
    assert scan({**CARD, **files}, depth="exact").verdict == "incomplete"


def test_what_describes_a_good_corpus_does_no_harm(scan):
    files = {**CARD, **ATTRIBUTES, "documents/a.jsonl": GOOD["good.jsonl"], "SHA256SUMS": f"{'0' * 64}  a\n"}
    assert scan(files).verdict == "pass"


@pytest.mark.parametrize("tree", [TREE, {"main.py": code(1)}])
def test_tables_and_assets_of_a_source_tree_are_mere_files(scan, tree):
    table = sheet([{"a": f"k{row}", "b": code(row, 1).strip()} for row in range(40)])
    others = {"bad.json": "[{", "none.csv": "", "a.pdf": b"%PDF-1.4\n\0", "n.csv": "a,b\n1,2\n", "t.csv": table}
    report = scan({**tree, **others}, {"t.csv": table + b"one,more\n"})
    assert (found(report)[0], gaps(report)) == (("t.csv", "near", "t.csv", None), set())


def test_webdataset_samples_are_named_by_their_member(scan):
    report = scan({"s.tar": tarred({"007.json": b'{"width": 1}', "007.txt": SECRET.encode()})})
    assert found(report) == [("a.py", "exact", "s.tar!/007.txt", None)]


def test_a_bad_member_costs_no_other(scan):
    report = scan({"a.zip": zipped({"a.jsonl.xz": SEALED["a.jsonl.xz"][:99], "b.py": SECRET})})
    assert (report.verdict, report.corpus.unread) == ("fail", ["a.zip!/a.jsonl.xz"])


def test_archives_past_the_limits_are_named(scan, monkeypatch):
    deep = SECRET.encode()
    for _ in range(reader.MAX_LAYERS + 1):
        deep = zipped({"z": deep})
    monkeypatch.setattr(reader, "MAX_UNPACKED", 0)
    report = scan({**GOOD, "deep.zip": deep, "large.zip": zipped({"a": bytes(1 << 20)})})
    assert report.corpus.unread == ["deep.zip" + "!/z" * reader.MAX_LAYERS, "large.zip"]


def test_documents_are_taken_once_and_hashed(tmp_path):
    documents = [bundlekit.Document(row, text) for row, text in enumerate([code(1), SECRET])]
    report = bundlekit.dedup(write(tmp_path / "repo/a.py", SECRET).parent, against=iter(documents))
    assert [(match.kind, match.document.id) for match in report.matches] == [("exact", "1")]
    one, two = corpus_of_documents(documents[:1]), corpus_of_documents(documents)
    assert [len(shard.documents) for corpus in (one, two) for shard in shards_of(corpus)] == [1, 2]
    assert corpus_digest(one) != corpus_digest(two)
