"""The members of a cell's archive are listed as one document, and so take one place among the best."""

import base64
import io
import zipfile

import pytest

import bundlekit
from tests.dedup.samples import SECRET, found, jsonl, rows_of, write

WEAKER = SECRET[: len(SECRET) * 4 // 5]


def cell_of(texts):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for number, text in enumerate(texts):
            archive.writestr(f"{number}.txt", text)
    return base64.b64encode(packed.getvalue()).decode()


@pytest.mark.parametrize("depth", [None, "full", "minhash"], ids=["scan", "index", "minhash index"])
@pytest.mark.parametrize(
    "members",
    [[SECRET] * 6, [SECRET.upper()] * 6, [SECRET.upper()[start:] for start in range(0, 240, 40)]],
    ids=["exact", "alike", "unlike"],
)
def test_a_cell_full_of_copies_hides_no_other_match(tmp_path, members, depth):
    write(tmp_path / "repo/a.py", SECRET)
    write(tmp_path / "corpus/a.jsonl", jsonl(rows_of(cell_of(members), cell_of(members))))
    write(tmp_path / "corpus/b.jsonl", jsonl(rows_of(WEAKER, members[0], *[WEAKER] * 4)))
    if depth:
        bundlekit.index(tmp_path / "corpus", tmp_path / "index", depth=depth, jobs=1)
    against = tmp_path / ("index" if depth else "corpus")
    report = bundlekit.dedup(tmp_path / "repo", against=against, depth=depth or "full", jobs=1)
    places = [(source, row) for _, _, source, row in found(report)]
    assert places == [("a.jsonl", 0), ("a.jsonl", 1), ("b.jsonl", 1), ("b.jsonl", 0), ("b.jsonl", 2)]
