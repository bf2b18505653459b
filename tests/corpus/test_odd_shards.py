"""Shards that look whole and are not read, and shards that look faulty and are in order."""

import csv
import gzip
import io
import json
import os
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest

import bundlekit
from bundlekit._corpus import reader
from bundlekit._corpus.shards import find_corpus, shards_of
from bundlekit._dedup import executors, work_dir
from tests.corpus.test_labels import FORMATS
from tests.dedup.samples import SECRET, code, found, gaps, jsonl, parquet, rows_of, write

GOOD = {"good.jsonl": jsonl(rows_of(code(1)))}
IDS = random.Random(1).choices(range(50_000), k=600)
PROSE = "A small library that reads dates and times in many of the forms that people write, with tests for each. " * 30


@pytest.fixture
def verdicts(scan, tmp_path):
    """The verdict and the gaps' messages. An index must give the same verdict."""

    def run(corpus):
        report = scan(corpus)
        bundlekit.index(tmp_path / "corpus", tmp_path / "index")
        assert bundlekit.dedup(tmp_path / "repo", against=tmp_path / "index").verdict == report.verdict
        return report.verdict, " ".join(each.message for each in report.findings if each.code.startswith("corpus."))

    return run


def array_file(values):
    np.save(sink := io.BytesIO(), values)
    return sink.getvalue()


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "row",
    [
        {"input_ids": IDS, "repo_description": PROSE},
        {"input_ids": IDS},
        {"tokens": [IDS, IDS], "text": "Only the first few words"},
        {"token_ids": json.dumps(IDS), "prompt": PROSE[:400]},
    ],
)
def test_tokens_without_their_text(verdicts, kind, row):
    verdict, message = verdicts({f"a.{kind}": FORMATS[kind]([row] * 20)})
    assert (verdict, "The tokens were not read" in message) == ("incomplete", True)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
@pytest.mark.parametrize("row", [{"sample": {"input_ids": IDS}}, {"x": IDS}])
def test_tokens_under_other_names(verdicts, kind, row):
    assert verdicts({f"a.{kind}": FORMATS[kind]([{**row, "description": PROSE}])})[0] == "incomplete"


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "row",
    [
        {"input_ids": IDS + [0] * 8000, "labels": IDS, "text": code(2)},
        {"input_ids": IDS, "question": code(2)},
        {"embedding": [each / 7 for each in IDS], "lines": IDS, "marks": sorted(IDS), "tokens": 600, "text": "A note"},
    ],
)
def test_numbers_that_hide_no_text(verdicts, kind, row):
    assert verdicts({f"a.{kind}": FORMATS[kind]([row] * 3)}) == ("pass", "")


@pytest.mark.parametrize("beside", [{}, {"prepare.py": code(3)}])
@pytest.mark.parametrize("name", ["train.bin", "shard_0.npy", "000_tokens.ds"])
def test_a_file_of_tokens(verdicts, name, beside):
    ids = np.array(IDS, np.uint16)
    verdict, message = verdicts({**GOOD, **beside, name: array_file(ids) if name.endswith("npy") else ids.tobytes()})
    assert (verdict, "The tokens were not read" in message) == ("incomplete", True)


def test_a_file_of_embeddings(verdicts):
    assert verdicts({**GOOD, "train.npy": array_file(np.array(IDS, np.float32))}) == ("pass", "")


@pytest.mark.parametrize("plain_rows", [0, 1200])
@pytest.mark.parametrize("header", [("id", "text"), ("text", "id"), ("n", "what"), ("text",)], ids="-".join)
@pytest.mark.parametrize(
    "dialect",
    [
        {"delimiter": "\t", "quoting": csv.QUOTE_NONE, "quotechar": None},  # pandas
        {"delimiter": ",", "quoting": csv.QUOTE_NONE},
        {"delimiter": ",", "doublequote": False, "quoting": csv.QUOTE_ALL},  # Spark
    ],
)
def test_cells_with_backslash_escapes(scan, dialect, header, plain_rows):
    text = '"""A test."""\n\tsay("a\\n", \\\n' + SECRET
    texts = [*["nothing " * 130] * plain_rows, code(1), text, code(2)]
    rows = ([each if name in ("text", "what") else row for name in header] for row, each in enumerate(texts))
    csv.writer(sink := io.StringIO(), escapechar="\\", **dialect).writerows([header, *rows])
    name = "a.tsv" if dialect["delimiter"] == "\t" else "a.csv"
    report = scan({name: sink.getvalue()}, {"a.py": text})
    assert (found(report)[0], gaps(report)) == (("a.py", "exact", name, plain_rows + 1), set())
    assert report.corpus.documents == len(texts)


