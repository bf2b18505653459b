"""The columns of a trace, a reader of traces.jsonl, and a writer in the markup of `harbor traces export`."""

import json
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from bundlekit._findings.content_codes import TRACES_UNREADABLE
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.causes import LFS_CAUSE, LFS_POINTER
from bundlekit._task.task import GOLD, TRAJECTORIES, Task, absent_from, json_lines
from bundlekit._task.trial_files import text_parts
from bundlekit._util.limits import MIB

JSONL = "traces.jsonl"
PARQUET = "traces.parquet"
CONVERSATION = "conversations"
SHAREGPT = "conversations_sharegpt"
COVERED = "turns_covered"
MOST_UNFOLDED = 50
"""A row for each turn grows with the square of the turns, so a longer conversation is written once."""

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]
"""Each row with its place, such as "Line 7". A row shares its earlier messages with the row before: change none."""

_KEY = re.compile(r'([{,]) ?"(\w+)": ?')

LABELS = ("agent", "model", "model_provider", "date", "task", "episode", "run_id", "trial_name", "result", "reward")

_SPEAKERS = {"user": "human", "assistant": "gpt"}
_GROUP_BYTES = 32 * MIB


class Message(msgspec.Struct, frozen=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: str


class ShareGptMessage(msgspec.Struct, frozen=True):
    speaker: Literal["system", "human", "gpt", "tool", "observation"] = msgspec.field(name="from")
    value: str


class TraceRow(msgspec.Struct, frozen=True, kw_only=True):
    """One agent turn, with the whole conversation up to it. Other columns are allowed.

    `run_id` and `trial_name` are the names of folders. `reward` is the trial's, and null if it has none.
    With `turns_covered`, the row stands for that many turns, of which its own is the last.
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
    turns_covered: Annotated[float, msgspec.Meta(ge=1, multiple_of=1)] | None = None  # pandas writes a count as 5.0.


def turns_covered(row: Row) -> int:
    """How many turns a row stands for, or 0 if what it says is no count."""
    count = row.get(COVERED)
    if count is None or count != count:  # pandas writes NaN for null.
        return 1
    return int(count) if type(count) in (int, float) and count >= 1 and count % 1 == 0 else 0


def unfolded(row: Row) -> Iterator[Row]:
    """A row for each turn that an audited row stands for."""
    count, own = turns_covered(row), {column: cell for column, cell in row.items() if column != COVERED}
    if count > 1:
        last = int(row["episode"].removeprefix("episode-"))
        ends = {
            column: [end for end, message in enumerate(row[column], 1) if message[key] == agent]
            for column, key, agent in ((CONVERSATION, "role", "assistant"), (SHAREGPT, "from", "gpt"))
        }
        for back in reversed(range(1, min(count, *map(len, ends.values())))):
            earlier = {column: row[column][: places[-1 - back]] for column, places in ends.items()}
            yield own | earlier | {"episode": f"episode-{last - back}"}
    yield own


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


def audited_folders(task: Task) -> list[str]:
    folders = dict.fromkeys([GOLD, *(f"{TRAJECTORIES}/{run}" for run in task.manifest.runs)])
    # A run's traces have rows for its withheld trials too.
    return [each for each in folders if task.snapshot.under(each) and (each == GOLD or not absent_from(task, each))]


if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Chat:
    """One trajectory file. Each row holds the messages up to one of `ends`, and has those labels."""

    messages: list[tuple[str, str]]
    ends: list[int]
    labels: list[dict[str, Any]]


def messages_of(trajectory: dict[str, Any], *, with_tools: bool = True) -> tuple[list[tuple[str, str]], list[int]]:
    """Each role with its text, and the number of messages up to the end of each turn. Takes strict ATIF."""
    messages, ends = [], []
    tools = trajectory["agent"].get("tool_definitions") if with_tools else None
    for step in trajectory["steps"]:
        text = _joined(step["message"])
        if step["source"] == "agent":
            messages.append(("assistant", _reply(step, text)))
            if not step.get("is_copied_context"):
                ends.append(len(messages))
            results = step.get("observation", {}).get("results", ())
            if outputs := [_joined(result["content"]) for result in results if "content" in result]:
                messages.append(("user", "\n".join(outputs)))
            continue
        if tools and step["source"] == "system":
            text, tools = f"<tools>\n{json.dumps(tools, ensure_ascii=False, indent=2)}\n</tools>\n\n{text}", None
        messages.append(("user", text))
    return messages, ends


def write_traces(folder: Path, chats: Iterable[Chat], columns: Iterable[str] = LABELS) -> int:
    """Write both files, and return the number of turns. With `COVERED` among the columns, long chats are folded."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    numbers = {"reward": pa.float64(), COVERED: pa.int64()}
    labels = pa.schema([(name, numbers.get(name, pa.string())) for name in columns])
    schema, rows = _table(Chat([], [], []), slice(0), labels).schema, 0
    # Each row repeats the one before, so a dictionary that holds every message makes the file linear in size.
    options = {"compression": "zstd", "write_statistics": False, "dictionary_pagesize_limit": _GROUP_BYTES}
    with (
        (folder / JSONL).open("xb") as lines,
        (folder / PARQUET).open("xb") as file,
        pq.ParquetWriter(file, schema, write_page_checksum=True, **options) as table,
    ):
        for chat in chats:
            stored = _folded(chat) if COVERED in labels.names else chat
            _write_lines(lines, stored, labels.names)
            for group in _groups(stored):
                table.write_table(_table(stored, group, labels))
            rows += len(chat.ends)
    return rows


def _folded(chat: Chat) -> Chat:
    """A row covers the turns before it, back to a reply that is no turn, as copied context is."""
    replies = [0, *accumulate(role == "assistant" for role, _ in chat.messages)]
    ends: list[int] = []
    labels: list[dict[str, Any]] = []
    for end, own in zip(chat.ends, chat.labels, strict=True):
        covered = 1
        if len(chat.ends) > MOST_UNFOLDED and ends and replies[end] == replies[ends[-1]] + 1:
            ends.pop()
            covered += labels.pop()[COVERED]
        ends.append(end)
        labels.append(own | {COVERED: covered})
    return Chat(chat.messages, ends, labels)


def _joined(content: Any) -> str:
    return "\n".join(text_parts(content))


def _reply(step: dict[str, Any], message: str) -> str:
    pieces = [f"<think>{step['reasoning_content']}</think>"] if step.get("reasoning_content") else []
    if message:
        # A server that opens the reasoning in the prompt returns only its closing tag.
        if "</think>" in message and "<think>" not in message:
            message = f"<think>{message}"
        pieces.append(message)
    for call in step.get("tool_calls", ()):
        shown = json.dumps({"name": call["function_name"], "arguments": call["arguments"]}, ensure_ascii=False)
        pieces.append(f"<tool_call>\n{shown}\n</tool_call>")
    return "\n".join(pieces)


def _forms(chat: Chat) -> dict[str, list[dict[str, str]]]:
    return {
        CONVERSATION: [{"role": role, "content": text} for role, text in chat.messages],
        SHAREGPT: [{"from": _SPEAKERS[role], "value": text} for role, text in chat.messages],
    }


def _write_lines(file: IO[bytes], chat: Chat, columns: list[str]) -> None:
    encoded = {
        name: [msgspec.Raw(msgspec.json.encode(message)) for message in messages]
        for name, messages in _forms(chat).items()
    }
    for end, labels in zip(chat.ends, chat.labels, strict=True):
        row = {name: messages[:end] for name, messages in encoded.items()}
        file.write(msgspec.json.encode(row | {name: labels[name] for name in columns}))
        file.write(b"\n")


def _groups(chat: Chat) -> Iterator[slice]:
    sizes = [0, *accumulate(len(text) + 16 for _, text in chat.messages)]
    start = size = 0
    for row, end in enumerate(chat.ends, 1):
        size += sizes[end]
        if size >= _GROUP_BYTES or row == len(chat.ends):
            yield slice(start, row)
            start, size = row, 0


def _table(chat: Chat, rows: slice, labels: "pa.Schema") -> "pa.Table":
    import pyarrow as pa

    ends, table = chat.ends[rows], pa.Table.from_pylist(chat.labels[rows], labels)
    offsets = pa.array([0, *accumulate(ends)], pa.int32())
    keys = {CONVERSATION: ("role", "content"), SHAREGPT: ("from", "value")}
    for position, (name, messages) in enumerate(_forms(chat).items()):
        once = pa.array(messages[: max(ends, default=0)], pa.struct([(key, pa.string()) for key in keys[name]]))
        repeated = pa.concat_arrays([once[:end] for end in ends] or [once])
        table = table.add_column(position, name, pa.ListArray.from_arrays(offsets, repeated))
    return table
