"""Fingerprint, hash and score batches of documents: in C where the kernel was built, else in NumPy."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from bundlekit._fingerprint import backend, reference
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes, Numbers, among, expanded, run_starts
from bundlekit._fingerprint.backend import (
    BLIND,
    FEW_WORDS,
    NUMBERS,
    SHINGLES,
    UNWRAPPED,
    VIEWS_ALONE,
    WORD_HASHES,
    WORDS,
)
from bundlekit._fingerprint.reference import Located, mixed, numbers_view, views_of
from bundlekit._fingerprint.scheme import PHRASE, WORD_MULTIPLIERS
from bundlekit._util.workers import cached_property

DIGESTED = np.dtype([("document", np.int64), ("digest", "V32")])


@dataclass(frozen=True, eq=False)
class Postings:
    """Fingerprints held by the very same targets form a group, so a header on 5,000 files is one list, not 40.

    `values` are sorted. The targets of group `g` are `members[group_starts[g]:group_starts[g + 1]]`, sorted.
    A document counts for target `t` once it shares `needed[t]` fingerprints with it.
    """

    values: Hashes
    group_of: Numbers
    group_starts: Numbers
    members: Numbers
    needed: Numbers

    @cached_property
    def table(self) -> object:
        from bundlekit._fingerprint import _kernel

        return _kernel.new_table(
            *(np.require(getattr(self, field.name), requirements=("C", "A")) for field in fields(self))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Postings, tuple(getattr(self, field.name) for field in fields(self))

    def find(self, values: Hashes) -> Numbers:
        """The places in `self.values` of those `values` that are there."""
        if not len(self.values):
            return np.empty(0, np.uint32)
        places = np.minimum(np.searchsorted(self.values, values), len(self.values) - 1)
        found: Numbers = places[self.values[places] == values].astype(np.uint32)
        return found


def build_postings(targets: Sequence[Hashes], needed: Sequence[int]) -> Postings:
    """`targets` holds the distinct fingerprints of each one."""
    values = np.concatenate([NO_HASHES, *targets])
    order = np.argsort(values)
    owners = np.repeat(np.arange(len(targets), dtype=np.uint32), [len(target) for target in targets])[order]
    del order
    values.sort()
    is_first = run_starts(values)
    is_alone = is_first.copy()
    is_alone[:-1] &= is_first[1:]
    # Most values have one holder, and a target's own are a group. Only the others need comparing.
    has_own = np.zeros(len(targets), np.bool_)
    has_own[owners[is_alone]] = True
    loners = np.flatnonzero(has_own)
    shared_groups, sizes, sharers = _groups(owners[~is_alone], is_first[~is_alone], len(targets))
    group_of = (np.cumsum(has_own) - 1).astype(np.uint32)[owners[is_first]]
    del owners
    group_of[~is_alone[is_first]] = len(loners) + shared_groups
    group_starts = np.concatenate([np.arange(len(loners) + 1), len(loners) + np.cumsum(sizes)])
    members = np.concatenate([loners, sharers]).astype(np.uint32)
    return Postings(values[is_first], group_of, group_starts.astype(np.uint32), members, np.array(needed, np.uint32))


def _groups(owners: Numbers, is_first: NDArray[np.bool_], targets: int) -> tuple[Indexes, Indexes, Indexes]:
    """Each run of `owners` gets a group. Returns those, the size of each group, and each one's sorted members."""
    starts = np.flatnonzero(is_first)
    signatures = np.add.reduceat(_scattered(targets)[owners], starts)
    _, examples, group_of = np.unique(signatures, return_index=True, return_inverse=True)
    sizes = np.diff(starts, append=len(owners))[examples]
    members = owners[np.repeat(starts[examples] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())]
    bases = np.repeat(np.arange(len(sizes)) * targets, sizes)
    return group_of, sizes, np.sort(bases + members) - bases


def _scattered(count: int) -> Hashes:
    """Numbers so unrelated that a sum of some of them tells which they were."""
    numbers = np.arange(1, count + 1, dtype=np.uint64)
    for multiplier in WORD_MULTIPLIERS:
        numbers = mixed(numbers, multiplier)
    return numbers


