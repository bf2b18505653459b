import gzip
import os

import pyarrow as pa
import pytest
import zstandard

import bundlekit
from tests.dedup.samples import SECRET, code, found, gaps, jsonl, parquet, rows_of

GOOD = {"good.jsonl": jsonl(rows_of(code(1)))}
ROWS = jsonl(rows_of(code(2), code(3)))
TABLE = parquet({"text": [code(2), code(3)]})
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12\n"


def flipped():
    data = bytearray(parquet({"text": [code(2)]}, write_page_checksum=True, compression="none"))
    data[100] ^= 1
    return bytes(data)


UNREADABLE = {
    "cut.parquet": TABLE[:-9],
    "flipped.parquet": flipped(),
    "error-page.parquet": "<html>Not found</html>",
    "cut.jsonl": ROWS[:-20],
    "cut-character.jsonl": ROWS + '{"text": "é'.encode()[:-1],
    "cut.jsonl.gz": gzip.compress(ROWS)[:-4],
    "cut.jsonl.zst": zstandard.compress(ROWS)[:-4],
    "trailing.jsonl.zst": zstandard.compress(ROWS) + b"more",
    "pointer.parquet": POINTER,
    "pointer.jsonl.gz": POINTER,
    "pointer.py": POINTER,
    "a.jsonl.br": b"\x1b\x03\x00\xf8",
}
EMPTY = {
    "a.jsonl": "",
    "a.jsonl.zst": "",
    "zero.parquet": "",
    "a.csv": "Service Unavailable\n",
    "part-00000.parquet": "",
    "part-00000.json.gz": "",
}
NO_TEXT = {
    "attributes.jsonl": jsonl([{"id": "a", "source": "web", "attributes": {"score": [[0, 9, 0.5]]}}]),
    "nulls.jsonl": jsonl(rows_of(None, "")),
    "end-of-text.jsonl": jsonl(rows_of("<|endoftext|>", "<s> </s>\n", "[PAD]" * 9000)),
    "end-of-text.parquet": parquet({"text": ["<|im_start|><|im_end|>"]}),
    "tokens.parquet": parquet({"input_ids": [[1, 2, 3]]}),
    "nulls.parquet": parquet({"text": pa.array([None], pa.string())}),
}
CASES = {"corpus.unreadable": UNREADABLE, "corpus.empty": EMPTY, "corpus.no-text": NO_TEXT}


@pytest.mark.parametrize(("finding", "name"), [(finding, name) for finding in CASES for name in CASES[finding]])
def test_one_bad_shard_among_good_ones_is_named(scan, finding, name):
    report = scan({**GOOD, name: CASES[finding][name]})
    assert (report.verdict, gaps(report)) == ("incomplete", {(finding, name)})
    assert report.corpus.unread == ([name] if finding == "corpus.unreadable" else [])


def test_a_pointer_says_what_to_run(scan):
    assert "git lfs pull" in scan({"a.parquet": POINTER}).findings[0].hint


@pytest.mark.parametrize("files", [{}, {"_SUCCESS": ""}, {"a.png": bytes(600)}, {"a.txt": f"{'a' * 64}\n" * 9}])
def test_a_folder_without_text(scan, files):
    assert scan(files).verdict == "incomplete"


def test_bad_rows_are_named_and_the_scan_goes_on(scan):
    report = scan({"a.jsonl": ROWS + b"oops\n" + b"[" * 5000 + b"\n" + jsonl(rows_of(SECRET))})
    assert (report.verdict, found(report)) == ("fail", [("a.py", "exact", "a.jsonl", 4)])
    assert any("row 2, row 3 " in finding.message for finding in report.findings)


def test_a_line_past_the_limit_names_the_option(scan):
    report = scan({"a.jsonl": b'{"text": "a"}\n' + ROWS}, limits=bundlekit.Limits(max_line_size=1000))
    assert report.verdict == "incomplete"
    assert "--max-line-size" in report.findings[0].hint


def test_a_shard_without_the_chosen_field(scan):
    report = scan({**GOOD, "b.parquet": parquet({"content": [SECRET]})}, text_field="text")
    assert gaps(report) == {("corpus.no-text", "b.parquet")}


def test_pipes_broken_links_and_locked_folders(scan, tmp_path, monkeypatch):
    (tmp_path / "corpus/locked").mkdir(parents=True)
    os.mkfifo(tmp_path / "corpus/pipe")
    (tmp_path / "corpus/link").symlink_to("gone")
    scandir = os.scandir

    # Root may list any folder, so permissions alone would not show this.
    def refusing(path):
        if str(path).endswith("corpus/locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert scan(GOOD).corpus.unread == ["link", "locked", "pipe"]


def test_special_tokens_are_no_text_and_hide_none(scan):
    assert scan({"a.txt": "<|endoftext|>\n" * 3}).verdict == "incomplete"
    assert scan({"a.txt": "", "b.jsonl": jsonl(rows_of("<|endoftext|>" * 9000 + code(1)))}).verdict == "pass"
