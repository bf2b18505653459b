"""Summarise each trial's trajectory, and use the summaries to find trials that are copies of others.

Logs and rewards are not compared, since honest trials often share them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from blake3 import blake3

from bundlekit._findings.content_codes import LAYOUT_INVALID, TRIALS_DUPLICATE
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, Severity
from bundlekit._task.grading import Grade, agrees, grade, number
from bundlekit._task.task import Task, json_lines, once_per_task
from bundlekit._task.trial_files import CAST, Cast, TrajectoryStep, parse_cast, read_trajectories

_PROVIDER = re.compile(r"^.*/|^(?:[a-z]+[.:])+(?=[a-z])")
_ALIAS = re.compile(r"[-:@]latest$|-v[0-9]:[0-9]$")
_RELEASE = re.compile(r"-(20[0-9]{2})-?([0-9]{2})-?([0-9]{2})$")
_NO_MODEL = ("", "unknown", "unknown-model", "<synthetic>")
# What a copier would renew: UUIDs, the ids of calls and messages, and timestamps.
_INCIDENTAL = re.compile(
    r"\b(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|(?:call|toolu|msg)_[0-9A-Za-z]{16,}"
    r"|[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}[0-9:.]*(?:Z|[+-][0-9:]{4,5})?)"
)


_BRIEF = 200
_MOST_OWNERS = 32
# The least number of shared turns, and their least share of the shorter trial's text.
_NEAR: dict[Severity, tuple[int, float]] = {"error": (10, 0.9), "warning": (3, 0.7)}


@dataclass(frozen=True)
class TrialOutline:
    """A trial's trajectory without its text. `turns` has the digest and the length of what the agent said and did."""

    files: list[str] = field(default_factory=list)
    turns: list[tuple[bytes, int]] = field(default_factory=list)
    used_tools: bool = False
    models: list[tuple[str, list[str]]] = field(default_factory=list)
    """A file's path and names that it gives the model, of which one must be the run's."""
    lost_continuation: str = ""
    fault: Finding | None = None


@once_per_task
def outline(task: Task, folder: str) -> TrialOutline:
    try:
        chain = read_trajectories(task, folder)
    except Refusal as refusal:
        return TrialOutline(fault=refusal.finding)
    turns, models, used_tools, following = [], [], False, ""
    for path, trajectory in chain.items():
        steps = [step for step in trajectory.steps if step.is_turn]
        # An agent may hand some steps to a second model, so the steps' names count together.
        groups = [named_models([trajectory.model]), named_models([step.model for step in steps])]
        models += [(path, names) for names in groups if names]
        turns += [_fingerprint(step, step.model or trajectory.model) for step in steps]
        used_tools = used_tools or any(step.calls for step in steps)
        following = trajectory.continued_in
    return TrialOutline(list(chain), turns, used_tools, models, following)


def same_model(one: str, other: str) -> bool:
    """Apart from letter case, separators, a provider's prefix, and a release date that only one of them has."""
    if one == other:
        return True
    (name, date), (other_name, other_date) = _model_parts(one), _model_parts(other)
    return name == other_name and (date == other_date or not (date and other_date))


def stands_for(printed: str, value: Fraction) -> bool:
    """The rounding rule for a mean or deviation, which is seldom exact. JSON drops final zeros: 0.6 may be 0.6000."""
    return agrees(printed + "000" if re.fullmatch(r"[0-9]\.[0-9]", printed) else printed, value)


def is_reward_of(printed: str, result: Grade) -> bool:
    """Whether `printed` is the trial's reward, as derived or as recorded."""
    shown = number(printed)
    if shown is None or result.reward is None or result.printed is None:
        return False
    if agrees(printed, result.reward) or shown == number(result.printed):
        return True
    # A reward that was only recorded may have more digits here than in reward.txt.
    return result.score is None and agrees(result.printed, shown)


def reward_text(reward: Fraction | float | None) -> str:
    return "none" if reward is None else f"{float(reward):.4f}"


def named_models(models: list[str]) -> list[str]:
    return [model for model in dict.fromkeys(models) if model.strip().lower() not in _NO_MODEL]


def _model_parts(model: str) -> tuple[str, tuple[str, ...]]:
    name = _ALIAS.sub("", model.strip().lower()[-500:])
    name = re.sub(r"[\s._:@]+", "-", _PROVIDER.sub("", _PROVIDER.sub("", name)))
    release = _RELEASE.search(name)
    return (name[: release.start()], release.groups()) if release else (name, ())


