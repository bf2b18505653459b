"""Rows in text. A JSON or CSV file may be a shard or a mere file, and where that is in doubt it is read as both."""

from collections.abc import Iterator

from bundlekit._corpus import fields, formats, setting
from bundlekit._corpus.hashes import hash_list_batches, with_digests
from bundlekit._corpus.model import INSIDE, Batch, Ledger, Reading, Source, Table, Unreadable
from bundlekit._corpus.plain import SLICE_SIZE, PlainFiles
from bundlekit._corpus.rows.delimited import csv_batches
from bundlekit._corpus.rows.json_values import as_lines
from bundlekit._corpus.rows.jsonl import jsonl_batches
from bundlekit._corpus.streams import peek
from bundlekit._util.limits import MIB

_SHARD_SIZE = MIB


def is_mere_file(source: Source, syntax: formats.Syntax, head: bytes) -> bool:
    """Whether it is certain, before reading it, that the file is no shard."""
    if formats.is_jsonl_name(source.name) or source.path == source.corpus or source.size >= _SHARD_SIZE:
        return False
    if setting.is_metadata(source.name):
        return not (syntax == "hashes" and setting.is_checksums(source.name) and source.setting == "data")
    is_sample = INSIDE in source.name and syntax == "JSON" and head.lstrip().startswith(b"{")
    return is_sample or (source.setting == "tree" and len(head) < _SHARD_SIZE)


def row_batches(
    source: Source, syntax: formats.Syntax, chunks: Iterator[bytes], reading: Reading, ledger: Ledger, plain: PlainFiles
) -> Iterator[Batch]:
    table = Table(source, syntax="JSON" if syntax == "JSONL" else syntax)
    ledger.tables.append(table)
    if formats.is_jsonl_name(source.name):
        yield from _parsed(syntax, chunks, table, reading)
        return
    head, chunks = peek(chunks, 1 if syntax == "JSONL" and source.setting == "data" else SLICE_SIZE)
    chunks = (chunk[start : start + MIB] for chunk in chunks for start in range(0, len(chunk), MIB))
    fault = None
    try:
        formats.refuse_web_page(head)
        yield from _parsed(syntax, chunks, table, reading)
    except Unreadable as error:
        fault = error
    if len(head) < _SHARD_SIZE and not _is_surely_a_shard(table):
        # Damage to the compression around it is no less damage for that.
        for _ in chunks:
            pass
        ledger.tables.pop()
        yield from plain.read(source, iter([head]), is_text=syntax != "hashes", is_metadata=not table.text_fields)
        return
    is_doubtful = source.setting != "data" or not any(map(fields.is_text_name, table.text_fields))
    if is_doubtful and len(head) < SLICE_SIZE and not reading.text_field and syntax != "JSONL":
        yield from plain.add(source, head)
    if fault:
        raise fault


def _parsed(syntax: formats.Syntax, chunks: Iterator[bytes], table: Table, reading: Reading) -> Iterator[Batch]:
    if syntax == "hashes":
        return hash_list_batches(chunks, table, reading)
    if syntax == "CSV":
        return with_digests(csv_batches(chunks, table, reading), table)
    return with_digests(jsonl_batches(as_lines(chunks) if syntax == "JSON" else chunks, table, reading), table)


def _is_surely_a_shard(table: Table) -> bool:
    source = table.source
    if source.setting == "data" and INSIDE not in source.name:
        return True
    if setting.is_named_like_a_shard(source.name) or any(map(fields.is_text_name, table.text_fields)):
        return True
    return bool(table.hash_fields) and table.rows > 1 and not source.name.rpartition("/")[2].startswith(".")
