"""env/ as Harbor reads it, and the digest by which Harbor 0.25 identifies it in `lock.json` and `dataset.toml`."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.findings import Finding
from bundlekit._integrity.snapshot import Escape
from bundlekit._task.dockerfile import Dockerfile, parse_dockerfile
from bundlekit._task.globs import spec_of
from bundlekit._task.task import ENV, ENVIRONMENT, SOLUTION, TESTS, Task, once_per_task
from bundlekit._task.task_toml import Network, TaskToml, parse_task_toml
from bundlekit._util.limits import past

TASK_TOML = "env/task.toml"
DOCKERFILE = f"{ENVIRONMENT}/Dockerfile"
STEPS = "env/steps"

_FILES = ("task.toml", "instruction.md", "README.md", "trajectory.json")
_WITHOUT_GITIGNORE = ("__pycache__/", "*.pyc", ".DS_Store", "*.swp", "*.swo", "*~")
_HARBORIGNORE = ".harborignore"
_HONOURS_HARBORIGNORE = re.compile(rf"{ENV}/(steps/[^/]+/)?(tests|solution)(/|$)")


@dataclass(frozen=True)
class HarborConfig:
    """Harbor's defaults stand in where task.toml is absent, or has a `fault`."""

    toml: TaskToml
    fault: Finding | None
    steps: list[str]
    """The names of the folders in env/steps, in order. A single-step task has none."""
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


if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def harbor_digest(task: Task) -> str | None:
    """None if an ignore file of env/ is not UTF-8 or has a bad pattern, since Harbor then computes none."""
    from pathspec import PathSpec

    digest = hashlib.sha256()
    try:
        patterns = _patterns(task, f"{ENV}/.gitignore")
        ignored = spec_of(PathSpec, _WITHOUT_GITIGNORE if patterns is None else patterns)
        for path, content in sorted(_files(task)):
            if not ignored.match_file(name := path.removeprefix(f"{ENV}/")):
                digest.update(f"{name}\0{task.snapshot.entries[content].sha256}\n".encode())
    except (ValueError, re.error):
        return None
    return f"sha256:{digest.hexdigest()}"


def _files(task: Task) -> Iterator[tuple[str, str]]:
    """Each path with the file that it leads to. A link to a folder is not entered."""
    for path in (f"{ENV}/{name}" for name in _FILES):
        if content := file_at(task, path):
            yield path, content
    for entry in (entry for folder in (ENVIRONMENT, TESTS, SOLUTION, STEPS) for entry in task.snapshot.under(folder)):
        content = file_at(task, entry.path)
        if content and not any(is_left_out(task, path) for path in {entry.path, content}):
            yield entry.path, content


def is_left_out(task: Task, path: str) -> bool:
    """A deeper .harborignore overrules a higher one, but nothing comes back from a folder that is left out."""
    names = path.split("/")
    if _HARBORIGNORE in names:
        return True
    if not _HONOURS_HARBORIGNORE.match(path):
        return False
    rules: dict[int, GitIgnoreSpec] = {}
    for depth in range(2, len(names)):
        if spec := _harborignore(task, "/".join(names[:depth])):
            rules[depth] = spec
        slash = "/" if depth + 1 < len(names) else ""
        verdicts = [spec.check_file("/".join(names[top : depth + 1]) + slash).include for top, spec in rules.items()]
        if next((verdict for verdict in reversed(verdicts) if verdict is not None), False):
            return True
    return False


@once_per_task
def _harborignore(task: Task, folder: str) -> "GitIgnoreSpec | None":
    from pathspec import GitIgnoreSpec

    patterns = _patterns(task, f"{folder}/{_HARBORIGNORE}") if _HONOURS_HARBORIGNORE.match(folder) else None
    return spec_of(GitIgnoreSpec, patterns) if patterns else None


def _patterns(task: Task, path: str) -> list[str] | None:
    data = read_document(task, path)
    return None if data is None else data.decode().splitlines()
