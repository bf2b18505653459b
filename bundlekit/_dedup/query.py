"""What a scan looks for: the probes of each sketch, and the query that is built from them.

Two channels exist only in a direct scan, so their rules may change: reworded text and tables of numbers.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal

import msgspec
import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from bundlekit._dedup.rules import (
    CLOSE_PAIRS,
    FEWEST,
    SPREAD_PERCENT,
    Channel,
    hits_needed,
    pairs_needed,
    phrases_needed,
)
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes, among
from bundlekit._fingerprint.reference import numbers_view, shingle_hashes
from bundlekit._fingerprint.scheme import PHRASE, SHINGLE
from bundlekit._fingerprint.scoring import (
    Postings,
    build_postings,
    numbers_fingerprint,
    word_hashes,
)
from bundlekit._integrity.listing import TASKS
from bundlekit._report.report import BundleInfo
from bundlekit._report.sections import MatchRole

SKETCH = "bundlekit-sketch/1"
"""Names the rules and the stop-lists. A stored sketch is confirmed by making it again, so neither may change."""

Apart = Literal["tiny", "licence", "scaffolding", "third-party"]

_MOST_HOLDERS = 8

_FEWEST_PAIRS, _FEWEST_UNSPACED = 40, 12
_SHORT_TEXT = 1024
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_LEFT_OUT = 0
"""Stands for the hash of a word that is not the text's own."""

_TABLE_HEAD, _TABLE_SIZE = 4096, 1 << 20
_FEWEST_ROWS = 8
_DIGITS = b"0123456789"
_NOT_ALPHANUMERIC = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_LONGEST_ROW = 32
_FEWEST_DIGITS = 10


class Digests(msgspec.Struct, frozen=True):
    """Of one content. Tables that hold only hashes use the last three."""

    blake3: bytes
    sha256: bytes
    sha1: bytes
    git_blob: bytes


class Wording(msgspec.Struct, frozen=True):
    """A text that is sought reworded too: the hash of each word, in order, and how many pairs of them make a match."""

    words: Hashes
    needed: int


class Probe(msgspec.Struct, frozen=True, kw_only=True):
    """One text to look for: a file, a member of an archive, or what a patch or a trajectory adds to the repo.

    Hash arrays are sorted and distinct. No field after `blind` but `apart` ever leaves the machine.
    """

    entry: int
    """The line, in the bundle's listing, of the file that this comes from. The header is line 1."""
    role: MatchRole
    size: int
    digests: Digests | None
    """None where no exact copy is looked for."""
    fingerprints: Hashes = NO_HASHES
    blind: Hashes = NO_HASHES
    """The identifier-blind fingerprints, if asked for."""
    shingles: Hashes = NO_HASHES
    """Every shingle of a text with too few fingerprints."""
    in_views: Hashes = NO_HASHES
    """Its values that a view of the repo has, as when a patch only removes tags. They show nothing."""
    wording: Wording | None = None
    numbers: Hashes = NO_HASHES
    """The fingerprints of a table of numbers."""
    apart: Apart | None = None
    """Why a match is listed apart, and never fails the scan."""
    path: str | None = None
    text: Callable[[], bytes] | None = None


class Folder(msgspec.Struct, frozen=True, kw_only=True):
    """A folder worth recognising whole. Its files are the entries from `first_entry` to `last_entry`."""

    tree_hash: str
    first_entry: int
    last_entry: int
    files: int
    path: str | None = None


class Sketch(msgspec.Struct, frozen=True, kw_only=True):
    """One bundle or folder. `label` tells it from others, and is None if it is alone."""

    label: str | None
    info: BundleInfo
    probes: list[Probe]
    folders: list[Folder]
    unscanned: list[tuple[int, str | None, str]] = []
    """The entry, the path and the reason of each file that could not be looked into."""
    renamed: bool = False
    withheld: list[int] = []
    """The entry of each withheld part that a fingerprint file leaves out."""
    task: str | None = None
    """Its name in its pack. The label is then its folder, after the pack's own label."""
    is_pack: bool = False
    """Whether these are a pack's own files, outside its tasks."""

    def of_task(self, name: str, pack_label: str | None = None) -> "Sketch":
        return msgspec.structs.replace(self, task=name, label=task_label(name, pack_label))


def task_label(name: str, pack_label: str | None) -> str:
    return "/".join(filter(None, (pack_label, TASKS, name)))


class Target(msgspec.Struct):
    """One distinct thing looked for on one channel, and the probes that ask for it.

    Exact copies are sighted on the `words` channel, where `values` may be empty. A tiny probe has no target.
    """

    channel: Channel
    values: Hashes
    probes: list[tuple[Sketch, Probe]]


