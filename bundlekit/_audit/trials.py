"""The `trials` check: the declared trials are present and distinct, and their rewards give the stated figures."""

import math
import statistics
from collections.abc import Iterator
from fractions import Fraction

from bundlekit._audit.check import Caveat, CheckResult, ContentCheck, absent_touching, absent_trials
from bundlekit._audit.contradictions import same_change_same_reward
from bundlekit._audit.trial_outlines import (
    is_reward_of,
    no_trial_is_a_copy,
    outline,
    reward_text,
    same_model,
    stands_for,
)
from bundlekit._findings.content_codes import (
    CLAIM_MISMATCH,
    TRIALS_CONTRADICTION,
    TRIALS_DUPLICATE,
    TRIALS_INCOMPLETE,
    TRIALS_MISSING,
    TRIALS_NO_SPREAD,
    TRIALS_OUT_OF_BAND,
    TRIALS_SAW_SOLUTION,
    TRIALS_STATS_MISMATCH,
)
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, has_error
from bundlekit._integrity.listing import MANIFEST
from bundlekit._report.sections import CalibrationResult, Derived, RunResult
from bundlekit._task.exclusions import counted_reward, is_excluded, saw_solution, voiding_error
from bundlekit._task.grading import Grade, agrees, grade, number, trial_folders
from bundlekit._task.manifest import Calibration
from bundlekit._task.task import GOLD, SOLUTION, TRAJECTORIES, Task, absent_from
from bundlekit._task.trial_files import STATS, TRAJECTORY, PrintedStats, read_stats
from bundlekit._util.units import counted


def check_trials(task: Task) -> CheckResult:
    runs, calibration, folders = task.manifest.runs, task.manifest.calibration, trial_folders(task)
    whole = [run for run in runs if not absent_from(task, f"{TRAJECTORIES}/{run}")]
    findings = [*no_trial_is_a_copy(task, folders), *same_change_same_reward(task, folders)]
    for folder in folders:
        findings += [*_trial_is_whole(task, folder), *_solution_was_not_shown(task, folder)]
    for run in runs:
        findings += [*_declared_trials_are_there(task, run), *_declared_model_ran(task, run)]
        if run in whole:
            findings += _rewards_differ(task, run)
            if task.snapshot.exists(f"{TRAJECTORIES}/{run}/{STATS}"):
                findings += _stats_equal_the_recomputed_figures(task, run)
    if calibration and not set(calibration.runs).issubset(whole):
        calibration = None
    if calibration:
        findings += _calibration_is_in_its_band(task, calibration)
    if not runs:
        detail = "the manifest declares no `runs`, so nothing shows how hard the task is"
        derived = Derived(gold_turns=gold_turns(task))
        return CheckResult(findings, detail, skipped=True, caveats=[Caveat("no trials")], derived=derived)
    trials = [folder for run in runs for folder in task.trial_folders(run)]
    derived = Derived(
        gold_turns=gold_turns(task),
        trials=len(trials) if len(whole) == len(runs) else None,
        runs=[_run_result(task, run) for run in whole] or None,
        calibration=_calibration_result(task, calibration) if calibration else None,
    )
    detail = f"{counted(len(trials), 'trial')} in {counted(len(runs), 'run')}"
    if result := derived.calibration:
        detail += f"; the calibration mean is {result.mean:.4f}, in a band of {result.band[0]:g} to {result.band[1]:g}"
    if absent_touching(task, SOLUTION):
        detail += "; the solution is withheld, so it was not sought in them"
    return CheckResult(findings, detail, caveats=list(_caveats(task, trials)), derived=derived)


def gold_turns(task: Task) -> int | None:
    gold = outline(task, GOLD)
    return len(gold.turns) if gold.files else None


