"""The portable, AVX2 and AVX-512 paths give the same results, and crowded fingerprints cost little work."""

import random
from itertools import accumulate, pairwise

import numpy as np
import pytest
from blake3 import blake3

from bundlekit._fingerprint import minhash
from bundlekit._fingerprint.backend import BLIND, SHINGLES, WORDS, backend_name
from bundlekit._fingerprint.reference import shingle_hashes, word_hashes
from bundlekit._fingerprint.scheme import PHRASE, SURE_RUN
from bundlekit._fingerprint.scoring import (
    KernelScorer,
    NumpyScorer,
    Sought,
    all_shingles,
    build_postings,
    digest_batch,
    few_words,
    fingerprint,
    fingerprint_batch,
    prefixes_of,
)

pytestmark = pytest.mark.skipif(backend_name() != "c", reason="the C kernel is not built")
each_level = pytest.mark.parametrize("widest", range(3))
KEEP, NEEDED = 5, 6
CODE_PIECES = [
    *(b'"""', b"'''", b"/*", b"*/", b"* ", b"//", b"\n", b" ", b" " * 18, b"if", b"continue", b"continues", b".or"),
    *(b",)", b"9", b"x" * 30, b"\\n", b"a.b(c=", "é".encode()),
    *(bytes([byte]) for byte in b"\"'`#/*+-|:)]}([{,.=<$_\t\r\0a"),
]


def passage(chance, length):
    return " ".join(f"w{chance.randrange(10**9)}" for _ in range(length)).encode() + b" "


def batch_of(texts):
    return memoryview(b"pad" + b"".join(texts)), np.array(list(accumulate(map(len, texts), initial=3)))


def sought(words, small=()):
    none, needed = np.empty(0, np.uint64), [NEEDED] * (len(words) + len(small))
    return Sought(
        build_postings([*words, *[none] * len(small)], needed),
        build_postings([*[none] * len(words), *small], needed),
        False,
    )


def test_every_path_finds_the_same_blind_fingerprints():
    from bundlekit._fingerprint import _kernel

    chance, telling = random.Random(1), 0
    for _ in range(1500):
        text = b"".join(chance.choices(CODE_PIECES, [chance.random() ** 3 for _ in CODE_PIECES], k=400))
        plain, *others = (_kernel.fingerprint(text, widest, 2) for widest in range(3))
        assert others == [plain, plain], text
        telling += bool(plain[0])
    assert telling > 1000


@each_level
@pytest.mark.parametrize("channel", [WORDS, SHINGLES, BLIND])
def test_a_document_may_end_anywhere_in_a_vector_or_a_block(widest, channel):
    from bundlekit._fingerprint import _kernel

    code = b"".join(b'if (a%d.b = {c, "\xc3\xa9\\u0041"}) return d%d;\n' % (line, line) for line in range(130))
    # What follows each document would lengthen its last word, character or escape.
    for length in (*range(400), *range(4700, 5150)):
        found, _, words = _kernel.fingerprint_batch(code, np.array([0, length], np.int64), channel, widest)
        alone, count = _kernel.fingerprint(code[:length], 0, channel)
        assert set(memoryview(found).cast("Q")) == set(memoryview(alone).cast("Q")), length
        assert memoryview(words).cast("Q")[0] == count
    assert found


@each_level
@pytest.mark.parametrize("unrelated", [0, 300_000], ids=["a filter in the cache", "a large filter"])
def test_every_path_scores_as_numpy_does(widest, unrelated):
    chance = random.Random(2)
    texts = [passage(chance, length) for length in (12, 14, 40, 70, 700, 2000)]
    others = np.unique(np.random.default_rng(2).integers(0, 1 << 64, unrelated, np.uint64))
    wanted = sought([*(fingerprint(text)[0] for text in texts[2:]), others], list(map(all_shingles, texts[:2])))
    phrases = [np.unique(shingle_hashes(word_hashes(text), PHRASE)) for text in [*texts, b""]]
    wanted = wanted._replace(numbers=True, phrases=build_postings(phrases, [NEEDED] * len(phrases)))
    batch = batch_of([b"".join(chance.sample(texts, chance.randrange(3))) for _ in range(25)])
    ours, theirs = KernelScorer(wanted, KEEP, widest), NumpyScorer(wanted, KEEP)
    np.testing.assert_equal(ours.score(*batch), theirs.score(*batch))
    assert ours.document_counts().tolist() == theirs.document_counts().tolist()
    assert np.count_nonzero(ours.document_counts()) == len(texts)


