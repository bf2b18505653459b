"""Stock tar restores a pack and its volumes, and a pack that stock tools archived gets the folder's verdict."""

import random

import pytest

from tests.interop.support import describe, shell
from tests.support import Archive
from tests.support.packs import Pack


@pytest.fixture
def pack(tmp_path, key):
    pack, shared = Pack.example(tmp_path / "pack-1", key, 0), random.Random(1).randbytes(3 << 20)
    for number in range(4):
        pack.add(f"task-{number}", repo="one").write("env/environment/repo/data.bin", shared)
    return pack


@pytest.mark.parametrize("tar", ["tar", "bsdtar"])
def test_stock_tar_extracts_a_pack_whose_tasks_share_their_bytes(pack, tar):
    archive = pack.packed()
    assert len(archive.read()) < 4 << 20
    shell(f"{tar} -xf {archive.path.name}", tar, "zstd", cwd=archive.path.parent)
    assert describe(archive.path.parent / "pack-1") == describe(pack.path)


def test_volumes_extracted_in_one_place_are_the_whole_pack(pack):
    folder = pack.volumes(1)[0].path.parent
    shell("for volume in *.tar.zst; do tar --zstd -xf $volume; done; sha256sum -c *.sha256", "zstd", cwd=folder)
    assert Pack(folder / "pack-1", pack.key).verify(integrity_only=True).verdict == "pass"


@pytest.mark.parametrize("command", ["tar --zstd -cf again pack-1", "zip -qry again.zip pack-1; mv again.zip again"])
def test_a_pack_archived_again_with_hard_links_passes(pack, tmp_path, command):
    pack.sealed()
    link = "ln -f pack-1/tasks/task-{0,3}/env/environment/repo/data.bin"
    shell(f"{link}; {command}", command.split()[0], "zstd", cwd=tmp_path)
    assert Archive(tmp_path / "again", pack.key).verify(integrity_only=True).report.pack.accepted == 4
