"""What other tools write is read as they read it, and what they leave in a folder is explained."""

import io
import json
import shutil
import subprocess
import tarfile

import pytest

from bundlekit._findings.errors import Refusal
from bundlekit._integrity.tar_reader import tar_members
from bundlekit._report.terminal import render
from conformance.generator import Entry
from conformance.generator.tars import END, extended, member, padded, record
from tests.support import tree_of
from tests.support.packs import Pack


def test_excluded_folder_with_a_link_names_the_cause_and_the_remedy(bundle, carrier):
    bundle.declare(exclude=[".venv/", "*.log"]).link(".venv/bin/python", "/usr/bin/python3").write("a.log", "x")
    outcome = bundle.sealed().write("stray", "x").carried(carrier).verify()
    explained = {each.path for each in outcome.report.findings if "`exclude`" in each.message and "pack" in each.hint}
    assert (outcome.verdict, explained) == ("fail", {".venv/bin/python", "a.log"})
    assert "`exclude` kept .venv/" in outcome.said("archive.unsafe-path")


def test_exclude_that_was_not_signed_explains_nothing(bundle):
    outcome = bundle.sealed().declare(exclude=["*.log"]).write("a.log", "x").verify()
    assert "exclude" not in outcome.said("tree.file-unexpected")


def test_co_signature_in_url_safe_base64_counts(bundle, other_key):
    bundle.sealed().sign(key=other_key.private)
    envelope = json.loads(bundle.read("PROVENANCE.sig"))
    for each in envelope["signatures"]:
        each["sig"] = each["sig"].replace("+", "-").replace("/", "_")
    envelope["signatures"].append({"sig": "-_-_"})
    assert bundle.write("PROVENANCE.sig", json.dumps(envelope)).verify(trust=other_key.public).verdict == "pass"


@pytest.mark.parametrize("command", [["bsdtar"], ["tar", "--sparse", "--format=posix"]])
def test_sparse_files_of_real_tars_are_read(bundle, command, tmp_path):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    # GNU tar writes a long name in a way that tarfile extracts to another path, which stays refused.
    last = "long-é-" * 20 if command == ["bsdtar"] else "short"
    shapes = {"hole": ([], 1 << 20), "end": ([1 << 20], None), last: ([0, 1 << 20, 5 << 20], 11 << 20)}
    for name, (offsets, size) in shapes.items():
        with (bundle / name).open("wb") as file:
            for offset in offsets:
                file.seek(offset)
                file.write(b"data")
            file.truncate(size)
    folder = bundle.sealed().path
    data = subprocess.run(
        [*command, "-cf", "-", folder.name], cwd=folder.parent, capture_output=True, check=True
    ).stdout
    if b"GNU.sparse" not in data:
        pytest.skip("the file system keeps no holes")
    assert bundle.archive(data).unpack(tmp_path / "out").verdict == "pass"
    assert tree_of(tmp_path / "out") == tree_of(folder)


def sparse_tar(numbers, size, data):
    keys = {"major": "1", "minor": "0", "name": "a", "realsize": str(size)}
    records = b"".join(record(f"GNU.sparse.{key}", value) for key, value in keys.items())
    body = padded(b"".join(b"%d\n" % number for number in numbers)) + data
    return extended(records, b"x") + member("GNUSparseFile.0/a", Entry("f", body)) + member("b", Entry("f", b"b")) + END


def test_map_of_several_blocks_is_read_as_tarfile_reads_it():
    numbers = [200, *(number for at in range(200) for number in (1024 * at + 512, 512))]
    data = sparse_tar(numbers, 204800, bytes(range(1, 129)) * 800)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        expected = [(each.name, archive.extractfile(each).read()) for each in archive]
    assert [(each.name, each.content) for each in tar_members(iter([data]))] == expected


def test_skipping_a_sparse_member_does_not_make_its_holes():
    data = sparse_tar([2, 0, 1, 10**17, 0], 10**17, b"x")
    assert [(each.name, each.size) for each in tar_members(iter([data]))] == [("a", 10**17), ("b", 1)]


@pytest.mark.parametrize("numbers", [[], [0], [2, 0, 1], [1, 0, 1, 0], [1, -1, 2], [10**17, 0, 1], [1, 0, 2]])
def test_bad_map_is_refused(numbers):
    with pytest.raises(Refusal, match="sparse"):
        list(tar_members(iter([sparse_tar(numbers, 1, b"x")])))


def test_many_moved_files_are_summed_up(bundle):
    for number in range(500):
        bundle.write(f"old/{number}.txt", str(number))
    report = bundle.sealed().rename("old", "new").verify().report
    text = render(report)
    assert "And 460 more, which --json lists. All are in old/." in text
    assert (len(report.findings), text.count("\n") < 200) == (1000, True)


@pytest.mark.parametrize("path", ["/".join(["d" * 59] * 5) + "x", "readme.md"])
def test_name_that_travels_badly_is_a_warning_for_both_sides(bundle, path):
    assert bundle.write(path, "x").sign().paths("tree.not-portable") == {path}
    outcome = bundle.verify()
    assert (outcome.verdict, outcome.paths("tree.not-portable")) == ("pass", {path})


def test_names_in_a_pack_are_warned_of_too(tmp_path, key):
    pack = Pack.example(tmp_path / "pack", key, count=1)
    pack.task("task-001").write("a.txt", "x").write("A.txt", "y")
    assert pack.packed().verify().paths("tree.not-portable") == {"tasks/task-001/a.txt"}
