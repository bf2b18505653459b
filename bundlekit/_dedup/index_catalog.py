"""An index's catalog of corpus files, and which files an update must read.

Content decides what has changed, since sizes and dates can stay as they were.
"""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from blake3 import blake3
from msgspec.structs import replace

from bundlekit._corpus.model import CorpusFile, PackedFiles, ReadLedger
from bundlekit._corpus.shards import Corpus, find_corpus
from bundlekit._dedup.corpus_folders import corpus_folders, folder_name
from bundlekit._dedup.index_segment import NO_DIGEST, compressed, decompressed, short_digest
from bundlekit._findings.codes import CODES
from bundlekit._findings.content_codes import CORPUS_EMPTY, CORPUS_NO_TEXT, CORPUS_TOO_SHALLOW, CORPUS_UNREADABLE
from bundlekit._findings.findings import Finding, encodable
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._report.sections import CorpusSummary
from bundlekit._util.workers import cached_property

_GAP_CODES = {each.code for each in (CORPUS_EMPTY, CORPUS_NO_TEXT, CORPUS_TOO_SHALLOW, CORPUS_UNREADABLE)}

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Short = Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]


class Gap(msgspec.Struct, frozen=True, array_like=True):
    """A `corpus.*` finding that every later scan repeats."""

    code: str
    path: str
    message: str

    def __post_init__(self) -> None:
        if self.code not in _GAP_CODES:
            raise ValueError(f"{self.code[:40]!r} is not the code of a gap")


class IndexedFile(msgspec.Struct, array_like=True, gc=False):
    """One corpus file. `roots` are the folders in which it has this name and this `digest`.

    `version` is that of the index format by which it was read.
    """

    name: str
    roots: Annotated[tuple[_Count, ...], msgspec.Meta(min_length=1)]
    digest: _Short
    documents: _Count = 0
    size: _Count = 0
    metadata_size: _Count = 0
    fields: tuple[tuple[str, _Count], ...] = ()
    gaps: tuple[Gap, ...] = ()
    version: Literal[1, 2] = 2

    @property
    def has_text_or_gap(self) -> bool:
        """Whether it holds text, or a report would say why not."""
        return self.size > self.metadata_size or bool(self.gaps)


class IndexRoot(msgspec.Struct):
    """A folder that files were taken from. `place` stands for its path, and `trees` are its folders' hashes.

    It has a `name` if it was itself given as a corpus, unless that was to an index of version 1.
    """

    place: int
    folders: list[str] = []
    trees: list[int] = []
    name: str = ""


class StoredCatalog(msgspec.Struct, frozen=True):
    body: memoryview


class Catalog(msgspec.Struct, dict=True):
    """Segments name a source by its place in `sources`."""

    roots: list[IndexRoot] = []
    sources: list[IndexedFile] = []

    @cached_property
    def ranks(self) -> Indexes:
        """Each source's place in the order in which a direct scan would meet them."""
        keys = [(source.roots[0], source.name) for source in self.sources]
        return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))

    def stored(self) -> StoredCatalog:
        columns = list(zip(*map(msgspec.structs.astuple, self.sources), strict=True))
        return StoredCatalog(compressed(msgspec.msgpack.encode((self.roots, columns))))

    def findings(self, label: str, depth: str) -> list[Finding]:
        """Tables of hashes are enough at depth `exact`."""
        gaps = (gap for source in self.sources for gap in source.gaps)
        remedy = "It was so when indexed. Its owner can repair it and index it again, or build a new index."
        return [
            *(
                CODES[gap.code].at(gap.path, gap.message, None if gap.code == CORPUS_TOO_SHALLOW.code else remedy)
                for gap in gaps
                if gap.code != CORPUS_TOO_SHALLOW.code or depth != "exact"
            ),
            *self._empty_roots(label),
        ]

    def summary(self) -> CorpusSummary:
        sizes: Counter[str] = Counter()
        for source in self.sources:
            if source.fields:
                sizes.update(dict(source.fields))
        unread = (gap.path for source in self.sources for gap in source.gaps if gap.code == CORPUS_UNREADABLE.code)
        return CorpusSummary(
            documents=sum(source.documents for source in self.sources),
            bytes=sum(source.size for source in self.sources),
            unread=list(dict.fromkeys(unread)),
            fields=[name for name, _ in sizes.most_common()],
        )

    def _empty_roots(self, label: str) -> Iterator[Finding]:
        filled = {root for source in self.sources for root in source.roots}
        telling = {root for source in self.sources if source.has_text_or_gap for root in source.roots}
        remedy = "Build a new index, of the corpus that has the text."
        if len(filled) < len(self.roots):
            yield CORPUS_EMPTY.at(label, "A corpus that was indexed holds no documents.", remedy)
        if filled - telling:
            yield CORPUS_NO_TEXT.at(label, "A corpus that was indexed holds no text.", remedy)


