"""Are the parts there, and is every folder of evidence declared?"""

import json
from collections.abc import Iterator

from bundlekit._audit.layout.harbor_task import harbor_would_load
from bundlekit._audit.layout.hermetic import environment_is_closed
from bundlekit._audit.layout.spelling import keys_are_spelt_right
from bundlekit._audit.outcome import Outcome
from bundlekit._findings.content_codes import LAYOUT_INVALID, LAYOUT_MISSING
from bundlekit._findings.findings import Finding
from bundlekit._integrity.names import MANIFEST, REPO
from bundlekit._task.evidence.grading import REWARD_TEXT, grade
from bundlekit._task.evidence.run_record import CHANGE, LOG
from bundlekit._task.harbor.env import STEPS, file_at, harbor_config
from bundlekit._task.solution import CANONICAL, VARIANT_KINDS, is_present, solution_patch
from bundlekit._task.task import ENV, ENVIRONMENT, EVIDENCE, GOLD, SOLUTION, TESTS, TRAJECTORIES, Task
from bundlekit._task.task_manifest import FIXED_GATES, UNKNOWN_LICENSE, UNKNOWN_PRODUCER
from bundlekit._util.units import counted

DOCUMENTS = ("README.md", "qc-report.md", "reproduction-kit.md")

_TRACES = ("traces.parquet", "traces.jsonl")
_GOLD_PARTS = ("trajectory.json", "diff.patch", "reward.txt", "verifier-run.log", *_TRACES)
_RUN_PARTS = ("stats.json", *_TRACES)
_TRIAL_PARTS = ("reward.txt", "trajectory.json", "recording.cast", "verifier-run.log")
_KINDS = (
    'Replace KIND with "conforming" (a correct solution, which must score 1), "faulty" (a wrong one, which must score '
    'less), "zero-tests" (it crashes the runner) or "cold-cache" (the oracle with empty caches).'
)


def check_layout(task: Task) -> Outcome:
    promises = (
        parts_are_of_their_kind,
        harbor_would_load,
        declared_parts_are_present,
        gates_have_their_files,
        folders_are_declared,
        usual_parts_are_present,
        environment_is_closed,
        keys_are_spelt_right,
        placeholders_are_filled,
    )
    findings = [finding for promise in promises for finding in promise(task)]
    steps = harbor_config(task).steps
    shape = f"a Harbor task of {counted(len(steps), 'step')}" if steps else "a Harbor task"
    declared = f"{counted(len(task.manifest.gates), 'gate')} and {counted(len(task.manifest.runs), 'run')}"
    return Outcome(findings, f"env/ is laid out as {shape}; {declared} declared")


def parts_are_of_their_kind(task: Task) -> Iterator[Finding]:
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


def declared_parts_are_present(task: Task) -> Iterator[Finding]:
    for folder in _declared(task):
        entry = task.snapshot.entries.get(folder)
        if not task.snapshot.under(folder) and (entry is None or entry.kind == "d"):
            field, maker = ("gates", "Run `bundlekit record`") if folder.startswith(EVIDENCE) else ("runs", "Add it")
            message = f"`{field}` declares it, but {'the folder is empty' if entry else 'there is no such folder'}."
            yield LAYOUT_MISSING.at(folder, message, f"{maker}, or take it out of `{field}` in {MANIFEST}.")


def gates_have_their_files(task: Task) -> Iterator[Finding]:
    """A grader that gave no reward at all lost no file: that is the gate's failure alone."""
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


def folders_are_declared(task: Task) -> Iterator[Finding]:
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


def usual_parts_are_present(task: Task) -> Iterator[Finding]:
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


def placeholders_are_filled(task: Task) -> Iterator[Finding]:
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
