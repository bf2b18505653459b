import io
import struct
import zipfile
import zlib

import pytest

from tests.support import ACCENTED, Item, tar_bytes, tree_of, zip_bytes

README = "example/README.md"


def field(tag, data):
    return struct.pack("<HH", tag, len(data)) + data


def unicode_path(first, second):
    return field(0x7075, b"\1" + struct.pack("<I", zlib.crc32(first)) + second)


def bent(bundle, name, **attributes):
    def bend(info):
        for attribute, value in attributes.items() if info.filename == name else ():
            setattr(info, attribute, value)

    return zip_bytes(bundle.sealed().items(), bend=bend)


def patched(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


def with_unflagged_name(bundle, raw, **attributes):
    """A zip whose accented name is the bytes `raw`, without the UTF-8 flag."""
    stand_in = "#" * len(raw)
    return bent(bundle, f"example/{ACCENTED}", filename=stand_in, **attributes).replace(stand_in.encode(), raw)


class Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


def streamed(bundle, zip64=False):
    with zipfile.ZipFile(pipe := Pipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content, _ in bundle.remove("run").remove("empty").sealed().items():
            if content:
                with archive.open(name, "w", force_zip64=zip64) as entry:
                    entry.write(content)
    return pipe.getvalue()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("zip64", [False, True])
def test_zip64_and_either_method_change_nothing(bundle, monkeypatch, method, zip64):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    data = zip_bytes(bundle.sealed().items(), method, zip64)
    assert (b"PK\x06\x06" in data) == zip64
    assert tree_of(bundle.archive(data + bytes(100)).unpacked(strict=True)) == tree_of(bundle)


@pytest.mark.parametrize("zip64", [False, True])
def test_sizes_may_follow_the_content_but_must_agree(bundle, zip64):
    data = streamed(bundle, zip64)
    assert bundle.archive(data).verify().verdict == "pass"
    assert bundle.archive(patched(data, data.index(b"PK\7\x08") + 4, b"oops")).verify().errors == {"archive.corrupt"}


def test_utf8_name_needs_no_flag_from_unix_but_does_from_windows(bundle):
    raw = f"example/{ACCENTED}".encode()
    assert bundle.archive(with_unflagged_name(bundle, raw)).verify(strict=True).verdict == "pass"
    assert bundle.archive(with_unflagged_name(bundle, raw, create_system=0)).verify().errors == {"archive.unrecognized"}


@pytest.mark.parametrize(
    ("raw", "bound_to", "errors"),
    [
        (b"example/docs/caf\x82.txt", None, set()),
        (b"example/docs/caf\x82.txt", b"another name", {"archive.corrupt"}),
        (b"example/evil\x82.py", None, {"archive.corrupt"}),
        (b"example/evil.py", None, {"archive.corrupt"}),
    ],
)
def test_second_name_may_only_respell_the_first(bundle, raw, bound_to, errors):
    extra = unicode_path(bound_to or raw, f"example/{ACCENTED}".encode())
    assert bundle.archive(with_unflagged_name(bundle, raw, extra=extra, create_system=0)).verify().errors == errors


@pytest.mark.parametrize(
    ("name", "attributes", "code"),
    [
        (README, {"compress_type": zipfile.ZIP_BZIP2}, "archive.unrecognized"),
        (README, {"extract_version": 63}, "archive.unrecognized"),
        (README, {"extra": field(0x756E, bytes(4) + b"\xff\xa1" + bytes(8))}, "archive.unrecognized"),
        (README, {"extra": field(0x6C78, b"\4\0\0\xff\xa1")}, "archive.unrecognized"),
        (README, {"create_system": 0, "external_attr": 0x08}, "archive.corrupt"),
        (README, {"create_system": 0, "external_attr": 0x10}, "archive.corrupt"),
        (README, {"filename": README + "/"}, "archive.corrupt"),
        (README, {"filename": README + "/."}, "archive.unsafe-path"),
        ("example/run", {"create_system": 0}, "archive.corrupt"),
    ],
)
def test_member_that_tools_extract_differently_is_refused(bundle, name, attributes, code):
    assert bundle.archive(bent(bundle, name, **attributes)).verify().errors == {code}


@pytest.mark.parametrize("offset", [6, 8, 14, 18, 22, 30, 62], ids=str)
def test_local_header_must_agree_with_the_directory(bundle, offset):
    data = zip_bytes(bundle.sealed().items(), zipfile.ZIP_STORED, zip64=True)
    assert bundle.archive(patched(data, offset, bytes([data[offset] ^ 1]))).verify().errors == {"archive.corrupt"}


@pytest.mark.parametrize("from_end", [18, 16, 14, 12, 10, 6])
def test_end_record_must_be_exact(bundle, from_end):
    data = bundle.packed(".zip").read()
    changed = patched(data, len(data) - from_end, bytes([data[-from_end] ^ 1]))
    assert bundle.archive(changed).verify().errors in ({"archive.corrupt"}, {"archive.trailing-data"})


def test_bytes_outside_the_members_are_refused(bundle):
    good, evil = bundle.packed(".zip").read(), zip_bytes([Item("example/evil.py")])
    with zipfile.ZipFile(unlisted := io.BytesIO(good), "a") as archive:
        archive.writestr("example/evil.py", "")
        archive.filelist.pop()
    for data in (evil + good, good + b"more", unlisted.getvalue()):
        assert bundle.archive(data).verify().errors == {"archive.trailing-data"}


def test_tar_that_holds_a_zip_is_a_tar(bundle):
    data = tar_bytes(bundle.write("z.zip", zip_bytes([Item("a")])).sealed().items())
    assert zipfile.is_zipfile(io.BytesIO(data))
    assert bundle.archive(data, "named.zip").verify().verdict == "pass"
