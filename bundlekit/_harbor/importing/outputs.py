"""What a trial's verifier and terminal left, under the layout's names."""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bundlekit._findings.codes.evidence import EVIDENCE_REWARD_MISMATCH
from bundlekit._findings.codes.task import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._harbor.importing.remarks import Remark
from bundlekit._task.evidence.grading import REWARD_JSON, REWARD_TEXT, number, same_reward
from bundlekit._task.evidence.logs import parse_log
from bundlekit._task.evidence.run_record import LOG
from bundlekit._task.evidence.test_results import CTRF, JUNIT, parse_ctrf, parse_junit
from bundlekit._task.harbor.host_paths import Scrubber
from bundlekit._task.harbor.job import JobTrial, numbers_in
from bundlekit._task.trials.cast import CAST, parse_cast
from bundlekit._util.limits import Limits

_PATCH = "diff.patch"
_PATCH_FOLDERS = ("agent", "verifier", "artifacts", "artifacts/logs/artifacts")
_LOOK = "Look at the file in the job, and import again once it is whole."
_ONE_REWARD = 'Have the grader write one number to reward.txt, or give reward.json the key "reward".'


@dataclass
class Draft:
    """A trial on its way into a folder."""

    trial: JobTrial
    limits: Limits
    scrub: Scrubber
    files: dict[str, bytes] = field(default_factory=dict)
    remarks: list[Remark] = field(default_factory=list)
    reward: str | None = None

    def read(self, path: Path) -> bytes | None:
        """Raises a Refusal."""
        data = self.trial.read(path, self.limits)
        if data is None and path.is_symlink():
            self.left_out(path.name, "It is a link to no file of the trial", "If it is yours, copy the job with cp -L.")
        return data

    def left_out(self, name: str, reason: str, hint: str = _LOOK) -> None:
        self.remarks.append(Remark(LAYOUT_INVALID, f"Its {name} is left out. {reason}", hint))


def add_grading(draft: Draft) -> None:
    """The log, the reward and the results of each test."""
    stages = draft.trial.stages()
    last, given = stages[-1] / "verifier", _only(draft.trial.record.rewards)
    if is_stepped := stages != [draft.trial.folder]:
        for position, stage in enumerate(stages, 1):
            if (log := _log(draft, stage / "verifier")) is not None:
                draft.files[f"verifier-run.step-{position}.log"] = log
    written = _written_reward(draft, last)
    # The log of the last step says nothing of a reward that is the mean of all.
    if is_stepped and not (given and same_reward(given, written)):
        _set_reward(draft, given)
        return
    if (log := _log(draft, last)) is not None:
        draft.files[LOG] = log
    _choose_reward(draft, given, written, parse_log(log).reward if log else None)
    _add_checked(draft, last / CTRF, lambda data: parse_ctrf(data, draft.limits, CTRF))
    _add_checked(draft, last / JUNIT, lambda data: parse_junit(io.BytesIO(data)))


def add_recordings(draft: Draft) -> None:
    """The terminal, and the agent's change where the job kept it."""
    stages = draft.trial.stages()
    for position, stage in enumerate(stages, 1):
        _add_checked(draft, stage / "agent" / CAST, _require_cast, f"recording.step-{position}.cast" * (position > 1))
    patches = (draft.read(stages[-1] / folder / _PATCH) for folder in _PATCH_FOLDERS)
    # Its paths are the repo's, and any change to it would keep it from applying.
    if patch := next(filter(None, patches), None):
        draft.files[_PATCH] = patch


def _log(draft: Draft, verifier: Path) -> bytes | None:
    streams = [draft.read(verifier / name) for name in ("test-stdout.txt", "test-stderr.txt")]
    output = None if streams == [None, None] else b"\n".join(filter(None, streams))
    # A test.sh may send the grader's output to a file alone.
    if (own := draft.read(verifier / LOG)) is not None and not (output and parse_log(output).reward):
        output = own
    return output and draft.scrub(output)


def _written_reward(draft: Draft, verifier: Path) -> str | None:
    """reward.txt first, for its digits."""
    text = (draft.read(verifier / REWARD_TEXT) or b"").decode("utf-8-sig", "replace").strip()
    if number(text) is not None:
        return text
    with suppress(ValueError, RecursionError):
        return _only(numbers_in(json.loads(draft.read(verifier / REWARD_JSON) or b"")))
    return None


def _only(rewards: dict[str, float]) -> str | None:
    values = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
    return repr(values[0]) if len(values) == 1 else None


def _choose_reward(draft: Draft, given: str | None, written: str | None, logged: str | None) -> None:
    """`given` is Harbor's. A file alone is no reward where Harbor gave none, since the agent can write to it."""
    trial = draft.trial
    if given:
        _set_reward(draft, written or given)
        if written and not same_reward(given, written):
            # Both ship, so that no check passes on the one that happened to be chosen.
            draft.files[REWARD_JSON] = b'{"reward": %b}\n' % given.encode()
    elif written and (trial.record.rewards or trial.is_silent_on_reward):
        _set_reward(draft, written)
    elif logged and number(logged) is not None:
        _set_reward(draft, logged)
        message = "Harbor gave it no single reward, but its log has a REWARD line, which counts"
        draft.remarks.append(Remark(EVIDENCE_REWARD_MISMATCH, message, _ONE_REWARD))
    elif trial.record.rewards:
        message = 'Harbor gave it several rewards, none of them named "reward". They are kept in trial.json'
        draft.remarks.append(Remark(LAYOUT_INVALID, message, _ONE_REWARD))


def _set_reward(draft: Draft, reward: str | None) -> None:
    if reward:
        draft.reward, draft.files[REWARD_TEXT] = reward, f"{reward}\n".encode()


def _add_checked(draft: Draft, path: Path, parse: Callable[[bytes], object], name: str = "") -> None:
    """These files are optional, so one that a crash has ruined must not fail the task."""
    if data := draft.scrub(draft.read(path) or b""):
        try:
            parse(data)
            draft.files[name or path.name] = data
        except ValueError as error:
            draft.left_out(path.name, str(error))
        except Refusal as refusal:
            draft.left_out(path.name, refusal.finding.message.rstrip("."), refusal.finding.hint)


def _require_cast(data: bytes) -> None:
    parse_cast([(1, data.removeprefix(b"\xef\xbb\xbf").lstrip().partition(b"\n")[0])])
