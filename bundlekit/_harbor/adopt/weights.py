"""The reward that a grader's logs determine, if they determine one."""

from collections.abc import Iterator
from fractions import Fraction

from bundlekit._task.evidence.grading import agrees, derive, layer_counts, number
from bundlekit._task.evidence.logs import UNNAMED, Log
from bundlekit._task.task_manifest import Layer, Reward

Observation = tuple[Log, str]
"""A log, and the reward that was printed for it."""

_MOST_LAYERS = 16
_LARGEST_UNIT = 12


def reward_from(oracle: Log, observed: list[Observation]) -> Reward:
    """The layers are the oracle's. The kind is opaque unless exactly one formula explains every log."""
    sizes = {name: counts.counted for name, counts in oracle.layers.items() if counts.counted}
    if len(sizes) > 1:
        sizes.pop(UNNAMED, None)
    layers = {name or "tests": Layer(size) for name, size in sizes.items()}
    if not 0 < len(layers) <= _MOST_LAYERS:
        return Reward("opaque", layers)
    binary = Reward("binary", layers)
    candidates = _weightings(layers, observed)
    weighted = next((reward for reward in candidates if _explains(reward, observed)), None)
    if _explains(binary, observed):
        # Only a run that passed some tests and earned nothing tells the two kinds apart.
        return binary if any(_is_partial(binary, log) for log, _ in observed) else Reward("opaque", layers)
    if weighted and not any(_explains(other, observed) for other in _neighbours(weighted)):
        return weighted
    return Reward("opaque", layers)


def _explains(reward: Reward, observed: list[Observation]) -> bool:
    return all(agrees(printed, derive(reward, log) or Fraction()) for log, printed in observed)


def _is_partial(reward: Reward, log: Log) -> bool:
    return 0 < (derive(Reward("weighted", reward.layers), log) or 0) < 1


def _weightings(layers: dict[str, Layer], observed: list[Observation]) -> Iterator[Reward]:
    """Whole weights near the solution of `passes x worth = reward`, simplest first."""
    rows = [[*(Fraction(layer.tests) for layer in layers.values()), Fraction(1)]]
    for log, printed in observed:
        counts = layer_counts(Reward("opaque", layers), log)
        rows.append([*(Fraction(counts[name].passed if name in counts else 0) for name in layers), _value(printed)])
    worth = _solved(rows, len(layers))
    if worth and min(worth) > 0:
        for unit in range(1, _LARGEST_UNIT + 1):
            weights = (round(unit * each / min(worth)) for each in worth)
            pairs = zip(layers.items(), weights, strict=True)
            yield Reward("weighted", {name: Layer(layer.tests, weight) for (name, layer), weight in pairs})


def _value(printed: str) -> Fraction:
    return number(printed) or Fraction()


def _solved(rows: list[list[Fraction]], unknowns: int) -> list[Fraction] | None:
    """Gauss-Jordan elimination. None if the rows leave an unknown open."""
    for column in range(unknowns):
        best = max(range(column, len(rows)), key=lambda row: abs(rows[row][column]), default=None)
        if best is None or not rows[best][column]:
            return None
        pivot = [cell / rows[best][column] for cell in rows[best]]
        rows[best] = rows[column]
        rows = [[cell - row[column] * unit for cell, unit in zip(row, pivot, strict=True)] for row in rows]
        rows[column] = pivot
    return [row[-1] for row in rows[:unknowns]]


def _neighbours(reward: Reward) -> Iterator[Reward]:
    """If one of these fits too, the rewards were printed with too few digits to tell."""
    for name, layer in reward.layers.items() if len(reward.layers) > 1 else ():
        for weight in filter(None, (layer.weight - 1, layer.weight + 1)):
            yield Reward("weighted", {**reward.layers, name: Layer(layer.tests, weight)})