def _declared_trials_are_there(task: Task, run: str) -> Iterator[Finding]:
    path, folders, declared = f"{TRAJECTORIES}/{run}", task.trial_folders(run), task.manifest.runs[run].trials
    count = len({*folders, *absent_from(task, path)})
    message = f"The manifest declares {counted(declared, 'trial')}, and there are folders for {count}."
    if count != declared and not task.snapshot.lacks(path):
        yield (TRIALS_MISSING if count < declared else CLAIM_MISMATCH).at(path, message)
    for folder in folders:
        if not any(entry.size for entry in task.snapshot.files(folder)):
            yield TRIALS_MISSING.at(folder, "The folder holds no file with anything in it, so it is no trial.")


def _trial_is_whole(task: Task, folder: str) -> Iterator[Finding]:
    trial = outline(task, folder)
    if trial.fault:
        yield trial.fault
        return
    faults = []
    if folder != GOLD and grade(task, folder).reward is None:
        faults.append("It has no reward, and is left out of the mean.")
    elif error := voiding_error(task, folder):
        faults.append(f"It ended in {error[:100]}, so it is left out of the mean, as Harbor leaves it out.")
    if not trial.turns:
        lack = "The agent takes no turn in its trajectory" if trial.files else f"It has no {TRAJECTORY}"
        faults.append(f"{lack}, so little shows that it is no copy.")
    if trial.lost_continuation:
        faults.append(f"Its trajectory goes on in {trial.lost_continuation[:100]!r}, which is not there.")
    for name in task.snapshot.children(folder):
        if name.startswith("trajectory.cont-") and f"{folder}/{name}" not in trial.files:
            faults.append(f"No `continued_trajectory_ref` leads to {name}, so its turns are not counted.")
    if faults:
        yield TRIALS_INCOMPLETE.at(folder, " ".join(faults))


def _solution_was_not_shown(task: Task, folder: str) -> Iterator[Finding]:
    if not saw_solution(task, folder):
        return
    message = "The agent was shown the solution's lines before it wrote them"
    if folder == GOLD:
        yield TRIALS_SAW_SOLUTION.at(folder, f"{message}, so this cannot be gold.", severity="error")
    else:
        yield TRIALS_SAW_SOLUTION.at(folder, f"{message}, so the trial is left out of the mean and of exports.")


def _declared_model_ran(task: Task, run: str) -> Iterator[Finding]:
    declared = task.manifest.runs[run].model
    for folder in task.trial_folders(run):
        for path, names in outline(task, folder).models:
            if not any(same_model(name, declared) for name in names):
                yield CLAIM_MISMATCH.at(path, f"It names the model {names[0][:100]!r}; the manifest says {declared!r}.")
                break


def _rewards_differ(task: Task, run: str) -> Iterator[Finding]:
    rewards = _rewards(task, [run])
    if len(rewards) > 1 and len(set(rewards)) == 1:
        yield TRIALS_NO_SPREAD.at(f"{TRAJECTORIES}/{run}", f"All {len(rewards)} rewards are {reward_text(rewards[0])}.")


def _calibration_is_in_its_band(task: Task, calibration: Calibration) -> Iterator[Finding]:
    for run in dict.fromkeys(calibration.runs):
        if not _rewards(task, [run]):
            yield TRIALS_MISSING.at(f"{TRAJECTORIES}/{run}", "`calibration` rests on it, but no trial has a reward.")
    rewards = _rewards(task, calibration.runs)
    # By way of their text, so that a mean of exactly 0.3 is inside a band that starts there.
    low, high = (Fraction(str(edge)) for edge in calibration.band)
    if rewards and not low <= (mean := statistics.mean(rewards)) <= high:
        found = f"The mean of {counted(len(rewards), 'calibration trial')} is {float(mean):.6g}"
        yield TRIALS_OUT_OF_BAND.at(MANIFEST, f"{found}, outside the band of {float(low):g} to {float(high):g}.")


