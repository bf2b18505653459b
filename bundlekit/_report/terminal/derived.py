"""What was recomputed from a task's raw files, as rows of a label and its text."""

from collections.abc import Iterator
from textwrap import shorten

from bundlekit._report.sections.derived import CalibrationResult, Derived, GateResult, RunResult
from bundlekit._util.units import counted

_MAX_NAMES_WIDTH = 80


def derived_rows(derived: Derived) -> Iterator[tuple[str, str]]:
    gates = sorted(derived.gates or (), key=lambda gate: (gate.reward or 0, gate.kind == "oracle"))
    column = max((len(gate.name) for gate in gates), default=0)
    yield from _under("gates", [_gate(gate, column) for gate in gates])
    if derived.floor is not None and derived.oracle is not None:
        yield "range", f"{derived.floor:.4f} with no edits to {derived.oracle:.4f} with the solution"
    if derived.lightest_layer:
        yield "lightest layer", "{} alone can earn {:.4f}".format(*derived.lightest_layer)
    variants = []
    if rate := derived.false_failures:
        variants.append(f"{rate.count} of {rate.of} conforming failed")
    if rate := derived.faults_detected:
        variants.append(f"{rate.count} of {rate.of} faulty detected")
    if variants:
        yield "variants", "; ".join(variants)
    if derived.fail_to_pass is not None:
        yield "fail to pass", _tests(derived.fail_to_pass)
    if derived.broken_by_solution:
        yield "solution breaks", _tests(derived.broken_by_solution)
    runs = derived.runs or []
    column = max((len(run.name) for run in runs), default=0)
    yield from _under("runs", [f"{run.name:<{column}}  {_spread(run, len(run.rewards))}" for run in runs])
    if calibration := derived.calibration:
        low, high = calibration.band
        yield "calibration", f"{_spread(calibration, calibration.trials)}; the band is {low:g} to {high:g}"
    counts = {
        "repo file": derived.repo_files,
        "patched file": derived.patch_files,
        "gold turn": derived.gold_turns,
        "trial": derived.trials,
        "trace row": derived.trace_rows,
    }
    if known := [counted(count, noun) for noun, count in counts.items() if count]:
        yield "counts", ", ".join(known)


def _under(label: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    return (("" if number else label, text) for number, text in enumerate(texts))


def _gate(gate: GateResult, column: int) -> str:
    reward = "no reward" if gate.reward is None else f"{gate.reward:.4f}"
    notes = [
        gate.kind if gate.kind != gate.name else "",
        "" if gate.passed else "FAILED",
        f"{gate.repeats} runs" if gate.repeats > 1 else "",
        f"on the {gate.ran_on}" if gate.kind == "cold-cache" and gate.ran_on else "",
        "" if gate.bound else "unbound",
    ]
    return f"{gate.name:<{column}}  {reward}  {gate.score or '':>7}  {', '.join(filter(None, notes))}".rstrip()


def _spread(result: RunResult | CalibrationResult, trials: int) -> str:
    if result.mean is None:
        return f"no reward in {counted(trials, 'trial')}"
    error = "" if result.standard_error is None else f" +/- {result.standard_error:.3f} (s.e.)"
    return f"mean {result.mean:.3f}{error}, {result.full_passes} of {trials} full passes"


def _tests(names: list[str]) -> str:
    listed = shorten(", ".join(names[:_MAX_NAMES_WIDTH]), _MAX_NAMES_WIDTH, placeholder=" ...")
    return f"{counted(len(names), 'test')}: {listed}".removesuffix(": ")
