import json
import shutil
from fractions import Fraction

import pytest

import bundlekit
from bundlekit._audit.trial_outlines import is_reward_of, same_model
from bundlekit._task.grading import Grade
from tests.support.tasks import RUN

GOLD = "trajectories/gold"
STATS = f"{RUN}/stats.json"


@pytest.fixture
def untraced(task):
    """Without traces, a trajectory can be bent alone."""
    for folder in (GOLD, RUN):
        task.remove(f"{folder}/traces.jsonl").remove(f"{folder}/traces.parquet")
    return task.declare(claims={})


def load(task, path):
    return json.loads(task.read(path))


def edit(task, path, **fields):
    return task.write(path, json.dumps({**load(task, path), **fields}))


def say(task, trial, texts, **fields):
    steps = [{"source": "agent", "message": text} for text in texts]
    return edit(task, f"{RUN}/trial-{trial}/trajectory.json", steps=steps, **fields)


def essay(turns):
    return [f"Turn {turn} looks at another part of the basket, and notes what it finds there." for turn in turns]


def test_figures_are_recomputed(task):
    outcome = task.sealed().verify()
    derived = outcome.report.derived
    assert outcome.errors == set()
    assert not [code for code in outcome.warnings if code.startswith(("trials.", "traces."))]
    counts = derived.repo_files, derived.patch_files, derived.gold_turns, derived.trials, derived.trace_rows
    assert counts == (2, 1, 3, 3, 9)
    [run] = derived.runs
    assert run.rewards == pytest.approx([1, 6 / 14, 5 / 14])
    assert (run.mean, run.standard_error, run.full_passes) == pytest.approx((25 / 42, 0.20343, 1), abs=1e-5)
    assert derived.calibration.mean == run.mean


@pytest.mark.parametrize("claim", ["repo_files", "patch_files", "gold_turns", "trace_rows"])
@pytest.mark.parametrize("figure", [0, 77])
def test_false_claim_fails(task, claim, figure):
    assert task.declare(claims={claim: figure}).sealed().verify().errors == {"claim.mismatch"}


@pytest.mark.parametrize("claim", ["gold_turns", "trace_rows"])
def test_claim_about_what_does_not_ship_fails(untraced, claim):
    assert untraced.remove(GOLD).declare(claims={claim: 3}).sealed().verify().errors == {"claim.mismatch"}


@pytest.mark.parametrize(("trials", "code"), [(4, "trials.missing"), (2, "claim.mismatch")])
def test_count_other_than_the_declared_fails(task, trials, code):
    task.declare(runs={"pass-at-3": {"model": "scripted-model", "trials": trials}})
    assert task.sealed().verify().errors == {code}


def test_empty_folder_or_link_is_no_trial(untraced):
    untraced.remove(f"{RUN}/trial-3").mkdir(f"{RUN}/trial-3")
    assert untraced.lint().paths("trials.missing") == {f"{RUN}/trial-3"}
    untraced.remove(f"{RUN}/trial-3").link(f"{RUN}/trial-3", "trial-2")
    assert untraced.lint().paths("trials.missing") == {RUN}


@pytest.mark.parametrize("original", [f"{RUN}/trial-1", GOLD])
def test_disguised_copy_fails(untraced, original):
    copy = load(untraced, f"{original}/trajectory.json")
    copy["agent"]["model_name"], copy["session_id"] = "scripted-model", "another"
    for step in copy["steps"][1:]:
        step.update(step_id=step["step_id"] + 7, timestamp="2026-12-02T01:02:03Z", observation=None)
        step["message"] = step["message"].replace(" ", "  ") + " 2026-12-02 01:02:03\r\n"
        for call in step["tool_calls"]:
            call.update(tool_call_id="other", arguments=json.dumps(call["arguments"], indent=1))
    outcome = untraced.write(f"{RUN}/trial-2/trajectory.json", json.dumps(copy, indent=4)).sealed().verify()
    assert outcome.errors == {"trials.duplicate"}
    assert original in outcome.said("trials.duplicate")


