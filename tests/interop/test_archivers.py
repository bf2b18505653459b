"""A bundle that other programs archived gets the folder's verdict, and other programs restore our archives."""

import shutil

import pytest

from tests.interop.support import bundlekit, commit_all, describe, problems, replace_in, run, shell, verify

ARCHIVERS = {
    "gnu": ("again.tar", "tar --format=gnu -cf again.tar example"),
    "oldgnu": ("again.tar", "tar --format=oldgnu -cf again.tar example"),
    "ustar": ("again.tar", "tar --format=ustar -cf again.tar example"),
    "pax": ("again.tar", "tar --format=pax -cf again.tar example"),
    "gzip": ("again.tgz", "tar -czf again.tgz example"),
    "zstd": ("again.tar.zst", "tar --zstd -cf again.tar.zst example"),
    "zstd-long": ("again.tar.zst", "tar -cf - example | zstd --long=27 > again.tar.zst"),
    "from-inside": ("again.tar", "tar -cf again.tar -C example ."),
    "dot-prefix": ("again.tar", "tar -cf again.tar ./example"),
    "reversed": ("again.tar", "find example | sort -r | tar --no-recursion -cf again.tar -T -"),
    "large-owner": ("again.tar", "tar --format=gnu --owner=x:3000000 --mtime=1960-01-01 -cf again.tar example"),
    "hard-link": ("again.tar", "ln -f example/src/café.py example/src/copy.py; tar -cf again.tar example"),
    "bsdtar": ("again.tar", "bsdtar -cf again.tar example"),
    "bsdtar-pax": ("again.tar", "bsdtar --format=pax -cf again.tar example"),
    "bsdtar-piped-gzip": ("again.tgz", "bsdtar -czf - example | cat > again.tgz"),
    "bsdtar-piped-zstd": ("again.tar.zst", "bsdtar --zstd -cf - example | cat > again.tar.zst"),
    "bsdtar-zip": ("again.zip", "bsdtar -acf again.zip example"),
    "pzstd": ("again.tar.zst", "tar -cf - example | pzstd -q -p 2 > again.tar.zst"),
    "zip": ("again.zip", "zip -qry again.zip example"),
    "zip-from-inside": ("again.zip", "cd example; zip -qry ../again.zip ."),
    "zip-stored": ("again.zip", "zip -qry -0 again.zip example"),
    "zip64": ("again.zip", "zip -qry -fz again.zip example"),
}


def archive_with(archiver, desk):
    name, script = ARCHIVERS[archiver]
    shell(script, *{"tar", "bsdtar", "zstd", "pzstd", "zip"}.intersection(script.split()), cwd=desk)
    return desk / name


def errors(report):
    return {(finding["code"], finding["path"]) for finding in report["findings"] if finding["severity"] == "error"}


@pytest.mark.parametrize("archiver", ARCHIVERS)
def test_archive_made_by_another_program_passes(desk, archiver):
    assert problems(verify(archive_with(archiver, desk), desk / "vendor.pub")) == []


@pytest.mark.parametrize("archiver", ["gnu", "bsdtar-piped-zstd", "pzstd", "zip"])
def test_change_inside_such_an_archive_is_named(desk, archiver):
    replace_in(desk / "example/src/café.py", b"bonjour", b"bonsoir")
    assert errors(verify(archive_with(archiver, desk), desk / "vendor.pub")) == {("tree.file-modified", "src/café.py")}


@pytest.mark.parametrize("archiver", ["hard-link", "reversed", "zip"])
def test_unpack_restores_the_folder_from_such_an_archive(desk, archiver):
    bundlekit("unpack", archive_with(archiver, desk), "restored", "--trust", "vendor.pub", cwd=desk)
    assert describe(desk / "restored") == describe(desk / "example")


def test_v7_tar_passes(desk):
    shutil.rmtree(desk / "example/deep")  # The format cannot hold a long name.
    bundlekit("sign", "example", "--key", "vendor", cwd=desk)
    run("tar", "--format=v7", "-cf", "again.tar", "example", cwd=desk)
    assert problems(verify(desk / "again.tar", desk / "vendor.pub")) == []


def test_zip_that_followed_a_link_fails_and_says_so(desk):
    run("zip", "-qr", "again.zip", "example", cwd=desk)
    report = verify(desk / "again.zip", desk / "vendor.pub")
    assert [(finding["path"], "link" in finding["message"]) for finding in problems(report)] == [("bin/start", True)]
    assert report["verdict"] == "fail"


@pytest.mark.parametrize("prefix", ["", "example/"])
@pytest.mark.parametrize("name", ["again.tar", "again.tar.gz", "again.zip"])
def test_git_archive_passes_and_warns_of_the_lost_empty_folder(desk, name, prefix):
    commit_all(desk / "example")
    run("git", "archive", f"--prefix={prefix}", "-o", desk / name, "HEAD", cwd=desk / "example")
    report = verify(desk / name, desk / "vendor.pub")
    assert [(finding["severity"], finding["path"]) for finding in problems(report)] == [("warning", "empty")]


@pytest.mark.parametrize(
    ("name", "extract"),
    [
        ("ours.zip", ["unzip", "-q"]),
        ("ours.zip", ["bsdtar", "-xf"]),
        ("ours.tar.zst", ["bsdtar", "-xf"]),
    ],
)
def test_our_archive_keeps_exec_bits_links_and_accents_for_other_programs(desk, tmp_path, name, extract):
    bundlekit("pack", "example", "-o", name, cwd=desk)
    run("sha256sum", "--strict", "-c", f"{name}.sha256", cwd=desk)
    run(*extract, desk / name, cwd=tmp_path)
    assert describe(tmp_path / "example") == describe(desk / "example")
