"""The sections that a report on a pack adds."""

from collections import Counter
from typing import Literal

import msgspec


class TaskVerdict(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """`errors` and `warnings` are finding codes. `mean_reward` is over the calibration runs, or else all trials."""

    name: str
    verdict: Literal["pass", "fail", "incomplete"]
    id: str | None = None
    caveat: str = ""
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    mean_reward: float | None = None
    split: str | None = None


class Difficulty(msgspec.Struct, frozen=True):
    """The spread of the accepted tasks' mean rewards. `tenths` counts those from 0 to 0.1, 0.1 to 0.2, and so on."""

    tasks: int
    min: float
    quartiles: tuple[float, float, float]
    max: float
    tenths: list[int]


class PackSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The vendor had `candidates`, `excluded` some and `listed` the rest. Of those, the `accepted` passed.

    The `unread` have no verdict: they are in another volume, or past the point where an archive is damaged.
    """

    candidates: int
    excluded: int
    exclusion_reasons: dict[str, int]
    listed: int
    accepted: int
    rejected: int
    rejection_reasons: dict[str, int]
    incomplete: int
    unread: int
    splits: dict[str, int]
    difficulty: Difficulty | None


def recounted(summary: PackSummary, tasks: list[TaskVerdict]) -> PackSummary:
    """After a later step changed some verdicts. The spread of difficulty goes, being that of other tasks."""
    verdicts = Counter(task.verdict for task in tasks)
    reasons = Counter(code for task in tasks if task.verdict == "fail" for code in task.errors or task.warnings)
    return msgspec.structs.replace(
        summary,
        accepted=verdicts["pass"],
        rejected=verdicts["fail"],
        rejection_reasons=dict(reasons.most_common()),
        incomplete=verdicts["incomplete"],
        difficulty=None,
    )
