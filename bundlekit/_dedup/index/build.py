"""Making an index, or bringing one up to date."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from bundlekit._corpus.copies import keeping_copies
from bundlekit._corpus.finding import changed_since_listing
from bundlekit._corpus.model import Ledger, Reading, Source
from bundlekit._corpus.setting import describes_others
from bundlekit._corpus.shards import Corpus
from bundlekit._dedup.coverage import coverage, holds_only_empty_parts, require_fields
from bundlekit._dedup.index import store
from bundlekit._dedup.index.catalog import Catalog, Gap, Indexed
from bundlekit._dedup.index.changes import Changes, listed
from bundlekit._dedup.index.gather import Collected, Gatherer
from bundlekit._dedup.index.manifest import DATA, MANIFEST, METHOD, Options, Part, new_manifest
from bundlekit._dedup.index.segment import MAX_WEIGHT, Segment, merged
from bundlekit._dedup.spread.model import Absent, Spread
from bundlekit._dedup.spread.runner import Runner
from bundlekit._findings.content_codes import CORPUS_UNREADABLE
from bundlekit._findings.findings import encodable
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.workers import parallel_map


class Built(msgspec.Struct, frozen=True):
    """`added` and `replaced` count corpus files, and `size` is the index's."""

    catalog: Catalog
    added: int
    replaced: int
    size: int


class Postponed(msgspec.Struct, frozen=True):
    """No index was written, since only a merge writes one, and only of every share."""

    cause: Absent
    shards: tuple[int, int] | None = None
    """Those of this task of an array, and all."""


class _Piece(msgspec.Struct, frozen=True):
    """A segment on its way into the index, less the `dropped` sources, and with `shift` added to its rows."""

    part: Part
    shift: int = 0
    dropped: tuple[int, ...] = ()


def build_index(
    paths: list[Path | str], folder: Path, options: Options, spread: Spread, limits: Limits, progress: Progress | None
) -> Built | Postponed:
    reading = Reading(options.text_field, options.id_field, limits, (), options.repo_field, options.path_field)
    corpora = [listed(path, folder) for path in dict.fromkeys(paths)]
    with (
        keeping_copies(corpora if spread.is_local else ()),
        Runner(spread, corpora, (options, METHOD, reading)) as runner,
    ):
        if runner.array and spread.share:
            return Postponed(runner.array.absence(), Gatherer(runner, options, reading, progress).do_share(corpora))
        if runner.array and runner.array.is_open:
            return Postponed(runner.array.absence())
        return _update(runner, corpora, folder, options, reading, progress)


def _update(
    runner: Runner, corpora: list[Corpus], folder: Path, options: Options, reading: Reading, progress: Progress | None
) -> Built:
    gatherer, jobs = Gatherer(runner, options, reading, progress), runner.spread.jobs
    with store.updating(folder, options) as old:
        changes = Changes(store.read_catalog(folder, old) if old.catalog else Catalog())
        known = len(changes.catalog.sources)
        wanted = [changes.enter(corpus, digests) for corpus, digests in gatherer.hashed(corpora)]
        pieces, tables = _read(wanted, gatherer.collected(folder, corpora, wanted, changes.numbers), changes)
        runner.close()  # A cluster's client has threads, which would keep the rest from using processes.
        if not old.catalog:
            require_fields({"": tables}, reading)
        same = _settle_retries(changes)
        kept = _dropping([_Piece(part) for part in old.segments], changes.replaced)
        segments = _compacted(folder, [*kept, *_dropping(pieces, same)], jobs, progress)
        new = new_manifest(options, store.put(folder, changes.catalog.stored()), segments)
        if new != old:
            store.commit(folder, new)
        size = sum(path.stat().st_size for path in (folder / MANIFEST, *(folder / DATA / n for n in new.files())))
    return Built(changes.catalog, len(changes.catalog.sources) - known, len(changes.replaced), size)


def _read(corpora: list[Corpus], collected: Iterable[Collected], changes: Changes) -> tuple[list[_Piece], Ledger]:
    """The new documents, and one ledger of all tables and faults."""
    pieces: list[_Piece] = []
    ledgers = {
        changes.numbers[gap.source]: (gap.source, Ledger(unread=[gap])) for corpus in corpora for gap in corpus.unread
    }
    for shard, parts, own in collected:
        shift = 0
        for source, ledger in zip(shard.sources, own, strict=True):
            if ledger is None:
                continue
            number = changes.numbers[source]
            if shard.part or ledger.tables or ledger.unread or source.path == source.corpus or number in ledgers:
                shift = ledgers.setdefault(number, (source, Ledger()))[1].merge(shard, ledger)
            else:
                entry = changes.catalog.sources[number]
                entry.documents, entry.size, entry.metadata_size = ledger.files, ledger.text_size, ledger.metadata_size
        pieces += (_Piece(part, shift) for part in parts)
    for gap in (gap for corpus in corpora for gap in changed_since_listing(corpus)):
        ledgers.setdefault(changes.numbers[gap.source], (gap.source, Ledger()))[1].unread.append(gap)
    whole = Ledger()
    for number, (source, ledger) in ledgers.items():
        _account(changes.catalog.sources[number], source, ledger)
        whole.tables += ledger.tables
        whole.unread += ledger.unread
    _excuse_side_tables(changes.catalog, {gap.source.name for gap in whole.unread}, ledgers.keys())
    return pieces, whole


def _account(entry: Indexed, source: Source, ledger: Ledger) -> None:
    summary, findings = coverage([Corpus(source.corpus, False, [source])], {source.corpus: ledger})
    entry.documents, entry.size, entry.metadata_size = summary.documents, summary.bytes, ledger.metadata_size
    entry.fields = tuple(
        (encodable(name), table.sizes.get(name, 0)) for table in ledger.tables for name in sorted(table.text_fields)
    )
    if not holds_only_empty_parts(ledger):
        entry.gaps = tuple(Gap(finding.code, finding.path, finding.message) for finding in findings)


def _excuse_side_tables(catalog: Catalog, unread: set[str], numbers: Iterable[int]) -> None:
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


def _settle_retries(changes: Changes) -> set[int]:
    """A file that fared no better than before stays as it is. Returns those."""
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
    """Neighbours are joined while they fit in memory, so that many small updates never slow a search."""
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
        draft = merged(
            (stack.enter_context(store.opened(folder, piece.part.file, Segment)), piece.dropped, piece.shift)
            for piece in group
        )
    return store.put_segment(folder, draft) if draft.labels else None
