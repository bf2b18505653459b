"""The summary of a pack, as rows of a label and its text."""

from collections.abc import Iterator

from bundlekit._report.sections.pack import PackSummary, TaskVerdict

_SHOWN = 5
_REJECTED_SHOWN = 40


def pack_rows(pack: PackSummary, tasks: list[TaskVerdict]) -> Iterator[tuple[str, str]]:
    yield "candidates", f"{pack.candidates:,}"
    yield "excluded", f"{pack.excluded:,}" + _reasons(pack.exclusion_reasons, " by the vendor")
    yield "accepted", f"{pack.accepted:,}"
    if pack.rejected:
        yield "rejected", f"{pack.rejected:,}" + _reasons(pack.rejection_reasons)
    rejected = [task for task in tasks if task.verdict == "fail"]
    for task in rejected[:_REJECTED_SHOWN]:
        yield "", f"{task.name}  {', '.join(task.errors or task.warnings)}"
    if len(rejected) > _REJECTED_SHOWN:
        yield "", f"and {len(rejected) - _REJECTED_SHOWN:,} more, which --json lists"
    if pack.incomplete:
        yield "incomplete", f"{pack.incomplete:,}"
    if pack.unread:
        yield "not read", f"{pack.unread:,}"
    if pack.splits:
        yield "splits", ", ".join(f"{count:,} {side}" for side, count in pack.splits.items())
    if spread := pack.difficulty:
        low, middle, high = spread.quartiles
        yield (
            "mean reward",
            f"median {middle:.2f}; half from {low:.2f} to {high:.2f}; all from {spread.min:.2f} to {spread.max:.2f}",
        )


def _reasons(counts: dict[str, int], lead: str = "") -> str:
    shown = "; ".join(f"{count:,} {reason[:60]}" for reason, count in list(counts.items())[:_SHOWN])
    return f"{lead}: {shown}{'; ...' * (len(counts) > _SHOWN)}" if counts else ""
