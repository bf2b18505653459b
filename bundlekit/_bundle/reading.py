"""Reading a bundle or a pack, signed or not, and keeping only what some work makes of each task."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from bundlekit._bundle.load import Loaded, loaded_from
from bundlekit._bundle.pack_source import PackSource, TaskSource
from bundlekit._bundle.receive import receive
from bundlekit._bundle.received import IsPack, Request, Source
from bundlekit._bundle.seal import with_tasks
from bundlekit._bundle.since_signing import as_edit, changes_since_signing, with_changes
from bundlekit._bundle.tasks import NO_TASKS, in_task, listed_tasks
from bundlekit._bundle.withholding import declared_parts, parts_for_task
from bundlekit._findings.delivery_codes import (
    PACK_TASK_MISSING,
    PACK_VOLUME_MISSING,
    TREE_FILE_MODIFIED,
    TREE_FILE_UNEXPECTED,
)
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, Severity, encodable
from bundlekit._integrity.listing import CONTENT_KINDS, Listing, bundle_id, encode_listing, parse_listing
from bundlekit._integrity.names import LISTING, STATEMENT, TASKS
from bundlekit._integrity.statement import parse_statement
from bundlekit._integrity.store import Store
from bundlekit._report.report import BundleInfo
from bundlekit._task.manifest import PACK_FORMAT
from bundlekit._util.limits import Limits
from bundlekit._util.units import counted

R = TypeVar("R")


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


def read_bundle(source: Source, request: Request, work: Callable[[Loaded], R]) -> Read[R]:
    """Raises IsPack."""
    with _loaded(source, request) as (loaded, documents):
        return _read(source.name, loaded, documents, request, work)


def read_all(paths: Iterable[Path], request: Request, work: Callable[[Loaded], R]) -> Iterator[PackRead[R]]:
    """Each bundle, as a pack with no tasks, and then each pack."""
    found = []
    for path in paths:
        try:
            yield PackRead(read_bundle(path, request, work), [], {}, [])
        except IsPack as volume:
            found.append(volume.with_traceback(None))
    yield from (read_pack(volumes, request, work) for volumes in grouped(found))


def read_one(paths: Sequence[Path], request: Request, work: Callable[[Loaded], R]) -> PackRead[R]:
    reads = list(read_all(paths, request, work))
    if len(reads) != 1:
        raise UsageError("Give one bundle, one pack, or the volumes of one pack.")
    return reads[0]


def grouped(found: Iterable[IsPack]) -> list[list[IsPack]]:
    """The volumes of each pack."""
    packs: dict[object, list[IsPack]] = {}
    for each in found:
        is_volume = each.prefix is not None and STATEMENT in each.documents
        volumes = packs.setdefault(each.documents[STATEMENT] if is_volume else each.path, [])
        volumes.append(each.like(volumes[0] if volumes else each))
    return list(packs.values())


def read_pack(
    volumes: Sequence[IsPack],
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
        yield from (PACK_TASK_MISSING.at(TASKS, f"{path.name} holds none of the pack's tasks.") for path in pack.hollow)
    if count := len(elsewhere.intersection(absent)):
        yield PACK_VOLUME_MISSING.at(TASKS, f"The volumes that were not given hold {counted(count, 'task')}.")
    # A folder is read as its vendor does, who may have taken a task out and not yet signed again.
    severity: Severity = "warning" if pack.volumes[0].prefix is None else "error"
    for name in absent:
        if name not in elsewhere:
            yield PACK_TASK_MISSING.at(
                f"{TASKS}/{name}", "The pack lists this task, but it is not there.", severity=severity
            )
