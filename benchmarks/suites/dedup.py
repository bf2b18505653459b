"""Scanning a corpus for one repository, beside MinHash libraries and beside decoding alone."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.data.cache import PROJECT, files_under
from benchmarks.data.corpus import LARGE, SMALL, Corpus
from benchmarks.data.packages import Npm
from benchmarks.race import BUNDLEKIT, Contender, Settings, race
from benchmarks.results import MB, Section, peak_memory, slowdown, speedup

PEERS = PROJECT / "benchmarks" / "peers"
REPO = Npm("@refinedev/antd", "5.44.0")
COPIED_FROM, COPIED_FILE = Npm("rxjs", "7.8.1"), "src/internal/Observable.ts"
PLANTED, PLANTED_FROM = "src/planted.ts", f"{COPIED_FROM.slug}/{COPIED_FILE}"


@dataclass(frozen=True)
class Text:
    documents: int
    size: int

    def times(self, count: int) -> "Text":
        return Text(count * self.documents, count * self.size)


def parquet(settings: Settings) -> Section:
    corpus = SMALL if settings.quick else LARGE
    shards = files_under(corpus.parquet())
    text, query = text_in(shards), planted_repo(settings.scratch)
    sample = shards[: 1 if settings.quick else len(shards) // 6]
    figures = ours, plain, datasketch, tuned, idle, rensa, decode = race(
        [
            scan("`dedup`", query, corpus.parquet(), text),
            scan("`dedup --no-renamed`", query, corpus.parquet(), text, "--no-renamed"),
            _peer("datasketch", ["minhash.py", "datasketch"], sample, text_in(sample)),
            _peer("datasketch with CRC-32", ["minhash.py", "datasketch-crc32"], sample, text_in(sample)),
            _peer("datasketch's start-up", ["minhash.py", "datasketch"], [], Text(0, 0)),
            _peer("rensa", ["minhash.py", "rensa"], shards, text),
            _peer("decoding alone", ["decode.py"], shards, text),
        ],
        settings.rounds,
    )
    results = [
        slowdown(ours, decode, "cpu"),
        slowdown(plain, decode, "cpu"),
        speedup(ours, datasketch.scaled_to(text.size, idle), "cpu"),
        speedup(ours, tuned.scaled_to(text.size, idle), "cpu"),
        speedup(ours, rensa, "cpu"),
        peak_memory(ours),
    ]
    inputs = (
        f"{_describe(query, corpus, text)} datasketch reads {len(sample)} of the shards, and its time is scaled up."
    )
    return Section("Dedup on Parquet", inputs, results, figures)


def jsonl(settings: Settings) -> Section:
    corpus = SMALL if settings.quick else LARGE
    text, query = text_in(files_under(corpus.parquet())), planted_repo(settings.scratch)
    figures = ours, decode = race(
        [
            scan("`dedup`", query, corpus.jsonl_zst(), text),
            _peer("decoding alone", ["decode.py"], files_under(corpus.jsonl_zst()), text),
        ],
        settings.rounds,
    )
    results = [slowdown(ours, decode, "cpu"), peak_memory(ours)]
    return Section("Dedup on `.jsonl.zst`", _describe(query, corpus, text), results, figures)


def one_compressed(settings: Settings) -> Section:
    corpus = SMALL if settings.quick else LARGE
    text, query = text_in(files_under(corpus.parquet())).times(corpus.REPEATS), planted_repo(settings.scratch)
    contenders = []
    for suffix in ("zst", "gz"):
        folder = corpus.one_compressed(suffix)
        decoder = _peer(f"decoding `.{suffix}` alone", ["decode.py"], files_under(folder), text)
        contenders += [scan(f"`dedup` of `.jsonl.{suffix}`", query, folder, text), decoder]
    figures = race(contenders, settings.rounds)
    results = [slowdown(ours, decode, "wall") for ours, decode in zip(figures[::2], figures[1::2], strict=True)]
    inputs = f"The corpus {corpus.REPEATS} times over, {text.size / MB:,.0f} MB of text."
    return Section("Dedup on one compressed file", inputs, results, figures)


def planted_repo(scratch: Path) -> Path:
    """A repository that is not in the corpus, but for one reformatted file that every run must find."""
    folder = scratch / "repo"
    shutil.copytree(REPO.unpacked(), folder)
    original = (COPIED_FROM.unpacked() / COPIED_FILE).read_bytes()
    (folder / PLANTED).write_bytes(original.replace(b"  ", b"\t").replace(b"\n", b"\r\n"))
    return folder


def scan(name: str, query: Path, corpus: Path, text: Text, *options: str, cores: int | None = None) -> Contender:
    def found_the_copy_and_read_everything(printed: str) -> bool:
        report = json.loads(printed)
        found = {(match["path"], match["document"].get("id")) for match in report["matches"]}
        whole = report["corpus"]["documents"] == text.documents and not report["corpus"]["unread"]
        return whole and (PLANTED, PLANTED_FROM) in found

    pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))] if cores else []
    return Contender(
        name,
        [*pinned, BUNDLEKIT, "dedup", query, "--against", corpus, "--json", *options],
        text.size,
        found_the_copy_and_read_everything,
        warm=[corpus],
    )


def _peer(name: str, script: Sequence[str], shards: Sequence[Path], text: Text) -> Contender:
    # Idle BLAS and Rayon threads spin, which would be charged to the peer as CPU time.
    command = ["env", "OPENBLAS_NUM_THREADS=1", "RAYON_NUM_THREADS=1", sys.executable, *script, *map(str, shards)]
    return Contender(
        name,
        command,
        text.size,
        lambda printed: int(printed) == text.documents,
        cwd=PEERS,
        warm=shards,
    )


def text_in(shards: Sequence[Path]) -> Text:
    lengths = [pc.binary_length(pq.read_table(shard, columns=["text"])["text"]) for shard in shards]
    return Text(sum(map(len, lengths)), sum(pc.sum(column).as_py() for column in lengths))


def _describe(query: Path, corpus: Corpus, text: Text) -> str:
    return (
        f"A repository of {len(files_under(query)):,} files against {text.documents:,} documents, "
        f"{text.size / MB:.0f} MB of text in {corpus.shards} shards."
    )
