"""The `layout` check: the task's files are present and declared, and Harbor would load it.

It also warns of misspelt manifest keys, and of what a run takes from outside: moving images, the network, variables.
"""

import difflib
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from bundlekit._audit.check import (
    CheckResult,
    ContentCheck,
    absent_link_targets,
    absent_touching,
)
from bundlekit._audit.image import build_faults
from bundlekit._findings.content_codes import (
    IMAGE_BUILD_FAILED,
    LAYOUT_HOST_VARIABLE,
    LAYOUT_INVALID,
    LAYOUT_MISSING,
    LAYOUT_MISSPELT_KEY,
    LAYOUT_OPEN_NETWORK,
    LAYOUT_UNPINNED_IMAGE,
)
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import MANIFEST, REPO
from bundlekit._task.dockerfile import is_pinned
from bundlekit._task.globs import matcher
from bundlekit._task.grading import REWARD_TEXT, grade
from bundlekit._task.harbor_env import (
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
from bundlekit._task.manifest import (
    FIXED_GATES,
    UNKNOWN_LICENSE,
    UNKNOWN_PRODUCER,
    Calibration,
    Claims,
    Layer,
    Reward,
    Rights,
    Source,
    TaskManifest,
    manifest_fields,
)
from bundlekit._task.run_record import CHANGE, LOG
from bundlekit._task.solution import CANONICAL, VARIANT_KINDS, is_present, solution_patch
from bundlekit._task.task import ENV, ENVIRONMENT, EVIDENCE, GOLD, SOLUTION, TESTS, TRAJECTORIES, Task, role_of
from bundlekit._task.task_toml import Environment, TaskStep, TaskToml
from bundlekit._util.units import counted, first_few

DOCUMENTS = ("README.md", "qc-report.md", "reproduction-kit.md")

_TRACES = ("traces.parquet", "traces.jsonl")
_GOLD_PARTS = ("trajectory.json", "diff.patch", "reward.txt", "verifier-run.log", *_TRACES)
_RUN_PARTS = ("stats.json", *_TRACES)
_TRIAL_PARTS = ("reward.txt", "trajectory.json", "recording.cast", "verifier-run.log")
_KINDS = (
    'Replace KIND with "conforming" (a correct solution, which must score 1), "faulty" (a wrong one, which must score '
    'less), "zero-tests" (it crashes the runner) or "cold-cache" (the oracle with empty caches).'
)


_BUILD_FILES = ("Dockerfile", "docker-compose.yaml")

_COMPOSE = f"{ENVIRONMENT}/docker-compose.yaml"
# Harbor fills an `env` value only if the whole of it is a template, but a header wherever it has one.
_WHOLE = re.compile(r"\$\{([^}:]+)(?::-.*)?\}")
_EMBEDDED = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)")
_COMPOSE_IMAGE = re.compile(r"""^[ \t]+image:[ \t]*["']?([^\s"'$#][^\s"']*)""", re.MULTILINE)
_SET_BY_HARBOR = re.compile(r"(HOST|ENV)_\w+_PATH|CONTEXT_DIR|(MAIN|PREBUILT)_IMAGE_NAME|TEST_DIR|CPUS|MEMORY")
_MOST_NAMED = 8

_SECTIONS: dict[str, type[msgspec.Struct]] = {
    "source": Source,
    "rights": Rights,
    "reward": Reward,
    "calibration": Calibration,
    "claims": Claims,
}
_MISPLACED = {"layers": "reward", "band": "calibration", **dict.fromkeys(Claims.__struct_fields__, "claims")}
_OTHER_WORDS = {"type": "kind"}
_LIKENESS = 0.8
_LONGEST_KEY = 32


def check_layout(task: Task) -> CheckResult:
    rules = (
        _parts_are_of_their_kind,
        harbor_would_load,
        build_faults,
        _declared_parts_are_present,
        _gates_have_their_files,
        _folders_are_declared,
        _usual_parts_are_present,
        _environment_is_closed,
        _keys_are_spelt_right,
        _placeholders_are_filled,
    )
    findings = [finding for rule in rules for finding in rule(task)]
    steps = harbor_config(task).steps
    shape = f"a Harbor task of {counted(len(steps), 'step')}" if steps else "a Harbor task"
    declared = f"{counted(len(task.manifest.gates), 'gate')} and {counted(len(task.manifest.runs), 'run')}"
    return CheckResult(findings, f"env/ is laid out as {shape}; {declared} declared")


