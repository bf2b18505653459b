"""The summary of a dedup report: a few lines, however many matches there are."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from click import style

from bundlekit._report.report import Report
from bundlekit._report.sections.overlap import ApartMatch, ApartReason, CorpusRepo, Kind, Match, OverlapSummary, percent
from bundlekit._report.terminal import wrapped
from bundlekit._report.text import printable
from bundlekit._util.units import counted, first_few

_FIELDS_SHOWN = 6
_APART_SHOWN = 3
_SOURCES_SHOWN = 5


def overlap_lines(report: Report, width: int) -> Iterator[str]:
    if overlap := report.overlap:
        if report.matches:
            yield from [*_by_role(overlap, report.matches), ""]
        if overlap.sources:
            yield from [*_sources(overlap.sources), ""]
        if overlap.apart:
            yield style("Listed apart", bold=True) + " (common code, which does not count)"
            yield from [*_rows(_apart(overlap.apart), width), ""]
        if overlap.blind_spots:
            yield style("Could not have been found", bold=True)
            yield from [*(line for spot in overlap.blind_spots for line in wrapped(spot, "  ", width)), ""]
    yield style("Scan", bold=True)
    yield from _rows(_scan(report), width)


def _by_role(overlap: OverlapSummary, matches: list[Match]) -> Iterator[str]:
    best = {(match.bundle, match.task, match.path, match.entry): match for match in reversed(matches)}
    counts = Counter((match.role, match.kind) for match in best.values())
    columns = "".join(f"{title:>9}" for title in (*get_args(Kind), "out of")) + f"{'by files':>12}{'by bytes':>12}"
    yield style("Files found".ljust(13), bold=True) + style(columns, dim=True)
    for role, share in overlap.found.items():
        cells = "".join(f"{cell:>9,}" for cell in (*(counts[role, kind] for kind in get_args(Kind)), share.of_files))
        yield f"  {role:<11}{cells}{percent(share.by_files):>12}{percent(share.by_bytes):>12}"


def _sources(sources: list[CorpusRepo]) -> Iterator[str]:
    yield style("Corpus repos".ljust(13), bold=True) + style(f"{'own files':>9}{'own text':>12}{'common':>9}", dim=True)
    for source in sources[:_SOURCES_SHOWN]:
        cells = f"{source.found.files:>9,}{percent(source.found.by_bytes):>12}{source.common_files:>9,}"
        name = (source.repo or "(documents that name no repo)") + (f", in {source.task}" if source.task else "")
        yield f"{'':13}{cells}  {printable(name)}"
    if more := len(sources[_SOURCES_SHOWN:]):
        yield f"{'':45}and {more:,} more"


def _apart(matches: list[ApartMatch]) -> Iterator[tuple[str, str]]:
    for reason in get_args(ApartReason):
        if names := [match.path or f"entry {match.entry}" for match in matches if match.reason == reason]:
            yield reason, f"{counted(len(names), 'file')}: {first_few(names, _APART_SHOWN)}"


def _scan(report: Report) -> Iterator[tuple[str, str]]:
    if parameters := report.parameters:
        yield "depth asked", parameters.depth + ", and with identifiers ignored" * parameters.renamed
    if report.corpus and report.corpus.fields:
        yield "text fields", first_few(report.corpus.fields, _FIELDS_SHOWN)
    if report.corpus and report.corpus.digest:
        yield "corpus", report.corpus.digest
    yield "backend", report.backend or ""


def _rows(rows: Iterator[tuple[str, str]], width: int) -> Iterator[str]:
    room = max(width, 100) - 17
    for label, value in rows:
        text = printable(value)
        yield f"  {style(label.ljust(13), dim=True)}  {text if len(text) <= room else text[: room - 3] + '...'}"
