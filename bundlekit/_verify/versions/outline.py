"""What `diff` keeps of one bundle once its bytes have been read."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from bundlekit._audit.evidence.binding import check_binding
from bundlekit._bundle.load import Loaded, loaded_from
from bundlekit._bundle.receive import receive
from bundlekit._bundle.received import Received, Request, Source
from bundlekit._findings.codes.evidence import EVIDENCE_STALE
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import bundle_id
from bundlekit._integrity.names import LISTING
from bundlekit._integrity.parts import PART_LISTING, part_listing_path
from bundlekit._integrity.store import Store
from bundlekit._report.report import BundleInfo
from bundlekit._task.evidence.grading import grade, trial_folders
from bundlekit._task.evidence.run_record import RUN_RECORD
from bundlekit._task.manifest import TASK_FORMAT
from bundlekit._task.task import GOLD, TRAJECTORIES, Task
from bundlekit._task.task_manifest import parse_task_manifest

Files = dict[str, tuple[str, str]]
"""The kind and digest of each entry, by its path."""


@dataclass
class Outline:
    info: BundleInfo
    signed_id: str | None
    """The id of the listing that it carries, whether or not the files still match that."""
    fields: dict[str, Any]
    files: Files
    faults: list[Finding]
    """Why it cannot be compared."""
    parts: dict[str, str | None]
    """The salted digest of each withheld folder, if that was ever signed."""
    absent: list[str]
    fitting: dict[str, bool] = field(default_factory=dict)
    """For each part that was offered, by its digests, whether it belongs here."""
    gates: dict[str, str] = field(default_factory=dict)
    trials: list[str] = field(default_factory=list)
    rewards: dict[str, float | None] = field(default_factory=dict)
    fresh: dict[str, bool] = field(default_factory=dict)
    """For each folder whose run.json settles it, whether the run was made against these bytes."""

    def is_known_as(self, identity: object) -> bool:
        return identity is not None and identity in (self.info.id, self.signed_id)


def outline_of(source: Source, request: Request, offered: Sequence[Source] = ()) -> Outline:
    """Of the `offered` parts, which may be another version's, only its own are read. Raises IsPack."""
    with _reading(source, request) as (received, loaded):
        outline = _outline(received, loaded, request)
    own = []
    for part in offered:
        digests = _listing_digests(receive(part, replace(request, progress=None)))
        fits = outline.fitting[" ".join(digests)] = bool(digests) and set(digests) <= set(outline.parts.values())
        own += [part] * fits
    if not (own and outline.absent):
        return outline
    with _reading(source, replace(request, parts=own)) as (received, loaded):
        return replace(_outline(received, loaded, request), fitting=outline.fitting)


@contextmanager
def _reading(source: Source, request: Request) -> Iterator[tuple[Received, Loaded]]:
    with closing(Store()) as store:
        received = receive(source, replace(request, store=store, excluding=True))
        yield received, loaded_from(received, store, request.limits)[0]


def _listing_digests(part: Received) -> list[str]:
    listings = (data for path, data in part.documents.items() if PART_LISTING.fullmatch(path))
    return sorted(hashlib.sha256(data).hexdigest() for data in listings)


def _outline(received: Received, loaded: Loaded, request: Request) -> Outline:
    documents, absent = received.documents, list(loaded.snapshot.absent)
    faults = [finding for finding in received.findings if finding.severity == "error"]
    # Any folder can be compared, but not one whose manifest would be misread.
    if loaded.manifest_fault and loaded.manifest_fault.code != "layout.missing" and received.whole:
        faults.append(loaded.manifest_fault)
    parts = {
        path: entry.sha256 if path in absent or part_listing_path(path) in documents else None
        for path, entry in loaded.public.items()
        if entry.kind == "w"
    }
    files = {path: (entry.kind, entry.sha256) for path, entry in loaded.snapshot.entries.items()}
    signed_id = bundle_id(documents[LISTING]) if LISTING in documents else None
    outline = Outline(loaded.info, signed_id, loaded.fields, files, faults, parts, absent)
    if loaded.info.format == TASK_FORMAT and not faults:
        try:
            _add_runs(outline, Task(loaded.snapshot, parse_task_manifest(loaded.fields), request.limits))
        except Refusal as refusal:
            faults.append(refusal.finding)
    return outline


def _add_runs(outline: Outline, task: Task) -> None:
    outline.gates, outline.trials = task.gate_folders(), trial_folders(task)
    runs = {folder: [folder] for folder in (*outline.gates, GOLD) if task.snapshot.under(folder)}
    runs |= {f"{TRAJECTORIES}/{run}": trials for run in task.manifest.runs if (trials := task.trial_folders(run))}
    for path, folders in runs.items():
        rewards = [reward for folder in folders if (reward := grade(task, folder).reward) is not None]
        with suppress(OverflowError):
            outline.rewards[path] = round(fmean(rewards), 4) if rewards else None
    records = {f"{folder}/{RUN_RECORD}": folder for folder in (*outline.gates, *outline.trials)}
    if task.snapshot.absent or not any(map(task.snapshot.is_file, records)):
        return
    findings = check_binding(task).findings
    doubted = {finding.path for finding in findings}
    outline.fresh = {folder: True for path, folder in records.items() if path in outline.files and path not in doubted}
    stale = (each.path for each in findings if each.code == EVIDENCE_STALE.code and each.path in records)
    outline.fresh |= {records[path]: False for path in stale}
