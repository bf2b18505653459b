import json
import random
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bundlekit._fingerprint import reference, scheme, scoring
from bundlekit._fingerprint.backend import backend_name

needs_kernel = pytest.mark.skipif(backend_name() != "c", reason="the C kernel is not built")
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)

RANGES = (*scheme.PUNCTUATION, *scheme.IDEOGRAPHS, *scheme.UNSPACED_LETTERS, (0xD800, 0xDBFF), (0xDC00, 0xDFFF))
EDGES = [chr(point + step) for span in RANGES for point in span for step in (-1, 0, 1)]
PIECES = [
    *(character.encode(errors="surrogatepass") for character in EDGES),
    *(json.dumps(character).strip('"').encode() for character in [*EDGES, "😀", "\0"]),
    *(bytes([byte]) for byte in range(256)),
    *[b" ", b"\\", b"\n", b"word", b"Snake_Case", b"9lives", b"x" * 8, b"y" * 9] * 25,
    *[b"\\n", b"\\\\t", b"\\u", b"\\u00", b"\\u0041", b"\\u000A", b"\\u005c", b"\xe4\xb8", b"\xe0\x80\x80"] * 5,
]
PROSE = "The quick brown fox jumps over the lazy dog while seven wizards box with five dozen liquor jugs at noon"
CHINESE = (
    "清晨的港口还笼罩在薄雾之中，渔民们已经开始整理昨夜收回的渔网。码头尽头的灯塔缓缓熄灭，几只海鸥掠过水面，"
    "落在生锈的栏杆上。老船长一边检查发动机，一边提醒年轻的水手注意下午可能到来的风暴，因为每年这个季节天气总是变化无常。"
)


def prints(text):
    return set(scoring.fingerprint(text if isinstance(text, bytes) else text.encode())[0].tolist())


def words(text):
    return [word.decode() for word in reference.fold(text.encode()).split() if not word[:1].isdigit()]


def assert_agree(text):
    from bundlekit._fingerprint import _kernel

    # A value repeats where a block ends, and each level ends its blocks in its own places.
    plain, avx2, avx512 = (
        (list(dict.fromkeys(memoryview(values).cast("Q"))), count)
        for values, count in (_kernel.fingerprint(text, level) for level in range(3))
    )
    assert plain == avx2 == avx512
    (ours, our_words), (theirs, their_words) = scoring.fingerprint(text), reference.fingerprint(text)
    assert (ours.tolist(), our_words) == (theirs.tolist(), their_words)
    located = [column.tolist() for column in scoring.locate(text)]
    assert located == [column.tolist() for column in reference.locate(text)]
    assert set(located[0]) == set(ours.tolist())


@needs_kernel
@seeded
@given(st.binary(max_size=400))
def test_kernel_equals_reference_on_any_bytes(text):
    assert_agree(text)


@needs_kernel
def test_kernel_equals_reference_on_awkward_text_of_any_length():
    chance = random.Random(1)
    for count in [*range(200), *[12_000] * 25]:
        assert_agree(b"".join(chance.choices(PIECES, k=count)))


@needs_kernel
def test_kernel_equals_reference_on_every_character():
    text = "".join(map(chr, [*range(0x11000), *range(0x11000, 0x110000, 97)]))
    assert_agree(text.encode(errors="surrogatepass"))
    assert_agree(json.dumps(text).encode())


@needs_kernel
@pytest.mark.parametrize("length", [8, 9, 254, 255, 256, 300, 8191, 8192, 8193, 30_000])
@pytest.mark.parametrize("first", [b"a", b"7"])
def test_a_long_word_may_cross_the_kernels_blocks(length, first):
    word = first + bytes(random.Random(length).choices(b"abcdefgh", k=length - 1))
    for gap in (0, 7900, 8180, 8191, 8192):
        assert_agree(b" " * gap + word + b" b c d e f")
        assert_agree(b"b c d e f " + b" " * gap + word)


@needs_kernel
@pytest.mark.parametrize("unit", [b"a ", b"\\", "字".encode(), b"\\ud83d", b"0 "])
def test_repetitive_text(unit):
    assert_agree(unit * 20_000)


@seeded
@given(st.lists(st.text(max_size=8) | st.sampled_from(["\\", "\\n", "\\u0041", "\f", "𠀀😀", "\ufeff"]), max_size=40))
def test_text_matches_its_json_spelling_at_any_depth(parts):
    text = PROSE + "".join(parts) + PROSE
    assert prints(text) == prints(json.dumps(text)) == prints(json.dumps(json.dumps(text)))
    assert prints(text) == prints(json.dumps(json.dumps(text, ensure_ascii=False)))


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + PROSE,
        PROSE.upper(),
        PROSE.replace(" ", "\r\n\t"),
        PROSE.replace(" ", "\u00a0“"),
        "".join(f"{number:>4}→{word}\n" for number, word in enumerate(PROSE.split())),
    ],
)
def test_layout_and_line_numbers_change_nothing(variant):
    assert prints(variant) == prints(PROSE) != set()


def test_what_a_word_is():
    assert words("Café_au-lait 2nd x2 a\\tb 中文abc 한국어") == "café_au lait x2 a b 中 文 abc 한국어".split()  # noqa: SIM905


def test_short_texts():
    counts = [len(prints(" ".join(PROSE.split()[:count]))) for count in range(14)]
    assert counts == [0] * 6 + [1] * 8


def test_any_thirteen_words_in_a_row_give_a_hit():
    whole = [f"w{number}" for number in range(5000)]
    everything = prints(" ".join(whole))
    assert all(prints(" ".join(whole[at : at + scheme.SURE_RUN])) & everything for at in range(4987))


def test_chinese_paragraphs_that_differ_in_a_few_characters_are_close():
    original = prints(CHINESE)
    edited = prints(CHINESE.replace("清晨", "黎明").replace("海鸥", "白鹭").replace("下午", "傍晚"))
    assert len(original & edited) >= max(6, len(original) / 2)


def test_the_vectors_in_the_specification():
    page = (Path(__file__).parents[2] / "formats/fingerprints-1.md").read_text(encoding="utf-8")
    vectors = re.findall(r"^\| `(.+)` \| \d+ \| (.+) \|$", page, re.MULTILINE)
    assert len(vectors) >= 5
    for text, expected in vectors:
        assert prints(text) == {int(value, 16) for value in re.findall("`(.+?)`", expected)}