def tree_key(tree_hash: str) -> int:
    return short_digest(bytes.fromhex(tree_hash.removeprefix("blake3:")))


def decode_catalog(stored: StoredCatalog) -> Catalog:
    roots, columns = msgspec.msgpack.decode(decompressed(stored.body))
    if len(columns) == len(IndexedFile.__struct_fields__) - 1:
        columns = [*columns, [1] * len(columns[0])]
    sources = msgspec.convert(list(zip(*columns, strict=True)), list[IndexedFile])
    if sources and len(columns) != len(IndexedFile.__struct_fields__):
        raise ValueError("its sources lack a column, or have one too many")
    if any(max(roots_of_some) >= len(roots) for roots_of_some in {source.roots for source in sources}):
        raise ValueError("a source has an unknown root")
    return Catalog(msgspec.convert(roots, list[IndexRoot]), sources)


class CatalogUpdate:
    """Enters files in `catalog`, and notes what that asks of the segments.

    `replaced` are the sources whose old documents must go. `retried` has the old entries of files that are the same,
    but were not read in full, so that they get another chance.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.numbers: dict[CorpusFile, int] = {}
        self.replaced: set[int] = set()
        self.retried: dict[int, IndexedFile] = {}
        self._seen: set[int] = set()
        self._by_place = {(root, each.name): n for n, each in enumerate(catalog.sources) for root in each.roots}
        self._by_content = {(each.name, each.digest): n for n, each in enumerate(catalog.sources) if not each.gaps}

    def enter(self, corpus: Corpus, digests: list[tuple[CorpusFile, bytes]]) -> Corpus:
        """Returns the part of the corpus that must be read."""
        root = self._root(_folder_of(corpus))
        if corpus.is_folder:
            trees = corpus_folders(corpus, ReadLedger(digests=digests))
            self.catalog.roots[root].folders = [encodable(folder or ".") for folder in trees.values()]
            self.catalog.roots[root].trees = [tree_key(tree) for tree in trees]
            self.catalog.roots[root].name = folder_name(corpus)
            self._forget_opened(root, corpus.sources)
        sources = [source for source, digest in digests if self._is_wanted(root, source, short_digest(digest))]
        unread = [gap for gap in corpus.unread if self._is_wanted(root, gap.source, NO_DIGEST)]
        return replace(corpus, sources=sources, unread=unread)

    def _root(self, folder: str) -> int:
        place, roots = short_digest(blake3(os.fsencode(folder)).digest()), self.catalog.roots
        if all(root.place != place for root in roots):
            roots.append(IndexRoot(place))
        return [root.place for root in roots].index(place)

    def _forget_opened(self, root: int, sources: list[CorpusFile] | PackedFiles) -> None:
        """A folder that once could not be listed is no gap now that it has been."""
        for entry in self.catalog.sources:
            if entry.gaps and entry.digest == NO_DIGEST and root in entry.roots:
                inside = "" if entry.name == "." else entry.name + "/"
                if any(encodable(source.name).startswith(inside) for source in sources):
                    entry.gaps = ()

    def _is_wanted(self, root: int, source: CorpusFile, digest: int) -> bool:
        entries, name = self.catalog.sources, encodable(source.name)
        fresh, number = IndexedFile(name, (root,), digest), self._by_place.get((root, name))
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

    def _is_outdated(self, number: int, source: CorpusFile) -> bool:
        """A file that version 1 read is read again, since that version kept less of it."""
        entry = self.catalog.sources[number]
        if entry.version > 1:
            return False
        self.catalog.sources[number], self.numbers[source] = IndexedFile(entry.name, entry.roots, entry.digest), number
        self.replaced.add(number)
        self._seen.add(number)
        return True


def list_corpus(path: Path | str, index: Path) -> Corpus:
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
