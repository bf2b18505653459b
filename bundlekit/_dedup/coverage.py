"""How much of the corpus was really scanned. Whatever was not is a finding, so that it cannot pass."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping

from bundlekit._core.codes.corpus import CORPUS_EMPTY, CORPUS_NO_TEXT, CORPUS_TOO_SHALLOW, CORPUS_UNREADABLE
from bundlekit._core.errors import UsageError
from bundlekit._core.findings import Finding, encodable
from bundlekit._core.overlap import CorpusSummary
from bundlekit._core.units import counted
from bundlekit._corpus.fields import within
from bundlekit._corpus.formats import is_other_table_name
from bundlekit._corpus.model import Ledger, Reading, Source, Table
from bundlekit._corpus.shards import Corpus

_NAMES_LISTED = 20
_TABLES_SHARE = 0.8


def require_fields(ledgers: Mapping[str, Ledger], reading: Reading) -> None:
    """A field that was asked for and is in no shard is a mistake, unless an unread shard may have it."""
    names = {name for ledger in ledgers.values() for table in ledger.tables for name in table.names}
    if not names and any(ledger.unread or ledger.tables for ledger in ledgers.values()):
        return
    for option, field in (("--text-field", reading.text_field), ("--id-field", reading.id_field)):
        if field is not None and not any(within(name, field) for name in names):
            known = f"Its fields are: {_listed(names)}." if names else "It has no Parquet or JSONL shards."
            raise UsageError(f"{option}: the corpus has no field named {field!r}. {known}")


def coverage(
    corpora: list[Corpus], ledgers: Mapping[str, Ledger], depth: str = "full"
) -> tuple[CorpusSummary, list[Finding]]:
    findings = [gap for corpus in corpora for gap in _gaps(corpus, ledgers[corpus.path], len(corpora) > 1)]
    findings = [gap for gap in findings if depth != "exact" or gap.code != CORPUS_TOO_SHALLOW.code]
    tables = [table for ledger in ledgers.values() for table in ledger.tables]
    sizes: Counter[str] = Counter()
    for table in tables:
        sizes.update({name: table.sizes[name] for name in sorted(table.text_fields)})
    summary = CorpusSummary(
        documents=sum(ledger.files for ledger in ledgers.values()) + sum(t.rows - t.bad_rows for t in tables),
        bytes=sum(ledger.text_size for ledger in ledgers.values()) + sizes.total(),
        unread=list(dict.fromkeys(gap.path for gap in findings if gap.code == CORPUS_UNREADABLE.code)),
        fields=[encodable(name) for name, _ in sizes.most_common()],
    )
    return summary, findings


def _gaps(corpus: Corpus, ledger: Ledger, is_one_of_many: bool) -> Iterator[Finding]:
    def shown(source: Source) -> str:
        return source.path if is_one_of_many else source.name

    rows_read = {table.source: table.rows for table in ledger.tables}
    unread = {gap.source: gap for gap in reversed([*corpus.unread, *ledger.unread])}
    for source, gap in sorted(unread.items(), key=lambda item: item[0].name):
        scanned = f" Only {counted(rows, 'row')} of it could be scanned." if (rows := rows_read.get(source)) else ""
        yield CORPUS_UNREADABLE.at(shown(source), gap.reason + scanned, gap.remedy)
    for table in ledger.tables:
        if table.bad_rows:
            yield CORPUS_UNREADABLE.at(shown(table.source), _bad_rows(table))
        elif table.source in unread:
            continue
        elif not table.rows:
            yield CORPUS_EMPTY.at(shown(table.source), "The shard has no rows.")
        elif table.hash_fields and not table.text_fields:
            yield CORPUS_TOO_SHALLOW.at(shown(table.source), "It holds only hashes, so near copies were not checked.")
        elif not table.text_fields:
            known = f" Its fields are: {_listed(table.names)}." if table.names else ""
            yield CORPUS_NO_TEXT.at(shown(table.source), f"No field that was scanned holds text.{known}")
    for source in _unparsed_tables(corpus, rows_read.keys() | unread.keys()):
        message = "It was scanned as one plain text, so a cut row, or rows that hold no text, would not be noticed."
        yield CORPUS_UNREADABLE.at(shown(source), message, "Convert it to JSONL or Parquet, and scan that.")
    if not (unread or ledger.tables or ledger.text_size):
        name = corpus.path if is_one_of_many or corpus.is_folder else os.path.basename(corpus.path)
        if any(source.size for source in corpus.sources):
            yield CORPUS_NO_TEXT.at(
                name, "The corpus holds only binary files or hashes.", "Give the corpus that has the text."
            )
        else:
            yield CORPUS_EMPTY.at(name, "The corpus holds no documents.")


def _unparsed_tables(corpus: Corpus, accounted: set[Source]) -> list[Source]:
    """CSV and JSON files are mere files in a source tree. Where they are nearly all of the corpus, they are shards."""
    tables = [source for source in corpus.sources if is_other_table_name(source.name) and source not in accounted]
    share = sum(source.size for source in tables) / max(1, sum(source.size for source in corpus.sources))
    return tables if share > _TABLES_SHARE else []


def _bad_rows(table: Table) -> str:
    rows = ", ".join(f"row {row}" for row in table.first_bad_rows)
    more = f" and {extra:,} more" if (extra := table.bad_rows - len(table.first_bad_rows)) else ""
    if table.bad_rows == table.rows > 1:
        cause = " The file may be indented JSON, or in another format: JSONL has one value on each line."
    else:
        cause = " The file may have been cut short." if table.first_bad_rows[-1] == table.rows - 1 else ""
    return f"Not valid JSON, so not scanned: {rows}{more} (counting from 0).{cause}"


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(names)[:_NAMES_LISTED]) + (", …" if len(names) > _NAMES_LISTED else "")
