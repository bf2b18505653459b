"""Fingerprinting texts and scoring them against postings, in C where it was built and else in NumPy."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from bundlekit._fingerprint import backend, reference
from bundlekit._fingerprint.postings import Postings, run_starts
from bundlekit._fingerprint.reference import Hashes, Indexes, Located


class Scores(NamedTuple):
    """`ranked` has a row of document, target and hits for each document that entered a target's best so far."""

    ranked: Indexes
    most_words: int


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
    from bundlekit._fingerprint import _kernel

    found, words = _kernel.fingerprint(text)
    values = np.sort(np.frombuffer(found, np.uint64))
    return values[run_starts(values)], words


def locate(text: bytes) -> Located:
    if backend.backend_name() != "c":
        return reference.locate(text)
    from bundlekit._fingerprint import _kernel

    values, first_lines, last_lines = np.frombuffer(_kernel.locate(text), np.int64).reshape(-1, 3).T
    return Located(values.astype(np.uint64), first_lines, last_lines)


def new_scorer(postings: Postings, keep: int) -> Scorer:
    return (KernelScorer if backend.backend_name() == "c" else NumpyScorer)(postings, keep)


class KernelScorer:
    def __init__(self, postings: Postings, keep: int) -> None:
        from bundlekit._fingerprint import _kernel

        self._kernel = _kernel
        self._state = _kernel.new_scorer(postings.table, keep)

    def score(self, data: memoryview, offsets: Indexes) -> Scores:
        ranked, most_words = self._kernel.score(self._state, data, offsets.data)
        return Scores(np.frombuffer(ranked, np.int64).reshape(-1, 3), most_words)

    def document_counts(self) -> Indexes:
        return np.frombuffer(self._kernel.document_counts(self._state), np.int64)


class NumpyScorer:
    def __init__(self, postings: Postings, keep: int) -> None:
        self._postings = postings
        self._best = np.zeros((len(postings.needed), keep), np.int64)
        self._documents = np.zeros(len(postings.needed), np.int64)

    def score(self, data: memoryview, offsets: Indexes) -> Scores:
        ranked, most_words = [np.empty((0, 3), np.int64)], 0
        for document, (start, end) in enumerate(pairwise(offsets.tolist())):
            values, words = reference.fingerprint(bytes(data[start:end]))
            most_words = max(most_words, words)
            if len(found := self._postings.find(values)):
                ranked.append(self._rank(document, self._hits(self._postings.group_of[found].tolist())))
        return Scores(np.concatenate(ranked), most_words)

    def document_counts(self) -> Indexes:
        return self._documents

    def _hits(self, groups: list[int]) -> Indexes:
        starts, hits = self._postings.group_starts, np.zeros_like(self._documents)
        for group, count in Counter(groups).items():
            hits[self._postings.members[starts[group] : starts[group + 1]]] += count
        return hits

    def _rank(self, document: int, hits: Indexes) -> Indexes:
        enough = hits >= self._postings.needed
        self._documents += enough
        targets = np.flatnonzero(enough & (hits > self._best[:, 0]))
        self._best[targets, 0] = hits[targets]
        self._best[targets] = np.sort(self._best[targets])
        return np.column_stack([np.full(len(targets), document), targets, hits[targets]])
