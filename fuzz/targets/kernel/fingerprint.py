"""The fingerprint kernel, on each vector path that the processor has, against NumPy and the BLAKE3 library."""

from itertools import pairwise

import numpy as np
from blake3 import blake3

from bundlekit._fingerprint import _kernel, minhash, reference, scoring
from bundlekit._fingerprint.arrays import Hashes, Indexes
from bundlekit._fingerprint.backend import NUMBERS, UNWRAPPED, WORD_HASHES
from bundlekit._fingerprint.scheme import PHRASE
from bundlekit._fingerprint.scoring import build_postings, digest_batch
from fuzz.inputs import EXAMPLE, small_files
from fuzz.targets.kernel.buffers import Checks, exact

WORDS = [b"\\u00e9", b"\\ud83d\\ude00", b"\\\\\\n", "漢字、ก𠀀".encode(), b'"""', b"/*", b"*/", b"import ", b"a " * 40]
_LEVELS = range(3)
_BLOCK = 4096


def words(data: bytes) -> None:
    text = _across_blocks(data)
    _agree(text, 0, reference.fingerprint(text)[0])
    _agree(text, 1, reference.all_shingles(text))
    assert _kernel.fingerprint(exact(text))[1] == reference.fingerprint(text)[1]
    located = np.frombuffer(_kernel.locate(exact(text)), np.uint64).reshape(-1, 3).T
    assert located.tolist() == [column.tolist() for column in reference.locate(text)]


def blinded(data: bytes) -> None:
    text = _across_blocks(data)
    _agree(text, 2, reference.blind_fingerprint(text))


def unwrapped(data: bytes) -> None:
    texts = [data, *reference.views_of(data)]
    words = np.concatenate(list(map(reference.word_hashes, texts)))
    for level in _LEVELS:
        assert _kernel.fingerprint(exact(data), level, WORD_HASHES + UNWRAPPED)[0] == words.tobytes(), level
    _agree(data, NUMBERS, reference.fingerprint(reference.numbers_view(data))[0])


def batches(data: bytes) -> None:
    text, offsets, documents = _documents(data * (1 + len(data) % 5))
    wanted = [reference.fingerprint(document)[0] for document in documents]
    hashes = [blake3(document).digest() for document in documents if document]
    terms = np.concatenate(minhash._permutations())
    for level in _LEVELS:
        packed, bounds, _ = _kernel.fingerprint_batch(text, offsets.data, 0, level)
        values, starts = np.frombuffer(packed, np.uint64), np.frombuffer(bounds, np.int64).tolist()
        assert [sorted(values[start:end].tolist()) for start, end in pairwise(starts)] == [v.tolist() for v in wanted]
        assert digest_batch(text, offsets, None, level)["digest"].tolist() == hashes
        assert _kernel.signatures(exact(packed), bounds, terms.data, level) == b"".join(map(_signature, wanted))


def scores(data: bytes) -> None:
    """The documents are also the targets, so that there is something to find."""
    text, offsets, documents = _documents(data)
    large = [reference.fingerprint(document)[0] for document in documents]
    small = [reference.all_shingles(document) for document in documents]
    needed, none = [1 + len(document) % 4 for document in documents], np.empty(0, np.uint64)
    postings = build_postings([none if number % 3 == 2 else each for number, each in enumerate(large)], needed)
    shingles = build_postings([each if number % 3 == 2 else none for number, each in enumerate(small)], needed)
    phrases = [np.unique(reference.shingle_hashes(reference.word_hashes(document), PHRASE)) for document in documents]
    sought = scoring.Sought(postings, shingles, len(data) % 4 == 0, len(data) % 3 == 0, build_postings(phrases, needed))
    scorers: list[scoring.Scorer] = [scoring.KernelScorer(sought, 2, level) for level in _LEVELS]
    results = []
    for scorer in (scoring.NumpyScorer(sought, 2), *scorers):
        rounds = [scorer.score(text, offsets) for _ in range(2)]
        ranked = [[np.asarray(part).tolist() for part in each] for each in rounds]
        results.append((ranked, scorer.document_counts().tolist()))
    assert all(result == results[0] for result in results)


def _agree(text: bytes, channel: int, wanted: Hashes) -> None:
    for level in _LEVELS:
        found = np.frombuffer(_kernel.fingerprint(exact(text), level, channel)[0], np.uint64)
        assert np.array_equal(np.unique(found), wanted), (channel, level)


def _across_blocks(data: bytes) -> bytes:
    """The kernel reads a block at a time, so some texts are laid over the end of one."""
    return b" " * (_BLOCK - len(data) // 2) + data if len(data) % 3 == 0 else data


def _documents(data: bytes) -> tuple[memoryview, Indexes, list[bytes]]:
    documents = data.split(b"\0", 20)
    return exact(b"".join(documents)), np.cumsum([0, *map(len, documents)], dtype=np.int64), documents


def _signature(values: Hashes) -> bytes:
    factors, addends = minhash._permutations()
    mixed = values.astype(np.uint32)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):  # MurmurHash3's finaliser
        mixed = (mixed ^ mixed >> np.uint32(shift)) * np.uint32(multiplier)
    permuted = mixed[:, None] * factors + addends
    return bytes(permuted.min(axis=0, initial=0xFFFFFFFF).tobytes())


def _texts() -> list[bytes]:
    longest = max(small_files(EXAMPLE / "env", "*.py"), key=len)
    return [longest[:700], longest * 2, b" ".join(WORDS)]


def _wrapped_texts() -> list[bytes]:
    lines = _texts()[0].splitlines()
    forms = (b"a/b.py:%d:%b\n", b"[10:%d] INFO | %b\\n", b"<td>%d</td><span>%b&#x27;&lt;</span><br>")
    return [b"".join(form % line for line in enumerate(lines)) for form in forms]


def _lists_of_texts() -> list[bytes]:
    text = _texts()[0]
    return [b"\0".join([text, text[200:], text[:120], b"", text[:500]])]


CHECKS: Checks = {
    words: _texts,
    blinded: _texts,
    unwrapped: _wrapped_texts,
    batches: _lists_of_texts,
    scores: _lists_of_texts,
}
