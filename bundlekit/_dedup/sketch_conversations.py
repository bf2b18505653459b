"""Trajectories, traces and recordings. A conversation is known by what the agent wrote.

Its prompt and the output of its tools are left out: every run of that agent, or on that repo, has them.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from bundlekit._dedup.sketch_text import TextHashes, merge_hashes, prints_of, shingles_of
from bundlekit._task.traces import CONVERSATION, SHAREGPT, Row
from bundlekit._task.trial_files import Trajectory

COLUMNS = (CONVERSATION, SHAREGPT, "messages")

_AGENT = ("assistant", "agent", "gpt", "model")
_TOOL_CALL = re.compile(r"</?(?:tool_call|think)>")
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+\x07?|[()][0-9A-Z]|[@-_=>])")
_CAST_HEADER = re.compile(rb'(?:\xef\xbb\xbf)?\{[^\n]*"version": ?"?[23]\b[^\n]*\n(?:#[^\n]*\n|\s)*+\[')
_METADATA_KEYS = frozenset({"id", "type", "name", "function_name", "tool_call_id", "signature"})


@dataclass
class Conversation:
    """Each text is held once, in a dict that keeps the order."""

    prompt: dict[bytes, None] = field(default_factory=dict)
    messages_written: dict[bytes, None] = field(default_factory=dict)
    actions: dict[bytes, None] = field(default_factory=dict)
    """The agent's reasoning and the arguments of its tool calls, either of which a copy may lack."""
    tool_output: dict[bytes, None] = field(default_factory=dict)

    def add_input(self, texts: Iterable[str]) -> None:
        _add(self.tool_output if self.messages_written or self.actions else self.prompt, texts)

    def add_agent_text(self, text: str) -> None:
        for number, part in enumerate(_TOOL_CALL.split(text)):
            _add(self.actions if number % 2 else self.messages_written, _unwrapped(part))

    def forms(self) -> list[TextHashes]:
        """All that the agent wrote, and its messages alone."""
        prompt = shingles_of(self.prompt)
        messages_written, actions = (
            prints_of(list(texts)).minus(prompt) for texts in (self.messages_written, self.actions)
        )
        return [merge_hashes([messages_written, actions]), messages_written]


def from_trajectory(trajectory: Trajectory) -> Conversation:
    conversation = Conversation()
    for step in trajectory.steps:
        if step.source == "agent":
            for part in step.message:
                conversation.add_agent_text(part)
            _add(conversation.actions, [step.reasoning])
            _add(conversation.actions, (text for call in step.calls for text in _unwrapped(call.arguments)))
        else:
            conversation.add_input(step.message)
        conversation.add_input(part for result in step.results for part in result)
    return conversation


def from_rows(rows: Iterable[Row]) -> Iterator[Conversation]:
    """One for each trial. Of a row that continues the one before, only the new messages are read."""
    trials: dict[str, Conversation] = {}
    last: list[Any] = []
    last_key = ""
    for number, row in enumerate(rows):
        messages = next((row[name] for name in COLUMNS if isinstance(row.get(name), list)), None)
        if messages is None:
            _add(trials.setdefault("", Conversation()).actions, _strings(row))
            continue
        continues = bool(last) and messages[: len(last)] == last
        named = row.get("trial_name") is not None
        key = f"{row.get('run_id')}/{row['trial_name']}" if named else last_key if continues else str(number)
        conversation = trials.setdefault(key, Conversation())
        for message in messages[len(last) if continues and key == last_key else 0 :]:
            _read_message(conversation, message)
        conversation.tool_output.clear()
        last, last_key = messages, key
    return iter(trials.values())


def is_cast(head: bytes) -> bool:
    return bool(_CAST_HEADER.match(head))


def screen_text(cast: bytes) -> bytes:
    """What the terminal showed, without its colours. A line that is no event stays as it is."""
    shown = []
    for line in cast.decode(errors="replace").split("\n")[1:]:
        match parsed(line):
            case [_, code, str(data), *_]:
                shown.append(data if code == "o" else "")
            case _:
                shown.append(line)
    return _TERMINAL_CODE.sub("", "".join(shown)).encode(errors="replace")


def parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _read_message(conversation: Conversation, message: Any) -> None:
    if not isinstance(message, dict):
        return
    content = _strings(message.get("content") or message.get("value"))
    if str(message.get("role") or message.get("from")).lower() not in _AGENT:
        conversation.add_input(content)
        return
    for text in content:
        conversation.add_agent_text(text)
    _add(conversation.actions, _strings(message.get("reasoning_content")))
    for arguments in _strings(message.get("tool_calls")):
        _add(conversation.actions, _unwrapped(arguments))


def _add(texts: dict[bytes, None], more: Iterable[str]) -> None:
    texts.update((text.encode(errors="replace"), None) for text in more if text)


def _unwrapped(text: str) -> Iterable[str]:
    """The strings in a text that is JSON, whose keys are the agent's scaffolding. Else the text."""
    value = parsed(text) if text.lstrip().startswith("{") else None
    return [text] if value is None else _strings(value)


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case list(items):
                pending += items
            case dict(fields):
                pending += (item for key, item in fields.items() if key not in _METADATA_KEYS)
