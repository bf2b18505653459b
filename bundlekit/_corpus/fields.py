"""Which fields of a table are scanned, which count as its text, and which names a row.

Every string field is scanned unless one was asked for, so a wrong guess here never hides a copy.
"""

import re
from collections.abc import Collection

from bundlekit._corpus.model import Batch, Reading
from bundlekit._fingerprint.scheme import SURE_RUN
from bundlekit._fingerprint.text import HEAD_SIZE, is_binary

WHOLE_ROW = "(row)"
_MAX_NAMES = 1000

_TEXT = re.compile(r"(.*[._])?(text|contents?|code|body|prompt|completion|patch|problem_statement)", re.IGNORECASE)
_LABEL = re.compile(
    r"(.*[._])?(ids?|uuid|paths?|ur[il]s?|(hex)?sha\d*|hash(es)?|digest|(file)?name|licen[cs]es?|role|from|type)",
    re.IGNORECASE,
)
_IDS = ("id", "instance_id", "doc_id", "uuid", "path", "max_stars_repo_path", "file_path", "filename", "url", "hexsha")


def within(name: str, outer: str) -> bool:
    """Whether the dotted `name` is the field `outer` or lies inside it."""
    return name == outer or name.startswith(outer + ".")


def is_scanned(name: str, reading: Reading) -> bool:
    return reading.text_field is None or within(name, reading.text_field)


def id_field(names: Collection[str], reading: Reading) -> str | None:
    return reading.id_field or next((name for name in _IDS if name in names), None)


def id_in(value: object, keys: list[str]) -> str | None:
    """The id that `keys` lead to inside `value`."""
    if keys and isinstance(value, dict):
        return id_in(value[whole], []) if (whole := ".".join(keys)) in value else id_in(value.get(keys[0]), keys[1:])
    if value is None or keys:
        return None
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def record_scan(batch: Batch, most_words: int, reading: Reading) -> None:
    """Note in the batch's table how much was scanned, and whether it was text."""
    if not (table := batch.table) or batch.digest_size:
        return
    # Objects whose keys are data, such as file names, have no end of fields.
    name = batch.field if batch.field in table.sizes or len(table.sizes) < _MAX_NAMES else "(others)"
    start, end = int(batch.offsets[0]), int(batch.offsets[-1])
    table.sizes[name] = table.sizes.get(name, 0) + end - start
    if name in table.text_fields or not most_words or is_binary(bytes(batch.data[start:end][:HEAD_SIZE])):
        return
    if reading.text_field or _TEXT.fullmatch(name) or (most_words >= SURE_RUN and not _LABEL.fullmatch(name)):
        table.text_fields.add(name)


def record_names(known: set[str], names: Collection[str], reading: Reading) -> None:
    asked = [field for field in (reading.text_field, reading.id_field) if field]
    known.update(names if len(known) < _MAX_NAMES else (field for field in asked if field in names))
