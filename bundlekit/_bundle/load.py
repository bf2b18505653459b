"""Read a bundle or pack with no trusted key, and tell how it differs from the listing that it carries."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from bundlekit._bundle.opening import Pack, one_bundle, open_source, receive
from bundlekit._bundle.packs import NO_TASKS, PackSource, TaskSource, in_task, listed_tasks
from bundlekit._bundle.request import Request
from bundlekit._bundle.seal import is_signed, with_tasks
from bundlekit._bundle.spool import Source
from bundlekit._bundle.withholding import Split, declared_parts, parts_for_task, salts_for, signable, split, stray_parts
from bundlekit._findings.delivery_codes import (
    PACK_TASK_MISSING,
    PACK_VOLUME_MISSING,
    TREE_FILE_MODIFIED,
    TREE_FILE_UNEXPECTED,
    TREE_LITTER,
    TREE_WITHHELD,
)
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, Severity, encodable, has_error
from bundlekit._integrity.envelope import parse_statement
from bundlekit._integrity.listing import (
    CONTENT_KINDS,
    ENVELOPE,
    LISTING,
    MANIFEST,
    STATEMENT,
    TASKS,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    bundle_id,
    encode_listing,
    parse_listing,
)
from bundlekit._integrity.parts import expanded, part_holding, part_listing_path, salts_in
from bundlekit._integrity.received import Received
from bundlekit._integrity.snapshot import Snapshot, Store
from bundlekit._integrity.verify import Comparison, Trust, open_envelope
from bundlekit._report.report import BundleInfo
from bundlekit._task.manifest import PACK_FORMAT, Manifest, manifest_fields, parse_manifest
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted

EDITED = "It was read as it is now, which is not the signed bundle. If the change is meant, sign it again."
R = TypeVar("R")


@dataclass(frozen=True)
class Loaded:
    info: BundleInfo
    snapshot: Snapshot
    whole: bool
    """Whether it was read to its end. If not, the snapshot is empty and `findings` say why."""
    findings: list[Finding]
    """Damage, limits, and names or links that a bundle may not hold."""
    manifest: Manifest | None
    manifest_fault: Finding | None
    """Why there is no manifest."""
    fields: dict[str, Any]
    """The manifest as it was written, or nothing."""
    public: Listing
    """The listing that is signed, in which one line stands for each withheld part."""
    received: Received | None = None
    """All that was found, litter and envelope included, unless it was verified."""

    def in_pack_withholding(self, folders: Sequence[str]) -> "Loaded":
        """A task that is yet to be signed with these parts of its pack. Until then it has no id."""
        new = [each for each in folders if self.snapshot.under(each) and not part_holding(each, self.info.withheld)]
        info = BundleInfo(self.info.name, self.info.format, None, tuple(sorted({*self.info.withheld, *new})))
        return replace(self, info=info) if new else self

    def without_withheld(self) -> "Loaded":
        """As the public archive would load."""
        folders = [folder for folder in self.info.withheld if folder not in self.snapshot.absent]
        if not folders:
            return self
        findings = [each for each in self.findings if each.severity == "error" or not part_holding(each.path, folders)]
        return replace(self, snapshot=self.snapshot.without(folders), findings=findings + _unread(folders))


@contextmanager
def load(
    path: Source,
    limits: Limits,
    progress: Progress | None = None,
    *,
    parts: Sequence[Source] = (),
    in_pack: bool = False,
) -> Iterator[Loaded]:
    """The contents that signing `path` would cover. The snapshot lasts as long as the block."""
    with load_or_find_pack(path, limits, progress, parts=parts, in_pack=in_pack) as found:
        yield one_bundle(found)


@contextmanager
def load_or_find_pack(
    path: Source,
    limits: Limits,
    progress: Progress | None = None,
    *,
    parts: Sequence[Source] = (),
    in_pack: bool = False,
) -> Iterator[Loaded | Pack]:
    with closing(Store()) as store:
        request = Request(limits=limits, progress=progress, store=store, excluding=True, parts=parts, in_pack=in_pack)
        found = open_source(path, request)
        yield found if isinstance(found, Pack) else loaded_from(found, store, limits)[0]


def loaded_from(
    received: Received, store: Store, limits: Limits, salts: Mapping[str, bytes] | None = None
) -> tuple[Loaded, Split]:
    """Without `salts`, a folder whose withheld parts were never signed has no id, which depends on their salt."""
    listing = signable(received)
    manifest, fault, fields = None, None, {}
    try:
        manifest = parse_manifest(received.documents.get(MANIFEST), limits)
        fields = manifest_fields(received.documents[MANIFEST], limits)
    except Refusal as refusal:
        fault = refusal.finding
    sound = received.whole and not has_error(received.findings)
    declared_parts = manifest.withheld_folders() if manifest and manifest.format != PACK_FORMAT else []
    folders = declared_parts if sound else []
    parts = split(listing, salts or salts_for(folders, received.documents), received.documents, limits)
    known = sound and not parts.findings and (salts or parts.documents.keys() <= received.documents.keys())
    identity = bundle_id(encode_listing(parts.public)) if known else None
    name, declared = (manifest.id, manifest.format) if manifest else (encodable(received.name), None)
    for folder in parts.absent:
        listing.pop(folder, None)
    snapshot = Snapshot(listing, store, parts.absent, [*salts_in(received.documents), *(salts or {}).values()])
    findings = received.findings + parts.findings + _unread(parts.absent)
    info = BundleInfo(name, declared, identity, tuple(declared_parts if manifest else stray_parts(received, limits)))
    return Loaded(info, snapshot, received.whole, findings, manifest, fault, fields, parts.public, received), parts


def _unread(folders: Sequence[str]) -> list[Finding]:
    return [TREE_WITHHELD.at(folder, "This part is withheld, so it was not read.") for folder in folders]


def changes_since_signing(received: Received | None, limits: Limits, parts: Sequence[Source] = ()) -> list[Finding]:
    """The findings of `verify`. For what came in a folder they are warnings, since vendors scan while they edit."""
    if not (received and received.whole):
        return []
    if received.documents.keys().isdisjoint(ENVELOPE):
        marks = {} if MANIFEST in received.documents else _marks_of_a_part(received)
        findings = _compared(marks, received, limits) if marks else []
        return list(map(as_edit, findings)) if received.root else findings
    if not is_signed(received.documents):
        return []
    envelope = open_envelope(received.documents, Trust((), datetime.min), limits)
    findings, archived = [each for each in envelope.findings if each.severity == "error"], []
    if envelope.signed:
        findings = _compared(envelope.signed.listing, received, limits)
        if not all(isinstance(part, Path) and part.is_dir() for part in parts):
            archived = [WITHHELD_FOLDER, *(path for path, each in envelope.signed.listing.items() if each.kind == "w")]
    return [as_edit(each) if received.root and not part_holding(each.path, archived) else each for each in findings]


def as_edit(finding: Finding) -> Finding:
    return (
        msgspec.structs.replace(finding, severity="warning", hint=EDITED, edited=True)
        if finding.severity == "error"
        else finding
    )


def with_changes(findings: list[Finding], changes: list[Finding]) -> list[Finding]:
    """Reading a withheld part has found some of them already."""
    said = {(each.code, each.path) for each in changes}
    return [*(each for each in findings if (each.code, each.path) not in said), *changes]


def _marks_of_a_part(received: Received) -> Listing:
    """A withheld part that is given without its bundle still has its own listing."""
    listed = map(encodable, sorted(received.folders)) if received.documents else ()
    documents = ((folder, received.documents.get(part_listing_path(folder))) for folder in listed)
    return {folder: Entry("w", 0, hashlib.sha256(text).hexdigest(), folder) for folder, text in documents if text}


def _compared(listing: Listing, received: Received, limits: Limits) -> list[Finding]:
    received = replace(received, entries=dict(received.entries))
    expected, wrong_parts = expanded(listing, received, limits)
    findings = wrong_parts + Comparison(expected, received).findings
    return [each for each in findings if each.code not in (TREE_WITHHELD.code, TREE_LITTER.code)]


class Read(msgspec.Struct, Generic[R]):
    """One bundle, task, or pack's own files. `made` is None unless it was read to its end."""

    name: str
    info: BundleInfo
    findings: list[Finding]
    signed_id: str | None
    changed: bool
    """Whether its files differ from those of the listing that it carries."""
    made: R | None
    changes: list[Finding] = []
    """All that differs from what was signed, for it or for its pack."""


