"""The whole search: build the query, put it to every corpus and index, and gather one answer."""

from collections.abc import Container, Iterable
from functools import reduce
from itertools import chain
from pathlib import Path

import msgspec
from blake3 import blake3

from bundlekit._corpus.finding import changed_since_listing
from bundlekit._corpus.model import Reading
from bundlekit._corpus.shards import Corpus, corpus_digest, corpus_of_documents, find_corpus
from bundlekit._dedup.corpus_repos import folder_name, with_repos
from bundlekit._dedup.coverage import coverage, require_fields
from bundlekit._dedup.folders import Place, corpus_folders
from bundlekit._dedup.index import is_index, search_index
from bundlekit._dedup.judging import Seen
from bundlekit._dedup.matches import seen_in
from bundlekit._dedup.query import Query, Target, build_query
from bundlekit._dedup.sightings import Sightings
from bundlekit._dedup.sketch import Sketch
from bundlekit._dedup.spread.model import Spread
from bundlekit._dedup.sweep import sweep
from bundlekit._findings.findings import Finding, encodable
from bundlekit._report.sections import CorpusSummary, Depth
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress

_ONLY_HASHES = "A table of hashes finds only copies that are the same in every byte."


class Request(msgspec.Struct, frozen=True, kw_only=True):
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
    spread: Spread
    limits: Limits
    progress: Progress | None

    @property
    def names_corpus(self) -> bool:
        return len(self.paths) + (self.documents is not None) > 1

    def reading(self, hashed_sizes: Container[int]) -> Reading:
        text_field = self.text_field and self.text_field.replace("[]", "")
        return Reading(text_field, self.id_field, self.limits, hashed_sizes, self.repo_field, self.path_field)


class Answer(msgspec.Struct, kw_only=True):
    """What every corpus and index said. `gaps` are findings on what was not scanned; `folders` is by tree hash."""

    targets: list[Target]
    seen: list[Seen] = []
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


def search(sketches: list[Sketch], request: Request) -> Answer:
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


def _scan(answer: Answer, query: Query, sketches: list[Sketch], corpora: list[Corpus], request: Request) -> Sightings:
    sizes = frozenset(probe.size for sketch in sketches for probe in sketch.probes if probe.digests)
    reading = request.reading(sizes)
    swept = sweep(query, corpora, reading, request.spread, request.progress)
    if not swept.absent:
        require_fields(swept.ledgers, reading)
    # This can meet faults that the scan did not, so it comes before the gaps are counted.
    answer.digests += map(corpus_digest, corpora if request.wants_digest else ())
    for corpus in corpora:
        corpus.unread += changed_since_listing(corpus)
    summary, gaps = coverage(corpora, swept.ledgers, request.depth, swept.absent)
    answer.summaries.append(summary)
    answer.gaps += gaps
    for corpus in corpora:
        ledger = swept.ledgers[corpus.path]
        _add_folders(answer, corpus_folders(corpus, ledger), corpus.path, request)
        if any(table.hash_fields and not table.text_fields for table in ledger.tables):
            answer.blind_spots.append(_ONLY_HASHES)
    return reduce(_with_repos, corpora, swept.sightings)


def _with_repos(found: Sightings, corpus: Corpus) -> Sightings:
    names = (source.name for source in chain(corpus.sources, (gap.source for gap in corpus.unread)))
    return with_repos(found, lambda source: source.corpus == corpus.path, names, folder_name(corpus))


def _look_up(answer: Answer, query: Query, sketches: list[Sketch], path: Path, request: Request) -> Sightings:
    said = search_index(
        path, query, answer.targets, sketches, depth=request.depth, renamed=request.renamed, progress=request.progress
    )
    answer.summaries.append(said.summary)
    answer.gaps += said.findings
    answer.blind_spots += said.blind_spots
    if request.wants_digest:
        answer.digests.append(said.digest)
    _add_folders(answer, said.folders, str(path), request)
    return said.sightings


def _add_folders(answer: Answer, folders: dict[str, str], corpus: str, request: Request) -> None:
    for tree_hash, name in folders.items():
        answer.folders.setdefault(tree_hash, (name, encodable(corpus) if request.names_corpus else None))
