"""`init`: turn a Harbor task, a folder of them, or a commit, into a task bundle or a pack."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from bundlekit._audit.layout import check_layout
from bundlekit._bundle.folders import manifest_if_any
from bundlekit._bundle.load import Loaded, load
from bundlekit._bundle.writer import write_tree
from bundlekit._findings.content_codes import LAYOUT_INFERRED, LAYOUT_INVALID, LAYOUT_MISSING
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding, encodable, has_error
from bundlekit._harbor.from_repo import Commit, write_harbor_task
from bundlekit._harbor.init_files import as_id, infer_manifest, logged_reward, reward_fields, spdx, template_files
from bundlekit._integrity.listing import MANIFEST, TASKS
from bundlekit._integrity.members import MAC_FOLDER
from bundlekit._integrity.parts import part_holding
from bundlekit._report.report import Assessment, BundleInfo, Check, Report, conclude, judged
from bundlekit._task.manifest import (
    PACK_FORMAT,
    TASK_FORMAT,
    UNKNOWN_LICENSE,
    UNKNOWN_PRODUCER,
    Layer,
    Manifest,
    Reward,
    manifest_fields,
    parse_manifest,
    parse_task_manifest,
    stage_manifest,
)
from bundlekit._task.task import ENV, Task
from bundlekit._util.arguments import StrPath, as_path, existing_folder
from bundlekit._util.files import Staging, encode_fields, staged_folder
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress

_NEXT_STEPS = Check("content", "skipped", "next: edit manifest.json, then `bundlekit record`, `lint` and `pack`")
_TASK_MARKERS = ("task.toml", "instruction.md")


@dataclass(frozen=True)
class _InitRequest:
    target: Path
    producer: str | None
    license: str | None
    limits: Limits
    progress: Progress | None
    repeated: bool = False
    """Whether env/ is what an earlier --from copied, so that values read off its files may be replaced."""
    source: dict[str, str] | None = None
    """The name and commit of the repository that the task is mined from."""


def _producer_and_license(fields: dict[str, Any]) -> dict[str, str]:
    return {"producer": fields["producer"], "license": fields["source"]["license"]} if fields else {}


def _with_options(fields: dict[str, Any], inferred: dict[str, Any], request: _InitRequest) -> dict[str, Any]:
    """Apply --producer and --license. They replace a placeholder or an `inferred` value, never one the vendor set."""
    now, guessed = _producer_and_license(fields), _producer_and_license(inferred)
    if request.producer and now["producer"] in (UNKNOWN_PRODUCER, guessed.get("producer")):
        fields = fields | {"producer": request.producer}
    if request.license and now["license"] in (UNKNOWN_LICENSE, guessed.get("license")):
        fields = fields | {"source": fields["source"] | {"license": request.license}}
    return fields


def _ignored_options(fields: dict[str, Any], request: _InitRequest) -> Iterator[str]:
    given = {"producer": request.producer, "license": request.license}
    for key, value in _producer_and_license(fields).items():
        if given[key] not in (None, value):
            yield f'"{key}" is still {value}: --{key} does not change what a manifest already declares.'


@explaining_os_errors()
def init(
    folder: StrPath,
    *,
    from_task: StrPath | None = None,
    from_repo: StrPath | None = None,
    commit: str | None = None,
    base_image: str | None = None,
    test_command: str | None = None,
    producer: str | None = None,
    license: str | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Make a folder into a predev-task or a pack: infer its manifest from its files, and add missing documents.

    Nothing is overwritten, and a failure leaves nothing behind.

    Args:
        folder: The bundle's folder. One that has tasks/ becomes a pack.
        from_task: A plain Harbor task to copy in as env/, or a folder of them to make a pack of.
        from_repo: A git repository, to make a task of one of its commits.
        commit: That commit. It must change both source and tests.
        base_image: The image that its Dockerfile starts from.
        test_command: For a test runner that is not recognised: a shell command that writes JUnit or CTRF to $RESULTS.
        producer: The vendor's name, for the manifest.
        license: The source's licence, as an SPDX expression.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        A report whose findings list what the vendor still has to do.

    Raises:
        UsageError: There is no Harbor task, a different env/ is in the way, or an argument is invalid.
        BundlekitError: A file cannot be read or written.
    """
    if producer is not None and not producer.strip():
        raise UsageError("--producer is blank. Give your name, or leave the option out.")
    if license is not None and not spdx(license):
        raise UsageError(f"--license {license!r} is not an SPDX expression. Write, say, MIT or LicenseRef-Proprietary.")
    producer = producer and encodable(producer)
    request = _InitRequest(as_path(folder), producer, spdx(license), limits or Limits(), progress)
    if from_repo is None and (commit or base_image or test_command):
        raise UsageError("--commit, --base-image and --test-command go with --from-repo. Give that too.")
    try:
        if from_repo is not None:
            if from_task is not None or not (commit and base_image):
                raise UsageError("--from-repo needs --commit and --base-image, and does not go with --from.")
            return _from_commit(Commit(existing_folder(from_repo), commit, base_image, test_command), request)
        if from_task is not None:
            sources = _harbor_tasks(source := existing_folder(from_task))
            return _copy_in_all(source, sources, request) if sources else _copy_in(source, request)
        if (request.target / TASKS).is_dir() and not (_is_task(request.target / ENV) or _is_task(request.target)):
            return _init_pack({}, request, [])
        return _init_in_place(request)
    except Refusal as refusal:
        return _refused([refusal.finding])


