"""env/ as a Harbor task that stands alone, and what would keep Harbor or verifiers from loading it."""

import hashlib
import posixpath
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from bundlekit._audit.layout.harbor_task import harbor_would_load
from bundlekit._findings.codes.export import EXPORT_DIFFERS, EXPORT_UNLOADABLE
from bundlekit._findings.findings import Finding
from bundlekit._harbor.adopt.stubs import TEST_SHIM
from bundlekit._integrity.links import Escape, LinkResolver
from bundlekit._integrity.listing import Entry, Listing
from bundlekit._integrity.snapshot import Snapshot, link_targets
from bundlekit._task.harbor.env import DOCKERFILE, TASK_TOML, file_at, followed, harbor_config
from bundlekit._task.task import ENV, ENVIRONMENT, TESTS, Task

_SHIM = TEST_SHIM.encode()
_BUILD_IT = "Build and push the image and set docker_image in the export, or load it with ignore_dockerfile."
_SELECT = "Name the tasks to load in verifiers' `tasks` option."


def standalone(task: Task) -> tuple[Task, list[Finding]]:
    """A task with nothing but env/, and how that differs from the signed one."""
    entries = {entry.path: entry for entry in task.snapshot.under(ENV)}
    findings = list(_mend_links(task, entries))
    for path in _lacking_shims(task):
        entries[path] = Entry("x", len(_SHIM), hashlib.sha256(_SHIM).hexdigest(), path)
        findings.append(EXPORT_DIFFERS.at(path, "Added: it runs run.sh, and writes the reward where Harbor reads it."))
    return replace(task, snapshot=task.snapshot.holding(entries.values(), [_SHIM]), memory={}), findings


def from_env(task: Task) -> Snapshot:
    """Its entries, by their paths in the exported folder."""
    moved = (msgspec.structs.replace(each, path=each.path.removeprefix(f"{ENV}/")) for each in task.snapshot.under(ENV))
    return task.snapshot.holding(moved, [])


def obstacles(task: Task) -> Iterator[Finding]:
    for fault in harbor_would_load(task):
        yield EXPORT_UNLOADABLE.at(fault.path, fault.message, fault.hint)
    for path, reason, hint in _beyond_verifiers(task):
        yield EXPORT_UNLOADABLE.at(path, f"verifiers 0.4 {reason}.", hint, severity="note")


def _lacking_shims(task: Task) -> list[str]:
    """The audit only warns of an absent test.sh where there is a run.sh for it to call."""
    paths = (each.path for each in harbor_would_load(task) if each.severity == "warning")
    return [path for path in paths if path.endswith("/test.sh") and not task.snapshot.exists(path)]


def _mend_links(task: Task, entries: Listing) -> Iterator[Finding]:
    """Once env/ has another name and place, a link that passes above it would lead to whatever lies there."""
    links = {path.removeprefix(f"{ENV}/"): target for path, target in link_targets(entries).items()}
    resolver = LinkResolver(links)
    for name in links:
        try:
            resolver.resolve(name)
        except Escape:
            entry = entries.pop(path := f"{ENV}/{name}")
            if found := followed(task, path):
                target = posixpath.relpath(f"/{found}", f"/{posixpath.dirname(path)}")
                entries[path] = msgspec.structs.replace(entry, target=target)
                yield EXPORT_DIFFERS.at(path, "The link left env/ and came back. It now leads there directly.")
            else:
                yield EXPORT_DIFFERS.at(path, "Left out: the link leads outside env/.", severity="warning")


def _beyond_verifiers(task: Task) -> Iterator[tuple[str, str, str]]:
    toml, snapshot = harbor_config(task).toml, task.snapshot
    for entry in snapshot.under(ENV):
        if entry.path.endswith("/task.toml") and entry.path != TASK_TOML:
            yield entry.path, "takes every task.toml for a task, this one too", _SELECT
    if toml.steps:
        yield TASK_TOML, "refuses a task with several steps", f"Run it under Harbor. {_SELECT}"
        return
    if not toml.environment.docker_image and file_at(task, DOCKERFILE):
        has_compose = file_at(task, f"{ENVIRONMENT}/docker-compose.yaml")
        unless = ", unless docker-compose.yaml gives `main` an image or a build" if has_compose else ""
        yield TASK_TOML, f"builds no Dockerfile, and needs [environment].docker_image{unless}", _BUILD_IT
    own = toml.verifier.environment
    if toml.verifier.mode == "separate":
        builds = any(file_at(task, f"{TESTS}/{name}") for name in ("Dockerfile", "docker-compose.yaml"))
        if builds and not (own and own.docker_image):
            yield TASK_TOML, "builds no image for the grader, and needs [verifier.environment].docker_image", _BUILD_IT
        if (box := own or toml.environment).tpu or box.os == "windows":
            yield TASK_TOML, "cannot run a separate grader on Windows or a TPU", "Run it under Harbor."
    if toml.verifier.user is not None or any(hook.user is not None for hook in toml.verifier.collect):
        yield TASK_TOML, "refuses a `user` for the grader or its hooks", "Run it under Harbor."
