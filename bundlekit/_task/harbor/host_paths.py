"""Paths of the machine that ran a Harbor job. They are learnt from the job, since a container's paths must stay."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from bundlekit._task.loose_json import as_fields, as_items

STAND_IN = b"/HOST"

_ABSOLUTE = re.compile(r"/[^/]+/[^/]|[A-Za-z]:/[^/]")
_HOME = re.compile(r"(?:[A-Za-z]:|/mnt/[a-z])?/(?:home|Users)/[^/:]+")
_FRAME = re.compile(r'File "([^"\n]+?)[/\\]harbor[/\\][^"\n]*"')
# These say nothing about a host, and containers have them too.
_COMMON = re.compile(
    r"/usr(/.*)?|/(var|etc|private|run|dev)/[^/]+|/private/var/[^/]+|/root/\.[^/]+(/share|/lib)?|/mnt/[a-z](/Users)?"
    r"|/logs/.*|[A-Za-z]:/Users|/home/(user|ubuntu|node|agent|app|coder|vscode|jovyan)"
)
_LONGEST = 1024
# A letter before a path makes it the tail of another, unless the letter ends an escape.
_GLUED = re.compile(rb"[\w.-]\Z")
_ESCAPE_BEFORE = re.compile(rb"(\\[nrt]|\\u[0-9a-fA-F]{4}|\[[0-9;]*[A-Za-z]|-[IL])\Z")


def host_places(facts: dict[str, Any], folder: Path) -> frozenset[str]:
    """The host's folders that a trial's result, configuration and lock give away, with `/` between names."""
    config, lock = as_fields(facts.get("config")), as_fields(facts.get("lock"))
    tasks = [facts.get("task_id"), config.get("task"), lock.get("task")]
    sure = [str(folder), config.get("trials_dir"), *(as_fields(task).get("path") for task in tasks)]
    if isinstance(uri := facts.get("trial_uri"), str):
        sure.append(unquote(uri.removeprefix("file://")))
    places = {above for path in sure if isinstance(path, str) for above in _with_parents(_slashed(path))}
    for each in (facts, *as_items(facts.get("step_results"))):
        traceback = as_fields(as_fields(each).get("exception_info")).get("exception_traceback")
        places.update(map(_slashed, _FRAME.findall(str(traceback))))
    return _telling(places | _homes([*places, config, lock]))


def job_places(config: dict[str, Any]) -> frozenset[str]:
    """The same of a job's configuration. Its tasks may be many thousands, so of their paths only the homes count."""
    jobs_dir = config.get("jobs_dir")
    return _telling({*_with_parents(_slashed(jobs_dir) if isinstance(jobs_dir, str) else ""), *_homes(config)})


def _homes(value: Any) -> set[str]:
    return {home[0] for text in _strings(value) if (home := _HOME.match(_slashed(text)))}


def _telling(places: set[str]) -> frozenset[str]:
    return frozenset(place for place in places if _ABSOLUTE.match(place) and not _COMMON.fullmatch(place))


class Scrubber:
    """Replaces host folders in text, JSON or XML. One that the task itself speaks of is the container's too."""

    def __init__(self, places: Iterable[str], task_text: bytes) -> None:
        own = [place for place in places if _encoded(place) not in task_text]
        self._roots = {_encoded(form) for place in own for form in _spellings(place)}
        longest_first = b"|".join(map(re.escape, sorted(self._roots, key=len, reverse=True)))
        self._pattern = b"(?:" + longest_first + rb")(?![\w-]|\.\w)"

    def __call__(self, data: bytes) -> bytes:
        return re.sub(self._pattern, _stand_in, data) if any(root in data for root in self._roots) else data


def _stand_in(match: re.Match[bytes]) -> bytes:
    before = match.string[max(0, match.start() - 24) : match.start()]
    return match[0] if _GLUED.search(before) and not _ESCAPE_BEFORE.search(before) else STAND_IN


def _spellings(place: str) -> set[str]:
    escaped = place.encode("utf-16-be", "surrogatepass").hex()
    in_ascii = "".join(chr(int(unit, 16)) if unit < "0080" else f"\\u{unit}" for unit in re.findall("....", escaped))
    backslashed = [] if place.startswith("/") else [place.replace("/", "\\" * count) for count in (1, 2, 4)]
    return {place, quote(_encoded(place), safe="/:"), in_ascii, place.replace("/", "\\/"), *backslashed}


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _slashed(path: str) -> str:
    return re.sub(r"^/(?=[A-Za-z]:)", "", path[:_LONGEST].replace("\\", "/")).rstrip("/")


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, dict | list):
            pending.extend(item.values() if isinstance(item, dict) else item)
