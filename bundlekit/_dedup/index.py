"""The public `index`: build an index of a corpus, or bring one up to date (formats/index-2.md)."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
from msgspec.structs import replace

from bundlekit._bundle.request import Request
from bundlekit._corpus.addresses import is_address, shown
from bundlekit._corpus.formats import describes_others, is_index
from bundlekit._corpus.model import CorpusFile, MissingResult, ReadLedger, ReadOptions
from bundlekit._corpus.shards import Corpus, changed_since_listing
from bundlekit._corpus.streams import keeping_copies
from bundlekit._dedup import index_store
from bundlekit._dedup.coverage import coverage, holds_only_empty_parts, require_fields
from bundlekit._dedup.deliveries import (
    OPTIONS,
    SortedInputs,
    add_deliveries,
    corpus_place,
    gaps,
    read_earlier,
    sort_inputs,
)
from bundlekit._dedup.index_catalog import Catalog, CatalogUpdate, Gap, IndexedFile, list_corpus
from bundlekit._dedup.index_collect import Collected, IndexPasses
from bundlekit._dedup.index_segment import MAX_WEIGHT, Segment, merge_segments
from bundlekit._dedup.index_store import DATA, MANIFEST, METHOD, IndexOptions, Part, new_manifest, options_for
from bundlekit._dedup.runner import Execution, ShardRunner, execution_of
from bundlekit._findings.content_codes import CORPUS_UNREADABLE
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._fingerprint import backend
from bundlekit._report.report import Check, Report, conclude
from bundlekit._report.sections import Depth
from bundlekit._util.arguments import StrPath, as_path, one_or_many
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.units import counted, size_text
from bundlekit._util.workers import parallel_map


class Built(msgspec.Struct, frozen=True):
    """`added` and `replaced` count corpus files, and `size` is the index's."""

    catalog: Catalog
    added: int
    replaced: int
    size: int


class Postponed(msgspec.Struct, frozen=True):
    """No index was written: that takes a run without `shard`, after every share has ended."""

    cause: MissingResult
    shards: tuple[int, int] | None = None
    """Those of this task of an array, and all."""


class _Piece(msgspec.Struct, frozen=True):
    """A segment on its way into the index, less the `dropped` sources, and with `shift` added to its rows."""

    part: Part
    shift: int = 0
    dropped: tuple[int, ...] = ()


def _build_index(
    paths: list[Path | str],
    folder: Path,
    options: IndexOptions,
    execution: Execution,
    limits: Limits,
    progress: Progress | None,
) -> Built | Postponed:
    reading = ReadOptions(options.text_field, options.id_field, limits, (), options.repo_field, options.path_field)
    corpora = [list_corpus(path, folder) for path in dict.fromkeys(paths)]
    with (
        keeping_copies(corpora if execution.is_local else ()),
        ShardRunner(execution, corpora, (options, METHOD, reading)) as runner,
    ):
        if runner.array and execution.share:
            return Postponed(runner.array.absence(), IndexPasses(runner, options, reading, progress).do_share(corpora))
        if runner.array and runner.array.is_open:
            return Postponed(runner.array.absence())
        return _update(runner, corpora, folder, options, reading, progress)


def _update(
    runner: ShardRunner,
    corpora: list[Corpus],
    folder: Path,
    options: IndexOptions,
    reading: ReadOptions,
    progress: Progress | None,
) -> Built:
    passes, jobs = IndexPasses(runner, options, reading, progress), runner.execution.jobs
    with index_store.updating(folder, options) as old:
        changes = CatalogUpdate(index_store.read_catalog(folder, old) if old.catalog else Catalog())
        known = len(changes.catalog.sources)
        wanted = [changes.enter(corpus, digests) for corpus, digests in passes.hashed(corpora)]
        pieces, tables = _read(wanted, passes.collected(folder, corpora, wanted, changes.numbers), changes)
        runner.close()  # A cluster's client has threads, which would keep the rest from using processes.
        if not old.catalog:
            require_fields({"": tables}, reading)
        same = _settle_retries(changes)
        kept = _dropping([_Piece(part) for part in old.segments], changes.replaced)
        segments = _compacted(folder, [*kept, *_dropping(pieces, same)], jobs, progress)
        new = new_manifest(options, index_store.put(folder, changes.catalog.stored()), segments)
        if new != old:
            index_store.commit(folder, new)
        size = sum(path.stat().st_size for path in (folder / MANIFEST, *(folder / DATA / n for n in new.files())))
    return Built(changes.catalog, len(changes.catalog.sources) - known, len(changes.replaced), size)


