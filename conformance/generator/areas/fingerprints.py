"""The fingerprints of one text, and the kinds of match."""

import json
from collections.abc import Iterator

from conformance.generator import Case, Tree, case, scheme
from conformance.generator.prose import code, prose, vocabulary, with_fingerprints
from conformance.generator.trees import raw

PROFILES = "fingerprint"
OVERLAP = "dedup.overlap"


def _around(*pieces: str | bytes) -> bytes:
    """Each piece lies in every shingle of some window, so a wrong reading of one changes a fingerprint."""
    words = vocabulary("around", 2 * len(pieces) + 2)
    text = b"".join(raw(f"{words[2 * at]} {words[2 * at + 1]}") + raw(piece) for at, piece in enumerate(pieces))
    return text + raw(" ".join(words[-2:]))


def _of(name: str, rules: str, about: str, text: str | bytes) -> Case:
    data = raw(text)
    values = {
        "shingles": set(scheme.shingles(data)),
        "fingerprints": scheme.fingerprints(data),
        "blind": scheme.blind_fingerprints(data),
    }
    report = {"words": len(scheme.words(data))} | {key: [f"{n:016x}" for n in sorted(v)] for key, v in values.items()}
    return case(name, rules, about, "text-fingerprints text", {"text": data}, report=report)


def word_cases() -> Iterator[Case]:
    for order, mark in (("le", b"\xff\xfe"), ("be", b"\xfe\xff")):
        wide = mark + f"café {prose('wide', 14)}".encode(f"utf-16-{order}")
        yield _of(f"utf-16-{order}", "FP-1", "UTF-16 with a byte order mark is converted.", wide)
    escapes = r"\n \\\\t \b \f \r \u0041 \\u00E9 \U0041 \u12 \q \" \ud83d\ude00 \ud83d\\\uDE00 \ud83d \udc00 \u005cn \é"
    yield _of("escapes", "FP-2", "Every kind of backslash run.", _around(*escapes.split()) + b"\\")
    text = f'say "{prose("json", 12)}"\tand é\n'
    yield _of("json-twice", "FP-2", "A text in JSON in JSON.", json.dumps(json.dumps(text)))
    broken = (b"\xff", b"\xc3", b"\xc0\xaf", b"\xe2\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\x80")
    yield _of("bad-utf-8", "FP-3", "Bytes of no well-formed sequence are word bytes.", _around(*broken))
    yield _of("ascii", "FP-4", "Capitals fold, and `_` and digits join.", _around(*"AZ_09-.$'@[`{\0\x7f"))
    ends = (
        "\x80\xbf\xc0\u1fff\u2000\u2bff\u2c00\u3000\u303f\ufdff\ufe00\ufe6f\ufe70\ufefe\ufeff\uff65\uffdf\uffe0\uffff"
    )
    yield _of("breaks", "FP-5", "The ends of each range of breaks, and their neighbours.", _around(*ends))
    ends = "\u2e7f\u2e80\u2fff\u3100\ua4cf\ua4d0\uf8ff\uf900\ufaff\ufb00\U0001ffff\U00020000\U0003ffff\U00040000"
    yield _of("ideographs", "FP-6", "The ends of each range of ideographs, and their neighbours.", _around(*ends))
    yield _of(
        "unspaced", "FP-6", "Kana, Thai, Khmer and half-width kana.", "これはテストですか ภาษาไทยง่าย ភាសាខ្មែរ ｶﾀｶﾅﾃｽﾄ"
    )
    text = "École école e\u0301cole Привет привет Straße ΑΒΓ"
    yield _of("other-letters", "FP-7", "Other letters are neither folded nor normalised.", text)
    yield _of("numbers", "FP-8", "A word that starts with a digit is dropped.", "1: one 2nd two 0x3f x3 _4 five 66 six")
    text = " ".join(("abcdefghijklmnopqrstuvwxyz" * 12)[:length] for length in (1, 7, 8, 9, 16, 17, 254, 255, 256, 300))
    yield _of("word-lengths", "FP-9 FP-10", "Words of 1 to 300 bytes.", text)
    for length, rules in {0: "FP-12", 5: "FP-12", 6: "FP-10 FP-12", 12: "FP-12", 13: "FP-11", 60: "FP-11"}.items():
        yield _of(f"{length}-words", rules, f"A text of {length} words.", prose("lengths", length))
    yield _of("repeated", "FP-11", "Fingerprints are a set.", prose("again", 7) * 4)


def _amid(*pieces: str) -> str:
    """Between statements that are not dull, and long enough that every token of a piece is in some fingerprint."""
    return "".join(f"x = f(y.z)\n{piece}\n" for piece in ("", "a = g(b) % h(c)", *pieces, "c = {d: e(f)}", ""))


