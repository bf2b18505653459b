import gzip
import tarfile

import pytest
import zstandard

from tests.support import Item, tar_bytes

END = bytes(1024)
README = "example/README.md"


def header(name, size=0, flag=b"0", patch=None):
    """One header block. `patch` has bytes by offset, and the checksum is made to fit them."""
    info = tarfile.TarInfo(name)
    info.size, info.type = size, flag
    block = bytearray(info.tobuf(tarfile.USTAR_FORMAT))
    for offset, data in (patch or {}).items():
        block[offset : offset + len(data)] = data
    block[148:156] = b" " * 8
    block[148:156] = b"%06o\0 " % sum(block)
    return bytes(block)


def padded(data):
    return data + bytes(-len(data) % 512)


def extension(flag, data):
    return header("extension", len(data), flag) + padded(data)


def pax(record, flag=b"x"):
    size = len(record) + 2
    return extension(flag, b"%d %b\n" % (size + len(str(size + len(str(size)))), record))


@pytest.fixture
def verify_with(bundle):
    """Verifies a tar in which the given blocks stand for the header of the empty file `example/blank`."""
    rest = tar_bytes(item for item in bundle.write("blank", "").sealed().items() if item.name != "example/blank")
    return lambda blocks: bundle.archive(rest.removesuffix(END) + blocks + END).verify()


BLANK = header("example/blank")
ACCEPTED = {
    "plain": BLANK,
    "pax path": pax(b"path=example/blank") + header("other"),
    "pax size": pax(b"size=0") + BLANK,
    "unknown pax key": pax(b"LIBARCHIVE.xattr.user.a=Yg") + BLANK,
    "global comment": pax(b"comment=abc", b"g") + BLANK,
    "long name": extension(b"L", b"example/blank\0") + header("other"),
    "prefix": header("blank", patch={345: b"example"}),
    "v7": header("example/blank", flag=b"\0", patch={257: bytes(8)}),
    "base-256 size": header("example/blank", patch={124: b"\x80" + bytes(11)}),
}
CORRUPT = {
    "bad checksum": b"f" + BLANK[1:],
    "checksum with a gap": BLANK[:148] + b"0 " + BLANK[149:154] + b"\0" + BLANK[156:],
    "size of letters": header("example/blank", patch={124: b"zero"}),
    "size of blanks": header("example/blank", patch={124: b" " * 12}),
    "negative size": header("example/blank", patch={124: b"\xff" * 12}),
    "pax size of letters": pax(b"size=abc") + BLANK,
    "empty pax path": pax(b"path=") + BLANK,
    "pax key after a blank": pax(b" path=example/evil.py") + BLANK,
    "pax key after a tab": pax(b"\tpath=example/evil.py") + BLANK,
    "pax record of another length": extension(b"x", b"99 path=a\n") + BLANK,
    "global path": pax(b"path=example/evil.py", b"g") + BLANK,
    "two pax headers": pax(b"path=example/evil.py") + pax(b"mtime=1") + BLANK,
    "pax and long name": pax(b"size=0") + extension(b"L", b"example/blank\0") + BLANK,
    "long name running into its padding": header("x", 13, b"L") + padded(b"example/blank.py") + BLANK,
    "huge extension": header("x", 1 << 30, b"x"),
    "extension with no member": BLANK + pax(b"path=a"),
    "prefix in a GNU header": header("example/blank", patch={257: b"ustar  \0", 345: b"evil"}),
    "v7 folder renamed to a file": pax(b"path=example/blank") + header("a/", flag=b"\0"),
    "folder with content": BLANK + header("example/bin/", 512, b"5") + header("example/evil.py"),
    "link with content": BLANK + header("example/a", 512, b"2") + header("example/evil.py"),
    "data in the padding": header("example/blank", 1) + padded(b"ab"),
    "one blank block": bytes(512) + BLANK,
}
UNSUPPORTED = {
    "sparse": header("example/blank", flag=b"S"),
    "pax sparse": pax(b"GNU.sparse.name=example/evil.py") + BLANK,
    "Solaris sparse": pax(b"SUN.holesdata= 0 1") + BLANK,
    "volume label": BLANK + header("label", flag=b"V"),
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_each_way_to_write_a_header_is_read(verify_with, case):
    assert verify_with(ACCEPTED[case]).verdict == "pass"


@pytest.mark.parametrize("case", CORRUPT)
def test_header_that_tools_could_read_differently_is_corrupt(verify_with, case):
    assert verify_with(CORRUPT[case]).errors == {"archive.corrupt"}


@pytest.mark.parametrize("case", UNSUPPORTED)
def test_member_of_another_type_is_unrecognized(verify_with, case):
    assert verify_with(UNSUPPORTED[case]).errors == {"archive.unrecognized"}


def test_file_named_like_a_folder_is_refused(verify_with):
    assert verify_with(header("example/blank/.")).errors == {"archive.unsafe-path"}


def test_second_tar_after_the_end_marker_is_seen(verify_with):
    assert verify_with(BLANK + END + header("example/evil.py")).errors == {"archive.trailing-data"}


@pytest.mark.parametrize("lost", [1, 512, 1024, 2048])
def test_cut_between_members_is_truncation(bundle, lost):
    assert bundle.archive(tar_bytes(bundle.sealed().items())[:-lost]).verify().errors == {"archive.truncated"}


@pytest.mark.parametrize("prefix", ["", "./", "example/", "./example/", "renamed/", "wrapper/example/"])
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_prefixes_owners_times_and_order_change_nothing(bundle, prefix, format):
    bundle.write("long/" * 30 + "name", "a").link("far", "long/" * 30 + "name").sealed()
    items = [item._replace(name=item.name.replace("example/", prefix, 1)) for item in reversed(bundle.items())]
    data = tar_bytes([Item(prefix or ".", kind="d"), *items], format, uid=1 << 22, uname="dev", mtime=-5)
    outcome = bundle.archive(data + bytes(9000)).verify(strict=True)
    assert (outcome.verdict, outcome.report.bundle) == ("pass", bundle.verify().report.bundle)


def test_hard_link_is_unpacked_as_a_file_of_its_own(bundle):
    items = bundle.write("twin", bundle.read("README.md")).sealed().items()
    archive = bundle.archive(tar_bytes([*items[:-1], Item("example/twin", README.encode(), "hard")]))
    twin = archive.unpacked(strict=True) / "twin"
    assert (twin.read_bytes(), twin.stat().st_nlink) == (bundle.read("README.md"), 1)


@pytest.mark.parametrize("target", [b"/etc/hostname", b"../outside", b"example/later", README.encode() + b"/."])
def test_hard_link_to_anything_but_an_earlier_member_is_refused(bundle, target):
    items = bundle.write("twin", bundle.read("README.md")).sealed().items()
    archive = bundle.archive(tar_bytes([*items[:-1], Item("example/twin", target, "hard")]))
    assert "archive.unsafe-path" in archive.verify().errors


def test_plain_tar_hidden_in_a_skippable_frame_is_refused(bundle):
    evil = header("x", flag=b"x", patch={0: b"P*M\x18" + (2040).to_bytes(4, "little")}) + header("evil.py") + END
    assert bundle.archive(evil + bundle.packed().read()).verify().errors == {"archive.corrupt"}


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, zstandard.compress])
def test_tar_that_starts_like_a_compressed_file_is_refused(bundle, wrap):
    data = header("BZh91AY&SY", flag=b"g") + tar_bytes(bundle.sealed().items())
    assert bundle.archive(wrap(data)).verify().errors == {"archive.corrupt"}