@each_level
def test_digests_are_blake3_at_every_shape_of_tree(widest):
    chance = random.Random(3)
    sizes = [*range(130), *(1024 * chunks + step for chunks in [*range(1, 20), 64, 257] for step in (-1, 0, 1))]
    texts = [chance.randbytes(size) for size in chance.sample(sizes, len(sizes))]
    rows = digest_batch(*batch_of(texts), widest=widest)
    assert rows.tolist() == [(number, blake3(text).digest()) for number, text in enumerate(texts) if text]

    chosen, other_size = rows[::7], len(texts[rows["document"][0]])
    lengths = np.array(sorted(set(sizes) - {other_size}))
    wanted = lengths, np.sort(prefixes_of(chosen))
    assert digest_batch(*batch_of(texts), wanted, widest).tolist() == chosen[1:].tolist()
    assert not len(digest_batch(*batch_of(texts), (lengths[:0], wanted[1][:0]), widest))


@each_level
def test_signatures_are_those_of_datasketch(widest):
    from bundlekit._fingerprint import _kernel

    counts = np.array([0, 1, 700, 0, 70_000, 9])
    values = np.random.default_rng(4).integers(0, 1 << 64, counts.sum(), np.uint64)
    found = _kernel.signatures(values, np.append(0, counts.cumsum()), np.concatenate(minhash._permutations()), widest)
    assert found == minhash._by_datasketch(values, counts).tobytes()


def test_few_words_is_exact_below_a_window():
    lengths = [*range(20), 3000]
    texts = [b"word".ljust(gap) * length for gap in (5, 900) for length in lengths]
    assert np.minimum(few_words(*batch_of(texts)), SURE_RUN).tolist() == [min(n, SURE_RUN) for n in lengths] * 2
    assert fingerprint_batch(*batch_of(texts)).words.tolist() == lengths * 2


def test_a_line_repeated_costs_its_targets_no_more_than_one_copy():
    line = passage(random.Random(5), 60) + b"\n"
    wanted, steps = sought([fingerprint(line * 2)[0]] * 50), []
    for copies in (2, 20_000):
        scorer = KernelScorer(wanted, KEEP)
        assert len(scorer.score(*batch_of([line * copies])).ranked) == 50
        steps.append(scorer.steps_taken())
    assert steps == [50, 50]


def test_a_header_that_thousands_share_is_not_credited_for_each_document():
    chance = random.Random(6)
    header = passage(chance, 60)
    scorer = KernelScorer(sought([fingerprint(header + passage(chance, 30))[0] for _ in range(2000)]), KEEP)
    ranked, *_ = scorer.score(*batch_of([header] * 3000))
    assert scorer.document_counts().tolist() == [3000] * 2000
    assert len(ranked) == KEEP * 2000
    assert scorer.steps_taken() < 20 * 2000


def test_common_idioms_in_ever_new_mixtures_credit_nobody():
    chance = random.Random(7)
    idioms = [passage(chance, 6) for _ in range(40)]
    values = np.concatenate(list(map(all_shingles, idioms)))
    targets = [np.sort(values[chance.sample(range(40), 20)]) for _ in range(2000)]
    bodies = [passage(chance, 9) for _ in range(3)]
    targets[:3] = (np.union1d(values, all_shingles(body)) for body in bodies)
    scorer = KernelScorer(sought([], targets), KEEP)
    texts = [b"".join(chance.sample(idioms, NEEDED - 1)) + chance.choice(bodies) for _ in range(1000)]
    scorer.score(*batch_of(texts))
    assert scorer.document_counts()[:3].tolist() == [sum(body in text for text in texts) for body in bodies]
    assert not scorer.document_counts()[3:].any()
    assert scorer.steps_taken() < 10 * len(texts)


def test_postings_list_the_holders_of_each_value():
    chance = random.Random(8)
    targets = [sorted(chance.sample(range(500), chance.choice([0, 1, 30]))) for _ in range(60)]
    postings = build_postings([np.array(each, np.uint64) for each in targets], [1] * 60)
    groups = [postings.members[start:stop].tolist() for start, stop in pairwise(postings.group_starts.tolist())]
    assert postings.values.tolist() == sorted({value for each in targets for value in each})
    for value, group in zip(postings.values.tolist(), postings.group_of.tolist(), strict=True):
        assert groups[group] == [number for number, each in enumerate(targets) if value in each]