def _from_commit(commit: Commit, request: _InitRequest) -> Report:
    if os.path.lexists(request.target / ENV):
        raise UsageError(f"{request.target / ENV} already exists, and is never overwritten. Choose a new folder.")
    with TemporaryDirectory(prefix="bundlekit-") as scratch:
        source, remarks = write_harbor_task(commit, Path(scratch))
        report = _copy_in(Path(scratch), replace(request, source=source))
    to_do = [each for each in report.findings if each.code != LAYOUT_MISSING.code or each.severity != "note"]
    report.findings = [*to_do, *(LAYOUT_INFERRED.at(ENV, *each) for each in remarks if report)]
    return report


def _is_task(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _TASK_MARKERS)


def _init_in_place(request: _InitRequest) -> Report:
    _require_layout(request.target)
    return _init_task(request.target, request)


def _require_layout(target: Path) -> None:
    env, quoted = target / ENV, shlex.quote(str(target))
    if _is_task(env) and not env.is_symlink():
        return
    if _is_task(target):
        raise UsageError(f"{target} is a plain Harbor task. Copy it into a bundle: bundlekit init NEW --from {quoted}")
    remedy = f"Put a Harbor task in that folder, or copy one in: bundlekit init {quoted} --from HARBOR_TASK"
    raise UsageError(f"{env}: there is no folder of that name with a task.toml or an instruction.md. {remedy}")


def _init_task(root: Path, request: _InitRequest) -> Report:
    """Write the manifest and the missing documents. Raises a Refusal before anything is written."""
    had_manifest = os.path.lexists(root / MANIFEST)
    with load(root, request.limits, request.progress) as loaded:
        if not loaded.whole:
            raise Refusal(next(finding for finding in loaded.findings if finding.severity == "error"))
        name = Path(os.path.abspath(request.target)).name
        if had_manifest:
            _require_task_manifest(loaded, request)
            inferred = infer_manifest(loaded.snapshot, request.limits, name, None, None)[0] if request.repeated else {}
            fields = _with_options(loaded.fields, inferred, request)
            remarks = list(_ignored_options(fields, request))
        else:
            fields, remarks = infer_manifest(loaded.snapshot, request.limits, name, request.producer, request.license)
            if request.source:
                fields |= {"source": request.source | fields["source"], "ground_truth": "mined"}
        task = Task(loaded.snapshot, parse_task_manifest(fields), request.limits)
        texts = {MANIFEST: encode_fields(fields).decode()} if fields != loaded.fields else {}
        texts |= {path: text for path, text in template_files(task).items() if not os.path.lexists(root / path)}
        found = [*loaded.findings, *check_layout(task).findings]
        advice = list(_reward_advice(task))
    to_do = [_as_advice(each) for each in found if each.path == MANIFEST or each.path not in texts]
    to_do += [*advice, *(LAYOUT_INFERRED.at(MANIFEST, remark) for remark in remarks)]
    with Staging() as staging:
        for path, text in texts.items():
            if path == MANIFEST:
                stage_manifest(staging, root, loaded.fields if had_manifest else {}, fields, request.limits)
            else:
                staging.rewrite(root / path, None, text.encode(), 0o777 if path.endswith(".sh") else 0o666)
        staging.commit()
    checks = [
        Check("manifest", "pass", "written from what the files show" if MANIFEST in texts else "kept as it was"),
        _NEXT_STEPS,
    ]
    blockers = sum(each.severity == "error" for each in found if each.path not in texts)
    caveat = f"{blockers:,} to settle before signing" if blockers else ""
    written = [encodable(str(request.target / path)) for path in texts]
    return conclude("init", BundleInfo(task.manifest.id, TASK_FORMAT), checks, to_do, caveat=caveat, written=written)


