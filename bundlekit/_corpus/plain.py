"""Files that are one document each, gathered into batches."""

from collections.abc import Iterator

from bundlekit._corpus.fields import is_blank
from bundlekit._corpus.model import Batch, Ledger, Origin, Source
from bundlekit._corpus.streams import gather
from bundlekit._util.limits import MIB

SLICE_SIZE = 16 * MIB
SLICE_OVERLAP = MIB


class PlainFiles:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._size = ledger, 0
        self._texts: list[tuple[Source, bytes]] = []

    def read(self, source: Source, chunks: Iterator[bytes], *, is_text: bool, is_metadata: bool) -> Iterator[Batch]:
        """A huge file is scanned in slices that overlap."""
        overlap = b""
        while text := gather(chunks, SLICE_SIZE):
            size = len(text) * (is_text and not is_blank(text))
            self._ledger.text_size += size
            self._ledger.metadata_size += size * is_metadata
            yield from self.add(source, overlap + text)
            overlap = text[-SLICE_OVERLAP:]
        self._ledger.files += 1

    def take(self, source: Source, text: bytes, *, is_metadata: bool) -> bool:
        """`read`, for a whole small text. Returns whether it is time to `flush`."""
        ledger, size = self._ledger, 0 if is_blank(text) else len(text)
        ledger.text_size += size
        ledger.metadata_size += size * is_metadata
        ledger.files += 1
        self._texts.append((source, text))
        self._size += len(text)
        return self._size >= MIB

    def add(self, source: Source, text: bytes) -> Iterator[Batch]:
        self._texts.append((source, text))
        self._size += len(text)
        return self.flush() if self._size >= MIB else iter(())

    def flush(self) -> Iterator[Batch]:
        if self._texts:
            sources, texts = zip(*self._texts, strict=True)
            self._texts, self._size = [], 0
            yield Batch.of(texts, lambda document: Origin(sources[document]))
