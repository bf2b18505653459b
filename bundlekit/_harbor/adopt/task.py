"""Adopting one task: its manifest, the documents that it lacks, and what is left for the vendor to do."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import msgspec

from bundlekit._audit.layout.check import check_layout
from bundlekit._bundle.load import Loaded, load
from bundlekit._findings.codes.task import LAYOUT_INFERRED, LAYOUT_INVALID, LAYOUT_MISSING
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, encodable
from bundlekit._harbor.adopt.request import NEXT_STEPS, Adoption, not_applied, with_given
from bundlekit._harbor.adopt.stubs import stubs
from bundlekit._harbor.adopt.survey import logged_reward, reward_fields, survey
from bundlekit._integrity.names import MANIFEST
from bundlekit._report.report import BundleInfo, Check, Report, conclude, judged
from bundlekit._task.manifest import TASK_FORMAT
from bundlekit._task.task import ENV, Task
from bundlekit._task.task_manifest import Layer, Reward, parse_task_manifest
from bundlekit._util.atomic import Staging
from bundlekit._util.json_files import encode_fields

_MARKS_OF_A_TASK = ("task.toml", "instruction.md")


def is_task(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS_OF_A_TASK)


def adopt_in_place(request: Adoption) -> Report:
    _require_layout(request.target)
    return adopt(request.target, request)


def _require_layout(target: Path) -> None:
    env, quoted = target / ENV, shlex.quote(str(target))
    if is_task(env) and not env.is_symlink():
        return
    if is_task(target):
        raise UsageError(f"{target} is a plain Harbor task. Copy it into a bundle: bundlekit init NEW --from {quoted}")
    remedy = f"Put a Harbor task in that folder, or copy one in: bundlekit init {quoted} --from HARBOR_TASK"
    raise UsageError(f"{env}: there is no folder of that name with a task.toml or an instruction.md. {remedy}")


def adopt(root: Path, request: Adoption) -> Report:
    """Raises a Refusal, before anything is written."""
    with load(root, request.limits, request.progress) as loaded:
        if not loaded.whole:
            raise Refusal(next(finding for finding in loaded.findings if finding.severity == "error"))
        name = Path(os.path.abspath(request.target)).name
        if os.path.lexists(root / MANIFEST):
            _require_task_manifest(loaded, request)
            inferred = survey(loaded.snapshot, request.limits, name, None, None)[0] if request.repeated else {}
            fields = with_given(loaded.fields, inferred, request)
            remarks = list(not_applied(fields, request))
        else:
            fields, remarks = survey(loaded.snapshot, request.limits, name, request.producer, request.license)
        task = Task(loaded.snapshot, parse_task_manifest(fields), request.limits)
        texts = {MANIFEST: encode_fields(fields).decode()} if fields != loaded.fields else {}
        texts |= {path: text for path, text in stubs(task).items() if not os.path.lexists(root / path)}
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
        NEXT_STEPS,
    ]
    blockers = sum(each.severity == "error" for each in found if each.path not in texts)
    caveat = f"{blockers:,} to settle before signing" if blockers else ""
    written = [encodable(str(request.target / path)) for path in texts]
    return conclude("init", BundleInfo(task.manifest.id, TASK_FORMAT), checks, to_do, caveat=caveat, written=written)


def _require_task_manifest(loaded: Loaded, request: Adoption) -> None:
    if loaded.manifest is None:
        raise Refusal(loaded.manifest_fault or LAYOUT_INVALID.at(MANIFEST, "It cannot be read."))
    if loaded.manifest.format != TASK_FORMAT:
        remedy = "Move it away to have one written for a task."
        raise UsageError(f"{request.target / MANIFEST} has the format {loaded.manifest.format}. {remedy}")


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


def refused(findings: list[Finding]) -> Report:
    return conclude("init", None, [judged("layout", findings)], findings)
