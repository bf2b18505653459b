"""Run the suites and print their results as Markdown: `python -m benchmarks [--quick] [SUITE...]`."""

import argparse
import compileall
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.data.cache import PROJECT, cache_root
from benchmarks.race import BUNDLEKIT, BenchmarkError, Settings, run
from benchmarks.results import Section
from benchmarks.suites import (
    accept,
    apps,
    audit,
    cluster,
    dedup,
    dedup_scale,
    gates,
    index,
    lint_scale,
    long_trials,
    pack,
    packs,
    recall,
    searchers,
    startup,
    verify,
)

SUITES: dict[str, Callable[[Settings], Section | list[Section]]] = {
    "apps": apps.measure,
    "recall": recall.measure,
    "dedup": dedup.parquet,
    "dedup-jsonl": dedup.jsonl,
    "dedup-peers": searchers.measure,
    "dedup-compressed": dedup.one_compressed,
    "dedup-cores": dedup_scale.one_file,
    "dedup-scale": dedup_scale.growth,
    "cluster": cluster.client_cost,
    "index": index.measure,
    "verify": verify.measure,
    "verify-full": audit.measure,
    "verify-binary": audit.with_a_binary,
    "long-trials": long_trials.measure,
    "lint-scale": lint_scale.measure,
    "pack": pack.measure,
    "pack-size": packs.size,
    "pack-speed": packs.speed,
    "pack-scale": packs.scale,
    "gates": gates.beside_harbor,
    "gates-pack": gates.pack_on_cores,
    "probe": gates.probe,
    "accept-repeats": accept.repeats,
    "accept": accept.cost,
    "startup": startup.measure,
}
PAGE = PROJECT / "docs" / "benchmarks.md"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure bundlekit beside its peers.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="smaller inputs and one round: a rough look")
    parser.add_argument("--rounds", type=int, help="runs of each command (default: 5, or 1 with --quick)")
    parser.add_argument("--update-docs", action="store_true", help="put these suites' figures into docs/benchmarks.md")
    parser.add_argument("--clones", type=Path, metavar="FOLDER", help="real applications, each as OWNER/NAME")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    if options.update_docs and options.quick:
        parser.error("--update-docs needs inputs of full size, so leave out --quick")
    if options.rounds is None:
        options.rounds = 1 if options.quick else 5
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def conditions(options: argparse.Namespace, sections: list[Section]) -> str:
    runs = " or ".join(map(str, sorted({len(each.runs) for section in sections for each in section.figures})))
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    version = " ".join(run([BUNDLEKIT, "--version"]).stdout.split())
    return (
        f"{version}; Python {platform.python_version()}; Linux; {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}."
        f"{f' Runs of each command: {runs}.' if runs else ''}"
        f"{' Quick mode: the inputs are smaller.' if options.quick else ''}\n"
    )


def figures_of(suite: str, options: argparse.Namespace) -> str:
    cache_root().mkdir(parents=True, exist_ok=True)
    # In the cache, so that inputs can be hard-linked into it.
    with tempfile.TemporaryDirectory(dir=cache_root(), prefix=".scratch-") as scratch:
        measured = SUITES[suite](Settings(options.quick, options.rounds, Path(scratch), options.clones))
    sections = [measured] if isinstance(measured, Section) else measured
    return "\n".join([*(section.markdown() for section in sections), conditions(options, sections)])


def update_docs(suite: str, figures: str) -> None:
    start, end = f"<!-- figures: {suite} -->\n", "<!-- /figures -->"
    before, _, rest = PAGE.read_text("utf-8").partition(start)
    if start in rest or end not in rest:
        raise BenchmarkError(f"{PAGE} needs the line {start.strip()} once, and {end} after it.")
    PAGE.write_text(before + start + figures + rest[rest.index(end) :], "utf-8")


def _can_run(suite: str, options: argparse.Namespace) -> bool:
    if suite.startswith(("gates", "probe")):
        return "BUNDLEKIT_TEST_ENGINE" in os.environ
    return suite != "apps" or bool(options.clones)


def main() -> None:
    options = parse_options()
    # An installed tool has its bytecode. Without this, every run of ours or a peer's would compile its source anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # pip compiled the peers, but leaves an editable install to Python, which may be told to write no bytecode.
    compileall.compile_dir(PROJECT / "bundlekit", quiet=1, rx=re.compile("/_cli/data/"))
    for suite in options.suites or [name for name in SUITES if _can_run(name, options)]:
        figures = figures_of(suite, options)
        print(figures, flush=True)
        if options.update_docs:
            update_docs(suite, figures)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
