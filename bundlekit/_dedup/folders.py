"""Folders that the corpus holds whole: by their file-tree hashes, or file by file."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping

from blake3 import blake3

from bundlekit._corpus.model import Ledger
from bundlekit._corpus.shards import Corpus
from bundlekit._dedup.judging import Seen
from bundlekit._dedup.sketch import Folder
from bundlekit._findings.findings import encodable
from bundlekit._integrity.snapshot import tree_hashes
from bundlekit._report.sections import FolderMatch

Place = tuple[str, str | None]
"""A name in a corpus, and that corpus if several were given."""

_UNKNOWN = bytes(32)
_MIN_FILES = 2


def whole_folders(seen: Seen, theirs: Mapping[str, Place]) -> list[FolderMatch]:
    """Only the outermost, and only those with two files or more that count. `theirs` is by file-tree hash."""
    taken: set[int] = set()
    chosen = []
    for _, match in sorted(
        _candidates(seen, theirs), key=lambda item: (-item[0], not item[1].identical, -item[1].files)
    ):
        if taken.isdisjoint(entries := range(match.entries[0], match.entries[1] + 1)):
            taken.update(entries)
            chosen.append(match)
    return sorted(chosen, key=lambda match: match.entries)


def corpus_folders(corpus: Corpus, ledger: Ledger) -> dict[str, str]:
    """Names by file-tree hash. Right for each folder that holds only files of the query, and no other can match."""
    if not corpus.is_folder or len(ledger.digests) < _MIN_FILES:
        return {}
    digests = {source.name: digest for source, digest in ledger.digests}
    names = [*_telling_names(corpus, digests), *(gap.source.name for gap in corpus.unread)]
    leaves = {name: (False, digests.get(name, _UNKNOWN)) for name in names}
    leaves |= {name: (True, blake3(os.fsencode(target)).digest()) for name, target in corpus.links.items()}
    links = corpus.links.keys()
    hashes = tree_hashes(
        (name, *leaf) for name, leaf in leaves.items() if not links or links.isdisjoint(_folders_above(name))
    )
    return {tree_hash: folder for folder, tree_hash in sorted(hashes.items(), reverse=True)}


def _telling_names(corpus: Corpus, digests: Mapping[str, bytes]) -> Iterator[str]:
    """A corpus may have millions of files without a digest. One is enough to keep the folders above from matching."""
    links = corpus.links.keys()
    wanted = {folder for name in (*digests, *links) for folder in _folders_above(name)}
    spoiled, last = set[str](), None
    for name in (source.name for source in corpus.sources):
        if name in digests or name in links:
            yield name
        elif (folder := name.rpartition("/")[0]) != last and links.isdisjoint(_folders_above(name)):
            last, nearest = folder, next(above for above in _folders_above(name) if above in wanted)
            if nearest not in spoiled:
                spoiled.add(nearest)
                yield name


def _candidates(seen: Seen, theirs: Mapping[str, Place]) -> Iterator[tuple[int, FolderMatch]]:
    """Each with its number of files that count."""
    counting = {(probe.entry, probe.path) for probe in seen.sketch.probes if not probe.apart}
    copies = {file: best[0].document for file, best in seen.matches.items() if best[0].kind == "exact"}
    documents = {entry: document for (entry, _), document in copies.items()}
    found, missing = (
        sorted({entry for entry, _ in seen.matches}),
        sorted(entry for entry, _ in counting - copies.keys()),
    )
    for folder in seen.sketch.folders:
        inside = _within(found, folder)
        if len(inside) < _MIN_FILES:
            continue
        if folder.tree_hash in theirs:
            yield len(inside), _match(seen, folder, *theirs[folder.tree_hash], identical=True)
        elif not _within(missing, folder):
            first = documents[found[inside[0]]]
            yield len(inside), _match(seen, folder, first.source, first.corpus, identical=False)


def _within(entries: list[int], folder: Folder) -> range:
    return range(bisect_left(entries, folder.first_entry), bisect_right(entries, folder.last_entry))


def _match(seen: Seen, folder: Folder, source: str, corpus: str | None, *, identical: bool) -> FolderMatch:
    return FolderMatch(
        path=None if folder.path is None else encodable(folder.path or "."),
        entries=(folder.first_entry, folder.last_entry),
        files=folder.files,
        tree_hash=folder.tree_hash,
        identical=identical,
        source=encodable(source or "."),
        corpus=corpus,
        bundle=seen.sketch.label,
    )


def _folders_above(path: str) -> Iterator[str]:
    while path:
        path = path.rpartition("/")[0]
        yield path