def _caveats(task: Task, trials: list[str]) -> Iterator[Caveat]:
    if count := sum(grade(task, folder).reward is None for folder in trials):
        yield Caveat(f"{counted(count, 'trial')} with no reward")
    if count := sum(is_excluded(task, folder) and grade(task, folder).reward is not None for folder in trials):
        yield Caveat(f"{counted(count, 'trial')} excluded")
    if count := sum(not (outline(task, folder).turns or outline(task, folder).fault) for folder in trials):
        yield Caveat(f"{counted(count, 'trial')} with no trajectory")
    if not all(task.snapshot.exists(f"{TRAJECTORIES}/{run}/{STATS}") for run in task.manifest.runs):
        yield Caveat(f"a run with no {STATS}", is_about_missing_files=True)
    if not task.manifest.calibration or task.manifest.calibration.band == (0, 1):
        yield Caveat("no calibration band")


def _rewards(task: Task, runs: list[str]) -> list[Fraction]:
    folders = (folder for run in dict.fromkeys(runs) for folder in task.trial_folders(run))
    return [reward for folder in folders if (reward := counted_reward(task, folder)) is not None]


def _standard_error(rewards: list[Fraction]) -> float | None:
    return statistics.stdev(map(float, rewards)) / math.sqrt(len(rewards)) if len(rewards) > 1 else None


def _run_result(task: Task, run: str) -> RunResult:
    each, rewards = [counted_reward(task, folder) for folder in task.trial_folders(run)], _rewards(task, [run])
    return RunResult(
        name=run,
        model=task.manifest.runs[run].model,
        rewards=[None if reward is None else float(reward) for reward in each],
        mean=float(statistics.mean(rewards)) if rewards else None,
        standard_error=_standard_error(rewards),
        full_passes=rewards.count(Fraction(1)),
    )


def _calibration_result(task: Task, calibration: Calibration) -> CalibrationResult | None:
    if not (rewards := _rewards(task, calibration.runs)):
        return None
    return CalibrationResult(
        runs=list(dict.fromkeys(calibration.runs)),
        band=calibration.band,
        trials=len(rewards),
        mean=float(statistics.mean(rewards)),
        standard_error=_standard_error(rewards),
        full_passes=rewards.count(Fraction(1)),
    )


def _stats_equal_the_recomputed_figures(task: Task, run: str) -> Iterator[Finding]:
    path = f"{TRAJECTORIES}/{run}/{STATS}"
    try:
        stats = read_stats(task, path)
    except Refusal as refusal:
        yield refusal.finding
        return
    graded = {folder: grade(task, folder) for folder in task.trial_folders(run)}
    valid = {folder: Grade() if is_excluded(task, folder) else each for folder, each in graded.items()}
    findings = list(_stats_findings(task, run, stats, valid))
    if has_error(findings) and valid != graded and not has_error(list(_stats_findings(task, run, stats, graded))):
        yield TRIALS_STATS_MISMATCH.at(path, "It counts excluded trials. The report does not.", severity="warning")
    else:
        yield from findings


def _stats_findings(task: Task, run: str, stats: PrintedStats, grades: dict[str, Grade]) -> Iterator[Finding]:
    path = f"{TRAJECTORIES}/{run}/{STATS}"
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
    message = f"`rewards` is [{said}], but the trials have [{found}]."
    if any(each.reward is None for each in grades):
        message += " No reward is null, not 0."
    return message


def _some(texts: list[str]) -> str:
    return ", ".join([*texts[:20], "..."] if len(texts) > 20 else texts)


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


CHECK = ContentCheck(
    "trials",
    check_trials,
    codes=[
        TRIALS_MISSING,
        TRIALS_INCOMPLETE,
        TRIALS_DUPLICATE,
        TRIALS_CONTRADICTION,
        TRIALS_SAW_SOLUTION,
        TRIALS_NO_SPREAD,
        TRIALS_OUT_OF_BAND,
        TRIALS_STATS_MISMATCH,
    ],
    needs=[absent_trials],
    quotes=True,
    runs_without_parts=True,
)