@dataclass
class PackRead(Generic[R]):
    """`listed` has the id of each task in the listing that the pack carries, and `absent` those that did not come."""

    own: Read[R]
    tasks: list[Read[R]]
    listed: dict[str, str]
    absent: list[str]

    def findings(self) -> Iterator[Finding]:
        yield from with_changes(self.own.findings, self.own.changes)
        for task in self.tasks:
            yield from (in_task(task.name, finding) for finding in with_changes(task.findings, task.changes))


def read_bundle(source: Source, request: Request, work: Callable[[Loaded], R]) -> Read[R] | Pack:
    with closing(Store()) as store:
        found = open_source(source, replace(request, store=store, excluding=True, jobs=1))
        if isinstance(found, Pack):
            return found
        return _read(source.name, loaded_from(found, store, request.limits)[0], found.documents, request, work)


def read_all(paths: Iterable[Path], request: Request, work: Callable[[Loaded], R]) -> Iterator[PackRead[R]]:
    """Each bundle, as a pack with no tasks, and then each pack."""
    found = []
    for path in paths:
        read = read_bundle(path, request, work)
        if isinstance(read, Pack):
            found.append(read)
        else:
            yield PackRead(read, [], {}, [])
    yield from (read_pack(volumes, request, work) for volumes in grouped(found))


