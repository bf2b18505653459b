"""Text that no single cell shows, and files that only look like a corpus."""

import base64
import gzip
import json
import tarfile

import pyarrow as pa
import pytest
import zstandard

import bundlekit
from bundlekit._corpus import reader
from tests.corpus.test_formats import sheet, tarred, zipped
from tests.dedup.samples import SECRET, code, found, gaps, jsonl, parquet, rows_of, write

GOOD = {"good.jsonl": jsonl(rows_of(code(1)))}
SAID = [code(f"turn {turn}", 3) for turn in range(30)]
CHAT = [{"role": role, "content": text} for said in SAID for role, text in (("assistant", said), ("user", "Go on."))]
CHATS = {
    "bare.json": json.dumps(CHAT),
    "wrapped.json": json.dumps({"data": CHAT}, indent=1),
    "lines.jsonl": jsonl(CHAT),
    "sharegpt.jsonl.gz": gzip.compress(jsonl({"from": "gpt", "value": said} for said in SAID)),
    "events.jsonl": jsonl({"message": {"role": "assistant", "content": [{"text": said}]}} for said in SAID),
    "steps.jsonl": jsonl({"step_id": 1, "source": "agent", "message": said} for said in SAID),
    "rows.parquet": parquet({"role": ["assistant"] * len(SAID), "content": SAID}, row_group_size=2),
    "rows.csv": sheet(CHAT),
}
BYTES = SECRET.encode()
CELLS = {
    "gzip": gzip.compress(BYTES),
    "zstd": zstandard.compress(BYTES),
    "tar.gz": gzip.compress(tarred({"a.py": BYTES})),
    "zip": zipped({"a.py": BYTES}),
    "base64": base64.encodebytes(BYTES),
    "gzip in base64": base64.b64encode(gzip.compress(BYTES)),
}


def both_ways(path, tmp_path):
    """The direct scan, which an index of the same corpus must agree with."""
    bundlekit.index(tmp_path / "corpus", tmp_path / "index", jobs=1)
    direct, indexed = (bundlekit.dedup(path, against=tmp_path / name) for name in ("corpus", "index"))
    assert (found(direct), gaps(direct)) == (found(indexed), gaps(indexed))
    return direct


@pytest.mark.parametrize("name", CHATS)
def test_a_chat_with_a_message_in_each_row(task, tmp_path, name):
    steps = [{"source": "agent", "message": said} for said in SAID]
    task.write("trajectories/x/trajectory.json", json.dumps({"steps": steps}))
    write(tmp_path / "corpus" / name, CHATS[name])
    best = both_ways(task, tmp_path).matches[0]
    assert (best.role, best.kind, best.document.source) == ("trajectory", "near", name)


def test_a_text_with_a_line_in_each_row(scan, monkeypatch):
    monkeypatch.setattr(reader, "RUN_SIZE", 5000)
    lines = (code(1, 600) + SECRET + code(2, 600)).splitlines()
    report = scan({"a.parquet": parquet({"text": lines})})
    assert (found(report), report.corpus.documents) == ([("a.py", "near", "a.parquet", 512)], len(lines))


def test_rows_with_ids_of_their_own_are_not_joined(scan):
    assert scan({"a.jsonl": jsonl(rows_of(*SECRET.splitlines()))}).verdict == "pass"


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_that_holds_a_file(scan, tmp_path, name):
    scan({"a.parquet": parquet({"id": ["x", "y"], "text": [code(1)] * 2, "blob": [None, CELLS[name]]})})
    report = both_ways(tmp_path / "repo", tmp_path)
    assert (found(report), gaps(report)) == ([("a.py", "exact", "a.parquet", 1)], set())
    assert (report.matches[0].document.id, report.matches[0].document.field) == ("y", "blob")


@pytest.mark.parametrize("cell", [CELLS["gzip"][:99], b"7z\xbc\xaf\x27\x1c" + bytes(99)], ids=["cut", "7z"])
def test_a_cell_that_cannot_be_opened_is_no_pass(scan, cell):
    assert gaps(scan({"a.parquet": parquet({"text": [code(1)], "blob": [cell]})})) == {
        ("corpus.unreadable", "a.parquet")
    }


def test_pictures_and_digests_in_cells_do_no_harm(scan):
    columns = {"text": [code(1)], "image": [base64.b64encode(b"\x89PNG" + bytes(99))], "raw": [CELLS["gzip"][:32]]}
    assert scan({"a.parquet": parquet(columns)}).verdict == "pass"


