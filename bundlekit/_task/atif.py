"""Normalise a trajectory as an agent wrote it into one that Harbor's model of ATIF accepts.

Nothing is thrown away: a key or value that the model refuses moves to the nearest `extra`.
"""

import json
import math
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from bundlekit._integrity.causes import LFS_CAUSE, LFS_POINTER
from bundlekit._task.trial_files import SOURCES, as_fields, as_items, as_text

Json = dict[str, Any]
Rules = dict[str, Callable[[Any], object]]

_NEWEST = "ATIF-v1.8"
_SOURCES = SOURCES | {"human": "user", "tool": "user", "model": "agent"}
_MEDIA = re.compile(r"image/(jpeg|png|gif|webp)|audio/(wav|mpeg|mp3|mp4|aac|ogg|flac|webm|aiff)")
_SURROGATE = re.compile(r"[\ud800-\udfff]")

_TOKENS = ("prompt_tokens", "completion_tokens", "cached_tokens")


def _of(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in kinds


def _list_of(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(type(item) in kinds for item in value)


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_moment(value: Any) -> bool:
    try:
        datetime.fromisoformat(value.replace("Z", "+00:00"))
    except (ValueError, AttributeError):
        return False
    return True


_TEXT, _NUMBER, _OBJECT, _ANY = _of(str), _of(int, float), _of(dict), _of(str, list, dict, int, float, bool)
_ROOT: Rules = {
    "schema_version": lambda value: re.fullmatch(r"ATIF-v1\.[0-8]", str(value)),
    **dict.fromkeys(("session_id", "trajectory_id", "notes", "continued_trajectory_ref"), _TEXT),
    **dict.fromkeys(("agent", "final_metrics"), _OBJECT),
    **dict.fromkeys(("steps", "subagent_trajectories"), _of(list)),
}
_AGENT: Rules = {"name": _TEXT, "version": _ANY, "model_name": _TEXT, "tool_definitions": _list_of(dict)}
_TOTALS: Rules = {f"total_{name}": _is_count for name in (*_TOKENS, "steps")} | {"total_cost_usd": _NUMBER}
_METRICS: Rules = {
    **dict.fromkeys(_TOKENS, _is_count),
    **dict.fromkeys(("prompt_token_ids", "completion_token_ids"), _list_of(int)),
    "cost_usd": _NUMBER,
    "logprobs": _list_of(int, float),
}
_STEP: Rules = {
    **dict.fromkeys(("step_id", "message", "observation", "is_copied_context"), _ANY),
    "source": lambda value: as_text(value).lower() in SOURCES,
    "timestamp": _is_moment,
    "llm_call_count": _is_count,
}
_AGENT_STEP: Rules = _STEP | {
    **dict.fromkeys(("reasoning_content", "tool_calls"), _ANY),
    "model_name": _TEXT,
    "reasoning_effort": _of(str, int, float),
    "metrics": _OBJECT,
}
_CALL: Rules = dict.fromkeys(("tool_call_id", "function_name", "arguments"), _ANY)
_RESULT: Rules = {"source_call_id": _ANY, "content": _ANY, "subagent_trajectory_ref": _list_of(dict)}
_REFERENCE: Rules = dict.fromkeys(("trajectory_id", "session_id", "trajectory_path"), _TEXT)


def parse_leniently(data: bytes) -> Json:
    """Raises ValueError, with a reason for people."""
    if data.startswith(LFS_POINTER):
        raise ValueError(LFS_CAUSE)
    try:
        document = json.loads(data, parse_constant=lambda _: None, parse_float=_finite)
    except ValueError as error:
        raise ValueError(f"It is not JSON in UTF-8, or is cut short ({error})") from None
    if not _has_steps(document):
        raise ValueError("It has no `steps`, so it is no ATIF trajectory")
    return as_fields(document)


def encode_trajectory(document: Json) -> bytes:
    text = _SURROGATE.sub("\ufffd", json.dumps(document, ensure_ascii=False))
    return msgspec.json.format(text.encode(), indent=2) + b"\n"


def set_aside(fields: Json, key: str) -> None:
    """Move a value to `extra`, under a key that is free."""
    extra, value = dict(as_fields(fields.get("extra"))), fields.pop(key)
    while key in extra:
        key += "_"
    fields["extra"] = extra | {key: value}


@dataclass
class AtifNormalizer:
    """`agent` names the one that ran. `keep_media` gives a file's new path, or None if the file is lost."""

    agent: str
    version: str
    keep_media: Callable[[str], str | None]
    troubles: dict[str, None] = field(default_factory=dict)
    """What was wrong in a way that a reader should know of, once each."""

    def trajectory(self, given: Json) -> Json:
        document: Json = {"schema_version": _NEWEST}
        document |= _kept(given, _ROOT)
        agent = document["agent"] = _kept(document.get("agent", {}), _AGENT)
        agent |= {"name": agent.get("name", self.agent), "version": as_text(agent.get("version", self.version))}
        steps = filter(None, document["steps"])
        document["steps"] = [self._step(step, number) for number, step in enumerate(steps, 1)]
        if "final_metrics" in document:
            document["final_metrics"] = _kept(document["final_metrics"], _TOTALS)
        if "subagent_trajectories" in document:
            self._embedded(document)
        return document

    def _embedded(self, document: Json) -> None:
        others = document["subagent_trajectories"]
        names = {name for other in others if isinstance(name := as_fields(other).get("trajectory_id"), str)}
        if len(names) == len(others) and all(map(_has_steps, others)):
            document["subagent_trajectories"] = [self.trajectory(other) for other in others]
        else:
            set_aside(document, "subagent_trajectories")

    def _step(self, given: Any, number: int) -> Json:
        given = given if isinstance(given, dict) else {"message": given}
        if (source := _SOURCES.get(as_text(given.get("source")).lower())) is None:
            source = "system"
            self.troubles["A step has no `source` of system, user or agent, and is taken as the system's"] = None
        step = _kept(given, _AGENT_STEP if source == "agent" else _STEP)
        step |= {"step_id": number, "source": source, "message": self._content(step.get("message", ""))}
        if "is_copied_context" in step:
            step["is_copied_context"] = step["is_copied_context"] not in (False, "false", "False", "")
        if "reasoning_content" in step:
            step["reasoning_content"] = as_text(step["reasoning_content"])
        if "metrics" in step:
            step["metrics"] = _kept(step["metrics"], _METRICS)
        if step.get("llm_call_count") == 0 and step.keys() & {"metrics", "reasoning_content"}:
            set_aside(step, "llm_call_count")
        if "tool_calls" in step:
            calls = enumerate(as_items(step["tool_calls"]), 1)
            step["tool_calls"] = [_call(call, f"call-{number}-{position}") for position, call in calls]
        if "observation" in step:
            self._observation(step)
        return step

    def _observation(self, step: Json) -> None:
        given, calls = step["observation"], {call["tool_call_id"] for call in step.get("tool_calls", ())}
        if isinstance(given, dict) and "results" in given:
            results = given["results"]
            if others := {key: value for key, value in given.items() if key != "results" and value is not None}:
                step["observation"] = others
                set_aside(step, "observation")
        else:
            results = given or None
        step["observation"] = {"results": [self._result(result, calls) for result in as_items(results)]}

    def _result(self, given: Any, calls: set[str]) -> Json:
        given = given if isinstance(given, dict) else {"content": given}
        result = _kept(given, _RESULT)
        if "content" in given:
            result["content"] = None if given["content"] is None else self._content(given["content"])
        if "source_call_id" in result:
            result["source_call_id"] = as_text(result["source_call_id"])
            if result["source_call_id"] not in calls:
                set_aside(result, "source_call_id")
                self.troubles["An observation names a tool call which its step does not have"] = None
        if references := [_reference(each) for each in result.get("subagent_trajectory_ref", ())]:
            result["subagent_trajectory_ref"] = references
            if not all(each.keys() & {"trajectory_id", "trajectory_path"} for each in references):
                set_aside(result, "subagent_trajectory_ref")
        return result

    def _content(self, content: Any) -> str | list[Json]:
        return [self._part(part) for part in content] if isinstance(content, list) else as_text(content)

    def _part(self, given: Any) -> Json:
        match given:
            case {"text": str(text)}:
                return {"type": "text", "text": text}
            case {"source": {"media_type": str(media), "path": str(path), **rest}} if _MEDIA.fullmatch(media):
                if kept := self.keep_media(path):
                    kind, seconds = media.partition("/")[0], as_fields(rest).get("duration_sec", -1)
                    timed = {"duration_sec": seconds} if kind == "audio" and _NUMBER(seconds) and seconds >= 0 else {}
                    return {"type": kind, "source": {"media_type": media, "path": kept, **timed}}
                self.troubles["It shows a picture or sound whose file the job does not hold"] = None
        return {"type": "text", "text": as_text(given)}


def file_name(path: str) -> str:
    return posixpath.basename(path.replace("\\", "/"))


def _call(given: Any, spare_id: str) -> Json:
    """OpenAI's spelling is taken too."""
    given = dict(given) if isinstance(given, dict) else {"arguments": given}
    if isinstance(given.get("function"), dict):
        given |= given.pop("function")
    for theirs, ours in (("id", "tool_call_id"), ("name", "function_name")):
        if theirs in given and given.get(ours) is None:
            given[ours] = given.pop(theirs)
    call = _kept(given, _CALL)
    return call | {
        "tool_call_id": as_text(call.get("tool_call_id", spare_id)),
        "function_name": as_text(call.get("function_name")),
        "arguments": _arguments(call.get("arguments", {})),
    }


def _arguments(given: Any) -> Json:
    value = given
    if isinstance(given, str):
        try:
            value = json.loads(given or "{}", parse_constant=str, parse_float=_finite)
        except ValueError:
            value = given
    return value if isinstance(value, dict) else {"value": given}


def _reference(given: Json) -> Json:
    reference = _kept(given, _REFERENCE)
    if "://" not in (path := reference.get("trajectory_path", "://")).removeprefix("file://"):
        reference["trajectory_path"] = file_name(path)
    return reference


def _kept(given: Json, rules: Rules) -> Json:
    """The fields that keep the rules, with the others in `extra`."""
    fields = {key: value for key, value in given.items() if value is not None}
    if "extra" in fields and not isinstance(fields["extra"], dict):
        fields["extra"] = {"extra": fields["extra"]}
    for key in [key for key in fields if key != "extra" and not (key in rules and rules[key](fields[key]))]:
        set_aside(fields, key)
    return fields


def _has_steps(document: Any) -> bool:
    return isinstance(steps := as_fields(document).get("steps"), list) and any(steps)


def _finite(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None
