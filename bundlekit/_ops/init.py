import json
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bundlekit._bundle.load import Loaded, load
from bundlekit._checks.layout import check_layout
from bundlekit._container.extract import write_tree
from bundlekit._core.arguments import StrPath, existing_folder
from bundlekit._core.atomic import Staging, staged_folder
from bundlekit._core.codes.task import LAYOUT_INFERRED, LAYOUT_INVALID, LAYOUT_MISSING
from bundlekit._core.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._core.findings import Finding, encodable, has_error
from bundlekit._core.limits import Limits
from bundlekit._core.names import MANIFEST
from bundlekit._core.progress import Progress
from bundlekit._core.report import BundleInfo, Check, Report, conclude, judged
from bundlekit._layout.manifest import TASK_FORMAT
from bundlekit._layout.task import ENV, Task
from bundlekit._layout.task_manifest import Layer, Reward, parse_task_manifest
from bundlekit._ops.adopt.source import spdx
from bundlekit._ops.adopt.stubs import stubs
from bundlekit._ops.adopt.survey import logged_reward, reward_fields, survey

_MARKS_OF_A_TASK = ("task.toml", "instruction.md")


@dataclass(frozen=True)
class _Request:
    target: Path
    producer: str | None
    license: str | None
    limits: Limits
    progress: Progress | None