def _require_task_manifest(loaded: Loaded, request: _InitRequest) -> None:
    if loaded.manifest is None:
        raise Refusal(loaded.manifest_fault or LAYOUT_INVALID.at(MANIFEST, "It cannot be read."))
    if loaded.manifest.format != TASK_FORMAT:
        remedy = "Move it away to have one written for a task."
        raise UsageError(f"{request.target / MANIFEST} has the format {loaded.manifest.format}. {remedy}")


def _as_advice(finding: Finding) -> Finding:
    """What would stop `sign` is a warning here, since `init` has still done its work."""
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


def _copy_in(source: Path, request: _InitRequest) -> Report:
    target = Path(os.path.realpath(request.target))
    _require_copyable(source, target)
    with load(source, request.limits, request.progress) as loaded, ExitStack() as undo:
        if not loaded.whole or has_error(loaded.findings):
            return _refused(loaded.findings)
        if os.path.lexists(target / ENV):
            _require_same(loaded, source, target / ENV, request)
            return _init_task(target, replace(request, repeated=True))
        if target.exists():
            with staged_folder(target / ENV) as staged:
                _write_task(loaded, staged, request)
            undo.callback(shutil.rmtree, target / ENV, ignore_errors=True)
            report = _init_task(target, request)
        else:
            with staged_folder(target) as staged:
                (staged / ENV).mkdir()
                _write_task(loaded, staged / ENV, request)
                report = _init_task(staged, request)
        undo.pop_all()
    report.written = [encodable(str(request.target / ENV)), *(report.written or ())]
    return report


def _require_copyable(source: Path, target: Path) -> None:
    if not _is_task(source):
        inside = next((path.parent for path in sorted(source.glob("*/task.toml"))), None)
        remedy = f"Name the folder of one task, such as {inside}." if inside else "Name the folder that holds them."
        raise UsageError(f"{source} is not a Harbor task: it has no task.toml or instruction.md. {remedy}")
    _require_destination(source, target)


def _require_destination(source: Path, target: Path) -> None:
    if target.is_relative_to(source.resolve()):
        raise UsageError(f"{target} is inside the task that would be copied. Choose a place outside it.")
    if not (nearest := next(path for path in (target, *target.parents) if os.path.lexists(path))).is_dir():
        raise UsageError(f"{nearest} is not a folder. Choose another name.")


def _require_same(task: Loaded, source: Path, env: Path, request: _InitRequest) -> None:
    """An env/ that is there already must be the copy that this would make."""
    if env.is_dir() and not env.is_symlink() and not env.samefile(source):
        with load(env, request.limits, request.progress) as copy:
            ours, theirs = (
                {path: each.sha256 for path, each in side.snapshot.entries.items() if not part_holding(path, [".git"])}
                for side in (copy, task)
            )
        # The shim for Harbor may have been added.
        if theirs.items() <= ours.items() and ours.keys() - theirs.keys() <= {"tests/test.sh"}:
            return
    raise UsageError(f"{env} already exists, and is never overwritten. Leave out --from to use it as it is.")


def _write_task(loaded: Loaded, env: Path, request: _InitRequest) -> None:
    write_tree(loaded.snapshot, env, request.progress)
    # The history of the task's own folder is no part of the task.
    shutil.rmtree(env / ".git", ignore_errors=True)


def _harbor_tasks(source: Path) -> dict[str, Path]:
    """Map each id to a Harbor task in `source` or its tasks/. Empty if `source` is itself one task."""
    if _is_task(source) or ((source / MANIFEST).exists() and _is_task(source / ENV)):
        return {}
    tasks: dict[str, Path] = {}
    for folder in [each for each in _visible_folders(source) if _is_task(each)] or _visible_folders(source / TASKS):
        if _is_task(folder) and (first := tasks.setdefault(as_id(folder.name).lower(), folder)) != folder:
            raise UsageError(f"{first} and {folder} would get the same id. Rename one of them.")
    return {as_id(folder.name): folder for folder in tasks.values()}


def _copy_in_all(source: Path, sources: Mapping[str, Path], request: _InitRequest) -> Report:
    _require_destination(source, Path(os.path.realpath(request.target / TASKS)))
    if os.path.lexists(request.target / ENV):
        raise UsageError(f"{request.target} is one task, and {source} holds several. Choose a new folder for the pack.")
    siblings = _visible_folders(next(iter(sources.values())).parent)
    message = "It has no task.toml or instruction.md, so it was not copied."
    left = [
        LAYOUT_MISSING.at(str(each), message, "If it is a task, add them and run this again.", severity="warning")
        for each in siblings
        if not _is_task(each)
    ]
    return _init_pack(sources, request, left)


