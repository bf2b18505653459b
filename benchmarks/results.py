"""Measured results, and the Markdown tables that show them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from benchmarks.race import Figures

MB = 1_000_000


@dataclass(frozen=True)
class Result:
    measure: str
    value: str
    peers: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    title: str
    inputs: str
    results: Sequence[Result]
    figures: Sequence[Figures] = ()
    peers: Sequence[str] = ()
    """The headings of the columns for each result's `peers`."""

    def markdown(self) -> str:
        header = ("Measure", "Result", *self.peers)
        body = ([each.measure, each.value, *(each.peers or [""] * len(self.peers))] for each in self.results)
        parts = [f"### {self.title}", self.inputs, _table(header, body)]
        if self.figures:
            columns = ("Command", "Input MB", "Wall s", "Wall range", "CPU s", "MB per CPU s", "Peak MB")
            parts.append(_table(columns, map(_row, self.figures)))
        return "\n\n".join(parts) + "\n"


def speedup(ours: Figures, peer: Figures, clock: Literal["wall", "cpu"]) -> Result:
    """How many times the peer's rate ours is."""
    ratio = (ours.size / getattr(ours, clock)) / (peer.size / getattr(peer, clock))
    measure = f"Speed of {ours.name} over {peer.name}, {'per CPU-second' if clock == 'cpu' else 'wall time'}"
    return times(measure, ratio)


def times(measure: str, ratio: float) -> Result:
    return Result(measure, f"{ratio:.2f}×")


def slowdown(ours: Figures, peer: Figures, clock: Literal["wall", "cpu"]) -> Result:
    measure = f"{'CPU' if clock == 'cpu' else 'Wall'} time of {ours.name} over {peer.name}"
    return times(measure, getattr(ours, clock) / getattr(peer, clock))


def peak_memory(ours: Figures) -> Result:
    return Result(f"Largest process of {ours.name}", f"{ours.memory / MB:.0f} MB")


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
