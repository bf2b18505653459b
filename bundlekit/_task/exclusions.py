"""Trials that count in no statistic: those whose reward Harbor voids, and those that were shown the solution."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import chain

import msgspec

from bundlekit._findings.errors import Refusal
from bundlekit._integrity.listing import REPO
from bundlekit._integrity.parts import parts_touching
from bundlekit._task.grading import grade
from bundlekit._task.harbor_env import read_document
from bundlekit._task.harbor_job import TRIAL_RECORD, TrialRecord
from bundlekit._task.patch_parser import PatchError
from bundlekit._task.solution import read_patch, solution_patch
from bundlekit._task.task import ENV, SOLUTION, Task, once_per_task
from bundlekit._task.trial_files import TRAJECTORY, TrajectoryStep, parse_trajectory

_IGNORED = re.compile(r"\\+[nrt]|[\s\\\"'`,;()]+")
_LINE_PREFIX = re.compile(r"\s*(?:\S+[:-])?[0-9]+(?:[:|→\t-]|\s)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_WORD = re.compile(r"\w+")
# A tool writes these, so an agent can see them without having typed them.
_GENERATED = re.compile(
    r"(^|/)(migrations|dist|build|vendor|__snapshots__)/|[.-]lock\b|go\.sum$|\.(snap|min\.\w+|pb\.\w+)$|_pb2|generated"
)
_REPLACES = re.compile(r"\bsed\b[^|;]{0,200}\s(-[a-zA-Z]*i|--in-place)|\bperl\b|\bawk\b|replace|\.sub\(|old_str", re.I)
_OWN_DIFF = re.compile(r"\bgit\s[^|;&\n]{0,60}\bdiff( +([\w/-]*\.[A-Za-z]*|-[\w=-]*|HEAD))*+ *($|[|;&])", re.M)
_FETCHES = re.compile(
    r"\bgit\s[^|;&\n]{0,60}\b(show|log|cat-file|cherry-pick|checkout|restore|revert|reset|merge|pull|stash)\b"
    r"|\b(curl|wget|cp)\b|\.(patch|diff)\b|/solution"
)
_READS_OTHER_VERSION = re.compile(r"\bgit\s[^|;&\n]{0,60}\b(show|cat-file)\b|\b(curl|wget)\b")
_SHORTEST_LINE = 8
_ENOUGH_DIFF_LINES = 5
_LEAST_PLAIN_LINES = 3


@dataclass(frozen=True)
class _SolutionLine:
    path: str
    new_words: frozenset[str]
    """The words that it has and the lines that it replaces do not."""
    replaces: bool


def counted_reward(task: Task, folder: str) -> Fraction | None:
    """The trial's reward, or None if it has none or is excluded."""
    return None if is_excluded(task, folder) else grade(task, folder).reward


def is_excluded(task: Task, folder: str) -> bool:
    return bool(voiding_error(task, folder) or saw_solution(task, folder))


def voiding_error(task: Task, folder: str) -> str | None:
    """The exception for which Harbor does not count the trial's reward."""
    record = trial_record(task, folder)
    return record.exception if record and record.is_void else None


@once_per_task
def trial_record(task: Task, folder: str) -> TrialRecord | None:
    with suppress(ValueError, RecursionError):
        data = read_document(task, f"{folder}/{TRIAL_RECORD}") or b""
        return msgspec.json.decode(data.decode("utf-8-sig"), type=TrialRecord)
    return None


@once_per_task
def saw_solution(task: Task, folder: str) -> bool:
    """Judged from the trajectories. Only while the solution is withheld is the importer's word taken."""
    if parts_touching(SOLUTION, task.snapshot.absent):
        return bool((record := trial_record(task, folder)) and record.saw_solution)
    names = filter(is_trajectory, task.snapshot.children(folder))
    entries = {name: task.snapshot.entries[path] for name in names if task.snapshot.is_file(path := f"{folder}/{name}")}
    limit = task.limits.max_line_size
    files = ((name, task.snapshot.read(entry.path)) for name, entry in entries.items() if entry.size <= limit)
    return shows_solution(task, files)


def is_trajectory(name: str) -> bool:
    return name.startswith("trajectory.") and name.endswith(".json")


def shows_solution(task: Task, files: Iterable[tuple[str, bytes]]) -> bool:
    """Whether an agent of these trajectory files was shown the solution's lines before it wrote them."""
    if not (lines := _solution_lines(task)):
        return False
    agents: dict[str, list[TrajectoryStep]] = {}
    for name, data in sorted(files, key=lambda file: (len(file[0]), file[0])):
        with suppress(ValueError):
            agents.setdefault(TRAJECTORY if ".cont-" in name else name, []).extend(parse_trajectory(data).steps)
    every_step = (step for steps in agents.values() for step in steps)
    if not solution_patch(task) and not any("solve.sh" in commands(step) for step in every_step):
        return False  # A script may spell out an answer that an honest program prints too.
    # Nothing orders the steps of an agent and its subagents, so what the others write is taken to come first.
    writes = {
        name: _squeezed("\n".join(commands(step) for step in steps if step.is_turn)) if len(agents) > 1 else ""
        for name, steps in agents.items()
    }
    shown: dict[str, bool] = {}
    for name, steps in agents.items():
        shown |= _shown_first(lines, steps, [text for other, text in writes.items() if other != name])
    return _is_most_of(lines, shown) and _is_most_of(lines.keys() - _lines_in_repo(task), shown)


