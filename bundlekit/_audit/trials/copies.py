"""Is each trial a run of its own? Logs and rewards say nothing here, as honest trials often share them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from bundlekit._audit.trials.facts import Outline, outline
from bundlekit._findings.content_codes import LAYOUT_INVALID, TRIALS_DUPLICATE
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, Severity
from bundlekit._task.evidence.grading import grade
from bundlekit._task.lines import json_lines
from bundlekit._task.task import Task
from bundlekit._task.trials.cast import CAST, Cast, parse_cast

_BRIEF = 200
_MOST_OWNERS = 32
# The least number of shared turns, and their least share of the shorter trial's text.
_NEAR: dict[Severity, tuple[int, float]] = {"error": (10, 0.9), "warning": (3, 0.7)}


def no_trial_is_a_copy(task: Task, folders: list[str]) -> Iterator[Finding]:
    """Each of `folders` is compared with those before it."""
    turns, recordings = _Turns(task), _Recordings(task)
    for folder in folders:
        copy = turns.copied(folder)
        cast, faults = _read_cast(task, f"{folder}/{CAST}")
        copies = [finding for finding in (copy, cast and recordings.copied(folder, cast)) if finding]
        yield from faults
        yield from sorted(copies, key=lambda finding: finding.severity != "error")[:1]


class _Turns:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._first: dict[Hashable, str] = {}
        self._owners: dict[bytes, list[str]] = defaultdict(list)
        self._sizes: dict[str, int] = {}

    def copied(self, folder: str) -> Finding | None:
        trial = outline(self._task, folder)
        if not trial.turns:
            return None
        original = self._first.setdefault(tuple(trial.turns), folder)
        if original == folder:
            return self._nearly_copied(folder, dict(trial.turns))
        message = f"The agent says and does exactly what it does in {original}, turn for turn."
        by_chance = self._could_recur(folder, trial, outline(self._task, original))
        return TRIALS_DUPLICATE.at(folder, message, severity="warning" if by_chance else "error")

    def _could_recur(self, folder: str, trial: Outline, original: Outline) -> bool:
        """One short reply, such as a refusal or a provider's error, can come twice. Its very bytes hardly can."""
        if trial.used_tools or len(trial.turns) > 1 or trial.turns[0][1] > _BRIEF:
            return False
        entries = self._task.snapshot.entries
        same_bytes = entries[trial.files[0]].sha256 == entries[original.files[0]].sha256
        return not same_bytes or grade(self._task, folder).reward is None

    def _nearly_copied(self, folder: str, turns: dict[bytes, int]) -> Finding | None:
        counts: Counter[str] = Counter()
        shared: Counter[str] = Counter()
        self._sizes[folder] = size = sum(turns.values()) or 1
        for digest, length in turns.items():
            owners = self._owners[digest]
            for owner in owners:
                counts[owner] += 1
                shared[owner] += length
            # An opening that every trial shares must not make the search quadratic.
            if len(owners) < _MOST_OWNERS:
                owners.append(folder)
        for severity, (least_turns, least_share) in _NEAR.items():
            for other, length in shared.most_common():
                share = length / min(size, self._sizes[other])
                if counts[other] >= least_turns and share >= least_share and length > _BRIEF * least_turns / 4:
                    message = f"{counts[other]} of its turns are word for word those of {other}"
                    return TRIALS_DUPLICATE.at(folder, f"{message}: {share:.0%} of the shorter.", severity=severity)
        return None


class _Recordings:
    """The only witness for a trial that has no trajectory."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._first: dict[Hashable, str] = {}

    def copied(self, folder: str, cast: Cast) -> Finding | None:
        same_timing = self._first.setdefault((cast.text, cast.timing), folder)
        same_text = self._first.setdefault(cast.text, folder)
        original = same_text if same_timing == folder else same_timing
        if original == folder or not cast.size:
            return None
        told_apart = outline(self._task, folder).turns and outline(self._task, original).turns
        if same_timing == folder and (told_apart or cast.size <= _BRIEF):
            return None
        # A terminal that showed only its prompt looks the same in every trial that failed to start.
        idle = cast.size <= _BRIEF and grade(self._task, folder).reward is None
        certain = same_timing != folder and not told_apart and not idle
        message = f"Its {CAST} shows just what that of {original} does" + ", at the same pace" * (same_timing != folder)
        return TRIALS_DUPLICATE.at(folder, f"{message}.", severity="error" if certain else "warning")


def _read_cast(task: Task, path: str) -> tuple[Cast | None, list[Finding]]:
    if not task.snapshot.exists(path):
        return None, []
    try:
        task.require_file(path)
        cast = parse_cast(json_lines(task, path))
    except Refusal as refusal:
        return None, [refusal.finding]
    except ValueError as error:
        return None, [LAYOUT_INVALID.at(path, f"{error}.")]
    if cast and not cast.bad_lines:
        return cast, []
    message = f"Line {cast.bad_lines[0]} is not an asciicast event" if cast else "It is empty"
    hint = "Ship the whole recording, if there is one."
    return cast, [LAYOUT_INVALID.at(path, f"{message}, as when the recorder is stopped.", hint, severity="warning")]