def test_a_backslash_that_escapes_nothing(scan):
    report = scan({"a.csv": "text,folder\n" + "Some words,C:\\docs\\\n" * 5})
    assert (report.verdict, report.corpus.documents) == ("pass", 5)


def test_escapes_in_a_ragged_table(verdicts):
    assert verdicts({"a.tsv": "id\ttext\n1\n2\tone \\\ntwo\n"})[0] == "incomplete"


def cut(path):
    os.truncate(path, path.read_bytes().index(b"\n", path.stat().st_size // 2) + 1)


def grow(path):
    with path.open("ab") as file:
        file.write(jsonl(rows_of(SECRET)))


def swap(path):
    write(path.with_name("new"), path.read_bytes().replace(b"name_", b"same_")).replace(path)


@pytest.mark.parametrize("change", [cut, grow, swap, os.remove])
@pytest.mark.parametrize(("name", "rows"), [("a.jsonl", 5), ("a.jsonl", 1000), ("a.jsonl", 5000), ("a.txt", 1000)])
@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_file_that_changes_while_it_is_read(tmp_path, monkeypatch, change, name, rows, is_indexed):
    shard = write(tmp_path / "corpus" / name, jsonl(rows_of(code(1))) * rows if "json" in name else code(1) * rows)
    repo, against, batches = write(tmp_path / "repo/a.py", SECRET).parent, shard.parent, reader.ShardReader._in_order

    def changing(self, inner):
        for number, batch in enumerate(batches(self, inner)):
            if not number:
                change(shard)
            yield batch

    monkeypatch.setattr(reader.ShardReader, "_in_order", changing)
    if is_indexed:
        bundlekit.index(against, against := tmp_path / "index", jobs=1)
    report = bundlekit.dedup(repo, against=against, jobs=1)
    assert report.verdict != "pass"
    assert (report.corpus.unread, any("It changed" in each.message for each in report.findings)) == ([name], True)


def test_a_workers_copy_of_a_file_has_not_changed(tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl(rows_of(code(1))))
    job = executors.job_of(*shards_of(find_corpus(str(path))))
    shutil.copy2(path, tmp_path / "copy").replace(path)
    with executors.shared_in_process("run", lambda shard, _: shard.sources[0].has_changed()):
        assert (
            work_dir.decode_result(executors.run_submission(executors.WorkerRequest("run", 0, job)).result, job.shard)
            is False
        )


EMPTY_PARTS = {
    "a.parquet": parquet({"text": pa.array([], pa.string())}),
    "a.jsonl.gz": gzip.compress(b""),
    "blank.jsonl": "\n\n",
    "a.json": "[]",
    "a.csv": "id,text\n",
    "part-00001-c000.json": "",
    "part-00001-c000.csv": "",
}


@pytest.mark.parametrize("name", EMPTY_PARTS)
def test_an_empty_part(verdicts, tmp_path, name):
    marks = {"_SUCCESS": "", f".{name}.crc": b"crc\0\0\0\2\0", "_committed_17": '{"added":["a"],"removed":[]}'}
    assert verdicts({name: EMPTY_PARTS[name], **marks})[0] == "incomplete"
    assert verdicts(GOOD) == ("pass", "")
    parts = [tmp_path / "corpus" / each for each in (name, *GOOD)]
    assert [bundlekit.dedup(tmp_path / "repo", against=each).verdict for each in (parts, parts[0])] == [
        "pass",
        "incomplete",
    ]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("text", ["12", "3.14 15 92", "1234567890" * 4, "1234567890" * 50])
def test_a_text_column_of_digits(verdicts, kind, text):
    assert verdicts({f"a.{kind}": FORMATS[kind](rows_of(text, text))}) == ("pass", "")


def test_a_status_code_is_no_text(verdicts):
    assert verdicts({"a.csv": "url,code\nhttps://a.example/,200\n"})[0] == "incomplete"
