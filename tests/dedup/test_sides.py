"""What may stand on each side of a scan: fingerprint files, indexes, hashes and documents."""

import base64
import hashlib
import json

import pytest

import bundlekit
from bundlekit import Document
from bundlekit._findings.errors import UsageError
from tests.dedup.samples import SECRET, code, jsonl, rows_of, write

LIBRARY = {"lib/a.py": code(1), "lib/b.py": code(2), "lib/__init__.py": ""}


@pytest.fixture(autouse=True)
def _sides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (LIBRARY | {"own.py": SECRET}).items():
        write(tmp_path / "repo" / name, text)
    for name, text in LIBRARY.items():
        write(tmp_path / "tree" / name, text)
    write(tmp_path / "rows.jsonl", jsonl(rows_of(code(1), code(2))))
    write(tmp_path / "clean.jsonl", jsonl(rows_of(code(3))))


def test_a_fingerprint_file_gives_entries_in_place_of_paths_and_lines():
    bundlekit.fingerprint("repo", "repo.fp")
    report = bundlekit.dedup("repo.fp", against=[Document("x", SECRET + "end")])
    [match] = json.loads(report.to_json())["matches"]
    assert (match["entry"], match.keys() & {"path", "lines"}, report.findings[1].path) == (5, set(), "entry 5")
    assert len(report.parameters.fingerprint_files) == 1
    assert "small file" in report.overlap.blind_spots[1]


@pytest.mark.parametrize("ours", ["repo", "repo.fp"])
@pytest.mark.parametrize(("theirs", "identical"), [("tree", True), ("index", True), ("rows.jsonl", False)])
def test_a_copied_folder_is_one_finding(ours, theirs, identical):
    bundlekit.fingerprint("repo", "repo.fp")
    bundlekit.index("tree", "index")
    report = bundlekit.dedup(ours, against=theirs)
    assert [finding.path for finding in report.findings] == ["", "lib" if ours == "repo" else "entries 2-4"]
    assert [(folder.files, folder.identical) for folder in report.overlap.folders] == [(3, identical)]


def test_renamed_never_passes_where_either_side_lacks_it():
    for name, renamed in (("plain", False), ("blind", True)):
        bundlekit.fingerprint("repo", f"{name}.fp", renamed=renamed)
        bundlekit.index("clean.jsonl", name, renamed=renamed)
    pairs = [("plain.fp", "blind"), ("blind.fp", "plain"), ("blind.fp", "blind")]
    verdicts = [bundlekit.dedup(ours, against=theirs, renamed=True).verdict for ours, theirs in pairs]
    assert verdicts == ["incomplete", "incomplete", "pass"]


@pytest.mark.parametrize("theirs", ["index", "hashes.jsonl"])
def test_a_shallow_side_passes_only_at_its_own_depth(tmp_path, theirs):
    bundlekit.index("clean.jsonl", "index", depth="exact")
    write(tmp_path / "hashes.jsonl", jsonl([{"sha256": hashlib.sha256(b"other").hexdigest()}]))
    report = bundlekit.dedup("repo", against=theirs)
    assert (report.verdict, report.findings[0].code) == ("incomplete", "corpus.too-shallow")
    assert report.overlap.blind_spots
    assert bundlekit.dedup("repo", against=theirs, depth="exact").headline == "pass, only exact copies were looked for"


def test_corpora_indexes_and_documents_mix():
    bundlekit.index("rows.jsonl", "index")
    report = bundlekit.dedup("repo", against=[Document(7, SECRET), "index", "clean.jsonl"])
    assert [match.document.corpus for match in report.matches] == ["index", "index", "(documents)"]
    assert report.corpus.documents == 4


@pytest.mark.parametrize("nothing", [[], iter(())])
def test_no_documents_is_no_pass(nothing):
    assert bundlekit.dedup("repo", against=nothing).verdict == "incomplete"


@pytest.mark.parametrize(
    ("ours", "options"),
    [
        ("index", {"against": "tree"}),
        ("tree", {"against": "repo.fp"}),
        ("repo", {"against": [("id", "text")]}),
        ("repo", {"against": None}),
        ("repo", {"against": "index", "text_field": "text"}),
        ("repo", {"against": "tree", "depth": "deep"}),
        ("repo", {"against": "tree", "depth": "exact", "renamed": True}),
    ],
)
def test_wrong_requests(ours, options):
    bundlekit.fingerprint("repo", "repo.fp")
    bundlekit.index("tree", "index")
    with pytest.raises(UsageError):
        bundlekit.dedup(ours, **options)


def test_an_attestation_binds_the_corpus_and_the_parameters(tmp_path):
    bundlekit.keygen("lab", passphrase="")
    first = bundlekit.dedup("repo", against="clean.jsonl", renamed=True, attest="scan.json", key="lab")
    predicate = json.loads(base64.b64decode(json.loads((tmp_path / "scan.json").read_text())["payload"]))["predicate"]
    assert (predicate["corpus"]["digest"], predicate["parameters"]["renamed"]) == (first.corpus.digest, True)
    write(tmp_path / "clean.jsonl", jsonl(rows_of(code(4))))
    second = bundlekit.dedup("repo", against="clean.jsonl", attest="again.json", key="lab")
    assert first.corpus.digest != second.corpus.digest
