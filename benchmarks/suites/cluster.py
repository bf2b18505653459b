"""What a scan of very many shards costs the client of a real Dask cluster."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.race import BUNDLEKIT, Contender, Settings, race
from benchmarks.results import Result, Section, peak_memory
from benchmarks.suites.dedup import COPIED_FILE, COPIED_FROM, planted_repo

_FILES_PER_FOLDER = 1000
_PADDING = 5 << 20


def client_cost(settings: Settings) -> Section:
    count = 3_000 if settings.quick else 100_000
    query, corpus = planted_repo(settings.scratch), _write_shards(settings.scratch / "corpus", count)

    def read_every_shard(printed: str) -> bool:
        report = json.loads(printed)
        return bool(report["corpus"]["documents"] == count and not report["corpus"]["unread"] and report["matches"])

    with _cluster(settings.scratch) as address:
        command = [BUNDLEKIT, "dedup", query, "--against", corpus, "--scheduler", address, "--json"]
        figures = (client,) = race([Contender("the client", list(map(str, command)), 0, read_every_shard)], rounds=1)
    results = [
        Result("CPU time of the client", f"{client.cpu:.0f} s, {1000 * client.cpu / count:.2f} ms a shard"),
        peak_memory(client),
    ]
    inputs = (
        f"{count:,} Parquet files of 5 MB, each a shard whose footer must be read, on two Dask workers. So that the "
        "workers can finish, a file has one document, and is otherwise a column that is not read. Every thousandth "
        "document is a copy."
    )
    return Section("The client of a cluster", inputs, results, figures)


def _write_shards(root: Path, count: int) -> Path:
    texts = [(COPIED_FROM.unpacked() / COPIED_FILE).read_text("utf-8"), "Some text that no task has. " * 40]
    for first in range(0, count, _FILES_PER_FOLDER):
        (folder := root / f"{first:06}").mkdir(parents=True)
        for number, text in enumerate(texts):
            table = pa.table({"id": [f"{first}-{number}"], "text": [text], "padding": [[0.0] * (_PADDING // 8)]})
            pq.write_table(table, folder / f"{number:03}.parquet", compression="none", use_dictionary=False)
        for number in range(len(texts), _FILES_PER_FOLDER):
            os.link(folder / "001.parquet", folder / f"{number:03}.parquet")
    return root


@contextmanager
def _cluster(scratch: Path) -> Iterator[str]:
    """On loopback only. The workers are no children of the client, so none of their time counts as its own."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        local_directory=str(scratch),
    ) as cluster:
        yield cluster.scheduler_address