def test_run_sold_again_under_another_model_fails(untraced):
    shutil.copytree(untraced / RUN, untraced / "trajectories/again")
    for path in (untraced / "trajectories/again").rglob("*.json"):
        path.write_text(path.read_text().replace("scripted-model", "other-model"))
    runs = {"pass-at-3": {"model": "scripted-model", "trials": 3}, "again": {"model": "other-model", "trials": 3}}
    outcome = untraced.declare(runs=runs).sealed().verify()
    assert outcome.errors == {"trials.duplicate"}
    assert len(outcome.paths("trials.duplicate")) == 3


@pytest.mark.parametrize(
    ("turns", "severity"),
    [([*range(19), 99], "error"), (range(12), "error"), (range(5), "warning"), ([*range(4), *range(50, 66)], None)],
)
def test_edited_or_shortened_copy_is_found_but_a_shared_opening_is_none(untraced, turns, severity):
    findings = say(say(untraced, 1, essay(range(20))), 2, essay(turns)).lint().report.findings
    assert [each.severity for each in findings if each.code == "trials.duplicate"] == [severity] * bool(severity)


def test_one_short_reply_can_come_twice(untraced):
    outcome = say(say(untraced, 1, ["I cannot."]), 2, ["I cannot."], session_id="2").lint()
    assert (outcome.errors, "trials.duplicate" in outcome.warnings) == (set(), True)


def test_same_logs_and_rewards_are_no_copies_but_teach_nothing(untraced):
    for trial in (1, 2, 3):
        untraced.result(f"{RUN}/trial-{trial}", (2, 1))
    edit(untraced, STATS, rewards=[0.4286] * 3, mean=0.4286, min=0.4286, max=0.4286, std=0)
    outcome = untraced.sealed().verify()
    assert outcome.errors == set()
    assert {"trials.no-spread", "trials.duplicate"} & outcome.warnings == {"trials.no-spread"}


def test_recording_shows_a_copy_that_has_no_trajectory(untraced):
    untraced.remove(f"{RUN}/trial-2/trajectory.json")
    assert untraced.lint().errors == set()
    events = [[9, "o", f"output 0 of {RUN}/trial-1"], [1, "o", f"output 1 of {RUN}/trial-1"], [0, "x", "0"]]
    cast = '{"version": 3, "term": {}}\r\n# a comment\r\n\r\n' + "\r\n".join(map(json.dumps, events))
    assert untraced.write(f"{RUN}/trial-2/recording.cast", cast).sealed().verify().errors == {"trials.duplicate"}


def test_recording_that_was_cut_off_only_warns(task):
    path = f"{RUN}/trial-1/recording.cast"
    outcome = task.write(path, task.read(path)[:-9]).lint()
    assert (outcome.errors, outcome.paths("layout.invalid")) == (set(), {path})


@pytest.mark.parametrize("name", ["trial-1/trajectory.json", "trial-1/recording.cast", "stats.json"])
@pytest.mark.parametrize("content", [b"\xff\x00", b"[]", b"[" * 5000, b'{"steps": [7]}', b"9" * 5000, None])
def test_unreadable_file_or_link_fails(task, name, content):
    path = f"{RUN}/{name}"
    task.remove(path).link(path, "elsewhere") if content is None else task.write(path, content)
    errors = [each for each in task.lint().report.findings if each.severity == "error"]
    assert {each.path for each in errors} == {path}


def test_trajectory_past_the_limit_is_refused(task):
    outcome = task.lint(limits=bundlekit.Limits(max_line_size=500))
    assert {f"{GOLD}/trajectory.json", f"{GOLD}/traces.jsonl"} <= outcome.paths("limit.exceeded")


def test_continuation_that_loops_fails_and_one_that_is_lost_warns(task):
    path = f"{RUN}/trial-1/trajectory.json"
    assert edit(task, path, continued_trajectory_ref="trajectory.json").lint().errors == {"layout.invalid"}
    outcome = edit(task, path, continued_trajectory_ref="trajectory.cont-1.json").lint()
    assert (outcome.errors, outcome.paths("trials.incomplete")) == (set(), {f"{RUN}/trial-1"})


