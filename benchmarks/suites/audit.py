"""A full `verify` of one task, beside a signing tool that only hashes."""

import json
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.data.packages import Npm, Package, Wheel
from benchmarks.data.reference import reference_task
from benchmarks.delivery import deliver
from benchmarks.race import BUNDLEKIT, SCRIPTS, Command, Contender, Settings, race, run
from benchmarks.results import Section, slowdown

REPOS = (Npm("@refinedev/antd", "5.44.0"), Wheel("wagtail", "6.3.1"))
MODEL_SIGNING = SCRIPTS / "model_signing"
CHECKS = {"tree", "layout", "patches", "rewards", "gates", "trials", "traces", "claims", "leaks", "secrets"}


def measure(settings: Settings) -> list[Section]:
    return [_around(repo, settings) for repo in REPOS[: 1 if settings.quick else None]]


def _around(repo: Package, settings: Settings) -> Section:
    scratch = settings.scratch / repo.slug
    delivery = deliver(reference_task(repo), scratch)

    def passed_every_check(printed: str) -> bool:
        passed = {check["name"] for check in json.loads(printed)["checks"] if check["status"] == "pass"}
        return delivery.passed(printed) and passed >= CHECKS

    contenders = [
        Contender(
            f"`verify` ({name})",
            [BUNDLEKIT, "verify", path, "--trust", delivery.public_key, "--json"],
            delivery.size,
            passed_every_check,
        )
        for name, path in (("folder", delivery.folder), ("archive", delivery.archive))
    ]
    peer = Contender("`model_signing verify`", _signed_by_peer(delivery.folder, scratch), delivery.size)
    figures = folder, archive, theirs = race([*contenders, peer], settings.rounds)
    results = [slowdown(ours, theirs, "wall") for ours in (folder, archive)]
    return Section(f"A full `verify` of a task around {repo.name}", delivery.describe(), results, figures)


def _signed_by_peer(folder: Path, scratch: Path) -> Command:
    """Sign with a local key, so that nothing is asked of Sigstore. Returns the command that verifies."""
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    private, public, signature = scratch / "peer.key", scratch / "peer.pub", scratch / "peer.sig"
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    run([MODEL_SIGNING, "sign", "key", folder, "--private_key", private, "--signature", signature])
    return [MODEL_SIGNING, "verify", "key", folder, "--public_key", public, "--signature", signature]
