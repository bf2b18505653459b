"""What a short command costs, and that it leaves the heavy libraries alone."""

import re
import sys

from benchmarks.data.trees import tiny_tree
from benchmarks.delivery import deliver
from benchmarks.race import BUNDLEKIT, BenchmarkError, Contender, Settings, race, run
from benchmarks.results import Result, Section

HEAVY = {"pyarrow", "datasketch"}


def measure(settings: Settings) -> Section:
    delivery = deliver(tiny_tree(), settings.scratch)
    ours = [
        Contender("`--help`", [BUNDLEKIT, "--help"], 0, lambda printed: "verify" in printed),
        Contender("`verify --integrity-only` (archive)", delivery.verify_command(delivery.archive), 0, delivery.passed),
        Contender("`verify --integrity-only` (folder)", delivery.verify_command(delivery.folder), 0, delivery.passed),
    ]
    figures = race([*ours, Contender("`python -c pass`", [sys.executable, "-c", "pass"], 0)], settings.rounds)
    return Section("Start-up", delivery.describe(), [_heavy_imports(contender) for contender in ours], figures)


def _heavy_imports(contender: Contender) -> Result:
    log = run(["env", "PYTHONPROFILEIMPORTTIME=1", *contender.command]).stderr
    imported = set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))
    if "bundlekit" not in imported:
        raise BenchmarkError(f"The imports of {contender.name} were not logged.")
    heavy = ", ".join(sorted(HEAVY & imported))
    return Result(f"pyarrow or datasketch imported by {contender.name}", heavy or "neither")
