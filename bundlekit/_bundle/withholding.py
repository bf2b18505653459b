"""Taking withheld parts out of a listing when signing, and putting them back on receipt."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec

from bundlekit._findings.content_codes import LAYOUT_INVALID, LAYOUT_MISSING
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, Severity, encodable
from bundlekit._integrity.listing import (
    LISTING,
    MANIFEST,
    TASKS,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    in_listing_order,
    is_envelope,
    parse_listing,
    path_fault,
)
from bundlekit._integrity.parts import (
    SALT_SIZE,
    encode_part,
    expanded,
    part_holding,
    part_listing_path,
    salt_of,
)
from bundlekit._integrity.received import Received
from bundlekit._integrity.verify import Comparison
from bundlekit._task.manifest import manifest_fields, plain_folder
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


def unlike_signed(received: Received, own: Listing, limits: Limits, severity: Severity) -> list[Finding]:
    """Where no signature is checked, parts that are not among the bundle's `own` entries must still be its parts."""
    marks = {
        folder: mark
        for folder, mark in _marks(received.documents, limits).items()
        if not any(path.startswith(f"{folder}/") for path in own)
    }
    places = [*marks, *map(part_listing_path, marks)]
    given = replace(
        received, entries={path: each for path, each in received.entries.items() if part_holding(path, places)}
    )
    expected, findings = expanded(marks, given, limits)
    findings += Comparison(expected, given).findings
    return [msgspec.structs.replace(each, severity=severity) for each in findings if each.severity == "error"]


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
    return _marks(documents, limits).get(folder)


def _marks(documents: Mapping[str, bytes], limits: Limits) -> Listing:
    """The lines for parts in the listing that a bundle carries."""
    try:
        listing = parse_listing(documents.get(LISTING, b""), limits)
    except Refusal:
        return {}
    return {path: entry for path, entry in listing.items() if entry.kind == "w"}
