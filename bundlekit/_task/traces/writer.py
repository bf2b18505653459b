"""From trajectories to traces.jsonl and traces.parquet, in the markup of `harbor traces export`."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import msgspec

from bundlekit._task.traces.rows import CONVERSATION, JSONL, PARQUET, SHAREGPT
from bundlekit._task.trials.trajectory import text_parts
from bundlekit._util.limits import MIB

if TYPE_CHECKING:
    import pyarrow as pa

LABELS = ("agent", "model", "model_provider", "date", "task", "episode", "run_id", "trial_name", "result", "reward")

_SPEAKERS = {"user": "human", "assistant": "gpt"}
_GROUP_BYTES = 32 * MIB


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
            ends += [len(messages)] * (not step.get("is_copied_context"))
            results = step.get("observation", {}).get("results", ())
            if outputs := [_joined(result["content"]) for result in results if "content" in result]:
                messages.append(("user", "\n".join(outputs)))
            continue
        if tools and step["source"] == "system":
            text, tools = f"<tools>\n{json.dumps(tools, ensure_ascii=False, indent=2)}\n</tools>\n\n{text}", None
        messages.append(("user", text))
    return messages, ends


def write_traces(folder: Path, chats: Iterable[Chat], columns: Iterable[str] = LABELS) -> int:
    """Write both files, and return the number of rows. Memory holds one chat and one row group."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    labels = pa.schema([(name, pa.float64() if name == "reward" else pa.string()) for name in columns])
    schema, rows = _table(Chat([], [], []), slice(0), labels).schema, 0
    # Each row repeats the one before, so a dictionary that holds every message makes the file linear in size.
    options = {"compression": "zstd", "write_statistics": False, "dictionary_pagesize_limit": _GROUP_BYTES}
    with (
        (folder / JSONL).open("xb") as lines,
        (folder / PARQUET).open("xb") as file,
        pq.ParquetWriter(file, schema, write_page_checksum=True, **options) as table,
    ):
        for chat in chats:
            _write_lines(lines, chat, labels.names)
            for group in _groups(chat):
                table.write_table(_table(chat, group, labels))
            rows += len(chat.ends)
    return rows


def _joined(content: Any) -> str:
    return "\n".join(text_parts(content))


def _reply(step: dict[str, Any], message: str) -> str:
    pieces = [f"<think>{step['reasoning_content']}</think>"] if step.get("reasoning_content") else []
    if message:
        # A server that opens the reasoning in the prompt returns only its closing tag.
        pieces.append("<think>" * ("</think>" in message and "<think>" not in message) + message)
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
