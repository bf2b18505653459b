"""A file and a corpus document become a few passages side by side.

Both columns are cut from the file. The document only decides what is marked and where an elision stands, so nothing of
it can reach a page.
"""

import html
import re
from bisect import bisect_left
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from statistics import median_low
from typing import NamedTuple

from bundlekit._html.model import Line, Passage
from bundlekit._report.sections import Match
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
