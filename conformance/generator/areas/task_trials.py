"""Trials, their recordings and their statistics."""

from collections.abc import Iterator
from typing import Any

from conformance.generator import Case
from conformance.generator.auditing import derived, lint, one_run
from conformance.generator.prose import prose
from conformance.generator.sample_task import (
    FIRST,
    GOLD,
    LOG,
    MODEL,
    PATCH,
    RUN,
    RUN_NAME,
    SECOND,
    Task,
    bare_task,
    cast,
    prompt,
    turn,
)

PROFILES = "envelope content task"
INVALID, DUPLICATE, INCOMPLETE = "layout.invalid", "trials.duplicate", "trials.incomplete"
TRAJECTORY, CAST, STATS = f"{FIRST}/trajectory.json", f"{FIRST}/recording.cast", f"{RUN}/stats.json"


def _declaring(task: Task, trials: int, model: str = MODEL) -> Task:
    return task.declare(runs={RUN_NAME: {"model": model, "trials": trials}})


def _ungraded(task: Task, trial: str) -> Task:
    return task.remove(f"{trial}/reward.txt", f"{trial}/{LOG}")


def count_cases() -> Iterator[Case]:
    yield lint("too-few", "TRI-1", "A declared trial is absent.", _declaring(one_run(0, 2), 3), "trials.missing")
    yield lint("too-many", "TRI-1", "A trial is not declared.", _declaring(one_run(0, 2), 1), "claim.mismatch")
    task = _declaring(one_run(0), 2).write(f"{SECOND}/reward.txt", "")
    yield lint("empty-trial", "TRI-1", "A folder of empty files is no trial.", task, "trials.missing")
    task = _ungraded(one_run(0, 2, 1), FIRST)
    figures = derived(runs=[{"rewards": [None, 1, 2 / 3], "mean": 5 / 6}])
    about = "A trial with no reward is left out of the mean."
    yield lint("ungraded", "TRI-4", about, task, warnings=INCOMPLETE, report=figures)
    yield lint(
        "no-turn", "TRI-4", "A trial's agent never spoke.", one_run(0).act(FIRST, [prompt()]), warnings=INCOMPLETE
    )


def trajectory_cases() -> Iterator[Case]:
    yield lint("no-steps", "TRI-2", "A trajectory has no steps.", one_run(0).write(TRAJECTORY, {"turns": []}), INVALID)
    task = one_run(0).edit(TRAJECTORY, '"source": "user"', '"source": "robot"')
    yield lint("unknown-source", "TRI-2", "A step has an unknown source.", task, INVALID)
    task = one_run(0).move(TRAJECTORY, f"{FIRST}/real.json").link(TRAJECTORY, "real.json")
    yield lint("trajectory-is-link", "TRI-2", "A trajectory is a link.", task, INVALID)
    step = '{"source": "assistant", "cost": NaN, "message": [{"type": "text", "text": "Scripted \\ud800"}], '
    step += '"tool_calls": [{"function_name": "bash", "arguments": "{\\"command\\": \\"ls\\"}"}]}'
    task = bare_task().write(f"{GOLD}/trajectory.json", f'\ufeff{{"steps": [{step}]}}')
    about = "A BOM, NaN, a lone surrogate, parts and arguments in a string are read."
    yield lint("lenient-reading", "TRI-2", about, task, report=derived(gold_turns=1))

    later = "trajectory.cont-1.json"
    first, copied = turn("Scripted: begin."), turn("Scripted: begin.") | {"is_copied_context": True}
    task = bare_task().act(GOLD, [prompt(), first], continued_trajectory_ref=f"/logs/agent/{later}")
    task.act(GOLD, [copied, turn("Scripted: go on.")], later)
    yield lint("continued", "TRI-3", "A continuation's own turns count.", task, report=derived(gold_turns=2))
    task = bare_task().act(GOLD, [first], continued_trajectory_ref=later)
    task.act(GOLD, [turn("Scripted: go on.")], later, continued_trajectory_ref="trajectory.json")
    yield lint("chain-loops", "TRI-3", "Two files continue each other.", task, INVALID)

    task = one_run(0).write(CAST, cast("ls").replace('"version": 2', '"version": 1'))
    yield lint("cast-version", "TRI-5", "A recording has the header of version 1.", task, INVALID)
    task = one_run(0).write(CAST, cast("ls") + "[1.0, \n")
    yield lint("cast-cut-short", "TRI-5", "A recording's line is no event.", task, warnings=INVALID)
    task = one_run(0).write(CAST, cast("ls") + '\n# note\n[1.0, "z", ""]\n')
    yield lint("cast-extras", "TRI-5", "Blank lines, notes and unknown events pass.", task, without=INVALID)


