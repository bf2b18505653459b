"""Keys pass both ways between OpenSSH and bundlekit."""

import json

import pytest

from tests.interop.support import bundlekit, problems, run, verify, write_example

PASSPHRASE = "correct horse café"


@pytest.fixture
def folder(tmp_path):
    write_example(tmp_path / "example")
    return tmp_path


def ssh_keygen(folder, *arguments, **options):
    return run("ssh-keygen", *arguments, cwd=folder, **options)


def sign(folder, passphrase="", check=True):
    variables = {"BUNDLEKIT_PASSPHRASE": passphrase} if passphrase else {}
    return bundlekit("sign", "example", "--key", "key", cwd=folder, check=check, **variables)


@pytest.mark.parametrize("passphrase", ["", PASSPHRASE], ids=["plain", "protected"])
@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_openssh_key_signs_under_its_own_fingerprint(folder, kind, passphrase):
    ssh_keygen(folder, "-q", "-t", kind, "-N", passphrase, "-C", "a comment with spaces", "-f", "key")
    sign(folder, passphrase)
    assert problems(verify(folder / "example", folder / "key.pub")) == []
    [signature] = json.loads((folder / "example/PROVENANCE.sig").read_bytes())["signatures"]
    assert signature["keyid"] == ssh_keygen(folder, "-l", "-f", "key.pub").stdout.split()[1]


def test_wrong_passphrase_signs_nothing(folder):
    ssh_keygen(folder, "-q", "-t", "ed25519", "-N", PASSPHRASE, "-f", "key")
    done = sign(folder, "something else", check=False)
    assert done.returncode == 4
    assert "passphrase" in done.stderr
    assert not list(folder.glob("example/PROVENANCE.*"))


@pytest.mark.parametrize(("kind", "bits"), [("rsa", "2048"), ("ecdsa", "384")])
def test_other_kinds_of_key_are_refused_with_the_kinds_that_work(folder, kind, bits):
    ssh_keygen(folder, "-q", "-t", kind, "-b", bits, "-N", "", "-f", "key")
    done = sign(folder, check=False)
    assert done.returncode in (2, 4)
    assert "Ed25519" in done.stderr
    assert not list(folder.glob("example/PROVENANCE.*"))


def test_ssh_keygen_reads_our_key(folder):
    bundlekit("keygen", "key", "--no-passphrase", cwd=folder)
    derived = ssh_keygen(folder, "-y", "-f", "key").stdout
    assert derived.split()[:2] == (folder / "key.pub").read_text().split()[:2]


def test_ssh_keygen_reads_our_protected_key_only_with_its_passphrase(folder):
    bundlekit("keygen", "key", cwd=folder, BUNDLEKIT_PASSPHRASE=PASSPHRASE)
    derived = ssh_keygen(folder, "-y", "-P", PASSPHRASE, "-f", "key").stdout
    assert derived.split()[:2] == (folder / "key.pub").read_text().split()[:2]
    assert "incorrect passphrase" in ssh_keygen(folder, "-y", "-P", "", "-f", "key", check=False).stderr
