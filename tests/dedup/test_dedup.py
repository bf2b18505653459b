import json
import pickle
import random
import subprocess
import sys
import tarfile

import pytest

import bundlekit
from bundlekit._corpus.model import ReadOptions
from bundlekit._corpus.shards import find_corpus, shards_of
from bundlekit._dedup import scan as scan_module
from bundlekit._dedup.query import Probe, Sketch, build_query
from bundlekit._fingerprint import backend
from bundlekit._fingerprint.scoring import fingerprint
from bundlekit._report.report import BundleInfo
from bundlekit._report.terminal import render
from bundlekit._util.limits import Limits
from tests.dedup.samples import SECRET, code, found, jsonl, parquet, rows_of, write

MANIFEST = {"format": "predev-task/1", "id": "t", "version": "1", "producer": "p", "source": {"license": "MIT"}}
LONG = code("long", 200)
PART = "".join(LONG.splitlines(keepends=True)[50:80])


def test_unrelated_text_passes(scan):
    report = scan({"a.jsonl": jsonl(rows_of(code(1), code(2)))})
    assert (report.verdict, report.matches, report.corpus.documents) == ("pass", [], 2)


def test_a_reformatted_copy_inside_a_larger_document(scan):
    copy = SECRET.replace("    ", "\t").replace("'", '"').replace("\n", "\r\n")
    report = scan({"x/s.parquet": parquet({"id": ["a", "b"], "content": [code(1), LONG + copy + code(2)]})})
    assert json.loads(report.to_json())["matches"] == [
        {
            "path": "a.py",
            "role": "repo",
            "kind": "near",
            "containment": 1.0,
            "coverage": 1.0,
            "lines": [[1, 40]],
            "severity": "error",
            "document": {"source": "x/s.parquet", "row": 1, "id": "b", "field": "content"},
            "documents": 1,
        }
    ]
    assert (report.verdict, report.findings[1].code, report.findings[1].path) == ("fail", "dedup.overlap", "a.py")


def test_a_part_is_a_warning_in_a_repo_and_names_its_lines(scan):
    report = scan({"b.py": PART}, {"a.py": LONG})
    [match] = report.matches
    [(first, last)] = match.lines
    assert (report.verdict, match.kind, match.severity) == ("pass", "partial", "warning")
    assert 51 <= first <= 53 and 78 <= last <= 80


@pytest.mark.parametrize("manifest", [json.dumps(MANIFEST), "{broken"])
def test_a_part_is_an_error_in_the_instruction_solution_and_tests(scan, manifest):
    paths = ["README.md", "env/environment/repo/a.py", "env/instruction.md", "env/solution/a.sh", "env/tests/a.py"]
    files = {path: code(path, 200) for path in paths}
    report = scan({"b.py": "".join(text[:2000] for text in files.values())}, {"manifest.json": manifest} | files)
    assert [(match.role, match.severity) for match in report.matches] == [
        ("other", "warning"),
        ("repo", "warning"),
        ("instruction", "error"),
        ("solution", "error"),
        ("tests", "error"),
    ]


def test_pieces_in_different_documents_do_not_add_up(scan):
    lines = SECRET.splitlines(keepends=True)
    assert scan({"a.jsonl": jsonl(rows_of(*("".join(lines[at : at + 5]) for at in range(40))))}).matches == []


def test_the_best_documents_are_kept_and_the_rest_counted(scan):
    report = scan({"a.jsonl": jsonl(rows_of(*[SECRET[:-500]] * 20, SECRET + "x", SECRET))})
    assert [match.document.row for match in report.matches] == [21, 20, 0, 1, 2]
    assert {match.documents for match in report.matches} == {22}


def test_tiny_files_never_fail(scan):
    tiny = {"cat": "cat", "__init__.py": "", "version.py": "VERSION = '1.0'\n"}
    report = scan(tiny | {"a.jsonl": jsonl(rows_of("cat", "dog", ""))}, tiny | {"a.py": SECRET})
    assert (report.verdict, report.matches, report.overlap.too_small) == ("pass", [], 3)


@pytest.mark.parametrize("files", [{}, {"cat": "cat", "empty": ""}])
def test_nothing_to_judge_is_no_pass(scan, files):
    report = scan({"b.py": SECRET}, files)
    assert (report.verdict, report.findings[0].code) == ("incomplete", "dedup.nothing-to-judge")


def test_short_numeric_and_binary_files_match_exactly(scan):
    files = {"a.bin": bytes(100) + random.Random(1).randbytes(900), "b.csv": "1,2\n" * 200, "c.py": code(1, 4)}
    report = scan({f"copy-{name}": content for name, content in files.items()}, files)
    assert [(match.kind, match.lines) for match in report.matches] == [
        ("exact", []),
        ("exact", [(1, 200)]),
        ("exact", [(1, 4)]),
    ]


def test_an_archive_that_cannot_be_opened_is_no_pass(scan):
    report = scan({"b.py": code(1)}, {"a.py": SECRET, "more.zip": b"PK\x03\x04" + bytes(900)})
    assert (report.verdict, report.findings[0].code) == ("incomplete", "dedup.not-scanned")


