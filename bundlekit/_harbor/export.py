"""`export`: verify a delivery, and write it in a form that a trainer loads."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from bundlekit._bundle.opening import Pack
from bundlekit._bundle.packs import listed_tasks
from bundlekit._bundle.request import Request
from bundlekit._bundle.writer import NothingToKeep, check_destination
from bundlekit._findings.codes import CODES
from bundlekit._findings.delivery_codes import EXPORT_EMPTY, PACK_SPLIT_MOVED, PACK_VOLUME_MISSING
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._harbor.export_staging import (
    ExportFormat,
    ExportStager,
    VerifiedDelivery,
    require_split,
    signed_splits,
    splits_around,
)
from bundlekit._integrity.listing import MANIFEST, STATEMENT, TASKS
from bundlekit._policy.keyfiles import TrustFiles
from bundlekit._report.report import Assessment, Check, Report
from bundlekit._task.manifest import FILES_FORMAT, Manifest, parse_pack_manifest, sides_of, typed
from bundlekit._util.arguments import Paths, StrPath, as_path, chosen_tasks, existing, existing_parts, one_or_many
from bundlekit._util.files import staged_folder
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import job_count
from bundlekit._verify.verified import Terms, read_terms, verify_or_find_pack


@explaining_os_errors()
def export(
    path: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    to: Literal["harbor", "traces"],
    trust: TrustFiles = None,
    timestamp_root: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: Paths = None,
    task: str | Iterable[str] | None = None,
    split: str | None = None,
    image_name: str | None = None,
    min_reward: float | None = None,
    whole_conversations: bool = False,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Verify a task or a pack as `verify` does and, if it passes, write it in the form that a trainer loads.

    Args:
        path: A bundle, or several volumes of one pack.
        output: The folder to write, whole or not at all. It must be absent or empty.
        to: "harbor" for a folder of Harbor tasks, or "traces" for a Hugging Face dataset.
        trust: Files of the public keys to trust.
        timestamp_root: PEM files of the timestamp authorities to trust.
        policy: The buyer's policy file.
        with_parts: Withheld parts, as archives or folders.
        attestation: Attestations to check, as in `verify`.
        task: Export only this task of a pack, or these, even if another fails.
        split: Export only this split of a pack.
        image_name: For Harbor, a template for each task's `docker_image`, with `{task}` for its id, and `{image}`
            for the id of the saved image that it was replayed on.
        min_reward: For traces, keep only the trials that scored at least this.
        whole_conversations: For traces, keep only the last turn of each conversation, not a row for every turn.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report. If some volumes are absent, the others are exported and the verdict is `incomplete`. If a withheld
        part is absent or nothing is left to export, it is `incomplete` and nothing is written.

    Raises:
        UsageError: `output` is not empty, the split does not exist, or the arguments do not fit together.
        BundlekitError: A file cannot be read or written.
    """
    if not (sources := [existing(each) for each in one_or_many(path)]):
        raise UsageError("There is nothing to export. Give a bundle.")
    folder = Path(os.path.realpath(as_path(output)))
    for source in sources:
        check_destination(source, folder, os.fspath(output))
    request = Request(
        limits=limits or Limits(), jobs=job_count(jobs), progress=progress, parts=existing_parts(with_parts)
    )
    terms = read_terms(trust, timestamp_root, policy, attestation, request.limits)
    target = _target(to, min_reward, whole_conversations, image_name, terms)
    with suppress(NothingToKeep), staged_folder(folder) as root:
        stager = ExportStager(target, root / ".work", request.limits)
        report = _verify(sources, terms, request, stager, split, chosen_tasks(task))
        if not _may_export(report):
            raise NothingToKeep
        _finish(report, stager, split, sources[0], root, request, terms)
        if not _may_export(report):
            raise NothingToKeep
        shutil.rmtree(stager.work)
        report.written = [encodable(os.fspath(output))]
    return report.conclude()


def _target(to: str, min_reward: float | None, whole: bool, image_name: str | None, terms: Terms) -> ExportFormat:
    if to == "traces":
        if image_name is not None:
            raise UsageError("--image-name is for Harbor tasks. Use it with --to harbor.")
        from bundlekit._harbor.export_traces import TracesFormat

        if min_reward is not None and not 0 <= min_reward <= 1:
            raise UsageError(f"--min-reward is {min_reward}. Give a number from 0 to 1, such as 0.9.")
        return TracesFormat(min_reward, whole)
    if to != "harbor":
        raise UsageError(f"There is no export to {to!r}. Choose harbor or traces.")
    if min_reward is not None or whole:
        raise UsageError("--min-reward and --whole-conversations choose among traces. Use them with --to traces.")
    from bundlekit._harbor.export_harbor import HarborFormat
    from bundlekit._harbor.export_images import ImageNames, attested_images, pins_of

    return HarborFormat(ImageNames(image_name, pins_of(attested_images(terms.attestations.values()))))


