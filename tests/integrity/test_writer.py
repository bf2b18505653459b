import io
import os
import random
import tarfile
import zipfile

import pytest
import zstandard

from bundlekit._bundle.writer import _tar_pieces
from bundlekit._integrity.members import SMALL, Member
from bundlekit._integrity.tar_reader import tar_members
from tests.support import ACCENTED, ENVELOPE, tree_of

ORDER = [*ENVELOPE, "manifest.json", "README.md", "bin/run.sh", ACCENTED, "empty", "run"]


def test_tar_is_canonical(bundle):
    data = bundle.packed().read()
    assert zstandard.get_frame_parameters(data).has_checksum
    with tarfile.open(fileobj=io.BytesIO(zstandard.ZstdDecompressor().decompressobj().decompress(data))) as tar:
        members = tar.getmembers()
    assert [member.name for member in members] == [f"example/{name}" for name in ORDER]
    assert {(each.mtime, each.uid, each.gid, each.uname, each.gname) for each in members} == {(0, 0, 0, "", "")}
    assert [each.mode for each in members[-4:]] == [0o755, 0o644, 0o755, 0o777]


def test_zip_is_canonical(bundle):
    with zipfile.ZipFile(bundle.packed(".zip").path) as archive:
        assert archive.testzip() is None
        assert [name.rstrip("/") for name in archive.namelist()] == [f"example/{name}" for name in ORDER]
        assert {info.date_time for info in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}


@pytest.mark.parametrize("suffix", [".tar.zst", ".zip"])
def test_bytes_depend_on_neither_jobs_nor_times_and_large_files_survive(bundle, suffix):
    first = bundle.write("large", random.Random(1).randbytes(999) * (SMALL // 900)).packed(suffix, jobs=1)
    os.utime(bundle / "README.md", (1, 1))
    assert bundle.packed(suffix, jobs=3).read() == first.read()
    assert tree_of(first.unpacked()) == tree_of(bundle)


def test_names_and_targets_of_every_length_are_read_back():
    links = [Member("l", "n" * size, size, "é".encode() * (size // 2)) for size in range(2, 1030)]
    read = tar_members(iter([b"".join(_tar_pieces(links))]))
    assert [(each.name, each.content) for each in read] == [(each.name, each.content) for each in links]


def test_size_past_the_octal_field_goes_into_a_pax_record():
    head = next(_tar_pieces([Member("f", "huge", 8**11)]))
    assert tarfile.TarFile(fileobj=io.BytesIO(head)).firstmember.size == 8**11
    assert next(tar_members(iter([head]))).size == 8**11