def commands(step: TrajectoryStep) -> str:
    """The text in the step's tool calls or, for an agent that has no tools, its message."""
    if not step.calls:
        return "\n".join(step.message) if step.source == "agent" else ""
    return "\n".join(text for call in step.calls for text in _strings(call.arguments))


def _is_most_of(lines: Iterable[str], shown: dict[str, bool]) -> bool:
    """A version of the very file is surer than other text, which may be similar code elsewhere."""
    sought = list(lines)
    seen, in_diff = [line for line in sought if line in shown], [line for line in sought if shown.get(line)]
    if len(in_diff) >= _ENOUGH_DIFF_LINES or (in_diff and 2 * len(in_diff) >= len(sought)):
        return True
    return len(seen) >= _LEAST_PLAIN_LINES and len(seen) >= 0.8 * len(sought)


def _shown_first(lines: dict[str, _SolutionLine], steps: list[TrajectoryStep], written: list[str]) -> dict[str, bool]:
    """The lines that were shown before the agent wrote them, and whether each was shown as a version of its file."""
    shown: dict[str, bool] = {}
    own: set[str] = set()
    edit_words: set[str] = set()
    command, has_fetched = "", False
    for step in steps:
        # Some agents get a command's output as the next user message.
        heard = step.message
        if step.source == "agent":
            command, heard = commands(step), []
            written.append(_squeezed("\n".join([step.reasoning, *step.message, command])))
            if any(map(_REPLACES.search, [command, *(call.arguments for call in step.calls)])):
                edit_words.update(_WORD.findall(command), _WORD.findall(re.sub(r"\\.", " ", command)))
            has_fetched = has_fetched or bool(_FETCHES.search(command))
        is_own_diff = not has_fetched and bool(_OWN_DIFF.search(command))
        for line, is_of_file in _sightings(lines, command, [*heard, *chain(*step.results)]):
            if line in own or shown.get(line):
                continue
            was_edited = edit_words and lines[line].replaces and lines[line].new_words <= edit_words
            if is_own_diff or was_edited or any(line in text for text in reversed(written)):
                own.add(line)
            else:
                shown[line] = is_of_file
    return shown


def _sightings(lines: dict[str, _SolutionLine], command: str, outputs: list[str]) -> Iterator[tuple[str, bool]]:
    text = _COLOUR.sub("", "\n".join(dict.fromkeys(chain(outputs, *map(_strings, outputs)))))
    other_version = command if _READS_OTHER_VERSION.search(command) else ""
    is_named = cache(lambda path: path in text)
    for row in text.splitlines():
        numbered = _LINE_PREFIX.match(row)
        for form in (row, row[numbered.end() :]) if numbered else (row,):
            if (line := _squeezed(form)) in lines:
                yield line, lines[line].path in other_version
            elif line[:1] in ("+", "-") and line[1:] in lines:
                yield line[1:], is_named(lines[line[1:]].path) or bool(other_version)


def _strings(text: str) -> Iterator[str]:
    """The strings in `text` if it is JSON, as tools' arguments and some outputs are. Otherwise `text` itself."""
    try:
        pending = [json.loads(text) if text.lstrip().startswith(("{", "[", '"')) else text]
    except (ValueError, RecursionError):
        pending = [text]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, dict | list):
            pending.extend(reversed(item.values() if isinstance(item, dict) else item))


@once_per_task
def _solution_lines(task: Task) -> dict[str, _SolutionLine]:
    """The squeezed lines that the solution adds, less those that it only moves and those of the instruction."""
    lines: dict[str, _SolutionLine] = {}
    known = _squeezed_lines(read_document(task, f"{ENV}/instruction.md") or b"")
    if not (path := solution_patch(task)):
        script = _squeezed_lines(read_document(task, f"{SOLUTION}/solve.sh") or b"")
        return dict.fromkeys(script - known, _SolutionLine("solve.sh", frozenset(), replaces=False))
    with suppress(PatchError, Refusal):
        for file in read_patch(task, path):
            for hunk in () if _GENERATED.search(file.path) else file.hunks:
                known |= _squeezed_lines(b"".join(hunk.old))
                old_words = set(_WORD.findall(b"".join(hunk.removed).decode(errors="replace")))
                for added in (each.decode(errors="replace") for each in hunk.added):
                    new_words = frozenset(_WORD.findall(added)) - old_words
                    lines[_squeezed(added)] = _SolutionLine(file.path, new_words, bool(hunk.removed))
    return {line: each for line, each in lines.items() if len(line) >= _SHORTEST_LINE and line not in known}


@once_per_task
def _lines_in_repo(task: Task) -> set[str]:
    """The solution's lines that the repo has already. It is read only once a trial is suspect."""
    lines, found = _solution_lines(task), set[str]()
    for entry in task.snapshot.under(task.followed(REPO)):
        if task.snapshot.is_file(entry.path):
            found |= lines.keys() & _squeezed_lines(read_document(task, entry.path) or b"")
    return found


def _squeezed_lines(data: bytes) -> set[str]:
    lines = map(_squeezed, data.decode(errors="replace").splitlines())
    return {line for line in lines if len(line) >= _SHORTEST_LINE}


def _squeezed(text: str) -> str:
    """Without what a formatter, or quoting for a shell, would change."""
    return _IGNORED.sub("", text)
