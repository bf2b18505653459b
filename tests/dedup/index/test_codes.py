import numpy as np
import pytest
from datasketch import MinHash

from bundlekit._dedup import index_segment
from bundlekit._fingerprint import minhash


@pytest.mark.parametrize("bits", [bits for _, bits in index_segment.KEY_BITS])
@pytest.mark.parametrize(("pairs", "documents"), [(1, 1), (7, 3), (9, 1), (5000, 700), (3000, 70000)])
def test_every_pair_comes_back_and_no_other(bits, pairs, documents):
    chance = np.random.default_rng(pairs)
    pool = np.append(chance.integers(0, 1 << bits, pairs // 2), [0, (1 << bits) - 1])
    keys, owners = chance.choice(pool, pairs), chance.integers(0, documents, pairs)
    expected = set(zip(keys.tolist(), owners.tolist(), strict=True))
    code = index_segment.invert(keys, owners, bits, documents)
    assert set(zip(*index_segment.every_pair(code, documents), strict=True)) == expected
    asked = np.unique(np.concatenate([pool, pool ^ 1]))
    places, found = index_segment.look_up(code, documents, asked)
    assert sorted(zip(asked[places], found, strict=True)) == sorted(expected)


def test_signatures_equal_datasketch_bit_for_bit():
    counts = np.array([0, 1, 6, 0, 300, 65229, 70000, 17, 0])
    values = np.random.default_rng(0).integers(0, 1 << 64, counts.sum(), np.uint64)
    for ours, each in zip(minhash.signatures(values, counts), np.split(values, np.cumsum(counts)[:-1]), strict=True):
        theirs = MinHash(64, seed=1, scheme="affine32", hashfunc=lambda value: value & 0xFFFFFFFF)
        theirs.update_batch(each.tolist())
        assert ours.tolist() == theirs.hashvalues.tolist()


@pytest.mark.parametrize("length", [16, 32, 64])
def test_bands_find_similar_sets_once_and_no_others(length):
    values = np.random.default_rng(1).integers(0, 1 << 64, (400, 200), np.uint64)
    ours, theirs = (
        minhash.truncated(minhash.signatures(sets.ravel(), np.full(400, 180)), length)
        for sets in (values[:, :180], values[:, 20:])
    )
    left, right, jaccard = map(np.concatenate, zip(*minhash.similar(ours, theirs), strict=True))
    assert left.tolist() == right.tolist()
    assert len(left) == len(set(left)) >= 396
    assert jaccard.mean() == pytest.approx(0.8, abs=0.02)
