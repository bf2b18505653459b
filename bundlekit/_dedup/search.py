"""Put the query to every corpus and index, and gather one answer.

Results are merged in the shards' order, so the number of jobs never changes the outcome.
"""

import mmap
from collections import defaultdict
from collections.abc import Container, Iterable
from functools import partial, reduce
from itertools import chain, islice
from pathlib import Path

import msgspec
import numpy as np
from blake3 import blake3
from msgspec.structs import replace

from bundlekit._corpus.formats import is_index
from bundlekit._corpus.model import Advance, CorpusFile, MissingResult, Origin, ReadLedger, ReadOptions, Shard
from bundlekit._corpus.shards import (
    Corpus,
    changed_since_listing,
    corpus_digest,
    corpus_of_documents,
    find_corpus,
    shards_of,
)
from bundlekit._dedup.corpus_folders import Place, corpus_folders, folder_name, with_repos
from bundlekit._dedup.coverage import coverage, require_fields
from bundlekit._dedup.index_search import search_index
from bundlekit._dedup.matches import seen_in
from bundlekit._dedup.query import Query, Sketch, Target, build_query
from bundlekit._dedup.runner import Execution, ShardRunner, Stage
from bundlekit._dedup.scan import ShardResult, Sightings, scan
from bundlekit._dedup.verdict import SketchOverlap
from bundlekit._findings.findings import Finding, encodable
from bundlekit._fingerprint.arrays import Numbers
from bundlekit._report.sections import CorpusSummary, Depth
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Meter, Progress

_ONLY_HASHES = "A table of hashes finds only copies that are the same in every byte."

_FEW_THREADS = 2
_STREAM_THREADS = 4
_MANY_FILES = 2000
_SMALL_FILE = 1 << 17
_WORTH_FORKING = 1 << 28
_UNBEATABLE = 0xFFFFFFFF


class ScanRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Where to look, and how. `paths` are corpora and indexes. A `str` is an address, which may hold secrets."""

    paths: list[Path | str]
    documents: Iterable[object] | None
    depth: Depth
    renamed: bool
    text_field: str | None
    id_field: str | None
    repo_field: str | None = None
    path_field: str | None = None
    wants_digest: bool
    execution: Execution
    limits: Limits
    progress: Progress | None

    @property
    def names_corpus(self) -> bool:
        return len(self.paths) + (self.documents is not None) > 1

    def reading(self, hashed_sizes: Container[int]) -> ReadOptions:
        text_field = self.text_field and self.text_field.replace("[]", "")
        return ReadOptions(text_field, self.id_field, self.limits, hashed_sizes, self.repo_field, self.path_field)


class Answer(msgspec.Struct, kw_only=True):
    """What every corpus and index said. `gaps` are findings on what was not scanned; `folders` is by tree hash."""

    targets: list[Target]
    seen: list[SketchOverlap] = []
    summaries: list[CorpusSummary] = []
    digests: list[str] = []
    gaps: list[Finding] = []
    folders: dict[str, Place] = {}
    blind_spots: list[str] = []

    def corpus(self) -> CorpusSummary:
        """The digest of several does not depend on the order in which they were given."""
        digests = sorted(self.digests)
        if len(digests) > 1:
            digests = ["blake3:" + blake3("\n".join(digests).encode()).hexdigest()]
        return CorpusSummary(
            documents=sum(each.documents for each in self.summaries),
            bytes=sum(each.bytes for each in self.summaries),
            unread=list(dict.fromkeys(name for each in self.summaries for name in each.unread)),
            fields=list(dict.fromkeys(name for each in self.summaries for name in each.fields)),
            digest=digests[0] if digests else None,
        )


def search(sketches: list[Sketch], request: ScanRequest) -> Answer:
    query, targets = build_query(sketches, renamed=request.renamed, exact_only=request.depth == "exact")
    answer = Answer(targets=targets)
    indexes = [path for path in request.paths if isinstance(path, Path) and is_index(path)]
    corpora = [find_corpus(str(path), indexes) for path in request.paths if path not in indexes]
    if request.documents is not None:
        corpora.append(corpus_of_documents(request.documents))
    found = _scan(answer, query, sketches, corpora, request) if corpora else Sightings()
    for path in indexes:
        found.merge(_look_up(answer, query, sketches, path, request))
    answer.seen = seen_in(sketches, query, targets, found, name_corpus=request.names_corpus)
    return answer


def _scan(
    answer: Answer, query: Query, sketches: list[Sketch], corpora: list[Corpus], request: ScanRequest
) -> Sightings:
    sizes = frozenset(probe.size for sketch in sketches for probe in sketch.probes if probe.digests)
    reading = request.reading(sizes)
    totals = scan_all(query, corpora, reading, request.execution, request.progress)
    if not totals.absent:
        require_fields(totals.ledgers, reading)
    # This can meet faults that the scan did not, so it comes before the gaps are counted.
    answer.digests += map(corpus_digest, corpora if request.wants_digest else ())
    for corpus in corpora:
        corpus.unread += changed_since_listing(corpus)
    summary, gaps = coverage(corpora, totals.ledgers, request.depth, totals.absent)
    answer.summaries.append(summary)
    answer.gaps += gaps
    for corpus in corpora:
        ledger = totals.ledgers[corpus.path]
        _add_folders(answer, corpus_folders(corpus, ledger), corpus.path, request)
        if any(table.hash_fields and not table.text_fields for table in ledger.tables):
            answer.blind_spots.append(_ONLY_HASHES)
    return reduce(_with_repos, corpora, totals.sightings)


def _with_repos(found: Sightings, corpus: Corpus) -> Sightings:
    names = (source.name for source in chain(corpus.sources, (gap.source for gap in corpus.unread)))
    return with_repos(found, lambda source: source.corpus == corpus.path, names, folder_name(corpus))


def _look_up(answer: Answer, query: Query, sketches: list[Sketch], path: Path, request: ScanRequest) -> Sightings:
    index_answer = search_index(
        path, query, answer.targets, sketches, depth=request.depth, renamed=request.renamed, progress=request.progress
    )
    answer.summaries.append(index_answer.summary)
    answer.gaps += index_answer.findings
    answer.blind_spots += index_answer.blind_spots
    if request.wants_digest:
        answer.digests.append(index_answer.digest)
    _add_folders(answer, index_answer.folders, str(path), request)
    return index_answer.sightings


def _add_folders(answer: Answer, folders: dict[str, str], corpus: str, request: ScanRequest) -> None:
    for tree_hash, name in folders.items():
        answer.folders.setdefault(tree_hash, (name, encodable(corpus) if request.names_corpus else None))


class ScanTotals(msgspec.Struct):
    """The merged results. `ledgers` has one for each corpus, by its path. `absent` files lack some shard's result.

    `floors` tells the shards still at work how many hits can no longer rank, for each target.
    """

    ledgers: defaultdict[str, ReadLedger]
    sightings: Sightings
    absent: dict[CorpusFile, MissingResult] = {}
    floors: Numbers | None = None

    def merge(self, shard: Shard, result: ShardResult | MissingResult) -> None:
        if isinstance(result, MissingResult):
            for source in shard.sources:
                self.absent.setdefault(source, result)
            return
        shift = self.ledgers[shard.sources[0].corpus].merge(shard, result.ledger)
        rows_unknown = shard.first_row is None and shard.sources[0] in self.absent
        found = (
            _shifted(result.sightings, None if rows_unknown else shift) if rows_unknown or shift else result.sightings
        )
        self.sightings.merge(found)
        if self.floors is not None:
            for target in found.best:
                self.floors[target] = min(self.sightings.floor(target), _UNBEATABLE)


def scan_all(
    query: Query, corpora: list[Corpus], reading: ReadOptions, execution: Execution, progress: Progress | None
) -> ScanTotals:
    size = sum(source.size for corpus in corpora for source in corpus.sources)
    files, jobs = sum(len(corpus.sources) for corpus in corpora), execution.jobs
    # A result that is sent or kept must depend on its shard alone.
    floors = _shared_zeros(len(query.postings.needed)) if execution.is_plain else None
    stage = Stage("scan", partial(_scan_shard, query, reading, floors), _is_done)
    merged = ScanTotals(defaultdict(ReadLedger), Sightings(), floors=floors)
    with ShardRunner(execution, corpora, (query, reading)) as runner:
        # The plan is made as it is needed, so that it is never held whole.
        shards = chain.from_iterable(shards_of(each, runner.cut, finely=not execution.is_plain) for each in corpora)
        if not any(corpus.stream for corpus in corpora):
            first = list(islice(shards, jobs))
            jobs, shards = max(1, len(first)), chain(first, shards)
        elif not files:
            jobs = min(jobs, _STREAM_THREADS)
        # Threads start sooner and report progress more finely. But they queue for the GIL, above all to open small
        # files, and the decoders of many would add up in one process's memory.
        has_many_files = files > _MANY_FILES and size < files * _SMALL_FILE
        processes = bool(files) and (jobs > _FEW_THREADS or has_many_files or size > _WORTH_FORKING)
        for shard, result in runner.results(
            stage, shards, Meter(progress, "Scanning", size), jobs, processes=processes
        ):
            merged.merge(shard, result)
        runner.end()
    return merged


def _shared_zeros(count: int) -> Numbers:
    """Return an array in shared memory, so that forked workers see later writes."""
    return np.frombuffer(mmap.mmap(-1, 4 * count + 4), np.uint32, count)


def _scan_shard(
    query: Query, reading: ReadOptions, floors: Numbers | None, shard: Shard, advance: Advance
) -> ShardResult:
    return scan(query, shard, reading, advance, floors)


def _is_done(result: ShardResult) -> bool:
    return all(gap.lacks_text for gap in result.ledger.unread)


def _shifted(found: Sightings, shift: int | None) -> Sightings:
    """Add `shift` to the row numbers. With None an earlier part was not read, so they are dropped."""

    def moved(origin: Origin) -> Origin:
        return replace(origin, row=None if shift is None or origin.row is None else origin.row + shift)

    return found.with_origins(moved)