def _parts_are_of_their_kind(task: Task) -> Iterator[Finding]:
    """No check follows a link to a folder, so one would hide whatever it stands for."""
    snapshot = task.snapshot
    steps = [f"{STEPS}/{name}" for name in harbor_config(task).steps]
    folders = [ENV, ENVIRONMENT, REPO, SOLUTION, TESTS, STEPS, EVIDENCE, TRAJECTORIES, GOLD, *steps, *_declared(task)]
    folders += [f"{step}/{name}" for step in steps for name in ("tests", "solution")]
    for parent in (EVIDENCE, TRAJECTORIES, *_runs(task)):
        paths = (f"{parent}/{name}" for name in snapshot.children(parent) if name not in _RUN_PARTS)
        folders += [path for path in paths if path in snapshot.entries and snapshot.entries[path].kind == "l"]
    for path in dict.fromkeys(folders):
        if (entry := snapshot.entries.get(path)) and entry.kind != "d":
            message = f"It is a {'link' if entry.kind == 'l' else 'file'}, where the layout has a folder."
            yield LAYOUT_INVALID.at(path, message, "Put the folder itself here, so that its contents are checked.")
    for path in (f"{folder}/instruction.md" for folder in steps or [ENV]):
        if not snapshot.is_file(path) and file_at(task, path):
            yield LAYOUT_INVALID.at(path, "The instruction is a link.", "Put the file itself here.")


def _declared_parts_are_present(task: Task) -> Iterator[Finding]:
    for folder in _declared(task):
        entry = task.snapshot.entries.get(folder)
        if not task.snapshot.under(folder) and (entry is None or entry.kind == "d"):
            field, maker = ("gates", "Run `bundlekit record`") if folder.startswith(EVIDENCE) else ("runs", "Add it")
            message = f"`{field}` declares it, but {'the folder is empty' if entry else 'there is no such folder'}."
            yield LAYOUT_MISSING.at(folder, message, f"{maker}, or take it out of `{field}` in {MANIFEST}.")


def _gates_have_their_files(task: Task) -> Iterator[Finding]:
    """If the grader gave no reward at all, no file is missing: the `gates` check reports that."""
    for folder, kind in task.gate_folders().items():
        if kind in VARIANT_KINDS and not is_present(task, path := f"{folder}/{CHANGE}"):
            yield LAYOUT_MISSING.at(
                path, f"A {kind} gate needs it.", "Save the variant as a diff from the solved repo."
            )
        if not task.snapshot.exists(path := f"{folder}/{LOG}"):
            yield LAYOUT_MISSING.at(path, "The gate is declared, but has no log.", "Run `bundlekit record`.")
        elif (run := grade(task, folder)).stated and not (run.has_reward_file or run.unreadable):
            message = "The log gives a reward, but the file is absent or empty."
            yield LAYOUT_MISSING.at(f"{folder}/{REWARD_TEXT}", message, "Run `bundlekit record`.")


def _folders_are_declared(task: Task) -> Iterator[Finding]:
    declared = {GOLD, *_declared(task)}
    for folder in _subfolders(task, EVIDENCE):
        if folder not in declared:
            name = folder.rpartition("/")[2]
            fixed = name.lower() in FIXED_GATES
            line = _member(name, name.lower() if fixed else "KIND")
            hint = f'Add {line} to "gates" in {MANIFEST}. {"" if fixed else _KINDS}'.strip()
            yield LAYOUT_INVALID.at(folder, "The manifest does not say which kind of gate this is.", hint)
    for folder in _subfolders(task, TRAJECTORIES):
        if folder not in declared:
            line = _member(folder.rpartition("/")[2], {"model": "MODEL", "trials": len(task.subfolders(folder)) or 1})
            hint = f'Add {line} to "runs" in {MANIFEST}, with the name of the model, or remove the folder.'
            yield LAYOUT_INVALID.at(folder, "The manifest does not declare this run.", hint)


def _usual_parts_are_present(task: Task) -> Iterator[Finding]:
    snapshot = task.snapshot
    if absent := [name for name in DOCUMENTS if not snapshot.is_file(name)]:
        hint = "`bundlekit init` writes an outline of each, and changes no file that is there."
        yield _usual(absent[0], f"There is no {_either(absent)}.", hint)
    if snapshot.exists(ENV):
        yield from _env_parts(task)
    if not snapshot.exists(EVIDENCE) and not task.manifest.gates:
        yield _usual(EVIDENCE, "There is no evidence that the grader works.", "Run `bundlekit record`.")
    runs = [run for run in _runs(task) if snapshot.under(run)]
    if not snapshot.under(TRAJECTORIES) and not task.manifest.runs:
        yield _usual(TRAJECTORIES, "There are no trajectories, gold or of trials.")
    elif not snapshot.exists(GOLD):
        yield _usual(GOLD, "There is no gold trajectory.")
    else:
        if absent := [name for name in _GOLD_PARTS if not snapshot.is_file(f"{GOLD}/{name}")]:
            yield _usual(f"{GOLD}/{absent[0]}", f"The gold trajectory has no {_either(absent)}.")
        if not task.manifest.runs:
            yield _usual(TRAJECTORIES, "No run of trials is declared.")
    yield from _absent_from(task, runs, "run", _RUN_PARTS)
    yield from _absent_from(task, [trial for run in runs for trial in task.subfolders(run)], "trial", _TRIAL_PARTS)