def blind_cases() -> Iterator[Case]:
    texts = {
        "escapes": ("FP-17", "Backslash runs.", (r"a # b\nc = d", r"e\tf g\\h \u003d i\u00e9j k\rl", r"\"m\" \u005cn")),
        "blanks": ("FP-18", "Names, marks, blanks and CR.", ("$a_1; é ^ ~b", "# c\rd ? e @ f", "!g & h | i")),
        "literals": ("FP-19", "Numbers and quotes.", ("a = 1.5e3 + 0x1f.b", "c('d' \"e\", `f`)", "g = 'open")),
        "docstrings": ("FP-19", "Docstrings.", ('def a():\n  """b\n  c(d)""" - e', "f = '''g\nh(i)'''")),
        "comments": ("FP-19", "Comments.", ("a // b(c)", "d /* e */ f /* g", " * h(i)", " */ j", "*k /*/ l */ m")),
        "margins": ("FP-19", "Margins and final commas.", ("+ a - b", "12: - c", "| d | e", "f(g,) [h,] {i,}")),
        "keywords": (
            "FP-20",
            "Every keyword.",
            (*(f"{word.decode()} a(b=c)" for word in scheme.KEYWORDS), "a.if If def"),
        ),
    }
    for name, (rule, about, pieces) in texts.items():
        yield _of(f"blind-{name}", rule, about, _amid(*pieces))
    yield _of("blind-code", "FP-21 FP-23", "Twelve statements.", code("shape", "names"))
    dull = {
        "no-operator": "{a: (b), c: [d]}, " * 4,
        "no-bracket": "a = b.c\n" * 9,
        "no-binding": "a.b(c)\n" * 8,
        "one-opening": "a.b, " * 5 + "c: (d), " + "a.b, " * 5,
        "imports": "import {a} b.c\n" * 7,
    }
    for name, text in dull.items():
        yield _of(f"dull-{name}", "FP-22", "Shingles that lack one of the marks of code.", text)
    for extra in (3, 4):
        text = "a = b(c)\n" * 5 + "d = e(f" + " g" * extra
        yield _of(f"blind-{35 + extra}-tokens", "FP-23", f"A text of {35 + extra} tokens.", text)


def _match(
    name: str, rules: str, about: str, ours: str | bytes, theirs: list[str | bytes], kind: str | None, options: str = ""
) -> Case:
    # Something is there to judge even where the file under test is tiny.
    inputs = {"bundle": Tree({"file": ours, "other": prose("other")})}
    inputs["corpus"] = Tree({f"{number}.txt": text for number, text in enumerate([prose("filler"), *theirs])})
    report = {"matches": [{"path": "file", "kind": kind}] if kind else []}
    found = {"errors": OVERLAP} if kind in ("exact", "near") else {"warnings": OVERLAP * bool(kind)}
    command = f"dedup bundle --against corpus {options}"
    return case(name, rules, about, command, inputs, report=report, profiles="dedup", **found)  # type: ignore[arg-type]


def match_cases() -> Iterator[Case]:
    text = with_fingerprints("file", 20)
    yield _match("exact", "FP-15", "A document has the same bytes.", text, [text], "exact")
    yield _match("inside", "FP-14", "A long document holds the file.", text, [prose("long", 400) + text], "near")
    for size, hits, kind in ((20, 10, "near"), (20, 9, "partial"), (20, 7, "partial"), (20, 6, None),
                             (40, 12, "partial"), (40, 11, None), (8, 6, "near"), (8, 5, None)):  # fmt: skip
        ours, theirs = with_fingerprints("file", size), with_fingerprints("file", hits)
        yield _match(f"{hits}-of-{size}", "FP-15", f"{hits} of {size} fingerprints are hits.", ours, [theirs], kind)
    length = len(text.split())
    pieces: list[str | bytes] = [prose("file", min(start + 24, length), start) for start in range(0, length - 12, 12)]
    yield _match("scattered", "FP-14", "Several documents each hold a little of the file.", text, pieces, None)
    small = prose("small", 15)
    yield _match("small", "FP-14 FP-15 SK-3", "9 of a small file's 10 shingles.", small, [prose("small", 14)], "near")
    yield _match("small-too-little", "FP-15", "8 of a small file's 10 shingles.", small, [prose("small", 13)], None)
    for length, kind in ((12, None), (13, "exact")):
        tiny = prose("tiny", length)
        yield _match(f"copy-of-{length}-words", "FP-16", f"A file of {length} words is copied.", tiny, [tiny], kind)
    for size, kind in ((511, None), (512, "exact")):
        binary = (bytes(range(256)) * 2)[:size]
        yield _match(
            f"copy-of-{size}-bytes", "FP-16", f"A binary file of {size} bytes is copied.", binary, [binary], kind
        )
    ours, theirs = code("shape", "ours"), code("shape", "theirs")
    yield _match("renamed", "FP-14 FP-15", "Code with other names.", ours, [theirs], "near")
    about = "Blind fingerprints can be left out."
    yield _match("renamed-declined", "FP-14", about, ours, [theirs], None, "--no-renamed")
