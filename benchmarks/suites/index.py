"""The two blind directions: what they find beside a direct scan, and what an index of a gigabyte costs."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.data.cache import files_under
from benchmarks.data.corpus import SMALL, gigabyte
from benchmarks.planting.sets import HELD_OUT_SET, TUNING
from benchmarks.planting.trials import KINDS, SMALL_SIZE, Trial
from benchmarks.race import BUNDLEKIT, Command, Contender, Settings, race, run
from benchmarks.results import MB, Result, Section, speedup
from benchmarks.scanning import matches_of
from benchmarks.suites.dedup import PLANTED, PLANTED_FROM, Text, planted_repo, text_in

DEPTHS = ("exact", "minhash", "full --no-renamed", "full")
"""What follows `--depth`."""
QUERY_FILES = 840
FIRST_ENTRY = 2
WAYS = ("a fingerprint file", "a full index")


def measure(settings: Settings) -> list[Section]:
    return [_agreement(settings), _costs(settings)]


def _agreement(settings: Settings) -> Section:
    packages = TUNING if settings.quick else HELD_OUT_SET
    folder = packages.trials()
    kinds = [(Trial(folder / kind.name), kind) for kind in KINDS]
    groups = {
        "Copies": [trial for trial, kind in kinds if kind.words != SMALL_SIZE and kind.name != "renamed"],
        "Renamed copies": [Trial(folder / "renamed")],
        "Copies of small files": [trial for trial, kind in kinds if kind.words == SMALL_SIZE],
    }
    results: list[Result] = []
    for title, trials in groups.items():
        scans = [_three_ways(trial, settings.scratch) for trial in trials]
        direct, *others = (set().union(*each) for each in zip(*scans, strict=True))
        results += _compared(title, direct, others)
    direct, *others = _patches_three_ways(Trial(folder / "patches"), settings.scratch, 5 if settings.quick else 25)
    results += _compared("Patches", direct, others)
    inputs = f"The planted copies of the {packages.name} packages. Each count is of those that the direct scan finds."
    return Section("Fingerprint files and indexes beside the direct scan", inputs, results)


def _compared(title: str, direct: set[str], others: Sequence[set[str]]) -> Iterator[Result]:
    for way, found in zip(WAYS, others, strict=True):
        yield Result(f"{title} found with {way}", f"{len(direct & found):,} of {len(direct):,}")


def _three_ways(trial: Trial, scratch: Path) -> list[set[str]]:
    """The copies found directly, and in each of the `WAYS`."""
    name, items = trial.folder.name, trial.items()
    sent, index = scratch / f"{name}.fingerprints", scratch / f"{name}.index"
    run([BUNDLEKIT, "fingerprint", trial.query, "-o", sent])
    run([BUNDLEKIT, "index", trial.corpus(), "-o", index, "--depth", "full"])
    holders = dict(zip(items, trial.holders(), strict=True))
    listing = dict(enumerate(sorted(items, key=str.encode), FIRST_ENTRY))
    return [
        {
            f"{name}/{path}"
            for match in matches_of([query], corpus)
            if match["document"]["row"] in holders[path := match.get("path") or listing[match["entry"]]]
        }
        for query, corpus in ((trial.query, trial.corpus()), (sent, trial.corpus()), (trial.query, index))
    ]


def _patches_three_ways(trial: Trial, scratch: Path, count: int) -> list[set[str]]:
    """The same for the first few patches, since each takes a run of `fingerprint`."""
    tasks = [trial.query / task for task in trial.items()[:count]]
    sent, index = [scratch / f"{task.name}.fingerprints" for task in tasks], scratch / "patches.index"
    for task, file in zip(tasks, sent, strict=True):
        run([BUNDLEKIT, "fingerprint", task, "-o", file])
    patched = trial.corpus("patched")
    run([BUNDLEKIT, "index", patched, "-o", index, "--depth", "full"])
    return [
        {
            tasks[row].name
            for match in matches_of(queries, corpus)
            if match["role"] == "solution"
            and (row := match["document"]["row"]) < count
            and match["bundle"].startswith(str(queries[row]))
        }
        for queries, corpus in ((tasks, patched), (sent, patched), (tasks, index))
    ]


def _costs(settings: Settings) -> Section:
    corpus, query = SMALL.parquet() if settings.quick else gigabyte(), _query(settings.scratch)
    text = text_in(files_under(corpus))
    indexes = {depth: settings.scratch / depth for depth in DEPTHS}
    # Built once, since a second run would find nothing to add.
    builds = race(
        [
            Contender(
                f"`index --depth {depth}`",
                [BUNDLEKIT, "index", corpus, "-o", path, "--depth", *depth.split()],
                text.size,
            )
            for depth, path in indexes.items()
        ],
        rounds=1,
    )
    queries = full, minhash, direct = race(
        [
            _search("a `full` index", query, indexes["full"], "full", text),
            _search("a `minhash` index", query, indexes["minhash"], "minhash", text),
            _search("the corpus", query, corpus, "full", text),
        ],
        settings.rounds,
    )
    results = [_size(depth, path, text) for depth, path in indexes.items()]
    for each in (full, minhash):
        results.append(Result(each.name, f"{each.wall:.2f} s"))
        results.append(speedup(each, direct, "wall"))
    inputs = (
        f"A repository of {len(files_under(query))} files against {text.documents:,} documents, "
        f"{text.size / MB:,.0f} MB of text.{'' if settings.quick else ' Half of it is the other half in ROT13.'}"
    )
    return Section("Indexes", inputs, results, builds + queries)


def _query(scratch: Path) -> Path:
    folder = planted_repo(scratch)
    sources = files_under(TUNING.packages[0].unpacked())
    for path in [path for path in sources if path.suffix == ".py"][: QUERY_FILES - len(files_under(folder))]:
        shutil.copy(path, folder / f"{path.parent.name}-{path.name}")
    return folder


def _search(title: str, query: Path, corpus: Path, depth: str, text: Text) -> Contender:
    def found_the_copy_in_the_whole_corpus(printed: str) -> bool:
        report = json.loads(printed)
        found = {(match["path"], match["document"].get("id")) for match in report["matches"]}
        return report["corpus"]["documents"] == text.documents and (PLANTED, PLANTED_FROM) in found

    command: Command = [BUNDLEKIT, "dedup", query, "--against", corpus, "--depth", depth, "--json"]
    return Contender(f"`dedup` against {title}", command, text.size, found_the_copy_in_the_whole_corpus)


def _size(depth: str, index: Path, text: Text) -> Result:
    size = sum(path.stat().st_size for path in files_under(index))
    return Result(f"Size at depth `{depth}`", f"{size / text.size:.2%} of the text ({size / MB:.1f} MB)")
