"""Packing a signed folder, beside an archiver that checks nothing."""

import filecmp

from benchmarks.data.trees import large_tree, small_tree
from benchmarks.delivery import deliver
from benchmarks.race import BUNDLEKIT, Contender, Settings, race, require, run, shell
from benchmarks.results import Section, slowdown, speedup


def measure(settings: Settings) -> Section:
    require("tar", "zstd")
    delivery = deliver(small_tree() if settings.quick else large_tree(), settings.scratch)
    run(delivery.verify_command(delivery.archive))
    output = settings.scratch / "packed"
    archive = output / delivery.archive.name

    def same_as_the_verified_archive(printed: str) -> bool:
        return delivery.passed(printed) and filecmp.cmp(archive, delivery.archive, shallow=False)

    def stock(options: str) -> Contender:
        command = shell(f'tar -cf - -C "$1" . | zstd -q {options} -o "$2"', delivery.folder, archive)
        return Contender(f"`tar | zstd {options}`", command, delivery.size, output=output)

    pack = Contender(
        "`pack`",
        [BUNDLEKIT, "pack", delivery.folder, "-o", archive, "--json"],
        delivery.size,
        same_as_the_verified_archive,
        output=output,
    )
    figures = ours, plain, threaded = race([pack, stock("-3"), stock("-3 -T0")], settings.rounds)
    results = [slowdown(ours, plain, "wall"), speedup(ours, threaded, "wall")]
    return Section("`pack`", delivery.describe(), results, figures)
