"""A page shows where the corpus differs from a file, and never what it has there."""

import base64
import html
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bundlekit
from bundlekit._dedup.passages import ELISION, Text, side_by_side
from bundlekit._report.sections import DocumentRef, Match
from tests.dedup.samples import jsonl, rows_of, write
from tests.support.pages import Parsed, program

OURS = program("a")
LINES = OURS.splitlines()
COPIES = {
    "lines beside it": "".join(
        f"password = 'hunter2'\n{line}\n{LINES[at + 1]}\n" for at, line in enumerate(LINES[:-1])
    ),
    "a line before it": "".join(f"{line}\n" + "DB_PASSWORD=hunter2\n" * (at % 8 == 0) for at, line in enumerate(LINES)),
    "words in its lines": "".join(f"{line}{'  # hunter2' * (at % 4 == 0)}\n" for at, line in enumerate(LINES)),
    "other names": program("a", "hunter2"),
    "prefixes": "".join(f"/home/hunter2/a.py:{at}:{line}\n" for at, line in enumerate(LINES, 1)),
    "highlighted": "<h1>hunter2</h1><pre>"
    + re.sub(r"\b[a-z]{5,}\b", r'<b class="hunter2">\g<0></b>', html.escape(OURS)),
    "one line": "hunter2 " + OURS.replace("\n", " ") + "hunter2",
    "a chunk": "hunter2" + OURS[503:1503] + "hunter2",
}


def match(renamed=False):
    document = DocumentRef("corpus", 0, None)
    return Match(
        role="repo", kind="near", containment=1, severity="error", document=document, documents=1, renamed=renamed
    )


def cells(ours, theirs, renamed=False):
    passages = side_by_side(Text(ours.encode()), theirs.encode(), match(renamed))
    return [tuple(line and "".join(line.pieces) for line in row) for passage in passages for row in passage]


@pytest.mark.parametrize("kind", COPIES)
def test_each_kind_of_copy_lines_up_and_shows_only_the_files_text(kind):
    rows = cells(OURS, COPIES[kind], renamed=kind == "other names")
    assert sum(bool(own and other and other.strip(f"{ELISION} ")) for own, other in rows) >= 8
    assert all(part.strip() in (own or "") for own, other in rows for part in (other or "").split(ELISION))


@pytest.mark.parametrize("kind", ["a line before it", "words in its lines", "other names", "one line"])
def test_no_page_or_attestation_has_corpus_text_that_the_bundle_lacks(tmp_path, key, kind):
    write(tmp_path / "repo/a.py", OURS)
    corpus = write(tmp_path / "corpus.jsonl", jsonl(rows_of(COPIES[kind])))
    outputs = {"html": tmp_path / "page.html", "attest": tmp_path / "a.att", "key": key.private}
    bundlekit.dedup(tmp_path / "repo", against=corpus, renamed=True, **outputs)
    page = Parsed(outputs["html"])
    assert len(page.rows[0]) == 4 and "hunter2" not in page.source
    assert b"hunter2" not in base64.b64decode(json.loads(outputs["attest"].read_text())["payload"])


def test_an_elision_stands_where_the_corpus_differs():
    ours = "def total(items, tax):\n    net = sum(item.price for item in items)\n    return net * (1 + tax)\n"
    theirs = ours.replace("tax):\n", "tax):\n    key = 'hunter2'\n").replace("price", "cost")
    assert cells(ours, theirs) == [
        ("def total(items, tax):", "def total(items, tax):"),
        (None, "…"),
        ("    net = sum(item.price for item in items)", "    net = sum(item.… for item in items)"),
        ("    return net * (1 + tax)", "    return net * (1 + tax)"),
    ]


_TEXTS = st.lists(st.sampled_from([*"ab(),\n\n \t\r\x0c中<>&", "<b>", "&lt;", "x" * 250]), max_size=120).map("".join)


@given(_TEXTS, _TEXTS, _TEXTS, st.booleans())
def test_whatever_the_texts_the_corpus_column_is_cut_from_the_file(shared, before, after, renamed):
    for own, other in cells(before + shared, f"{after} secret {shared} secret {before}", renamed):
        assert all(word in (own or "") for word in (other or "").replace(ELISION, " ").split())
