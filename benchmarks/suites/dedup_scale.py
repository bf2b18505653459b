"""How a scan grows with the corpus and with the query, and what a second core gives to one huge file."""

import json
import os
from pathlib import Path

from benchmarks.data.cache import files_under
from benchmarks.data.corpus import LARGE, SMALL
from benchmarks.data.many_tasks import FILES_PER_TASK, different_tasks
from benchmarks.race import BUNDLEKIT, Contender, Settings, race
from benchmarks.results import MB, Section, peak_memory, speedup, times
from benchmarks.suites.dedup import Text, planted_repo, scan, text_in

TIMES = 10


def growth(settings: Settings) -> Section:
    corpus, tasks = (SMALL, 100) if settings.quick else (LARGE, 1000)
    once, repo = corpus.parquet(), planted_repo(settings.scratch)
    tenfold, text = _repeated(once, settings.scratch), text_in(files_under(once))
    more = text.times(TIMES)
    many = different_tasks(tasks)
    figures = small, large, one, all_tasks = race(
        [
            # With more cores, the larger corpus alone would be spread over processes, each smaller than the one.
            scan("the repo", repo, once, text, cores=1),
            scan("the repo, ten times the corpus", repo, tenfold, more, cores=1),
            _scan_pack("1 task, ten times the corpus", different_tasks(1), tenfold, more),
            _scan_pack(f"{tasks:,} tasks, ten times the corpus", many, tenfold, more),
        ],
        settings.rounds,
    )
    results = [
        times("Wall time at ten times the corpus", large.wall / small.wall),
        times("Memory at ten times the corpus", large.memory / small.memory),
        peak_memory(large),
        times(f"Wall time for {tasks:,} tasks over that for one", all_tasks.wall / one.wall),
    ]
    size = sum(path.stat().st_size for path in files_under(many))
    inputs = (
        f"{text.size / MB:.0f} MB of text in Parquet, and the same shards ten times over. The repo is "
        f"scanned on one core, so that one process holds all the memory. The {tasks:,} tasks have "
        f"{FILES_PER_TASK} source files each, {size / MB:.0f} MB in all."
    )
    return Section("Dedup as the corpus and the query grow", inputs, results, figures)


def one_file(settings: Settings) -> Section:
    corpus = SMALL if settings.quick else LARGE
    repo, text = planted_repo(settings.scratch), text_in(files_under(corpus.parquet()))
    more = text.times(corpus.REPEATS)
    inputs = {
        "shards": (_repeated(corpus.parquet(), settings.scratch, corpus.REPEATS), more),
        "one Parquet file": (corpus.one_parquet(), more),
        "one JSONL file": (corpus.one_jsonl(), more),
    }
    contenders = [
        scan(f"{name}, {label}", repo, path, held, cores=cores)
        for name, (path, held) in inputs.items()
        for cores, label in ((2, "two cores"), (1, "one core"))
    ]
    figures = race(contenders, settings.rounds)
    results = [speedup(two, one, "wall") for two, one in zip(figures[::2], figures[1::2], strict=True)]
    described = f"The corpus {corpus.REPEATS} times over, {more.size / MB:,.0f} MB of text. `taskset` gives the cores."
    return Section("Dedup on one core and on two", described, results, figures)


def _repeated(shards: Path, scratch: Path, times: int = TIMES) -> Path:
    folder = scratch / f"{times}-times"
    folder.mkdir()
    for number in range(times):
        for shard in files_under(shards):
            os.link(shard, folder / f"{number}-{shard.name}")
    return folder


def _scan_pack(name: str, pack: Path, corpus: Path, text: Text) -> Contender:
    def read_everything(printed: str) -> bool:
        return bool(json.loads(printed)["corpus"]["documents"] == text.documents)

    command = [str(BUNDLEKIT), "dedup", str(pack), "--against", str(corpus), "--json"]
    return Contender(name, command, text.size, read_everything, warm=[corpus, pack])
