"""Which fields of a table are scanned, and which count as its text.

Every string field is scanned unless one was asked for, so a wrong guess here never hides a copy.
"""

import re
from collections.abc import Collection

import numpy as np

from bundlekit._corpus import tokens
from bundlekit._corpus.label_values import as_field
from bundlekit._corpus.labels import is_label_name
from bundlekit._corpus.model import Batch, Reading, Table
from bundlekit._fingerprint.scheme import SURE_RUN
from bundlekit._fingerprint.text import HEAD_SIZE, is_binary

WHOLE_ROW = "(row)"
_MAX_NAMES = 1000

_TEXT = re.compile(
    r"(.*[._])?((?<!language_)(?<!country_)(?<!status_)code|text|contents?|body|prompt|completion|patch"
    r"|problem_statement)|conversations\.value",
    re.IGNORECASE,
)
_LABEL = re.compile(
    r"(.*[._])?(ids?|uuid|paths?|ur[il]s?|(hex)?sha\d*|hash(es)?|digest|(file)?name|licen[cs]es?|role|from|type"
    r"|lang(uage)?|encoding|ext(ension)?|date(time)?s?|at)",
    re.IGNORECASE,
)
_HASH = re.compile(
    r"(.*[._])?((hex)?sha-?\d*(sum)?|hash(es)?|digest|checksum|blake3|oid|(blob|content)_id|blob)", re.IGNORECASE
)
# Beside a hash, these speak of the text and are not it.
_REMARK = re.compile(r"(.*[._])?(description|title|summary|comment|notes?|message|tags|topics|authors?)", re.IGNORECASE)
_ASIDE = re.compile(
    r"(.*[._])?(desc(ription)?|title|summary|abstract|about|readme|licen[cs]e|notes?|tags|topics|authors?|bio"
    r"|commit_(message|msg))(_\w+)?",
    re.IGNORECASE,
)
_PLAINLY_TEXT = re.compile(r"(.*\.)?(text|contents?|code)", re.IGNORECASE)
_DIGITS = re.compile(rb"[\s.,+-]*+\d[\d\s.,+*/=-]*+")
_POINTER = re.compile(
    rb"(?:\s*+(?:\w++://\S++|(?:[\w-]++:)*+[0-9a-fA-F]{32,}+|[\w.-]*+(?:/[\w.-]++)++))++\s*+|version https://git-lfs.*",
    re.DOTALL,
)
_TEXT_IN_JSON = re.compile(rb'"(?:text|contents?|code|caption|value)"\s*+:\s*+"[^"]|(?:[^\s":]++ ){6}')
_SPECIAL_TOKENS = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s++|<\|[^\s|<>]{1,60}\|>|<\xef\xbd\x9c[^\s<>]{1,60}>|\[(?:PAD|CLS|SEP|UNK|MASK|/?INST)\]"
    rb"|<(?:/?s|pad|unk|mask|[be]os|eo[dt]|(?:start|end)_of_\w++|extra_id_\d++)>)*+"
)
_SAMPLES = 16


def within(name: str, outer: str) -> bool:
    """Whether the dotted `name` is the field `outer` or lies inside it."""
    return name == outer or name.startswith(outer + ".")


def is_scanned(name: str, reading: Reading) -> bool:
    return reading.text_field is None or within(name, reading.text_field)


def is_text_name(name: str) -> bool:
    return bool(_TEXT.fullmatch(name))


def is_hash_name(name: str) -> bool:
    return bool(_HASH.fullmatch(name)) and not re.search("commit|ur[il]", name, re.IGNORECASE)


def is_well_known(name: str) -> bool:
    return is_label_name(name) or (name.isidentifier() and (is_text_name(name) or is_hash_name(name)))


def is_label_member(name: str, head: bytes) -> bool:
    """Whether a member of a WebDataset shard only labels its sample."""
    return name.endswith(".cls") or (name.endswith(".json") and not _TEXT_IN_JSON.search(head[:HEAD_SIZE]))


def record_scan(batch: Batch, most_words: int, reading: Reading) -> None:
    """Note in the batch's table how much was scanned, and whether it was text."""
    if not (table := batch.table) or batch.digest_size:
        return
    name = as_field(batch.field)
    if not reading.text_field and name not in table.text_fields and tokens.note_in_strings(table, batch.field, batch):
        return
    # Objects whose keys are data, such as file names, have no end of fields.
    name = name if name in table.sizes or len(table.sizes) < _MAX_NAMES else "(others)"
    start, end = int(batch.offsets[0]), int(batch.offsets[-1])
    table.sizes[name] = table.sizes.get(name, 0) + end - start
    if name in table.text_fields:
        return
    is_likely = reading.text_field or is_text_name(name) or (most_words >= SURE_RUN and not is_label(name, table.names))
    # A `code` of digits is a status or a postcode, far more often than a program.
    may_be_digits = bool(reading.text_field or (is_text_name(name) and not name.lower().endswith("code")))
    if is_likely and _holds_text(batch, has_words=most_words > 0, may_be_digits=may_be_digits):
        table.text_fields.add(name)


def unread_tokens(table: Table) -> set[str]:
    """The fields of token ids, unless the table has their text too: enough of it, and no mere remark on it."""
    sizes = {name: size for name, size in table.sizes.items() if not (_LABEL.fullmatch(name) or _ASIDE.fullmatch(name))}
    # Some tokenizers spend a token on each byte. Usual ones take three or four bytes for one.
    is_plain = any(_PLAINLY_TEXT.fullmatch(name) for name in table.text_fields)
    enough = sum(sizes.values()) * (1.25 if is_plain else 0.5)
    return {name for name, count in table.tokens.items() if count > enough}


def is_label(name: str, names: set[str]) -> bool:
    return bool(_LABEL.fullmatch(name) or (_REMARK.fullmatch(name) and any(map(is_hash_name, names))))


def is_blank(text: bytes | memoryview) -> bool:
    """Whether it is only white space and a tokenizer's special tokens, such as <|endoftext|>."""
    return bool(_SPECIAL_TOKENS.fullmatch(text))


def _holds_text(batch: Batch, *, has_words: bool, may_be_digits: bool) -> bool:
    """Whether any of the longest values is more than an address, a path, a hash, special tokens or binary data."""
    starts, lengths = batch.offsets, np.diff(batch.offsets)
    longest = [document for document in lengths.argsort(kind="stable")[-_SAMPLES:] if lengths[document]]
    values = (batch.data[starts[each] : starts[each + 1]] for each in longest)
    heads = (bytes(value[:HEAD_SIZE]) for value in values if not is_blank(value))
    # The head of a long list of pointers ends within one.
    whole = (head.rpartition(b"\n")[0] or head if len(head) == HEAD_SIZE else head for head in heads)
    return any(
        may_be_digits if _DIGITS.fullmatch(head) else has_words and not (is_binary(head) or _POINTER.fullmatch(head))
        for head in whole
    )


def record_names(known: set[str], names: Collection[str], reading: Reading) -> None:
    asked = [field for field in (reading.text_field, reading.id_field, reading.repo_field, reading.path_field) if field]
    known.update(names if len(known) < _MAX_NAMES else (field for field in asked if field in names))
