"""Read a Harbor job folder: its trials, and the host's paths in them, which an import must scrub.

Real jobs do not fit Harbor's own models, so only the keys that are needed are read.
"""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

import msgspec

from bundlekit._findings.findings import encodable
from bundlekit._integrity.causes import LFS_CAUSE, LFS_POINTER
from bundlekit._integrity.members import MAC_FOLDER
from bundlekit._task.trial_files import as_fields, as_items
from bundlekit._util.limits import Limits, enforce

TRIAL_RECORD = "trial.json"
TRIAL_FORMAT = "bundlekit.trial/1"


UNKNOWN_MODEL = "unknown-model"
UNNAMED_TASK = "env"
"""What Harbor calls a bundle's task whose task.toml gives it no name."""

_RESULT, _CONFIG, _LOCK = "result.json", "config.json", "lock.json"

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


_GRADER_PATHS = re.compile(r"/(tests|solution)(/.*)?")
_CREDENTIAL = re.compile(r"(?i).*(KEY|TOKEN|SECRET|PASSWORD|PROXY)")
# The exceptions after which Harbor 0.26 counts no reward, since the agent was not at fault. Any other leaves it valid.
_VOIDING_ERRORS = re.compile(
    r"(Api(RateLimit|InternalServer|Overloaded|Connection|ConnectionClosed|ResponseStalled|UsageLimit)?|UnknownApi"
    r"|ApiProviderResourceNotFound|API(Connection|ResponseValidation)?|NetworkConnection|RateLimit|InternalServer"
    r"|ServiceUnavailable|BadRequest|UnprocessableEntity|Unsupported(Params|ModelParameters)|BudgetExceeded"
    r"|(Agent)?Authentication|PermissionDenied|(Model)?NotFound|(EnvironmentStart|AgentSetup|Verifier)Timeout"
    r"|Sandbox(BuildFailed|LikelyOutOfMemory)|Healthcheck|MemoryLimitExceeded|SSHAccess|RuntimeRequest"
    r"|GKE(ExecStreamClosed|PodNotFound)|AddTestsDir|DownloadVerifierDir|RewardFile(NotFound|Empty)"
    r"|VerifierOutputParse|ServiceOperationsUnsupported|VercelScope|DspyImport|MissingExtra|Regrade|Cancelled)Error"
    r"|Timeout"
)


class TrialRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`name` and `id` are Harbor's. `rewards` has all that Harbor's verifier gave, and `exception` is a type's name.

    It holds no digest of the task, which would tell of withheld parts: run.json binds the trial.
    """

    format: Literal["bundlekit.trial/1"]
    name: str
    id: str | None
    task: str
    agent: str
    agent_version: str | None
    model: str
    model_provider: str | None
    started_at: str | None
    finished: bool
    exception: str | None
    rewards: dict[str, float]
    reward_valid: bool | None = None
    saw_solution: bool = False

    @property
    def is_void(self) -> bool:
        """Whether an exception keeps Harbor from counting the reward. Before 0.26 it wrote no `reward_valid`."""
        if self.reward_valid is None:
            return bool(_VOIDING_ERRORS.fullmatch(self.exception or ""))
        return bool(self.exception) and not self.reward_valid

    @property
    def is_anonymous(self) -> bool:
        """Its result has no id and no time, so only its ending tells it from a trial of the same name."""
        return self.finished and not (self.id or self.started_at)

    @property
    def _ending(self) -> tuple[object, ...]:
        return self.agent, self.rewards, self.exception

    def is_of_same_trial(self, other: "TrialRecord") -> bool:
        """A trial gets its id when it ends. Names alone can recur in another job."""
        if not (self.finished and other.finished):
            return self.name == other.name
        if self.is_anonymous and self._ending != other._ending:
            return False
        return (self.name, self.id, self.started_at) == (other.name, other.id, other.started_at)


@dataclass(frozen=True)
class JobTrial:
    folder: Path
    record: TrialRecord
    task_folder: str
    """The name of the folder that Harbor was given or, for env/, of the one above it. Empty if unknown."""
    digest: str
    checksum: str
    """What Harbor took of the task's whole folder, before it had digests."""
    steps: list[str]
    host_places: frozenset[str]
    is_silent_on_reward: bool
    """It ended well, yet its result does not even say that there is no reward."""
    departure: str
    """How the agent's task differed from the one with this digest, if it did."""
    other_grader: str
    """The setting that replaced or disabled the task's tests, if one did."""
    fault: str
    """Why its result could not be read."""

    def read(self, path: Path, limits: Limits) -> bytes | None:
        """None for a link out of the trial too: the agent wrote to these folders, and may name any file of the host.

        Raises a Refusal.
        """
        if not os.path.isfile(path) or not path.resolve().is_relative_to(self.folder.resolve()):
            return None
        enforce(limits, "max_line_size", path.stat().st_size)
        return path.read_bytes()

    def stages(self) -> list[Path]:
        """The folders that hold agent/ and verifier/: one for each step, or the trial's own."""
        found = sorted(path.name for path in self.folder.glob("steps/*") if path.is_dir())
        names = dict.fromkeys([*(name for name in self.steps if name in found), *found])
        return [self.folder / "steps" / name for name in names] or [self.folder]