class Sought(NamedTuple):
    """What a scan probes. All postings number the targets alike, and a target is in one of them at most.

    `postings` meet the fingerprints of a document and of its views, and the blind ones if `blind`. `small` meets all
    their shingles, and the fingerprints of their numbers if `numbers`. `phrases` meet the document's own phrases.
    """

    postings: Postings
    small: Postings
    blind: bool
    numbers: bool = False
    phrases: Postings = build_postings([], [])


class Scores(NamedTuple):
    """What a batch's documents hold. Places are those of values in `Sought.postings`.

    `ranked` has a row of document, target and hits for each document with enough hits that entered the target's best
    so far, or was the first such to hold one of its values. `firsts` has document, target and place for each of those
    values. `shared` has document and place for all that a ranked document holds. `nominated` has document, target and
    hits wherever enough phrases are shared. All four are sorted.
    """

    ranked: Indexes
    shared: Indexes
    firsts: Indexes
    nominated: Indexes
    most_words: int


class BatchPrints(NamedTuple):
    """Document after document, `counts` distinct `values` in no stated order. `words` is 0 on the blind channel."""

    values: Hashes
    counts: Indexes
    words: Indexes


class Scorer(Protocol):
    """One scan, on one thread. Of documents with equal hits, the earlier ranks higher."""

    def score(self, data: memoryview, offsets: Indexes) -> Scores:
        """Score the documents that lie between consecutive `offsets`."""

    def document_counts(self) -> Indexes:
        """For each target, how many documents had enough hits."""


def fingerprint(text: bytes | memoryview) -> tuple[Hashes, int]:
    """The sorted, distinct fingerprints of `text`, and its number of words."""
    if backend.backend_name() != "c":
        return reference.fingerprint(bytes(text))
    return _from_kernel(text, WORDS)


def all_shingles(text: bytes | memoryview) -> Hashes:
    """Sorted and distinct. The fingerprints are some of them."""
    return _from_kernel(text, SHINGLES)[0] if backend.backend_name() == "c" else reference.all_shingles(bytes(text))


def held_in(texts: Iterable[bytes], wanted: Mapping[int, Hashes]) -> list[Hashes]:
    """For each channel of `wanted`, those of its values that any of the texts has. One text is in memory at a time."""
    held = [np.zeros(len(values), np.bool_) for values in wanted.values()]
    sought = [(*pair, _sieve(pair[1]), marks) for pair, marks in zip(wanted.items(), held, strict=True) if len(marks)]
    for text in texts if sought else ():
        for channel, values, sieve, marks in sought:
            if found := sieve(text, channel):
                marks[values.searchsorted(np.frombuffer(found, np.uint64))] = True
    return [values[marks] for values, marks in zip(wanted.values(), held, strict=True)]


def _sieve(wanted: Hashes) -> Callable[[bytes, int], bytes]:
    if backend.backend_name() == "c":
        return backend.sieve_of(np.require(wanted, requirements=("C", "A")).data)
    values_of: dict[int, Callable[[bytes], Hashes]] = {
        SHINGLES: reference.all_shingles,
        SHINGLES + VIEWS_ALONE: lambda text: _union(map(reference.all_shingles, views_of(text))),
        BLIND: reference.blind_fingerprint,
    }
    return lambda text, channel: (values := values_of[channel](text))[among(values, wanted)].tobytes()


def blind_fingerprint(text: bytes | memoryview) -> Hashes:
    """The sorted, distinct fingerprints of the shape of code, whatever its names, strings and comments."""
    return _from_kernel(text, BLIND)[0] if backend.backend_name() == "c" else reference.blind_fingerprint(bytes(text))


def numbers_fingerprint(text: bytes) -> Hashes:
    """The sorted, distinct fingerprints of the runs of digits in `text`."""
    is_c = backend.backend_name() == "c"
    return (_from_kernel(text, NUMBERS) if is_c else reference.fingerprint(numbers_view(text)))[0]


def word_hashes(text: bytes | memoryview) -> Hashes:
    """One for each word, in order."""
    if backend.backend_name() != "c":
        return reference.word_hashes(bytes(text))
    from bundlekit._fingerprint import _kernel

    return np.frombuffer(_kernel.fingerprint(text, backend.WIDEST, WORD_HASHES)[0], np.uint64)


