"""Searching an index. Every file is checked before it is believed, and one that fails is a finding."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, reduce
from operator import itemgetter
from pathlib import Path

import msgspec
import numpy as np
from blake3 import blake3

from bundlekit._core.codes.corpus import CORPUS_TOO_SHALLOW, CORPUS_UNREADABLE
from bundlekit._core.findings import Finding
from bundlekit._core.progress import Meter, Progress
from bundlekit._core.sections.overlap import CorpusSummary, Depth
from bundlekit._core.units import counted
from bundlekit._corpus.model import Origin, Source
from bundlekit._dedup.corpus_repos import with_repos
from bundlekit._dedup.index import store
from bundlekit._dedup.index.catalog import Catalog, tree_key
from bundlekit._dedup.index.lookup import Hit, Lookup, Ranking
from bundlekit._dedup.index.manifest import DATA, Damaged, Manifest, Options, read_manifest
from bundlekit._dedup.index.segment import NO_ROW, ROW, SOURCE, Label, Segment
from bundlekit._dedup.query import Query, Target
from bundlekit._dedup.rules import DOCUMENTS_KEPT
from bundlekit._dedup.sightings import Sighting, Sightings
from bundlekit._dedup.sketch import Sketch

_DEPTHS = ("exact", "minhash", "full")
_MISSED = {
    "exact": "a copy that differs in any byte: reformatted, edited, inside another document, or only a part",
    "minhash": "a copy inside a larger document, a part of a file, or a heavily edited copy",
}
_ATTEMPTS = 3


class IndexAnswer(msgspec.Struct, kw_only=True):
    """What an index says. `folders` maps tree hashes to folders of the corpus, and `digest` covers the whole index.

    `blind_spots` are sentences on what it could not have found.
    """

    sightings: Sightings = msgspec.field(default_factory=Sightings)
    findings: list[Finding] = []
    summary: CorpusSummary = msgspec.field(default_factory=lambda: CorpusSummary(0, 0, [], []))
    digest: str = "blake3:" + blake3().hexdigest()
    folders: dict[str, str] = {}
    blind_spots: list[str] = []


def search_index(
    path: str | Path,
    query: Query,
    targets: list[Target],
    sketches: list[Sketch],
    *,
    depth: Depth,
    renamed: bool,
    progress: Progress | None,
) -> IndexAnswer:
    folder = Path(path)
    for _ in range(_ATTEMPTS):
        answer, faults, manifest = IndexAnswer(), list[Damaged](), None
        try:
            manifest = read_manifest(folder)
            catalog = store.read_catalog(folder, manifest)
            answer = _described(str(path), manifest, catalog, depth)
            answer.findings += _too_shallow(str(path), manifest.options, depth, renamed)
            answer.blind_spots = list(_blind_spots(manifest.options, targets))
            answer.folders = _folders(catalog, sketches)
            answer.sightings = _Search(folder, catalog, query, targets).run(manifest, faults, progress)
        except Damaged as fault:
            faults.append(fault)
        # An update that ends meanwhile removes the files that it replaced.
        if not (faults and _was_updated(folder, manifest)):
            break
    for name, reason in (fault.args for fault in faults):
        remedy = "Fetch the whole index again, or build a new one. For a newer format, upgrade bundlekit."
        answer.findings.append(finding := CORPUS_UNREADABLE.at(str(folder / name), reason, remedy))
        answer.summary.unread.append(finding.path)
    return answer


class _Search:
    def __init__(self, folder: Path, catalog: Catalog, query: Query, targets: list[Target]) -> None:
        self._folder, self._catalog = folder, catalog
        self._lookup = Lookup(query, targets)
        self._roots: dict[Source, int] = {}
        self._best: defaultdict[tuple[int, bool], list[tuple[tuple[int, ...], Sighting]]] = defaultdict(list)

    def run(self, manifest: Manifest, faults: list[Damaged], progress: Progress | None) -> Sightings:
        digests = np.array([source.digest for source in self._catalog.sources], np.int64)
        for hit in self._lookup.copies(digests, self._catalog.ranks):
            self._keep(hit, 0, hit.document, NO_ROW, (None, None, None))
        sizes = [_size(self._folder / DATA / part.file) for part in manifest.segments]
        meter = Meter(progress, "Searching the index", sum(sizes))
        for turn, (part, size) in enumerate(zip(manifest.segments, sizes, strict=True), 1):
            try:
                with store.opened(self._folder, part.file, Segment) as segment:
                    self._search(segment, turn)
            except Damaged as fault:
                faults.append(fault)
            meter.advance(size)
        found = Sightings(exact=self._lookup.exact)
        found.similar.update({target: total for target, total in enumerate(self._lookup.similar.tolist()) if total})
        for (target, _), best in sorted(self._best.items()):
            for _, sighting in best:
                found.add(target, sighting)
        return reduce(self._with_repos, set(self._roots.values()), found)

    def _with_repos(self, found: Sightings, number: int) -> Sightings:
        names = (source.name for source in self._catalog.sources if number in source.roots)
        name = "." * bool(self._catalog.roots[number].folders)
        return with_repos(found, lambda source: self._roots[source] == number, names, name)

    def _search(self, segment: Segment, turn: int) -> None:
        columns, labels = segment.columns(), cache(segment.every_label)
        for hit in list(self._lookup.in_segment(segment, columns, Ranking(columns, self._catalog.ranks, labels))):
            source, row = int(columns[SOURCE, hit.document]), int(columns[ROW, hit.document])
            self._keep(hit, turn, source, row, labels()[hit.document])

    def _keep(self, hit: Hit, turn: int, number: int, row: int, label: Label) -> None:
        best = self._best[hit.target, hit.shared is not None]
        order = -hit.hits, int(self._catalog.ranks[number]), turn, hit.document
        if len(best) == DOCUMENTS_KEPT and order > best[-1][0]:
            return
        field, identity, member = label
        name = self._catalog.sources[number].name + (member or "")
        # Files of one name, from different corpora, must not be taken for one.
        source = Source(str(self._folder), name, f"{self._folder}/{number}/{name}", 0)
        self._roots[source] = self._catalog.sources[number].roots[0]
        origin = Origin(source, None if row == NO_ROW else row, field, identity)
        best.append((order, Sighting(origin) if hit.shared is None else Sighting(origin, hit.hits, hit.shared)))
        best.sort(key=itemgetter(0))
        for twin in [place for place, (_, each) in enumerate(best) if each.origin == origin][1:]:
            del best[twin]
        del best[DOCUMENTS_KEPT:]


def _described(label: str, manifest: Manifest, catalog: Catalog, depth: Depth) -> IndexAnswer:
    return IndexAnswer(
        findings=catalog.findings(label, depth),
        summary=catalog.summary(),
        digest=f"blake3:{blake3(manifest.encoded()).hexdigest()}",
    )


def _too_shallow(label: str, options: Options, depth: Depth, renamed: bool) -> Iterator[Finding]:
    if _DEPTHS.index(options.depth) < _DEPTHS.index(depth):
        message = f"The index has depth {options.depth}, not {depth}. It could not have found {_MISSED[options.depth]}."
        remedy = f"Ask for an index of depth {depth}, or accept less with --depth {options.depth}."
        yield CORPUS_TOO_SHALLOW.at(label, message, remedy)
    elif renamed and not options.renamed:
        message = "The index holds nothing for renamed copies, so one could not have been found."
        remedy = "Have it built again in a new folder, with default options, or accept less with --no-renamed."
        yield CORPUS_TOO_SHALLOW.at(label, message, remedy)


def _blind_spots(options: Options, targets: list[Target]) -> Iterator[str]:
    if options.depth != "full":
        yield f"An index of depth {options.depth} cannot find {_MISSED[options.depth]}."
    if options.depth == "minhash":
        yield "Its containment is an estimate, and its lines are the whole file's."
    small = sum(len(target.probes) for target in targets if target.channel == "small")
    if small and options.depth != "exact":
        yield f"An index finds only exact copies of small files ({counted(small, 'file')} here)."
    if options.text_field:
        yield f"The index holds only the field {options.text_field}."


def _folders(catalog: Catalog, sketches: list[Sketch]) -> dict[str, str]:
    ours = {tree_key(folder.tree_hash): folder.tree_hash for sketch in sketches for folder in sketch.folders}
    found: dict[str, str] = {}
    for root in catalog.roots:
        for name, key in zip(root.folders, root.trees, strict=False):
            if key in ours:
                found.setdefault(ours[key], name)
    return found


def _was_updated(folder: Path, manifest: Manifest | None) -> bool:
    with suppress(Damaged):
        return read_manifest(folder) != manifest
    return False


def _size(path: Path) -> int:
    with suppress(OSError, ValueError):
        return path.stat().st_size
    return 0
