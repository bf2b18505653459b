"""Two texts become a few passages side by side. The work is bounded by the passages, however long the lines."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from statistics import median_low

import numpy as np

from bundlekit._core.caching import cached_property
from bundlekit._core.sections.overlap import Match
from bundlekit._fingerprint.scoring import locate
from bundlekit._render.html.model import Line, Passage
from bundlekit._secrets import secrets_in

_PASSAGES = 2
_ROWS = 14
_CONTEXT = 2
_MOST_DIFFED = 3000
_FEWEST_WORDS = 3
_PIECE = re.compile(r".{1,240}\Z|.{1,240}(?<=\W)|.{240}|^", re.DOTALL)
_WORD = re.compile(r"\w+")

Anchors = list[tuple[int, int]]
"""A row of one text and a row of the other that hold the same words, in the first one's order."""


class Text:
    """A text without its secrets, in rows: a long line takes several. `numbers` has the line of each row."""

    def __init__(self, content: bytes) -> None:
        masked, self.secret_lines = _masked(content)
        self.rows: list[str] = []
        self.numbers: list[int] = []
        for number, line in enumerate(masked.decode("utf-8-sig", "replace").removesuffix("\n").split("\n"), 1):
            line = line.removesuffix("\r").expandtabs(4)
            pieces = [line] if len(line) <= 240 else _PIECE.findall(line)
            self.rows += pieces
            self.numbers += [number] * len(pieces)

    @cached_property
    def places(self) -> dict[int, list[int]]:
        """The rows in which each fingerprint starts."""
        found, places = locate("\n".join(self.rows).encode()), dict[int, list[int]]()
        for value, line in zip(found.values.tolist(), found.first_lines.tolist(), strict=True):
            places.setdefault(value, []).append(line - 1)
        return places

    def number(self, row: int) -> int | None:
        return None if row and self.numbers[row - 1] == self.numbers[row] else self.numbers[row]


def _masked(content: bytes) -> tuple[bytes, set[str]]:
    """Lines keep their numbers. Also the lines of any key, which the other text may hold without its header."""
    pieces, lines, end = [], set[str](), 0
    for secret in sorted(secrets_in(content), key=lambda secret: secret.start):
        hidden = content[max(end, secret.start) : secret.end]
        pieces += [content[end : secret.start], f"[secret {secret.id}]".encode(), b"\n" * hidden.count(b"\n")]
        lines.update(run.decode() for run in re.findall(rb"[A-Za-z0-9+/]{16,}", hidden))
        end = max(end, secret.end)
    return b"".join([*pieces, content[end:]]), lines


def side_by_side(ours: Text, theirs: Text, match: Match, *, only_shared: bool) -> list[Passage]:
    """The stretches with most in common. With `only_shared`, a row of `theirs` that `ours` lacks is hidden."""
    anchors = [] if match.renamed else _by_fingerprints(ours, theirs, match)
    anchors = anchors or _by_rows(ours, theirs, renamed=match.renamed)
    secrets, passages = ours.secret_lines | theirs.secret_lines, []
    for left, right in sorted(_windows(anchors, len(ours.rows), len(theirs.rows)), key=lambda pair: pair[0].start):
        own, other = _marked(ours, left, theirs, right)
        known = {ours.rows[row].strip() for row in left}
        own = [_unless(line, secrets, None) for line in own]
        other = [_unless(line, secrets, known if only_shared else None) for line in other]
        keys = ([_key(text.rows[row], match.renamed) for row in rows] for text, rows in ((ours, left), (theirs, right)))
        passages.append(_aligned(_dedented(own), _dedented(other), *keys))
    return passages


def alone(ours: Text, match: Match) -> list[Passage]:
    """The start of the longest range that matched, where the other text is not at hand."""
    first, last = max(match.lines or [(1, 1)], key=lambda span: span[1] - span[0])
    rows = [row for row, number in enumerate(ours.numbers) if first <= number <= last][:_ROWS]
    lines = [_unless(Line(ours.number(row), [ours.rows[row]]), ours.secret_lines, None) for row in rows]
    return [[(line, None) for line in lines]] if lines else []


def _unless(line: Line, secrets: set[str], allowed: set[str] | None) -> Line:
    text = "".join(line.pieces).strip()
    is_hidden = any(secret in text for secret in secrets) or (text and allowed is not None and text not in allowed)
    return Line(line.number, []) if is_hidden else line


