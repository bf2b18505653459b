import hashlib
import os
import random

import pytest

import bundlekit
from tests.support import ENVELOPE, tree_of


@pytest.mark.parametrize("suffix", [".tar.zst", ".zip"])
def test_the_same_bytes_whatever_the_jobs_and_times(bundle, suffix):
    bundle.write("large", random.Random(0).randbytes(10_000) * 1000)
    first = bundle.packed(suffix, jobs=1)
    os.utime(bundle / "README.md", (1, 1))
    assert bundle.packed(suffix, jobs=3, key=None).read() == first.read()
    sidecar = first.path.with_name(first.path.name + ".sha256").read_text()
    assert sidecar == f"{hashlib.sha256(first.read()).hexdigest()}  {first.path.name}\n"


def test_a_matching_envelope_is_left_alone(bundle, other_key):
    def state():
        return [(bundle.read(name), (bundle / name).stat().st_ino) for name in ENVELOPE]

    bundle.sealed().sealed(key=other_key.private)
    before = state()
    assert bundle.packed().verify(trust=other_key.public).verdict == "pass"
    assert state() == before


def test_without_a_key_every_difference_is_named(bundle, tmp_path):
    assert bundle.pack(tmp_path / "x.zip", key=None).errors == {"provenance.missing"}
    bundle.sealed().write("README.md", bundle.read("README.md").upper()).write("extra", "x")
    assert bundle.pack(tmp_path / "x.zip", key=None).errors == {"tree.file-modified", "tree.file-unexpected"}
    assert bundle.remove("extra").pack(tmp_path / "x.zip", key=None).errors == {"tree.file-modified"}
    assert os.listdir(tmp_path) == ["example"]


def test_a_signed_bundle_packs_from_its_wrapper_folder(bundle, tmp_path_factory):
    output = tmp_path_factory.mktemp("out") / "x.zip"
    assert bundlekit.pack(bundle.sealed().path.parent, output)
    assert output.read_bytes() == bundle.packed(".zip").read()


@pytest.mark.parametrize("suffix", [".tar.zst", ".zip"])
@pytest.mark.parametrize(
    "change",
    [
        lambda bundle: bundle.write("README.md", bundle.read("README.md").upper()),
        lambda bundle: bundle.write("README.md", bundle.read("README.md") + b"more"),
        lambda bundle: bundle.remove("README.md"),
        lambda bundle: os.mkfifo(bundle.remove("README.md") / "README.md"),
        lambda bundle: bundle.remove("run").link("run", "/etc/passwd"),
    ],
)
def test_a_file_that_changes_while_it_is_packed(bundle, tmp_path, suffix, change):
    def progress(stage, done, total):
        if (stage, done) == ("Packing", 0):
            change(bundle)

    (output := tmp_path / f"x{suffix}").write_text("earlier")
    assert "while it was being packed" in bundle.pack(output, progress=progress).said("tree.file-modified")
    assert (output.read_text(), len(os.listdir(tmp_path))) == ("earlier", 2)
    assert not (bundle / "PROVENANCE.sig").exists()


@pytest.mark.parametrize("output", ["x.tar", "example/x.zip", "absent/x.zip", "a\nb.zip"])
def test_outputs_that_are_wrong_usage(bundle, tmp_path, output):
    before = tree_of(tmp_path)
    with pytest.raises(bundlekit.UsageError):
        bundle.pack(tmp_path / output)
    assert tree_of(tmp_path) == before