def test_an_identical_folder_is_one_finding(scan, tmp_path):
    library = {"a.py": code(1), "sub/b.py": code(2), "sub/c.py": code(3), "__init__.py": ""}
    ours = {f"src/lib/{name}": text for name, text in library.items()} | {"src/own.py": SECRET}
    report = scan({f"vendor/x/{name}": text for name, text in library.items()}, ours)
    [folder] = report.overlap.folders
    assert (folder.path, folder.source, folder.files) == ("src/lib", "vendor/x", 4)
    assert folder.tree_hash == bundlekit.hash(tmp_path / "repo/src/lib").tree_hash
    assert ([finding.path for finding in report.findings], len(report.matches)) == (["", "src/lib"], 3)
    [grown] = scan({"vendor/x/extra": "x"}, ours).overlap.folders
    assert (grown.path, grown.identical, folder.identical) == ("src/lib", False, True)


def test_many_matches_stay_readable(scan):
    files = {f"app/[{number}].py": code(number, 12) for number in range(300)}
    report = scan({"a.jsonl": jsonl(rows_of(*files.values()))}, files)
    assert len(report.matches) == 300
    assert len(render(report).splitlines()) < 70


def test_several_bundles_and_corpora(tmp_path):
    one, two = (write(tmp_path / name / "a.py", code(name)).parent for name in ("one", "two"))
    corpora = [write(tmp_path / f"{name}.jsonl", jsonl(rows_of(code(name)))) for name in ("one", "two")]
    report = bundlekit.dedup([one, two, one], against=corpora)
    assert [(match.bundle, match.document.corpus) for match in report.matches] == [
        (str(one), str(corpora[0])),
        (str(two), str(corpora[1])),
    ]


def test_an_archive_whole_and_cut(tmp_path):
    corpus = write(tmp_path / "corpus/b.py", SECRET).parent
    with tarfile.open(archive := tmp_path / "a.tar.gz", "w:gz") as tar:
        tar.add(corpus / "b.py", "a.py")
    assert found(bundlekit.dedup(archive, against=corpus)) == [("a.py", "exact", "b.py", None)]
    report = bundlekit.dedup(write(archive, archive.read_bytes()[:-50]), against=corpus)
    assert (report.verdict, report.findings[0].code) == ("fail", "archive.truncated")


def test_a_plain_folder_may_hold_links_that_a_bundle_may_not(scan, tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/python").symlink_to("/usr/bin/python3")
    assert scan({"b.py": code(1)}).verdict == "pass"


def test_the_fallback_gives_the_same_matches_and_says_so_once(scan, monkeypatch):
    corpus = {"a.jsonl": jsonl(rows_of(PART, SECRET)) + b"{", "b.parquet": parquet({"text": [LONG + "x"]}), "c": PART}
    fast = scan(corpus, {"a.py": SECRET, "b.py": LONG})
    monkeypatch.setattr(backend, "backend_name", lambda: "numpy")
    slow = scan({}, {})
    assert (slow.matches, slow.corpus, slow.backend) == (fast.matches, fast.corpus, "numpy")
    assert [finding.code for finding in slow.findings].count("dedup.slow-backend") == 1


def test_a_scan_can_be_sent_to_another_process_and_back(tmp_path):
    [shard] = shards_of(find_corpus(str(write(tmp_path / "a.jsonl", jsonl(rows_of(code(1), SECRET))))))
    probe = Probe(entry=2, role="repo", size=len(SECRET), digests=None, fingerprints=fingerprint(SECRET.encode())[0])
    query, _ = build_query([Sketch(label=None, info=BundleInfo("a"), probes=[probe], folders=[])], renamed=False)
    arguments = query, shard, ReadOptions(None, None, Limits(), frozenset())
    scan_module.scan(*arguments)
    result = pickle.loads(pickle.dumps(scan_module.scan(*pickle.loads(pickle.dumps(arguments)))))
    assert [sighting.origin.row for sighting in result.sightings.best[0]] == [1]


def test_many_small_files_give_one_result_whatever_the_jobs(scan):
    corpus = {f"{number}.py": SECRET if number % 700 == 0 else "pass" for number in range(2200)}
    report = scan(corpus, jobs=2)
    assert [match.document.source for match in report.matches] == ["0.py", "1400.py", "2100.py", "700.py"]
    assert report.to_json() == scan({}, jobs=1).to_json()


def test_progress_reaches_its_total(scan):
    calls = []
    corpus = {"a.jsonl": jsonl(rows_of(LONG * 30)), "b.parquet": parquet({"text": [LONG]}), "c.zip": "x"}
    scan(corpus, progress=lambda *call: calls.append(call))
    assert calls[-1] == ("Scanning", *[sum(map(len, corpus.values()))] * 2)


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        ("repo --against other.jsonl", 0),
        ("repo --against other.jsonl copy.jsonl --json", 1),
        ("repo --against=other.jsonl -j 1 --against copy.jsonl", 1),
        ("repo --against missing", 2),
        ("--against repo other.jsonl", 2),
        ("repo --against other.jsonl empty.jsonl", 3),
    ],
)
def test_exit_codes(tmp_path, arguments, exit_code):
    write(tmp_path / "repo/a.py", SECRET)
    for name, texts in {"other": [code(1)], "copy": [SECRET], "empty": []}.items():
        write(tmp_path / f"{name}.jsonl", jsonl(rows_of(*texts)))
    command = [sys.executable, "-m", "bundlekit", "dedup", *arguments.split()]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == exit_code
