import gzip
import lzma
import os
import threading

import pytest

from tests.support import Archive, tar_bytes, tree_of

KINDS = {
    "tar.zst": lambda bundle: bundle.packed().read(),
    "zip": lambda bundle: bundle.packed(".zip").read(),
    "tar": lambda bundle: tar_bytes(bundle.sealed().items()),
    "tar.gz": lambda bundle: gzip.compress(tar_bytes(bundle.sealed().items()), mtime=0),
}


def offsets(data):
    return sorted({*range(12), *range(0, len(data), len(data) // 90 | 1), *range(len(data) - 24, len(data))})


@pytest.fixture(params=KINDS)
def data(request, bundle):
    return KINDS[request.param](bundle)


def test_every_cut_is_a_named_refusal(bundle, data):
    archive = bundle.archive(data)
    for size in offsets(data):
        archive.path.write_bytes(data[:size])
        allowed = [{"archive.truncated"}] + [{"archive.unrecognized"}] * (size < 512)
        assert archive.verify().errors in allowed, size


def test_every_flip_is_refused_or_gives_the_same_files(bundle, data):
    archive = bundle.archive(data)
    for offset in offsets(data):
        archive.path.write_bytes(data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :])
        if not archive.verify().errors:
            assert tree_of(archive.unpacked()) == tree_of(bundle), offset


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        (b"", "archive.truncated", "empty"),
        (b"<!doctype html>", "archive.unrecognized", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "archive.unrecognized", "git lfs pull"),
        (lzma.compress(b"a", preset=0), "archive.unrecognized", "xz"),
        (gzip.compress(b"words", mtime=0), "archive.unrecognized", "not a tar"),
        (bytes(10240), "archive.unrecognized", "not a tar"),
    ],
    ids=["empty", "page", "pointer", "xz", "gzip", "zeros"],
)
def test_other_file_is_named_for_what_it_is(bundle, content, code, cause):
    outcome = bundle.archive(content, "example.tar.zst").verify()
    assert outcome.errors == {code}
    assert cause in outcome.said(code)


def test_tar_can_come_through_a_pipe(bundle, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[bundle.packed().read()], daemon=True)
    writer.start()
    assert Archive(pipe, bundle.key).verify().verdict == "pass"
    writer.join()
