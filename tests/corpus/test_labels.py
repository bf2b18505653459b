import base64
import csv
import gzip
import hashlib
import io
import json

import pyarrow as pa
import pytest

from bundlekit import Limits, UsageError
from bundlekit._corpus.model import Reading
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
        reading, origins = Reading(text_field, id_field, Limits(), (), **fields), []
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
