"""stats.json: what the vendor says of a run's rewards."""

import json
import statistics
from dataclasses import dataclass
from typing import Annotated

import msgspec

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.strict_json import parse_strictly
from bundlekit._task.manifest import typed
from bundlekit._task.task import Task
from bundlekit._util.json_files import encode_fields
from bundlekit._util.limits import enforce

STATS = "stats.json"


class Stats(msgspec.Struct, frozen=True, kw_only=True):
    """The rewards of a run's trials. Unknown fields are allowed.

    A trial with no reward is null in `rewards`, or left out, and is no part of any figure. `std` is that of the sample.
    A figure is null where there are too few rewards to give it.
    """

    model: str
    agent: str | None = None
    n: Annotated[float, msgspec.Meta(ge=0, multiple_of=1)]  # pandas writes a count as 5.0.
    rewards: list[float | None]
    mean: float | None
    min: float | None
    max: float | None
    std: float | None = None


@dataclass(frozen=True)
class PrintedStats:
    """The numbers with the digits that they were written with, which the rounding rule needs."""

    model: str
    n: int
    rewards: list[str | None]
    figures: dict[str, str | None]


def encode_stats(model: str, agent: str, rewards: list[float | None]) -> bytes:
    given = [reward for reward in rewards if reward is not None]
    figures = {
        "mean": round(statistics.mean(given), 10) if given else None,
        "min": min(given, default=None),
        "max": max(given, default=None),
        "std": round(statistics.stdev(given), 10) if len(given) > 1 else None,
    }
    stats = {"model": model, "agent": agent, "n": len(rewards), "rewards": rewards, **figures}
    return encode_fields(stats)


def read_stats(task: Task, path: str) -> PrintedStats:
    """Raises a Refusal."""
    task.require_file(path)
    enforce(task.limits, "max_document_size", task.snapshot.entries[path].size, path)
    data = task.snapshot.read(path)
    try:
        stats = typed(parse_strictly(data, task.limits, path), Stats, path)
    except ValueError as error:
        raise Refusal(LAYOUT_INVALID.at(path, f"{error}.")) from None
    digits = json.loads(data, parse_float=str, parse_int=str)
    figures = {name: digits.get(name) for name in ("mean", "min", "max", "std")}
    return PrintedStats(stats.model, int(stats.n), digits["rewards"], figures)