def read_one(paths: Sequence[Path], request: Request, work: Callable[[Loaded], R]) -> PackRead[R]:
    reads = list(read_all(paths, request, work))
    if len(reads) != 1:
        raise UsageError("Give one bundle, one pack, or the volumes of one pack.")
    return reads[0]


def grouped(found: Iterable[Pack]) -> list[list[Pack]]:
    """The volumes of each pack."""
    packs: dict[object, list[Pack]] = {}
    for each in found:
        is_volume = each.prefix is not None and STATEMENT in each.documents
        volumes = packs.setdefault(each.documents[STATEMENT] if is_volume else each.path, [])
        volumes.append(each.like(volumes[0] if volumes else each))
    return list(packs.values())


def read_pack(
    volumes: Sequence[Pack],
    request: Request,
    work: Callable[[Loaded], R],
    keep: Callable[[Read[R]], Read[R]] = lambda read: read,
) -> PackRead[R]:
    """`work` runs on every core, and last on the pack's own files. The id is that of the bytes that were read."""
    limits, first = request.limits, volumes[0]
    parts = [part for part in request.parts if isinstance(part, Path)]
    listed, withheld = listed_tasks(_signed_listing(first.documents, limits)), declared_parts(first.documents, limits)
    with PackSource(volumes, limits, parts=parts, jobs=request.jobs, progress=request.progress, excluding=True) as pack:
        tasks = _distinct(pack.map(partial(_read_task, limits, withheld, work), None, keep))
        absent = [name for name in listed if name not in tasks]
        elsewhere = _in_other_volumes(first.documents, tasks, limits)
        findings = [*pack.findings, *_absences(absent, elsewhere, pack)]
        ids = {name: listed[name] for name in absent if name in elsewhere}
        ids |= {name: task.info.id or "" for name, task in tasks.items()}
        if not tasks and not findings:
            findings.append(NO_TASKS)
        own = _read_own(pack, ids, work)
    own.findings += findings
    for task in tasks.values() if listed else ():
        task.changes += (each if first.prefix is not None else as_edit(each) for each in _unlisted(task, listed))
    return PackRead(own, list(tasks.values()), listed, absent)


def _unlisted(task: Read[R], listed: Mapping[str, str]) -> Iterator[Finding]:
    if task.name not in listed:
        yield TREE_FILE_UNEXPECTED.at("", "The pack does not list this task.")
    elif listed[task.name] not in (task.signed_id, task.info.id):
        yield TREE_FILE_MODIFIED.at("", f"It is not the task that the pack lists, {listed[task.name]}.")


