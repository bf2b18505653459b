"""What a scan of very many shards costs the client of a real Dask cluster."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.race import BUNDLEKIT, Contender, Figures, Settings, race
from benchmarks.results import Result, Section
from benchmarks.suites.dedup import COPIED_FILE, COPIED_FROM, planted_repo

_FILES_PER_FOLDER = 1000
_FOLDERS_PER_ORIGINAL = 50
"""A file can have only so many hard links."""


def client_cost(settings: Settings) -> Section:
    count, query = 3_000 if settings.quick else 100_000, planted_repo(settings.scratch)
    results, figures = list[Result](), list[Figures]()
    # The first kind goes in batches, and the second is too large for that.
    for shards, size in ((count, 5 << 20), (max(count // 10, _FILES_PER_FOLDER), 256 << 20)):
        name = f"{shards:,} shards of {size >> 20} MiB"
        corpus = _write_shards(settings.scratch / str(size), shards, size)
        with _cluster(settings.scratch) as address:
            command = [BUNDLEKIT, "dedup", query, "--against", corpus, "--scheduler", address, "--json"]
            started = time.process_time()
            figures += race([Contender(name, list(map(str, command)), 0, partial(_read_all, shards))], rounds=1)
            spent = {"client": figures[-1].cpu, "scheduler": time.process_time() - started}
        results += (
            Result(f"CPU time of the {who}, {name}", f"{seconds:.0f} s, {1000 * seconds / shards:.2f} ms a shard")
            for who, seconds in spent.items()
        )
    inputs = (
        "Parquet files, each a shard whose footer must be read, on two Dask workers. So that the workers can finish, a "
        "file has one document, and is otherwise a column that is not read. Every thousandth document is a copy. The "
        "table of commands is of the client alone."
    )
    return Section("The client of a cluster", inputs, results, figures)


def _read_all(count: int, printed: str) -> bool:
    report = json.loads(printed)
    return bool(report["corpus"]["documents"] == count and not report["corpus"]["unread"] and report["matches"])


def _write_shards(root: Path, count: int, size: int) -> Path:
    texts = [(COPIED_FROM.unpacked() / COPIED_FILE).read_text("utf-8"), "Some text that no task has. " * 40]
    padding = pa.FixedSizeListArray.from_arrays(np.zeros(size // 8), size // 8)
    for number in range(count // _FILES_PER_FOLDER):
        (folder := root / f"{number:03}").mkdir(parents=True)
        originals = root / f"{number - number % _FOLDERS_PER_ORIGINAL:03}"
        for file in range(_FILES_PER_FOLDER):
            if folder == originals and file < len(texts):
                table = pa.table({"id": [str(file)], "text": [texts[file]], "padding": padding})
                pq.write_table(table, folder / f"{file:03}.parquet", compression="none", use_dictionary=False)
            else:
                os.link(originals / f"{min(file, 1):03}.parquet", folder / f"{file:03}.parquet")
    return root


@contextmanager
def _cluster(scratch: Path) -> Iterator[str]:
    """On loopback only. The scheduler is in this process. The workers are no children of the client."""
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
