"""`dedup` beside ripgrep, Hyperscan and decon: the speed and the recall of each, on one query and one corpus."""

import json
import os
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.data.apps import latest
from benchmarks.data.cache import files_under
from benchmarks.data.corpus import SMALL
from benchmarks.data.packages import REPOS
from benchmarks.planting.sources import Source, application_sources, distinct_sources, in_turn
from benchmarks.planting.trials import KINDS, ORDINARY_SIZE, chance_for
from benchmarks.race import BUNDLEKIT, SCRIPTS, Contender, Settings, race, require
from benchmarks.results import MB, Result, Section
from benchmarks.suites.dedup import PEERS

DECON = SCRIPTS.parent / "decon" / "bin" / "python"
SOUGHT_APPS = ("lobsters/lobsters", "traccar/traccar", "miniflux/v2", "Kovah/LinkAce")
OTHER_APPS = (
    *("spliit-app/spliit", "umami-software/umami", "sissbruecker/linkding", "healthchecks/healthchecks"),
    *("huginn/huginn", "shopizer-ecommerce/shopizer", "usememos/memos", "Bubka/2FAuth"),
)
_PLANTED = ("exact", "reformatted", "embedded", "edited-20", "no-comments", "renamed", "highlighted")
_EACH = 100
_SHARDS, _LEAST_SIZE = 8, 150 * MB
_COPIES = "copies.jsonl"
_Match = tuple[int, str, int]
"""A file's number, and the shard and row that are said to hold it."""


def measure(settings: Settings) -> list[Section]:
    require("rg")
    texts = [text for shard in files_under(SMALL.parquet()) for text in pq.read_table(shard)["text"].to_pylist()]
    sections = [_section("packages", distinct_sources(REPOS), texts, settings)]
    if clones := settings.clones:
        sought = [application_sources(latest(clones, name).folder()) for name in SOUGHT_APPS]
        shards = (latest(clones, name).shard(labelled=False) for name in OTHER_APPS)
        texts = [text for shard in shards for text in pq.read_table(shard)["content"].to_pylist()]
        sections.append(_section("applications", sought, texts, settings))
    return sections


def _section(name: str, sought: Sequence[Sequence[Source]], others: list[str], settings: Settings) -> Section:
    root = settings.scratch / name
    query, corpus, listed = root / "query", root / "corpus", root / "query.json"
    kinds, planted = [kind for kind in KINDS if kind.name in _PLANTED], list[tuple[Source, object]]()
    sources = (source for source in in_turn(sought, random.Random(name)) if source.words in ORDINARY_SIZE)
    for kind in kinds:
        chance = chance_for(kind.name)
        planted += islice(((source, copy) for source in sources if (copy := kind.copy(source, chance))), _EACH)
    for source, _ in planted:
        (query / source.path).parent.mkdir(parents=True, exist_ok=True)
        (query / source.path).write_bytes(source.text.encode())
    listed.write_text(json.dumps([source.text for source, _ in planted]), encoding="utf-8")
    repeats = _write_corpus(corpus, others, (copy for _, copy in planted))
    size, numbers = sum(map(os.path.getsize, files_under(corpus))), {s.path: n for n, (s, _) in enumerate(planted)}
    found: dict[str, set[int]] = {}
    strays: dict[str, str] = {}

    def contender(label: str, command: list[str | Path], places: Callable[[str], Iterable[_Match]]) -> Contender:
        def finds_copies(printed: str) -> bool:
            said = set(places(printed))
            found[label] = {number for number in numbers.values() if (number, _COPIES, number) in said}
            strays[label] = str(len({number for number, shard, _ in said if shard != _COPIES}))
            return len(found[label].intersection(range(_EACH))) > _EACH / 2  # The exact copies come first.

        return Contender(label, command, size, finds_copies, exit_code=int(label == "`dedup`"), warm=[corpus])

    def of_ours(printed: str) -> Iterable[_Match]:
        matches = (match for match in json.loads(printed)["matches"] if match["severity"] != "note")
        return ((numbers[match["path"]], match["document"]["source"], match["document"]["row"]) for match in matches)

    def of_peer(printed: str) -> Iterable[_Match]:
        return ((int(number), shard, int(row)) for number, shard, row in map(str.split, printed.splitlines()))

    peers = {"`rg -F -f`": (sys.executable, "rg"), "Hyperscan": (sys.executable, "hyperscan")}
    peers |= {"decon": (str(DECON), "decon")} if DECON.exists() else {}
    figures = race(
        [
            contender("`dedup`", [BUNDLEKIT, "dedup", query, "--against", corpus, "--json"], of_ours),
            *(
                contender(label, [python, PEERS / "search.py", peer, listed, corpus], of_peer)
                for label, (python, peer) in peers.items()
            ),
        ],
        settings.rounds,
    )
    speeds = (f"{figures[0].cpu / each.cpu:.2f}×" for each in figures)
    results = [Result("Speed, per CPU-second", next(speeds), tuple(speeds))]
    for first, kind in zip(range(0, len(planted), _EACH), kinds, strict=True):
        shares = (f"{len(each.intersection(range(first, first + _EACH))) / _EACH:.0%}" for each in found.values())
        results.append(Result(f"Recall: {kind.title}", next(shares), tuple(shares)))
    ours, *theirs = strays.values()
    results.append(Result("Files also matched to a document that is no planted copy", ours, theirs))
    inputs = f"{len(planted)} source files against {size / MB:.0f} MB of plain JSONL, which has a copy of each."
    inputs += f" The other documents stand {repeats} times." if repeats > 1 else ""
    return Section(f"Other ways to search, on {name}", inputs, results, figures, peers=tuple(peers))


def _write_corpus(corpus: Path, others: list[str], copies: Iterable[object]) -> int:
    """Returns how often `others` were repeated, to make the start of a program count for little."""
    repeats = -(-_LEAST_SIZE // sum(map(len, others)))
    shards: dict[str, Iterable[object]] = {f"{n}.jsonl": (others * repeats)[n::_SHARDS] for n in range(_SHARDS)}
    corpus.mkdir()
    for name, texts in (shards | {_COPIES: copies}).items():
        with (corpus / name).open("w", encoding="utf-8") as file:
            file.writelines(json.dumps({"id": str(row), "text": text}) + "\n" for row, text in enumerate(texts))
    return repeats
