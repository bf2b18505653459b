"""Search an index, segment by segment, for what a direct scan would have found.

Every file is checked before use, and one that fails the check is a finding.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, reduce
from operator import itemgetter
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
from blake3 import blake3
from msgspec.structs import replace

from bundlekit._corpus.model import CorpusFile, Origin
from bundlekit._dedup import index_store
from bundlekit._dedup.corpus_folders import with_repos
from bundlekit._dedup.index_catalog import Catalog, tree_key
from bundlekit._dedup.index_lookup import Hit, Lookup, Ranking
from bundlekit._dedup.index_segment import COUNT, NO_LABEL, NO_ROW, ROW, SOURCE, Label, Segment
from bundlekit._dedup.index_store import DATA, DamagedIndex, IndexManifest, IndexOptions, read_manifest
from bundlekit._dedup.query import Query, Sketch, Target
from bundlekit._dedup.rules import DOCUMENTS_KEPT
from bundlekit._dedup.scan import Sighting, Sightings
from bundlekit._findings.content_codes import CORPUS_TOO_SHALLOW, CORPUS_UNREADABLE
from bundlekit._findings.findings import Finding
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._report.sections import Common, CorpusSummary, Depth
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.units import counted

_Ordered = list[tuple[tuple[int, ...], Sighting]]

# A kind that a later release adds counts as an application's own code.
_KINDS: dict[str | None, Common] = {kind: kind for kind in get_args(Common)}

_DEPTHS = ("exact", "minhash", "full")
_MISSED = {
    "exact": "a copy that differs in any byte: reformatted, edited, inside another document, or only a part",
    "minhash": "a part of a file, or a copy that is heavily edited, in a larger document, in HTML or behind prefixes",
}
_DIRECT_ONLY = {"phrases": "a reworded text", "numbers": "a table of numbers inside other text"}
_ATTEMPTS = 3


class Finder:
    """Give each segment to `search` in turn, and then take the `sightings`."""

    def __init__(self, folder: Path, catalog: Catalog, query: Query, targets: list[Target]) -> None:
        self._folder, self._catalog, self._lookup = folder, catalog, Lookup(query, targets)
        self._turn = 0
        self._roots: dict[CorpusFile, int] = {}
        self._best: defaultdict[tuple[int, bool], _Ordered] = defaultdict(list)
        self._covers: defaultdict[int, _Ordered] = defaultdict(list)
        digests = np.array([source.digest for source in catalog.sources], np.int64)
        self._copies = list(self._lookup.copies(digests, catalog.ranks))
        """Of whole files. The catalog has their digests, and a segment has what else is known of them."""
        self._copied = np.array([hit.document for hit in self._copies], np.int64)
        self._files: dict[int, Sighting] = {}

    def search(self, segment: Segment) -> None:
        self._turn += 1
        columns, labels = segment.columns(), cache(segment.every_label)

        @cache
        def described(document: int) -> Sighting:
            source, row, length = columns[[SOURCE, ROW, COUNT], document].tolist()
            return self._described(source, row, labels()[document], length)

        self._describe_files(columns, labels, described)
        is_estimate = any(tier.shape[0] == "minhash" for tier in segment.tiers)
        ranking = Ranking(columns, self._catalog.ranks, labels)
        for hit in self._lookup.in_segment(segment, columns, ranking):
            place = int(ranking.ranks[hit.document]), self._turn, hit.document
            self._keep(hit, place, described, is_estimate=is_estimate)

    def sightings(self) -> Sightings:
        def described(number: int) -> Sighting:
            return self._files.get(number) or self._described(number, NO_ROW, NO_LABEL, 0)

        for hit in self._copies:
            self._keep(hit, (int(self._catalog.ranks[hit.document]), 0), described)
        found = Sightings(exact=self._lookup.exact)
        found.similar.update({target: total for target, total in enumerate(self._lookup.similar.tolist()) if total})
        for (target, _), best in sorted(self._best.items()):
            for _, sighting in best:
                found.add(target, sighting)
        for target, cover in sorted(self._covers.items()):
            found.add_cover(target, [sighting for _, sighting in sorted(cover, key=itemgetter(0))])
        return reduce(self._with_repos, set(self._roots.values()), found)

    def _describe_files(
        self, columns: Indexes, labels: Callable[[], list[Label]], described: Callable[[int], Sighting]
    ) -> None:
        is_wanted = np.isin(columns[SOURCE], self._copied) & (columns[ROW] == NO_ROW)
        for document in np.flatnonzero(is_wanted).tolist():
            if not any(labels()[document][:-1]):
                self._files.setdefault(int(columns[SOURCE, document]), described(document))

    def _described(self, number: int, row: int, label: Label, length: int) -> Sighting:
        field, identity, member, repo, path, kind = label
        entry = self._catalog.sources[number]
        name = entry.name + (member or "")
        # Files of one name, from different corpora, must not be taken for one.
        source = CorpusFile(str(self._folder), name, f"{self._folder}/{number}/{name}", 0)
        self._roots[source] = entry.roots[0]
        origin = Origin(source, None if row == NO_ROW else row, field, identity, repo, path)
        return Sighting(origin, common=_KINDS.get(kind), length=length if entry.version > 1 else 0)

    def _keep(
        self, hit: Hit, place: tuple[int, ...], described: Callable[[int], Sighting], *, is_estimate: bool = False
    ) -> None:
        best, order = self._best[hit.target, hit.shared is not None], (-hit.hits, *place)
        if hit.new is None and len(best) == DOCUMENTS_KEPT and order > best[-1][0]:
            return
        sighting = described(hit.document)
        if hit.shared is not None:
            sighting = replace(sighting, hits=hit.hits, shared=hit.shared, new=hit.new, is_estimate=is_estimate)
        if hit.new is not None:
            self._covers[hit.target].append((place, sighting))
            return
        best.append((order, sighting))
        best.sort(key=itemgetter(0))
        for twin in [at for at, (_, each) in enumerate(best) if each.origin == sighting.origin][1:]:
            del best[twin]
        del best[DOCUMENTS_KEPT:]

    def _with_repos(self, found: Sightings, number: int) -> Sightings:
        root = self._catalog.roots[number]
        names = (source.name for source in self._catalog.sources if number in source.roots)
        name = root.name or ("." if root.folders else "")
        return with_repos(found, lambda source: self._roots[source] == number, names, name)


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
        answer, faults, manifest = IndexAnswer(), list[DamagedIndex](), None
        try:
            manifest = read_manifest(folder)
            catalog = index_store.read_catalog(folder, manifest)
            answer = _described(str(path), manifest, catalog, depth)
            answer.findings += _too_shallow(str(path), manifest.options, depth, renamed)
            answer.blind_spots = list(_blind_spots(manifest.options, catalog, targets))
            answer.folders = _folders(catalog, sketches)
            answer.sightings = _sightings(folder, manifest, Finder(folder, catalog, query, targets), faults, progress)
        except DamagedIndex as fault:
            faults.append(fault)
        # An update that ends meanwhile removes the files that it replaced.
        if not (faults and _was_updated(folder, manifest)):
            break
    for name, reason in (fault.args for fault in faults):
        remedy = "Fetch the whole index again, or build a new one. For a newer format, upgrade bundlekit."
        answer.findings.append(finding := CORPUS_UNREADABLE.at(str(folder / name), reason, remedy))
        answer.summary.unread.append(finding.path)
    return answer


def _sightings(
    folder: Path, manifest: IndexManifest, finder: Finder, faults: list[DamagedIndex], progress: Progress | None
) -> Sightings:
    sizes = [_size(folder / DATA / part.file) for part in manifest.segments]
    meter = Meter(progress, "Searching the index", sum(sizes))
    for part, size in zip(manifest.segments, sizes, strict=True):
        try:
            with index_store.opened(folder, part.file, Segment) as segment:
                finder.search(segment)
        except DamagedIndex as fault:
            faults.append(fault)
        meter.advance(size)
    return finder.sightings()


def _described(label: str, manifest: IndexManifest, catalog: Catalog, depth: Depth) -> IndexAnswer:
    return IndexAnswer(
        findings=catalog.findings(label, depth),
        summary=catalog.summary(),
        digest=f"blake3:{blake3(manifest.encoded()).hexdigest()}",
    )


def _too_shallow(label: str, options: IndexOptions, depth: Depth, renamed: bool) -> Iterator[Finding]:
    if _DEPTHS.index(options.depth) < _DEPTHS.index(depth):
        message = f"The index has depth {options.depth}, not {depth}. It could not have found {_MISSED[options.depth]}."
        remedy = f"Ask for an index of depth {depth}, or accept less with --depth {options.depth}."
        yield CORPUS_TOO_SHALLOW.at(label, message, remedy)
    elif renamed and not options.renamed:
        message = "The index holds nothing for renamed copies, so one could not have been found."
        remedy = "Have it built again in a new folder, with default options, or accept less with --no-renamed."
        yield CORPUS_TOO_SHALLOW.at(label, message, remedy)


def _blind_spots(options: IndexOptions, catalog: Catalog, targets: list[Target]) -> Iterator[str]:
    if options.depth != "full":
        yield f"An index of depth {options.depth} cannot find {_MISSED[options.depth]}."
    if options.depth == "minhash":
        yield "Its containment is an estimate, and its lines are the whole file's."
    small = sum(len(target.probes) for target in targets if target.channel == "small")
    if small and options.depth != "exact":
        yield f"An index finds only exact copies of small files ({counted(small, 'file')} here)."
    channels: set[str] = {target.channel for target in targets}
    if missed := [what for channel, what in _DIRECT_ONLY.items() if channel in channels]:
        yield f"Only a direct scan, and no index, can find {' or '.join(missed)}."
    if old := sum(source.version == 1 for source in catalog.sources if source.size):
        yield (
            f"For {counted(old, 'corpus file')} indexed in format version 1, the index cannot find code behind line "
            "prefixes or in HTML, and knows no repo columns and no kinds of code. Index them again into its folder."
        )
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


def _was_updated(folder: Path, manifest: IndexManifest | None) -> bool:
    with suppress(DamagedIndex):
        return read_manifest(folder) != manifest
    return False


def _size(path: Path) -> int:
    with suppress(OSError, ValueError):
        return path.stat().st_size
    return 0
