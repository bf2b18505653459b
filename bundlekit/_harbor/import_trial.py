"""Convert one Harbor trial's files: its log, reward, test results, recordings and trajectories."""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bundlekit._audit.trial_outlines import named_models, same_model
from bundlekit._findings.content_codes import CLAIM_MISMATCH, EVIDENCE_REWARD_MISMATCH, LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Code, Finding, Severity
from bundlekit._task.atif import AtifNormalizer, Json, encode_trajectory, file_name, parse_leniently, set_aside
from bundlekit._task.grading import REWARD_JSON, REWARD_TEXT, number, parse_log, same_reward
from bundlekit._task.harbor_job import JobTrial, Scrubber, numbers_in
from bundlekit._task.run_record import LOG
from bundlekit._task.test_results import CTRF, JUNIT, parse_ctrf, parse_junit
from bundlekit._task.trial_files import CAST, TRAJECTORY, parse_cast
from bundlekit._util.limits import Limits
from bundlekit._util.units import first_few

_NAMED = 3
_PATCH = "diff.patch"
_PATCH_FOLDERS = ("agent", "verifier", "artifacts", "artifacts/logs/artifacts")
_LOOK = "Look at the file in the job, and import again once it is whole."
_ONE_REWARD = 'Have the grader write one number to reward.txt, or give reward.json the key "reward".'
CONTINUATION_KEY = "continued_trajectory_ref"
_FOLDERS = ("agent", "artifacts", "artifacts/logs/agent", "artifacts/logs/artifacts")
_CONTINUATION = re.compile(r"trajectory\.cont-([0-9]{1,9})\.json")
_SUBAGENT = re.compile(r"trajectory\.(?!cont-|main\.)[A-Za-z0-9._-]{1,150}\.json")
_NORMALIZED = "Nothing need be done: what Harbor's ATIF refuses was moved to `extra`, or kept as text."


class Remark(NamedTuple):
    """A finding that is not yet tied to a trial or a path."""

    code: Code
    message: str
    hint: str
    severity: Severity = "warning"


class Remarks:
    """One finding for each remark, however many trials it is true of."""

    def __init__(self) -> None:
        self._about: dict[Remark, tuple[str, dict[str, None]]] = {}

    def add(self, trial: str, path: str, *remarks: Remark) -> None:
        for remark in remarks:
            self._about.setdefault(remark, (path, {}))[1][trial] = None

    def findings(self) -> list[Finding]:
        return [
            remark.code.at(
                path, f"{first_names(list(trials))}: {remark.message}.", remark.hint, severity=remark.severity
            )
            for remark, (path, trials) in self._about.items()
        ]


def first_names(names: list[str]) -> str:
    return first_few(names, _NAMED, 100)


@dataclass
class TrialFiles:
    """The converted files of a trial, in memory, with remarks on what was wrong with it."""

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


def add_grading(draft: TrialFiles) -> None:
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


def add_recordings(draft: TrialFiles) -> None:
    """The terminal, and the agent's change where the job kept it."""
    stages = draft.trial.stages()
    for position, stage in enumerate(stages, 1):
        _add_checked(
            draft, stage / "agent" / CAST, _require_cast, f"recording.step-{position}.cast" if position > 1 else CAST
        )
    patches = (draft.read(stages[-1] / folder / _PATCH) for folder in _PATCH_FOLDERS)
    # Its paths are the repo's, and any change to it would keep it from applying.
    if found := [patch for patch in patches if patch is not None]:
        draft.files[_PATCH] = next(filter(None, found), b"")


def _log(draft: TrialFiles, verifier: Path) -> bytes | None:
    streams = [draft.read(verifier / name) for name in ("test-stdout.txt", "test-stderr.txt")]
    output = None if streams == [None, None] else b"\n".join(filter(None, streams))
    # A test.sh may send the grader's output to a file alone.
    if (own := draft.read(verifier / LOG)) is not None and not (output and parse_log(output).reward):
        output = own
    return output and draft.scrub(output)


def _written_reward(draft: TrialFiles, verifier: Path) -> str | None:
    """The reward in the verifier's files. reward.txt comes first, since it keeps the digits as printed."""
    text = (draft.read(verifier / REWARD_TEXT) or b"").decode("utf-8-sig", "replace").strip()
    if number(text) is not None:
        return text
    with suppress(ValueError, RecursionError):
        return _only(numbers_in(json.loads(draft.read(verifier / REWARD_JSON) or b"")))
    return None


def _only(rewards: dict[str, float]) -> str | None:
    values = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
    return repr(values[0]) if len(values) == 1 else None


def _choose_reward(draft: TrialFiles, given: str | None, written: str | None, logged: str | None) -> None:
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


def _set_reward(draft: TrialFiles, reward: str | None) -> None:
    if reward:
        draft.reward, draft.files[REWARD_TEXT] = reward, f"{reward}\n".encode()


def _add_checked(draft: TrialFiles, path: Path, parse: Callable[[bytes], object], name: str = "") -> None:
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


