"""A fault that only one of two reads meets, and what a killed run leaves for the next command."""

import os
import shutil
import tempfile

import pytest

import bundlekit
from bundlekit._corpus import streams
from bundlekit._dedup import search
from bundlekit._util.files import IMPORT_DUE, IMPORT_STAGE, staged_folder, write_files
from tests.corpus.remote_samples import serving
from tests.dedup.samples import SECRET, code, gaps, jsonl, rows_of, write
from tests.gates.graded import Graded
from tests.support import tree_of
from tests.support.children import at_each_change, in_child, mount_small_disk

LEFTOVER = ".bundlekit-0123456789abcdef.tmp"


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("fault", ["removed", "rewritten"])
def test_attested_digest_is_of_the_scanned_bytes_or_incomplete(bundle, tmp_path, monkeypatch, fault, is_remote):
    def scan_all(*given, real=search.scan_all):
        swept = real(*given)
        shard.unlink() if fault == "removed" else write(shard, jsonl(rows_of(SECRET)))
        return swept

    monkeypatch.setattr(search, "scan_all", scan_all)
    shard = write(tmp_path / "corpus/a.jsonl", jsonl(rows_of(code(1))))
    signing = {"attest": tmp_path / "scan.att", "key": bundle.write("a.py", SECRET).sealed().key.private}
    with serving(shard.parent) as server:
        report = bundlekit.dedup(bundle, against=f"{server.address}/" if is_remote else shard.parent, **signing)
    assert (report.verdict, gaps(report)) == ("incomplete", {("corpus.unreadable", "a.jsonl")})


def test_index_leaves_out_a_file_that_it_could_read_but_not_hash(tmp_path, monkeypatch):
    def failing(_file):
        raise OSError(5, "Input/output error")

    corpus = write(tmp_path / "corpus/a.jsonl", jsonl(rows_of(code(1)))).parent
    with monkeypatch.context() as patch:
        patch.setattr(streams, "plain_chunks", failing)
        assert gaps(bundlekit.index(corpus, tmp_path / "index", jobs=1)) == {("corpus.unreadable", "a.jsonl")}
    assert bundlekit.index(corpus, tmp_path / "index", jobs=1).corpus.documents == 1


@pytest.mark.parametrize("name", [LEFTOVER, f"docs/{LEFTOVER}", f"{IMPORT_STAGE}/work/result.json"])
def test_leftovers_are_never_shipped(bundle, name):
    clean = bundlekit.hash(bundle).content_root
    assert bundlekit.hash(bundle.write(name, "half").packed().unpacked()).content_root == clean
    assert b".bundlekit-" not in bundle.read("PROVENANCE.files")


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_files_that_are_replaced_together_are_never_absent(tmp_path, has_hard_links):
    def link(source, *given, real=os.link, **options):
        if not has_hard_links and source in targets:
            raise PermissionError(1, "Operation not permitted")
        real(source, *given, **options)

    def replaced():
        os.link = link
        write_files(dict.fromkeys(targets, b"new"))
        return seen

    targets, seen = [write(tmp_path / name, "old") for name in "ab"], set()
    watch = at_each_change(tmp_path, lambda _: seen.add(tuple(map(os.path.exists, targets))))
    assert in_child(replaced, watch) == {(True, True)}
    assert tree_of(tmp_path) == dict.fromkeys("ab", ("f", b"new"))


def test_half_an_import_is_not_signed(bundle):
    outcome = bundle.write(f"{IMPORT_DUE}/trajectories/gold/a", "a").sign(lint=False)
    assert outcome.errors == {"layout.invalid"} and "bundlekit import" in outcome.said("layout.invalid")


def test_staging_folder_of_a_live_run_is_left_alone(bundle, tmp_path):
    with pytest.raises(OSError, match="not empty"), staged_folder(tmp_path / "out") as staged:
        write(staged / "a", "a")
        assert bundle.sealed().unpack(tmp_path / "out").verdict == "pass"
        assert (staged / "a").exists()


@pytest.mark.parametrize("command", ["lint", "record"])
def test_full_temporary_folder_is_named_and_no_evidence_is_replaced(tmp_path, key, command):
    def starved():
        if not mount_small_disk(small, 64 << 10):
            return None
        tempfile.tempdir = str(small)
        with pytest.raises(bundlekit.BundlekitError) as raised:
            getattr(task, command)()
        assert not shutil.disk_usage(small).used
        return str(raised.value)

    task = Graded.example(tmp_path / "calc", key).recorded()
    before = tree_of(task.write("env/environment/repo/large", bytes(5 << 20 if command == "lint" else 1 << 20)))
    (small := tmp_path / "small").mkdir()
    if (message := in_child(starved)) is None:
        pytest.skip("mounting is not allowed")
    assert message.startswith(str(small)) and "Free some space" in message
    assert tree_of(task) == before
