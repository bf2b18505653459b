"""Quote matched files beside their corpus documents, for the HTML report.

The scan keeps no corpus text, so a few documents are read again. Both columns are cut from the bundle's file: the
document only decides what is marked and elided, so none of its text reaches a page.
"""

import html
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import chain, groupby, zip_longest
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from msgspec.structs import replace

from bundlekit._corpus.fields import record_scan
from bundlekit._corpus.formats import is_index
from bundlekit._corpus.model import INSIDE, Batch, CorpusFile, Shard
from bundlekit._corpus.reader import ShardReader
from bundlekit._corpus.shards import Corpus, corpus_of_documents, find_corpus, shards_of
from bundlekit._dedup.outcome import shown
from bundlekit._dedup.query import Probe
from bundlekit._dedup.search import ScanRequest
from bundlekit._dedup.subjects import ScanSubjects
from bundlekit._findings.errors import BundlekitError
from bundlekit._findings.findings import encodable
from bundlekit._html.model import Found, FoundFile, Line, Passage, folder_rows
from bundlekit._integrity.listing import TASKS, WITHHELD_FOLDER
from bundlekit._integrity.parts import part_holding
from bundlekit._report.report import Report
from bundlekit._report.sections import DocumentRef, Match
from bundlekit._util.limits import GIB, MIB
from bundlekit._util.progress import Meter
from bundlekit._util.secrets import secrets_in
from bundlekit._util.workers import cached_property

ELISION = "…"

_PASSAGES = 2
_ROWS = 14
_CONTEXT = 2
_MOST_TOKENS = 400
_ANCHOR_SIZES = (20, 8, 4)
_PIECE = re.compile(r".{1,240}\Z|.{1,240}(?<=\W)|.{240}|^", re.DOTALL)
# Chinese and Japanese have no spaces, so there each character is a token.
_TOKEN = re.compile(r"[^\W\u2e80-\u9fff]+|\S")
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")

_Pairs = list[tuple[int, int]]
"""A token of the file and one of the document that stand for each other, in the file's order."""

MOST_READ = 2 * GIB
_LARGEST_DOCUMENT = 4 * MIB
_NOT_AT_HAND = "The corpus text is not at hand: "
_INDEX = _NOT_AT_HAND + "an index holds only fingerprints."
_ITERABLE = _NOT_AT_HAND + "it was given as an iterable, which is read only once."
_HASHES = _NOT_AT_HAND + "that table holds only hashes."
_TOO_FAR = _NOT_AT_HAND + "it is too large, or lies beyond what is read again for a page."
_GONE = _NOT_AT_HAND + "it could not be read again."
_UNALIGNED = "The corpus text was read again, but no passage of it lines up with this file as it is written."

_MOST_COMPARED = 30
_LARGEST_TEXT = 4 * MIB
_ROLE_ORDER = ("solution", "tests", "instruction", "repo", "trajectory", "other")
_KINDS = ("near", "partial", "exact")
_KEEPS_SECRETS = re.compile(r"(?:^|/)(?:\.env(?:\.[^/]*)?|\.npmrc|\.pypirc|\.netrc|credentials)$|\.(?:env|pem|key)$")


class _Tokens:
    """The words and marks of some rows, and the row of each."""

    def __init__(self, rows: list[str]) -> None:
        self.texts: list[str] = []
        self.rows: list[int] = []
        for number, row in enumerate(rows):
            self.texts += _TOKEN.findall(row)
            self.rows += [number] * (len(self.texts) - len(self.rows))

    def start(self, row: int) -> int:
        return bisect_left(self.rows, row)

    def keys(self, renamed: bool) -> list[str]:
        return [
            ("w" if text[0].isalnum() or text[0] == "_" else text) if renamed else text.lower() for text in self.texts
        ]


class Text:
    """A file without its secrets, in rows: a long line takes several. `numbers` has the line of each row."""

    def __init__(self, content: bytes) -> None:
        self.rows: list[str] = []
        self.numbers: list[int] = []
        for number, line in enumerate(_decoded(_masked(content)).removesuffix("\n").split("\n"), 1):
            line = line.removesuffix("\r").expandtabs(4)
            pieces = [line] if len(line) <= 240 else _PIECE.findall(line)
            self.rows += pieces
            self.numbers += [number] * len(pieces)

    @cached_property
    def tokens(self) -> _Tokens:
        return _Tokens(self.rows)

    def number(self, row: int) -> int | None:
        return None if row and self.numbers[row - 1] == self.numbers[row] else self.numbers[row]


