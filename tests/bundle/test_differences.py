"""What transport does to a bundle, in a folder, a tar and a zip alike."""

from codecs import BOM_UTF8
from unicodedata import normalize

import pytest

from tests.support import ACCENTED, tree_of

DS_STORE = b"\0\0\0\1Bud1\0\0"
APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 27\n"
MODIFIED, MISSING, UNEXPECTED = "tree.file-modified", "tree.file-missing", "tree.file-unexpected"

HARMLESS = {
    "decomposed file": (lambda b: b.rename(ACCENTED, normalize("NFD", ACCENTED)), "tree.name-normalized"),
    "decomposed folder": (lambda b: b.rename("\u00fcber", "u\u0308ber"), "tree.name-normalized"),
    "DS_Store": (lambda b: b.write("bin/.DS_Store", DS_STORE), "tree.litter"),
    "litter in the empty folder": (lambda b: b.write("empty/.DS_Store", DS_STORE), "tree.litter"),
    "Thumbs.db": (lambda b: b.write("Thumbs.db", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"), "tree.litter"),
    "Icon": (lambda b: b.write("Icon\r", ""), "tree.litter"),
    "AppleDouble": (lambda b: b.write("._README.md", APPLE_DOUBLE), "tree.litter"),
    "AppleDouble of Icon": (lambda b: b.write("._Icon\r", APPLE_DOUBLE), "tree.litter"),
    "MACOSX": (lambda b: b.write("__MACOSX/bin/._run.sh", APPLE_DOUBLE), "tree.litter"),
    "lost exec bit": (lambda b: b.write("bin/run.sh", b.read("bin/run.sh"), False), "tree.mode-changed"),
    "gained exec bit": (lambda b: b.write("README.md", b.read("README.md"), True), "tree.mode-changed"),
    "lost empty folder": (lambda b: b.remove("empty"), "tree.folder-lost"),
}


def edited(change):
    return lambda bundle: bundle.write("README.md", change(bundle.read("README.md")))


HARMFUL = {
    "CRLF": (edited(lambda text: text.replace(b"\n", b"\r\n")), {MODIFIED}, "CRLF"),
    "BOM": (edited(lambda text: BOM_UTF8 + text), {MODIFIED}, "BOM"),
    "LFS pointer": (edited(lambda text: POINTER), {MODIFIED}, "git lfs pull"),
    "shortened": (edited(lambda text: text[:-3]), {MODIFIED}, "3 bytes shorter"),
    "appended": (edited(lambda text: text + b"ab"), {MODIFIED}, "2 bytes appended"),
    "same size": (edited(bytes.upper), {MODIFIED}, "size is the same"),
    "link as a copy": (lambda b: b.remove("run").write("run", b.read("bin/run.sh")), {MODIFIED}, "flattened"),
    "link as its text": (lambda b: b.remove("run").write("run", "bin/run.sh"), {MODIFIED}, "flattened"),
    "link as a folder": (lambda b: b.remove("run").write("run/a", "a"), {MISSING, UNEXPECTED}, "flattened"),
    "link redirected": (lambda b: b.remove("run").link("run", "README.md"), {MODIFIED}, "elsewhere"),
    "empty folder as a file": (lambda b: b.remove("empty").write("empty", ""), {MODIFIED}, "now a file"),
    "dotfile dropped": (lambda b: b.remove(".env"), {MISSING}, "dotfiles"),
    "renamed": (lambda b: b.rename("README.md", "readme.md"), {MISSING, UNEXPECTED}, "renamed"),
    "pycache": (lambda b: b.write("bin/__pycache__/a.pyc", "a"), {UNEXPECTED}, "tests were run"),
    "false litter": (lambda b: b.write(".DS_Store", "import os"), {UNEXPECTED}, "named like litter"),
    "link named like litter": (lambda b: b.link("._a", "README.md"), {UNEXPECTED}, "named like litter"),
    "code in MACOSX": (lambda b: b.write("__MACOSX/a.py", "a"), {UNEXPECTED}, "not signed"),
    "folder above MACOSX": (lambda b: b.mkdir("new/__MACOSX"), {UNEXPECTED}, "empty folder"),
    "filled empty folder": (lambda b: b.write("empty/a", "a"), {UNEXPECTED}, "not signed"),
    "file in the withheld folder": (lambda b: b.write("PROVENANCE.withheld/a", "a"), {UNEXPECTED}, "not signed"),
    "excluded file": (lambda b: b.write("a.log", "a"), {UNEXPECTED}, "not signed"),
}


@pytest.fixture
def signed(bundle):
    return bundle.write(".env", "A=1\n").write("\u00fcber/a", "b").declare(exclude=["*.log"]).sealed()


@pytest.mark.parametrize("case", HARMLESS)
def test_harmless_difference_warns_and_unpacks_as_signed(signed, carrier, case):
    (change, code), before = HARMLESS[case], tree_of(signed)
    delivery = change(signed).carried(carrier)
    outcome = delivery.verify(strict=True)
    assert (outcome.verdict, outcome.errors, outcome.warnings) == ("fail", set(), {code})
    assert tree_of(delivery.unpacked()) == before


@pytest.mark.parametrize("case", HARMFUL)
def test_harmful_difference_fails_with_its_cause(signed, carrier, case, tmp_path):
    change, errors, cause = HARMFUL[case]
    outcome = change(signed).carried(carrier).unpack(tmp_path / "out")
    assert outcome.errors == errors
    assert any(cause in outcome.said(code) for code in errors)
    assert not (tmp_path / "out").exists()
