"""Packs: what tasks that share a repo cost, and how time and memory grow with the number of tasks."""

import json
from pathlib import Path
from typing import Any

from benchmarks.data.packages import Wheel
from benchmarks.data.small_tasks import TASKS_PER_REPO, small_pack, versions_pack
from benchmarks.race import BUNDLEKIT, Command, Contender, Figures, Settings, race, require, run, shell
from benchmarks.results import MB, Result, Section, peak_memory

_EXTRACTS_THE_SAME = 'mkdir "$3"; tar --zstd -xf "$1" -C "$3" --strip-components=1; diff -r "$2" "$3"'


def size(settings: Settings) -> Section:
    require("tar", "zstd", "diff")
    count, scratch = 10 if settings.quick else 100, settings.scratch
    old, new = (Wheel("wagtail", version).unpacked() for version in ("6.2.3", "6.3.1"))
    folder, key = versions_pack(scratch / "versions", old, new, count), _key(scratch)
    ours, stock = scratch / "ours.tar.zst", scratch / "stock.tar.zst"
    run([BUNDLEKIT, "pack", folder, "-o", ours, "--key", key, "--no-lint"])
    run([BUNDLEKIT, "verify", ours, "--trust", f"{key}.pub", "--integrity-only"])
    run(shell('tar --sort=name -cf - -C "$1" . | zstd -q -3 -o "$2"', folder, stock))
    run(shell(_EXTRACTS_THE_SAME, ours, folder, scratch / "extracted"))
    total = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    ratio = stock.stat().st_size / ours.stat().st_size
    results = [
        Result("`tar | zstd -3`", f"{stock.stat().st_size / MB:.1f} MB"),
        Result("`pack`", f"{ours.stat().st_size / MB:.1f} MB"),
        Result("Times smaller", f"{ratio:.1f}×"),
    ]
    inputs = (
        f"{count} tasks, {total / MB:.0f} MB, on the Python and HTML files of wagtail at {count} steps from 6.2.3 to "
        "6.3.1. Stock `tar` extracted the pack, and `diff -r` found it equal to the folder."
    )
    return Section("The size of a pack", inputs, results)


def scale(settings: Settings) -> Section:
    few, many = (96, 960) if settings.quick else (9_600, 96_000)
    key, large, small_runs = _key(settings.scratch), list[Figures](), []
    # A shared machine's speed drifts for minutes at a time, so the short run is repeated all through the long one.
    for step in _steps(many, key, settings.scratch):
        small_runs.append(race(_steps(few, key, settings.scratch), rounds=1))
        large += race([step], rounds=1)
    small_runs.append(race(_steps(few, key, settings.scratch), rounds=1))
    small = [
        Figures(step[0].name, 0, [cost for each in step for cost in each.runs])
        for step in zip(*small_runs, strict=True)
    ]
    results = [
        _growth(
            f"{label} time",
            *(sum(getattr(step, clock) for step in steps) / n for steps, n in ((small, few), (large, many))),
        )
        for label, clock in (("Wall", "wall"), ("CPU", "cpu"))
    ]
    results += [peak_memory(figures) for figures in large]
    inputs = (
        f"{many:,} generated tasks of 11 small files, {TASKS_PER_REPO} to a repo, against {few:,}: `split`, then "
        "`pack --key`, which audits and signs every task, then a full `verify` of the archive. The large "
        "pack goes through once. The small one goes through before each of those steps and after the last."
    )
    return Section("Packs at scale", inputs, results, [*small, *large])


def _steps(count: int, key: Path, scratch: Path) -> list[Contender]:
    folder, archive = small_pack(count), scratch / f"{count}.tar.zst"

    def all_accepted(printed: str) -> bool:
        report: dict[str, Any] = json.loads(printed)
        return bool(report["pack"]["accepted"] == sum(report["pack"]["splits"].values()) == count)

    steps: dict[str, Command] = {
        "split": [folder, "--eval", "0.1"],
        "pack": [folder, "-o", archive, "--key", key],
        "verify": [archive, "--trust", f"{key}.pub"],
    }
    return [
        Contender(
            f"`{step}`, {count:,} tasks",
            [BUNDLEKIT, step, *rest, "--json"],
            0,
            None if step == "split" else all_accepted,
        )
        for step, rest in steps.items()
    ]


def _growth(clock: str, before: float, after: float) -> Result:
    value = f"{after / before:.2f}× ({1000 * before:.1f} ms to {1000 * after:.1f} ms)"
    return Result(f"{clock} per task, all three steps, at ten times the tasks", value)


def _key(scratch: Path) -> Path:
    run([BUNDLEKIT, "keygen", scratch / "vendor", "--no-passphrase"])
    return scratch / "vendor"
