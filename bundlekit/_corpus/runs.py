"""Tables whose rows are pieces of a text: a message each, or a line each. Such rows are also read joined."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from bundlekit._corpus import fields
from bundlekit._corpus.model import Batch, Origin, Table
from bundlekit._util.limits import MIB

RUN_SIZE = 4 * MIB
"""Runs need no overlap: of a copy that is cut in two, one side has half."""

_SPEAKERS = frozenset(
    spelling(outer + name)
    for outer in ("", "message.", "payload.")
    for name in ("role", "speaker", "sender", "author.role")
    for spelling in (str.lower, str.title, str.upper)
)
_TURN_FIELDS = ({"from", "value"}, {"step_id", "source"})
_MEAN_LINE = 120


class Runs:
    def __init__(self) -> None:
        self._table: Table | None = None
        self._runs: dict[str, tuple[Origin, list[bytes]]] = {}
        self._rows: Counter[str] = Counter()
        self._size = 0

    def add(self, batch: Batch) -> Iterator[Batch]:
        """Yields the runs that this batch ends."""
        if not batch.table or batch.digest_size or not _holds_pieces(batch, batch.table):
            return
        if batch.table is not self._table or self._size >= RUN_SIZE:
            yield from self.flush()
        if batch.field not in self._runs:
            first = batch.origin(0)
            self._runs[batch.field] = Origin(first.source, first.row, first.field), []
        data = np.frombuffer(batch.data, np.uint8)[batch.offsets[0] : batch.offsets[-1]]
        self._runs[batch.field][1].append(np.insert(data, batch.offsets[1:] - batch.offsets[0], ord("\n")).tobytes())
        self._table, self._size = batch.table, self._size + len(data) + len(batch.offsets)
        self._rows[batch.field] += len(batch.offsets) - 1

    def flush(self) -> Iterator[Batch]:
        if not self._runs:
            return
        runs = [run for field, run in self._runs.items() if self._rows[field] > 1]
        self._runs, self._rows, self._size = {}, Counter(), 0
        if runs:
            yield Batch.of([b"".join(pieces) for _, pieces in runs], lambda run: runs[run][0])


def _holds_pieces(batch: Batch, table: Table) -> bool:
    start, end, rows = int(batch.offsets[0]), int(batch.offsets[-1]), len(batch.offsets) - 1
    if start == end:
        return False
    if not _SPEAKERS.isdisjoint(table.names) or any(names <= table.names for names in _TURN_FIELDS):
        return not fields.is_label(batch.field, table.names)
    # A row that has an id or anything else beside its text is a document of its own.
    if len(table.names) > 1 or end - start > _MEAN_LINE * rows or not fields.is_text_name(batch.field):
        return False
    line_ends = np.flatnonzero(np.frombuffer(batch.data, np.uint8)[start:end] == ord("\n")) + start + 1
    return bool(np.isin(line_ends, batch.offsets).all())
