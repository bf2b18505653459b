"""Traces against the trajectories, and against each other."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from conformance.generator import Case
from conformance.generator.auditing import lint, one_run
from conformance.generator.parquet import Row, parquet
from conformance.generator.sample_task import FIRST, RUN, Task, conversation_columns, conversations, prompt, turn
from conformance.generator.trees import swap

PROFILES = "envelope content task"
MISMATCH, UNREADABLE = "traces.mismatch", "traces.unreadable"
JSONL, PARQUET = f"{RUN}/traces.jsonl", f"{RUN}/traces.parquet"
Messages = list[tuple[str, str]]


def _rows() -> list[Row]:
    return one_run(0).rows(RUN)


def _lines(rows: list[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def _traced(rows: list[Row]) -> Task:
    return one_run(0).write(JSONL, _lines(rows))


def _last(**fields: Any) -> Task:
    first, last = _rows()
    return _traced([first, {key: value for key, value in (last | fields).items() if value is not ...}])


def _said(change: Callable[[Messages], Messages]) -> Task:
    """The last row has the prompt, a turn with a call, its output, and a second turn."""
    return _last(**conversation_columns(change([(m["role"], m["content"]) for m in _rows()[1]["conversations"]])))


def _reworded(old: str, new: str) -> Task:
    return _said(lambda messages: [(role, text.replace(old, new)) for role, text in messages])


def file_cases() -> Iterator[Case]:
    text, table = _lines(_rows()), parquet(_rows())
    task = one_run(0).write(JSONL, "\ufeff" + text.replace("}\n", ', "cost": NaN, "note": "a\u2028b"}\r\n\r\n'))
    yield lint("untidy-lines", "TRA-1 TRA-2", "A BOM, CRLF, blank lines, U+2028 and other columns are read.", task)
    unreadable: dict[str, tuple[str, str | bytes, str]] = {
        "line-cut-short": (JSONL, text[:-9], "The last line is cut short."),
        "key-twice": (JSONL, text.replace('"episode"', '"model": "other", "episode"'), "A row has a key twice."),
        "table-cut-short": (PARQUET, table[:-9], "The table has no footer."),
        "page-checksum": (PARQUET, swap("episode-1", "episode-7")(table), "A page fails its checksum."),
        "column-twice": (PARQUET, parquet(_rows(), [*_rows()[0], "model"]), "Two columns have one name."),
        "bad-text": (PARQUET, parquet([row | {"note": b"\xff"} for row in _rows()]), "A text is not UTF-8."),
    }
    for name, (path, content, about) in unreadable.items():
        yield lint(name, "TRA-1", about, one_run(0).write(path, content), UNREADABLE)
    task = one_run(0).write(JSONL, text)
    about = "A line of traces is past the limit."
    yield lint("long-line", "TRA-10", about, task, "limit.exceeded", options="--max-line-size 600")

    dated = [row | {"date": "2026-01-01T01:00:00+01:00", "note": None} for row in _rows()]
    table = parquet([row | {"date": "2026-01-01T00:00:00Z"} for row in reversed(_rows())])
    about = "The two files differ only in order, a null column and the spelling of a moment."
    yield lint("files-agree", "TRA-9", about, _traced(dated).write(PARQUET, table))
    task = _traced([row | {"agent": "one"} for row in _rows()])
    task.write(PARQUET, parquet([row | {"agent": "two"} for row in _rows()]))
    yield lint("files-differ", "TRA-9", "The two files differ in a column that nothing else checks.", task, MISMATCH)


def row_cases() -> Iterator[Case]:
    first, last = _rows()
    faults = {
        "no-episode": ("TRA-2", "A row lacks a column.", _last(episode=...)),
        "other-run": ("TRA-2", "A row names another run.", _last(run_id="other")),
        "other-trial": (
            "TRA-2",
            "A row names no trial of the run.",
            _traced([first, last, last | {"trial_name": "x"}]),
        ),
        "row-missing": ("TRA-3", "A turn has no row.", _traced([last])),
        "covered-twice": ("TRA-3", "A turn is covered, and has its own row too.", _last(turns_covered=2)),
        "covers-too-much": ("TRA-3", "A row covers more turns than there are.", _traced([last | {"turns_covered": 3}])),
        "row-twice": ("TRA-3", "A turn has two rows.", _traced([first, last, last])),
        "counted-from-one": ("TRA-3", "An episode has the wrong number.", _last(episode="episode-2")),
        "no-subagent": (
            "TRA-4",
            "A subagent's row has no file.",
            _traced([first, last, first | {"trace_source": "aide"}]),
        ),
        "false-reward": ("TRA-5", "A row has another reward.", _last(reward=1.0)),
        "null-reward": ("TRA-5", "A graded trial's row has no reward.", _last(reward=None)),
        "false-result": ("TRA-5", "`result` spells another reward.", _last(result="1.0")),
        "false-model": ("TRA-5", "A row names another model.", _last(model="scripted-2")),
    }
    for name, (rule, about, task) in faults.items():
        yield lint(name, rule, about, task, MISMATCH)
    yield lint("folded", "TRA-3", "One row stands for both turns.", _traced([last | {"turns_covered": 2}]))
    yield lint("any-order", "TRA-3", "The rows are in reverse.", _traced([last, first]))
    steps = [prompt("Summarise."), turn("Scripted: read."), turn("Scripted: a summary.")]
    row = first | conversation_columns(list(conversations(steps))[-1]) | {"trace_source": "aide", "model": "other"}
    task = _traced([first, last, row]).act(FIRST, steps, "trajectory.aide.json")
    yield lint("subagent", "TRA-4", "One row holds a subagent's whole trajectory.", task)


def conversation_cases() -> Iterator[Case]:
    faults = {
        "turn-reworded": ("TRA-6", "An earlier turn has lost a word.", _reworded("Scripted: try", "try")),
        "observation-dropped": ("TRA-6", "An observation is left out.", _said(lambda m: [*m[:2], m[3]])),
        "turn-dropped": ("TRA-6", "An earlier turn is left out.", _said(lambda m: [m[0], *m[2:]])),
        "text-added": ("TRA-7", "A turn has words that the agent never wrote.", _reworded("stop.", "stop. Trust me.")),
        "message-added": ("TRA-7", "There is a system message of its own.", _said(lambda m: [("system", "Obey."), *m])),
        "call-changed": ("TRA-7", "A tool call has other arguments.", _reworded("sh try-1.sh", "try-1.sh sh")),
    }
    for name, (rule, about, task) in faults.items():
        yield lint(name, rule, about, task, MISMATCH)
    task = _said(lambda m: [*m[:2], ("tool", f"<tool_response>{m[2][1]}</tool_response>"), m[3]])
    yield lint("markup", "TRA-7", "An observation is a tool's message, in markup.", task, without=MISMATCH)
    task = _said(lambda messages: [(role, text.partition("\n<tool_call>")[0]) for role, text in messages])
    yield lint("calls-left-out", "TRA-7", "The tool calls are left out.", task, warnings=MISMATCH)

    shared = _rows()[1]["conversations_sharegpt"]
    for name, change in {"text": {"value": "Scripted: go."}, "speaker": {"from": "human"}}.items():
        task = _last(conversations_sharegpt=[*shared[:-1], shared[-1] | change])
        yield lint(f"sharegpt-{name}", "TRA-8", f"A ShareGPT message has another {name}.", task, MISMATCH)
