"""Renamed copies are sought unless that is declined, on either side."""

import pytest

import bundlekit
from tests.dedup.samples import SECRET, code, jsonl, rows_of, write


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "repo/a.py", SECRET)
    write(tmp_path / "clean.jsonl", jsonl(rows_of("A few words of prose, which hold no code of any kind at all. " * 9)))
    write(tmp_path / "copy.jsonl", jsonl(rows_of(code("other") + SECRET)))


@pytest.mark.parametrize(("depth", "renamed"), [("full", True), ("minhash", False), ("exact", False)])
def test_a_shallow_depth_implies_no_renamed(depth, renamed):
    assert bundlekit.index("clean.jsonl", "index", depth=depth)
    report = bundlekit.dedup("repo", against="index", depth=depth)
    assert (report.verdict, report.parameters.renamed) == ("pass", renamed)


@pytest.mark.parametrize("lacking", ["repo.fp", "index"])
@pytest.mark.parametrize(("corpus", "verdict"), [("clean.jsonl", "incomplete"), ("copy.jsonl", "fail")])
def test_a_side_without_renamed_data_never_passes_and_gives_the_remedy(lacking, corpus, verdict):
    bundlekit.fingerprint("repo", "repo.fp", renamed=lacking != "repo.fp")
    bundlekit.index(corpus, "index", renamed=lacking != "index")
    report = bundlekit.dedup("repo.fp", against="index")
    assert report.verdict == verdict
    assert any("--no-renamed" in finding.hint for finding in report.findings)


@pytest.mark.parametrize("renamed", [False, True])
def test_verify_confirms_either_file_and_says_what_an_attested_scan_left_out(bundle, renamed):
    bundle.sign()
    bundlekit.fingerprint(bundle.path, "bundle.fp", renamed=renamed)
    bundlekit.dedup("bundle.fp", against="clean.jsonl", renamed=renamed, attest="scan.att", key=bundle.key.private)
    report = bundlekit.verify(bundle.path, trust=bundle.key.public, fingerprint="bundle.fp", attestation="scan.att")
    assert ("fingerprint", "pass") in {(check.name, check.status) for check in report.checks}
    assert ("renamed copies not sought" in report.attestations[0].scope) != renamed
