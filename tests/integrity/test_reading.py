import hashlib
import os
import random
import re
import tarfile

import pytest

import bundlekit
from bundlekit._findings.errors import Refusal
from bundlekit._integrity import tar_reader
from bundlekit._integrity.folder import digest_files, walk
from bundlekit._integrity.members import SMALL
from bundlekit._integrity.tar_reader import header_checksum, tar_members
from bundlekit._util.progress import Meter
from tests.support import Item, items_of, tar_bytes


def test_progress_moves_within_one_large_file(tmp_path):
    (tmp_path / "large").write_bytes(bytes(2 * SMALL))
    seen = []
    bundlekit.hash(tmp_path, jobs=2, progress=lambda stage, done, total: seen.append(done / total))
    assert seen == sorted(seen)
    assert any(0 < share < 1 for share in seen)
    assert seen[-1] == 1


@pytest.mark.parametrize("dialect", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_the_shortcut_for_usual_tar_headers_changes_nothing(monkeypatch, dialect):
    def read(data):
        try:
            return list(tar_members(iter([data])))
        except Refusal as refusal:
            return refusal.finding

    names = ["first", "a/b.py", "caf\u00e9", "./x", "a//b", "dot.", "a/../b", "n" * 100, "/root"]
    good = tar_bytes([Item(name, name.encode() * 9, "fx"[len(name) % 2]) for name in names], dialect)
    chance, samples = random.Random(1), [good]
    for _ in range(600):
        bent, start = bytearray(good), 1024 * chance.randrange(1, 4)
        bent[start + chance.choice([*range(160), *range(257, 266), *range(329, 346), *range(512, 530), 900])] = (
            chance.choice(b"\0 /.0178x\x80")
        )
        if chance.random() < 0.8:
            bent[start + 148 : start + 156] = b"%06o\0 " % header_checksum(bytes(bent[start : start + 512]))
        samples.append(bytes(bent))
    quick = list(map(read, samples))
    monkeypatch.setattr(tar_reader, "_USUAL_HEADER", re.compile(rb"(?!)"))
    assert quick == list(map(read, samples))
    assert len(quick[0]) == len(names)


def test_a_bundle_under_several_wrappers_is_refused_with_that_cause(bundle):
    outcome = bundle.archive(tar_bytes(items_of(bundle.sealed().path, "home/me/example/"))).verify()
    assert outcome.errors == {"provenance.missing"}
    assert "wrapper" in outcome.said("provenance.missing")


def test_a_walk_names_every_kind_and_follows_no_link(tmp_path):
    for name in ("a/b", "empty", "left out"):
        (tmp_path / name).mkdir(parents=True)
    for name in (*(f"a/{number}" for number in range(127)), "caf\u00e9", "\udce9", "n" * 255, "left out/x"):
        (tmp_path / name).write_bytes(os.fsencode(name))
    (tmp_path / "a/1").chmod(0o755)
    (tmp_path / "link").symlink_to("a")
    os.mkfifo(tmp_path / "fifo")
    found = list(walk(tmp_path, "left out/".__eq__))
    assert (len(found), {each.kind for each in found}) == (135, {"f", "x", "l", "d", "special"})


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_folder_hashes_as_hashlib_does(tmp_path, monkeypatch, jobs):
    monkeypatch.setattr("bundlekit._integrity.folder._BATCH_BYTES", 1)
    files = {"empty": b"", "small": b"abc", "large": bytes(SMALL + 1)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to("small")
    entries = digest_files(tmp_path, walk(tmp_path), False, None, jobs, Meter(None, "", None))
    expected = {name: hashlib.sha256(content).hexdigest() for name, content in {**files, "link": b"small"}.items()}
    assert {entry.path: entry.sha256 for entry in entries} == expected
