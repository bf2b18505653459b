"""The summary of a dedup report: a few lines, however many matches there are."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from click import style

from bundlekit._core.overlap import Kind, Match, MatchRole
from bundlekit._core.report import Report
from bundlekit._render.text import printable

_FIELDS_SHOWN = 6


def overlap_lines(report: Report, width: int) -> Iterator[str]:
    best = {(match.bundle, match.path): match for match in reversed(report.matches or ())}
    if best:
        yield from _by_role(list(best.values()))
        yield ""
    rows = [("backend", report.backend or "")]
    if report.corpus and (fields := report.corpus.fields):
        more = f" and {len(fields) - _FIELDS_SHOWN:,} more" if len(fields) > _FIELDS_SHOWN else ""
        rows.insert(0, ("text fields", ", ".join(fields[:_FIELDS_SHOWN]) + more))
    yield style("Scan", bold=True)
    for label, value in rows:
        yield f"  {style(label.ljust(11), dim=True)}  {printable(value)[: width - 15]}"


def _by_role(matches: list[Match]) -> Iterator[str]:
    counts = Counter((match.role, match.kind) for match in matches)
    yield style("Files found".ljust(15), bold=True) + style("".join(f"{k:>9}" for k in get_args(Kind)), dim=True)
    for role in get_args(MatchRole):
        if any(cells := [counts[role, kind] for kind in get_args(Kind)]):
            yield f"  {role:<13}" + "".join(f"{cell:>9,}" for cell in cells)
