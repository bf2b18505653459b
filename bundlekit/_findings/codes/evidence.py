"""Findings about rewards and gates: do the logs support the scores?"""

from bundlekit._findings.findings import Code

EVIDENCE_REWARD_MISMATCH = Code(
    "evidence.reward-mismatch",
    "error",
    "A run's reward files, its REWARD line and the reward that its test counts earn do not all agree.",
    "Check `reward` in the manifest against the grader, then grade the run again and ship its files unedited.",
)
EVIDENCE_COUNT_MISMATCH = Code(
    "evidence.count-mismatch",
    "error",
    "A log's test counts differ from the declared layers, from each other, or from the per-test results.",
    "Declare each layer's true number of tests, and have the grader print one count line for each layer.",
)
EVIDENCE_GOLD_UNSOLVED = Code(
    "evidence.gold-unsolved",
    "warning",
    "The gold trajectory, which is meant to be imitated, does not earn the full reward.",
    "Ship a trajectory that solves the task as gold.",
)
EVIDENCE_STALE = Code(
    "evidence.stale",
    "error",
    "The run.json of this evidence binds it to other bytes, or another reward, than the bundle now has.",
    "Run `bundlekit record` again for a gate; run a trial again, or undo the change.",
)
EVIDENCE_UNBOUND = Code(
    "evidence.unbound", "warning", "Nothing ties this evidence to the bytes in the bundle.", "Run `bundlekit record`."
)
EVIDENCE_FLAKY = Code(
    "evidence.flaky",
    "error",
    "Repeats of one submission got different rewards, or did not start from the same bytes.",
    "Make the setup and the tests deterministic, then run `bundlekit record --repeat 3`.",
)
GATE_FAILED = Code(
    "gate.failed",
    "error",
    "A gate did not score what its kind requires.",
    "Fix the grader or the patch, or correct the gate's kind in the manifest, then run `bundlekit record`.",
)
GATE_NOT_EVIDENCED = Code(
    "gate.not-evidenced",
    "warning",
    "No run shows what a gate of this kind is there to show.",
    "Declare such a gate under `gates` in the manifest, then run `bundlekit record`.",
)
GATE_HIGH_FLOOR = Code(
    "gate.high-floor",
    "warning",
    "Making no edits earns more than half of the reward.",
    "Give more weight to the tests that fail before the fix.",
)
