"""Similar repos: MinHash-LSH proposes pairs, and their samples decide."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from bundlekit._audit.families.judging import SIMILAR_REPOS
from bundlekit._audit.families.model import Link
from bundlekit._audit.families.postings import flattened, neighbours
from bundlekit._audit.families.samples import Sample, overlap
from bundlekit._fingerprint.arrays import Indexes, runs_in
from bundlekit._fingerprint.minhash import PERMUTATIONS, Signatures, signatures
from bundlekit._fingerprint.stoplists import is_stock

_AGREEMENT = 20
"""Of 64 values. A pair right at the threshold falls short once in a thousand times."""
_MOST_MISSES = 3
_BLOCK = 4096


def similar_repos(repos: Sequence[Sample], joined: Callable[[int, int], bool]) -> Iterator[Link]:
    """Enough links to connect them. A pair that is already `joined` when its turn comes is not looked at."""
    first: dict[Sample, int] = {}
    for row, repo in enumerate(repos):
        if repo:
            first.setdefault(repo, row)
    if sum(map(bool, repos)) < 2:
        return
    whole, stock, has_own = _sketched(list(first))
    rows = [row for row, own in zip(first.values(), has_own, strict=True) if own]
    telling = set(rows)
    for row, repo in enumerate(repos):
        if repo and first[repo] != row and first[repo] in telling:
            yield Link(row, first[repo], "they have the same repo")
    misses: Counter[int] = Counter()
    for pair in _candidates(whole[has_own]):
        later, earlier = rows[pair >> 32], rows[pair & 0xFFFFFFFF]
        if misses[later] < _MOST_MISSES and not joined(later, earlier):
            similarity = overlap(repos[later], repos[earlier], stock).jaccard()
            if similarity >= SIMILAR_REPOS:
                yield Link(later, earlier, f"their repos are {similarity:.0%} alike")
            else:
                misses[later] += 1


def _sketched(repos: list[Sample]) -> tuple[Signatures, set[int], list[bool]]:
    """Signatures without licences and scaffolding, the values so left out, and whether each repo has any other."""
    whole, has_own = np.empty((len(repos), PERMUTATIONS), np.uint32), []
    stock: set[int] = set()
    for start in range(0, len(repos), _BLOCK):
        values, sizes = flattened(repos[start : start + _BLOCK])
        wide = values.astype(np.uint64)
        own = ~is_stock(wide)
        stock.update(values[~own].tolist())
        counts = np.add.reduceat(own, np.cumsum(sizes) - sizes, dtype=np.int64)
        whole[start : start + _BLOCK] = signatures(wide[own], counts)
        has_own += (counts > 0).tolist()
    return whole, stock, has_own


def _candidates(whole: Signatures) -> Iterator[int]:
    """The likeliest first. With 32 bands of two values, a pair at the threshold shares none once in 10,000 times."""
    found: list[Indexes] = []
    for band in whole.view(np.uint64).T:
        rows = np.argsort(band, kind="stable")
        pairs = neighbours(rows, *runs_in(band[rows]))[1]
        found.append(pairs[_agreement(whole, pairs) >= _AGREEMENT])
    pairs = np.sort(np.concatenate(found))
    pairs = pairs[runs_in(pairs)[0]]
    pairs = pairs[np.argsort(PERMUTATIONS - _agreement(whole, pairs), kind="stable")]
    for start in range(0, len(pairs), _BLOCK):
        yield from pairs[start : start + _BLOCK].tolist()


def _agreement(whole: Signatures, pairs: Indexes) -> NDArray[np.uint8]:
    agreeing = np.empty(len(pairs), np.uint8)
    for start in range(0, len(pairs), _BLOCK):
        block = pairs[start : start + _BLOCK]
        agreeing[start : start + _BLOCK] = (whole[block >> 32] == whole[block & 0xFFFFFFFF]).sum(axis=1)
    return agreeing