def _two(first: list[dict[str, Any]], second: list[dict[str, Any]]) -> Task:
    return one_run(0, 2).act(FIRST, [prompt(), *first]).act(SECOND, [prompt("Please do the task."), *second])


def duplicate_cases() -> Iterator[Case]:
    def stamped(digit: str, output: str) -> list[dict[str, Any]]:
        uuid = "-".join(digit * length for length in (8, 4, 4, 4, 12))
        message = f"Scripted:{' ' * int(digit)}run {uuid} at 2026-01-0{digit}T10:00:00Z."
        return [turn(message, "ls", output), turn("Scripted: stop.")]

    task = _two(stamped("1", "one"), stamped("2", "two"))
    yield lint("restamped-copy", "TRI-6", "Two trials differ only in ids, times, spaces and output.", task, DUPLICATE)
    task = one_run(2).grade(GOLD, 2, 2)
    yield lint(
        "copy-of-gold",
        "TRI-6",
        "A trial is gold.",
        task.write(f"{GOLD}/trajectory.json", task.files[TRAJECTORY]),
        DUPLICATE,
    )
    task = _two([turn("Scripted: I cannot.")], [turn("Scripted: I cannot.")])
    yield lint("same-refusal", "TRI-6", "Two trials are one short turn, as by chance.", task, warnings=DUPLICATE)

    turns = [turn(f"Scripted: {prose(str(number), 14)}") for number in range(10)]
    task = _two([*turns, turn("Scripted: one.")], [*turns, turn("Scripted: two.")])
    yield lint("ten-shared-turns", "TRI-7", "Two trials differ only in a last short turn.", task, DUPLICATE)
    task = _two([*turns[:9], turn("Scripted: one.")], [*turns[:9], turn("Scripted: two.")])
    yield lint("nine-shared-turns", "TRI-7", "Two trials share only nine turns.", task, warnings=DUPLICATE)

    newer = '{"version": 3, "term": {"cols": 80, "rows": 24}}\n[0.5, "o", "$ ls"]\n[0.5, "o", "README.md"]\n'
    task = one_run(0, 2).write(CAST, cast("$ ls", "README.md")).write(f"{SECOND}/recording.cast", newer)
    yield lint("same-recording", "TRI-8", "Two trials with turns share a recording.", task, warnings=DUPLICATE)
    task.remove(f"{SECOND}/trajectory.json")
    yield lint("only-a-recording", "TRI-8", "A trial has only another's recording, in version 3.", task, DUPLICATE)


def model_cases() -> Iterator[Case]:
    pairs = {
        "other-model": ("scripted-1", "scripted-2", "claim.mismatch"),
        "other-release": ("scripted-1-20260101", "scripted-1-20260202", "claim.mismatch"),
        "model-spellings": ("Scripted_1", "example/scripted-1-20260101", ""),
    }
    for name, (declared, named, errors) in pairs.items():
        task = _declaring(one_run(0), 1, declared).edit(TRAJECTORY, MODEL, named)
        yield lint(name, "TRI-9", f"The run declares {declared}, and its trial names {named}.", task, errors)
    task = one_run(0).act(FIRST, [turn("Scripted: stop.") | {"model_name": "scripted-2"}])
    yield lint("other-model-in-turns", "TRI-9", "Every turn names another model.", task, "claim.mismatch")