@explaining_os_errors()
def init(
    folder: StrPath,
    *,
    from_task: StrPath | None = None,
    producer: str | None = None,
    license: str | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Make `folder` a predev-task: write its manifest, from what the files show, and the documents that it lacks.

    `from_task` is a plain Harbor task to copy in as env/. Nothing is overwritten, and a failure leaves nothing behind.
    What remains for the vendor to do is in the report's findings.
    """
    if producer is not None and not producer.strip():
        raise UsageError("--producer is blank. Give your name, or leave the option out.")
    if license is not None and not spdx(license):
        raise UsageError(f"--license {license!r} is not an SPDX expression. Write, say, MIT or LicenseRef-Proprietary.")
    producer = producer and encodable(producer)
    request = _Request(Path(folder), producer, spdx(license), limits or Limits(), progress)
    try:
        if from_task is not None:
            return _copy_in(existing_folder(from_task), request)
        _require_layout(request.target)
        return _adopt(request.target, request)
    except Refusal as refusal:
        return _refused([refusal.finding])


def _require_layout(target: Path) -> None:
    env, quoted = target / ENV, shlex.quote(str(target))
    if _is_task(env) and not env.is_symlink():
        return
    if _is_task(target):
        raise UsageError(f"{target} is a plain Harbor task. Copy it into a bundle: bundlekit init NEW --from {quoted}")
    remedy = f"Put a Harbor task in that folder, or copy one in: bundlekit init {quoted} --from HARBOR_TASK"
    raise UsageError(f"{env}: there is no folder of that name with a task.toml or an instruction.md. {remedy}")


def _is_task(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS_OF_A_TASK)


def _copy_in(source: Path, request: _Request) -> Report:
    target = Path(os.path.realpath(request.target))
    _require_room(source, target)
    with load(source, request.limits, request.progress) as loaded, ExitStack() as undo:
        if not loaded.whole or has_error(loaded.findings):
            return _refused(loaded.findings)
        if target.exists():
            with staged_folder(target / ENV) as staged:
                _write_task(loaded, staged, request)
            undo.callback(shutil.rmtree, target / ENV, ignore_errors=True)
            report = _adopt(target, request)
        else:
            with staged_folder(target) as staged:
                (staged / ENV).mkdir()
                _write_task(loaded, staged / ENV, request)
                report = _adopt(staged, request)
        undo.pop_all()
    report.written = [encodable(str(request.target / ENV)), *(report.written or ())]
    return report


def _require_room(source: Path, target: Path) -> None:
    if not _is_task(source):
        inside = next((path.parent for path in sorted(source.glob("*/task.toml"))), None)
        remedy = f"Name the folder of one task, such as {inside}." if inside else "Name the folder that holds them."
        raise UsageError(f"{source} is not a Harbor task: it has no task.toml or instruction.md. {remedy}")
    if target.is_relative_to(source.resolve()):
        raise UsageError(f"{target} is inside the task that would be copied. Choose a place outside it.")
    if not (nearest := next(path for path in (target, *target.parents) if os.path.lexists(path))).is_dir():
        raise UsageError(f"{nearest} is not a folder. Choose another name.")
    if os.path.lexists(target / ENV):
        raise UsageError(f"{target / ENV} already exists, and is never overwritten. Leave out --from to adopt it.")


def _write_task(loaded: Loaded, env: Path, request: _Request) -> None:
    write_tree(loaded.snapshot, env, request.progress)
    # The history of the task's own folder is no part of the task.
    shutil.rmtree(env / ".git", ignore_errors=True)


def _adopt(root: Path, request: _Request) -> Report:
    """Raises a Refusal, before anything is written."""
    with load(root, request.limits, request.progress) as loaded:
        if not loaded.whole:
            raise Refusal(next(finding for finding in loaded.findings if finding.severity == "error"))
        if os.path.lexists(root / MANIFEST):
            fields, remarks = loaded.fields, list(_kept(loaded, request))
        else:
            name = Path(os.path.abspath(request.target)).name
            fields, remarks = survey(loaded.snapshot, request.limits, name, request.producer, request.license)
        task = Task(loaded.snapshot, parse_task_manifest(fields), request.limits)
        texts = {MANIFEST: json.dumps(fields, indent=2, ensure_ascii=False) + "\n", **stubs(task)}
        texts = {path: text for path, text in texts.items() if not os.path.lexists(root / path)}
        found = [*loaded.findings, *check_layout(task).findings]
        advice = list(_reward_advice(task))
    to_do = [_as_advice(each) for each in found if each.path == MANIFEST or each.path not in texts]
    to_do += [*advice, *(LAYOUT_INFERRED.at(MANIFEST, remark) for remark in remarks)]
    with Staging() as staging:
        for path, text in texts.items():
            staging.create(root / path, 0o777 if path.endswith(".sh") else 0o666).write(text.encode())
        staging.commit()
    checks = [
        Check("manifest", "pass", "written from what the files show" if MANIFEST in texts else "kept as it was"),
        Check("content", "skipped", "next: edit manifest.json, then `bundlekit record`, `lint` and `pack`"),
    ]
    blockers = sum(each.severity == "error" for each in found if each.path not in texts)
    caveat = f"{blockers:,} to settle before signing" if blockers else ""
    written = [encodable(str(request.target / path)) for path in texts]
    return conclude("init", BundleInfo(task.manifest.id, TASK_FORMAT), checks, to_do, caveat=caveat, written=written)


def _kept(loaded: Loaded, request: _Request) -> Iterator[str]:
    if loaded.manifest is None:
        raise Refusal(loaded.manifest_fault or LAYOUT_INVALID.at(MANIFEST, "It cannot be read."))
    if loaded.manifest.format != TASK_FORMAT:
        remedy = "Move it away to have one written for a task."
        raise UsageError(f"{request.target / MANIFEST} has the format {loaded.manifest.format}. {remedy}")
    given = {"producer": request.producer, "license": request.license}
    for key, value in (("producer", loaded.manifest.producer), ("license", loaded.manifest.source.license)):
        if given[key] not in (None, value):
            yield f'"{key}" is still {value}: --{key} does not change a manifest that is already there.'


def _as_advice(finding: Finding) -> Finding:
    """What would stop `sign` is a warning here, since the folder was adopted all the same."""
    urgent = finding.severity == "error" or finding.path == MANIFEST
    return msgspec.structs.replace(finding, severity="warning" if urgent else "note")


def _reward_advice(task: Task) -> Iterator[Finding]:
    if task.manifest.reward.kind != "opaque":
        return
    reward = logged_reward(task)
    if reward.kind != "opaque":
        why, hint = "The logs show how it is computed", f'Write "reward": {json.dumps(reward_fields(reward))}.'
    else:
        why = "No one formula follows from the logs" if reward.layers else "No oracle log counts the tests"
        example = json.dumps(reward_fields(Reward("weighted", reward.layers or {"unit": Layer(11)})))
        hint = (
            'If the grader prints lines like "Test Results: 11 passed, 0 failed (unit)", write "reward": '
            f'{example}, with your own figures, or the kind "binary" for all or nothing.'
        )
    message = f"The reward is opaque, so a buyer cannot recompute it. {why}."
    yield LAYOUT_MISSING.at(MANIFEST, message, hint, severity="note")


def _refused(findings: list[Finding]) -> Report:
    return conclude("init", None, [judged("layout", findings)], findings)
