"""Names and links that no bundle may hold, however validly it is signed."""

import os

import pytest

from tests.support import Item, tar_bytes, zip_bytes

UNSAFE, DUPLICATE = "archive.unsafe-path", "archive.duplicate-entry"
APPLE_DOUBLE = b"\0\5\x16\7"
each_container = pytest.mark.parametrize("container", [tar_bytes, zip_bytes])

ON_DISK = {
    "control character": (lambda b: b.write("a\tb", ""), UNSAFE),
    "backslash": (lambda b: b.write("a\\b", ""), UNSAFE),
    "empty folder with a backslash": (lambda b: b.mkdir("a\\b"), UNSAFE),
    "Icon with content": (lambda b: b.write("Icon\r", "a"), UNSAFE),
    "two spellings": (lambda b: b.write("docs/cafe\u0301.txt", ""), DUPLICATE),
    "two spellings of a folder": (lambda b: b.write("\u00e9/a", "").write("e\u0301/b", ""), DUPLICATE),
    "absolute link": (lambda b: b.link("out", "/tmp"), UNSAFE),
    "link upwards": (lambda b: b.link("bin/out", "../../example"), UNSAFE),
    "link through a link": (lambda b: b.link("bin/up", "..").link("out", "bin/up/.."), UNSAFE),
    "FIFO": (lambda b: os.mkfifo(b / "pipe"), UNSAFE),
}
IN_ARCHIVES = {
    "dots": (Item("example/../evil"), UNSAFE),
    "dots above": (Item("../evil"), UNSAFE),
    "absolute": (Item("/tmp/evil"), UNSAFE),
    "folder with dots": (Item("example/__MACOSX/../../evil", kind="d"), UNSAFE),
    "litter with dots": (Item("../._evil", APPLE_DOUBLE), UNSAFE),
    "below a file": (Item("example/README.md/a"), UNSAFE),
    "below a link": (Item("example/run/a"), UNSAFE),
    "litter below a link": (Item("example/run/._a", APPLE_DOUBLE), UNSAFE),
    "link in place of the root": (Item("example", b"elsewhere", "l"), UNSAFE),
    "link with a huge target": (Item("example/a", b"a" * 9000, "l"), UNSAFE),
    "device": (Item("example/device", kind="device"), UNSAFE),
    "twice": (Item("example/README.md"), DUPLICATE),
    "twice by another route": (Item("./example//README.md"), DUPLICATE),
    "envelope twice": (Item("example/PROVENANCE.files"), DUPLICATE),
    "file and folder": (Item("example/empty"), DUPLICATE),
    "beside the root": (Item("conftest.py"), "tree.file-unexpected"),
}


@pytest.mark.parametrize("case", ON_DISK)
def test_signing_refuses(bundle, case):
    change, code = ON_DISK[case]
    change(bundle)
    assert bundle.sign().errors == {code}
    assert not (bundle / "PROVENANCE.sig").exists()


@pytest.mark.parametrize("case", ON_DISK)
def test_receipt_refuses_under_a_valid_signature(bundle, forger, carrier, case):
    change, code = ON_DISK[case]
    listing = forger.listing() if case == "FIFO" else None
    change(bundle)
    assert code in forger.sign(listing).carried(carrier).verify().errors


def test_name_that_is_not_utf8_is_refused_and_can_be_reported(bundle):
    bundle.sealed().write(os.fsdecode(b"caf\xe9"), "")
    for outcome in (bundle.sign(), bundle.verify(), bundle.carried("tar").verify()):
        assert outcome.paths(UNSAFE) == {"caf\\xe9"}
        assert "not UTF-8" in outcome.report.to_json()


@each_container
@pytest.mark.parametrize("case", IN_ARCHIVES)
def test_member_is_refused_wherever_it_stands(bundle, container, case):
    (item, code), items = IN_ARCHIVES[case], bundle.sealed().items()
    assert code in bundle.archive(container([item, *items])).verify().errors
    assert code in bundle.archive(container([*items, item])).verify().errors


@pytest.mark.parametrize("name", ["../evil", "/evil", "a//b", "./a", "README.md/a"])
def test_listing_with_an_unsafe_name_is_refused(forger, name):
    assert forger.sign(forger.listing(Item(name))).verify().errors == {UNSAFE}


@each_container
def test_litter_may_not_stand_where_a_signed_folder_does(bundle, container):
    items = [item for item in bundle.write("._a/b", "b").sealed().items() if item.name != "example/._a"]
    assert UNSAFE in bundle.archive(container([Item("example/._a", APPLE_DOUBLE), *items])).verify().errors
