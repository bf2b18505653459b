"""Take withheld parts out of a listing when signing, and rewrite the documents that would reveal them."""

import hashlib
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import dirname

from bundlekit._bundle.folders import manifest_if_any
from bundlekit._bundle.request import Request
from bundlekit._findings.content_codes import LAYOUT_INVALID, LAYOUT_MISSING
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, encodable, has_error
from bundlekit._integrity.envelope import parse_strictly
from bundlekit._integrity.listing import (
    MANIFEST,
    TASKS,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    in_listing_order,
    is_envelope,
    path_fault,
)
from bundlekit._integrity.members import digest
from bundlekit._integrity.parts import (
    SALT_SIZE,
    encode_part,
    part_holding,
    part_listing_path,
    salt_of,
    salts_in,
    signed_parts,
)
from bundlekit._integrity.received import Received
from bundlekit._integrity.snapshot import Snapshot, Store
from bundlekit._task.manifest import PACK_FORMAT, TASK_FORMAT, manifest_fields, plain_folder
from bundlekit._util.arguments import as_path
from bundlekit._util.files import encode_fields
from bundlekit._util.limits import Limits


@dataclass
class Split:
    """A tree as it is signed. `absent` parts were signed before and are not at hand; the others have a `document`."""

    public: Listing
    documents: dict[str, bytes] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def salts_for(folders: list[str], documents: Mapping[str, bytes]) -> dict[str, bytes]:
    """A part keeps its salt, so that signing an unchanged bundle again gives the same id."""
    return {each: salt_of(documents.get(part_listing_path(each), b"")) or os.urandom(SALT_SIZE) for each in folders}


def split(listing: Listing, salts: Mapping[str, bytes], documents: Mapping[str, bytes], limits: Limits) -> Split:
    if not salts:
        return Split(listing)
    groups: dict[str | None, Listing] = {folder: {} for folder in (None, *salts)}
    for path, entry in listing.items():
        groups[part_holding(path, salts)][path] = entry
    result, marks = Split({}), []
    for folder, salt in salts.items():
        entries = groups[folder]
        if fault := _unfit(folder, entries, salts):
            result.findings.append(fault)
        elif entries and folder not in entries:
            document = result.documents[part_listing_path(folder)] = encode_part(salt, entries)
            marks.append(Entry("w", 0, hashlib.sha256(document).hexdigest(), folder))
        elif part_listing_path(folder) not in documents and (earlier := signed_before(folder, documents, limits)):
            result.absent.append(folder)
            marks.append(earlier)
        else:
            hint = "Check its spelling, or take it out of `withheld` in the manifest."
            result.findings.append(LAYOUT_MISSING.at(folder, "It is to be withheld, but there is nothing in it.", hint))
    result.public = in_listing_order([*groups[None].values(), *marks])
    return result


def declared_parts(documents: Mapping[str, bytes], limits: Limits) -> list[str]:
    """What the manifest withholds, whatever else is wrong with it."""
    with suppress(Refusal):
        return parts_named_in(manifest_fields(documents.get(MANIFEST, b""), limits))
    return []


def parts_named_in(fields: object) -> list[str]:
    named = fields.get("withheld") if isinstance(fields, Mapping) and "format" in fields else None
    return [plain_folder(each) for each in (named if isinstance(named, list) else [named]) if isinstance(each, str)]


def parts_for_task(of_pack: Iterable[str], name: str) -> list[str]:
    """A pack's `withheld` is relative to every task, unless it starts with one task's own path."""
    own = (each.removeprefix(f"{TASKS}/*/").removeprefix(f"{TASKS}/{name}/") for each in of_pack)
    return [folder for folder in own if not folder.startswith(f"{TASKS}/")]


def stray_parts(received: Received, limits: Limits) -> list[str]:
    """The parts in what is no sound bundle: its manifest is faulty, or it is a folder that holds bundles."""
    declared = declared_parts(received.documents, limits)
    tasks = (name for above, _, name in (each.rpartition("/") for each in received.folders) if above == TASKS)
    in_tasks = (f"{TASKS}/{name}/{part}" for name in tasks for part in parts_for_task(declared, name))
    found = received.folders.intersection([*declared, *in_tasks])
    holders = (folder for folder in received.folders if folder.rpartition("/")[2] == WITHHELD_FOLDER)
    roots = {holder.removesuffix(WITHHELD_FOLDER) for holder in holders}
    for folder in received.folders if roots else ():
        above = roots.intersection(["", *(folder[: end + 1] for end, mark in enumerate(folder) if mark == "/")])
        if any(root + part_listing_path(encodable(folder[len(root) :])) in received.entries for root in above):
            found.add(folder)
    return sorted(found)


