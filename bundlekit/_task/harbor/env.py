"""env/, as Harbor reads it."""

import math
from dataclasses import dataclass

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.findings import Finding
from bundlekit._integrity.links import Escape
from bundlekit._task.harbor.dockerfile import Dockerfile, parse_dockerfile
from bundlekit._task.harbor.task_toml import Network, TaskToml, parse_task_toml
from bundlekit._task.task import ENV, ENVIRONMENT, Task, once_per_task
from bundlekit._util.limits import past

TASK_TOML = "env/task.toml"
DOCKERFILE = f"{ENVIRONMENT}/Dockerfile"
STEPS = "env/steps"

_VERIFIER_TIMEOUT = 600.0


@dataclass(frozen=True)
class HarborConfig:
    """Harbor's defaults stand in where task.toml is absent, or has a `fault`. Timeouts are in seconds."""

    toml: TaskToml
    fault: Finding | None
    steps: list[str]
    """The names of the folders in env/steps, in order. A single-step task has none."""
    verifier_timeout: float
    workdir: str | None
    """From task.toml, else from the Dockerfile."""
    network: Network
    """What the agent may reach, in the step that allows it most."""
    windows: bool


@once_per_task
def harbor_config(task: Task) -> HarborConfig:
    toml, fault = _read_toml(task)
    built = dockerfile(task, DOCKERFILE)
    shared = toml.agent.network_mode or toml.environment.network
    networks: list[Network] = [step.agent.network_mode or shared for step in toml.steps] or [shared]
    return HarborConfig(
        toml=toml,
        fault=fault,
        steps=[step.name for step in toml.steps],
        verifier_timeout=_seconds(toml.verifier.timeout_sec) or _VERIFIER_TIMEOUT,
        workdir=toml.environment.workdir or (built.workdir if built else None),
        network=min(networks, key=["public", "allowlist", "no-network"].index),
        windows=toml.environment.os == "windows",
    )


@once_per_task
def dockerfile(task: Task, path: str) -> Dockerfile | None:
    data = read_document(task, path)
    return None if data is None else parse_dockerfile(data)


def read_document(task: Task, path: str) -> bytes | None:
    """The file that `path` leads to. None if there is none, or if it is past the limit for a document."""
    found = file_at(task, path)
    return task.snapshot.read(found) if found and not too_large(task, path) else None


def too_large(task: Task, path: str) -> Finding | None:
    found = file_at(task, path)
    if found and task.snapshot.entries[found].size > task.limits.max_document_size:
        return past(task.limits, "max_document_size", path).finding
    return None


def file_at(task: Task, path: str) -> str | None:
    """The file in env/ that `path` names once links are followed, as Harbor follows them."""
    found = path if task.snapshot.is_file(path) else followed(task, path)
    return found if found and task.snapshot.is_file(found) else None


def followed(task: Task, path: str) -> str | None:
    """Where `path` leads. None for a loop, or for a place outside env/, which is all that Harbor is given."""
    try:
        found = task.links.resolve(path)
    except Escape:
        return None
    return found if found and f"{found}/".startswith(f"{ENV}/") else None


def _read_toml(task: Task) -> tuple[TaskToml, Finding | None]:
    data = read_document(task, TASK_TOML)
    if data is None:
        return TaskToml(), too_large(task, TASK_TOML)
    try:
        return parse_task_toml(data), None
    except ValueError as error:
        return TaskToml(), LAYOUT_INVALID.at(TASK_TOML, f"Harbor would refuse it. {str(error)[:400]}.")


def _seconds(timeout: float | None) -> float | None:
    return timeout if timeout and 0 < timeout < math.inf else None