def test_a_text_that_is_a_key(scan):
    assert found(scan({"a.jsonl": jsonl([{SECRET: 1, "text": code(1)}])})) == [("a.py", "near", "a.jsonl", None)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.txt"])
@pytest.mark.parametrize("reply", ["404: Not Found", "Entry not found\n", json.dumps({"error": code(1, 5)})])
def test_a_saved_error_message_is_no_shard(scan, name, reply):
    assert gaps(scan({**GOOD, name: reply})) == {("corpus.unreadable", name)}


def test_rows_that_speak_of_errors_are_rows(scan):
    assert scan(
        {"a.jsonl": jsonl([{"error": code(1, 4)}] * 2), "b.jsonl": jsonl([{"error": None, "text": code(2, 4)}])}
    )


def test_prose_and_a_script_s_messages_are_no_error_messages(scan):
    assert scan({"a.txt": "Forbidden fruit is said to taste the sweetest.\n"})
    assert scan({"load.py": code(1), "en.json": '{"errors": {"404": "Not found"}}'})


@pytest.fixture
def index(tmp_path):
    bundlekit.index(write(tmp_path / "theirs.py", SECRET), tmp_path / "corpus/sent")
    return tmp_path / "corpus/sent"


def test_an_index_inside_a_corpus_must_be_named(scan, tmp_path, index):
    report = scan(GOOD)
    assert (report.verdict, gaps(report)) == ("incomplete", {("corpus.unreadable", "sent")})
    assert "Name the index itself" in report.findings[0].hint
    both_ways(tmp_path / "repo", tmp_path)
    named = bundlekit.dedup(tmp_path / "repo", against=[tmp_path / "corpus", index])
    assert (named.verdict, gaps(named)) == ("fail", set())


def test_an_index_that_is_packed_or_given_in_parts(tmp_path, index):
    with tarfile.open(tmp_path / "sent.tgz", "w:gz") as archive:
        archive.add(index, "sent")
    repo = write(tmp_path / "repo/a.py", SECRET).parent
    for path in (tmp_path / "sent.tgz", *index.glob("bundlekit-index.[jd]*")):
        report = bundlekit.dedup(repo, against=path)
        assert (report.verdict, "Name the index itself" in report.findings[0].hint) == ("incomplete", True)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_fingerprint_file_inside_a_corpus(scan, tmp_path, pack):
    bundlekit.fingerprint(write(tmp_path / "theirs/a.py", SECRET).parent, tmp_path / "a.fp")
    report = scan({**GOOD, "sent": pack((tmp_path / "a.fp").read_bytes())})
    assert (report.verdict, gaps(report)) == ("incomplete", {("corpus.unreadable", "sent")})


@pytest.mark.parametrize("text", [SECRET, SECRET + "end"], ids=["exact", "near"])
def test_ties_go_by_name_whether_files_or_rows(scan, tmp_path, text):
    rows = jsonl(rows_of(text))
    scan(
        {
            "a.py": text,
            "b.jsonl": rows,
            "c.tar": tarred({"x.py": text.encode()}),
            "d.jsonl": rows,
            "e.py": text,
            "f.jsonl": rows,
        }
    )
    sources = [match.document.source for match in both_ways(tmp_path / "repo", tmp_path).matches]
    assert sources == ["a.py", "b.jsonl", "c.tar!/x.py", "d.jsonl", "e.py"]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        *(("part-0.json.deflate", b"\x78\x9c"), ("a.jsonl.gz.gpg", b"\x85"), ("a.txt.Z", b"\x1f\x9d\x90")),
        *(("a", b"LZIP\x01"), ("a", b"\x89LZO\x00"), ("part-0", b"SEQ\x06"), ("a", b"FEA1\x00")),
    ],
)
def test_a_shard_in_a_rarer_format_is_no_mere_binary_file(scan, name, start):
    assert gaps(scan({**GOOD, name: start + bytes(range(256))})) == {("corpus.unreadable", name)}


def test_a_struct_with_two_fields_of_one_name(scan):
    column = pa.StructArray.from_arrays([pa.array([SECRET]), pa.array([1])], ["a", "a"])
    assert found(scan({"a.parquet": parquet({"text": [code(1)], "c": column})})) == [("a.py", "exact", "a.parquet", 0)]


def test_categories_kept_as_string_views(scan):
    column = pa.DictionaryArray.from_arrays(pa.array([None, 0]), pa.array([SECRET], pa.string_view()))
    table, sink = pa.table({"text": column}), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    assert found(scan({"a.arrow": sink.getvalue().to_pybytes()})) == [("a.py", "exact", "a.arrow", 1)]
