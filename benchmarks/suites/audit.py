"""A full `verify` of one task, beside a signing tool that only hashes."""

import json
import os
import random
import shutil
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.data.packages import Npm, Package, Wheel
from benchmarks.data.reference import reference_task
from benchmarks.delivery import Delivery, deliver
from benchmarks.race import BUNDLEKIT, SCRIPTS, Command, Contender, Settings, race, run
from benchmarks.results import MB, Section, slowdown

REPOS = (Npm("@refinedev/antd", "5.44.0"), Wheel("wagtail", "6.3.1"))
MODEL_SIGNING = SCRIPTS / "model_signing"
CHECKS = {"tree", "layout", "patches", "rewards", "gates", "trials", "traces", "claims", "leaks", "secrets"}


def measure(settings: Settings) -> list[Section]:
    return [_around(repo, settings) for repo in REPOS[: 1 if settings.quick else None]]


def _around(repo: Package, settings: Settings) -> Section:
    scratch = settings.scratch / repo.slug
    delivery = deliver(reference_task(repo), scratch)

    contenders = [
        _full_verify(f"`verify` ({name})", delivery, path)
        for name, path in (("folder", delivery.folder), ("archive", delivery.archive))
    ]
    peer = Contender("`model_signing verify`", _signed_by_peer(delivery.folder, scratch), delivery.size)
    figures = folder, archive, theirs = race([*contenders, peer], settings.rounds)
    results = [slowdown(ours, theirs, "wall") for ours in (folder, archive)]
    return Section(f"A full `verify` of a task around {repo.name}", delivery.describe(), results, figures)


def with_a_binary(settings: Settings) -> Section:
    task, megabytes = settings.scratch / "task-000001", 30 if settings.quick else 300
    shutil.copytree(reference_task(REPOS[0]), task, copy_function=os.link)
    chance = random.Random(0)
    with (task / "env/environment/repo/model.bin").open("wb") as file:
        file.writelines(chance.randbytes(MB) for _ in range(megabytes))
    delivery = deliver(task, settings.scratch / "delivery")
    plain = Contender("`--integrity-only`", delivery.verify_command(delivery.folder), delivery.size, delivery.passed)
    figures = full, hashing = race([_full_verify("`verify`", delivery, delivery.folder), plain], settings.rounds)
    inputs = f"The folder of the task around {REPOS[0].name}, with {megabytes} MB of random bytes in its repo."
    results = [slowdown(full, hashing, "wall"), slowdown(full, hashing, "cpu")]
    return Section("A full `verify` with a large binary", inputs, results, figures)


def _full_verify(name: str, delivery: Delivery, path: Path) -> Contender:
    def passed_every_check(printed: str) -> bool:
        passed = {check["name"] for check in json.loads(printed)["checks"] if check["status"] == "pass"}
        return delivery.passed(printed) and passed >= CHECKS

    command: Command = [BUNDLEKIT, "verify", path, "--trust", delivery.public_key, "--json"]
    return Contender(name, command, delivery.size, passed_every_check)


def _signed_by_peer(folder: Path, scratch: Path) -> Command:
    """Sign with a local key, so that nothing is asked of Sigstore. Returns the command that verifies."""
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    private, public, signature = scratch / "peer.key", scratch / "peer.pub", scratch / "peer.sig"
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    run([MODEL_SIGNING, "sign", "key", folder, "--private_key", private, "--signature", signature])
    return [MODEL_SIGNING, "verify", "key", folder, "--public_key", public, "--signature", signature]
