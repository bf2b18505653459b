import os

import pytest

import bundlekit
from tests.support import tree_of


def test_dest_becomes_the_root(bundle, tmp_path):
    assert bundle.packed().unpack(tmp_path / "new/dest").verdict == "pass"
    assert tree_of(tmp_path / "new/dest") == tree_of(bundle.path)


def test_a_private_empty_folder_stays_private(bundle, tmp_path):
    (dest := tmp_path / "dest").mkdir(0o700)
    assert bundle.packed().unpack(dest).verdict == "pass"
    assert dest.stat().st_mode & 0o777 == 0o700


def test_nothing_is_written_short_of_a_pass(bundle, other_key, tmp_path):
    archive, dest = bundle.packed(), tmp_path / "new/dest"
    assert archive.unpack(dest, trust=None).verdict == "incomplete"
    assert archive.unpack(dest, trust=other_key.public).verdict == "fail"
    assert bundle.remove("empty").unpack(dest, strict=True).verdict == "fail"
    assert not dest.parent.exists()


def test_a_link_and_a_folder_that_differ_only_in_case(bundle, tmp_path, monkeypatch):
    """Were `A` made first on a disk that ignores case, `a/up` would land in the root and lead outside."""
    signing = bundle.link("A", ".").link("a/up", "..").sign()
    assert signing.paths("tree.not-portable") == {"a"}
    archive, symlink = bundle.packed(), os.symlink
    monkeypatch.setattr(os, "symlink", lambda target, link: symlink(target, link.with_name(link.name.lower())))
    with pytest.raises(bundlekit.BundlekitError, match="merges it with another name"):
        archive.unpack(tmp_path / "new/dest")
    assert not (tmp_path / "new").exists()


def test_what_is_written_is_what_was_verified(bundle, tmp_path):
    signed = tree_of(bundle.sealed().path)
    bundle.unpack(tmp_path / "dest", progress=lambda stage, *_: stage == "Writing" and bundle.write("README.md", "x"))
    assert tree_of(tmp_path / "dest") == signed != tree_of(bundle.path)


@pytest.mark.parametrize("dest", ["example", "example/README.md", "example/README.md/below", "loop"])
def test_places_that_are_taken(bundle, tmp_path, dest):
    archive = bundle.packed()
    (tmp_path / "loop").symlink_to("loop")
    before = tree_of(tmp_path)
    with pytest.raises(bundlekit.UsageError):
        archive.unpack(tmp_path / dest)
    assert tree_of(tmp_path) == before


def test_several_bundles_get_the_worst_verdict(bundle, key):
    archive = bundle.packed()
    report = bundlekit.verify([archive, bundle.remove("README.md")], trust=key.public)
    assert [report.verdict, *(each.verdict for each in report.deliveries)] == ["fail", "pass", "fail"]