class _Run(NamedTuple):
    """The characters from `start` to `end` of a row, which are the document's tokens from `first` to `last`."""

    start: int
    end: int
    first: int
    last: int


def side_by_side(ours: Text, document: bytes, match: Match) -> list[Passage]:
    """The stretches with most in common."""
    own, readings = ours.tokens.keys(match.renamed), [(each, each.keys(match.renamed)) for each in _readings(document)]
    for size in _ANCHOR_SIZES:
        places = _places(ours, own, size, match)
        found = [(_anchors(places, other, size), theirs, other) for theirs, other in readings]
        anchors, theirs, other = max(found, key=lambda each: len(each[0]))
        if anchors:
            windows = sorted(_windows(ours, anchors, size), key=lambda window: window[0].start)
            paired = ((rows, _paired(ours.tokens, own, other, rows, inside)) for rows, inside in windows)
            return [_dedented(_passage(ours, theirs, rows, pairs)) for rows, pairs in paired if pairs]
    return []


def alone(ours: Text, match: Match) -> list[Passage]:
    """The start of the longest range that matched, where the other text is not at hand."""
    first, last = max(match.lines or [(1, 1)], key=lambda span: span[1] - span[0])
    rows = [row for row, number in enumerate(ours.numbers) if first <= number <= last][:_ROWS]
    return [[(Line(ours.number(row), [ours.rows[row]]), None) for row in rows]] if rows else []