def _by_fingerprints(ours: Text, theirs: Text, match: Match) -> Anchors:
    """Only within the lines that matched: a patch also has lines that it merely quotes."""
    counts = np.zeros(ours.numbers[-1] + 1, bool)
    for first, last in match.lines or ():
        counts[first : last + 1] = True
    pairs = (
        pair for value, rows in ours.places.items() for pair in zip(rows, theirs.places.get(value, ()), strict=False)
    )
    return sorted(pair for pair in pairs if counts[ours.numbers[pair[0]]])


def _by_rows(ours: Text, theirs: Text, *, renamed: bool) -> Anchors:
    """For a text too short to have fingerprints, or one whose words were changed."""
    left, right = ([_key(row, renamed) for row in text.rows[:_MOST_DIFFED]] for text in (ours, theirs))
    own, other, size = SequenceMatcher(None, left, right).find_longest_match()
    return [(own + step, other + step) for step in range(size) if left[own + step]]


def _key(row: str, renamed: bool) -> str:
    return "".join((_WORD.sub("w", row) if renamed else row).split())


def _windows(anchors: Anchors, own_rows: int, other_rows: int) -> Iterator[tuple[range, range]]:
    for _ in range(_PASSAGES):
        if not anchors:
            return
        rows = np.array([own for own, _ in anchors])
        ends = rows.searchsorted(rows + _ROWS - 2 * _CONTEXT)
        first = int(np.argmax(ends - np.arange(len(rows))))
        inside = anchors[first : ends[first]]
        # Words that a text repeats have a place elsewhere too.
        shift = median_low(other - own for own, other in inside)
        inside = [(own, other) for own, other in inside if abs(other - own - shift) <= _ROWS]
        left, right = (
            range(max(0, min(side) - _CONTEXT), min(limit, max(side) + _CONTEXT + 1))
            for side, limit in zip(zip(*inside, strict=True), (own_rows, other_rows), strict=True)
        )
        yield left, right
        anchors = [pair for pair in anchors if not left.start - _ROWS <= pair[0] < left.stop + _CONTEXT]


def _marked(ours: Text, left: range, theirs: Text, right: range) -> tuple[list[Line], list[Line]]:
    """Words are compared across rows, so a copy that was wrapped anew is still marked."""
    sides = ((ours, left), (theirs, right))
    words = [[(row, word) for row in rows for word in _WORD.finditer(text.rows[row])] for text, rows in sides]
    own, other = ([word[0].lower() for _, word in side] for side in words)
    spans: list[dict[int, list[int]]] = [{}, {}]
    for *starts, size in SequenceMatcher(None, own, other, autojunk=len(other) > 400).get_matching_blocks():
        for side, start in enumerate(starts) if size >= _FEWEST_WORDS else ():
            for row, run in groupby(words[side][start : start + size], key=lambda item: item[0]):
                found = [word for _, word in run]
                spans[side].setdefault(row, []).extend((found[0].start(), found[-1].end()))
    return (
        [Line(ours.number(row), _cut(ours.rows[row], spans[0].get(row, []))) for row in left],
        [Line(theirs.number(row), _cut(theirs.rows[row], spans[1].get(row, []))) for row in right],
    )


def _cut(row: str, edges: list[int]) -> list[str]:
    """A mark that reaches a row's first or last word takes its punctuation too."""
    if edges and not _WORD.search(row, 0, edges[0]):
        edges[0] = len(row) - len(row.lstrip())
    if edges and not _WORD.search(row, edges[-1]):
        edges[-1] = len(row.rstrip())
    return [row[start:end] for start, end in zip([0, *edges], [*edges, len(row)], strict=True)]


def _dedented(lines: list[Line]) -> list[Line]:
    """Half a page is too narrow for the indentation that all the lines share."""
    starts = [line.pieces[0] for line in lines if "".join(line.pieces).strip()]
    margin = min((len(start) - len(start.lstrip(" ")) for start in starts), default=0)
    return [Line(number, [pieces[0][margin:], *pieces[1:]] if pieces else []) for number, pieces in lines]


def _aligned(own: list[Line], other: list[Line], own_keys: list[str], other_keys: list[str]) -> Passage:
    changes = SequenceMatcher(None, own_keys, other_keys, autojunk=False).get_opcodes()
    return [pair for _, a, b, c, d in changes for pair in zip_longest(own[a:b], other[c:d])]