def find_trials(root: Path, limits: Limits) -> list[JobTrial]:
    """Those of a job, of a folder of jobs, or `root` itself, in the order in which they started."""
    jobs: dict[Path, tuple[dict[str, set[str]], dict[str, Any], frozenset[str]]] = {}
    trials = []
    for folder in _trial_folders(root.resolve(), limits):
        if (job := folder.parent) not in jobs:
            config = _document(job / _CONFIG, limits)[0]
            jobs[job] = _job_digests(job, limits), config, _job_places(config)
        trials.append(_trial(folder, *jobs[job], limits))
    return sorted(trials, key=lambda each: (each.record.started_at or "~", each.record.name, each.folder))


def _trial_folders(root: Path, limits: Limits) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, files in os.walk(root, onerror=fail, followlinks=True):
        folder = Path(parent)
        if (real := folder.resolve()) in seen:
            folders.clear()
        elif _is_trial(folder, {*folders, *files}, limits):
            folders.clear()
            yield folder
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != MAC_FOLDER)


def _is_trial(folder: Path, names: set[str], limits: Limits) -> bool:
    if names & {"agent", "verifier", "steps"} and names & {_RESULT, _LOCK, "trial.log"}:
        return True
    documents = (_document(folder / name, limits)[0] for name in (_RESULT, _CONFIG) if name in names)
    return any("trial_name" in fields or "task_name" in fields for fields in documents)


def _document(path: Path, limits: Limits) -> tuple[dict[str, Any], str]:
    """Its fields, or none and why. An empty file is one that Harbor did not get to write."""
    if not path.is_file() or not path.stat().st_size:
        return {}, ""
    if path.stat().st_size > limits.max_line_size:
        return {}, f"Its {path.name} is past the limit of {limits.max_line_size:,} bytes (--max-line-size)"
    data = path.read_bytes()
    try:
        if isinstance(fields := json.loads(data), dict):
            return fields, ""
        cause = "It is not an object"
    except (ValueError, RecursionError) as error:
        cause = LFS_CAUSE if data.startswith(LFS_POINTER) else f"It is not JSON, or is cut short ({error})"
    return {}, f"Its {path.name} cannot be read. {cause}"


def _job_digests(job: Path, limits: Limits) -> dict[str, set[str]]:
    """By each task's path and name. Some versions of Harbor lock the job, but not its trials."""
    digests: dict[str, set[str]] = {}
    for trial in as_items(_document(job / _LOCK, limits)[0].get("trials")):
        for key in filter(None, (_text(trial, "task.path"), _text(trial, "task.name"))):
            digests.setdefault(key, set()).add(_text(trial, "task.digest"))
    return digests


def _trial(
    folder: Path, job_digests: dict[str, set[str]], job_config: dict[str, Any], places: frozenset[str], limits: Limits
) -> JobTrial:
    (result, fault), (lock, lock_fault) = _document(folder / _RESULT, limits), _document(folder / _LOCK, limits)
    config = as_fields(result.get("config")) or _document(folder / _CONFIG, limits)[0]
    facts = {**result, "config": config, "lock": lock, "job": job_config}
    path = _text(facts, "config.task.path", "task_id.path", "lock.task.path")
    names = [name for name in path.replace("\\", "/").split("/") if name not in ("", ".", "..")]
    record = _record(folder, facts, names[-1] if names else "", finished=bool(result))
    locked = next((job_digests[key] for key in (path, record.task, *names[-1:]) if key in job_digests), set())
    digest = _text(lock, "task.digest") or (min(locked) if len(locked) == 1 else _packaged_digest(facts))
    return JobTrial(
        folder=folder,
        record=record,
        task_folder=next((name for name in reversed(names[-2:]) if name != UNNAMED_TASK), ""),
        digest=digest and "sha256:" + digest.lower().removeprefix("sha256:"),
        checksum=_text(result, "task_checksum"),
        steps=[_text(step, "step_name") for step in as_items(result.get("step_results"))],
        host_places=host_places(facts, folder) | places,
        is_silent_on_reward=bool(result) and "verifier_result" not in result and not record.exception,
        departure=_task_difference(facts, digest),
        other_grader=_other_grader(facts),
        fault=fault or lock_fault,
    )


