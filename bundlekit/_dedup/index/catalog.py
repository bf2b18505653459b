"""What an index was built from: every corpus file, what it gave, and what could not be read of it."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
import numpy as np

from bundlekit._dedup.index.segment import compressed, decompressed, short
from bundlekit._findings.codes import CODES
from bundlekit._findings.content_codes import CORPUS_EMPTY, CORPUS_NO_TEXT, CORPUS_TOO_SHALLOW, CORPUS_UNREADABLE
from bundlekit._findings.findings import Finding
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


class Indexed(msgspec.Struct, array_like=True, gc=False):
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
    def is_telling(self) -> bool:
        """Whether it holds text, or a report would say why not."""
        return self.size > self.metadata_size or bool(self.gaps)


class Root(msgspec.Struct):
    """A folder that files were taken from. `place` stands for its path, and `trees` are its folders' hashes.

    It has a `name` if it was itself given as a corpus, unless that was to an index of version 1.
    """

    place: int
    folders: list[str] = []
    trees: list[int] = []
    name: str = ""


class Stored(msgspec.Struct, frozen=True):
    body: memoryview


class Catalog(msgspec.Struct, dict=True):
    """Segments name a source by its place in `sources`."""

    roots: list[Root] = []
    sources: list[Indexed] = []

    @cached_property
    def ranks(self) -> Indexes:
        """Each source's place in the order in which a direct scan would meet them."""
        keys = [(source.roots[0], source.name) for source in self.sources]
        return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))

    def stored(self) -> Stored:
        columns = list(zip(*map(msgspec.structs.astuple, self.sources), strict=True))
        return Stored(compressed(msgspec.msgpack.encode((self.roots, columns))))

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
            *self._barren(label),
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

    def _barren(self, label: str) -> Iterator[Finding]:
        filled = {root for source in self.sources for root in source.roots}
        telling = {root for source in self.sources if source.is_telling for root in source.roots}
        remedy = "Build a new index, of the corpus that has the text."
        if len(filled) < len(self.roots):
            yield CORPUS_EMPTY.at(label, "A corpus that was indexed holds no documents.", remedy)
        if filled - telling:
            yield CORPUS_NO_TEXT.at(label, "A corpus that was indexed holds no text.", remedy)


def tree_key(tree_hash: str) -> int:
    return short(bytes.fromhex(tree_hash.removeprefix("blake3:")))


def restored(stored: Stored) -> Catalog:
    roots, columns = msgspec.msgpack.decode(decompressed(stored.body))
    if len(columns) == len(Indexed.__struct_fields__) - 1:
        columns = [*columns, [1] * len(columns[0])]
    sources = msgspec.convert(list(zip(*columns, strict=True)), list[Indexed])
    if sources and len(columns) != len(Indexed.__struct_fields__):
        raise ValueError("its sources lack a column, or have one too many")
    if any(max(roots_of_some) >= len(roots) for roots_of_some in {source.roots for source in sources}):
        raise ValueError("a source has an unknown root")
    return Catalog(msgspec.convert(roots, list[Root]), sources)
