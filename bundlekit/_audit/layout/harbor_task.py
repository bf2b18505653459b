"""Is env/ a task that Harbor would load?"""

from collections.abc import Iterator

from bundlekit._findings.content_codes import LAYOUT_INVALID, LAYOUT_MISSING
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._task.harbor.env import (
    DOCKERFILE,
    STEPS,
    TASK_TOML,
    dockerfile,
    file_at,
    followed,
    harbor_config,
    read_document,
    too_large,
)
from bundlekit._task.harbor.task_toml import Step
from bundlekit._task.patterns import matcher
from bundlekit._task.task import ENV, ENVIRONMENT, SOLUTION, TESTS, Task

_BUILD_FILES = ("Dockerfile", "docker-compose.yaml")


def harbor_would_load(task: Task) -> Iterator[Finding]:
    if not task.snapshot.under(ENV):
        hint = "Put the Harbor task in it: task.toml, instruction.md, environment/ and tests/."
        yield LAYOUT_MISSING.at(ENV, "The folder that holds the task itself is absent or empty.", hint)
        return
    config = harbor_config(task)
    if not file_at(task, TASK_TOML):
        yield _missing(task, TASK_TOML, "Add it. It may be empty.")
    if config.fault:
        yield config.fault
    # Which parts a task needs depends on task.toml, so one fault in it must not look like several.
    if not config.fault:
        yield from _has_an_environment(task)
        steps: list[Step | None] = [*config.toml.steps] or [None]
        for step in steps:
            yield from _has_an_instruction(task, f"{STEPS}/{step.name}" if step else ENV)
            yield from _has_a_grader(task, step)
    yield from _links_stay_inside(task)


def _has_an_environment(task: Task) -> Iterator[Finding]:
    prebuilt = harbor_config(task).toml.environment.docker_image
    hint = "Add environment/Dockerfile, or set docker_image under [environment] in task.toml."
    if not prebuilt and not task.snapshot.exists(ENVIRONMENT):
        yield _missing(task, ENVIRONMENT, hint)
    elif not prebuilt and not _builds_an_image(task, ENVIRONMENT):
        message = "Harbor would load the task, but has no image to run it in."
        yield LAYOUT_MISSING.at(DOCKERFILE, message, hint, severity="warning")
    elif refusal := too_large(task, DOCKERFILE):
        yield refusal
    elif not prebuilt and (built := dockerfile(task, DOCKERFILE)) and not built.stages:
        hint = "Start it with FROM and a base image, and save it as UTF-8."
        yield LAYOUT_INVALID.at(DOCKERFILE, "It has no FROM line, so it cannot be built.", hint)


def _has_an_instruction(task: Task, folder: str) -> Iterator[Finding]:
    path = f"{folder}/instruction.md"
    if (data := read_document(task, path)) is None:
        yield too_large(task, path) or _missing(task, path, "Write in it what the agent is asked to do.")
        return
    try:
        if not data.decode("utf-8-sig").strip():
            yield LAYOUT_INVALID.at(path, "It is empty, so the agent is asked for nothing.")
    except UnicodeError:
        yield LAYOUT_INVALID.at(path, "It is not UTF-8, so Harbor cannot read it.", "Save it as UTF-8.")


def _has_a_grader(task: Task, step: Step | None) -> Iterator[Finding]:
    config = harbor_config(task)
    places = [(f"{STEPS}/{step.name}/tests", step.verifier)] if step else []
    places.append((TESTS, config.toml.verifier))
    system = config.toml.environment.os
    if next((verifier.mode for _, verifier in places if verifier.mode), None) == "separate":
        own = [verifier.environment for _, verifier in places if verifier.environment]
        if any(each.docker_image for each in own) or any(_builds_an_image(task, folder) for folder, _ in places):
            return  # The tests are part of the verifier's own image.
        system = (own[0].os if own else None) or system
    name = "test.bat" if system == "windows" else "test.sh"
    scripts = [f"{folder}/{name}" for folder, _ in places]
    if script := next((path for path in scripts if file_at(task, path)), None):
        yield from _is_not_ignored(task, script)
    elif any(file_at(task, f"{folder}/run.sh") for folder, _ in places):
        message = f"There is a run.sh but no {name}, and Harbor refuses a task without one."
        hint = f"Add a {name} that runs setup.sh and run.sh, and writes the reward to /logs/verifier/reward.txt."
        yield LAYOUT_MISSING.at(scripts[0], message, hint, severity="warning")
    else:
        yield _missing(task, scripts[0], "Add the script that grades a submission.")


def _is_not_ignored(task: Task, script: str) -> Iterator[Finding]:
    folder, _, name = script.rpartition("/")
    path = f"{folder}/.harborignore"
    if patterns := (read_document(task, path) or b"").decode(errors="replace").splitlines():
        try:
            if matcher(patterns, path)(name):
                yield LAYOUT_INVALID.at(path, f"It leaves out {name}, so Harbor refuses the task.")
        except Refusal as refusal:
            yield LAYOUT_INVALID.at(path, refusal.finding.message)


def _links_stay_inside(task: Task) -> Iterator[Finding]:
    for entry in (entry for folder in (TESTS, SOLUTION, STEPS) for entry in task.snapshot.under(folder)):
        if entry.kind == "l":
            target = followed(task, entry.path)
            if target is None or entry.path.startswith(f"{target}/"):
                message = f"The link, to {entry.target}, leaves env/ or forms a loop, so Harbor refuses the task."
                yield LAYOUT_INVALID.at(entry.path, message, "Replace it with what it leads to.")


def _builds_an_image(task: Task, folder: str) -> bool:
    return any(file_at(task, f"{folder}/{name}") for name in _BUILD_FILES)


def _missing(task: Task, path: str, hint: str) -> Finding:
    folder, _, name = path.rpartition("/")
    message = "Harbor needs it, and it is absent."
    if task.snapshot.exists(path):
        message = "Harbor needs a file here, and this is a folder, or a link to no file in env/."
    elif twins := [other for other in task.snapshot.children(folder) if other.lower() in (name, f"{name}.txt")]:
        message, hint = f"Harbor needs this exact name, and there is only {twins[0]}.", "Rename it."
    return LAYOUT_MISSING.at(path, message, hint)
