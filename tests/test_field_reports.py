"""Inputs on which users have seen similar tools go wrong."""

import pytest

import bundlekit
from tests.support import ACCENTED, Bundle, items_of, tar_bytes, tree_of


def test_name_that_arrives_decomposed_is_a_warning(bundle, carrier):
    outcome = (
        bundle.write("caf\u00e9.py", "a").sealed().rename("caf\u00e9.py", "cafe\u0301.py").carried(carrier).verify()
    )
    assert (outcome.verdict, outcome.warnings) == ("pass", {"tree.name-normalized"})


def test_both_spellings_in_one_folder_are_refused_at_signing(bundle):
    assert bundle.write("caf\u00e9.py", "a").write("cafe\u0301.py", "b").sign().errors == {"archive.duplicate-entry"}


@pytest.mark.parametrize("suffix", [".tar.zst", ".zip"])
def test_percent_signs_are_kept_apart_and_unchanged(bundle, suffix):
    names = ["100%.txt", "a%0Ab.txt", "a%25.txt"]
    for name in names:
        bundle.write(name, name)
    unpacked = bundle.packed(suffix).unpacked()
    assert [unpacked.read(name).decode() for name in names] == names


@pytest.mark.parametrize(("name", "content"), [("Icon\r", b""), (".DS_Store", b"\0\0\0\1Bud1")])
def test_litter_at_signing_is_left_out_with_a_note(bundle, name, content):
    signing = bundle.write(name, content).sign()
    assert (signing.verdict, "tree.litter" in signing.notes) == ("pass", True)
    assert bundle.verify().verdict == "pass"
    assert name not in tree_of(bundle.packed().unpacked(strict=True))


def test_short_file_and_deleted_file_are_both_named(bundle, carrier):
    outcome = (
        bundle.sealed().write("README.md", bundle.read("README.md")[:-3]).remove(ACCENTED).carried(carrier).verify()
    )
    assert (outcome.paths("tree.file-modified"), outcome.paths("tree.file-missing")) == ({"README.md"}, {ACCENTED})


def test_excluded_virtual_environment_may_hold_any_link(bundle):
    archive = bundle.link(".venv/bin/python", "/usr/bin/python3").declare(exclude=[".venv"]).packed()
    assert ".venv" not in tree_of(archive.unpacked(strict=True))


def test_root_depends_on_paths_and_not_on_the_order_of_creation(tmp_path, key):
    def root(folder, *names):
        for name in names:
            Bundle(tmp_path / folder, key).write(name, "same")
        return bundlekit.hash(tmp_path / folder).content_root

    assert root("1", "a.b", "a/b", "a-b", "B") == root("2", "B", "a-b", "a/b", "a.b") is not None
    assert root("3", "ab/c") != root("4", "a/bc")


def test_checkout_with_autocrlf_fails_naming_line_endings(bundle, carrier):
    for name, content, kind in items_of(bundle.sealed()):
        if kind in "fx":
            bundle.write(name, content.replace(b"\n", b"\r\n"))
    outcome = bundle.carried(carrier).verify()
    assert outcome.errors == {"signature.invalid"}
    assert "line endings" in outcome.said("signature.invalid")


def test_script_link_and_accented_name_come_back_from_a_zip(bundle):
    tree = tree_of(bundle.packed(".zip").unpacked())
    assert (tree["bin/run.sh"][0], tree["run"], ACCENTED in tree) == ("x", ("l", b"bin/run.sh"), True)


def test_changed_byte_in_the_second_tar_header_is_corruption(bundle):
    items = bundle.sealed().items()
    data = bytearray(tar_bytes(items))
    data[len(tar_bytes(items[:1])) - 1024 + 3] ^= 1
    assert bundle.archive(data).verify().errors == {"archive.corrupt"}


def test_pycache_fails_naming_the_cause(bundle):
    outcome = bundle.sealed().write("__pycache__/a.cpython-311.pyc", "a").verify()
    assert outcome.errors == {"tree.file-unexpected"}
    assert "tests were run" in outcome.said("tree.file-unexpected")


def test_real_file_named_like_litter_is_signed_and_checked(bundle, carrier):
    assert bundle.write("._data", "real").packed().unpacked(strict=True).read("._data") == b"real"
    assert bundle.write("._data", b"\0\5\x16\7").carried(carrier).verify().errors == {"tree.file-modified"}
