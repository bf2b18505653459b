"""A Hugging Face dataset: Parquet shards by split, and a card. Each task's rows wait on disk until all has verified."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bundlekit._findings.codes.export import EXPORT_DIFFERS
from bundlekit._findings.findings import Finding
from bundlekit._harbor.exporting.card import write_card
from bundlekit._harbor.exporting.receipts import UNASSIGNED, Delivery, Receipt, Result
from bundlekit._integrity.names import MANIFEST
from bundlekit._integrity.parts import parts_touching
from bundlekit._task.task import TRAJECTORIES, Task
from bundlekit._task.traces.rows import JSONL, PARQUET, Row
from bundlekit._task.traces.table import SCHEMA, batches, is_kept, trace_rows, untraced_folders
from bundlekit._util.limits import MIB
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.units import counted
from bundlekit._util.workers import parallel_map

# Both are sizes before compression, which takes a lot off: each row repeats the one before.
_SHARD = 1024 * MIB
_ROW_GROUP = 16 * MIB
_COLUMNS_NAMED = 10


@dataclass(frozen=True)
class TracesTarget:
    min_reward: float | None
    whole: bool

    def add(self, task: Task, receipt: Receipt, work: Path) -> None:
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with (work / receipt.name).open("wb") as file, pa.ipc.new_stream(file, SCHEMA, options=options) as stream:
            for batch in batches(self._kept(task, receipt)):
                stream.write_batch(batch)
                receipt.rows += batch.num_rows
                receipt.size += batch.nbytes
        receipt.exported = receipt.rows > 0

    def _kept(self, task: Task, receipt: Receipt) -> Iterator[Row]:
        columns: set[str] = set()
        for row, is_whole in trace_rows(task):
            columns.update(row)
            receipt.seen += 1
            if row["reward"] is not None:
                receipt.best_reward = max(row["reward"], receipt.best_reward or 0)
            if is_kept(row, is_whole, min_reward=self.min_reward, whole=self.whole):
                yield row
        receipt.findings += _left_out(columns)
        for folder in untraced_folders(task):
            message = f"Left out: it has no {PARQUET} or {JSONL}."
            hint = "Ask the vendor for its traces, which `bundlekit import` writes."
            receipt.findings.append(EXPORT_DIFFERS.at(folder, message, hint, severity="warning"))
        for part in parts_touching(TRAJECTORIES, task.snapshot.absent):
            message = "It is withheld, so the traces that could not be checked without it are left out."
            receipt.findings.append(EXPORT_DIFFERS.at(part, message, "Give the part with --with.", severity="warning"))

    def finish(self, delivery: Delivery, work: Path, root: Path, jobs: int, progress: Progress | None) -> Result:
        splits: dict[str, list[Receipt]] = defaultdict(list)
        for task in (each for each in delivery.receipts if each.exported):
            side = delivery.sides.get(task.name)
            splits[delivery.label(side) if side is not None else UNASSIGNED if delivery.sides else "train"].append(task)
        if not splits:
            return Result(self._why_none(delivery.receipts), is_empty=True)
        splits = dict(sorted(splits.items(), key=lambda split: (split[0] != "train", split[0])))
        (root / "data").mkdir()
        shards = {root / "data" / name: tasks for split in splits for name, tasks in _shards(split, splits[split])}
        meter = Meter(progress, "Writing", sum(task.size for task in delivery.receipts if task.exported))
        list(parallel_map(lambda path: _write_shard(path, _stored(shards[path], work, meter)), shards, jobs))
        write_card(root, delivery, splits, min_reward=self.min_reward, whole=self.whole)
        rows = {split: sum(task.rows for task in tasks) for split, tasks in splits.items()}
        seen, by_split = sum(task.seen for task in delivery.receipts), (f"{rows[each]:,} in {each}" for each in rows)
        summary = f"{sum(rows.values()):,} of {counted(seen, 'trace row')}: {', '.join(by_split)}"
        return Result(summary, list(_changed_splits(delivery, splits)))

    def _why_none(self, tasks: list[Receipt]) -> str:
        if not (seen := sum(task.seen for task in tasks)):
            return "There are no traces to export."
        best = max((task.best_reward for task in tasks if task.best_reward is not None), default=None)
        highest = "none has a reward" if best is None else f"the highest reward is {best}"
        return f"--min-reward {self.min_reward} leaves none of the {counted(seen, 'trace row')}: {highest}."


def _left_out(columns: set[str]) -> Iterator[Finding]:
    others = sorted(name for name in columns.difference(SCHEMA.names) if not name.startswith("__index_level_"))
    if others:
        named = ", ".join(name[:50] for name in others[:_COLUMNS_NAMED]) + ", ..." * (len(others) > _COLUMNS_NAMED)
        yield EXPORT_DIFFERS.at(TRAJECTORIES, f"Left out, as columns that the format does not define: {named}.")


def _changed_splits(delivery: Delivery, splits: dict[str, list[Receipt]]) -> Iterator[Finding]:
    for side in dict.fromkeys(delivery.sides[task.name] for task in delivery.receipts if task.name in delivery.sides):
        if (label := delivery.label(side)) not in splits:
            message = f"The split {side!r} has no row, and is left out."
            yield EXPORT_DIFFERS.at(MANIFEST, message, "Lower --min-reward, if you gave it.", severity="warning")
        elif label != side:
            yield EXPORT_DIFFERS.at(MANIFEST, f"The split {side!r} is named {label}, which `datasets` accepts.")


def _shards(split: str, tasks: list[Receipt]) -> Iterator[tuple[str, list[Receipt]]]:
    shards: list[list[Receipt]] = []
    size = _SHARD
    for task in tasks:
        if size >= _SHARD:
            shards.append([])
            size = 0
        shards[-1].append(task)
        size += task.size
    return ((f"{split}-{number:05}-of-{len(shards):05}.parquet", shard) for number, shard in enumerate(shards))


def _stored(tasks: list[Receipt], work: Path, meter: Meter) -> Iterator[pa.RecordBatch]:
    for task in tasks:
        with (path := work / task.name).open("rb") as file:
            yield from pa.ipc.open_stream(file)
        path.unlink()
        meter.advance(task.size)


def _write_shard(path: Path, stored: Iterable[pa.RecordBatch]) -> None:
    with (
        path.open("wb") as file,
        pq.ParquetWriter(file, SCHEMA, compression="zstd", write_page_checksum=True) as writer,
    ):
        group: list[pa.RecordBatch] = []
        size = 0
        for batch in stored:
            group.append(batch)
            if (size := size + batch.nbytes) >= _ROW_GROUP:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