def _read_own(pack: PackSource, ids: Mapping[str, str], work: Callable[[Loaded], R]) -> Read[R]:
    first, reads, request = pack.volumes[0], [], Request(limits=pack.limits, pack=True)
    for source in {id(each): each for each in pack.own}.values():
        with _loaded(source, request) as (loaded, documents):
            public = with_tasks(loaded.public, {name: identity for name, identity in ids.items() if identity})
            is_known = loaded.info.id and all(ids.values()) and not pack.findings
            info = BundleInfo(loaded.info.name, PACK_FORMAT, bundle_id(encode_listing(public)) if is_known else None)
            reads.append(_read("", replace(loaded, info=info, public=public), documents, request, work))
    if not reads:
        signed_id = bundle_id(first.documents[LISTING]) if LISTING in first.documents else None
        return Read("", BundleInfo(encodable(first.path.name), PACK_FORMAT), [], signed_id, False, None)
    own = reads[0]
    own.findings = list(dict.fromkeys(finding for read in reads for finding in read.findings))
    own.changes = list(dict.fromkeys(finding for read in reads for finding in read.changes))
    if len({read.info.id for read in reads}) > 1:
        own.findings.append(TREE_FILE_MODIFIED.at("", "The pack's own files differ from one volume to another."))
    return own


@contextmanager
def _loaded(source: Source, request: Request) -> Iterator[tuple[Loaded, Mapping[str, bytes]]]:
    with closing(Store()) as store:
        received = receive(source, replace(request, store=store, excluding=True, jobs=1))
        yield loaded_from(received, store, request.limits)[0], received.documents


def _read_task(limits: Limits, withheld: list[str], work: Callable[[Loaded], R], task: TaskSource) -> Read[R]:
    request = Request(limits=limits, parts=task.parts, in_pack=True)
    with _loaded(task.source, request) as (loaded, documents):
        loaded = loaded.in_pack_withholding(parts_for_task(withheld, task.name))
        return _read(encodable(task.name), loaded, documents, request, work)


def _read(
    name: str, loaded: Loaded, documents: Mapping[str, bytes], request: Request, work: Callable[[Loaded], R]
) -> Read[R]:
    signed_id = bundle_id(documents[LISTING]) if LISTING in documents else None
    may_differ = loaded.whole and signed_id not in (None, loaded.info.id)
    changed = may_differ and _contents(_signed_listing(documents, request.limits)) != _contents(loaded.public)
    changes = changes_since_signing(loaded.received, request.limits, request.parts)
    return Read(name, loaded.info, loaded.findings, signed_id, changed, work(loaded) if loaded.whole else None, changes)


def _contents(listing: Listing) -> dict[str, str]:
    """A lost exec bit or empty folder changes no text."""
    return {path: entry.sha256 for path, entry in listing.items() if entry.kind in (*CONTENT_KINDS, "w")}


def _signed_listing(documents: Mapping[str, bytes], limits: Limits) -> Listing:
    with suppress(Refusal):
        return parse_listing(documents.get(LISTING, b""), limits)
    return {}


def _distinct(tasks: list[Read[R]]) -> dict[str, Read[R]]:
    by_name: dict[str, Read[R]] = {}
    for task in tasks:
        if (other := by_name.setdefault(task.name, task)).info.id != task.info.id:
            other.findings.append(TREE_FILE_MODIFIED.at("", "Two archives hold different tasks under this name."))
    return dict(sorted(by_name.items()))


def _in_other_volumes(documents: Mapping[str, bytes], present: Mapping[str, object], limits: Limits) -> set[str]:
    """An archive that has lost every task is no volume at all."""
    with suppress(Refusal):
        volumes = parse_statement(documents.get(STATEMENT, b""), limits).predicate.volumes or []
        return {name for names in volumes if present and present.keys().isdisjoint(names) for name in names}
    return set()


def _absences(absent: list[str], elsewhere: set[str], pack: PackSource) -> Iterator[Finding]:
    if pack.findings:
        return
    if elsewhere:
        yield from (
            PACK_TASK_MISSING.at(TASKS, f"{path.name} holds none of the pack's tasks.") for path in pack.empty_volumes
        )
    if count := len(elsewhere.intersection(absent)):
        yield PACK_VOLUME_MISSING.at(TASKS, f"The volumes that were not given hold {counted(count, 'task')}.")
    # A folder is read as its vendor does, who may have taken a task out and not yet signed again.
    severity: Severity = "warning" if pack.volumes[0].prefix is None else "error"
    for name in absent:
        if name not in elsewhere:
            yield PACK_TASK_MISSING.at(
                f"{TASKS}/{name}", "The pack lists this task, but it is not there.", severity=severity
            )
