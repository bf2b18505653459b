"""Compare a trace row's conversation with its trajectory. Exporters may differ in markup, but not in words."""

import json
import re
from collections.abc import Iterable
from typing import Any

from bundlekit._task.trial_files import Call, Trajectory, TrajectoryStep, parse_call

_SPEAKERS = {"user": ("human",), "assistant": ("gpt",), "system": ("system",), "tool": ("tool", "observation", "human")}
_WORD = re.compile(r"\w+")
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrtbf])")
_CALL = re.compile(r"<tool_call>\s*")
_MARKUP = frozenset(
    _WORD.findall(
        "think thinking reasoning tool tool_call tool_calls tool_response tool_result observation output result "
        "function function_name name arguments type json bash sh shell null"
    )
)
_JSON = json.JSONDecoder()


class Transcript:
    """One trajectory file. It remembers the longest conversation found correct, which the next row repeats."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._tools = trajectory.tools
        self._exchanges: list[tuple[list[list[str]], TrajectoryStep]] = []
        self.turns: list[int] = []
        """For each turn, the number of replies up to and including its own. Copied context is replies too."""
        heard: list[list[str]] = []
        for step in trajectory.steps:
            if step.source == "agent":
                self._exchanges.append((heard, step))
                if step.is_turn:
                    self.turns.append(len(self._exchanges))
                heard = list(step.results)
            else:
                heard.append(step.message)
        self._ending = heard
        self._sound: list[Any] = []
        self._ends = [0]
        self.calls_left_out = False

    @property
    def replies(self) -> int:
        return len(self._exchanges)

    def fault(self, messages: list[Any], replies: int) -> str | None:
        """What is wrong with `messages`, as the conversation up to that many replies."""
        done = min(replies, len(self._ends) - 1)
        start = self._ends[done]
        if messages[:start] != self._sound[:start]:
            done = start = 0
        ends, heard = self._ends[: done + 1], []
        for position, message in enumerate(messages[start:], start + 1):
            if not _is_message(message):
                return f"message {position} is not a `role` (system, user, assistant or tool) with a text `content`"
            if message["role"] != "assistant":
                heard.append(message["content"])
            elif len(ends) > replies:
                return f"it goes on past its own turn, which is reply {replies}"
            elif fault := self._exchange_fault(len(ends), "\n".join(heard), message["content"]):
                return fault
            else:
                ends.append(position)
                heard = []
        if len(ends) <= replies:
            return f"it stops after reply {len(ends) - 1}, but its own turn is reply {replies}"
        outcome = self._exchanges[replies][0] if replies < self.replies else self._ending
        if heard and not _is_made_of("\n".join(heard), outcome):
            return "what follows its last reply is not in the trajectory"
        if len(ends) >= len(self._ends):
            self._sound, self._ends = messages, ends
        return None

    def _exchange_fault(self, reply: int, heard: str, said: str) -> str | None:
        prompts, step = self._exchanges[reply - 1]
        if self._tools and "<tools>" in heard:
            heard = heard.replace(f"<tools>\n{json.dumps(self._tools, ensure_ascii=False, indent=2)}\n</tools>", "", 1)
        if not _is_made_of(heard, prompts):
            return f"the prompt or tool output before reply {reply} is not the trajectory's"
        remainder = _without_reply(said, step)
        if remainder is None:
            return f"reply {reply} is not the trajectory's"
        return self._calls_fault(reply, remainder, step.calls)

    def _calls_fault(self, reply: int, text: str, calls: list[Call]) -> str | None:
        text, shown = _take_calls(text)
        if shown and shown != calls:
            return f"the tool calls of reply {reply} are not the trajectory's"
        extra = _words(text) - _MARKUP
        # Another exporter may spell the calls in its own way, with their own words.
        if extra and (shown or not extra <= _words(" ".join(_spellings(calls)))):
            return f"reply {reply} has text that the trajectory's does not"
        self.calls_left_out |= bool(calls and not shown and not extra)
        return None


class ShareGpt:
    """Compares the two forms of a conversation, skipping what the row before already showed."""

    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._shared: list[Any] = []

    def fault(self, messages: list[Any], shared: Any) -> str | None:
        """`messages` must be well formed."""
        if not isinstance(shared, list):
            return "it is not a list of messages"
        if len(shared) != len(messages):
            # Harbor's converter drops the roles that ShareGPT has no name for.
            messages = [message for message in messages if message["role"] != "tool"]
        if len(shared) != len(messages):
            return f"it has {len(shared)} messages, not {len(messages)}"
        start = len(self._messages)
        if messages[:start] != self._messages or shared[:start] != self._shared:
            start = 0
        for position, (message, twin) in enumerate(zip(messages[start:], shared[start:], strict=True), start + 1):
            speakers = _SPEAKERS[message["role"]]
            if not isinstance(twin, dict) or twin.get("from") not in speakers:
                return f"the `from` of message {position} is not {speakers[0]!r}"
            if twin.get("value") != message["content"]:
                return f"the `value` of message {position} is another text"
        self._messages, self._shared = messages, shared
        return None


def _is_message(message: Any) -> bool:
    if not isinstance(message, dict) or not isinstance(role := message.get("role"), str):
        return False
    return role in _SPEAKERS and isinstance(message.get("content"), str)


def _is_made_of(text: str, pieces: list[list[str]]) -> bool:
    # Of an observation in several parts, Harbor keeps the first.
    rests = (_without(text, each) for each in (pieces, [parts[:1] for parts in pieces]))
    return any(rest is not None and _words(rest) <= _MARKUP for rest in rests)


def _without_reply(text: str, step: TrajectoryStep) -> str | None:
    """The reasoning may be left out. Harbor's tags go first, or a very short message would be found inside one."""
    rest = text.removeprefix(f"<think>{step.reasoning}</think>") if step.reasoning else text
    if rest == text and step.reasoning and (left := _without(text, [[step.reasoning], step.message])) is not None:
        return left
    if not any("<think>" in part for part in step.message):
        rest = rest.lstrip().removeprefix("<think>")
    return _without(rest, [step.message])


def _without(text: str, pieces: list[list[str]]) -> str | None:
    """What is left of `text` once the pieces are taken out, in order; None if one is not there."""
    gaps, position = [], 0
    for part in (part.strip() for parts in pieces for part in parts):
        if (found := text.find(part, position)) < 0:
            return None
        gaps.append(text[position:found])
        position = found + len(part)
    return " ".join([*gaps, text[position:]])


def _take_calls(text: str) -> tuple[str, list[Call]]:
    gaps, calls, position = [], [], 0
    while opening := _CALL.search(text, position):
        try:
            value, end = _JSON.raw_decode(text, opening.end())
            calls.append(parse_call(value))
        except (ValueError, RecursionError):
            break
        gaps.append(text[position : opening.start()])
        position = end
    return " ".join([*gaps, text[position:]]), calls


def _spellings(calls: list[Call]) -> Iterable[str]:
    for call in calls:
        yield from (call.name, call.arguments, _ESCAPE.sub(" ", call.arguments))
        yield call.arguments.encode("ascii", "backslashreplace").decode()


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
