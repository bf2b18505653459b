"""The corpus readers' C: JSON lines against the standard parser, and Parquet's encodings against pyarrow."""

import io
import struct
from contextlib import suppress

import numpy as np
import pyarrow as pa

from bundlekit._corpus import _columns, _pages, jsonl
from fuzz.targets.kernel.buffers import Checks, exact

WORDS = [b'{"a":', b"-Infinity", b"1.5e+3", b"\\udc80", b"\xef\xbb\xbf", b"[" * 100, b"]" * 100]
_MOST_PADDING = 8
_TEXT = b"".join(b"line %d, then line %d\n" % (number, number * number) for number in range(30))


def json_lines(data: bytes) -> None:
    assert _by_name(_columns.split(exact(data))) == _by_name(jsonl.split(data))


def snappy(data: bytes) -> None:
    out = exact(bytes(len(data)))
    assert _pages.unsnappy(exact(pa.compress(data, "snappy", asbytes=True)), out) and out == data
    # The first two bytes are the size, which Snappy writes as a varint.
    size, theirs = int.from_bytes(data[:2], "little") % (1 << 14), None
    packed, out = bytes([size & 127 | 128, size >> 7]) + data[2:], exact(bytes(size))
    with suppress(OSError):
        theirs = pa.decompress(packed, size, "snappy", asbytes=True)
    if _pages.unsnappy(exact(packed), out):
        assert out == theirs


def plain_values(data: bytes) -> None:
    count, values = data[0] if data else 0, data[1:]
    starts, lengths = np.empty(count, np.int64), np.empty(count, np.int64)
    stream, wanted = io.BytesIO(values), list[bytes]()
    while len(wanted) < count and len(head := stream.read(4)) == 4:
        if len(value := stream.read(size := int.from_bytes(head, "little"))) < size:
            break
        wanted.append(value)
    is_whole = len(wanted) == count and bytes(_MOST_PADDING).startswith(stream.read())
    assert _pages.locate(exact(values), starts, lengths) == is_whole
    if is_whole:
        out = exact(bytes(int(lengths.sum())))
        assert _pages.gather(exact(values), starts, lengths, out) and out == b"".join(wanted)


def runs(data: bytes) -> None:
    width, count = (*data, 0, 0)[:2]
    out = np.empty(count, np.int64)
    if _pages.unpack(exact(data[2:]), width, out):
        assert out.tolist() == _unpacked(io.BytesIO(data[2:]), width, count)


def _unpacked(stream: io.BytesIO, width: int, count: int) -> list[int]:
    numbers: list[int] = []
    while len(numbers) < count:
        header = shift = 0
        while (byte := stream.read(1)[0]) >= 128:
            header, shift = header | (byte & 127) << shift, shift + 7
        run, is_packed = divmod((header | byte << shift) % (1 << 64), 2)
        bits = int.from_bytes(stream.read(run * width if is_packed else (width + 7) // 8), "little")
        places = range(min(run * 8 if is_packed else run, count - len(numbers)))
        numbers += [(bits >> place * width) % (1 << width) if is_packed else bits for place in places]
    return numbers


def _by_name(split: jsonl.Split) -> object:
    """Only the C parser numbers the keys of a bad row."""
    columns, starts, bad_rows = split
    names: dict[int, tuple[bytes, ...]] = {}
    for number, (parent, key, *_) in enumerate(columns):
        names[number] = (*names.get(parent, ()), key)
    return {names[number]: column[2:] for number, column in enumerate(columns) if column[2]}, starts, bad_rows


CHECKS: Checks = {
    json_lines: lambda: [
        b'{"a":["x",{"b":"\\u00e9"}],"n":-1.5e3}\r\n\n[null]\n{',
        b'{"t":"%s"}' % (b'text\\n\\"' * 40),
    ],
    snappy: lambda: [struct.pack("<H", len(_TEXT)) + pa.compress(_TEXT, "snappy", asbytes=True)[2:], _TEXT],
    plain_values: lambda: [b"\x02\x01\0\0\0a\x02\0\0\0bc"],
    runs: lambda: [bytes([3, 12, 8, 5, 3, 0x88, 0xC6, 0xFA])],
}
