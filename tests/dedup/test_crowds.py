"""Python's share of a scan must not grow with the documents that match."""

import base64
import io
import json
import random
import zipfile
from collections import Counter

import pytest

from bundlekit._corpus.model import Document
from bundlekit._corpus.shards import corpus_of_documents, find_corpus
from bundlekit._dedup.rules import DOCUMENTS_KEPT
from bundlekit._dedup.runner import Execution
from bundlekit._dedup.scan import Sightings
from bundlekit._dedup.search import scan_all
from tests.dedup.test_scan_all import LONG, READING, query_of


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def counting(name, method):
        def counted(*arguments):
            counts[name] += 1
            return method(*arguments)

        monkeypatch.setattr(Sightings, name, counted)

    counting("add", Sightings.add)
    counting("add_exact", Sightings.add_exact)
    return counts


def swept(query, *corpora, execution=None):
    named = [
        corpus_of_documents((Document(str(row), text) for row, text in enumerate(texts)), f"corpus {number}")
        for number, texts in enumerate(corpora)
    ]
    return scan_all(query, named, READING, execution or Execution(), None).sightings


def ranking(found):
    return {
        target: [(each.origin.source.name, each.origin.id, each.hits) for each in best]
        for target, best in found.best.items()
    }


def test_a_corpus_full_of_copies_is_counted_in_bulk(calls):
    found = swept(query_of(LONG)[0], [LONG, LONG + " more"] * 1500)
    assert (found.exact[0], found.similar[0]) == (1500, 3000)
    assert [(each.origin.id, each.is_exact) for each in found.best[0]] == [(id_, True) for id_ in "02468"]
    assert calls.total() < 100


def test_a_header_on_every_target_is_ranked_in_the_first_shard_alone(calls):
    query, targets = query_of(*(f"{LONG} own{number}" for number in range(200)))
    found = swept(query, *[[LONG] * 8] * 10)
    assert found.similar == dict.fromkeys(range(len(targets)), 80)
    assert calls["add"] == 2 * DOCUMENTS_KEPT * len(targets)


@pytest.mark.parametrize("jobs", [1, 2])
def test_skipping_what_cannot_rank_changes_no_result(tmp_path, jobs):
    chance, query = random.Random(1), query_of(LONG, LONG[:900], LONG[700:])[0]
    corpora = [[LONG[: chance.randrange(200, 1700, 100)] for _ in range(4)] for _ in range(30)]
    skipping = swept(query, *corpora, execution=Execution(jobs))
    whole = swept(query, *corpora, execution=Execution(work_dir=tmp_path))
    assert (ranking(skipping), skipping.similar, skipping.exact) == (ranking(whole), whole.similar, whole.exact)
    assert [len(best) for best in whole.best.values()] == [DOCUMENTS_KEPT] * 3


@pytest.mark.parametrize("work_dir", [None, "work"], ids=["one shard", "a shard each"])
def test_a_cell_full_of_copies_leaves_room_for_a_later_copy(tmp_path, work_dir):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for number in range(DOCUMENTS_KEPT):
            archive.writestr(f"{number}.txt", LONG)
    (corpus := tmp_path / "corpus").mkdir()
    for name, text in (("a.jsonl", base64.b64encode(packed.getvalue()).decode()), ("b.jsonl", LONG)):
        (corpus / name).write_text(json.dumps({"text": text}))
    execution = Execution(work_dir=work_dir and tmp_path / work_dir)
    best = scan_all(query_of(LONG)[0], [find_corpus(str(corpus))], READING, execution, None).sightings.best[0]
    assert [(each.origin.source.name, each.is_exact) for each in best] == [("a.jsonl", True), ("b.jsonl", True)]