def _unfit(folder: str, entries: Listing, folders: Mapping[str, bytes]) -> Finding | None:
    if path_fault(folder) or is_envelope(folder):
        reason = "is no plain path inside the bundle, such as env/tests"
    elif folder in entries and entries[folder].kind != "d":
        reason = "is not a folder, and only folders can be withheld"
    elif part_holding(folder, set(folders) - {folder}):
        reason = "lies inside another withheld folder"
    else:
        return None
    return LAYOUT_INVALID.at(MANIFEST, f"`withheld` names {folder!r}, which {reason}.")


def signed_before(folder: str, documents: Mapping[str, bytes], limits: Limits) -> Entry | None:
    return signed_parts(documents, limits).get(folder)


def signable(received: Received) -> Listing:
    return {
        path: entry
        for path, entry in received.entries.items()
        if not (entry.litter or (path.startswith("PROVENANCE.") and is_envelope(path)))
    }


def withhold(
    root: Path, received: Received, store: Store, more: Sequence[str], request: Request
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Add `more` to what the manifest withholds. Returns the salt of each part, and the files that were rewritten."""
    manifest = manifest_if_any(received.documents, request.limits) if received.whole else None
    if manifest is None or has_error(received.findings):
        return {}, {}
    more = [_as_listed(folder, root, received) for folder in more]
    if request.in_pack:
        more = [folder for folder in more if folder in received.folders]
    wanted = {*manifest.withheld_folders(), *more}
    folders = sorted(folder for folder in wanted if not part_holding(folder, wanted - {folder}))
    for folder in wanted.difference(folders, received.folders):
        if signed_before(folder, received.documents, request.limits):
            raise UsageError(f"{root / folder} is withheld and not at hand, so the folder above it cannot be. Add it.")
    rewritten = {}
    if folders != manifest.withheld_folders():
        fields = manifest_fields(received.documents[MANIFEST], request.limits)
        rewritten[MANIFEST] = received.documents[MANIFEST] = encode_fields(fields | {"withheld": folders})
    salts = {} if manifest.format == PACK_FORMAT else salts_for(folders, received.documents)
    earlier = salts_in(received.documents)
    if manifest.format == TASK_FORMAT and (salts or earlier):
        snapshot = Snapshot(signable(received), store, salts=earlier)
        at_hand = {folder: salt for folder, salt in salts.items() if snapshot.under(folder)}
        rewritten |= dict([*_run_records(snapshot, at_hand, request.limits), *_documents(snapshot, folders)])
    for path, content in rewritten.items():
        received.entries[path] = digest(received.entries[path].kind, path, content, True, store)
    return salts, rewritten


def _as_listed(typed: str, root: Path, received: Received) -> str:
    """The folder that was meant: one may be typed from the current folder, or in another case."""
    if typed in received.folders:
        return typed
    if (own := plain_folder(os.path.relpath(os.path.realpath(as_path(typed)), root.resolve()))) in received.folders:
        return own
    alike = [folder for folder in received.folders if _folded(folder) == _folded(typed)]
    return alike[0] if len(alike) == 1 else typed


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _run_records(snapshot: Snapshot, salts: Mapping[str, bytes], limits: Limits) -> Iterator[tuple[str, bytes]]:
    """One that cannot be read is left for the checks to report."""
    from bundlekit._task.run_record import RUN_FORMAT, RUN_RECORD, Unsalter, salted_record
    from bundlekit._task.task import EVIDENCE, TRAJECTORIES

    unsalter = Unsalter(snapshot)
    for entry in (*snapshot.files(EVIDENCE), *snapshot.files(TRAJECTORIES)):
        if entry.path.endswith(f"/{RUN_RECORD}") and entry.size <= limits.max_document_size:
            with suppress(ValueError, Refusal):
                fields = parse_strictly(snapshot.read(entry.path), limits, entry.path)
                if not (isinstance(fields, dict) and fields.get("format") == RUN_FORMAT):
                    continue
                if (record := salted_record(fields, dirname(entry.path), unsalter, salts)) != fields:
                    yield entry.path, encode_fields(record)


def _documents(snapshot: Snapshot, folders: list[str]) -> Iterator[tuple[str, bytes]]:
    from bundlekit._task import qc_report

    for name in filter(snapshot.is_file, (qc_report.QC_REPORT, qc_report.REPRODUCTION_KIT)):
        if (new := qc_report.public_document(old := snapshot.read(name), folders)) != old:
            yield name, new