def _read(
    corpora: list[Corpus], collected: Iterable[Collected], changes: CatalogUpdate
) -> tuple[list[_Piece], ReadLedger]:
    """Return the new segments, and one ledger of all tables and unread files."""
    pieces: list[_Piece] = []
    ledgers = {
        changes.numbers[gap.source]: (gap.source, ReadLedger(unread=[gap]))
        for corpus in corpora
        for gap in corpus.unread
    }
    for shard, parts, own in collected:
        shift = 0
        for source, ledger in zip(shard.sources, own, strict=True):
            if ledger is None:
                continue
            number = changes.numbers[source]
            if shard.part or ledger.tables or ledger.unread or source.path == source.corpus or number in ledgers:
                shift = ledgers.setdefault(number, (source, ReadLedger()))[1].merge(shard, ledger)
            else:
                entry = changes.catalog.sources[number]
                entry.documents, entry.size, entry.metadata_size = ledger.files, ledger.text_size, ledger.metadata_size
        pieces += (_Piece(part, shift) for part in parts)
    for gap in (gap for corpus in corpora for gap in changed_since_listing(corpus)):
        ledgers.setdefault(changes.numbers[gap.source], (gap.source, ReadLedger()))[1].unread.append(gap)
    whole = ReadLedger()
    for number, (source, ledger) in ledgers.items():
        _account(changes.catalog.sources[number], source, ledger)
        whole.tables += ledger.tables
        whole.unread += ledger.unread
    _allow_side_tables(changes.catalog, {gap.source.name for gap in whole.unread}, ledgers.keys())
    return pieces, whole


def _account(entry: IndexedFile, source: CorpusFile, ledger: ReadLedger) -> None:
    summary, findings = coverage([Corpus(source.corpus, False, [source])], {source.corpus: ledger})
    entry.documents, entry.size, entry.metadata_size = summary.documents, summary.bytes, ledger.metadata_size
    entry.fields = tuple(
        (encodable(name), table.sizes.get(name, 0)) for table in ledger.tables for name in sorted(table.text_fields)
    )
    if not holds_only_empty_parts(ledger):
        entry.gaps = tuple(Gap(finding.code, finding.path, finding.message) for finding in findings)


def _allow_side_tables(catalog: Catalog, unread: set[str], numbers: Iterable[int]) -> None:
    """A table that only describes the files beside it needs no text of its own, as in a direct scan."""

    @cache
    def neighbours(root: int) -> tuple[set[str], bool]:
        beside = [each for each in catalog.sources if root in each.roots]
        has_plain_text = any(each.size > each.metadata_size and not each.fields for each in beside)
        return {each.name for each in beside if each.fields}, has_plain_text

    def is_excused(gap: Gap, root: int) -> bool:
        if gap.code == CORPUS_UNREADABLE.code or gap.path in unread:
            return False
        with_text, has_plain_text = neighbours(root)
        return describes_others(gap.path, with_text, has_plain_text=has_plain_text)

    for entry in map(catalog.sources.__getitem__, numbers):
        entry.gaps = tuple(gap for gap in entry.gaps if not is_excused(gap, entry.roots[0]))


def _settle_retries(changes: CatalogUpdate) -> set[int]:
    """Return the retried files whose result did not change, and mark the others as replaced."""
    same = set[int]()
    for number, before in changes.retried.items():
        entry = changes.catalog.sources[number]
        entry.roots = before.roots
        (same if entry == before else changes.replaced).add(number)
    return same


