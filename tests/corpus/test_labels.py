import base64
import csv
import gzip
import hashlib
import io
import json

import pyarrow as pa
import pytest

import bundlekit
from bundlekit import Limits, UsageError
from bundlekit._corpus.model import ReadOptions
from bundlekit._corpus.reader import ShardReader
from bundlekit._corpus.shards import find_corpus, shards_of
from bundlekit._dedup.coverage import require_fields
from tests.dedup.samples import SECRET, jsonl, parquet, write


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_arrow(rows):
    table, sink = pa.Table.from_pylist(rows), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


NESTING = {
    "jsonl": jsonl,
    "json": json.dumps,
    "arrow": as_arrow,
    "parquet": lambda rows: parquet(pa.Table.from_pylist(rows)),
}
FORMATS = {**NESTING, "csv": as_csv}


@pytest.fixture
def labels(tmp_path):
    """The id, repo and path of each text or digest in the field `content`."""

    def read(kind, rows, text_field=None, id_field=None, **fields):
        path = write(tmp_path / f"a.{kind}", FORMATS[kind](rows) if kind in FORMATS else rows)
        reading, origins = ReadOptions(text_field, id_field, Limits(), (), **fields), []
        (shard,) = shards_of(find_corpus(str(path)))
        reader = ShardReader(shard, reading, lambda _: None)
        for batch in reader.batches():
            if batch.digest_size or batch.field.endswith("content"):
                origins += map(batch.origin, range(len(batch.offsets) - 1))
        require_fields({"": reader.ledger}, reading)
        return [(each.id, each.repo, each.path) for each in origins]

    return read


@pytest.mark.parametrize("text_field", [None, "content"])
@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("repo", "path"),
    [("repo", "path"), ("Repo Name", "FilePath"), ("max_stars_repo_name", "max_stars_repo_path"), ("PROJECT", "file")],
)
def test_known_columns(labels, kind, repo, path, text_field):
    rows = [{"id": n, repo: f"acme/shop{n}", path: f"src/My Café {n}.py", "content": SECRET} for n in range(2)]
    assert labels(kind, rows, text_field) == [(f"{n}", f"acme/shop{n}", f"src/My Café {n}.py") for n in range(2)]


@pytest.mark.parametrize("text_field", [None, "content"])
@pytest.mark.parametrize("kind", NESTING)
def test_nested_columns(labels, kind, text_field):
    meta = {"repo_name": "acme/shop", "path": "a.py"}
    rows = [{"content": SECRET, "license": {"path": "LICENSE"}, "Meta": each} for each in (None, meta)]
    assert labels(kind, rows, text_field) == [(None, None, None), (None, "acme/shop", "a.py")]


@pytest.mark.parametrize("kind", NESTING)
def test_joined_files_have_a_repo_and_no_path(labels, kind):
    files = [{"path": name, "content": SECRET} for name in ("a.py", "b.py")]
    rows = [{"repo": "acme/shop", "files": files}, {"repo": "acme/one", "files": files[:1]}]
    assert labels(kind, rows) == [(None, "acme/shop", None), (None, "acme/one", "a.py")]


@pytest.mark.parametrize("kind", FORMATS)
def test_named_columns(labels, kind):
    rows = [{"repo": "no/no", "path": "no.py", "from": "Our Shop", "where": "a.py", "content": SECRET}]
    assert labels(kind, rows, "content", repo_field="from", path_field="where") == [("no.py", "Our Shop", "a.py")]
    for option in ("repo", "path"):
        with pytest.raises(UsageError, match=f"--{option}-field: .* no field named 'nope'"):
            labels(kind, rows, **{f"{option}_field": "nope"})


@pytest.mark.parametrize(
    "address",
    [
        "https://github.com/acme/shop",
        "https://me:hunter2@www.github.com/acme/shop.git?x=1#y",
        "git@github.com:acme/shop.git",
        "github.com/acme/shop/blob/main/a.py",
        "https://gitlab.com/acme/shop/-/tree/main",
    ],
)
def test_a_repo_address(labels, address):
    assert labels("jsonl", [{"repo_url": address, "content": SECRET}]) == [(None, "acme/shop", None)]


def test_the_first_line_of_starcoder(labels):
    starts = ["<reponame>acme/shop<filename>a b.py<gh_stars>1-10\n", "<filename>b.py\n", "<rect>\n"]
    found = labels("parquet", [{"content": start + SECRET} for start in starts])
    assert found == [(None, "acme/shop", "a b.py"), (None, None, "b.py"), (None, None, None)]


