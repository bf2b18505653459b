"""The geometry of the charts. Positions are percentages, so a chart fits any width and its text keeps its size."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bundlekit._report.sections import Derived, GateResult

GATE_KINDS = {
    "nop": "no edits: the floor",
    "zero-tests": "crashes the runner",
    "faulty": "a wrong solution",
    "conforming": "another correct solution",
    "cold-cache": "the solution, with empty caches",
    "oracle": "the canonical solution",
}
_MOST_STACKED = 5
_FINEST_GAP = 0.002


class Scale(NamedTuple):
    """From 0 to 1, or wider if an opaque reward lies outside."""

    low: float
    high: float

    def at(self, value: float) -> str:
        return share(value - self.low, self.high - self.low)

    def between(self, start: float, end: float) -> str:
        return share(end - start, self.high - self.low)

    def ticks(self) -> list[float]:
        return [self.low + (self.high - self.low) * step / 4 for step in range(5)]


def share(part: float, whole: float, least: float = 0) -> str:
    """`least` keeps a sliver in sight: one failure among 96,000 is still a failure."""
    return f"{min(100, max(least if part > 0 else 0, 100 * part / (whole or 1))):.2f}%"


def stretches(lines: list[tuple[int, int]], length: int) -> list[tuple[str, str]]:
    """The start and width of each range of a file's lines. A gap too narrow to draw is closed."""
    joined: list[list[int]] = []
    for first, last in lines:
        if joined and first - 1 - joined[-1][1] < length * _FINEST_GAP:
            joined[-1][1] = last
        else:
            joined.append([first - 1, last])
    return [(share(start, length), share(end - start, length, 0.8)) for start, end in joined]


def scale_of(derived: Derived) -> Scale:
    rewards = [gate.reward for gate in derived.gates or ()] + [r for run in derived.runs or () for r in run.rewards]
    known = [0, 1, *(reward for reward in rewards if reward is not None and math.isfinite(reward))]
    return Scale(min(known), max(known))


def ladder(gates: list[GateResult]) -> list[GateResult]:
    """From the floor to the oracle."""
    kinds = list(GATE_KINDS)
    return sorted(gates, key=lambda gate: (gate.reward or 0, kinds.index(gate.kind), gate.name))


def dots(rewards: Iterable[float | None], scale: Scale) -> list[tuple[str, float]]:
    """Where each trial goes, and how far off the line. Those that would cover each other are stacked."""
    bins: Counter[int] = Counter()
    placed = []
    for reward in sorted(reward for reward in rewards if reward is not None and math.isfinite(reward)):
        place = round(60 * (reward - scale.low) / (scale.high - scale.low))
        if (below := bins[place]) < _MOST_STACKED:
            placed.append((scale.at(reward), (below + 1) // 2 * (7.0 if below % 2 else -7.0)))
        bins[place] += 1
    return placed
