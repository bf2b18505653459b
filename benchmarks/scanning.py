"""Running `dedup` for its answer rather than for its time."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.race import BUNDLEKIT, BenchmarkError

Match = dict[str, Any]


def matches_of(paths: Sequence[str | Path], corpus: Path, *options: str, cwd: Path | None = None) -> list[Match]:
    """The errors and warnings of a scan that read its whole corpus. What is only listed apart was not found."""
    command = [BUNDLEKIT, "dedup", *paths, "--against", corpus, "--json", *options]
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    report = json.loads(done.stdout or "{}")
    if "corpus" not in report or report["corpus"]["unread"] or not report["corpus"]["documents"]:
        raise BenchmarkError(f"dedup did not read {corpus}:\n{done.stdout[:2000]}{done.stderr[-2000:]}")
    return [match for match in report["matches"] if match["severity"] != "note"]
