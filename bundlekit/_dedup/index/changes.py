"""Which files of a corpus an index lacks. Their content decides, since sizes and dates can stay as they were."""

import os
from pathlib import Path

from blake3 import blake3
from msgspec.structs import replace

from bundlekit._corpus.model import Ledger, Source
from bundlekit._corpus.packed import Listing
from bundlekit._corpus.shards import Corpus, find_corpus
from bundlekit._dedup.corpus_repos import folder_name
from bundlekit._dedup.folders import corpus_folders
from bundlekit._dedup.index.catalog import Catalog, Indexed, Root, tree_key
from bundlekit._dedup.index.segment import NO_DIGEST, short
from bundlekit._findings.content_codes import CORPUS_UNREADABLE
from bundlekit._findings.findings import encodable


class Changes:
    """Enters files in `catalog`, and notes what that asks of the segments.

    `replaced` are the sources whose old documents must go. `retried` has the old entries of files that are the same,
    but were not read in full, so that they get another chance.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.numbers: dict[Source, int] = {}
        self.replaced: set[int] = set()
        self.retried: dict[int, Indexed] = {}
        self._seen: set[int] = set()
        self._by_place = {(root, each.name): n for n, each in enumerate(catalog.sources) for root in each.roots}
        self._by_content = {(each.name, each.digest): n for n, each in enumerate(catalog.sources) if not each.gaps}

    def enter(self, corpus: Corpus, digests: list[tuple[Source, bytes]]) -> Corpus:
        """Returns the part of the corpus that must be read."""
        root = self._root(_folder_of(corpus))
        if corpus.is_folder:
            trees = corpus_folders(corpus, Ledger(digests=digests))
            self.catalog.roots[root].folders = [encodable(folder or ".") for folder in trees.values()]
            self.catalog.roots[root].trees = [tree_key(tree) for tree in trees]
            self.catalog.roots[root].name = folder_name(corpus)
            self._forget_opened(root, corpus.sources)
        sources = [source for source, digest in digests if self._is_wanted(root, source, short(digest))]
        unread = [gap for gap in corpus.unread if self._is_wanted(root, gap.source, NO_DIGEST)]
        return replace(corpus, sources=sources, unread=unread)

    def _root(self, folder: str) -> int:
        place, roots = short(blake3(os.fsencode(folder)).digest()), self.catalog.roots
        if all(root.place != place for root in roots):
            roots.append(Root(place))
        return [root.place for root in roots].index(place)

    def _forget_opened(self, root: int, sources: list[Source] | Listing) -> None:
        """A folder that once could not be listed is no gap now that it has been."""
        for entry in self.catalog.sources:
            if entry.gaps and entry.digest == NO_DIGEST and root in entry.roots:
                inside = "" if entry.name == "." else entry.name + "/"
                if any(encodable(source.name).startswith(inside) for source in sources):
                    entry.gaps = ()

    def _is_wanted(self, root: int, source: Source, digest: int) -> bool:
        entries, name = self.catalog.sources, encodable(source.name)
        fresh, number = Indexed(name, (root,), digest), self._by_place.get((root, name))
        if number is not None and entries[number].digest == digest:
            failed = digest == NO_DIGEST or any(gap.code == CORPUS_UNREADABLE.code for gap in entries[number].gaps)
            if number in self._seen or not failed:
                return self._is_outdated(number, source)
            self.retried[number] = entries[number]
        elif number is not None and len(entries[number].roots) == 1:
            self.replaced.add(number)
        else:
            if number is not None:
                entries[number].roots = tuple(other for other in entries[number].roots if other != root)
            twin = self._by_content.get((name, digest))
            if twin is not None and twin not in self._seen:
                # The corpus was moved or copied.
                entries[twin].roots += (root,)
                self._by_place[root, name] = twin
                return self._is_outdated(twin, source)
            number = self._by_place[root, name] = len(entries)
            entries.append(fresh)
        entries[number], self.numbers[source] = fresh, number
        self._seen.add(number)
        return True

    def _is_outdated(self, number: int, source: Source) -> bool:
        """A file that version 1 read is read again, since that version kept less of it."""
        entry = self.catalog.sources[number]
        if entry.version > 1:
            return False
        self.catalog.sources[number], self.numbers[source] = Indexed(entry.name, entry.roots, entry.digest), number
        self.replaced.add(number)
        self._seen.add(number)
        return True


def listed(path: Path | str, index: Path) -> Corpus:
    """The corpus at a path or an address. An index may lie in the folder that it is of."""
    corpus = find_corpus(str(path), [index])
    if isinstance(path, str) or not index.resolve().is_relative_to(path.resolve()):
        return corpus
    prefix = index.resolve().relative_to(path.resolve()).as_posix() + "/"
    return replace(corpus, sources=[source for source in corpus.sources if not source.name.startswith(prefix)])


def _folder_of(corpus: Corpus) -> str:
    if corpus.address:
        return corpus.path.rstrip("/") if corpus.is_folder else corpus.path.rpartition("/")[0]
    return os.path.realpath(corpus.path if corpus.is_folder else Path(corpus.path).parent)
