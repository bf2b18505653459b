"""Run the suites and print their results as Markdown: `python -m benchmarks [--quick] [SUITE...]`."""

import argparse
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.data.cache import PROJECT, cache_root
from benchmarks.race import BUNDLEKIT, BenchmarkError, Settings, run
from benchmarks.results import Section
from benchmarks.suites import dedup, pack, startup, verify

SUITES: dict[str, Callable[[Settings], Section]] = {
    "dedup": dedup.parquet,
    "dedup-jsonl": dedup.jsonl,
    "verify": verify.measure,
    "pack": pack.measure,
    "startup": startup.measure,
}
PAGE = PROJECT / "docs" / "benchmarks.md"
FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- /figures -->)", re.DOTALL)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure bundlekit beside its peers.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="smaller inputs and one round: a rough look")
    parser.add_argument("--rounds", type=int, help="runs of each command (default: 5, or 1 with --quick)")
    parser.add_argument("--update-docs", action="store_true", help="put the figures into docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    if options.update_docs and (options.suites or options.quick):
        parser.error("--update-docs replaces all the figures, so it needs every suite at full size")
    if options.rounds is None:
        options.rounds = 1 if options.quick else 5
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def conditions(options: argparse.Namespace) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    version = " ".join(run([BUNDLEKIT, "--version"]).stdout.split())
    return (
        f"{version}; Python {platform.python_version()}; Linux; {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}. Runs of each command: {options.rounds}."
        f"{' Quick mode: the inputs are smaller than the targets assume.' if options.quick else ''}\n"
    )


def report(options: argparse.Namespace) -> Iterator[str]:
    yield conditions(options)
    cache_root().mkdir(parents=True, exist_ok=True)
    for name in options.suites or SUITES:
        # In the cache, so that inputs can be hard-linked into it.
        with tempfile.TemporaryDirectory(dir=cache_root(), prefix=".scratch-") as scratch:
            yield SUITES[name](Settings(options.quick, options.rounds, Path(scratch))).markdown()


def main() -> None:
    options = parse_options()
    parts = []
    for part in report(options):
        print(part, flush=True)
        parts.append(part)
    if options.update_docs:
        PAGE.write_text(FIGURES.sub(lambda _: "\n".join(parts), PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
