import pickle
import random
from itertools import accumulate

import numpy as np
import pytest

from bundlekit._fingerprint.backend import backend_name
from bundlekit._fingerprint.scoring import (
    KernelScorer,
    NumpyScorer,
    Sought,
    build_postings,
    fingerprint,
    fingerprint_batch,
)

SCORERS = [NumpyScorer, *[KernelScorer] * (backend_name() == "c")]
KEEP = 3


def passage(chance, length):
    return " ".join(f"w{chance.randrange(10**9)}" for _ in range(length)) + " "


@pytest.mark.parametrize("scorer_type", SCORERS)
@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_those_of_plain_sets_even_with_headers_that_many_files_share(scorer_type, seed):
    chance = random.Random(seed)
    headers = [passage(chance, length) for length in (30, 45, 90)]
    bodies = [passage(chance, chance.randrange(10, 80)) for _ in range(300)]
    targets = [fingerprint(("".join(chance.sample(headers, 2)) + body).encode())[0] for body in bodies]
    documents = [
        "".join(chance.sample(headers, chance.randrange(3)) + chance.sample(bodies, chance.randrange(3))).encode()
        for _ in range(400)
    ]
    needed = [12] * len(targets)
    sought = Sought(build_postings(targets, needed), build_postings([each[:0] for each in targets], needed), False)
    scorer = scorer_type(pickle.loads(pickle.dumps(sought)), KEEP)
    ranked, _, firsts, *_ = scorer.score(
        memoryview(b"".join(documents)), np.array([0, *accumulate(map(len, documents))])
    )

    held = [set(fingerprint(document)[0].tolist()) for document in documents]
    counts = scorer.document_counts()
    for target, values in enumerate(set(each.tolist()) for each in targets):
        expected = sorted((-hits, row) for row, other in enumerate(held) if (hits := len(values & other)) >= 12)
        assert counts[target] == len(expected)
        found = sorted((-hits, row) for row, _, hits in ranked[ranked[:, 1] == target].tolist())
        assert found[:KEEP] == expected[:KEEP]
        first_holders = {
            value: row for _, row in sorted(expected, key=lambda each: -each[1]) for value in values & held[row]
        }
        rows, _, places = firsts[firsts[:, 1] == target].T
        assert sorted(zip(sought.postings.values[places].tolist(), rows.tolist(), strict=True)) == sorted(
            first_holders.items()
        )
        assert set(rows.tolist()) <= {row for _, row in found}


@pytest.mark.skipif(backend_name() != "c", reason="the C kernel is not built")
@pytest.mark.parametrize("offsets", [[0, 4], [-1, 2], [2, 1, 3], []])
def test_kernel_refuses_offsets_outside_the_data(offsets):
    nothing = build_postings([], [])
    with pytest.raises(ValueError, match="offsets"):
        fingerprint_batch(b"abc", np.array(offsets, np.int64))
    with pytest.raises(ValueError, match="offsets"):
        KernelScorer(Sought(nothing, nothing, False), KEEP).score(memoryview(b"abc"), np.array(offsets, np.int64))
