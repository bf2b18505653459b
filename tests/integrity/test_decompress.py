import gzip
import io

import pytest
import zstandard

from bundlekit import Limits
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.archive import CHUNK, zstd_chunks
from bundlekit._integrity.gzip_reader import gzip_chunks
from tests.support import tar_bytes

SKIPPABLE = b"\x50\x2a\x4d\x18\4\0\0\0skip"
CODECS = {
    "zstd": (zstandard.ZstdCompressor(write_checksum=True).compress, lambda file: zstd_chunks(file, Limits())),
    "gzip": (gzip.compress, gzip_chunks),
}
each_codec = pytest.mark.parametrize(("compress", "chunks"), CODECS.values(), ids=CODECS)


def refusal(chunks, data):
    with pytest.raises(Refusal) as raised:
        list(chunks(io.BytesIO(data)))
    return raised.value.finding.code


@each_codec
def test_every_cut_is_truncation(compress, chunks):
    data = compress(b"".join(b"%d " % number for number in range(300)))
    assert {refusal(chunks, data[:size]) for size in range(len(data))} == {"archive.truncated"}


@each_codec
def test_every_frame_is_read_and_zeros_may_follow(compress, chunks):
    data = compress(b"one") + compress(b"") + compress(b"two") + bytes(700)
    assert b"".join(chunks(io.BytesIO(data))) == b"onetwo"


@each_codec
def test_other_data_may_not_follow(compress, chunks):
    for more in (b"more", bytes(9) + compress(b"two")):
        assert refusal(chunks, compress(b"one") + more) == "archive.trailing-data"


@each_codec
def test_wrong_checksum_is_corruption(compress, chunks):
    assert refusal(chunks, compress(b"one")[:-4] + b"oops") == "archive.corrupt"


@each_codec
def test_bomb_comes_out_in_small_pieces(compress, chunks):
    sizes = [len(chunk) for chunk in chunks(io.BytesIO(compress(bytes(16 * CHUNK))))]
    assert (sum(sizes), max(sizes)) == (16 * CHUNK, CHUNK)


def test_skippable_frames_are_skipped(bundle):
    tar = tar_bytes(bundle.sealed().items())
    data = b"".join(SKIPPABLE + zstandard.compress(part) for part in (tar[:100], tar[100:]))
    assert bundle.archive(data + SKIPPABLE).verify().verdict == "pass"


def test_window_is_allowed_at_its_limit_and_refused_past_it(bundle):
    def compressed(window_log):
        parameters = zstandard.ZstdCompressionParameters(window_log=window_log, strategy=zstandard.STRATEGY_FAST)
        stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
        return bundle.archive(stream.compress(tar_bytes(bundle.sealed().items())) + stream.flush())

    assert compressed(27).verify().verdict == "pass"
    assert "--max-window-size" in compressed(28).verify().said("limit.exceeded")
    assert compressed(28).verify(limits=Limits(max_window_size=1 << 28)).verdict == "pass"
