"""Find runs that make the same change to the repo, and yet have different rewards."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from bundlekit._audit.check import absent_touching
from bundlekit._audit.rewards import gate_kinds, reward_findings
from bundlekit._audit.trial_outlines import reward_text
from bundlekit._findings.content_codes import TRIALS_CONTRADICTION
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, has_error
from bundlekit._integrity.listing import REPO
from bundlekit._task.exclusions import commands, voiding_error
from bundlekit._task.grading import grade, same_reward
from bundlekit._task.harbor_env import read_document
from bundlekit._task.patch_parser import Hunk, PatchError
from bundlekit._task.solution import attempt, is_present, read_patch, repo_tree, solution_patch
from bundlekit._task.task import SOLUTION, Task, once_per_task
from bundlekit._task.trial_files import read_trajectories

_DIFF = "diff.patch"
_NO_CHANGE = b""
# Commands whose effect no diff of the repo shows.
_OUTSIDE_REPO = re.compile(
    r"\b(?:pip3?|uv|conda|apt|apt-get|apk|dnf|yum|npm|pnpm|yarn|gem|cargo)\s+(?:pip\s+)?"
    r"(?:install|uninstall|add|remove)\b[^\n|;&]*|\b(?:systemctl|psql|redis-cli) [^\n|;&]*|\bservice \S+ (?:re)?start\b"
    r"|(?:>|\btee\s)\s*/(?:etc|usr|opt|var|srv|output|outputs|results)/[^\s|;&]*"
)


def same_change_same_reward(task: Task, trials: list[str]) -> Iterator[Finding]:
    """Each trial is compared with the oracle, the nop and the trials before it."""
    groups: dict[bytes, list[str]] = defaultdict(list)
    for folder, change in _changes(task, trials):
        # One run for each reward is enough to compare with.
        earlier = groups[change]
        others = [each for each in earlier if not _score_alike(task, each, folder)]
        if others and folder in trials:
            found = [_contradiction(task, folder, other, change) for other in others]
            yield min(found, key=lambda finding: finding.severity != "error")
        if not any(
            _score_alike(task, each, folder) and _outside(task, each) == _outside(task, folder) for each in earlier
        ):
            earlier.append(folder)


def _changes(task: Task, trials: list[str]) -> Iterator[tuple[str, bytes]]:
    patches = {
        folder: f"{folder}/{_DIFF}"
        for folder in trials
        if is_present(task, f"{folder}/{_DIFF}") and not voiding_error(task, folder)
    }
    gates = gate_kinds(task) if patches else {}
    yield from ((folder, _NO_CHANGE) for folder, kind in gates.items() if kind == "nop" and _is_graded(task, folder))
    if solution := solution_patch(task):
        patches = {folder: solution for folder, kind in gates.items() if kind == "oracle"} | patches
    for folder, path in patches.items():
        if _is_graded(task, folder) and (change := _change(task, path)) is not None:
            yield folder, change


def _change(task: Task, path: str) -> bytes | None:
    """Equal for diffs that differ only in form, such as context, order and headers. None if that is unknown."""
    if not absent_touching(task, REPO):
        result = attempt(task, path, repo_tree(task))[0]
        if result.applied and not result.unchecked:
            return result.effect or _NO_CHANGE
    try:
        files = read_patch(task, path)
    except PatchError:
        return None
    if any(file.lacks_data for file in files):
        return None
    edits = []
    for file in files:
        starts = [_first_changed_line(hunk) for hunk in file.hunks[:1]]
        removed = [line for hunk in file.hunks for line in hunk.removed]
        added = [line for hunk in file.hunks for line in hunk.added]
        mode = file.new_mode if file.old_path else None
        edits.append(ascii((file.old_path, file.new_path, mode, starts, removed, added, file.forward)))
    return hashlib.sha256("\n".join(sorted(edits)).encode()).digest() if edits else _NO_CHANGE


def _first_changed_line(hunk: Hunk) -> int:
    context = takewhile(lambda pair: pair[0] == pair[1], zip(hunk.old, hunk.new, strict=False))
    return hunk.old_start + len(list(context)) + (not hunk.old)


def _is_graded(task: Task, folder: str) -> bool:
    """A run that fails by itself is reported as that, and not again in each run that it disagrees with."""
    reward, kind = grade(task, folder).reward, gate_kinds(task).get(folder)
    if reward is None or (kind and (reward == 1) != (kind == "oracle")):
        return False
    return not has_error(reward_findings(task, folder))


def _score_alike(task: Task, one: str, other: str) -> bool:
    first, second = grade(task, one), grade(task, other)
    if first.reward == second.reward:
        return True
    return not (first.score and second.score) and same_reward(first.printed, second.printed)


def _contradiction(task: Task, folder: str, other: str, change: bytes) -> Finding:
    own, theirs = (reward_text(grade(task, each).reward) for each in (folder, other))
    what = "changes nothing, like" if change == _NO_CHANGE else "makes the same change as"
    message = f"It {what} {other}, yet it scores {own} and that scores {theirs}."
    if not solution_patch(task) and not absent_touching(task, SOLUTION):
        doubt = "The solution is no patch, so the grader may judge more than the repo."
    elif _outside(task, folder) != _outside(task, other):
        doubt = "They did different things outside the repo, such as installing a package, which may explain it."
    else:
        return TRIALS_CONTRADICTION.at(f"{folder}/{_DIFF}", message)
    return TRIALS_CONTRADICTION.at(f"{folder}/{_DIFF}", f"{message} {doubt}", severity="warning")


@once_per_task
def _outside(task: Task, folder: str) -> set[str]:
    """What the run did that its diff cannot show."""
    scripts = []
    if folder not in gate_kinds(task):
        with suppress(Refusal):
            scripts = [commands(step) for each in read_trajectories(task, folder).values() for step in each.steps]
    elif gate_kinds(task)[folder] == "oracle":
        scripts = [(read_document(task, f"{SOLUTION}/solve.sh") or b"").decode(errors="replace")]
    return {" ".join(found.split()) for script in scripts for found in _OUTSIDE_REPO.findall(script)}