def _placeholders_are_filled(task: Task) -> Iterator[Finding]:
    if task.manifest.producer == UNKNOWN_PRODUCER:
        yield _usual(MANIFEST, "The producer is not named.", 'Write your name as "producer".')
    if task.manifest.source.license == UNKNOWN_LICENSE:
        hint = 'Write an SPDX expression as "license" under "source": MIT, say, or LicenseRef-Proprietary.'
        yield _usual(MANIFEST, "The licence is not stated.", hint)


def _env_parts(task: Task) -> Iterator[Finding]:
    snapshot, config = task.snapshot, harbor_config(task)
    if not snapshot.under(REPO):
        message = "The repo is not in the bundle, so patches cannot be tried on it, nor leaks looked for in it."
        yield _usual(REPO, message, "Ship the repo as it was before the fix, and COPY it in the Dockerfile.")
    elif not config.steps and solution_patch(task) is None:
        yield _usual(CANONICAL, "There is no solution patch, so neither it nor any variant is tried on the repo.")
    script = "solve.bat" if config.windows else "solve.sh"
    places = [SOLUTION, *(f"{STEPS}/{name}/solution" for name in config.steps)]
    if not config.fault and not any(file_at(task, f"{place}/{script}") for place in places):
        yield _usual(f"{SOLUTION}/{script}", f"There is no {script}, so Harbor's oracle agent cannot run.")


def _absent_from(task: Task, folders: list[str], noun: str, names: tuple[str, ...]) -> Iterator[Finding]:
    for name in names:
        if absent := [folder for folder in folders if not task.snapshot.is_file(f"{folder}/{name}")]:
            message = f"There is no {name} in {len(absent):,} of {counted(len(folders), noun)}."
            yield _usual(f"{absent[0]}/{name}", message)


def _subfolders(task: Task, folder: str) -> list[str]:
    """Withholding a folder does not excuse it from being declared."""
    withheld = ("/".join(part.split("/")[:2]) for part in task.snapshot.absent if part.startswith(f"{folder}/"))
    return list(dict.fromkeys([*task.subfolders(folder), *withheld]))


def _usual(path: str, message: str, hint: str = "Add it if the buyer expects it.") -> Finding:
    return LAYOUT_MISSING.at(path, message, hint, severity="warning")


def _declared(task: Task) -> list[str]:
    return [*(f"{EVIDENCE}/{name}" for name in task.manifest.gates), *_runs(task)]


def _runs(task: Task) -> list[str]:
    return [f"{TRAJECTORIES}/{name}" for name in task.manifest.runs]


def _member(name: str, value: object) -> str:
    return json.dumps({name: value}, ensure_ascii=False)[1:-1]


def _either(names: list[str]) -> str:
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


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
        steps: list[TaskStep | None] = [*config.toml.steps] or [None]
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


def _has_a_grader(task: Task, step: TaskStep | None) -> Iterator[Finding]:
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


def _environment_is_closed(task: Task) -> Iterator[Finding]:
    yield from _images_are_pinned(task)
    yield from _network_is_closed(task)
    yield from _host_variables_are_unread(task)


def _images_are_pinned(task: Task) -> Iterator[Finding]:
    config = harbor_config(task)
    images = {
        TASK_TOML: [each.docker_image for each in _environments(config.toml) if each.docker_image],
        _COMPOSE: _COMPOSE_IMAGE.findall(_compose(task)),
    }
    folders = [ENVIRONMENT, TESTS, *(f"{STEPS}/{name}/tests" for name in config.steps)]
    if file_at(task, _COMPOSE):
        folders += [service for service in task.subfolders(ENVIRONMENT) if service != REPO]
    for path in (f"{folder}/Dockerfile" for folder in folders):
        images[path] = built.images if (built := dockerfile(task, path)) else []
    for path, names in images.items():
        if moving := [name for name in names if not is_pinned(name)]:
            yield LAYOUT_UNPINNED_IMAGE.at(path, f"It uses {_listed(moving)}, with no digest or full version.")


