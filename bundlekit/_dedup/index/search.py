"""Searching an index. Every file is checked before it is believed, and one that fails is a finding."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from blake3 import blake3

from bundlekit._dedup.index import store
from bundlekit._dedup.index.catalog import Catalog, tree_key
from bundlekit._dedup.index.finder import Finder
from bundlekit._dedup.index.manifest import DATA, Damaged, Manifest, Options, read_manifest
from bundlekit._dedup.index.segment import Segment
from bundlekit._dedup.query import Query, Target
from bundlekit._dedup.sightings import Sightings
from bundlekit._dedup.sketch import Sketch
from bundlekit._findings.content_codes import CORPUS_TOO_SHALLOW, CORPUS_UNREADABLE
from bundlekit._findings.findings import Finding
from bundlekit._report.sections import CorpusSummary, Depth
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.units import counted

_DEPTHS = ("exact", "minhash", "full")
_MISSED = {
    "exact": "a copy that differs in any byte: reformatted, edited, inside another document, or only a part",
    "minhash": "a part of a file, or a copy that is heavily edited, in a larger document, in HTML or behind prefixes",
}
_DIRECT_ONLY = {"phrases": "a reworded text", "numbers": "a table of numbers inside other text"}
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
            answer.blind_spots = list(_blind_spots(manifest.options, catalog, targets))
            answer.folders = _folders(catalog, sketches)
            answer.sightings = _sightings(folder, manifest, Finder(folder, catalog, query, targets), faults, progress)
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


def _sightings(
    folder: Path, manifest: Manifest, finder: Finder, faults: list[Damaged], progress: Progress | None
) -> Sightings:
    sizes = [_size(folder / DATA / part.file) for part in manifest.segments]
    meter = Meter(progress, "Searching the index", sum(sizes))
    for part, size in zip(manifest.segments, sizes, strict=True):
        try:
            with store.opened(folder, part.file, Segment) as segment:
                finder.search(segment)
        except Damaged as fault:
            faults.append(fault)
        meter.advance(size)
    return finder.sightings()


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


def _blind_spots(options: Options, catalog: Catalog, targets: list[Target]) -> Iterator[str]:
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


def _was_updated(folder: Path, manifest: Manifest | None) -> bool:
    with suppress(Damaged):
        return read_manifest(folder) != manifest
    return False


def _size(path: Path) -> int:
    with suppress(OSError, ValueError):
        return path.stat().st_size
    return 0