def _init_pack(sources: Mapping[str, Path], request: _InitRequest, not_copied: list[Finding]) -> Report:
    """Copy in the `sources`, run `init` on every task of the pack, then write the pack's manifest."""
    from bundlekit._verify.pack_report import for_each_task, labelled, pack_outcome

    root, kept = request.target, _pack_manifest(request)
    present = [each.name for each in _visible_folders(root / TASKS) if not each.is_symlink()]
    if not (names := sorted({*sources, *present})):
        raise UsageError(f"{root / TASKS} holds no task. Put them there, or copy them in with --from.")
    if plain := next((name for name in present if _is_task(root / TASKS / name)), None):
        remedy = f"Copy them into a pack: bundlekit init NEW --from {shlex.quote(str(root / TASKS))}"
        raise UsageError(f"{root / TASKS / plain} is a plain Harbor task. {remedy}")
    producer = request.producer or (kept["producer"] if kept and kept["producer"] != UNKNOWN_PRODUCER else None)
    earlier = _pack_fields(root, _task_manifests(root, present, request.limits)) if sources else {}

    def init_one(name: str) -> Report:
        target = root / TASKS / name
        own = request.producer if os.path.lexists(target / MANIFEST) else producer
        one = replace(request, target=target, producer=own, progress=labelled(request.progress, name))
        return _copy_in(sources[name], one) if name in sources else _init_in_place(one)

    results, written = for_each_task("init", names, init_one)
    manifests = _task_manifests(root, names, request.limits)
    fresh = _pack_fields(root, manifests)
    fields = _with_options(kept or fresh, earlier if kept else fresh, request)
    if manifests and fields != kept:
        with Staging() as staging:
            stage_manifest(staging, root, kept, fields, request.limits)
            staging.commit()
        written.insert(0, encodable(str(root / MANIFEST)))
    info, findings = BundleInfo(fields["id"], PACK_FORMAT), list(_pack_advice(fields, request))
    return pack_outcome(
        Assessment("init", info, [_NEXT_STEPS], findings + not_copied, written=written), fields, results
    )


def _visible_folders(parent: Path) -> list[Path]:
    children = sorted(parent.iterdir()) if parent.is_dir() else []
    return [each for each in children if each.is_dir() and not each.name.startswith(".") and each.name != MAC_FOLDER]


def _pack_fields(root: Path, tasks: Mapping[str, Manifest]) -> dict[str, Any]:
    """A new pack's manifest, from what its tasks say."""
    producers = {task.producer for task in tasks.values()}
    licenses = sorted({task.source.license for task in tasks.values()})
    joined = " AND ".join(f"({each})" if " " in each and len(licenses) > 1 else each for each in licenses)
    return {
        "format": PACK_FORMAT,
        "id": as_id(Path(os.path.abspath(root)).name),
        "version": "1.0.0",
        "producer": producers.pop() if len(producers) == 1 else UNKNOWN_PRODUCER,
        "source": {"license": (UNKNOWN_LICENSE not in licenses and spdx(joined)) or UNKNOWN_LICENSE},
    }


def _task_manifests(root: Path, names: list[str], limits: Limits) -> dict[str, Manifest]:
    paths = {name: path for name in names if (path := root / TASKS / name / MANIFEST).is_file()}
    read = {name: manifest_if_any({MANIFEST: path.read_bytes()}, limits) for name, path in paths.items()}
    return {name: manifest for name, manifest in read.items() if manifest}


def _pack_manifest(request: _InitRequest) -> dict[str, Any]:
    if not os.path.lexists(path := request.target / MANIFEST):
        return {}
    document = path.read_bytes()
    if (declared := parse_manifest(document, request.limits).format) != PACK_FORMAT:
        raise UsageError(f"{path} has the format {declared}. Move it away to have one written for a pack.")
    return dict(manifest_fields(document, request.limits))


def _pack_advice(fields: dict[str, Any], request: _InitRequest) -> Iterator[Finding]:
    yield from (LAYOUT_INFERRED.at(MANIFEST, remark) for remark in _ignored_options(fields, request))
    for key, value in _producer_and_license(fields).items():
        if value in (UNKNOWN_PRODUCER, UNKNOWN_LICENSE):
            yield LAYOUT_MISSING.at(
                MANIFEST, f'"{key}" is not known.', f"Run this again with --{key}.", severity="warning"
            )
