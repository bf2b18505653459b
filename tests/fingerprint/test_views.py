"""A document's views: the same from the kernel as from Python, and rare in ordinary code."""

import html
import json
import random

import numpy as np
import pytest

from bundlekit._fingerprint import reference
from bundlekit._fingerprint.backend import BLIND, NUMBERS, SHINGLES, UNWRAPPED, WORD_HASHES, backend_name
from bundlekit._fingerprint.reference import numbers_view, views_of
from bundlekit._fingerprint.scoring import blind_fingerprint, fingerprint, fingerprint_batch
from tests.dedup.samples import SECRET
from tests.fingerprint.test_channels import CODE

PIECES = [
    *(b"<span>", b"</span>", b"</SPAN ", b"<\\/td>", b"<br/>", b"<b", b"<p ", b"</lin>", b"<", b">", b"</", b"&"),
    *(b"&lt;", b"&amp;lt;", b"&#39;", b"&#x4e2d;", b"&#X1F600;", b"&#xD800;", b"&#9999999;", b"&#12345678;", b"&#;"),
    *(b"\\n", b"\\\\n", b"\\t", b"\\r", b"\\", b"\r", b"\t", b" ", b"    ", b":", b"-", b"|", b"]", b")", b"-12-"),
    *(b":3:", b"7", b"a1", b"INFO", b"Warning", b"word ", b"other", b"_", "é".encode(), b"f(a.b = ", b"x" * 90, b"\0"),
]
PREFIXES = {
    "grep -rn": lambda n, chance: f"src/shop/ledger.py:{n}:",
    "grep -r": lambda n, chance: "./src/my shop/ledger.py:",
    "grep -C": lambda n, chance: "src/led-ger.py{0}{1}{0}".format(chance.choice(":--"), n),
    "blame": lambda n, chance: (
        f"{chance.getrandbits(32):08x} ({chance.choice(['Ann Lee', 'bo', 'José M. de Sá']):14} "
        f"2021-03-{n + 1:02} 10:11:12 {chance.choice('+-')}0100 {n:3}) "
    ),
    "log": lambda n, chance: f"2024-05-01T10:00:{n:02}.123Z {chance.choice(['INFO', 'DEBUG', 'warn'])} ",
    "syslog": lambda n, chance: f"May  1 10:00:{n:02} host app[{chance.randrange(999)}]: ",
    "compose": lambda n, chance: chance.choice(["web_1  | ", "worker | "]),
    "L12": lambda n, chance: f"    L{n}: ",
    "hashline": lambda n, chance: f"{n}#{chance.choice(['a3f', 'abc', '19e'])}|",
    "commit": lambda n, chance: f"{chance.getrandbits(24):06x}1 ",
    "REM": lambda n, chance: "REM ",
}


def unwrapped(text, **options):
    return set(fingerprint_batch(text, np.array([0, len(text)]), unwrap=True, **options).values.tolist())


def prefixed(text, name):
    chance = random.Random(name)
    return "".join(PREFIXES[name](number, chance) + line for number, line in enumerate(text.splitlines(True), 1))


def awkward_texts():
    chance = random.Random(1)
    for _ in range(300):
        weights = [chance.random() ** 4 for _ in PIECES]
        starts = [b"".join(chance.choices(PIECES, weights, k=chance.randrange(4))) for _ in range(2)]
        end = chance.choice([b"\n", b"\n", b"\r\n", b"\\n", b"\n\n", b"<br>"])
        yield end.join(
            chance.choices(starts, [20, 1])[0] + b"".join(chance.choices(PIECES, weights, k=chance.randrange(12)))
            for _ in range(chance.randrange(130))
        )
    yield from (b"&lt;" + b"ab&amp cd " * 204 + b"x" * gap + b"&gt;one two" * 9 for gap in range(12))


@pytest.mark.skipif(backend_name() != "c", reason="the C kernel is not built")
def test_the_kernel_has_the_same_views():
    from bundlekit._fingerprint import _kernel

    channels = {
        SHINGLES: reference.all_shingles,
        BLIND: reference.blind_fingerprint,
        NUMBERS: lambda view: reference.fingerprint(numbers_view(view))[0],
    }
    count = 0
    for text in awkward_texts():
        views = [text, *views_of(text)]
        count += len(views) - 1
        words = np.concatenate(list(map(reference.word_hashes, views)))
        for widest in range(3):
            assert _kernel.fingerprint(text, widest, WORD_HASHES + UNWRAPPED)[0] == words.tobytes(), text
        for channel, values_of in channels.items():
            expected = {value for view in views for value in values_of(view).tolist()}
            for widest in range(3):
                assert set(memoryview(_kernel.fingerprint(text, widest, channel + UNWRAPPED)[0]).cast("Q")) == expected
    assert count > 800


@pytest.mark.parametrize("name", PREFIXES)
@pytest.mark.parametrize("wrap", [str, json.dumps, html.escape])
def test_no_fingerprint_is_lost_behind_a_prefix(name, wrap):
    copy = wrap("It printed:\n" + prefixed(CODE, name) + "That is all.").encode()
    assert set(fingerprint(CODE.encode())[0].tolist()) <= unwrapped(copy)
    assert set(blind_fingerprint(CODE.encode()).tolist()) <= unwrapped(copy, blind=True)


@pytest.mark.parametrize("name", PREFIXES)
def test_lines_that_all_have_one_form_keep_their_words(name):
    text = "".join(SECRET.splitlines(True)[:25])
    assert set(fingerprint(text.encode())[0].tolist()) <= unwrapped(prefixed(text, name).encode())


def test_every_log_level_agrees_with_every_other():
    levels = ["trace", "debug", "info", "notice", "Warning", "error", "critical", "fatal"]
    copy = "".join(f"{levels[number % 8]} {line}" for number, line in enumerate(CODE.splitlines(True)))
    assert set(fingerprint(CODE.encode())[0].tolist()) <= unwrapped(copy.encode())


def test_markup_is_taken_out_once():
    page = b'<tr><td class="n">1</td><td><span class="k">a</span>&lt;b&gt;&amp;lt;&#233;&#x27;&other;</td></tr>'
    assert list(views_of(page)) == ["\n 1   a <b>&lt;é'&other; \n".encode()]


def test_ordinary_and_numbered_code_have_no_views():
    numbered = "".join(f"{number:6}\t{line}" for number, line in enumerate(CODE.splitlines(True)))
    assert not [*views_of(CODE.encode()), *views_of(json.dumps(CODE).encode()), *views_of(numbered.encode())]
