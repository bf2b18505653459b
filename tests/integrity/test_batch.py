import hashlib
import os
import random
import tarfile
from array import array

import pytest

import bundlekit
from bundlekit._findings.delivery_codes import ARCHIVE_TRUNCATED
from bundlekit._findings.errors import Refusal
from bundlekit._integrity import batch, folder
from bundlekit._integrity.folder import walk, with_contents
from bundlekit._integrity.members import SMALL, Member, chunks_of, prehashed
from bundlekit._integrity.tar_reader import header_checksum, tar_members
from tests.support import Item, items_of, tar_bytes


@pytest.mark.parametrize("instructions", [None, *batch.INSTRUCTIONS])
def test_every_length_hashes_as_hashlib_does(monkeypatch, instructions):
    monkeypatch.setattr(batch, "INSTRUCTIONS", [instructions] if instructions else [])
    chance = random.Random(1)
    contents = [chance.randbytes(size) for size in [*range(300), *chance.sample(range(70_000), 40), 3 << 20]]
    chance.shuffle(contents)
    for count in (0, 1, 7, 16, 17, len(contents)):
        some = contents[:count]
        assert batch.sha256_each(some) == [hashlib.sha256(content).hexdigest() for content in some]


@pytest.mark.skipif(not batch.COMPILED, reason="needs the C extension")
def test_anything_irregular_is_left_to_the_caller(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    (tmp_path / "link").symlink_to("file")
    os.mkfifo(tmp_path / "fifo")
    asked = [("file", 3), ("file", 2), ("file", 4), ("file", 0), ("link", 3), ("fifo", 3), ("absent", 0)]
    contents = batch.read_each([str(tmp_path / name) for name, _ in asked], [size for _, size in asked])
    assert list(contents) == [b"abc", *[None] * 6]


@pytest.mark.parametrize("compiled", [False, batch.COMPILED])
def test_a_folder_reads_the_same_with_and_without_the_extension(tmp_path, monkeypatch, compiled):
    monkeypatch.setattr(batch, "COMPILED", compiled)
    files = {"empty": b"", "small": b"abc", "large": bytes(SMALL + 1)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to("small")
    read = {each.name: b"".join(chunks_of(each.content)) for each in with_contents(tmp_path, walk(tmp_path), 2)}
    assert read == {**files, "link": b"small"}


def test_members_before_a_refusal_still_arrive():
    def members():
        yield Member("f", "a", 1, b"a")
        raise Refusal(ARCHIVE_TRUNCATED.at("", "cut"))

    stream = prehashed(members())
    assert next(stream).sha256 == hashlib.sha256(b"a").hexdigest()
    with pytest.raises(Refusal):
        next(stream)


def test_progress_moves_within_one_large_file(tmp_path):
    (tmp_path / "large").write_bytes(bytes(2 * SMALL))
    seen = []
    bundlekit.hash(tmp_path, jobs=2, progress=lambda stage, done, total: seen.append(done / total))
    assert seen == sorted(seen)
    assert any(0 < share < 1 for share in seen) or not batch.COMPILED
    assert seen[-1] == 1


@pytest.mark.parametrize("dialect", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_the_tar_shortcut_reads_what_python_reads(monkeypatch, dialect):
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
        bent[start + chance.choice([*range(160), *range(257, 266), 345, *range(512, 530), 900])] = chance.choice(
            b"\0 /.0178x\x80"
        )
        if chance.random() < 0.8:
            bent[start + 148 : start + 156] = b"%06o\0 " % header_checksum(bytes(bent[start : start + 512]))
        samples.append(bytes(bent))
    quick = list(map(read, samples))
    monkeypatch.setattr(batch, "COMPILED", False)
    assert quick == list(map(read, samples))
    assert len(quick[0]) == len(names)


def test_a_bundle_under_several_wrappers_is_refused_with_that_cause(bundle):
    outcome = bundle.archive(tar_bytes(items_of(bundle.sealed().path, "home/me/example/"))).verify()
    assert outcome.errors == {"provenance.missing"}
    assert "wrapper" in outcome.said("provenance.missing")


@pytest.mark.parametrize("most", [2, 1000])
def test_a_walk_is_the_same_with_and_without_the_extension(tmp_path, monkeypatch, most):
    monkeypatch.setattr(folder, "_MOST_LISTED", most)
    for name in ("a/b", "empty", "left out"):
        (tmp_path / name).mkdir(parents=True)
    for name in (*(f"a/{number}" for number in range(127)), "caf\u00e9", "\udce9", "n" * 255, "left out/x"):
        (tmp_path / name).write_bytes(os.fsencode(name))
    (tmp_path / "a/1").chmod(0o755)
    (tmp_path / "link").symlink_to("a")
    os.mkfifo(tmp_path / "fifo")
    quick = list(walk(tmp_path, "left out/".__eq__))
    monkeypatch.setattr(folder, "COMPILED", False)
    assert quick == list(walk(tmp_path, "left out/".__eq__))
    assert (len(quick), {each.kind for each in quick}) == (135, {"f", "x", "l", "d", "special"})


@pytest.mark.skipif(not batch.COMPILED, reason="needs the C extension")
def test_literals_are_found_at_every_offset():
    chance, literals = random.Random(1), (b"abc", b"abcd", b"bb\xffa", b"cccc")
    for size in [*range(40)] * 30:
        data = bytes(chance.choices(b"abcd\xff", k=size))
        expected = [at for at in range(size) if data.startswith(literals, at)]
        assert batch.literal_offsets(data, literals, 2) == (expected if len(expected) <= 2 else None)


@pytest.mark.parametrize("compiled", [False, batch.COMPILED])
def test_a_sieve_keeps_exactly_what_is_wanted(monkeypatch, compiled):
    monkeypatch.setattr(batch, "COMPILED", compiled)
    chance = random.Random(1)
    values = [0, 2**64 - 1, *(chance.getrandbits(64) for _ in range(5000))]
    assert batch.Sieve([*values[::2], 2**64 - 1, 7]).among(array("Q", values).tobytes()) == {*values[::2], 2**64 - 1}


@pytest.mark.skipif(not batch.COMPILED, reason="needs the C extension")
def test_prefetching_keeps_to_its_budget_and_follows_no_link(tmp_path):
    task, outside = tmp_path / "task", tmp_path / "outside"
    for holder in (task / "a/b", outside):
        holder.mkdir(parents=True)
        for number in range(5):
            (holder / str(number)).write_text("content")
    (task / "link").symlink_to(outside)
    os.mkfifo(task / "fifo")
    folders = tuple(map(os.fsencode, (task, task / "link", task / "fifo", tmp_path / "absent")))
    descriptors = len(os.listdir("/dev/fd"))
    assert [batch._batch.prefetch(folders, most) for most in (0, 3, 100)] == [0, 3, 9]
    assert len(os.listdir("/dev/fd")) == descriptors