def _fingerprint(step: TrajectoryStep, model: str) -> tuple[bytes, int]:
    """Observations are left out: they follow from the actions, and hold the clocks and host names."""
    text = " ".join([step.reasoning, *step.message, *(f"{call.name} {call.arguments}" for call in step.calls)])
    # A short name would match inside other words.
    for name in (model, model.rpartition("/")[2]):
        text = text.replace(name, "") if len(name) > 4 else text
    text = "".join(_INCIDENTAL.sub("", text).split())
    return blake3(text.encode(errors="surrogatepass")).digest(16), len(text)


def no_trial_is_a_copy(task: Task, folders: list[str]) -> Iterator[Finding]:
    """Each of `folders` is compared with those before it."""
    turns, recordings = _Turns(task), _Recordings(task)
    for folder in folders:
        copy = turns.copied(folder)
        cast, faults = _read_cast(task, f"{folder}/{CAST}")
        copies = [finding for finding in (copy, cast and recordings.copied(folder, cast)) if finding]
        yield from faults
        yield from sorted(copies, key=lambda finding: finding.severity != "error")[:1]


class _Turns:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._first: dict[Hashable, str] = {}
        self._owners: dict[bytes, list[str]] = defaultdict(list)
        self._sizes: dict[str, int] = {}

    def copied(self, folder: str) -> Finding | None:
        trial = outline(self._task, folder)
        if not trial.turns:
            return None
        original = self._first.setdefault(tuple(trial.turns), folder)
        if original == folder:
            return self._nearly_copied(folder, dict(trial.turns))
        message = f"The agent says and does exactly what it does in {original}, turn for turn."
        by_chance = self._could_recur(folder, trial, outline(self._task, original))
        return TRIALS_DUPLICATE.at(folder, message, severity="warning" if by_chance else "error")

    def _could_recur(self, folder: str, trial: TrialOutline, original: TrialOutline) -> bool:
        """Two real trials can give the same short reply, such as a refusal, but hardly in identical files."""
        if trial.used_tools or len(trial.turns) > 1 or trial.turns[0][1] > _BRIEF:
            return False
        entries = self._task.snapshot.entries
        same_bytes = entries[trial.files[0]].sha256 == entries[original.files[0]].sha256
        return not same_bytes or grade(self._task, folder).reward is None

    def _nearly_copied(self, folder: str, turns: dict[bytes, int]) -> Finding | None:
        counts: Counter[str] = Counter()
        shared: Counter[str] = Counter()
        self._sizes[folder] = size = sum(turns.values()) or 1
        for digest, length in turns.items():
            owners = self._owners[digest]
            for owner in owners:
                counts[owner] += 1
                shared[owner] += length
            # An opening that every trial shares must not make the search quadratic.
            if len(owners) < _MOST_OWNERS:
                owners.append(folder)
        for severity, (least_turns, least_share) in _NEAR.items():
            for other, length in shared.most_common():
                share = length / min(size, self._sizes[other])
                if counts[other] >= least_turns and share >= least_share and length > _BRIEF * least_turns / 4:
                    message = f"{counts[other]} of its turns are word for word those of {other}"
                    return TRIALS_DUPLICATE.at(folder, f"{message}: {share:.0%} of the shorter.", severity=severity)
        return None


class _Recordings:
    """Compares terminal recordings, the only evidence of a trial that has no trajectory."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._first: dict[Hashable, str] = {}

    def copied(self, folder: str, cast: Cast) -> Finding | None:
        same_timing = self._first.setdefault((cast.text, cast.timing), folder)
        same_text = self._first.setdefault(cast.text, folder)
        original = same_text if same_timing == folder else same_timing
        if original == folder or not cast.size:
            return None
        told_apart = outline(self._task, folder).turns and outline(self._task, original).turns
        if same_timing == folder and (told_apart or cast.size <= _BRIEF):
            return None
        # A terminal that showed only its prompt looks the same in every trial that failed to start.
        idle = cast.size <= _BRIEF and grade(self._task, folder).reward is None
        certain = same_timing != folder and not told_apart and not idle
        message = f"Its {CAST} shows just what that of {original} does"
        if same_timing != folder:
            message += ", at the same pace"
        return TRIALS_DUPLICATE.at(folder, f"{message}.", severity="error" if certain else "warning")


def _read_cast(task: Task, path: str) -> tuple[Cast | None, list[Finding]]:
    if not task.snapshot.exists(path):
        return None, []
    try:
        task.require_file(path)
        cast = parse_cast(json_lines(task, path))
    except Refusal as refusal:
        return None, [refusal.finding]
    except ValueError as error:
        return None, [LAYOUT_INVALID.at(path, f"{error}.")]
    if cast and not cast.bad_lines:
        return cast, []
    message = f"Line {cast.bad_lines[0]} is not an asciicast event" if cast else "It is empty"
    hint = "Ship the whole recording, if there is one."
    return cast, [LAYOUT_INVALID.at(path, f"{message}, as when the recorder is stopped.", hint, severity="warning")]
