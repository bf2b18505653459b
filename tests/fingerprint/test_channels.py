import json
import keyword
import random
import re
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest

from bundlekit._fingerprint import backend, reference, scheme
from bundlekit._fingerprint.scoring import (
    KernelScorer,
    NumpyScorer,
    Sought,
    all_shingles,
    blind_fingerprint,
    build_postings,
    fingerprint,
    fingerprint_batch,
)

needs_kernel = pytest.mark.skipif(backend.backend_name() != "c", reason="the C kernel is not built")

CODE = '''
def settle(ledger, accounts, limit=None):
    """Pay what is due.

    If a debt is not paid, it is kept for later.
    """
    paid = {}
    for name, account in sorted(accounts.items(), key=lambda pair: pair[1].age):
        # The oldest goes first.
        if limit is not None and account.due > limit:
            raise Overdrawn("too much", account.due - limit)
        try:
            paid[name] = ledger.transfer(account.number, min(account.due, ledger.balance()))
        except Frozen as error:
            ledger.note("frozen", error)
            continue
        while ledger.pending and not ledger.pending[0].done:
            ledger.pending.pop().retry(after=account.age * ledger.patience)
    return [entry for entry in paid.values() if entry.amount >= ledger.least]
'''
PIECES = [
    *(bytes([byte]) for byte in range(256)),
    *(word.encode() + b" " for word in scheme.KEYWORDS),
    *[b"(", b"=", b".", b",", b")", b" ", b"\n", b"name ", b"x" * 40, b" " * 20] * 40,
    *[b'"""', b":'''", b':"""', b"'''", b"/*", b"*/", b"//", b"\n * ", b"\n*", b"\n+", b"\\n", b"\\\\r", b"\\t"] * 3,
    *[b"\\u0028", b"\\u005c", b"\\u000a", b"\\u00", b"\\u4e2d", b"functions", b"If", b"$", b"7up", b"'", b'"'] * 3,
]


def shape(text):
    return set(blind_fingerprint(text.encode()).tolist())


def renamed(code):
    return re.sub(r"[A-Za-z_]\w*", lambda word: word[0] if keyword.iskeyword(word[0]) else f"z{word[0][::-1]}", code)


def awkward_texts():
    chance = random.Random(2)
    yield from (b"".join(chance.choices(PIECES, k=count)) for count in [*range(0, 400, 2), *[9000] * 6])
    yield from (CODE.encode()[:end] for end in range(0, len(CODE), 7))
    yield from (unit * 6000 for unit in (b"a.b(c=", b"\\", b"/*", b"*", b":'''", b"(", b"'", b",)"))


@needs_kernel
def test_kernel_equals_reference_on_the_blind_and_small_channels():
    from bundlekit._fingerprint import _kernel

    telling = 0
    for text in awkward_texts():
        expected = reference.blind_fingerprint(text).tolist()
        assert blind_fingerprint(text).tolist() == expected
        telling += bool(expected)
        shingles = set(reference.all_shingles(text).tolist())
        for widest in range(3):
            assert set(np.frombuffer(_kernel.fingerprint(text, widest, 1)[0], np.uint64).tolist()) == shingles
    assert telling > 100


@pytest.mark.parametrize(
    "copy",
    [
        renamed(CODE),
        "\ufeff" + renamed(CODE).replace("    ", "\t").replace("\n", "\r\n").replace('"', "'"),
        CODE.replace("error)", "\n    error,\n)").replace(" = ", "="),
        CODE.replace("too much", "over (the) limit, if any").replace("The oldest", "x = f(y)").replace("Pay", "if (a)"),
        re.sub(r'(?s)""".*"""|#[^\n]*', "", CODE),
        json.dumps([{"role": "tool", "content": json.dumps("\n" + CODE + "\n")}]).replace(">", "\\u003e"),
        CODE.replace("\n", "\n+"),
        "".join(f"{number}: {line}\n" for number, line in enumerate(CODE.split("\n"))),
        'an unmatched " and /* and """ before\n' + CODE,
    ],
)
def test_the_shape_of_code_survives(copy):
    assert len(shape(CODE)) >= 8
    assert shape(CODE) <= shape(copy)


@pytest.mark.parametrize(
    "lines",
    [
        ['"k{}": [1, 2.5, "x"],', '"j{}": {{"a": null, "b": [true]}},', '("a{}", b, (c, 3)),'],
        ["from a{} import b", "import e{}.f", "import {{ g{}, h }} from 'i';", "import * as j{} from 'k'"],
        ["If it is late, or not in time, row {} waits.", "Try again (for a while) and return!", "Is {} in? It is."],
        ["| a{} | 12 | b, c |", "- item {}", "x{},y,3.5,z"],
    ],
)
def test_tables_imports_and_prose_have_no_shape(lines):
    chance = random.Random(3)
    assert not shape("\n".join(chance.choice(lines).format(number) for number in range(500)))


@pytest.mark.parametrize("name", ["numpy", backend.backend_name()])
@pytest.mark.parametrize("is_blind", [False, True])
def test_a_batch_gives_each_documents_fingerprints_once(monkeypatch, name, is_blind):
    texts = [b"", CODE.encode() * 30, b"cat", b"one two three four five six", CODE.encode(), b""]
    expected = [(blind_fingerprint(text) if is_blind else fingerprint(text)[0]).tolist() for text in texts]
    monkeypatch.setattr(backend, "backend_name", lambda: name)
    offsets = np.array([*accumulate(map(len, texts), initial=3)])
    values, counts, _ = fingerprint_batch(b"pad" + b"".join(texts), offsets, blind=is_blind)
    assert [sorted(part.tolist()) for part in np.split(values, counts.cumsum()[:-1])] == expected


@pytest.mark.parametrize("scorer_type", [NumpyScorer, pytest.param(KernelScorer, marks=needs_kernel)])
def test_one_pass_scores_each_channel_apart(scorer_type):
    code = CODE.encode()
    words, shapes, shingles = fingerprint(code)[0], blind_fingerprint(code), all_shingles(code)
    none = words[:0]
    sought = Sought(
        build_postings([words, shapes, none], [8] * 3), build_postings([none, none, shingles], [8] * 3), True
    )
    documents = [b"dog", code, renamed(CODE).encode()]
    scorer = scorer_type(sought, 5)
    ranked, *_ = scorer.score(memoryview(b"".join(documents)), np.array([0, *accumulate(map(len, documents))]))
    assert sorted(ranked.tolist()) == [
        [1, 0, len(words)],
        [1, 1, len(shapes)],
        [1, 2, len(shingles)],
        [2, 1, len(shapes)],
    ]
    assert scorer.document_counts().tolist() == [1, 2, 1]


def test_the_blind_vectors_in_the_specification():
    page = (Path(__file__).parents[2] / "formats/fingerprints-1.md").read_text(encoding="utf-8")
    vectors = re.findall(r"^\| `(.+)` \| \d+ tokens \| (.+) \|$", page, re.MULTILINE)
    assert len(vectors) >= 2
    for text, expected in vectors:
        assert shape(text) == {int(value, 16) for value in re.findall("`(.+?)`", expected)}
