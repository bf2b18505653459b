"""The commands of docs/stock-tools.md accept a real bundle, and each refuses the change that it is there to catch."""

import base64
import json
import os
import re
import shutil
import sys

import pytest

from tests.interop.support import PROJECT, bundlekit, describe, need, replace_in, run, write_example

PAGE = (PROJECT / "docs/stock-tools.md").read_text("utf-8")
STEPS = {
    section.partition("\n")[0].lstrip("0123456789. "): block.groups()
    for section in PAGE.split("\n## ")
    if (block := re.search(r"```(sh|python)\n(.*?)```", section, re.DOTALL))
}
# How each tool words a refusal, so that a mistyped command is not taken for one.
REFUSALS = {
    "The signature": "Signature Verification Failure",
    "With cosign": "accepted signatures do not match threshold",
    "With securesystemslib": "VerificationError",
}


def follow(step, folder, check=True):
    language, code = STEPS[step]
    need("tar", "zstd", "sha256sum", "jq", "openssl", "unshare")
    if "cosign" in step:
        need("cosign")
    if language == "python":
        pytest.importorskip("securesystemslib")
    offline = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]
    interpreter = [sys.executable] if language == "python" else ["bash", "-e", "-o", "pipefail"]
    return run(*offline, *interpreter, "-c", code, cwd=folder, check=check, HOME=str(folder))


def refusal(step, folder):
    done = follow(step, folder, check=False)
    assert done.returncode != 0
    return done.stdout + done.stderr


def make_key(kind, name, folder):
    if kind == "ed25519":
        bundlekit("keygen", name, "--no-passphrase", cwd=folder)
    else:
        run("ssh-keygen", "-q", "-t", "ecdsa", "-b", "256", "-N", "", "-f", name, cwd=folder)
        pem = run("ssh-keygen", "-e", "-m", "PKCS8", "-f", f"{name}.pub", cwd=folder).stdout
        (folder / f"{name}.pem").write_text(pem)


@pytest.fixture(scope="module", params=["ed25519", "ecdsa"])
def vendor(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    write_example(folder / "example")
    make_key(request.param, "vendor", folder)
    make_key(request.param, "stranger", folder)
    bundlekit("pack", "example", "-o", "example.tar.zst", "--key", "vendor", cwd=folder)
    return folder


@pytest.fixture
def buyer(vendor, tmp_path):
    for name in ("example.tar.zst", "example.tar.zst.sha256", "vendor.pem"):
        shutil.copy(vendor / name, tmp_path)
    follow("Extraction", tmp_path)
    return tmp_path


def test_no_command_on_the_page_is_left_out():
    assert len(STEPS) == PAGE.count("```") / 2


@pytest.mark.parametrize("step", STEPS)
def test_step_accepts_the_bundle(buyer, step):
    follow(step, buyer)


def test_tar_restores_the_signed_folder(vendor, buyer):
    assert describe(buyer / "example") == describe(vendor / "example")


def test_sidecar_refuses_a_changed_archive(buyer):
    archive = bytearray((buyer / "example.tar.zst").read_bytes())
    archive[len(archive) // 2] ^= 1
    (buyer / "example.tar.zst").write_bytes(archive)
    assert "example.tar.zst: FAILED" in refusal("The download", buyer)


@pytest.mark.parametrize("step", REFUSALS)
def test_altered_statement_is_refused(buyer, step):
    statement, envelope = buyer / "example/PROVENANCE.json", buyer / "example/PROVENANCE.sig"
    replace_in(statement, b"Example Vendor", b"Another Vendor")
    payload = base64.b64encode(statement.read_bytes()).decode()
    envelope.write_text(json.dumps(json.loads(envelope.read_bytes()) | {"payload": payload}))
    assert REFUSALS[step] in refusal(step, buyer)


@pytest.mark.parametrize("step", REFUSALS)
def test_altered_signature_is_refused(buyer, step):
    envelope = buyer / "example/PROVENANCE.sig"
    encoded = json.loads(envelope.read_bytes())["signatures"][0]["sig"].encode()
    signature = bytearray(base64.b64decode(encoded))
    signature[-8] ^= 1
    replace_in(envelope, encoded, base64.b64encode(signature))
    assert REFUSALS[step] in refusal(step, buyer)


@pytest.mark.parametrize("step", REFUSALS)
def test_another_key_is_refused(vendor, buyer, step):
    shutil.copy(vendor / "stranger.pem", buyer / "vendor.pem")
    assert REFUSALS[step] in refusal(step, buyer)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("The signature", REFUSALS["The signature"]),
        ("With cosign", "PROVENANCE.json differ"),
        ("With securesystemslib", "not the signed statement"),
    ],
)
def test_readable_statement_must_be_the_signed_one(buyer, step, words):
    replace_in(buyer / "example/PROVENANCE.json", b"Example Vendor", b"Another Vendor")
    assert words in refusal(step, buyer)


@pytest.mark.parametrize(("step", "words"), [("The listing", "FAILED"), ("With cosign", "no matching subject digest")])
def test_altered_listing_is_refused(buyer, step, words):
    replace_in(buyer / "example/PROVENANCE.files", b"README.md", b"README.me")
    assert words in refusal(step, buyer)


def test_changed_file_is_refused(buyer):
    replace_in(buyer / "example/src/café.py", b"bonjour", b"bonsoir")
    assert "café.py: FAILED" in refusal("Files", buyer)


def test_changed_link_is_refused(buyer):
    (buyer / "example/bin/start").unlink()
    (buyer / "example/bin/start").symlink_to("../README.md")
    assert "changed: bin/start" in refusal("Links", buyer)


def test_added_file_is_refused(buyer):
    (buyer / "example/src/extra.py").touch()
    assert "> f src/extra.py" in refusal("Nothing else", buyer)