class Query(msgspec.Struct, frozen=True):
    """All that a worker needs: no paths and no text.

    `postings` has the `words` and `blind` targets, which an index can answer too, and `small` the `small` and
    `numbers` ones. `phrases` nominate documents for the targets in `reworded`.
    `by_digest` maps the BLAKE3 of every file to its targets: none for a tiny one, which only helps to recognise a
    folder. `by_any_digest` adds the other digests that a table of hashes may hold, and `prefixes` are their first 8
    bytes, sorted. `target_sizes` are the sorted sizes at which an exact copy is looked for.
    """

    postings: Postings
    small: Postings
    phrases: Postings
    reworded: dict[int, Wording]
    blind: bool
    numbers: bool
    by_digest: dict[bytes, tuple[int, ...]]
    by_any_digest: dict[bytes, tuple[int, ...]]
    prefixes: Hashes
    target_sizes: Indexes


def build_query(sketches: list[Sketch], *, renamed: bool, exact_only: bool = False) -> tuple[Query, list[Target]]:
    distinct: dict[tuple[Channel, bytes | None, bytes], Target] = {}
    for sketch in sketches:
        for probe in sketch.probes:
            for channel, values in _channels(probe, renamed=renamed, exact_only=exact_only):
                content = probe.digests.blake3 if probe.digests and channel == "words" else None
                key = channel, content, blake3(values.tobytes()).digest()
                distinct.setdefault(key, Target(channel, values, [])).probes.append((sketch, probe))
    targets = list(distinct.values())
    exact = [(number, target.probes[0][1]) for number, target in enumerate(targets) if target.channel == "words"]
    by_any_digest = _by_any_digest(exact)
    contents = (probe.digests.blake3 for sketch in sketches for probe in sketch.probes if probe.digests)
    wordings = ((number, each.probes[0][1].wording) for number, each in enumerate(targets) if each.channel == "phrases")
    reworded = {number: wording for number, wording in wordings if wording}
    query = Query(
        postings=_postings(targets, "words", "blind"),
        small=_postings(targets, "small", "numbers"),
        phrases=_phrases(reworded, len(targets)),
        reworded=reworded,
        numbers=any(target.channel == "numbers" for target in targets),
        blind=any(target.channel == "blind" for target in targets),
        by_digest={digest: by_any_digest.get(digest, ()) for digest in contents},
        by_any_digest=by_any_digest,
        prefixes=np.sort(np.frombuffer(b"".join(digest[:8] for digest in by_any_digest), "<u8")),
        target_sizes=np.array(sorted({probe.size for _, probe in exact if probe.digests}), np.int64),
    )
    return query, targets


def _channels(probe: Probe, *, renamed: bool, exact_only: bool) -> Iterator[tuple[Channel, Hashes]]:
    if probe.apart == "tiny":
        return
    fingerprints, shingles = probe.fingerprints, probe.shingles
    # Too few fingerprints to match by themselves stay, as they do in a fingerprint file.
    if len(probe.in_views) >= (FEWEST["words"] if len(fingerprints) else 1):
        fingerprints, shingles = (values[~among(values, probe.in_views)] for values in (fingerprints, shingles))
    if not exact_only and len(fingerprints) >= FEWEST["words"]:
        yield "words", fingerprints
    elif probe.digests:
        yield "words", NO_HASHES
    if not exact_only and len(shingles) >= FEWEST["small"]:
        yield "small", shingles
    if renamed and not exact_only and len(probe.blind) >= FEWEST["blind"]:
        yield "blind", probe.blind
    if not exact_only and probe.wording:
        yield "phrases", np.unique(_own_shingles(probe.wording.words, 2))
    if not exact_only and len(probe.numbers) >= FEWEST["numbers"]:
        yield "numbers", probe.numbers


def _phrases(reworded: dict[int, Wording], targets: int) -> Postings:
    """Build the postings of phrases, without those of a shared template, which would nominate every task."""
    each = {target: np.unique(_own_shingles(wording.words, PHRASE)) for target, wording in reworded.items()}
    values, holders = np.unique(np.concatenate([NO_HASHES, *each.values()]), return_counts=True)
    template = values[holders > _MOST_HOLDERS]
    own = {target: phrases[~among(phrases, template)] for target, phrases in each.items()}
    phrases = [own.get(target, NO_HASHES) for target in range(targets)]
    return build_postings(phrases, [phrases_needed(len(values)) for values in phrases])


def _by_any_digest(probes: list[tuple[int, Probe]]) -> dict[bytes, tuple[int, ...]]:
    targets: defaultdict[bytes, list[int]] = defaultdict(list)
    for number, probe in probes:
        for digest in msgspec.structs.astuple(probe.digests) if probe.digests else ():
            targets[digest].append(number)
    return {digest: tuple(numbers) for digest, numbers in targets.items() if digest}


def _postings(targets: list[Target], *channels: Channel) -> Postings:
    values = [target.values if target.channel in channels else NO_HASHES for target in targets]
    needed = cache(hits_needed)
    return build_postings(values, [needed(len(target.values), target.channel) for target in targets])


def may_be_reworded(text: bytes, role: MatchRole) -> bool:
    return role == "instruction" or _is_short_and_unspaced(text)