def _record(folder: Path, facts: dict[str, Any], task_folder: str, *, finished: bool) -> TrialRecord:
    name = _text(facts, "trial_name", "config.trial_name") or encodable(folder.name)
    given = _text(facts, "config.agent.model_name", "lock.agent.model_name", "agent_info.model_name")
    provider, model = given.split("/", 1) if "/" in given else ("", given)
    agent = _text(facts, "config.agent.name", "agent_info.name", "lock.agent.name", "config.agent.import_path")
    exceptions = [
        _text(each, "exception_info.exception_type") for each in (facts, *as_items(facts.get("step_results")))
    ]
    exceptions.sort(key=lambda name: not _VOIDING_ERRORS.fullmatch(name))
    if not isinstance(is_valid := facts.get("reward_valid"), bool):
        is_valid = False if _VOIDING_ERRORS.fullmatch(exceptions[0]) else None
    return TrialRecord(
        format="bundlekit.trial/1",
        name=name,
        id=_text(facts, "id") or None,
        task=_text(facts, "task_name", "config.task.name", "lock.task.name") or task_folder or name.split("__")[0],
        agent=_agent(facts, agent),
        agent_version=_text(facts, "agent_info.version") or None,
        model=_text(facts, "agent_info.model_info.name") or model or UNKNOWN_MODEL,
        model_provider=_text(facts, "agent_info.model_info.provider") or provider or None,
        started_at=_text(facts, "started_at") or None,
        finished=finished,
        exception=next(filter(None, exceptions), None),
        rewards=numbers_in(_at(facts, "verifier_result.rewards")),
        reward_valid=is_valid,
    )


def _agent(facts: dict[str, Any], configured: str) -> str:
    """Harbor's configuration names the oracle by default, even where an import path overrules it."""
    if configured == "oracle":
        return _text(facts, "agent_info.name", "config.agent.import_path") or configured
    return configured or "unknown-agent"


def numbers_in(rewards: Any) -> dict[str, float]:
    numbers = {}
    for key, value in as_fields(rewards).items():
        try:
            if math.isfinite(number := float(value)):
                numbers[encodable(key)] = number
        except (TypeError, ValueError, OverflowError):
            continue
    return numbers


def _packaged_digest(facts: dict[str, Any]) -> str:
    reference = _text(facts, "task_id.ref", "config.task.ref")
    return reference if reference.startswith("sha256:") else ""


def _task_difference(facts: dict[str, Any], digest: str) -> str:
    if _at(facts, "lock.source_trial") and _text(facts, "lock.source_trial.task.digest") != digest:
        return "It grades anew what an agent did in another version of the task"
    extras = ("lock.extra_instructions", "config.extra_instructions", "config.extra_instruction_paths")
    if any(_at(facts, key) for key in extras):
        return "The agent was given instructions beyond the task's"
    if any(_settings(facts, "environment.extra_docker_compose")):
        return "The job added a Docker Compose file to the task's environment"
    names = (name for env in _settings(facts, "verifier.env") for name in as_fields(env))
    if name := next((name for name in names if not _CREDENTIAL.fullmatch(name)), None):
        return f"The job set {encodable(name)[:100]} for the grader"
    return ""


def _other_grader(facts: dict[str, Any]) -> str:
    if any(_settings(facts, "verifier.import_path")):
        return "--verifier replaced the task's tests"
    if any(_settings(facts, "verifier.disable")) or any(_settings(facts, "install_only")):
        return "the job disabled the task's tests"
    mounts = [*_settings(facts, "environment.mounts"), *_settings(facts, "environment.mounts_json")]
    if any(_GRADER_PATHS.fullmatch(_text(mount, "target")) for each in mounts for mount in as_items(each)):
        return "the job mounted other files over /tests or /solution"
    return ""


def _settings(facts: dict[str, Any], key: str) -> list[Any]:
    """A setting's value in each place that can hold it."""
    return [_at(facts, f"{source}.{key}") for source in ("config", "lock", "job")]


def _at(fields: Any, path: str) -> Any:
    for key in path.split("."):
        fields = as_fields(fields).get(key)
    return fields


def _text(fields: Any, *paths: str) -> str:
    """The first of these values that is text, and not blank."""
    values = (_at(fields, path) for path in paths)
    return next((encodable(value.strip()) for value in values if isinstance(value, str) and value.strip()), "")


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
    return _distinctive(places | _homes([*places, config, lock]))


def _job_places(config: dict[str, Any]) -> frozenset[str]:
    """The same of a job's configuration. Its tasks may be many thousands, so of their paths only the homes count."""
    jobs_dir = config.get("jobs_dir")
    return _distinctive({*_with_parents(_slashed(jobs_dir) if isinstance(jobs_dir, str) else ""), *_homes(config)})


def _homes(value: Any) -> set[str]:
    return {home[0] for text in _strings(value) if (home := _HOME.match(_slashed(text)))}


def _distinctive(places: set[str]) -> frozenset[str]:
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
