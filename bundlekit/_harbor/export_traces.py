"""Export to a Hugging Face dataset: Parquet shards for each split, and a dataset card.

In the card, a vendor's text is always quoted: as a scalar in the YAML, and as a code span in the Markdown.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bundlekit._findings.delivery_codes import EXPORT_DIFFERS
from bundlekit._findings.findings import Finding, printable
from bundlekit._harbor.export_staging import UNASSIGNED, ExportedTask, ExportResult, VerifiedDelivery
from bundlekit._integrity.listing import MANIFEST
from bundlekit._integrity.parts import parts_touching
from bundlekit._task.exclusions import saw_solution
from bundlekit._task.grading import trial_folders
from bundlekit._task.task import TRAJECTORIES, Task
from bundlekit._task.trace_table import SCHEMA, batches, is_kept, trace_rows, untraced_folders
from bundlekit._task.traces import JSONL, PARQUET, Row
from bundlekit._util.limits import MIB
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.units import counted
from bundlekit._util.version import VERSION
from bundlekit._util.workers import parallel_map

# Both are sizes before compression, which takes a lot off: each row repeats the one before.
_SHARD = 1024 * MIB
_ROW_GROUP = 16 * MIB
_COLUMNS_NAMED = 10
_TasksBySplit = dict[str, list[ExportedTask]]
_TASKS_IN_CARD = 1000
_TASK_LIST = "TASKS.md"
# The Hub takes only its own list of licences, and "other".
_HUB_LICENSE = re.compile(
    r"mit|isc|unlicense|zlib|apache-2\.0|bsd-[23]-clause|bsl-1\.0|mpl-2\.0|epl-[12]\.0|cc0-1\.0"
    r"|cc-by(-nc)?(-sa|-nd)?-4\.0|(agpl-3\.0|gpl-[23]\.0|lgpl-2\.1|lgpl-3\.0)(?=-only$|-or-later$)"
)
_COLUMNS = """\
| Column | Holds |
|---|---|
| `conversations` | The conversation up to and including the turn, as `role` and `content`. |
| `conversations_sharegpt` | The same, as `from` and `value`. |
| `task`, `run_id`, `trial_name` | The task's id, and the folders of the run and the trial. Both are `gold` for gold. |
| `episode` | `episode-N`, where N counts the trial's turns from 0. |
| `reward` | The trial's reward. It is null, not 0, if the trial has none or Harbor does not count it. |
| `result` | The reward as text, or the name of an exception. |
| `agent`, `model`, `model_provider`, `date` | As the producer gave them. |
| `trace_source` | `main`, or the name of a subagent. |"""


@dataclass(frozen=True)
class TracesFormat:
    min_reward: float | None
    whole: bool

    def add(self, task: Task, receipt: ExportedTask, work: Path) -> None:
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with (work / receipt.name).open("wb") as file, pa.ipc.new_stream(file, SCHEMA, options=options) as stream:
            for batch in batches(self._kept(task, receipt)):
                stream.write_batch(batch)
                receipt.rows += batch.num_rows
                receipt.size += batch.nbytes
        receipt.exported = receipt.rows > 0

    def _kept(self, task: Task, receipt: ExportedTask) -> Iterator[Row]:
        columns: set[str] = set()
        for row, is_whole in trace_rows(task):
            columns.update(row)
            receipt.seen += 1
            if row["reward"] is not None:
                receipt.best_reward = max(row["reward"], receipt.best_reward or 0)
            if is_kept(row, is_whole, min_reward=self.min_reward, whole=self.whole):
                yield row
        receipt.findings += _left_out(columns)
        for folder in trial_folders(task):
            if saw_solution(task, folder):
                message = "Left out: the agent was shown the solution, so this is not training data."
                receipt.findings.append(EXPORT_DIFFERS.at(folder, message, severity="warning"))
        for folder in untraced_folders(task):
            message = f"Left out: it has no {PARQUET} or {JSONL}."
            hint = "Ask the vendor for its traces, which `bundlekit import` writes."
            receipt.findings.append(EXPORT_DIFFERS.at(folder, message, hint, severity="warning"))
        for part in parts_touching(TRAJECTORIES, task.snapshot.absent):
            message = "It is withheld, so the traces that could not be checked without it are left out."
            receipt.findings.append(EXPORT_DIFFERS.at(part, message, "Give the part with --with.", severity="warning"))

    def finish(
        self, delivery: VerifiedDelivery, work: Path, root: Path, jobs: int, progress: Progress | None
    ) -> ExportResult:
        splits: dict[str, list[ExportedTask]] = defaultdict(list)
        for task in (each for each in delivery.receipts if each.exported):
            side = delivery.sides.get(task.name)
            splits[delivery.label(side) if side is not None else UNASSIGNED if delivery.sides else "train"].append(task)
        if not splits:
            return ExportResult(self._why_none(delivery.receipts), is_empty=True)
        splits = dict(sorted(splits.items(), key=lambda split: (split[0] != "train", split[0])))
        (root / "data").mkdir()
        shards = {root / "data" / name: tasks for split in splits for name, tasks in _shards(split, splits[split])}
        meter = Meter(progress, "Writing", sum(task.size for task in delivery.receipts if task.exported))
        list(parallel_map(lambda path: _write_shard(path, _stored(shards[path], work, meter)), shards, jobs))
        _write_card(root, delivery, splits, min_reward=self.min_reward, whole=self.whole)
        rows = {split: sum(task.rows for task in tasks) for split, tasks in splits.items()}
        seen, by_split = sum(task.seen for task in delivery.receipts), (f"{rows[each]:,} in {each}" for each in rows)
        summary = f"{sum(rows.values()):,} of {counted(seen, 'trace row')}: {', '.join(by_split)}"
        return ExportResult(summary, list(_changed_splits(delivery, splits)))

    def _why_none(self, tasks: list[ExportedTask]) -> str:
        if not (seen := sum(task.seen for task in tasks)):
            return "There are no traces to export."
        best = max((task.best_reward for task in tasks if task.best_reward is not None), default=None)
        highest = "none has a reward" if best is None else f"the highest reward is {best}"
        return f"--min-reward {self.min_reward} leaves none of the {counted(seen, 'trace row')}: {highest}."


def _left_out(columns: set[str]) -> Iterator[Finding]:
    others = sorted(name for name in columns.difference(SCHEMA.names) if not name.startswith("__index_level_"))
    if others:
        named = ", ".join(name[:50] for name in others[:_COLUMNS_NAMED])
        if len(others) > _COLUMNS_NAMED:
            named += ", ..."
        yield EXPORT_DIFFERS.at(TRAJECTORIES, f"Left out, as columns that the format does not define: {named}.")


def _changed_splits(delivery: VerifiedDelivery, splits: dict[str, list[ExportedTask]]) -> Iterator[Finding]:
    for side in dict.fromkeys(delivery.sides[task.name] for task in delivery.receipts if task.name in delivery.sides):
        if (label := delivery.label(side)) not in splits:
            message = f"The split {side!r} has no row, and is left out."
            yield EXPORT_DIFFERS.at(MANIFEST, message, "Lower --min-reward, if you gave it.", severity="warning")
        elif label != side:
            yield EXPORT_DIFFERS.at(MANIFEST, f"The split {side!r} is named {label}, which `datasets` accepts.")


def _shards(split: str, tasks: list[ExportedTask]) -> Iterator[tuple[str, list[ExportedTask]]]:
    shards: list[list[ExportedTask]] = []
    size = _SHARD
    for task in tasks:
        if size >= _SHARD:
            shards.append([])
            size = 0
        shards[-1].append(task)
        size += task.size
    return ((f"{split}-{number:05}-of-{len(shards):05}.parquet", shard) for number, shard in enumerate(shards))


def _stored(tasks: list[ExportedTask], work: Path, meter: Meter) -> Iterator[pa.RecordBatch]:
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


def _write_card(
    root: Path, delivery: VerifiedDelivery, splits: _TasksBySplit, *, min_reward: float | None, whole: bool
) -> None:
    licenses = Counter(task.source.license for tasks in splits.values() for task in tasks)
    tasks: Iterable[str] = _tasks(splits)
    if licenses.total() > _TASKS_IN_CARD:
        _write(root / _TASK_LIST, tasks)
        tasks = ["## Tasks", "", f"[{_TASK_LIST}]({_TASK_LIST}) lists each one with its bundle id."]
    sections = [
        _front_matter(delivery, splits, {*licenses, delivery.manifest.source.license}),
        _contents(delivery, splits, min_reward, whole),
        _licence(delivery, licenses),
        _provenance(delivery),
    ]
    _write(root / "README.md", chain(*(chain(section, [""]) for section in sections), tasks))


def _write(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def _front_matter(delivery: VerifiedDelivery, splits: _TasksBySplit, licenses: set[str]) -> Iterator[str]:
    yield "---"
    yield f"pretty_name: {_scalar(delivery.manifest.title or delivery.manifest.id)}"
    names = sorted({_hub_license(each) for each in licenses})
    yield f"license: {names[0] if len(names) == 1 else '[' + ', '.join(names) + ']'}"
    yield from ("task_categories:", "- text-generation", "tags:", "- code", "- agent-traces")
    yield from ("configs:", "- config_name: default", "  data_files:")
    for split in splits:
        yield from (f"  - split: {_scalar(split)}", f"    path: {_scalar(f'data/{split}-*.parquet')}")
    yield "---"


def _hub_license(expression: str) -> str:
    text = expression.lower()
    found = _HUB_LICENSE.match(text)
    return found[0] if found and text[found.end() :] in ("", "-only", "-or-later") else "other"


def _contents(
    delivery: VerifiedDelivery, splits: _TasksBySplit, min_reward: float | None, whole: bool
) -> Iterator[str]:
    manifest = delivery.manifest
    yield from (f"# Traces of {_code(manifest.id)}", "")
    if manifest.title:
        yield from (f"Title: {_code(manifest.title)}", "")
    yield "Each row is one whole conversation." if whole else "Each row is one agent turn, with all that came before."
    if min_reward is not None:
        yield f"Only the trials with a reward of at least {min_reward} are here."
    if delivery.split is not None:
        yield f"Only the split {_code(delivery.split)} of the pack is here."
    yield from ("", "```python", 'datasets.load_dataset("path/to/this/folder")', "```", "", _COLUMNS, "")
    yield from ("## Splits", "", "| Split | Tasks | Rows |", "|---|---:|---:|")
    for split, tasks in splits.items():
        yield f"| `{split}` | {len(tasks):,} | {sum(task.rows for task in tasks):,} |"


def _licence(delivery: VerifiedDelivery, licenses: Counter[str]) -> Iterator[str]:
    yield from ("## Licence", "", f"The bundle declares {_code(delivery.manifest.source.license)}.")
    yield from ("The traces quote their tasks' source code, whose declared licences are:", "")
    yield from (f"- {_code(name)}: {counted(count, 'task')}" for name, count in licenses.most_common())


def _provenance(delivery: VerifiedDelivery) -> Iterator[str]:
    report = delivery.report
    yield from ("## Provenance", "", f"bundlekit {VERSION} exported this from a bundle that it verified.", "")
    yield f"- Bundle id: {_code((report.bundle and report.bundle.id) or '')}"
    yield f"- Verdict: {_code(report.headline)}"
    yield from (f"- Signed by the key {_code(signer.keyid)}" for signer in report.signers or ())
    if report.policy:
        yield f"- Accepted under the policy `sha256:{report.policy.sha256}`"
    yield from ("", "What follows is the signer's word, as is which model ran. The export itself is not signed.", "")
    for name, claim in (report.attested or {}).items():
        yield f"- {name.replace('_', ' ').capitalize()}: {_code(claim)}"


def _tasks(splits: _TasksBySplit) -> Iterator[str]:
    yield from ("## Tasks", "")
    for split, tasks in splits.items():
        for task in tasks:
            source = ", ".join(map(_code, filter(None, (task.source.name, task.source.commit, task.source.license))))
            yield f"- {_code(task.name)}, `{task.id}`: {counted(task.rows, 'row')} in `{split}`; source {source}"


def _scalar(text: str) -> str:
    """Python's escapes are all YAML's too. JSON's are not: YAML reads a surrogate pair as two characters."""
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'


def _code(text: str) -> str:
    line = printable(" ".join(text.split())) or " "
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    padding = " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}"
