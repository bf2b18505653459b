"""Summarise how much of the corpus was scanned. Each gap becomes a finding, so that it cannot pass."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from bundlekit._corpus import fields
from bundlekit._corpus.fields import is_well_known, unread_tokens, within
from bundlekit._corpus.formats import describes_others
from bundlekit._corpus.labels import as_field
from bundlekit._corpus.model import CorpusFile, MissingResult, ReadLedger, ReadOptions, TableStats
from bundlekit._corpus.shards import Corpus
from bundlekit._findings.content_codes import CORPUS_EMPTY, CORPUS_NO_TEXT, CORPUS_TOO_SHALLOW, CORPUS_UNREADABLE
from bundlekit._findings.errors import UsageError
from bundlekit._findings.findings import Finding, encodable
from bundlekit._report.sections import CorpusSummary
from bundlekit._util.units import counted

_NAMES_LISTED = 20
_TOKENS_REMEDY = f"{fields.TOKENS_REMEDY} If a field has that text already, name it with --text-field."
_SPARK_PART = re.compile(r"(^|/)part-[^/]*\.(jsonl?|[ct]sv)$")
_ROW_FAULTS = {
    "JSON": "Not valid JSON, so not scanned",
    "CSV": "A quote or a backslash is unmatched, or the cells do not fit the header, so a copy could be missed in",
    "hashes": "No whole hash, so not compared",
}


def require_fields(ledgers: Mapping[str, ReadLedger], reading: ReadOptions) -> None:
    """A field that was asked for and is in no shard is a mistake, unless an unread shard may have it."""
    names = {name for ledger in ledgers.values() for table in ledger.tables for name in table.names}
    if not names and any(ledger.unread or ledger.tables for ledger in ledgers.values()):
        return
    asked = {"text": reading.text_field, "id": reading.id_field, "repo": reading.repo_field, "path": reading.path_field}
    for option, field in asked.items():
        if field is not None and not any(within(name, field) for name in names):
            known = f"Its fields are: {_listed(names)}." if names else "It has no tables, only plain files."
            raise UsageError(f"--{option}-field: the corpus has no field named {field!r}. {known}")


def coverage(
    corpora: list[Corpus],
    ledgers: Mapping[str, ReadLedger],
    depth: str = "full",
    absent: Mapping[CorpusFile, MissingResult] = {},
) -> tuple[CorpusSummary, list[Finding]]:
    """`absent` files lack the result of some shard."""
    is_many, partial = len(corpora) > 1, {source.corpus for source in absent}
    # A shell's `part-*` names an empty part beside the full ones.
    telling = [each for each in corpora if each.is_folder or not holds_only_empty_parts(ledgers[each.path])] or corpora
    findings = [gap for each in telling for gap in _gaps(each, ledgers[each.path], is_many, each.path in partial)]
    findings = [gap for gap in findings if depth != "exact" or gap.code != CORPUS_TOO_SHALLOW.code]
    tables = [table for ledger in ledgers.values() for table in ledger.tables]
    sizes: Counter[str] = Counter()
    for table in tables:
        sizes.update({name: table.sizes[name] for name in sorted(table.text_fields)})
    hashes = {name for table in tables if not table.text_fields for name in table.hash_fields}
    unread = [gap.path for gap in findings if gap.code == CORPUS_UNREADABLE.code]
    names = {source: encodable(source.path if is_many else source.name) for source in absent}
    summary = CorpusSummary(
        documents=sum(ledger.files for ledger in ledgers.values()) + sum(t.rows - t.bad_rows for t in tables),
        bytes=sum(ledger.text_size for ledger in ledgers.values()) + sizes.total(),
        unread=list(dict.fromkeys([*unread, *names.values()])),
        fields=[encodable(name) for name in [*dict(sizes.most_common()), *sorted(hashes - sizes.keys())]],
    )
    return summary, [*_absences(absent, names), *findings]


def holds_only_empty_parts(ledger: ReadLedger) -> bool:
    return bool(ledger.tables) and all(map(_is_empty_part, ledger.tables)) and not (ledger.unread or ledger.text_size)


def _is_empty_part(table: TableStats) -> bool:
    """A file of no bytes is also what a failed download leaves, so it needs the name that Spark gives it."""
    if table.rows or not (table.source.size or _SPARK_PART.search(table.source.name)):
        return False
    # Any one line, such as a server's complaint, reads as a CSV header.
    return table.syntax != "CSV" or all(name.isidentifier() or is_well_known(name) for name in table.names)


def _absences(absent: Mapping[CorpusFile, MissingResult], names: Mapping[CorpusFile, str]) -> Iterator[Finding]:
    """One finding for each cause, since a task of an array leaves nearly every file to the others."""
    files: defaultdict[MissingResult, list[str]] = defaultdict(list)
    for source, cause in absent.items():
        files[cause].append(names[source])
    for cause, (first, *others) in files.items():
        more = f" and {len(others):,} more" if others else ""
        yield CORPUS_UNREADABLE.at(first, f"{cause.reason} All or part of this file{more} is unread.", cause.remedy)


def _gaps(corpus: Corpus, ledger: ReadLedger, is_one_of_many: bool, is_partial: bool) -> Iterator[Finding]:
    """Yield the gaps of one corpus. If it `is_partial`, missing text is not reported: unread shards may have it."""

    def shown(source: CorpusFile) -> str:
        return source.path if is_one_of_many else source.name

    rows_read = {table.source: table.rows for table in ledger.tables}
    unread = {gap.source: gap for gap in reversed([*corpus.unread, *ledger.unread])}
    for source, gap in sorted(unread.items(), key=lambda item: item[0].name):
        scanned = f" Only {counted(rows, 'row')} of it could be scanned." if (rows := rows_read.get(source)) else ""
        yield (CORPUS_NO_TEXT if gap.lacks_text else CORPUS_UNREADABLE).at(
            shown(source), gap.reason + scanned, gap.remedy
        )
    with_text = {table.source.name for table in ledger.tables if table.text_fields}
    has_plain_text = ledger.text_size > ledger.metadata_size
    tables = [table for table in ledger.tables if not _is_empty_part(table)]
    for table in tables:
        if table.text_fields and (names := unread_tokens(table)):
            yield CORPUS_UNREADABLE.at(shown(table.source), _token_ids(names), _TOKENS_REMEDY)
        if table.bad_rows:
            yield CORPUS_UNREADABLE.at(shown(table.source), _bad_rows(table))
        elif table.text_fields or table.source in unread or is_partial:
            continue
        elif not describes_others(table.source.name, with_text, has_plain_text=has_plain_text):
            yield _without_text(table, shown(table.source))
    if not (unread or tables or has_plain_text or is_partial):
        name = corpus.path if is_one_of_many or corpus.is_folder else os.path.basename(corpus.path)
        if not ledger.tables and any(source.size for source in corpus.sources):
            message = "The corpus holds only binary files, addresses or notes about a data set."
            yield CORPUS_NO_TEXT.at(name, message, "Give the corpus that has the text.")
        else:
            yield CORPUS_EMPTY.at(name, "The corpus holds no documents.")


def _without_text(table: TableStats, path: str) -> Finding:
    if not table.rows:
        return CORPUS_EMPTY.at(path, "The shard has no rows, and may be what a failed download left.")
    if table.hash_fields:
        message = f"It holds only hashes ({_listed(table.hash_fields)}), so near copies and parts were not checked."
        return CORPUS_TOO_SHALLOW.at(path, message, "Scan the text itself, or accept this with --depth exact.")
    if table.tokens:
        return CORPUS_NO_TEXT.at(path, _token_ids(set(table.tokens)), _TOKENS_REMEDY)
    known = f" Its fields are: {_listed(table.names)}." if table.names else ""
    return CORPUS_NO_TEXT.at(path, f"No field that was scanned holds text.{known}")


def _token_ids(names: set[str]) -> str:
    return f"It holds token ids ({_listed(names)}) without their text. The tokens were not read."


def _bad_rows(table: TableStats) -> str:
    rows = ", ".join(f"row {row}" for row in table.first_bad_rows)
    more = f" and {extra:,} more" if (extra := table.bad_rows - len(table.first_bad_rows)) else ""
    if table.bad_rows == table.rows > 1:
        cause = " The file may be in another format than its name says."
    else:
        cause = " The file may have been cut short." if table.first_bad_rows[-1] == table.rows - 1 else ""
    return f"{_ROW_FAULTS[table.syntax]}: {rows}{more} (counting from 0).{cause}"


def _listed(names: set[str]) -> str:
    names = set(map(as_field, names))
    return ", ".join(sorted(names)[:_NAMES_LISTED]) + (", …" if len(names) > _NAMES_LISTED else "")