def test_hashes_and_packed_cells(labels):
    digest, packed = hashlib.sha256(b"a").hexdigest(), base64.b64encode(gzip.compress(SECRET.encode())).decode()
    row, expected = {"repo_name": "acme/shop", "path": "a.py"}, ("a.py", "acme/shop", "a.py")
    assert labels("parquet", [{**row, "sha256": digest}]) == [expected]
    assert labels("jsonl", [{**row, "content": packed}]) == [expected] * 2
    assert labels("sha256", f"{digest}  src/a b.py\n") == [("src/a b.py", None, "src/a b.py")]


KEY = "ghp_" + "Zq7Xw2Lk9Vb4Nm8Rt1Yc5Hd3Fg6Js0PaUeKi"


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("url", "https://me:hunter2@a.example/b?token=hunter2#c", "https://a.example/b"),
        ("url", "a.example/b?token=hunter2", "a.example/b"),
        ("url", "https://a.example/b;jsessionid=hunter2", "https://a.example/b"),
        ("url", f"https://a.example/{KEY}/b", None),
        ("url", "https://a.example/go/b%3Ftoken%3Dhunter2", None),
        ("id", "me:hunter2@a.example/b", "a.example/b"),
        ("id", KEY, None),
        ("id", "eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.c2ln", None),
        ("id", "q7XwZ2Lk9Vb4Nm8Rt1Yc5Hd3Fg6", None),
        ("id", "Our plan for the spring", None),
        ("id", "如何重置管理员密码", None),
        ("title", "Plan", None),
        ("filename", "Why did the build fail? See main.py", None),
        ("path", "import os\nimport sys", None),
        ("path", "Our plan for the spring", None),
        *(
            ("id", each, each)
            for each in ("acme/shop#12", "<urn:uuid:39147604-bfbe-4ed5-b19c-54105f8ae8a7>", "a1" * 32)
        ),
        *(
            ("path", each, each)
            for each in (
                "C#/My App/Program.cs",
                "文档/使用说明书.md",
                "My Project/Makefile",
                "app/(shop)/[id]/icon@2x.png",
                "db/20200101123456_AddUserAccountSettingsTable.cs",
            )
        ),
    ],
)
def test_a_guessed_id_has_no_secret_and_no_free_text(labels, kind, column, value, expected):
    rows = [{column: value, "content": SECRET}]
    assert labels(kind, rows) == [(expected, None, expected if column == "path" else None)]
    assert labels(kind, rows, id_field=column)[0][0] == value


def test_reports_and_indexes_carry_no_corpus_text(scan, tmp_path):
    phrase, digest = "Reset the hunter2 password", hashlib.sha256(SECRET.encode()).hexdigest()
    corpus = {
        "labels.jsonl": jsonl([{"id": phrase, "repo": phrase, "url": "http://a.example/?t=hunter2", "text": SECRET}]),
        "keys.jsonl": jsonl([{phrase: {"text": SECRET}, "http://a.example/?t=hunter2": SECRET}]),
        "no-text.jsonl": jsonl([{phrase: 1}]),
        "no-header.csv": f'{phrase},b\n"{SECRET}",c\n',
        "hashes.jsonl": jsonl([{phrase: digest}]),
        "list.txt": f"{digest} {phrase}\n",
        "cell.parquet": parquet({phrase: [gzip.compress(SECRET.encode())[:-9]]}),
    }
    direct = scan(corpus)
    bundlekit.index(tmp_path / "corpus", tmp_path / "index")
    for report in (direct, bundlekit.dedup(tmp_path / "repo", against=tmp_path / "index")):
        assert "(key).text" in report.corpus.fields
        assert report.matches
        assert "hunter2" not in repr(report)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1], pa.timestamp("ns")), "1970-01-01 00:00:00.000000001"),
        (pa.array([1], pa.timestamp("ns", "Nowhere/Land")), "1"),
        (pa.array([1], pa.duration("ns")), "1"),
        (pa.array([1], pa.time64("ns")), "00:00:00.000000001"),
        (pa.array([1], pa.date32()), "1970-01-02"),
        (pa.array([7], pa.decimal128(9)), "7"),
        (pa.array(["a"]).dictionary_encode(), "a"),
        (pa.array([bytes(16)], pa.binary(16)), None),
        (pa.array([[1]], pa.list_(pa.timestamp("ns"))), None),
        (pa.array([{"at": 1 << 62}], pa.struct({"at": pa.timestamp("us")})), None),
        (pa.nulls(1), None),
    ],
    ids=lambda each: str(getattr(each, "type", "")),
)
def test_an_id_of_any_type(scan, column, expected):
    corpus = {"a.parquet": parquet({"id": column, "text": [SECRET]})}
    assert scan(corpus).matches[0].document.id == expected
    assert scan(corpus, id_field="id").verdict == "fail"