def _network_is_closed(task: Task) -> Iterator[Finding]:
    config = harbor_config(task)
    if config.network == "public" and not config.fault and file_at(task, TASK_TOML):
        yield LAYOUT_OPEN_NETWORK.at(TASK_TOML, "The agent can reach any host, so it may look the answer up.")


def _host_variables_are_unread(task: Task) -> Iterator[Finding]:
    toml = harbor_config(task).toml
    environments = _environments(toml)
    tables = [toml.solution.env, toml.verifier.env, *(step.verifier.env for step in toml.steps)]
    tables += [each.env for each in environments]
    headers = [text for each in environments for server in each.mcp_servers for text in server.headers.values()]
    in_toml = [match[1] for table in tables for value in table.values() if (match := _WHOLE.fullmatch(value))]
    in_toml += _EMBEDDED.findall("\n".join(headers))
    in_compose = [
        name
        for name in _EMBEDDED.findall(_compose(task))
        if not _SET_BY_HARBOR.fullmatch(name) and name not in toml.environment.env
    ]
    for path, names in ((TASK_TOML, in_toml), (_COMPOSE, in_compose)):
        if names:
            yield LAYOUT_HOST_VARIABLE.at(path, f"It reads {_listed(names)} from the environment of the host.")


def _environments(toml: TaskToml) -> list[Environment]:
    verifiers = [toml.verifier, *(step.verifier for step in toml.steps)]
    return [toml.environment, *(verifier.environment for verifier in verifiers if verifier.environment)]


def _compose(task: Task) -> str:
    lines = (read_document(task, _COMPOSE) or b"").decode(errors="replace").splitlines()
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))


def _listed(names: list[str]) -> str:
    return first_few(list(dict.fromkeys(names)), _MOST_NAMED, 200)


def _keys_are_spelt_right(task: Task) -> Iterator[Finding]:
    if not task.snapshot.is_file(MANIFEST):
        return
    fields = manifest_fields(task.snapshot.read(MANIFEST), task.limits)
    yield from _near_misses(fields, TaskManifest, "")
    for name, shape in _SECTIONS.items():
        yield from _near_misses(fields.get(name) or {}, shape, f"{name}.")
    for name, layer in fields.get("reward", {}).get("layers", {}).items():
        yield from _near_misses(layer, Layer, f"reward.layers.{name}.")
    for key, section in _MISPLACED.items():
        if key in fields and key not in (fields.get(section) or {}):
            yield LAYOUT_MISSPELT_KEY.at(MANIFEST, f"`{key}` is ignored where it is. It belongs inside `{section}`.")


def _near_misses(given: dict[str, Any], shape: type[msgspec.Struct], place: str) -> Iterator[Finding]:
    known = shape.__struct_fields__
    for key in (key for key in given if key not in known and len(key) <= _LONGEST_KEY):
        # If the field has a value already, only its name in another case or in the plural counts as a typo.
        meant = (name for name in known if _bare(name) == _bare(key) or (not given.get(name) and _alike(key, name)))
        if name := next(meant, None):
            yield LAYOUT_MISSPELT_KEY.at(MANIFEST, f"`{place}{key}` is ignored. Is it meant to be `{name}`?")


def _alike(key: str, name: str) -> bool:
    one, other = _bare(_OTHER_WORDS.get(key, key)), _bare(name)
    if abs(len(one) - len(other)) > 2:
        return False
    return sorted(one) == sorted(other) or difflib.SequenceMatcher(None, one, other).ratio() >= _LIKENESS


def _bare(key: str) -> str:
    return re.sub(r"[\W_]", "", key.casefold()).removesuffix("s")


def _is_due_to_absence(task: Task, finding: Finding) -> bool:
    if finding.code != LAYOUT_MISSING.code:
        return False
    path = finding.path
    # A step with no grader or solution of its own uses the task's.
    shared = {"tests": TESTS, "solution": SOLUTION}.get(role_of(path))
    if shared and path.startswith(f"{STEPS}/") and task.snapshot.lacks(shared):
        return True
    return bool(absent_touching(task, path, task.followed(path)))


CHECK = ContentCheck(
    "layout",
    check_layout,
    codes=[
        LAYOUT_MISSING,
        LAYOUT_INVALID,
        LAYOUT_MISSPELT_KEY,
        LAYOUT_UNPINNED_IMAGE,
        LAYOUT_OPEN_NETWORK,
        LAYOUT_HOST_VARIABLE,
        IMAGE_BUILD_FAILED,
    ],
    needs=[ENV, EVIDENCE, TRAJECTORIES, absent_link_targets],
    quotes=False,
    runs_without_parts=True,
    is_due_to_absence=_is_due_to_absence,
)
