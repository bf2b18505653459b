"""The usual MinHash-LSH pipeline, with datasketch: whole documents, 5-word shingles, Jaccard similarity of 0.7."""

import re
from collections.abc import Iterable

import numpy as np
from datasketch import LeanMinHash, MinHash, MinHashLSH

PERMUTATIONS = 128
SHINGLE_WORDS = 5
THRESHOLD = 0.7


def signatures(texts: Iterable[str]) -> np.ndarray:
    return np.array([each.hashvalues for each in MinHash.generator(map(_shingles, texts), num_perm=PERMUTATIONS)])


def candidates(queries: np.ndarray, documents: np.ndarray) -> list[list[int]]:
    """For each query, the documents that share a band with it. A text too short for a shingle matches nothing."""
    index, empty = MinHashLSH(threshold=THRESHOLD, num_perm=PERMUTATIONS), MinHash(num_perm=PERMUTATIONS)

    def sketch(values: np.ndarray) -> LeanMinHash:
        lean = LeanMinHash(empty)
        lean.hashvalues = values
        return lean

    for row, values in enumerate(documents):
        if not np.array_equal(values, empty.hashvalues):
            index.insert(row, sketch(values))
    return [index.query(sketch(values)) for values in queries]


def _shingles(text: str) -> set[bytes]:
    # Without punctuation, so that the peer too is blind to a change of quotes.
    words = re.findall(rb"\w+", text.encode().lower())
    return set(map(b" ".join, zip(*(words[start:] for start in range(SHINGLE_WORDS)), strict=False)))