def _stating(**fields: Any) -> Task:
    return one_run(0, 2).summarise().remove(f"{RUN}/traces.jsonl", f"{RUN}/traces.parquet").update(STATS, **fields)


def statistics_cases() -> Iterator[Case]:
    mismatch = "trials.stats-mismatch"
    yield lint("stats-schema", "TRI-10", "`rewards` is no list.", _stating(rewards="good"), INVALID)
    yield lint("stats-nan", "TRI-10", "stats.json is not strict JSON.", _stating(std=float("nan")), INVALID)
    false = {"model": "scripted-2", "n": 3, "rewards": [0.5, 1], "mean": 0.7, "min": 0.5, "max": 0.9, "std": 0.3333}
    for key, value in false.items():
        yield lint(f"false-{key}", "TRI-11", f"stats.json has a false `{key}`.", _stating(**{key: value}), mismatch)
    task = _stating(rewards=[1, 0.3333])
    yield lint("rewards-reordered", "TRI-11", "The rewards are in another order.", task, warnings=mismatch)
    yield lint("two-decimals", "TRI-12", "Figures are rounded.", _stating(mean=0.67, min=0.33, std=0.47))
    yield lint("one-decimal", "TRI-12", "A `min` of a third is given as 0.3.", _stating(min=0.3), mismatch)


def exclusion_cases() -> Iterator[Case]:
    record = {"format": "bundlekit.trial/1", "finished": True, "rewards": {"reward": 0.3333}}
    record |= dict.fromkeys(("name", "id", "task", "agent", "agent_version", "model", "model_provider"), "scripted")
    record |= {"started_at": None, "exception": "ApiRateLimitError", "reward_valid": False}
    task, figures = one_run(0, 2).write(f"{FIRST}/trial.json", record), derived(runs=[{"rewards": [None, 1]}])
    yield lint("rate-limited", "TRI-17", "Harbor voids a trial's reward.", task, warnings=INCOMPLETE, report=figures)

    saw, patch = "trials.saw-solution", bare_task().text(PATCH)
    shown = turn("Scripted: look.", "git show", patch)
    task = one_run(0, 2).act(FIRST, [prompt(), shown])
    yield lint("saw-solution", "TRI-18", "A trial reads the solution.", task, warnings=saw, report=figures)
    yield lint("gold-saw-solution", "TRI-18", "Gold reads the solution.", bare_task().act(GOLD, [shown]), saw)
    task = one_run(2).act(FIRST, [turn("Scripted: write.", f"git apply <<EOF\n{patch}EOF"), shown])
    yield lint("own-diff", "TRI-18", "A trial prints the fix that it wrote.", task, without=saw)

    task = one_run(0, 2).write(f"{FIRST}/diff.patch", patch).write(f"{SECOND}/diff.patch", f"A fix.\n\n{patch}")
    yield lint("contradiction", "TRI-19", "One change has two rewards.", task, "trials.contradiction")


def calibration_cases() -> Iterator[Case]:
    def banded(task: Task, *band: float) -> Task:
        return task.declare(calibration={"runs": [RUN_NAME], "band": band})

    task = banded(_ungraded(one_run(0), FIRST), 0, 1)
    yield lint("nothing-to-calibrate", "TRI-13", "A calibration's run has no reward.", task, "trials.missing")
    task = banded(one_run(0, 2), 0.6667, 1)
    yield lint("just-out-of-band", "TRI-14", "Only the rounded mean is in the band.", task, "trials.out-of-band")
    yield lint("end-of-band", "TRI-14", "The mean is the band's end.", banded(one_run(0, 1), 0.2, 0.5))
    yield lint("no-spread", "TRI-15", "Both trials have one reward.", one_run(1, 1), warnings="trials.no-spread")
    figures = {"mean": 2 / 3, "standard_error": 1 / 3, "full_passes": 1}
    report = derived(runs=[figures], calibration=figures)
    yield lint("figures", "TRI-16", "The report gives a run's figures.", banded(one_run(0, 2), 0, 1), report=report)
