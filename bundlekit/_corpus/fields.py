"""Decide what each field of a table holds: text, labels, token ids or hashes.

Every string field is scanned unless one was named, so a wrong guess here never hides a copy. Token ids cannot be
searched without their tokenizer, so they are counted and reported. A table of hashes yields digests.
"""

import re
from binascii import unhexlify
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial
from itertools import islice

import numpy as np
from msgspec.structs import replace

from bundlekit._corpus.labels import Labels, as_field, cells_of, is_label_name
from bundlekit._corpus.model import Batch, Origin, ReadOptions, TableStats, joined
from bundlekit._corpus.streams import whole_lines
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._fingerprint.scheme import HEAD_SIZE, SURE_RUN, is_binary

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

TOKENS_REMEDY = "Decode them with their tokenizer, and scan that text."
_NAME = re.compile(
    r"(.*[._])?((input|output|token|prompt|completion|response|chosen|rejected|target|text|code)_?ids?|tokens?|toks"
    r"|tokeni[sz]ed(_\w+)?|text|contents?|code)|ids",
    re.IGNORECASE,
)
_OTHER_NUMBERS = re.compile(r"line|offset|span|pos|embed|vector|mask|hash|signature|count|size|len|ind(ex|ices)", re.I)
_VOCABULARY = range(1000, 1 << 20)
_SHORTEST_UNNAMED = 32
_ROWS_SAMPLED = 8
_NUMBERS = re.compile(rb"[\s\[(]*+-?\d++[\s,][\d\s,.\[\]()-]*+")
_NUMBER = re.compile(rb"-?\d{1,18}")
_LIST = rb'"%b"\s*+:\s*+\[([\d\s,\[\]-]*+)(?![.eE])'
_FILE = re.compile(r"\.(?:npy|bin|pbin|ds|tok|tokens|u?int(?:16|32))(?:\.(?:gz|zstd?|xz|bz2))?$", re.IGNORECASE)
_SHARD_FILE = re.compile(r"(train|val|test|shard|part|chunk|data|tok|_document|_ids)[^/]*$", re.IGNORECASE)
_ARRAY = re.compile(rb"\x93NUMPY.{4,6}\{'descr': '[<>|](\w+)'", re.DOTALL)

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


def within(name: str, outer: str) -> bool:
    """Whether the dotted `name` is the field `outer` or lies inside it."""
    return name == outer or name.startswith(outer + ".")


def is_scanned(name: str, reading: ReadOptions) -> bool:
    return reading.text_field is None or within(name, reading.text_field)


def is_text_name(name: str) -> bool:
    return bool(_TEXT.fullmatch(name))


def _is_hash_name(name: str) -> bool:
    return bool(_HASH.fullmatch(name)) and not re.search("commit|ur[il]", name, re.IGNORECASE)


def is_well_known(name: str) -> bool:
    return is_label_name(name) or (name.isidentifier() and (is_text_name(name) or _is_hash_name(name)))


def is_label_member(name: str, head: bytes) -> bool:
    """Whether a member of a WebDataset shard only labels its sample."""
    return name.endswith(".cls") or (name.endswith(".json") and not _TEXT_IN_JSON.search(head[:HEAD_SIZE]))


def record_scan(batch: Batch, most_words: int, reading: ReadOptions) -> None:
    """Note in the batch's table how much was scanned, and whether it was text."""
    if not (table := batch.table) or batch.digest_size:
        return
    name = as_field(batch.field)
    if not reading.text_field and name not in table.text_fields and _note_tokens_in_strings(table, batch.field, batch):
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


def unread_tokens(table: TableStats) -> set[str]:
    """Return the fields of token ids whose text the table does not also hold."""
    sizes = {name: size for name, size in table.sizes.items() if not (_LABEL.fullmatch(name) or _ASIDE.fullmatch(name))}
    # Some tokenizers spend a token on each byte. Usual ones take three or four bytes for one.
    is_plain = any(_PLAINLY_TEXT.fullmatch(name) for name in table.text_fields)
    enough = sum(sizes.values()) * (1.25 if is_plain else 0.5)
    return {name for name, count in table.tokens.items() if count > enough}


def is_label(name: str, names: set[str]) -> bool:
    return bool(_LABEL.fullmatch(name) or (_REMARK.fullmatch(name) and any(map(_is_hash_name, names))))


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


def record_names(known: set[str], names: Collection[str], reading: ReadOptions) -> None:
    asked = [field for field in (reading.text_field, reading.id_field, reading.repo_field, reading.path_field) if field]
    known.update(names if len(known) < _MAX_NAMES else (field for field in asked if field in names))