def _dropping(pieces: list[_Piece], sources: set[int]) -> Iterator[_Piece]:
    ordered = np.array(sorted(sources), np.int64)
    for piece in pieces:
        first, last = piece.part.sources
        dropped = ordered[ordered.searchsorted(first) : ordered.searchsorted(last, "right")]
        if len(dropped) <= last - first:
            yield replace(piece, dropped=tuple(dropped.tolist()))


def _compacted(folder: Path, pieces: list[_Piece], jobs: int, progress: Progress | None) -> list[Part]:
    """Merge neighbouring segments while they fit in memory, so that many small updates never slow a search."""
    groups: list[list[_Piece]] = []
    room = -1
    for piece in pieces:
        if piece.part.weight > room:
            groups.append([])
            room = MAX_WEIGHT
        groups[-1].append(piece)
        room -= piece.part.weight
    sizes = [sum((folder / DATA / piece.part.file).stat().st_size for piece in group) for group in groups]
    meter, parts = Meter(progress, "Writing", sum(sizes)), list[Part]()
    for size, part in zip(sizes, parallel_map(partial(_joined, folder), groups, jobs, processes=True), strict=True):
        parts += [part] if part else []
        meter.advance(size)
    return parts


def _joined(folder: Path, group: list[_Piece]) -> Part | None:
    if group == [_Piece(group[0].part)]:
        return group[0].part

    # Each is opened in its turn and stays open, so that a fault met in merging is laid to the right file.
    with ExitStack() as stack:
        segment_data = merge_segments(
            (stack.enter_context(index_store.opened(folder, piece.part.file, Segment)), piece.dropped, piece.shift)
            for piece in group
        )
    return index_store.put_segment(folder, segment_data) if segment_data.labels else None


