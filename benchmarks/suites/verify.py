"""Checking a delivery's integrity, beside the checksum tools that buyers use today."""

import os
import shutil
from pathlib import Path

from benchmarks.data.cache import cached
from benchmarks.data.trees import large_tree, small_tree
from benchmarks.delivery import deliver
from benchmarks.race import SCRIPTS, Command, Contender, Settings, race, require, run, shell
from benchmarks.results import Section, peak_memory, slowdown, speedup

BAGIT: Command = [SCRIPTS / "bagit.py", "--quiet"]
HASH_THE_STREAM = 'zstd -dc "$1" | openssl dgst -sha256'
EXTRACT_AND_CHECK = 'tar --zstd -xf "$1" -C "$2" --strip-components=1; cd "$2"; sha256sum --quiet -c "$3"'


def measure(settings: Settings) -> Section:
    require("tar", "zstd", "openssl", "sha256sum", "rhash")
    tree = small_tree() if settings.quick else large_tree()
    bag, sums = _bag(tree), _checksums(tree)
    delivery = deliver(tree, settings.scratch)
    size, extracted, cores = delivery.size, settings.scratch / "extracted", len(os.sched_getaffinity(0))
    stock = shell(EXTRACT_AND_CHECK, delivery.archive, extracted, sums)
    figures = archive, tar, stream, folder, bagit, parallel_bagit, rhash = race(
        [
            Contender("`verify` (archive)", delivery.verify_command(delivery.archive), size, delivery.passed),
            Contender("`tar -x` + `sha256sum -c`", stock, size, output=extracted),
            Contender("`zstd -dc | openssl dgst -sha256`", shell(HASH_THE_STREAM, delivery.archive), size),
            Contender("`verify` (folder)", delivery.verify_command(delivery.folder), size, delivery.passed),
            Contender("`bagit.py`", [*BAGIT, "--validate", bag], size),
            Contender(f"`bagit.py --processes {cores}`", [*BAGIT, "--validate", f"--processes={cores}", bag], size),
            Contender("`rhash -c`", ["rhash", "--sha256", "--skip-ok", "-c", sums], size, cwd=delivery.folder),
        ],
        settings.rounds,
    )
    results = [
        slowdown(archive, stream, "wall"),
        speedup(archive, tar, "wall"),
        speedup(archive, bagit, "wall"),
        speedup(folder, bagit, "wall"),
        speedup(folder, parallel_bagit, "wall"),
        slowdown(folder, rhash, "wall"),
        peak_memory(archive),
        peak_memory(folder),
    ]
    return Section("`verify --integrity-only`", delivery.describe(), results, figures)


def _bag(tree: Path) -> Path:
    def fill(folder: Path) -> None:
        shutil.copytree(tree, folder, copy_function=os.link, dirs_exist_ok=True)
        run([*BAGIT, "--sha256", folder])

    return cached(f"peers/{tree.name}-bag", fill)


def _checksums(tree: Path) -> Path:
    def fill(folder: Path) -> None:
        run(shell('find . -type f -print0 | xargs -0 sha256sum > "$1"', folder / "SHA256SUMS"), cwd=tree)

    return cached(f"peers/{tree.name}-sums", fill) / "SHA256SUMS"
