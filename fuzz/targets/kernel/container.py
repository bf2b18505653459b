"""The C that handles many small files, against hashlib, the Python tar reader and the `os` module."""

import os
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from bundlekit._bundle import writer
from bundlekit._integrity import _batch, batch
from bundlekit._integrity.members import Member
from fuzz.inputs import joined, parts
from fuzz.targets import tar
from fuzz.targets.kernel.buffers import Checks


def tar_files(data: bytes) -> None:
    tar.check(data)


def tar_headers(data: bytes) -> None:
    size, name, link = parts(data, 3)
    arguments = "fxld"[len(data) % 4], name, int.from_bytes(size[:5]), link
    written = writer._headers(*arguments)
    with patch.object(batch, "COMPILED", False):
        assert writer._headers(*arguments) == written


def sieves(data: bytes) -> None:
    values = data[: len(data) // 8 * 8]
    numbers = memoryview(values).cast("Q").tolist()
    wanted = {*numbers[::2], *(number ^ 1 for number in numbers[1::2])}
    assert batch.Sieve(wanted).among(values) == wanted.intersection(numbers)


def hashes(data: bytes) -> None:
    contents = tuple(data.split(b"\0"))
    for instructions in batch.INSTRUCTIONS:
        assert _batch.sha256_each(contents, instructions) == b"".join(sha256(each).digest() for each in contents)


def literals(data: bytes) -> None:
    names, text = parts(data, 2)
    sought = tuple(name for name in names.split(b"\n", 200) if len(name) >= 3)
    offsets = [offset for offset in range(len(text)) if text.startswith(sought, offset)]
    assert _batch.literal_offsets(text, sought, 50) == offsets[:50]


def folders(data: bytes) -> None:
    """Each line is a file's name, and its content too."""
    lines = data.translate(None, b"\0/").split(b"\n")[:70]
    names = sorted({line[:255] for line in lines} - {b"", b".", b".."})
    with TemporaryDirectory() as folder:
        paths = tuple(os.path.join(os.fsencode(folder), name) for name in names)
        for path, name in zip(paths, names, strict=True):
            Path(os.fsdecode(path)).write_bytes(name)
        listed = _batch.list_folder(os.fsencode(folder), "", len(names), Member)
        assert listed is not None
        assert sorted((os.fsencode(each.name), each.size) for each in listed) == [(name, len(name)) for name in names]
        read = _batch.read_each(paths, tuple(len(name) + name[0] % 3 - 1 for name in names))
    assert list(read) == [name if name[0] % 3 == 1 else None for name in names]


def _contents() -> Iterable[bytes]:
    return [b"\0".join(b"x" * size for size in (0, 1, 55, 56, 63, 64, 65, 119, 120, 300) * 2)]


CHECKS: Checks = {
    tar_files: lambda: list(tar.seeds())[:2],
    tar_headers: lambda: [joined(b"\x01\x02", b"n" * 100, b"link")],
    sieves: lambda: [bytes(range(64))],
    hashes: _contents,
    literals: lambda: [joined(b"key\nkeys\ntoken", b"a token, two keys and a key")],
    folders: lambda: [b"a\nbb\n\xff\xfe\n" + b"n" * 255],
}
