"""Packs: what tasks that share a repo cost, and how time and memory grow with the number of tasks."""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.data.cache import PROJECT, cached
from benchmarks.data.packages import Wheel
from benchmarks.data.small_tasks import TASKS_PER_REPO, small_pack, versions_pack
from benchmarks.race import BUNDLEKIT, Command, Contender, Figures, Settings, race, require, run, shell
from benchmarks.results import MB, Result, Section, peak_memory, times

FIRST_RELEASE = "fa081f1"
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


def speed(settings: Settings) -> Section:
    count, key = 960 if settings.quick else 9_600, _key(settings.scratch)
    first: Command = ["env", f"PYTHONPATH={_first_release()}", sys.executable, "-P", "-m", "bundlekit"]
    programs: dict[str, Command] = {"": [BUNDLEKIT], f" at `{FIRST_RELEASE}`": first}
    runs: dict[str, list[list[Figures]]] = {label: [] for label in programs}
    for number in range(settings.rounds):
        for label in reversed(programs) if number % 2 else programs:
            runs[label].append(race(_steps(count, key, settings.scratch, programs[label], label), rounds=1))
    ours, theirs = map(_by_step, runs.values())
    total = sum(step.wall for step in ours) / sum(step.wall for step in theirs)
    results = [times(f"Wall time of all three over that at `{FIRST_RELEASE}`", total)]
    inputs = f"`split`, `pack --key` and a full `verify` of {count:,} generated tasks of 11 small files."
    return Section("Packs beside the first release", inputs, results, [*ours, *theirs])


def _first_release() -> Path:
    def fill(folder: Path) -> None:
        run(shell('git -C "$1" archive "$2" | tar -x', PROJECT, FIRST_RELEASE), cwd=folder)
        run([sys.executable, "setup.py", "build_ext", "--inplace"], cwd=folder)
        run([sys.executable, "-m", "compileall", "-q", "bundlekit"], cwd=folder)

    return cached(f"releases/{FIRST_RELEASE}", fill)


def _by_step(runs: list[list[Figures]]) -> list[Figures]:
    return [Figures(step[0].name, 0, [cost for each in step for cost in each.runs]) for step in zip(*runs, strict=True)]


def scale(settings: Settings) -> Section:
    few, many = (96, 960) if settings.quick else (9_600, 96_000)
    key, large, small_runs = _key(settings.scratch), list[Figures](), []
    # A shared machine's speed drifts for minutes at a time, so the short run is repeated all through the long one.
    for step in _steps(many, key, settings.scratch):
        small_runs.append(race(_steps(few, key, settings.scratch), rounds=1))
        large += race([step], rounds=1)
    small_runs.append(race(_steps(few, key, settings.scratch), rounds=1))
    small = _by_step(small_runs)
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


def _steps(count: int, key: Path, scratch: Path, program: Command = (BUNDLEKIT,), label: str = "") -> list[Contender]:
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
            f"`{step}`, {count:,} tasks{label}",
            [*program, step, *rest, "--json"],
            0,
            None if step == "split" else all_accepted,
            warm=[folder] if step == "split" and count < 10_000 else [],
        )
        for step, rest in steps.items()
    ]


def _growth(clock: str, before: float, after: float) -> Result:
    value = f"{after / before:.2f}× ({1000 * before:.1f} ms to {1000 * after:.1f} ms)"
    return Result(f"{clock} per task, all three steps, at ten times the tasks", value)


def _key(scratch: Path) -> Path:
    run([BUNDLEKIT, "keygen", scratch / "vendor", "--no-passphrase"])
    return scratch / "vendor"