def _verify(
    sources: list[Path], terms: Terms, request: Request, stager: ExportStager, split: str | None, only: frozenset[str]
) -> Assessment:
    volumes: list[Pack] = []
    for source in sources:
        with verify_or_find_pack("export", source, terms, request, scratch=stager.work) as result:
            if isinstance(result, Pack):
                if volumes and result.documents[STATEMENT] != volumes[0].documents[STATEMENT]:
                    raise UsageError(f"{source} and {sources[0]} are not volumes of one pack. Export each alone.")
                volumes.append(result.like(volumes[0] if volumes else result))
            else:
                if result.contents:
                    _require_one_task(result.contents.manifest, len(sources), only)
                stager(None, result)
                return result.assessment
    return _verify_pack(volumes, terms, request, stager, split, only)


def _require_one_task(manifest: Manifest, paths: int, only: frozenset[str]) -> None:
    if manifest.format == FILES_FORMAT:
        raise UsageError(f"{manifest.id} has the format {FILES_FORMAT}, so it holds no task. Use `bundlekit unpack`.")
    if paths > 1:
        raise UsageError(f"Only the volumes of one pack go together, and {manifest.id} is a task. Export each alone.")
    if others := only - {manifest.id}:
        raise UsageError(f"{manifest.id} is not a pack, so it has no task {min(others)!r}. Leave out --task.")


def _verify_pack(
    volumes: list[Pack], terms: Terms, request: Request, stager: ExportStager, split: str | None, only: frozenset[str]
) -> Assessment:
    from bundlekit._verify.packs import PackCheck, open_pack, verify_pack

    first = volumes[0]
    if split is not None and first.signed and (splits := signed_splits(first, request.limits)) is not None:
        stager.leave_out(listed_tasks(first.signed.listing).keys() - require_split(split, splits))
    with open_pack(volumes, request, stager.work) as pack:
        return verify_pack(pack, PackCheck("export", terms, request, None, False, stager), only)


def _may_export(report: Assessment) -> bool:
    """Whether it passed, or lacks only a volume, in which case every task that is present has passed."""
    gaps = {finding.code for finding in report.findings if CODES[finding.code].incomplete}
    return bool(report) or (report.verdict == "incomplete" and gaps == {PACK_VOLUME_MISSING.code})


def _finish(
    report: Assessment,
    stager: ExportStager,
    split: str | None,
    source: Path,
    root: Path,
    request: Request,
    terms: Terms,
) -> None:
    manifest = typed(stager.own, Manifest, MANIFEST)
    try:
        splits = parse_pack_manifest(stager.own).splits if report.pack else splits_around(source, request.limits)
    except Refusal as refusal:
        raise UsageError(f"The pack's splits cannot be read. {refusal.finding.message}") from None
    names = [task.name for task in report.tasks or ()] or [manifest.id]
    if split is not None and report.pack:
        names = sorted(require_split(split, splits).intersection(names))
    receipts, findings = stager.receipts(names, in_pack=bool(report.pack))
    noted = {each.name: each.noted_split for each in receipts if each.noted_split is not None}
    # A pack's signed word counts for more than a task's note. A manifest that merely lies above the task does not.
    sides = noted | sides_of(splits) if report.pack else sides_of(splits) | noted
    for name in (name for name, side in noted.items() if sides[name] != side):
        message = f"It was taken out of the split {noted[name][:100]!r}, and this pack has it in {sides[name]!r}."
        findings.append(PACK_SPLIT_MOVED.at(f"{TASKS}/{name}", message))
    if split is not None:
        if not report.pack:
            require_split(split, {side: [name] for name, side in sides.items() if name == manifest.id})
        sides = dict.fromkeys(names, split)
    delivery = VerifiedDelivery(report.conclude(), manifest, split, sides, receipts)
    result = stager.target.finish(delivery, stager.work, root, request.jobs, request.progress)
    findings += [EXPORT_EMPTY.at("", result.summary)] if result.is_empty else result.findings
    check = Check("export", "skipped" if result.is_empty else "pass", encodable(result.summary))
    if terms.policy:
        check, findings = terms.policy.rechecked(check, findings), terms.policy.regraded(findings)
    report.add(findings, check)
