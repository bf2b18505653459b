"""Do the traces, which a buyer trains on, say what the trajectories and rewards do?"""

from collections.abc import Iterator
from dataclasses import dataclass

from bundlekit._audit.absence import absent_from, needed_by_claim
from bundlekit._audit.outcome import Outcome
from bundlekit._audit.traces.cells import Comparison
from bundlekit._audit.traces.rows import RowAudit, Run
from bundlekit._audit.trials.facts import outline
from bundlekit._findings.content_codes import TRACES_MISMATCH, TRACES_UNREADABLE
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._report.sections import Derived
from bundlekit._task.task import GOLD, TRAJECTORIES, Task, once_per_task
from bundlekit._task.traces.rows import JSONL, PARQUET, Row, Rows, jsonl_rows
from bundlekit._util.units import counted

# A small Parquet file can promise billions of rows. Far past the number of turns, the verdict is plain.
_SPARE_ROWS = 10_000


@dataclass(frozen=True)
class Traces:
    """One folder's traces. `rows` is None if no file could be read to its end."""

    findings: list[Finding]
    rows: int | None


def check_traces(task: Task) -> Outcome:
    folders = audited_folders(task)
    traced = [folder for folder in folders if _names(task, folder)]
    if not traced:
        return Outcome(detail=f"there is no {PARQUET} or {JSONL}", skipped=True, caveat="no traces")
    findings = [finding for traces in _audits(task) for finding in traces.findings]
    rows = trace_rows(task)
    twice = all(len(_names(task, folder)) == 2 for folder in traced)
    detail = f"{counted(rows or 0, 'row')} agree with the trajectories" + ", in Parquet and JSONL alike" * twice
    caveat = f"{counted(len(folders) - len(traced), 'run')} with no traces" * (traced != folders)
    return Outcome(findings, detail, caveat=caveat, derived=Derived(trace_rows=rows))


def trace_rows(task: Task) -> int | None:
    """The rows of gold and every run, each counted once for both files; None if some cannot be read."""
    if needed_by_claim(task, "trace_rows"):
        return None
    counts = [traces.rows for traces in _audits(task)]
    return None if None in counts else sum(count or 0 for count in counts)


def audited_folders(task: Task) -> list[str]:
    folders = dict.fromkeys([GOLD, *(f"{TRAJECTORIES}/{run}" for run in task.manifest.runs)])
    # A run's traces have rows for its withheld trials too.
    return [each for each in folders if task.snapshot.under(each) and (each == GOLD or not absent_from(task, each))]


def _names(task: Task, folder: str) -> list[str]:
    return [name for name in (JSONL, PARQUET) if task.snapshot.exists(f"{folder}/{name}")]


@once_per_task
def _audits(task: Task) -> list[Traces]:
    return [_audit(task, folder) for folder in audited_folders(task) if _names(task, folder)]


def _audit(task: Task, folder: str) -> Traces:
    run = Run(task, folder)
    files = {name: _File(run, f"{folder}/{name}") for name in _names(task, folder)}
    comparison = Comparison(f"{folder}/{PARQUET}")
    try:
        while rows := {name: row for name, file in files.items() if (row := file.next_row()) is not None}:
            if len(files) == 2 and not any(file.fault for file in files.values()):
                comparison.add(rows)
            for name, row in rows.items():
                files[name].audit.add(files[name].place, row)
    except RecursionError:
        return Traces([TRACES_UNREADABLE.at(folder, "A cell of its traces is nested too deeply.")], None)
    whole = [file for file in files.values() if not file.fault]
    if len(whole) == 2:
        comparison.require_every_twin()
    findings = [finding for file in files.values() for finding in file.findings()]
    findings += comparison.faults.findings()
    if run.calls_left_out:
        message = "The traces leave out tool calls that the trajectories have."
        findings.append(TRACES_MISMATCH.at(folder, message, severity="warning"))
    return Traces(findings, max((file.audit.rows for file in whole), default=None))


class _File:
    """A traces file that is audited as it is read."""

    def __init__(self, run: Run, path: str) -> None:
        self.audit = RowAudit(run, path)
        self.fault: Finding | None = None
        self.place = ""
        turns = sum(len(outline(run.task, folder).turns) for folder in run.trials.values())
        self._rows = _rows(run.task, path, 2 * turns + _SPARE_ROWS)

    def next_row(self) -> Row | None:
        try:
            self.place, row = next(self._rows)
        except StopIteration:
            return None
        except Refusal as refusal:
            self.fault = refusal.finding
            return None
        return row

    def findings(self) -> Iterator[Finding]:
        if self.fault:
            yield self.fault
        else:
            self.audit.require_every_turn()
        yield from self.audit.faults.findings()


def _rows(task: Task, path: str, most: int) -> Rows:
    task.require_file(path, TRACES_UNREADABLE)
    if path.endswith(PARQUET):
        from bundlekit._task.traces.parquet import parquet_rows

        rows = parquet_rows(task, path)
    else:
        rows = jsonl_rows(task, path)
    for count, row in enumerate(rows):
        if count == most:
            raise Refusal(TRACES_MISMATCH.at(path, f"It has over {most:,} rows, far more than there are turns."))
        yield row
