"""Tables and lists that hold the hashes of texts, and not the texts."""

import re
from binascii import unhexlify
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
from msgspec.structs import replace

from bundlekit._corpus import fields
from bundlekit._corpus.label_values import as_field
from bundlekit._corpus.labels import Labels, cells_of
from bundlekit._corpus.model import Batch, Origin, Reading, Table, joined
from bundlekit._corpus.streams import whole_lines
from bundlekit._fingerprint.arrays import Indexes

_SIZES = (20, 32)
_VALUES = {size: re.compile(rb"^ *(?:[\w:-]+:)?([0-9a-fA-F]{%d})\s*?$" % (2 * size), re.MULTILINE) for size in _SIZES}
# A hash of one of these is no hash of a text, so finding no match in it would prove nothing.
_OF_OTHER_THINGS = re.compile(
    r"commit|revision|snapshot|directory|tree|ur[il]|repo|parent|uuid|(^|\.)(doc_|instance_)?id$", re.IGNORECASE
)
_LINE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*\\?(?:(?:[\w:-]+:|\d{6} blob )?(?P<first>[0-9a-fA-F]{32,})(?:[\s,;]+\*?(?P<after>.*))?"
    rb"|[\w-]+ \((?P<before>.*)\) = (?P<last>[0-9a-fA-F]{32,}))"
)
_HEX_LENGTHS = (32, 40, 56, 64, 96, 128)


def with_digests(batches: Iterator[Batch], table: Table) -> Iterator[Batch]:
    """The same batches and, for as long as none of them has shown text, the digests in them."""
    held: dict[str, Batch] = {}
    for batch in batches:
        # When a field comes round again, every field of the rows before has had its turn.
        if batch.field in held:
            yield from (digests for each in held.values() for digests in _digests(each, table))
            held.clear()
        yield batch
        if table.text_fields:
            held.clear()
        elif batch.table:
            held[batch.field] = batch
    yield from (digests for each in held.values() for digests in _digests(each, table))


def hash_list_batches(chunks: Iterator[bytes], table: Table, reading: Reading) -> Iterator[Batch]:
    """Lines of a digest and perhaps a name, as from `sha256sum` or `git ls-tree`."""
    table.names.update(("hash", "path"))
    length = 0
    for lines in whole_lines(chunks, reading.limits):
        first_row, digests, names = table.rows, [], []
        for line in lines.splitlines():
            found = _LINE.fullmatch(line.rstrip())
            if not found and (not line.strip() or line.startswith(b"#") or not table.rows):
                continue
            digest = (found["first"] or found["last"]) if found else b""
            name = found and (found["after"] or found["before"])
            # Only the last line can lack its end, and a cut digest can be as long as another kind.
            if len(digest) not in _HEX_LENGTHS or (len(digest) < length and not lines.endswith(b"\n")):
                table.note_bad_row(table.rows)
            digests.append(digest)
            names.append(name or b"")
            table.rows, length = table.rows + 1, len(digest)
        labels = Labels(table, first_row, table.names, reading, partial(cells_of, {"hash": digests, "path": names}))
        yield from _digests(labels.batch("hash", *joined(digests)), table)


def _digests(batch: Batch, table: Table) -> Iterator[Batch]:
    if _OF_OTHER_THINGS.search(batch.field) and len(table.names) > 1 and not fields.is_hash_name(batch.field):
        return
    data = np.frombuffer(batch.data, np.uint8)[batch.offsets[0] : batch.offsets[-1]]
    starts, lengths = batch.offsets[:-1] - batch.offsets[0], np.diff(batch.offsets)
    if not len(data):
        return
    if (size := int(lengths.max())) in _SIZES and fields.is_hash_name(batch.field) and data.max() > 0x7F:
        if len(rows := np.flatnonzero(lengths == size)) * size == len(data):
            yield _batch(data.tobytes(), size, batch, table, lambda: rows)
        return
    lines = np.insert(data, starts, ord("\n")).tobytes()
    for size, pattern in _VALUES.items():
        if found := pattern.findall(lines):
            documents = cache(partial(_documents, pattern, lines, starts))
            yield _batch(unhexlify(b"".join(found)), size, batch, table, documents)


def _documents(pattern: re.Pattern[bytes], lines: bytes, starts: Indexes) -> Indexes:
    places = [found.start() for found in pattern.finditer(lines)]
    return np.searchsorted(starts + np.arange(len(starts)), places, "right") - 1


def _batch(digests: bytes, size: int, source: Batch, table: Table, documents: Callable[[], Indexes]) -> Batch:
    def origin(digest: int) -> Origin:
        # With no field, a row that has two hashes of one text is one place.
        return replace(source.origin(int(documents()[digest])), field=None)

    table.hash_fields.add(as_field(source.field))
    return Batch(memoryview(digests), np.arange(0, len(digests) + 1, size), origin, table, source.field, size)
