"""A corpus that arrives as an iterable of documents. It is read once, a shard at a time."""

from collections.abc import Iterable, Iterator

from blake3 import blake3

from bundlekit._corpus.document import Document
from bundlekit._corpus.model import Batch, Origin, Shard, Source, Table
from bundlekit._findings.errors import UsageError

_SHARD_SIZE = 4 << 20
_ROW_COST = 128


class DocumentStream:
    """`hasher` has seen the id and text of every document taken so far."""

    def __init__(self, documents: Iterable[object], source: Source) -> None:
        self._documents, self._source = documents, source
        self.hasher = blake3()

    def shards(self) -> Iterator[Shard]:
        group: list[tuple[str, bytes]] = []
        first = size = 0
        for row, document in enumerate(self._documents):
            identity, text = _checked(document, row)
            name = identity.encode()
            self.hasher.update(b"%d %d %b" % (len(name), len(text), name)).update(text)
            group.append((identity, text))
            size += len(text)
            if size + len(group) * _ROW_COST >= _SHARD_SIZE:
                yield Shard((self._source,), size, range(first, row + 1), first, tuple(group))
                group, first, size = [], row + 1, 0
        if group:
            yield Shard((self._source,), size, range(first, first + len(group)), first, tuple(group))


def document_batch(shard: Shard, table: Table) -> Batch:
    ids, texts = zip(*shard.documents, strict=True)
    table.rows, table.names = len(ids), {"id", "text"}

    def origin(row: int) -> Origin:
        return Origin(table.source, (shard.first_row or 0) + row, "text", ids[row])

    return Batch.of(texts, origin, table, "text")


def _checked(document: object, row: int) -> tuple[str, bytes]:
    if not isinstance(document, Document):
        raise UsageError(f"Item {row} of the corpus is a {type(document).__name__}. Give bundlekit.Document(id, text).")
    text = document.text
    if not isinstance(text, str | bytes):
        raise UsageError(f"The text of document {row} ({document.id!r}) is a {type(text).__name__}, not a string.")
    identity = str(document.id).encode(errors="backslashreplace").decode()
    return identity, text if isinstance(text, bytes) else text.encode(errors="replace")
