"""The section of a report that holds what was recomputed from a task's raw files. What could not be is left out."""

import msgspec


class GateResult(msgspec.Struct, frozen=True, kw_only=True):
    """`score` is the derived fraction, such as 59/71; it is null for an opaque reward. `ran_on` is attested."""

    name: str
    kind: str
    reward: float | None
    score: str | None
    passed: bool
    bound: bool
    repeats: int
    ran_on: str | None


class Rate(msgspec.Struct, frozen=True):
    count: int
    of: int


class RunResult(msgspec.Struct, frozen=True, kw_only=True):
    """`rewards` has one for each trial, null where it has none. `model` is attested."""

    name: str
    model: str
    rewards: list[float | None]
    mean: float | None
    standard_error: float | None
    full_passes: int


class CalibrationResult(msgspec.Struct, frozen=True, kw_only=True):
    runs: list[str]
    band: tuple[float, float]
    trials: int
    mean: float
    standard_error: float | None
    full_passes: int


class Derived(msgspec.Struct, kw_only=True, omit_defaults=True):
    repo_files: int | None = None
    patch_files: int | None = None
    gates: list[GateResult] | None = None
    floor: float | None = None
    oracle: float | None = None
    lightest_layer: tuple[str, float] | None = None
    false_failures: Rate | None = None
    faults_detected: Rate | None = None
    fail_to_pass: list[str] | None = None
    broken_by_solution: list[str] | None = None
    gold_turns: int | None = None
    trials: int | None = None
    runs: list[RunResult] | None = None
    calibration: CalibrationResult | None = None
    trace_rows: int | None = None
