"""Does a run's stats.json say what its trials do?"""

import statistics
from collections.abc import Iterator
from fractions import Fraction

from bundlekit._audit.trials.facts import is_reward_of, reward_text, same_model, stands_for
from bundlekit._findings.content_codes import TRIALS_STATS_MISMATCH
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._task.evidence.grading import Grade, agrees, grade, number
from bundlekit._task.task import TRAJECTORIES, Task
from bundlekit._task.trials.stats import STATS, PrintedStats, read_stats


def stats_equal_the_recomputed_figures(task: Task, run: str) -> Iterator[Finding]:
    path = f"{TRAJECTORIES}/{run}/{STATS}"
    try:
        stats = read_stats(task, path)
    except Refusal as refusal:
        yield refusal.finding
        return
    grades = {folder: grade(task, folder) for folder in task.trial_folders(run)}
    rewarded = [each for each in grades.values() if each.reward is not None]
    faults = []
    if not same_model(stats.model, model := task.manifest.runs[run].model):
        faults.append(f"`model` is {stats.model[:100]!r}, but the manifest says {model!r}.")
    if stats.n not in (len(grades), len(rewarded)):
        faults.append(f"`n` is {stats.n}, but the run has {len(grades)} trials, {len(rewarded)} with a reward.")
    listed = _lists_the_rewards(stats.rewards, list(grades.values()))
    if not listed:
        faults.append(_rewards_fault(stats.rewards, list(grades.values())))
    faults += _figure_faults(stats, rewarded, listed)
    yield from (TRIALS_STATS_MISMATCH.at(path, fault) for fault in faults)
    if listed and not any(_in_order(stats.rewards, [grades[name] for name in way(grades)]) for way in (list, sorted)):
        yield TRIALS_STATS_MISMATCH.at(path, "`rewards` is not in the order of the trials.", severity="warning")


def _lists_the_rewards(listed: list[str | None], grades: list[Grade]) -> bool:
    by_value = sorted((text for text in listed if text is not None), key=float)
    return (None not in listed or len(listed) == len(grades)) and _in_order(
        [*by_value], sorted(grades, key=lambda each: each.reward or 0)
    )


def _in_order(listed: list[str | None], grades: list[Grade]) -> bool:
    texts = [text for text in listed if text is not None]
    rewarded = [each for each in grades if each.reward is not None]
    return len(texts) == len(rewarded) and all(map(is_reward_of, texts, rewarded))


def _rewards_fault(listed: list[str | None], grades: list[Grade]) -> str:
    said = _some([(text or "null")[:20] for text in listed])
    found = _some([reward_text(each.reward) for each in grades])
    unrewarded = any(each.reward is None for each in grades)
    return f"`rewards` is [{said}], but the trials have [{found}]." + " No reward is null, not 0." * unrewarded


def _some(texts: list[str]) -> str:
    return ", ".join(texts[:20] + ["..."] * (len(texts) > 20))


def _figure_faults(stats: PrintedStats, rewarded: list[Grade], listed: bool) -> Iterator[str]:
    """The vendor may have started from the exact rewards or from rounded ones."""
    samples = [[each.reward for each in rewarded], [number(each.printed or "") for each in rewarded]]
    if listed:
        samples.append([number(text or "") for text in stats.rewards])
    readings = [_figures([value for value in sample if value is not None]) for sample in samples]
    for name, printed in stats.figures.items():
        values = [figures[name] for figures in readings if name in figures]
        if printed is None:
            sound = not values
        else:
            lone_spread = name == "std" and not values and float(printed) == 0
            fits = stands_for if name in ("mean", "std") else agrees
            sound = lone_spread or any(fits(printed, value) for value in values)
        if not sound:
            found = f"the trials give {reward_text(values[0])}" if values else "too few trials have a reward to give it"
            yield f"`{name}` is {(printed or 'not given')[:20]}, but {found}.{_cause(name, printed, rewarded)}"


def _figures(rewards: list[Fraction]) -> dict[str, Fraction]:
    figures = {"mean": statistics.mean(rewards), "min": min(rewards), "max": max(rewards)} if rewards else {}
    return figures | ({"std": Fraction(statistics.stdev(map(float, rewards)))} if len(rewards) > 1 else {})


def _cause(name: str, printed: str | None, rewarded: list[Grade]) -> str:
    rewards = [float(each.reward or 0) for each in rewarded]
    if name == "std" and printed and rewards and stands_for(printed, Fraction(statistics.pstdev(rewards))):
        return " It was divided by n, as numpy does; that of the sample is divided by n - 1."
    return ""
