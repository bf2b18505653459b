"""Find the task that each trial ran on: by the digest of its files where there is one, and otherwise by name."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from bundlekit._findings.errors import Refusal
from bundlekit._harbor.export_harbor import standalone
from bundlekit._task.harbor_env import file_at, harbor_config, harbor_digest, read_document
from bundlekit._task.harbor_job import UNNAMED_TASK, JobTrial
from bundlekit._task.task import ENV, Task, once_per_task
from bundlekit._task.trial_files import TRAJECTORY, parse_trajectory


@dataclass(frozen=True)
class TaskIdentity:
    """`digests` are Harbor's, of env/ as it is and as `export` writes it. `title` is task.toml's name, or empty."""

    digests: frozenset[str]
    id: str
    title: str


@once_per_task
def identity(task: Task) -> TaskIdentity:
    package = harbor_config(task).toml.task
    exported, changes = standalone(task)
    forms = [task, exported] if changes else [task]
    digests = (digest for form in forms for digest in (harbor_digest(form), _checksum(form, ENV)))
    return TaskIdentity(frozenset(filter(None, digests)), task.manifest.id, package.name if package else "")


def ran_on(trial: JobTrial, task: TaskIdentity) -> bool:
    return (trial.digest or trial.checksum) in task.digests


def assign(trials: list[JobTrial], tasks: Mapping[str, TaskIdentity]) -> dict[str | None, list[JobTrial]]:
    """Group the trials by task folder. The key None has those that match no task, or several."""
    index: dict[tuple[str, str], set[str]] = defaultdict(set)
    for folder, task in tasks.items():
        keys = [("folder", folder), ("folder", task.id), ("title", task.title)]
        keys += [("like", _folded(name)) for name in (folder, task.id, task.title)]
        for key in (*keys, *(("bytes", digest) for digest in task.digests)):
            index[key].add(folder)
    # Once a digest ties one trial to a task, other trials with the same task name belong there too.
    for trial in trials:
        index["called", task_name(trial)] |= index.get(("bytes", trial.digest or trial.checksum), set())
    assigned: dict[str | None, list[JobTrial]] = defaultdict(list)
    for trial in trials:
        assigned[_owner(trial, index, tasks)].append(trial)
    return assigned


def task_name(trial: JobTrial) -> str:
    """The job's name for the trial's task."""
    name = trial.record.task
    return f"{trial.task_folder}/{name}" if name == UNNAMED_TASK and trial.task_folder else name


def likely_name(trials: list[JobTrial], task: Task) -> str | None:
    """Guess the job's name for `task` when no name matches, as after the task was renamed or moved."""
    if len(names := set(map(task_name, trials))) > 1:
        # In a job of several tasks, only an unnamed one can be this task.
        return UNNAMED_TASK if UNNAMED_TASK in names else None
    is_likely = trials[0].record.task == UNNAMED_TASK or all(trial.digest for trial in trials)
    return names.pop() if is_likely or _quote_instruction(trials, task) else None


def _quote_instruction(trials: list[JobTrial], task: Task) -> bool:
    instruction = (read_document(task, f"{ENV}/instruction.md") or b"").decode("utf-8-sig", "replace")
    lines = [line.strip() for line in instruction.splitlines() if line.strip() and "canary" not in line.lower()]
    prompts = (_prompt(trial, task) for trial in trials)
    return bool(lines) and any(all(line in prompt for line in lines) for prompt in prompts)


def _prompt(trial: JobTrial, task: Task) -> str:
    try:
        steps = parse_trajectory(trial.read(trial.folder / "agent" / TRAJECTORY, task.limits) or b"").steps
    except (ValueError, Refusal):
        return ""
    return "\n".join(part for step in steps if step.source != "agent" for part in step.message)


def _owner(trial: JobTrial, index: Mapping[tuple[str, str], set[str]], tasks: Mapping[str, TaskIdentity]) -> str | None:
    def having(kind: str, value: str) -> set[str]:
        return index.get((kind, value), set()) if value else set()

    name = "" if trial.record.task == UNNAMED_TASK else trial.record.task
    names = (trial.task_folder, _short(name))
    by_name = [*(having("folder", each) for each in names), *(having("like", _folded(each)) for each in names)]
    if "/" in name:
        # Two organisations may each have a task of one name.
        by_name = [{each for each in clue if tasks[each].title in ("", name)} for clue in by_name]
    found: set[str] = set()
    by_bytes = having("bytes", trial.digest or trial.checksum)
    # The first clue that fits any task decides, and the later ones break a tie.
    for clue in (by_bytes, having("title", name), *by_name, having("called", task_name(trial))):
        found = (found & clue or found) if found else clue
    return min(found) if len(found) == 1 else None


def _folded(name: str) -> str:
    return re.sub(r"[\W_]+", "-", _short(name).lower()).strip("-")


def _short(name: str) -> str:
    return name.rpartition("/")[2]


def _checksum(task: Task, folder: str) -> str | None:
    """A trial's `task_checksum`, which is the folder's SHA-256 by the Dirhash standard."""
    entries = []
    for name in task.snapshot.children(folder):
        if content := file_at(task, f"{folder}/{name}"):
            entries.append(f"data:{task.snapshot.entries[content].sha256}\0name:{name}")
        elif below := _checksum(task, f"{folder}/{name}"):
            entries.append(f"dirhash:{below}\0name:{name}")
    return hashlib.sha256("\0\0".join(sorted(entries)).encode()).hexdigest() if entries else None