def add_trajectories(draft: TrialFiles) -> str | None:
    """Returns the model that ran, if the trajectory names one."""
    chain: list[Json] = []
    stages = draft.trial.stages()
    for position, stage in enumerate(stages, 1):
        if folder := next((stage / name for name in _FOLDERS if _has_trajectory(stage / name)), None):
            own, subagents = _read_folder(draft, folder)
            if chain and own:
                _mark_repeated(chain[-1], own[0])
            chain += own
            prefix = f"trajectory.step-{position}-" if len(stages) > 1 else "trajectory."
            renamed = {name: prefix + name.removeprefix("trajectory.") for name in subagents}
            for document in (*own, *subagents.values()):
                _follow_renaming(document, renamed)
            draft.files |= {renamed[name]: _encoded(draft, document) for name, document in subagents.items()}
    if not chain:
        return None
    model = _model(draft, chain)
    names = [TRAJECTORY, *(f"trajectory.cont-{number}.json" for number in range(1, len(chain) + 1))]
    for document, name, following in zip(chain, names, names[1:], strict=False):
        # The last keeps a reference only if its continuation is lost, which `lint` then reports.
        if document is not chain[-1] or document.get(CONTINUATION_KEY):
            document[CONTINUATION_KEY] = following
        draft.files[name] = _encoded(draft, document)
    return model


def _has_trajectory(folder: Path) -> bool:
    return (folder / TRAJECTORY).is_symlink() or (folder / TRAJECTORY).is_file()


def _encoded(draft: TrialFiles, document: Json) -> bytes:
    return draft.scrub(encode_trajectory(document))


def _read_folder(draft: TrialFiles, folder: Path) -> tuple[list[Json], dict[str, Json]]:
    """The chain, and each subagent's trajectory by its file's name."""
    names = sorted(path.name for path in folder.glob("trajectory.*.json"))
    numbered = {int(found[1]): name for name in names if (found := _CONTINUATION.fullmatch(name))}
    chain: dict[str, Json] = {}
    name = TRAJECTORY
    while name and (document := _read(draft, folder / name)):
        chain[name] = document
        if (name := file_name(document.get(CONTINUATION_KEY, ""))) in chain:
            name = document[CONTINUATION_KEY] = ""
        if not name:
            document.pop(CONTINUATION_KEY, None)
            name = next((each for _, each in sorted(numbered.items()) if each not in chain), "")
    others = {name: _read(draft, folder / name) for name in names if name not in chain and _SUBAGENT.fullmatch(name)}
    return list(chain.values()), {name: document for name, document in others.items() if document}


def _read(draft: TrialFiles, path: Path) -> Json | None:
    if "\0" in path.name or (data := draft.read(path)) is None:
        return None
    record = draft.trial.record
    normalizer = AtifNormalizer(
        record.agent, record.agent_version or "unknown", partial(_keep_media, draft, path.parent)
    )
    try:
        document = normalizer.trajectory(parse_leniently(data))
        encode_trajectory(document)
    except (ValueError, RecursionError) as error:
        draft.left_out(path.name, str(error) if isinstance(error, ValueError) else "It is nested too deeply")
        return None
    draft.remarks += [Remark(LAYOUT_INVALID, trouble, _NORMALIZED) for trouble in normalizer.troubles]
    return document


def _keep_media(draft: TrialFiles, folder: Path, path: str) -> str | None:
    if path.startswith(("http://", "https://")):
        return path
    places = (path.removeprefix("/logs/agent/"), f"images/{file_name(path)}")
    if "\0" in path or not (data := draft.read(folder / places[0]) or draft.read(folder / places[1])):
        return None
    suffix = re.search(r"\.[A-Za-z0-9]{1,5}$|$", path)
    name = f"media/{hashlib.sha256(data).hexdigest()[:16]}{suffix[0] if suffix else ''}"
    draft.files[name] = data
    return name


def _mark_repeated(earlier: Json, later: Json) -> None:
    """An agent that resumes its session in the next step writes the earlier turns again."""

    def gist(steps: list[Json]) -> list[object]:
        return [[step.get(key) for key in ("source", "message", "tool_calls", "timestamp")] for step in steps]

    repeated = later["steps"][: len(earlier["steps"])]
    if gist(repeated) == gist(earlier["steps"]):
        for step in repeated:
            step["is_copied_context"] = True


def _follow_renaming(document: Json, names: dict[str, str]) -> None:
    for step in document["steps"]:
        for result in step.get("observation", {}).get("results", ()):
            for reference in result.get("subagent_trajectory_ref", ()):
                if reference.get("trajectory_path") in names:
                    reference["trajectory_path"] = names[reference["trajectory_path"]]


def _model(draft: TrialFiles, chain: list[Json]) -> str | None:
    """Harbor knows the name that was asked for, which may be an alias. Each turn names the model that answered."""
    turns = (step for each in chain for step in each["steps"] if not step.get("is_copied_context"))
    counts = Counter(step.get("model_name", "") for step in turns)
    answered = named_models([name for name, _ in counts.most_common()])
    names = answered or named_models([each["agent"].get("model_name", "") for each in chain])
    asked = draft.trial.record.model
    if not names:
        return None
    model = asked if any(same_model(name, asked) for name in names) else names[0]
    for agent in (each["agent"] for each in chain) if answered else ():
        if any(not same_model(name, model) for name in named_models([agent.get("model_name", "")])):
            set_aside(agent, "model_name")
            agent["model_name"] = model
    if model != asked and named_models([asked]):
        message = f"Harbor asked for the model {asked[:100]!r}, but the trajectory names {model[:100]!r}, which counts"
        draft.remarks.append(Remark(CLAIM_MISMATCH, message, "Check that the first is an alias of the second."))
    return model