@pytest.mark.parametrize(
    "fields",
    [
        {"mean": 0.5954},
        {"mean": 0.6},
        {"mean": None},
        {"min": 0.4286},
        {"max": 0.9},
        {"std": 0.2877},
        {"n": 5},
        {"model": "scripted-model-mini"},
        {"rewards": [1.0, 0.4286]},
        {"rewards": [1.0, 0.4286, 0.3573]},
        {"rewards": [1.0, 0.4286, 0.3571, None]},
        {"rewards": [1.0, 0.4286, 1e308]},
    ],
)
def test_false_stats_fail(task, fields):
    assert edit(task, STATS, **fields).sealed().verify().errors == {"trials.stats-mismatch"}


@pytest.mark.parametrize(
    "fields",
    [{"mean": 25 / 42}, {"rewards": [1, 0.43, 0.36], "std": 0.35}, {"model": "vendor/Scripted-Model"}, {"n": 3.0}],
)
def test_stats_may_round_otherwise(task, fields):
    assert edit(task, STATS, **fields).lint().paths("trials.stats-mismatch") == set()


@pytest.mark.parametrize(("digits", "errors"), [("0.60", set()), ("0.6000", {"trials.stats-mismatch"})])
def test_stats_are_judged_by_the_digits_written(task, digits, errors):
    text = task.read(STATS).decode().replace("0.5952", digits)
    assert task.write(STATS, "\ufeff" + text.replace("\n", "\r\n")).lint().errors == errors


def test_rewards_out_of_order_warn(task):
    outcome = edit(task, STATS, rewards=[0.3571, 0.4286, 1.0]).lint()
    assert (outcome.errors, outcome.paths("trials.stats-mismatch")) == (set(), {STATS})


def test_no_reward_is_not_zero(untraced):
    untraced.remove(f"{RUN}/trial-3/reward.txt").remove(f"{RUN}/trial-3/verifier-run.log")
    outcome = edit(untraced, STATS, rewards=[1, 0.4286, None], mean=0.7143, min=0.4286, std=0.4041).lint()
    assert (outcome.errors, outcome.paths("trials.incomplete")) == (set(), {f"{RUN}/trial-3"})
    assert outcome.report.derived.runs[0].rewards[2] is None
    edit(untraced, STATS, rewards=[1, 0.4286, 0], mean=0.4762, min=0, std=0.5017)
    assert untraced.sealed().verify().errors == {"trials.stats-mismatch"}


@pytest.mark.parametrize("band", [[0.6, 0.8], [0.1, 0.595]])
def test_mean_outside_the_band_fails(task, band):
    task.declare(calibration={"runs": ["pass-at-3"], "band": band})
    assert task.sealed().verify().errors == {"trials.out-of-band"}


def test_calibration_with_no_reward_to_rest_on_fails(untraced):
    for trial in (1, 2, 3):
        untraced.remove(f"{RUN}/trial-{trial}/reward.txt").remove(f"{RUN}/trial-{trial}/verifier-run.log")
    assert untraced.remove(STATS).sealed().verify().errors == {"trials.missing"}


def test_trajectory_of_another_model_fails(task):
    path = f"{RUN}/trial-1/trajectory.json"
    steps = load(task, path)["steps"]
    steps[1]["model_name"], steps[2]["model_name"] = "small-model", "scripted-model"
    assert edit(task, path, steps=steps).lint().errors == set()
    steps[2]["model_name"] = "small-model"
    assert edit(task, path, steps=steps).sealed().verify().errors == {"claim.mismatch"}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("openrouter/anthropic/claude-opus-4.1", "Claude Opus 4.1", True),
        ("bedrock/us.anthropic.claude-opus-4-1-20250805-v1:0", "claude-opus-4-1@20250805", True),
        ("openai:gpt-5-2025-08-07", "gpt-5", True),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("gpt-5", "gpt-5-mini", False),
        ("gpt-4.1", "gpt-5.1", False),
        ("deepseek-v2", "deepseek-v3", False),
    ],
)
def test_model_names(one, other, same):
    assert same_model(one, other) == same_model(other, one) == same


@pytest.mark.parametrize(
    ("recorded", "listed", "same"), [("0.99999", "1.0", False), ("0.99999", "1.00", True), ("1.0000", "1.0", True)]
)
def test_listed_reward_with_one_decimal_is_exact_or_the_recorded_one(recorded, listed, same):
    assert is_reward_of(listed, Grade(Fraction(99_999, 100_000), recorded, "99999/100000")) == same