def wording_of(text: bytes, is_borrowed: Callable[[Hashes], NDArray[np.bool_]]) -> Wording | None:
    """The words of each shingle that `is_borrowed` are left out."""
    is_unspaced = _is_short_and_unspaced(text)
    words = word_hashes(text).copy()
    words[np.flatnonzero(is_borrowed(shingle_hashes(words)))[:, None] + np.arange(SHINGLE)] = _LEFT_OUT
    pairs = len(np.unique(_own_shingles(words, 2)))
    if pairs < (_FEWEST_UNSPACED if is_unspaced else _FEWEST_PAIRS):
        return None
    return Wording(words, pairs_needed(pairs, is_unspaced=is_unspaced))


def _is_short_and_unspaced(content: bytes) -> bool:
    text = content.decode(errors="replace") if len(content) <= _SHORT_TEXT and not content.isascii() else ""
    return 2 * len(_UNSPACED.findall(text)) >= sum(map(str.isalpha, text)) > 0


def _own_shingles(words: Hashes, length: int) -> Hashes:
    """The hash of every `length` words with none left out, in order."""
    gaps = np.append(0, np.cumsum(words == _LEFT_OUT))
    shingles: Hashes = shingle_hashes(words, length)[gaps[length:] == gaps[:-length]]
    return shingles


def shared_pairs(wording: Wording, document: Hashes) -> int:
    """The text's distinct pairs in the stretch of the document that has the most. It is 0 if they are too few, or are
    not spread over the whole text: another text from the same template has long passages of its own.
    """
    words, needed = wording.words, wording.needed
    ours, theirs = _own_shingles(words, 2), shingle_hashes(document, 2)
    places = np.flatnonzero(among(theirs, np.sort(ours)))
    if len(places) < needed:
        return 0
    found = np.unique(theirs[_richest(places, theirs[places], len(words) * 3 // 2)])
    is_close = np.convolve(among(ours, found), np.ones(2 * CLOSE_PAIRS + 1))[CLOSE_PAIRS:-CLOSE_PAIRS] > 0
    return len(found) if len(found) >= needed and 100 * is_close.sum() >= SPREAD_PERCENT * len(ours) else 0


def _richest(places: NDArray[np.intp], values: Hashes, width: int) -> NDArray[np.intp]:
    """Return the places in the window that has the most distinct values."""
    order = values.argsort(kind="stable")
    before = np.full(len(places), -1)
    before[order[1:]] = np.where(values[order[1:]] == values[order[:-1]], places[order[:-1]], -1)
    # A value counts for the windows that reach it, and start after its last occurrence.
    opens = np.sort(np.maximum(before, places - width))
    start = places[(opens.searchsorted(places) - np.arange(len(places))).argmax()]
    return places[places.searchsorted(start) : places.searchsorted(start + width)]


def table_numbers(text: bytes) -> Hashes:
    """For a table that is mostly numbers, those of their fingerprints that another table would not have by chance."""
    if not _is_table(text[:_TABLE_HEAD]):
        return NO_HASHES
    view = numbers_view(text := text[:_TABLE_SIZE])
    numbers = np.array([int(digits[-15:]) for digits in view.split(b" n")[1:]], np.int64)
    is_free = ~_is_in_progression(numbers)
    if len(numbers) < SHINGLE or 4 * is_free.sum() < len(numbers):
        return NO_HASHES
    windows = np.sort(np.lib.stride_tricks.sliding_window_view(numbers, SHINGLE))
    digits = (np.log10(windows.clip(1)).astype(int) + 1) * (np.diff(windows, prepend=-1) > 0)
    is_telling = (digits.sum(axis=1) >= _FEWEST_DIGITS) & (np.convolve(is_free, np.ones(SHINGLE), "valid") > 0)
    return np.intersect1d(numbers_fingerprint(text), shingle_hashes(word_hashes(view))[is_telling])


def _is_table(head: bytes) -> bool:
    """A drawing in SVG is mostly numbers too, and nearly every repo has some."""
    kept = head.translate(None, _NOT_ALPHANUMERIC)
    is_numeric = 2 * len(kept.translate(None, _DIGITS)) < len(kept)
    if is_numeric:
        # Digits that end a name are no numbers.
        is_numeric = 2 * sum(map(len, re.findall(rb"[A-Za-z_]\w*", head))) < len(kept)
    return is_numeric and head.count(b"\n") >= _FEWEST_ROWS and b"<svg" not in head


def _is_in_progression(numbers: Indexes) -> NDArray[np.bool_]:
    """Whether each number goes on with the step of the three above it, for some length of row."""
    found = np.zeros(len(numbers), np.bool_)
    for row in range(1, min(_LONGEST_ROW + 1, len(numbers) // 3)):
        steps = numbers[row:] - numbers[:-row]
        found[3 * row :] |= (steps[2 * row :] == steps[row:-row]) & (steps[row:-row] == steps[: -2 * row])
    return found
