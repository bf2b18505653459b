"""Read the text in a file for searching, unpacking it if it is an archive or a Parquet table."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from bundlekit._bundle.searching import (
    MAX_DEPTH,
    MAX_UNPACKED,
    BudgetExceeded,
    UnpackBudget,
    packed_as,
    packed_members,
    windows,
)
from bundlekit._findings.delivery_codes import LIMIT_EXCEEDED
from bundlekit._findings.errors import Refusal
from bundlekit._fingerprint.scheme import from_utf16, is_binary, is_utf16
from bundlekit._integrity.archive import CHUNK, plain_chunks
from bundlekit._integrity.listing import Entry
from bundlekit._integrity.snapshot import Snapshot
from bundlekit._util.limits import GIB, MIB, Limits

_MEMBER_COST = 4 << 10
_HEAD = 512
_DAMAGED = "it is damaged or encrypted"
_PARQUET = b"PAR1\x15"


class FileText(NamedTuple):
    """`member` is its name within the file, or "". Use up `chunks` before taking the next document."""

    member: str
    chunks: Iterable[bytes]
    has_lines: bool = True


class Unpacker:
    """Opens all that one check searches, out of one allowance."""

    def __init__(self, snapshot: Snapshot, limits: Limits) -> None:
        self._snapshot, self._limits, self._allowance = snapshot, limits, UnpackBudget(MAX_UNPACKED)
        self.unscanned: dict[str, str] = {}
        """Why, for each path that was not read to its end."""

    def documents(self, entry: Entry) -> Iterator[FileText]:
        if entry.size <= CHUNK:
            content = self._snapshot.read(entry.path)
            if not (packed_as(content) or content.startswith(_PARQUET) or is_utf16(content)):
                yield FileText("", (content,))
                return
        with self._snapshot.open(entry.path) as file:
            yield from self._opened(entry.path, "", file, 0)

    def documents_in(self, path: str, member: str, data: bytes) -> Iterator[FileText]:
        """Those of `data`, which the file at `path` spells out."""
        return self._opened(path, member, io.BytesIO(data), 0)

    def unpacked(self, path: str, blobs: Iterable[bytes]) -> Iterator[bytes]:
        """The text of `blobs`, which the file at `path` holds in base64, in windows."""
        for blob in blobs:
            for document in self.documents_in(path, "", blob):
                yield from (window.data for window in windows(document.chunks, 4 * MIB, MIB))

    def _opened(self, path: str, member: str, file: IO[bytes], depth: int) -> Iterator[FileText]:
        head = file.read(_HEAD)
        file.seek(0)
        if head.startswith(_PARQUET):
            yield FileText(member, self._guarded(path, self._table_text(file)), has_lines=False)
        elif not (packed := packed_as(head)):
            chunks = from_utf16(plain_chunks(file)) if is_utf16(head) else plain_chunks(file)
            yield FileText(member, chunks, has_lines=not is_binary(head))
        elif depth >= MAX_DEPTH:
            self.unscanned[path] = f"archives are nested more than {MAX_DEPTH} deep"
        elif packed["closed"]:
            self.unscanned[path] = "bundlekit does not read 7-Zip, RAR or LZ4"
        else:
            yield from self._members(path, member, file, depth, packed)

    def _members(
        self, path: str, outer: str, file: IO[bytes], depth: int, packed: re.Match[bytes]
    ) -> Iterator[FileText]:
        from tempfile import SpooledTemporaryFile

        members = packed_members(file, packed, self._limits)
        for name, chunks in self._guarded(path, self._counted(members)):
            with SpooledTemporaryFile(16 * MIB) as copy:
                for chunk in self._guarded(path, self._allowance.charged(chunks)):
                    copy.write(chunk)
                copy.seek(0)
                yield from self._opened(path, "/".join(filter(None, (outer, name))), copy, depth + 1)

    def _guarded(self, path: str, items: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from items
        except BudgetExceeded:
            self.unscanned[path] = f"the task's archives unpack to more than {MAX_UNPACKED // GIB} GiB"
        except Refusal as refusal:
            is_limit = refusal.finding.code == LIMIT_EXCEEDED.code
            self.unscanned[path] = "it is past a limit on what is unpacked at once" if is_limit else _DAMAGED
        except Exception:  # Each decoder has errors of its own, and their text can quote the data.
            self.unscanned[path] = _DAMAGED

    def _counted(self, members: Iterable[Any]) -> Iterator[Any]:
        for member in members:
            self._allowance.charge(_MEMBER_COST)
            yield member

    def _table_text(self, file: IO[bytes]) -> Iterator[bytes]:
        """Each distinct string of a batch once: a trace repeats its whole conversation in every row."""
        import pyarrow as pa

        from bundlekit._task.parquet import BATCH_ROWS, bounded_parquet, record_batches

        table = bounded_parquet(file, self._limits, "")
        yield b"\n".join((table.metadata.metadata or {}).values()) + b"\n"
        for batch in record_batches(table, 4 * BATCH_ROWS):
            # Repeats are cheap to drop, so they count for less.
            self._allowance.charge(batch.nbytes // 16)
            for strings in (leaf for column in batch.columns for leaf in _string_leaves(column)):
                text = b"\n".join([*strings.cast(pa.large_binary()).unique().drop_null().to_pylist(), b""])
                self._allowance.charge(len(text))
                yield text


def _string_leaves(column: Any) -> Iterator[Any]:
    import pyarrow as pa

    if pa.types.is_struct(column.type):
        for child in column.flatten():
            yield from _string_leaves(child)
    elif pa.types.is_dictionary(column.type):
        yield from _string_leaves(column.dictionary)
    elif isinstance(column, pa.ExtensionArray):
        yield from _string_leaves(column.storage)
    elif pa.types.is_nested(column.type):
        yield from _string_leaves(column.values)
    elif re.search("string|binary", str(column.type)):
        yield column