def _decoded(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace")


def _masked(content: bytes) -> bytes:
    """Lines keep their numbers."""
    pieces, end = [], 0
    for secret in sorted(secrets_in(content), key=lambda secret: secret.start):
        breaks = content.count(b"\n", max(end, secret.start), secret.end)
        pieces += [content[end : secret.start], f"[secret {secret.id}]".encode(), b"\n" * breaks]
        end = max(end, secret.end)
    return b"".join([*pieces, content[end:]])


def _readings(document: bytes) -> list[_Tokens]:
    """As it is written, and as a browser would show it."""
    text = _decoded(document)
    # `html.unescape` raises on a reference of thousands of digits.
    shown = html.unescape(re.sub(r"&#\d{9,}", "", _TAG.sub(lambda tag: "\n" * tag[0].count("\n"), text)))
    return [_Tokens(each.split("\n")) for each in dict.fromkeys((text, shown))]


def _runs_of(keys: list[str], size: int) -> Iterator[tuple[int, int]]:
    return enumerate(map(hash, zip(*(keys[step:] for step in range(size)), strict=False)))


def _places(ours: Text, keys: list[str], size: int, match: Match) -> dict[int, list[int]]:
    """Where each run of tokens starts, within the lines that matched: a patch also has lines that it merely quotes."""
    matched = {line for first, last in match.lines or [(1, ours.numbers[-1])] for line in range(first, last + 1)}
    places: dict[int, list[int]] = {}
    for place, run in _runs_of(keys, size):
        if ours.numbers[ours.tokens.rows[place]] in matched:
            places.setdefault(run, []).append(place)
    return places


def _anchors(places: dict[int, list[int]], keys: list[str], size: int) -> _Pairs:
    found: dict[int, list[int]] = {}
    for place, run in _runs_of(keys, size):
        if run in places:
            found.setdefault(run, []).append(place)
    return sorted(pair for run, other in found.items() for pair in zip(places[run], other, strict=False))


def _windows(ours: Text, anchors: _Pairs, size: int) -> Iterator[tuple[range, _Pairs]]:
    """The rows that have most anchors, and those anchors."""
    tokens = ours.tokens
    for _ in range(_PASSAGES):
        if not anchors:
            return
        starts = [own for own, _ in anchors]
        limits = (min(own + _MOST_TOKENS, tokens.start(tokens.rows[own] + _ROWS - 3 * _CONTEXT)) for own in starts)
        ends = [bisect_left(starts, limit) for limit in limits]
        first = max(range(len(ends)), key=lambda at: ends[at] - at)
        inside = anchors[first : ends[first]]
        # Words that a text repeats have a place elsewhere too.
        shift = median_low(other - own for own, other in inside)
        inside = [(own, other) for own, other in inside if abs(other - own - shift) <= _MOST_TOKENS // 2]
        top, bottom = tokens.rows[inside[0][0]], tokens.rows[inside[-1][0] + size - 1]
        rows = range(max(0, top - _CONTEXT), min(len(ours.rows), bottom + _CONTEXT + 1))
        yield rows, inside
        anchors = [pair for pair in anchors if not rows.start - _ROWS <= tokens.rows[pair[0]] < rows.stop + _CONTEXT]


def _paired(tokens: _Tokens, own: list[str], other: list[str], rows: range, anchors: _Pairs) -> _Pairs:
    """Tokens are compared across rows, so a copy that was wrapped anew is still marked."""
    start, stop = tokens.start(rows.start), tokens.start(rows.stop)
    places = [place for _, place in anchors]
    # The document may have much between the tokens, such as a prefix on each line.
    first = max(0, min(places) - 3 * (anchors[0][0] - start))
    last = max(places) + 3 * (stop - anchors[-1][0])
    matcher = SequenceMatcher(None, own[start:stop], other[first:last], autojunk=stop - start > 2 * _MOST_TOKENS)
    pairs: _Pairs = []
    for left, right, size in matcher.get_matching_blocks():
        at = start + left
        # One token in common is chance, unless it is all of its row.
        if size > 1 or (size and tokens.start(tokens.rows[at] + 1) - tokens.start(tokens.rows[at]) == 1):
            pairs += ((at + step, first + right + step) for step in range(size))
    return pairs


def _passage(ours: Text, theirs: _Tokens, rows: range, pairs: _Pairs) -> Passage:
    passage: Passage = []
    by_row = {row: list(group) for row, group in groupby(pairs, key=lambda pair: ours.tokens.rows[pair[0]])}
    waiting: list[Line] = []
    previous = None
    for row in rows:
        if row not in by_row:
            waiting.append(Line(ours.number(row), [ours.rows[row]]))
            continue
        first, last = by_row[row][0][1], by_row[row][-1][1]
        between = first if previous is None else theirs.start(theirs.rows[previous] + 1)
        has_lines_between = between < theirs.start(theirs.rows[first])
        passage += zip_longest(waiting, [Line(theirs.rows[between] + 1, [ELISION])] if has_lines_between else [])
        goes_on = previous is not None and theirs.rows[previous] == theirs.rows[first]
        left, right = _cut(ours.rows[row], _runs(ours, theirs, row, by_row[row]), theirs, first, last)
        passage.append((Line(ours.number(row), left), Line(None if goes_on else theirs.rows[first] + 1, right)))
        waiting, previous = [], last
    passage += ((line, None) for line in waiting)
    # A blank row is not something that the document lacks.
    return [(own, other or (None if own and own.pieces[0].strip() else Line(None, [""]))) for own, other in passage]


def _runs(ours: Text, theirs: _Tokens, row: int, pairs: _Pairs) -> list[_Run]:
    """What both have letter for letter."""
    spans, base = [token.span() for token in _TOKEN.finditer(ours.rows[row])], ours.tokens.start(row)
    runs: list[_Run] = []
    before = None
    for own, other in pairs:
        if ours.tokens.texts[own] == theirs.texts[other]:
            run = _Run(*spans[own - base], other, other)
            runs.append(runs.pop()._replace(end=run.end, last=other) if before == (own - 1, other - 1) else run)
            before = own, other
    return runs


def _cut(row: str, runs: list[_Run], theirs: _Tokens, first: int, last: int) -> tuple[list[str], list[str]]:
    """The pieces of a row, and those of its counterpart, which is the document's tokens from `first` to `last`."""
    if not runs:
        return [row], [_gap(row, differs=True)]
    own, other, end = [], [], 0
    taken = theirs.start(theirs.rows[first]) - 1
    for run in runs:
        own += [row[end : run.start], row[run.start : run.end]]
        other += [_gap(own[-2], differs=run.first > taken + 1, is_first=not end), own[-1]]
        end, taken = run.end, run.last
    goes_on = taken + 1 < theirs.start(theirs.rows[last] + 1)
    return [*own, row[end:]], [*other, _gap(row[end:], differs=goes_on)]


def _gap(text: str, *, differs: bool, is_first: bool = False) -> str:
    """What stands in the document's column for a `text` that it lacks. The spaces are the file's."""
    before, after = text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]
    if not differs:
        return before or after
    if text.strip():
        return before + ELISION + after
    return f"{text}{ELISION} " if is_first else text + ELISION + text


def _dedented(passage: Passage) -> Passage:
    """Half a page is too narrow for the indentation that all the lines share."""
    starts = [own.pieces[0] for own, _ in passage if own and "".join(own.pieces).strip()]
    margin = " " * min((len(start) - len(start.lstrip(" ")) for start in starts), default=0)

    def moved(line: Line | None) -> Line | None:
        return line and Line(line.number, [line.pieces[0].removeprefix(margin), *line.pieces[1:]])

    return [(moved(own), moved(other)) for own, other in passage]


class Rereader:
    """Reads matched documents again. `use` gets each text that a reference may mean, until it returns True."""

    def __init__(self, request: ScanRequest, use: Callable[[DocumentRef, bytes], bool]) -> None:
        self._request, self._use, self._room = request, use, MOST_READ
        self._reading = request.reading(frozenset())
        self._meter = Meter(request.progress, "Quoting", None)
        self._missing: dict[DocumentRef, str] = {}

    def read(self, documents: list[DocumentRef]) -> dict[DocumentRef, str]:
        """Returns why each of the others was not at hand. Nothing that goes wrong here may cost the verdict."""
        request, iterable = self._request, corpus_of_documents(()).path
        indexes = [path for path in request.paths if isinstance(path, Path) and is_index(path)]
        for each in documents:
            is_streamed = request.documents is not None and each.source == iterable
            self._missing[each] = _ITERABLE if is_streamed else _INDEX if indexes else _GONE
        for path in request.paths:
            if self._missing and path not in indexes:
                with suppress(OSError, BundlekitError):
                    self._read_corpus(find_corpus(str(path), indexes))
        return self._missing

    def _read_corpus(self, corpus: Corpus) -> None:
        sources = {encodable(source.name): source for source in corpus.sources}
        wanted: dict[CorpusFile, list[DocumentRef]] = {}
        for document in self._missing:
            source = sources.get(document.source) or sources.get(document.source.partition(INSIDE)[0])
            if source and document.corpus in (None, encodable(corpus.path)):
                wanted.setdefault(source, []).append(document)
        for source, documents in wanted.items():
            self._missing.update(dict.fromkeys(documents, _GONE))
            for shard, held in _shards(replace(corpus, sources=[source]), documents):
                self._read_shard(shard, held)

    def _read_shard(self, shard: Shard, documents: list[DocumentRef]) -> None:
        for batch in ShardReader(shard, self._reading, self._meter.advance).batches() if self._room > 0 else ():
            for document in documents:
                self._take(document, batch)
            record_scan(batch, 1, self._reading)
            self._room -= int(batch.offsets[-1] - batch.offsets[0])
            documents = [document for document in documents if document in self._missing]
            if not documents or self._room <= 0:
                break
        if self._room <= 0:
            self._missing.update({each: _TOO_FAR for each in documents if self._missing[each] == _GONE})

    def _take(self, document: DocumentRef, batch: Batch) -> None:
        for place in _positions_in_batch(document, batch):
            text = batch.data[batch.offsets[place] : batch.offsets[place + 1]]
            if batch.digest_size:
                self._missing[document] = _HASHES
            elif len(text) > _LARGEST_DOCUMENT:
                self._missing[document] = _TOO_FAR
            elif self._use(document, bytes(text)):
                del self._missing[document]
                return
            else:
                self._missing[document] = _UNALIGNED


def _shards(corpus: Corpus, documents: list[DocumentRef]) -> Iterator[tuple[Shard, list[DocumentRef]]]:
    """Only the parts that hold these rows or, where a part does not know its rows, the file from its start."""
    parts = list(shards_of(corpus))
    if any(part.first_row is None for part in parts):
        parts = [replace(parts[0], size=corpus.sources[0].size, part=None, first_row=0)]
    starts = [part.first_row or 0 for part in parts]
    for number, part in enumerate(parts, 1):
        if held := [each for each in documents if bisect_left(starts, (each.row or 0) + 1) == number]:
            yield part, held


def _positions_in_batch(document: DocumentRef, batch: Batch) -> Iterator[int]:
    count = len(batch.offsets) - 1
    # The rows of a table come in order.
    start = bisect_left(range(count), document.row or 0, key=lambda at: batch.origin(at).row or 0) if batch.table else 0
    for place in range(start, count):
        origin = batch.origin(place)
        if (origin.row, origin.field, encodable(origin.source.name)) == (document.row, document.field, document.source):
            yield place
        elif batch.table:
            return


def located(report: Report, subjects: ScanSubjects, request: ScanRequest, withheld: list[str]) -> Found | None:
    """`report` is in its public form."""
    if report.overlap is None:
        return None
    files = {name: FoundFile(name, match) for name, match in _best_matches(report)}
    probes: dict[str, Probe] = {}
    judged: set[str] = set()
    for name, probe in _judged(subjects, withheld):
        judged.add(name)
        if name in files:
            probes.setdefault(name, probe)
    ranked = sorted(files.values(), key=_rank)
    placed = [file for file in ranked if file.name in probes]
    found = Found(ranked, _varied(ranked), folder_rows(judged, placed))
    for file in found.listed:
        if file.name in probes and (text := probes[file.name].text) and file.match.lines:
            file.length = file.match.lines[-1][1] if file.match.kind == "exact" else _length(text())
    # In a plain folder that holds a bundle, only the parts' listings show that it has any.
    roots = tuple({name.partition(WITHHELD_FOLDER)[0] for name in judged if f"/{WITHHELD_FOLDER}/" in f"/{name}"})
    for file in found.compared:
        if file.name.startswith(roots):
            file.absence = "It is not quoted, since it lies in a bundle with withheld parts."
    quotable = [file for file in found.compared if not file.absence]
    _compare(quotable, probes, request, has_withheld=bool(withheld or roots))
    return found


def _best_matches(report: Report) -> Iterator[tuple[str, Match]]:
    """Yield matches in reverse, so that in a dict each file's best one wins."""
    return ((shown(match.bundle, match.path, match.entry), match) for match in reversed(report.matches or ()))


def _judged(subjects: ScanSubjects, withheld: list[str]) -> Iterator[tuple[str, Probe]]:
    """By the names that the report gives them."""
    for subject in subjects.each:
        label, root = (subject.pack_label, f"{TASKS}/{subject.task}") if subject.task else (subject.label, None)
        for probe in subject.sketch.probes if subject.sketch else ():
            if probe.path and not probe.apart and not part_holding(probe.path, withheld):
                yield shown(label, shown(root, encodable(probe.path))), probe


def _length(text: bytes) -> int:
    return text.count(b"\n") + (not text.endswith(b"\n"))


def _rank(file: FoundFile) -> tuple[bool, int, int, str]:
    match = file.match
    lines = sum(last - first + 1 for first, last in match.lines or ())
    return match.severity != "error", _ROLE_ORDER.index(match.role), -lines, file.name


def _varied(ranked: list[FoundFile]) -> list[FoundFile]:
    """Take each role and kind in turn, so that a thousand exact copies leave room for one near copy."""
    kinds: dict[tuple[bool, int, int], list[FoundFile]] = {}
    for file in ranked:
        kinds.setdefault((*_rank(file)[:2], _KINDS.index(file.match.kind)), []).append(file)
    turns = chain.from_iterable(zip_longest(*(kinds[kind][:_MOST_COMPARED] for kind in sorted(kinds))))
    return [file for file in turns if file][:_MOST_COMPARED]


def _compare(files: list[FoundFile], probes: dict[str, Probe], request: ScanRequest, *, has_withheld: bool) -> None:
    waiting: dict[DocumentRef, list[tuple[FoundFile, Text]]] = {}
    for file in files:
        own = _own_text(file, probes.get(file.name), has_withheld)
        if isinstance(own, str):
            file.absence = own
        else:
            waiting.setdefault(file.match.document, []).append((file, own))

    def use(document: DocumentRef, content: bytes) -> bool:
        for file, own in waiting[document]:
            file.passages = file.passages or side_by_side(own, content, file.match)
            file.paired = bool(file.passages)
        return all(file.paired for file, _ in waiting[document])

    for document, reason in Rereader(request, use).read(list(waiting)).items():
        for file, own in waiting[document]:
            if not file.paired:
                file.passages, file.absence = alone(own, file.match), reason


def _own_text(file: FoundFile, probe: Probe | None, has_withheld: bool) -> Text | str:
    """The text, or why it is not quoted."""
    if file.is_withheld:
        return "This part is withheld, so neither its text nor its match is shown."
    if not (probe and probe.text):
        return "The file's text is not at hand: a fingerprint file holds none."
    if has_withheld and file.match.role not in ("repo", "instruction"):
        return "It is not quoted, since a file of this kind can repeat lines of a withheld part."
    if _KEEPS_SECRETS.search(file.name):
        return "It is not quoted, since a file of this name often holds secrets."
    if not (content := probe.text()) or len(content) > _LARGEST_TEXT:
        return "It is binary, or too large to quote."
    return Text(content)