def fingerprint_batch(
    data: bytes | memoryview, offsets: Indexes, *, blind: bool = False, unwrap: bool = False
) -> BatchPrints:
    """With `unwrap`, which is for a corpus's documents, the values of each one's unwrapped views are added."""
    if backend.backend_name() == "c":
        return _batch_from_kernel(data, offsets, (BLIND if blind else WORDS) + UNWRAPPED * unwrap)
    each = []
    for start, end in pairwise(offsets.tolist()):
        texts = _with_views(bytes(data[start:end])) if unwrap else [bytes(data[start:end])]
        prints = [(blind_fingerprint(text), 0) if blind else fingerprint(text) for text in texts]
        each.append((_union(values for values, _ in prints), prints[0][1]))
    return BatchPrints(
        np.concatenate([NO_HASHES, *(values for values, _ in each)]),
        np.array([len(values) for values, _ in each], np.int64),
        np.array([words for _, words in each], np.int64),
    )


def _with_views(text: bytes) -> list[bytes]:
    return [text, *views_of(text)]


def _union(sets: Iterable[Hashes]) -> Hashes:
    return np.unique(np.concatenate([NO_HASHES, *sets]))


def few_words(data: bytes | memoryview, offsets: Indexes) -> Indexes:
    """Each document's number of words, which may stop anywhere from SURE_RUN on."""
    if backend.backend_name() == "c":
        return _batch_from_kernel(data, offsets, FEW_WORDS).words
    return fingerprint_batch(data, offsets).words


def _batch_from_kernel(data: bytes | memoryview, offsets: Indexes, channel: int) -> BatchPrints:
    from bundlekit._fingerprint import _kernel

    values, starts, words = _kernel.fingerprint_batch(data, offsets.data, channel)
    bounds = np.frombuffer(starts, np.int64)
    return BatchPrints(np.frombuffer(values, np.uint64), bounds[1:] - bounds[:-1], np.frombuffer(words, np.int64))


def _from_kernel(text: bytes | memoryview, channel: int) -> tuple[Hashes, int]:
    from bundlekit._fingerprint import _kernel

    found, words = _kernel.fingerprint(text, backend.WIDEST, channel)
    values = np.frombuffer(found, np.uint64).copy()
    values.sort()
    return values[run_starts(values)], words


def locate(text: bytes) -> Located:
    if backend.backend_name() != "c":
        return reference.locate(text)
    from bundlekit._fingerprint import _kernel

    values, first_lines, last_lines = np.frombuffer(_kernel.locate(text), np.int64).reshape(-1, 3).T
    return Located(values.astype(np.uint64), first_lines, last_lines)


def new_scorer(sought: Sought, keep: int) -> Scorer:
    return (KernelScorer if backend.backend_name() == "c" else NumpyScorer)(sought, keep)


