"""What the checks of trials, traces and claims all need to know of a trial."""

import re
from dataclasses import dataclass, field
from fractions import Fraction

from blake3 import blake3

from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._task.evidence.grading import Grade, agrees, number
from bundlekit._task.task import Task, once_per_task
from bundlekit._task.trials.trajectory import Step, read_trajectories

_PROVIDER = re.compile(r"^.*/|^(?:[a-z]+[.:])+(?=[a-z])")
_ALIAS = re.compile(r"[-:@]latest$|-v[0-9]:[0-9]$")
_RELEASE = re.compile(r"-(20[0-9]{2})-?([0-9]{2})-?([0-9]{2})$")
_NO_MODEL = ("", "unknown", "unknown-model", "<synthetic>")
# What a copier would renew: UUIDs, the ids of calls and messages, and timestamps.
_INCIDENTAL = re.compile(
    r"\b(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|(?:call|toolu|msg)_[0-9A-Za-z]{16,}"
    r"|[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}[0-9:.]*(?:Z|[+-][0-9:]{4,5})?)"
)


@dataclass(frozen=True)
class Outline:
    """A trial's trajectory without its text. `turns` has the digest and the length of what the agent said and did."""

    files: list[str] = field(default_factory=list)
    turns: list[tuple[bytes, int]] = field(default_factory=list)
    used_tools: bool = False
    models: list[tuple[str, list[str]]] = field(default_factory=list)
    """A file's path and names that it gives the model, of which one must be the run's."""
    lost_continuation: str = ""
    fault: Finding | None = None


@once_per_task
def outline(task: Task, folder: str) -> Outline:
    try:
        chain = read_trajectories(task, folder)
    except Refusal as refusal:
        return Outline(fault=refusal.finding)
    turns, models, used_tools, following = [], [], False, ""
    for path, trajectory in chain.items():
        steps = [step for step in trajectory.steps if step.is_turn]
        # An agent may hand some steps to a second model, so the steps' names count together.
        groups = [named_models([trajectory.model]), named_models([step.model for step in steps])]
        models += [(path, names) for names in groups if names]
        turns += [_fingerprint(step, step.model or trajectory.model) for step in steps]
        used_tools = used_tools or any(step.calls for step in steps)
        following = trajectory.continued_in
    return Outline(list(chain), turns, used_tools, models, following)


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


def _fingerprint(step: Step, model: str) -> tuple[bytes, int]:
    """Observations are left out: they follow from the actions, and hold the clocks and host names."""
    text = " ".join([step.reasoning, *step.message, *(f"{call.name} {call.arguments}" for call in step.calls)])
    # A short name would match inside other words.
    for name in (model, model.rpartition("/")[2]):
        text = text.replace(name, "") if len(name) > 4 else text
    text = "".join(_INCIDENTAL.sub("", text).split())
    return blake3(text.encode(errors="surrogatepass")).digest(16), len(text)
