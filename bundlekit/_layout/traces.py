"""The columns of a trace, and traces.jsonl, a row at a time."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from bundlekit._core.codes.trials import TRACES_UNREADABLE
from bundlekit._core.errors import Refusal
from bundlekit._layout.lines import json_lines
from bundlekit._layout.task import Task
from bundlekit._layout.trajectory import LFS_CAUSE, LFS_POINTER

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


_CELLS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_EXACT = json.JSONDecoder(object_pairs_hook=_once_each)


class _RowDecoder:
    """Each row repeats the conversation so far, so only the bytes that it adds to the row before are parsed."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[bytes, Any]] = {}

    def decode(self, line: bytes) -> Row:
        if (cells := _split(line)) is None:
            row = _EXACT.decode(line.decode())
            if not isinstance(row, dict):
                raise ValueError("each line must be one JSON object")
            return row
        self._last = {name: (cell, self._value(name, cell)) for name, cell in cells.items()}
        return {name: value for name, (_, value) in self._last.items()}

    def _value(self, name: str, cell: bytes) -> Any:
        before, value = self._last.get(name, (b"", None))
        if cell == before:
            return value
        end = len(before) - 1
        if isinstance(value, list) and value and cell[end : end + 1] == b"," and cell.startswith(before[:end]):
            return value + _EXACT.decode("[" + cell[end + 1 :].decode())
        return _EXACT.decode(cell.decode())


def _split(line: bytes) -> dict[str, bytes] | None:
    """The unparsed cells of a line, if they account for all of it: msgspec drops a repeated key in silence."""
    try:
        cells = {name: bytes(cell) for name, cell in _CELLS.decode(line).items()}
    except ValueError:  # NaN and lone surrogates too, which Python writes and reads.
        return None
    position = 0
    for name, cell in cells.items():
        key = b'"%b":' % name.encode()
        position += 1 + line.startswith(b" ", position + 1)
        if not line.startswith(key, position):
            return None
        position += len(key) + line.startswith(b" ", position + len(key))
        if not line.startswith(cell, position):
            return None
        position += len(cell)
    return cells if position == len(line) - 1 else None
