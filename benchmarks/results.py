"""Ratios beside their targets, and the Markdown that shows them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from benchmarks.race import Figures

MB = 1_000_000


@dataclass(frozen=True)
class Result:
    measure: str
    value: str
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Section:
    title: str
    inputs: str
    results: Sequence[Result]
    figures: Sequence[Figures]

    def markdown(self) -> str:
        outcome = {True: "met", False: "**missed**", None: ""}
        results = _table(
            ("Measure", "Result", "Target", ""),
            ((result.measure, result.value, result.target, outcome[result.met]) for result in self.results),
        )
        figures = _table(
            ("Command", "Input MB", "Wall s", "Wall range", "CPU s", "MB per CPU s", "Peak MB"), map(_row, self.figures)
        )
        return f"### {self.title}\n\n{self.inputs}\n\n{results}\n\n{figures}\n"


def speedup(ours: Figures, peer: Figures, clock: Literal["wall", "cpu"], at_least: float | None = None) -> Result:
    """How many times the peer's rate ours is."""
    ratio = (ours.size / getattr(ours, clock)) / (peer.size / getattr(peer, clock))
    measure = f"Speed of {ours.name} over {peer.name}, {'per CPU-second' if clock == 'cpu' else 'wall time'}"
    if at_least is None:
        return Result(measure, f"{ratio:.2f}×")
    return Result(measure, f"{ratio:.2f}×", f"≥ {at_least:g}×", ratio >= at_least)


def peak_memory(ours: Figures, under_mb: int) -> Result:
    megabytes = ours.memory / MB
    return Result(f"Largest process of {ours.name}", f"{megabytes:.0f} MB", f"< {under_mb} MB", megabytes < under_mb)


def _row(figures: Figures) -> Sequence[str]:
    walls = [run.wall for run in figures.runs]
    return (
        figures.name,
        f"{figures.size / MB:.0f}" if figures.size else "",
        f"{figures.wall:.2f}",
        f"{min(walls):.2f}–{max(walls):.2f}",
        f"{figures.cpu:.2f}",
        f"{figures.size / MB / figures.cpu:.1f}" if figures.size else "",
        f"{figures.memory / MB:.0f}",
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
