"""The columns of a trace, and traces.jsonl, a row at a time."""

import json
import re
import struct
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from bundlekit._findings.content_codes import TRACES_UNREADABLE
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.causes import LFS_CAUSE, LFS_POINTER
from bundlekit._task.lines import json_lines
from bundlekit._task.task import Task

JSONL = "traces.jsonl"
PARQUET = "traces.parquet"
CONVERSATION = "conversations"
SHAREGPT = "conversations_sharegpt"

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]
"""Each row with its place, such as "Line 7". A row shares its earlier messages with the row before: change none."""


class Message(msgspec.Struct, frozen=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: str


class ShareGptMessage(msgspec.Struct, frozen=True):
    speaker: Literal["system", "human", "gpt", "tool", "observation"] = msgspec.field(name="from")
    value: str


class TraceRow(msgspec.Struct, frozen=True, kw_only=True):
    """One agent turn, with the whole conversation up to it. Other columns are allowed.

    `run_id` and `trial_name` are the names of folders. `reward` is the trial's, and null if it has none.
    """

    conversations: Annotated[list[Message], msgspec.Meta(min_length=1)]
    conversations_sharegpt: Annotated[list[ShareGptMessage], msgspec.Meta(min_length=1)]
    agent: str | None = None
    model: str
    model_provider: str | None = None
    date: str | None = None
    task: str | None = None
    episode: Annotated[str, msgspec.Meta(pattern=r"^episode-(0|[1-9][0-9]*)$")]
    run_id: str
    trial_name: str
    result: str | None = None
    reward: float | None
    trace_source: str | None = None


def jsonl_rows(task: Task, path: str) -> Rows:
    """Raises a Refusal at the first line that is no row."""
    decoder = _RowDecoder()
    for number, line in json_lines(task, path):
        try:
            row = decoder.decode(line)
        except (ValueError, RecursionError) as error:
            raise Refusal(TRACES_UNREADABLE.at(path, f"{_fault(number, line, error)}.")) from None
        yield f"Line {number}", row


def single_precision(value: float) -> float:
    """A Parquet writer may have kept a float in 32 bits."""
    return float(struct.unpack("f", struct.pack("f", value))[0]) if abs(value) < 1e38 else value


def _fault(number: int, line: bytes, error: Exception) -> str:
    if line.startswith(LFS_POINTER):
        return LFS_CAUSE
    if isinstance(error, UnicodeError) or b"\0" in line[:4]:
        return f"Line {number} is not UTF-8, or is cut inside a character"
    if isinstance(error, RecursionError):
        return f"Line {number} is nested too deeply"
    if isinstance(error, json.JSONDecodeError):
        return f"Line {number} is cut short, or is not one JSON object ({error.msg.removesuffix(' at')})"
    return f"Line {number} is not a row: {error}"


def _once_each(pairs: list[tuple[str, Any]]) -> Row:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key is there twice, and parsers disagree on which one counts")
    return fields


# Not msgspec, which drops a repeated key in silence and refuses the NaN and lone surrogates that Python writes.
_JSON = json.JSONDecoder(object_pairs_hook=_once_each)
_KEY = re.compile(r'([{,]) ?"(\w+)": ?')


class _RowDecoder:
    """Each row repeats the conversation so far, so only the text that it adds to the row before is parsed."""

    def __init__(self) -> None:
        self._lists: dict[str, tuple[str, list[Any]]] = {}

    def decode(self, line: bytes) -> Row:
        text = line.decode()
        row = self._as_usually_written(text) or _JSON.decode(text)
        if not isinstance(row, dict):
            raise ValueError("each line must be one JSON object")
        return row

    def _as_usually_written(self, text: str) -> Row | None:
        pairs: list[tuple[str, Any]] = []
        position = 0
        while (key := _KEY.match(text, position)) and key[1] == ("," if pairs else "{"):
            try:
                value, position = self._cell(key[2], text, key.end())
            except json.JSONDecodeError:
                return None
            pairs.append((key[2], value))
        return _once_each(pairs) if text[position:] == "}" else None

    def _cell(self, column: str, text: str, start: int) -> tuple[Any, int]:
        opening, items = self._lists.get(column, ("", []))
        comma = start + len(opening)
        if items and text.startswith(",", comma) and text.startswith(opening, start):
            more, length = _JSON.raw_decode("[" + text[comma + 1 :])
            if not more:
                raise ValueError("a list ends in a comma")
            value, end = items + more, comma + length
        else:
            value, end = _JSON.raw_decode(text, start)
        if column in (CONVERSATION, SHAREGPT) and isinstance(value, list):
            self._lists[column] = text[start : end - 1], value
        return value, end
