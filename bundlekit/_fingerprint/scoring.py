"""Fingerprinting texts and scoring them against postings, in C where it was built and else in NumPy."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from bundlekit._fingerprint import backend, reference
from bundlekit._fingerprint import blind as blind_reference
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes, Numbers, expanded, run_starts
from bundlekit._fingerprint.backend import BLIND, FEW_WORDS, SHINGLES, WORDS
from bundlekit._fingerprint.postings import Postings
from bundlekit._fingerprint.reference import Located


class Sought(NamedTuple):
    """What a scan probes. Both postings number the targets alike, and a target is in one of them at most.

    `postings` meet a document's fingerprints, and its blind ones if `blind`. `small` meets all its shingles.
    """

    postings: Postings
    small: Postings
    blind: bool


class Scores(NamedTuple):
    """What a batch's documents hold. Places are those of values in `Sought.postings`.

    `ranked` has a row of document, target and hits for each document with enough hits that entered the target's best
    so far, or was the first such to hold one of its values. `firsts` has document, target and place for each of those
    values. `shared` has document and place for all that a ranked document holds. All three are sorted.
    """

    ranked: Indexes
    shared: Indexes
    firsts: Indexes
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


def blind_fingerprint(text: bytes | memoryview) -> Hashes:
    """The sorted, distinct fingerprints of the shape of code, whatever its names, strings and comments."""
    return _from_kernel(text, BLIND)[0] if backend.backend_name() == "c" else blind_reference.fingerprint(bytes(text))


def fingerprint_batch(
    data: bytes | memoryview, offsets: Indexes, *, blind: bool = False, unwrap: bool = False
) -> BatchPrints:
    """With `unwrap`, which is for a corpus's documents, the values of each one's unwrapped views are added."""
    if backend.backend_name() == "c":
        return _batch_from_kernel(data, offsets, BLIND if blind else WORDS)
    texts = (data[start:end] for start, end in pairwise(offsets.tolist()))
    each = [(blind_fingerprint(text), 0) if blind else fingerprint(text) for text in texts]
    return BatchPrints(
        np.concatenate([NO_HASHES, *(values for values, _ in each)]),
        np.array([len(values) for values, _ in each], np.int64),
        np.array([words for _, words in each], np.int64),
    )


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


def _sorted(numbers: bytes | list[int], width: int) -> Indexes:
    flat = np.frombuffer(numbers, np.int64) if isinstance(numbers, bytes) else np.array(numbers, np.int64)
    rows = flat.reshape(-1, width)
    return rows[np.lexsort(rows.T[::-1])] if len(rows) else rows


class KernelScorer:
    def __init__(self, sought: Sought, keep: int, widest: int = backend.WIDEST) -> None:
        from bundlekit._fingerprint import _kernel

        self._kernel, self._blind = _kernel, sought.blind
        self._states = [
            _kernel.new_scorer(each.table, keep, covers, widest)
            for each, covers in ((sought.postings, True), (sought.small, False))
        ]

    def score(self, data: memoryview, offsets: Indexes) -> Scores:
        ranked, small, shared, firsts, most_words = self._kernel.score(
            self._states[0], self._states[1], self._blind, data, offsets.data
        )
        return Scores(_sorted(ranked + small, 3), _sorted(shared, 2), _sorted(firsts, 3), most_words)

    def document_counts(self) -> Indexes:
        counts, small = (np.frombuffer(self._kernel.document_counts(state), np.int64) for state in self._states)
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
        postings, small, blind = self._sought
        ranked, shared, firsts, most_words = list[int](), list[int](), list[int](), 0
        for document, (start, end) in enumerate(pairwise(offsets.tolist())):
            text, before = bytes(data[start:end]), len(ranked)
            values, words = reference.fingerprint(text)
            most_words = max(most_words, words)
            found = postings.find(np.union1d(values, blind_reference.fingerprint(text if blind else b"")))
            for target, places in self._matched(postings, found):
                new = [place for place in places if (target, place) not in self._held]
                self._held.update((target, place) for place in new)
                firsts += (number for place in new for number in (document, target, place))
                if self._rank(target, len(places)) or new:
                    ranked += document, target, len(places)
            for target, places in self._matched(
                small, small.find(reference.all_shingles(text if len(small.values) else b""))
            ):
                if self._rank(target, len(places)):
                    ranked += document, target, len(places)
            if len(ranked) > before:
                shared += (number for place in found.tolist() for number in (document, place))
        return Scores(_sorted(ranked, 3), _sorted(shared, 2), _sorted(firsts, 3), most_words)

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
