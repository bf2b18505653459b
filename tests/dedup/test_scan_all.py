import hashlib
import json
import pickle
import random

import pytest
from blake3 import blake3

from bundlekit._corpus.model import Document, ReadOptions
from bundlekit._corpus.shards import corpus_of_documents, find_corpus, shards_of
from bundlekit._dedup.query import Digests, Probe, Sketch, build_query
from bundlekit._dedup.rules import MIN_FINGERPRINTS, hits_needed, is_tiny, kind_of
from bundlekit._dedup.runner import Execution
from bundlekit._dedup.scan import scan
from bundlekit._dedup.search import scan_all
from bundlekit._fingerprint.arrays import NO_HASHES
from bundlekit._fingerprint.scoring import all_shingles, fingerprint
from bundlekit._util.limits import Limits

SMALL = "def area(width, height): return width * height if width and height else fallback_area(default_shape, unit)"
LONG = " ".join(f"w{number}" for number in random.Random(0).sample(range(10**6), 200))
CHINESE = (
    "清晨的港口还笼罩在薄雾之中，渔民们已经开始整理昨夜收回的渔网。"
    "码头尽头的灯塔缓缓熄灭，几只海鸥掠过水面，落在生锈的栏杆上。"
)
JAPANESE = (
    "朝の港はまだ薄い霧に包まれていて、漁師たちは昨夜引き上げた網の手入れを始めていた。桟橋の先の灯台がゆっくりと消え、"
    "数羽のかもめが水面をかすめて、錆びた手すりにとまった。老いた船長はエンジンを点検しながら、若い水夫に午後の嵐に気をつけるよう伝えた。"
)


def digests_of(data):
    blob = b"blob %d\0%b" % (len(data), data)
    return [each.digest() for each in (blake3(data), hashlib.sha256(data), hashlib.sha1(data), hashlib.sha1(blob))]


def query_of(*texts, exact_only=False):
    probes = []
    for entry, data in enumerate(map(str.encode, texts), 2):
        values, words = fingerprint(data)
        shingles = all_shingles(data) if len(values) < MIN_FINGERPRINTS else NO_HASHES
        known = {"entry": entry, "role": "repo", "size": len(data), "digests": Digests(*digests_of(data))}
        apart = "tiny" if is_tiny(data, words) else None
        probes.append(Probe(**known, fingerprints=values, shingles=shingles, apart=apart))
    sketch = Sketch(label=None, info=None, probes=probes, folders=[])
    return build_query([sketch], renamed=False, exact_only=exact_only)


READING = ReadOptions(None, None, Limits(), frozenset())


def sighted(texts, corpus, jobs=1, exact_only=False):
    """The text, the kind and the row of each match."""
    query, targets = query_of(*texts, exact_only=exact_only)
    if isinstance(corpus, list):
        corpus = corpus_of_documents(Document(str(row), text) for row, text in enumerate(corpus))
    return {
        (
            target.probes[0][1].entry - 2,
            "exact" if each.is_exact else kind_of(each.hits, len(target.values), target.channel),
            each.origin.row,
        )
        for number, best in scan_all(query, [corpus], READING, Execution(jobs), None).sightings.best.items()
        for target in [targets[number]]
        for each in best
    }


def test_cat_dog_and_an_empty_text_match_nothing():
    texts = ["cat", "dog", "", "cat " * 200]
    assert sighted(texts, ["dog", "cat", "", "cat " * 100]) == set()


def test_a_small_file_is_found_whole_inside_a_document_and_not_by_half():
    assert len(fingerprint(SMALL.encode())[0]) < MIN_FINGERPRINTS
    corpus = [f"{LONG} {SMALL[:80]} {LONG}", json.dumps(f"{LONG}\n{SMALL.upper()}\n{LONG}")]
    assert sighted([SMALL], corpus) == {(0, "near", 1)}


@pytest.mark.parametrize(
    ("text", "copy"),
    [
        (CHINESE, CHINESE.replace("清晨", "黎明").replace("海鸥", "白鹭")),
        (JAPANESE, JAPANESE.replace("かもめ", "うみねこ").replace("午後", "夕方").replace("昨夜", "今朝")),
    ],
)
def test_text_without_spaces_that_differs_in_a_few_characters_is_a_near_copy(text, copy):
    assert sighted([text], [LONG, copy, json.dumps(copy)]) == {(0, "near", 1), (0, "near", 2)}


def test_an_exact_only_scan_finds_nothing_else():
    assert sighted([LONG, SMALL], [LONG + " x", SMALL + " x", LONG], exact_only=True) == {(0, "exact", 2)}


@pytest.mark.parametrize("which", range(4))
def test_a_table_of_hashes_names_exact_copies(tmp_path, which):
    rows = [json.dumps({"hash": digests_of(text.encode())[which].hex()}) for text in ("other", "cat", LONG)]
    (tmp_path / "hashes.jsonl").write_text("\n".join(rows) + "\n")
    assert sighted([LONG, "cat"], find_corpus(str(tmp_path))) == {(0, "exact", 2)}


@pytest.mark.parametrize("jobs", [1, 3])
def test_rows_of_an_iterable_count_on_across_its_shards(jobs):
    assert sighted([LONG], [" " * (1 << 20)] * 9 + [LONG + " x"], jobs) == {(0, "near", 9)}


def test_a_scan_and_its_result_can_be_pickled(tmp_path):
    (tmp_path / "copy.txt").write_text(LONG + SMALL)
    query, _ = query_of(LONG, SMALL)
    (shard,) = shards_of(find_corpus(str(tmp_path)))
    first = scan(query, shard, READING)
    again = pickle.loads(pickle.dumps(scan(*pickle.loads(pickle.dumps((query, shard, READING))))))
    assert len(first.sightings.similar) == 2
    assert (again.ledger, again.sightings.similar) == (first.ledger, first.sightings.similar)


@pytest.mark.parametrize(
    ("channel", "values", "needed"),
    [
        ("words", 6, 6),
        ("words", 20, 7),
        ("words", 900, 12),
        ("small", 8, 8),
        ("small", 30, 27),
        ("blind", 5, 5),
        ("blind", 50, 40),
        ("blind", 100, 64),
        ("blind", 900, 450),
    ],
)
def test_hits_needed(channel, values, needed):
    assert hits_needed(values, channel) == needed