@explaining_os_errors()
def index(
    corpus: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    depth: Depth | None = None,
    renamed: bool | None = None,
    text_field: str | None = None,
    id_field: str | None = None,
    repo_field: str | None = None,
    path_field: str | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    work_dir: StrPath | None = None,
    shard: str | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write in the folder `output` what `dedup` needs of a corpus. It contains no text.

    Args:
        corpus: The corpora. Tasks and packs that are named themselves give an index of earlier deliveries.
        output: A new folder, or an index. That keeps its settings: new files are added, and changed ones replaced.
        depth: "exact", "minhash" or "full", which is the default for a new index.
        renamed: Whether renamed copies can be found. By default, yes at depth "full".
        text_field: The only field of a table to read. By default, every string field.
        id_field: The field that names a row, where it is not recognised.
        repo_field: The field with a row's repo, where it is not recognised.
        path_field: The field with a row's path, where it is not recognised.
        jobs: How many cores to use. By default, all.
        executor: Any `concurrent.futures.Executor` to read the corpus on.
        scheduler: The address of a Dask scheduler to read the corpus on.
        work_dir: A folder that keeps each finished shard's result for a rerun.
        shard: "I/N", to read only that share. The same call without it merges the shares.
        limits: Bounds on the size of what is read.
        progress: Called as the work advances.

    Returns:
        The report. What could not be read is remembered, and makes it and every scan of the index incomplete. With
            `shard`, nothing is written to `output`.

    Raises:
        UsageError: An argument is wrong, or a path does not exist.
        BundlekitError: The existing index is damaged, or a file cannot be written.
    """

    if depth is not None and depth not in get_args(Depth):
        raise UsageError(f"depth must be exact, minhash or full, not {depth!r}.")
    if renamed and depth not in (None, "full"):
        raise UsageError(f"--renamed needs an index of depth full, not {depth}.")
    if is_address(output):
        raise UsageError(f"{shown(str(output))}: an index is written to a folder. Upload it afterwards.")
    folder = as_path(output)
    places = _corpora(corpus, folder)
    execution = execution_of(jobs, executor, scheduler, work_dir, shard, [*places, folder])
    chosen = {
        "depth": depth,
        "renamed": renamed,
        "text_field": text_field and text_field.replace("[]", ""),
        "id_field": id_field,
        "repo_field": repo_field,
        "path_field": path_field,
    }
    chosen = {name: value for name, value in chosen.items() if value is not None}
    limits = limits or Limits()
    kinds = sort_inputs(places, limits)
    if kinds.bundles:
        if not execution.is_plain:
            raise UsageError("--scheduler, --work-dir and --shard are for a corpus, not deliveries. Leave them out.")
        return _of_deliveries(kinds, folder, chosen, Request(limits=limits, jobs=execution.jobs, progress=progress))
    options = options_for(folder, chosen)
    built = _build_index(kinds.corpora, folder, options, execution, limits, progress)
    if isinstance(built, Postponed):
        return _postponed(built, folder)
    summary, findings = built.catalog.summary(), built.catalog.findings(str(output), options.depth)
    read = f"{counted(summary.documents, 'document')}, {size_text(summary.bytes)} of text"
    share = f" ({built.size / summary.bytes:.1%} of the text)" if summary.bytes > built.size else ""
    news = f"{counted(built.added, 'file')} added, {built.replaced:,} replaced"
    checks = [
        Check("corpus", "skipped", f"not in full, for the reasons below; {read}")
        if findings
        else Check("corpus", "pass", read),
        Check("index", "pass", f"depth {options.depth}, {size_text(built.size)}{share}; {news}"),
    ]
    return conclude(
        "index",
        None,
        checks,
        findings,
        caveat="the corpus was not indexed in full" if findings else "",
        written=[encodable(str(output))],
        backend=backend.backend_name(),
        corpus=summary,
    )


def _postponed(postponed: Postponed, folder: Path) -> Report:
    cause, done = postponed.cause, "not every share has ended"
    if postponed.shards:
        done = f"this task's share is {postponed.shards[0]:,} of {counted(postponed.shards[1], 'shard')}"
    checks = [Check("corpus", "skipped", done), Check("index", "skipped", "only a merge of every share writes it")]
    findings = [CORPUS_UNREADABLE.at("", cause.reason, cause.remedy)]
    return conclude("index", None, checks, findings, caveat=f"nothing was written to {encodable(str(folder))}")


def _of_deliveries(kinds: SortedInputs, folder: Path, chosen: Mapping[str, object], request: Request) -> Report:

    if kinds.corpora:
        raise UsageError(
            f"{next(iter(kinds.bundles))} is an earlier delivery and {shown(str(kinds.corpora[0]))} is a corpus. "
            "Give each kind an index of its own."
        )
    if unfit := [f"--{name.replace('_', '-')}" for name, value in chosen.items() if value != getattr(OPTIONS, name)]:
        raise UsageError(f"Some options are for a corpus, not deliveries. Leave out {' and '.join(unfit)}.")
    deliveries, changed = add_deliveries(folder, read_earlier(kinds.bundles, request))
    findings, tasks = list(gaps(deliveries)), counted(sum(len(each.tasks) for each in deliveries), "task")
    checks = [
        Check("deliveries", "skipped", f"not in full, for the reasons below; {tasks}")
        if findings
        else Check("deliveries", "pass", tasks),
        Check("index", "pass", f"deliveries held: {len(deliveries):,}, of which {changed:,} new or changed"),
    ]
    caveat = "an earlier delivery was not indexed in full" if findings else ""
    return conclude("index", None, checks, findings, caveat=caveat, written=[encodable(str(folder))])


def _corpora(given: StrPath | Iterable[StrPath], output: Path) -> list[Path | str]:

    paths = []
    for each in one_or_many(given):
        paths.append(path := corpus_place(each))
        if isinstance(path, str):
            continue
        if is_index(path):
            raise UsageError(f"{path}: this is an index, not a corpus. To add to it, give it as the output.")
        if path.resolve().is_relative_to(output.resolve()):
            raise UsageError(f"{output}: the corpus {path} lies here. Give the index a folder of its own.")
    if not paths:
        raise UsageError("Give at least one corpus to index.")
    return paths
