"""Reading a few matched documents again after the scan, which kept none of their text."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from bundlekit._corpus.fields import record_scan
from bundlekit._corpus.model import INSIDE, Batch, Shard, Source
from bundlekit._corpus.reader import ShardReader
from bundlekit._corpus.shards import Corpus, corpus_of_documents, find_corpus, shards_of
from bundlekit._dedup.index import is_index
from bundlekit._dedup.search import Request
from bundlekit._findings.errors import BundlekitError
from bundlekit._findings.findings import encodable
from bundlekit._report.sections import DocumentRef
from bundlekit._util.limits import GIB, MIB
from bundlekit._util.progress import Meter

MOST_READ = 2 * GIB

_LARGEST_DOCUMENT = 4 * MIB
_NOT_AT_HAND = "The corpus text is not at hand: "
_INDEX = _NOT_AT_HAND + "an index holds only fingerprints."
_ITERABLE = _NOT_AT_HAND + "it was given as an iterable, which is read only once."
_HASHES = _NOT_AT_HAND + "that table holds only hashes."
_TOO_FAR = _NOT_AT_HAND + "it is too large, or lies beyond what is read again for a page."
_GONE = _NOT_AT_HAND + "it could not be read again."
_UNALIGNED = "The corpus text was read again, but no passage of it lines up with this file as it is written."


class Rereader:
    """`use` is given each text that a document's name may mean, until it says that it has the right one."""

    def __init__(self, request: Request, use: Callable[[DocumentRef, bytes], bool]) -> None:
        self._request, self._use, self._room = request, use, MOST_READ
        self._reading = request.reading(frozenset())
        self._meter = Meter(request.progress, "Quoting", None)
        self._missing: dict[DocumentRef, str] = {}

    def read(self, documents: list[DocumentRef]) -> dict[DocumentRef, str]:
        """Returns why each of the others was not at hand. Nothing that goes wrong here may cost the verdict."""
        request, iterable = self._request, corpus_of_documents(()).path
        indexes = [path for path in request.paths if isinstance(path, Path) and is_index(path)]
        for each in documents:
            is_streamed = request.documents is not None and each.source == iterable
            self._missing[each] = _ITERABLE if is_streamed else _INDEX if indexes else _GONE
        for path in request.paths:
            if self._missing and path not in indexes:
                with suppress(OSError, BundlekitError):
                    self._read_corpus(find_corpus(str(path), indexes))
        return self._missing

    def _read_corpus(self, corpus: Corpus) -> None:
        sources = {encodable(source.name): source for source in corpus.sources}
        wanted: dict[Source, list[DocumentRef]] = {}
        for document in self._missing:
            source = sources.get(document.source) or sources.get(document.source.partition(INSIDE)[0])
            if source and document.corpus in (None, encodable(corpus.path)):
                wanted.setdefault(source, []).append(document)
        for source, documents in wanted.items():
            self._missing.update(dict.fromkeys(documents, _GONE))
            for shard, held in _shards(replace(corpus, sources=[source]), documents):
                self._read_shard(shard, held)

    def _read_shard(self, shard: Shard, documents: list[DocumentRef]) -> None:
        for batch in ShardReader(shard, self._reading, self._meter.advance).batches() if self._room > 0 else ():
            for document in documents:
                self._take(document, batch)
            record_scan(batch, 1, self._reading)
            self._room -= int(batch.offsets[-1] - batch.offsets[0])
            documents = [document for document in documents if document in self._missing]
            if not documents or self._room <= 0:
                break
        if self._room <= 0:
            self._missing.update({each: _TOO_FAR for each in documents if self._missing[each] == _GONE})

    def _take(self, document: DocumentRef, batch: Batch) -> None:
        for place in _places(document, batch):
            text = batch.data[batch.offsets[place] : batch.offsets[place + 1]]
            if batch.digest_size:
                self._missing[document] = _HASHES
            elif len(text) > _LARGEST_DOCUMENT:
                self._missing[document] = _TOO_FAR
            elif self._use(document, bytes(text)):
                del self._missing[document]
                return
            else:
                self._missing[document] = _UNALIGNED


def _shards(corpus: Corpus, documents: list[DocumentRef]) -> Iterator[tuple[Shard, list[DocumentRef]]]:
    """Only the parts that hold these rows or, where a part does not know its rows, the file from its start."""
    parts = list(shards_of(corpus))
    if any(part.first_row is None for part in parts):
        parts = [replace(parts[0], size=corpus.sources[0].size, part=None, first_row=0)]
    starts = [part.first_row or 0 for part in parts]
    for number, part in enumerate(parts, 1):
        if held := [each for each in documents if bisect_left(starts, (each.row or 0) + 1) == number]:
            yield part, held


def _places(document: DocumentRef, batch: Batch) -> Iterator[int]:
    count = len(batch.offsets) - 1
    # The rows of a table come in order.
    start = bisect_left(range(count), document.row or 0, key=lambda at: batch.origin(at).row or 0) if batch.table else 0
    for place in range(start, count):
        origin = batch.origin(place)
        if (origin.row, origin.field, encodable(origin.source.name)) == (document.row, document.field, document.source):
            yield place
        elif batch.table:
            return
