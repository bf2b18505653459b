"""Arrow IPC files and streams, as Feather and `save_to_disk` write them."""

import os
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from bundlekit._corpus.columnar.arrow import arrow_batches, explaining_damage, leaf_types
from bundlekit._corpus.formats import ARROW_MAGIC
from bundlekit._corpus.model import Batch, Reading, Table, Unreadable
from bundlekit._util.limits import MIB

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def ipc_batches(file: IO[bytes], table: Table, reading: Reading) -> Iterator[Batch]:
    with explaining_damage("Arrow"):
        for records in _record_batches(file):
            # The file's offsets are used as they are, and nothing else has checked them.
            records.validate(full=True)
            table.names.update(name for field in records.schema for name, _ in leaf_types(field.name, field.type))
            step = max(1, MIB * len(records) // max(1, records.get_total_buffer_size()))
            for start in range(0, len(records), step):
                rows = records.slice(start, step)
                yield from arrow_batches(rows, table.rows, table, reading)
                table.rows += len(rows)


def _record_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    size, options = file.seek(0, os.SEEK_END), pa.ipc.IpcReadOptions(use_threads=False)
    file.seek(0)
    is_file = file.read(len(ARROW_MAGIC)) == ARROW_MAGIC
    file.seek(0)
    if is_file:
        reader = pa.ipc.open_file(file, options=options)
        yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    while file.tell() < size:
        yield from pa.ipc.open_stream(file, options=options)
    # pyarrow takes a stream that is cut between two batches for a whole one.
    file.seek(-len(_END_OF_STREAM), os.SEEK_END)
    if file.read() != _END_OF_STREAM:
        raise Unreadable("The Arrow stream has no end marker, as after an interrupted download.")