def _scores(ranked: bytes, shared: bytes, firsts: bytes, nominated: bytes, most_words: int) -> Scores:
    def rows(flat: bytes, width: int) -> Indexes:
        table = np.ndarray((len(flat) // 8 // width, width), np.int64, flat)
        return table[np.lexsort(table.T[::-1])] if flat else table

    return Scores(rows(ranked, 3), rows(shared, 2), rows(firsts, 3), rows(nominated, 3), most_words)


class KernelScorer:
    def __init__(self, sought: Sought, keep: int, widest: int = backend.WIDEST) -> None:
        from bundlekit._fingerprint import _kernel

        self._kernel, self._sought = _kernel, sought
        self._states = (
            _kernel.new_scorer(sought.postings.table, keep, True, widest),
            _kernel.new_scorer(sought.small.table, keep, False, widest),
            _kernel.new_scorer(sought.phrases.table, 0, False, widest),
        )

    def score(self, data: memoryview, offsets: Indexes) -> Scores:
        ranked, small, shared, firsts, nominated, most_words = self._kernel.score(
            self._states, self._sought.blind, self._sought.numbers, data, offsets.data
        )
        return _scores(ranked + small, shared, firsts, nominated, most_words)

    def document_counts(self) -> Indexes:
        counts, small = (np.frombuffer(self._kernel.document_counts(state), np.int64) for state in self._states[:2])
        return counts + small

    def steps_taken(self) -> int:
        """The work so far of crediting targets with hits."""
        return sum(map(self._kernel.steps_taken, self._states))


class NumpyScorer:
    def __init__(self, sought: Sought, keep: int) -> None:
        self._sought = sought
        self._best = np.zeros((len(sought.postings.needed), keep), np.int64)
        self._documents = np.zeros(len(sought.postings.needed), np.int64)
        self._held: set[tuple[int, int]] = set()

    def score(self, data: memoryview, offsets: Indexes) -> Scores:
        sought, most_words = self._sought, 0
        ranked, shared, firsts, nominated = (array("q") for _ in range(4))
        for document, (start, end) in enumerate(pairwise(offsets.tolist())):
            texts, before = _with_views(bytes(data[start:end])), len(ranked)
            words = list(map(reference.word_hashes, texts))
            shingles = list(map(reference.shingle_hashes, words))
            most_words = max(most_words, len(words[0]))
            blind = map(reference.blind_fingerprint, texts if sought.blind else ())
            numbers = (reference.fingerprint(numbers_view(text))[0] for text in texts if sought.numbers)
            found = sought.postings.find(_union([*map(reference.window_minima, shingles), *blind]))
            for target, places in self._matched(sought.postings, found):
                new = [place for place in places if (target, place) not in self._held]
                self._held.update((target, place) for place in new)
                firsts.extend(number for place in new for number in (document, target, place))
                if self._rank(target, len(places)) or new:
                    ranked.extend((document, target, len(places)))
            for target, places in self._matched(sought.small, sought.small.find(_union([*shingles, *numbers]))):
                if self._rank(target, len(places)):
                    ranked.extend((document, target, len(places)))
            if len(ranked) > before:
                shared.extend(number for place in found.tolist() for number in (document, place))
            phrases = sought.phrases.find(np.unique(reference.shingle_hashes(words[0], PHRASE)))
            for target, places in self._matched(sought.phrases, phrases):
                nominated.extend((document, target, len(places)))
        return _scores(ranked.tobytes(), shared.tobytes(), firsts.tobytes(), nominated.tobytes(), most_words)

    def document_counts(self) -> Indexes:
        return self._documents

    def _matched(self, postings: Postings, found: Numbers) -> Iterator[tuple[int, list[int]]]:
        """Each target that has enough of the places, with those."""
        if not len(found):
            return
        groups, starts = postings.group_of[found], postings.group_starts
        which, members = expanded(starts[groups].astype(np.int64), starts[groups + 1].astype(np.int64))
        owners = postings.members[members]
        enough = (np.bincount(owners, minlength=len(postings.needed)) >= postings.needed)[owners]
        places: defaultdict[int, list[int]] = defaultdict(list)
        for target, place in zip(owners[enough].tolist(), found[which[enough]].tolist(), strict=True):
            places[target].append(place)
        yield from places.items()

    def _rank(self, target: int, hits: int) -> bool:
        self._documents[target] += 1
        if hits <= self._best[target, 0]:
            return False
        self._best[target, 0] = hits
        self._best[target].sort()
        return True


def digest_batch(
    data: memoryview, offsets: Indexes, wanted: tuple[Indexes, Hashes] | None = None, widest: int = backend.WIDEST
) -> NDArray[np.void]:
    """A `DIGESTED` row for each document that is not empty, in order.

    With `wanted`, only for those that have one of its sorted sizes, and one of its sorted first 8 bytes of a digest.
    """
    if backend.backend_name() == "c":
        from bundlekit._fingerprint import _kernel

        sieves = (each.data for each in wanted or ())
        if (rows := _kernel.digest_batch(widest, data, offsets.data, *sieves)) is not None:
            return np.frombuffer(rows, DIGESTED)
    sizes, text = offsets[1:] - offsets[:-1], data.cast("B") if len(data) else data
    documents = np.flatnonzero(among(sizes, wanted[0]) & (sizes > 0) if wanted else sizes)
    spans = map(slice, offsets[documents].tolist(), offsets[documents + 1].tolist())
    digests = b"".join([blake3(text[span]).digest() for span in spans])
    found = np.empty(len(documents), DIGESTED)
    found["document"], found["digest"] = documents, np.frombuffer(digests, "V32")
    return found[among(prefixes_of(found), wanted[1])] if wanted else found


def prefixes_of(rows: NDArray[np.void]) -> Hashes:
    return np.ascontiguousarray(rows["digest"]).view("<u8")[::4]