def is_token_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def may_hold_tokens(name: str) -> bool:
    """For a field that holds lists of whole numbers."""
    return is_token_name(name) or not _OTHER_NUMBERS.search(name)


def note_token_ids(
    table: TableStats, name: str, numbers: "np.typing.NDArray[np.int64]", rows: int, scale: float = 1
) -> None:
    """Count `numbers` as token ids if they look like them. They come from `rows` rows, a 1/`scale` sample."""
    if not len(numbers):
        return
    steps = np.diff(numbers)
    # Under another name they must look the part: long lists of a vocabulary's numbers, in no order.
    if is_token_name(name) or (
        len(numbers) >= _SHORTEST_UNNAMED * rows
        and int(numbers.max()) in _VOCABULARY
        and 4 * min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)) > np.count_nonzero(steps) > 0
    ):
        # Padding repeats one id, and stands for no text.
        table.tokens[name] = table.tokens.get(name, 0) + round(scale * (1 + np.count_nonzero(steps)))


def note_tokens_in_json(table: TableStats, name: str, key: bytes, lines: bytes) -> None:
    quoted = b'"%b"' % key
    if not is_token_name(name):
        # One look settles it for a plain number, which many tables have.
        after = lines.find(quoted) + len(quoted)
        if b"[" not in lines[after : after + 4] or not may_hold_tokens(name):
            return
    lists = [found[1] for found in islice(re.finditer(_LIST % re.escape(key), lines), _ROWS_SAMPLED)]
    if lists:
        note_token_ids(table, name, _parsed(lists), len(lists), lines.count(quoted) / len(lists))


def _note_tokens_in_strings(table: TableStats, name: str, batch: Batch) -> bool:
    """Whether the cells are lists of ids that are written out, as in CSV, or packed."""
    if not (is_token_name(name) and re.search("ids?$|tok", name, re.IGNORECASE)):
        return False
    size = int(batch.offsets[-1] - batch.offsets[0])
    cells = [bytes(batch.text(each)) for each in np.diff(batch.offsets).nonzero()[0][:_ROWS_SAMPLED].tolist()]
    if cells and all(map(_NUMBERS.fullmatch, cells)):
        note_token_ids(table, name, _parsed(cells), len(cells), size / sum(map(len, cells)))
    elif any(map(is_binary, cells)):
        table.tokens[name] = table.tokens.get(name, 0) + size // 4
    else:
        return False
    return True


def is_token_file(name: str, head: bytes, *, is_among_data: bool) -> bool:
    """Beside scripts or in an archive, the name must speak of a data set too."""
    if not (_FILE.search(name) and (is_among_data or _SHARD_FILE.search(name.rpartition("/")[2]))):
        return False
    return array[1] in (b"u2", b"i2", b"u4", b"i4", b"u8", b"i8") if (array := _ARRAY.match(head)) else is_binary(head)


def is_embedding_file(head: bytes) -> bool:
    return bool((array := _ARRAY.match(head)) and array[1].startswith(b"f"))


def _parsed(lists: Iterable[bytes]) -> "np.typing.NDArray[np.int64]":
    return np.array(list(map(int, _NUMBER.findall(b",".join(lists)))), np.int64)


def with_digests(batches: Iterator[Batch], table: TableStats) -> Iterator[Batch]:
    """Yield `batches` and, until one of them has held text, the digests in their cells."""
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


def hash_list_batches(chunks: Iterator[bytes], table: TableStats, reading: ReadOptions) -> Iterator[Batch]:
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


def _digests(batch: Batch, table: TableStats) -> Iterator[Batch]:
    if _OF_OTHER_THINGS.search(batch.field) and len(table.names) > 1 and not _is_hash_name(batch.field):
        return
    data = np.frombuffer(batch.data, np.uint8)[batch.offsets[0] : batch.offsets[-1]]
    starts, lengths = batch.offsets[:-1] - batch.offsets[0], np.diff(batch.offsets)
    if not len(data):
        return
    if (size := int(lengths.max())) in _SIZES and _is_hash_name(batch.field) and data.max() > 0x7F:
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


def _batch(digests: bytes, size: int, source: Batch, table: TableStats, documents: Callable[[], Indexes]) -> Batch:
    def origin(digest: int) -> Origin:
        # With no field, a row that has two hashes of one text is one place.
        return replace(source.origin(int(documents()[digest])), field=None)

    table.hash_fields.add(as_field(source.field))
    return Batch(memoryview(digests), np.arange(0, len(digests) + 1, size), origin, table, source.field, size)
