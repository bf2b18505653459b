"""Compare new tasks with earlier deliveries, which are named directly or kept in an index."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from bundlekit._audit.families import redeliveries
from bundlekit._audit.traits import Traits, traits_of
from bundlekit._bundle.folders import read_documents
from bundlekit._bundle.load import Loaded, PackRead, Read, grouped, read_bundle, read_pack
from bundlekit._bundle.opening import Pack
from bundlekit._bundle.request import Request
from bundlekit._bundle.seal import noted_split
from bundlekit._bundle.searching import packed_as
from bundlekit._corpus.addresses import is_address, local_path
from bundlekit._corpus.formats import is_index
from bundlekit._dedup import index_store
from bundlekit._dedup.index_store import (
    BUNDLES,
    DamagedIndex,
    IndexManifest,
    IndexOptions,
    Part,
    new_manifest,
    read_manifest,
)
from bundlekit._findings.codes import CODES
from bundlekit._findings.content_codes import (
    CORPUS_UNREADABLE,
    DEDUP_KNOWN_REPO,
    DEDUP_REDELIVERY,
    DEDUP_SUPERSEDES,
    PACK_SPLIT_LEAK,
)
from bundlekit._findings.delivery_codes import PACK_TASK_MISSING, PACK_VOLUME_MISSING
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, encodable
from bundlekit._integrity.archive import archive_members
from bundlekit._integrity.listing import ENVELOPE, MANIFEST, STATEMENT
from bundlekit._integrity.members import MAC_FOLDER, Member, chunks_of, is_litter
from bundlekit._integrity.received import MAX_ROOT_DEPTH
from bundlekit._task.manifest import PACK_FORMAT, TRAIN, parse_pack_manifest, sides_of
from bundlekit._util.arguments import StrPath, existing, without_checksums
from bundlekit._util.limits import Limits
from bundlekit._util.units import counted

_NAMES_SHOWN = 3
_REMEDY = "Give that delivery whole: name every volume and every withheld archive, none of them renamed."

_WITHHELD = ".withheld."
_ABSENCES = (PACK_TASK_MISSING.code, PACK_VOLUME_MISSING.code)
_Kept = tuple[str | None, bytes, bool, dict[str, str] | None]
"""A task's `supersedes`, its traits, whether its manifest could be read, and the splits that it gives."""

_DECLARATION = re.compile(rb'"format"\s*:\s*"predev-(?:task|pack)/')
_ABOVE = rf"((?:[^/]*/){{0,{MAX_ROOT_DEPTH}}}?)"
_DOCUMENT = re.compile(rf"{_ABOVE}({'|'.join(map(re.escape, (*ENVELOPE, MANIFEST)))})")
_IN_LAYOUT = re.compile(rf"{_ABOVE}(?:env|qa-evidence|trajectories|tasks|PROVENANCE\.withheld|{MAC_FOLDER})/")
_MOST_FOREIGN_FILES = 1000

OPTIONS = IndexOptions("full", False, None, None)


class EarlierTask(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """`traits` are in their stored form even without an index, so that an index gives the same answers."""

    name: str
    id: str | None
    supersedes: str | None
    traits: bytes | None
    gap: str | None
    """Why it cannot be compared in full."""


class EarlierDelivery(msgspec.Struct, frozen=True, omit_defaults=True):
    """`file` is the last part of its path. `absent` are the tasks that it lists, and that did not come."""

    name: str
    file: str
    id: str | None
    tasks: list[EarlierTask]
    absent: list[str]
    gap: str | None
    splits: dict[str, str] | None = None
    """The split of each task that has one. An index written by 0.1.0 lacks this."""

    def split_of(self, task: EarlierTask) -> str | None:
        """None if it is not known."""
        if self.splits is None:
            return TRAIN if self.name == task.name and len(self.tasks) == 1 and self.id == task.id else None
        return self.splits.get(task.name, TRAIN)

    @property
    def key(self) -> str:
        return self.id or self.file


class NewTask(NamedTuple):
    """A fingerprint file gives no `traits`."""

    id: str | None
    supersedes: str | None = None
    traits: Traits | None = None
    split: str = TRAIN


def splits_in(loaded: Loaded, limits: Limits) -> dict[str, str] | None:
    """The split of each of a pack's tasks, or of a task that was taken out of a pack."""
    if loaded.info.format == PACK_FORMAT:
        with suppress(Refusal):
            return sides_of(parse_pack_manifest(loaded.fields).splits)
    elif loaded.received and (split := noted_split(loaded.received.documents, limits)):
        return {loaded.info.name: split}
    return None


def _merge_deliveries(deliveries: Iterable[EarlierDelivery]) -> list[EarlierDelivery]:
    """Return each delivery once, sorted. A second reading of a delivery fills the gaps of the first."""
    known: dict[str, EarlierDelivery] = {}
    for delivery in deliveries:
        if delivery.id and (unread := known.get(delivery.file)) and not unread.tasks:
            del known[delivery.file]
        known[delivery.key] = _both(known[delivery.key], delivery) if delivery.key in known else delivery
    return sorted(known.values(), key=lambda delivery: (delivery.name, delivery.key))


def _both(old: EarlierDelivery, new: EarlierDelivery) -> EarlierDelivery:
    names = {task.name for task in new.tasks}
    kept = [task for task in old.tasks if not (task.gap and task.name in names)]
    whole = {(task.name, task.id) for task in kept}
    tasks = [*kept, *(task for task in new.tasks if (task.name, task.id or "") not in whole)]
    absent = sorted({*old.absent, *new.absent} - {task.name for task in tasks})
    tasks = sorted(dict.fromkeys(tasks), key=lambda task: (task.name, task.id or ""))
    splits = old.splits if new.splits is None else new.splits
    return msgspec.structs.replace(new if old.gap else old, tasks=tasks, absent=absent, splits=splits)


def gaps(deliveries: Iterable[EarlierDelivery]) -> Iterator[Finding]:
    for delivery in deliveries:
        reasons = [delivery.gap] if delivery.gap else []
        if absent := delivery.absent:
            reasons.append(f"It lacks {counted(len(absent), 'task')} that it lists: {_some(absent)}.")
        if flawed := [task for task in delivery.tasks if task.gap]:
            more = f" {counted(len(flawed) - 1, 'other task')} also fell short." if len(flawed) > 1 else ""
            reasons.append(f"{flawed[0].name}: {flawed[0].gap}{more}")
        for reason in reasons:
            yield CORPUS_UNREADABLE.at(
                delivery.file, f"This earlier delivery was not compared in full. {reason}", _REMEDY
            )


def compare_with_earlier(new: Mapping[str, NewTask], deliveries: list[EarlierDelivery]) -> list[tuple[str, Finding]]:
    """For each new task, at most one finding on whether it is new and one on its split, with empty paths."""
    past = _EarlierTasks(deliveries)
    found = {
        name: DEDUP_REDELIVERY.at("", f"It was delivered before, as {past.named(key)}: they have the same id.")
        for name, task in new.items()
        if (key := past.by_id.get(task.id or ""))
    }
    rest = {name: task.traits for name, task in new.items() if task.traits and name not in found}
    # The ids of the earlier tasks that each new one repeats, or is a version of.
    originals: dict[str, set[str | None]] = {name: {new[name].id} for name in found if new[name].traits}
    excluded: set[str] = set()
    while rest:
        earlier = {key: traits for key, traits in past.traits.items() if past.tasks[key][0].id not in excluded}
        again, replaced = {}, set[str]()
        for repeat in redeliveries(rest, earlier) if earlier else ():
            other, line = past.named(repeat.other), past.lineage_of(new[repeat.name].supersedes)
            if (original := past.tasks[repeat.other][0].id) in line:
                originals.setdefault(repeat.name, set()).update(line)
            elif repeat.same_task:
                originals.setdefault(repeat.name, set()).add(original)
            if repeat.may_repeat:
                message = f"It is on a repo known from {other}, and may repeat that task: {repeat.why}."
                hint = "Read the two side by side before you count this one as new."
                found.setdefault(repeat.name, DEDUP_KNOWN_REPO.at("", message, hint, severity="warning"))
            elif not repeat.same_task:
                message = f"It is new, on a repo known from {other}: {repeat.why}."
                found.setdefault(repeat.name, DEDUP_KNOWN_REPO.at("", message))
            elif original in line:
                # That it replaces one task does not show that it repeats no other.
                again[repeat.name] = rest[repeat.name]
                replaced |= line
            else:
                found[repeat.name] = DEDUP_REDELIVERY.at("", f"It was delivered before, as {other}: {repeat.why}.")
        rest, excluded = again, excluded | replaced
    for name, task in new.items():
        if (key := past.by_id.get(task.supersedes or "")) and (name not in found or found[name].severity != "error"):
            found[name] = DEDUP_SUPERSEDES.at("", f"It says that it supersedes {past.named(key)}.")
    moved = ((name, past.split_finding(new[name].split, ids)) for name, ids in originals.items())
    return [*found.items(), *((name, finding) for name, finding in moved if finding)]


class _EarlierTasks:
    def __init__(self, deliveries: list[EarlierDelivery]) -> None:
        pairs = ((task, delivery) for delivery in deliveries for task in delivery.tasks)
        self.tasks = {f"{number:010}": pair for number, pair in enumerate(pairs)}
        self.traits = {key: Traits.from_bytes(task.traits) for key, (task, _) in self.tasks.items() if task.traits}
        self.by_id = {task.id: key for key, (task, _) in reversed(self.tasks.items()) if task.id}
        self._copies: dict[str | None, list[str]] = {}
        for key, (task, _) in self.tasks.items():
            if task.id:
                self._copies.setdefault(task.id, []).append(key)

    def split_finding(self, split: str, ids: Iterable[str | None]) -> Finding | None:
        """Whether a new task in `split` stays on the side of the earlier tasks that it repeats."""
        unknown = None
        for key in sorted(key for identity in ids for key in self._copies.get(identity, ())):
            task, delivery = self.tasks[key]
            if (before := delivery.split_of(task)) is None:
                message = f"The split of {self.named(key)} is not known, so this task may have changed sides."
                unknown = CORPUS_UNREADABLE.at("", message, "Name that delivery itself, or add it to the index again.")
            elif before != split:
                message = f"It is in {split!r}, and repeats {self.named(key)}, which is in {before!r}."
                hint = f"Deliver it in a pack that has it in {before!r}. A task with no split counts as {TRAIN!r}."
                return PACK_SPLIT_LEAK.at("", message, hint)
        return unknown

    def named(self, key: str) -> str:
        task, delivery = self.tasks[key]
        if delivery.id == task.id and delivery.name == task.name:
            return f"{task.name} ({delivery.file})"
        return f"{task.name} of {delivery.name} ({delivery.file})"

    def lineage_of(self, identity: str | None) -> set[str]:
        """That id, and those of the versions before it."""
        line: set[str] = set()
        while identity and identity not in line:
            line.add(identity)
            identity = self.tasks[self.by_id[identity]][0].supersedes if identity in self.by_id else None
        return line


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")


@dataclass
class SortedInputs:
    """`bundles` maps each earlier delivery, or volume of one, to the withheld archives that were named with it."""

    corpora: list[Path | str] = field(default_factory=list)
    bundles: dict[Path, list[Path]] = field(default_factory=dict)
    indexes: list[Path] = field(default_factory=list)

    @property
    def has_history(self) -> bool:
        return bool(self.bundles or self.indexes)


@dataclass
class History:
    deliveries: list[EarlierDelivery]
    gaps: list[Finding]


def corpus_place(given: StrPath) -> Path | str:
    """A path that exists, or a remote address, which stays a `str` since `Path` would fold its slashes."""
    if isinstance(given, str) and is_address(given):
        return given if (path := local_path(given)) is None else existing(path)
    return existing(given)


def sort_inputs(places: list[Path | str], limits: Limits) -> SortedInputs:
    """Whatever lies at an address is training data."""
    kinds, paths = SortedInputs(), [place for place in places if isinstance(place, Path)]
    kinds.bundles = {path: [] for path in paths if _is_delivery(path, limits)}
    by_name = {path.name: path for path in kinds.bundles}
    checksums = set(paths).difference(without_checksums(paths))
    for path in (place for place in places if place not in kinds.bundles):
        if kinds.bundles and path in checksums:
            continue
        if isinstance(path, str):
            kinds.corpora.append(path)
        elif _WITHHELD in path.name and (name := path.name.replace(_WITHHELD, ".")) in by_name:
            beside = path.with_name(name)
            kinds.bundles[beside if beside in kinds.bundles else by_name[name]].append(path)
        elif _holds_deliveries(path):
            kinds.indexes.append(path)
        else:
            kinds.corpora.append(path)
    return kinds


def history_of(kinds: SortedInputs, request: Request) -> History:
    deliveries, faults = [], []
    for folder in kinds.indexes:
        try:
            deliveries += _read_deliveries(folder)
        except DamagedIndex as fault:
            name, reason = fault.args
            faults.append(
                CORPUS_UNREADABLE.at(str(folder / name), reason, "Fetch the index again, or build a new one.")
            )
    deliveries = _merge_deliveries([*deliveries, *read_earlier(kinds.bundles, request)])
    return History(deliveries, [*faults, *gaps(deliveries)])


def read_earlier(bundles: dict[Path, list[Path]], request: Request) -> list[EarlierDelivery]:
    deliveries, found, parts_of, keep = [], [], {}, partial(_kept, request.limits)
    for path, parts in sorted(bundles.items()):
        read = read_bundle(path, replace(request, parts=parts), keep)
        if isinstance(read, Pack):
            found.append(read)
            parts_of[read.path] = parts
        else:
            deliveries.append(_single(read, path))
    for volumes in grouped(found):
        parts = [part for volume in volumes for part in parts_of[volume.path]]
        deliveries.append(_pack(read_pack(volumes, replace(request, parts=parts), keep), volumes[0].path))
    return deliveries


def _kept(limits: Limits, loaded: Loaded) -> _Kept:
    manifest = loaded.manifest
    traits = b"" if loaded.info.format == PACK_FORMAT else traits_of(loaded).to_bytes()
    return manifest.supersedes if manifest else None, traits, manifest is not None, splits_in(loaded, limits)


def _single(read: Read[_Kept], path: Path) -> EarlierDelivery:
    task = _task(read.info.name, read)
    return EarlierDelivery(
        task.name,
        _file(path),
        read.signed_id or read.info.id,
        [task] if read.made else [],
        [],
        None if read.made else task.gap,
        read.made[3] if read.made else None,
    )


def _pack(pack: PackRead[_Kept], path: Path) -> EarlierDelivery:
    own = pack.own
    own.findings = [finding for finding in own.findings if finding.code not in _ABSENCES]
    tasks = [_task(task.name, task, pack.listed.get(task.name)) for task in pack.tasks]
    identity, splits = own.signed_id or own.info.id, own.made[3] if own.made else None
    return EarlierDelivery(own.info.name, _file(path), identity, tasks, pack.absent, _gap(own), splits)


def _task(name: str, read: Read[_Kept], listed_id: str | None = None) -> EarlierTask:
    supersedes, traits, _, _ = read.made or (None, None, False, None)
    identity = read.info.id if read.changed else read.signed_id or read.info.id
    swapped = "It is not the task that its pack lists." if listed_id not in (None, identity) else None
    return EarlierTask(name, identity, supersedes, traits or None, _gap(read) or swapped)


def _gap(read: Read[_Kept]) -> str | None:
    for finding in read.findings:
        if finding.severity == "error" or CODES[finding.code].incomplete:
            return f"{finding.path}: {finding.message}" if finding.path else finding.message
    if read.changed:
        return "Its files are not those that were signed."
    return None if read.made and read.made[2] else "Its manifest cannot be read."


def _file(path: Path) -> str:
    return encodable(path.resolve().name if path.name in ("", "..") else path.name)


def _is_delivery(path: Path, limits: Limits) -> bool:
    """Whether the path is a task or a pack, even a damaged one, and not training data. Little of it is read."""
    with suppress(Refusal, OSError):
        if path.is_dir():
            documents = read_documents(path, limits)
            return any(_DECLARATION.search(documents.get(name, b"")) for name in (STATEMENT, MANIFEST))
        if path.is_file() and _is_packed(path):
            with closing(archive_members(path, limits)) as members:
                return _holds_one(members, limits)
    return False


def _is_packed(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(packed_as(file.read(512)))


def _holds_one(members: Iterable[Member], limits: Limits) -> bool:
    """Whether everything lies below one folder that declares itself. Stock `tar` may put its documents last."""
    roots, folders, foreign_files, is_enveloped = set[str](), set[str](), 0, False
    try:
        for member in members:
            if member.kind == "d" or (
                member.name.rpartition("/")[2].startswith((".", "Thumbs")) and _is_litter(member)
            ):
                continue
            document = _DOCUMENT.fullmatch(member.name)
            is_enveloped |= bool(document and not folders and document[2] in ENVELOPE and document[1].count("/") <= 1)
            folders.add("".join(f"{part}/" for part in member.name.split("/")[:-1][:MAX_ROOT_DEPTH]))
            if document and member.size <= limits.max_document_size:
                if _DECLARATION.search(b"".join(chunks_of(member.content))):
                    roots.add(document[1])
            elif not _IN_LAYOUT.match(member.name):
                foreign_files += 1
            if not roots and foreign_files > _MOST_FOREIGN_FILES:
                return False
            if roots and is_enveloped:
                break
    except Refusal:
        if not roots:
            return is_enveloped
    root = min(roots, key=len, default=None)
    return root is not None and all(each.startswith((root, f"{MAC_FOLDER}/")) for each in folders)


def _is_litter(member: Member) -> bool:
    return is_litter(member.name, next(iter(chunks_of(member.content)), b""))


class _Catalog(msgspec.Struct, frozen=True):
    deliveries: list[str]


def _holds_deliveries(folder: Path) -> bool:
    """Whether this is an index of deliveries. A damaged manifest is left for the corpus search to report."""
    with suppress(DamagedIndex):
        return is_index(folder) and read_manifest(folder).holds == BUNDLES
    return False


def _read_deliveries(folder: Path) -> list[EarlierDelivery]:
    """Raises Damaged."""
    manifest = read_manifest(folder)
    try:
        return list(_deliveries(folder, manifest))
    except DamagedIndex:
        # An update that ends meanwhile removes the files that it replaced.
        if read_manifest(folder) == manifest:
            raise
    return _read_deliveries(folder)


def add_deliveries(folder: Path, new: list[EarlierDelivery]) -> tuple[list[EarlierDelivery], int]:
    """All that the index now holds, and how many of them are new or have changed."""
    with index_store.updating(folder, OPTIONS, BUNDLES) as old:
        before = _deliveries(folder, old) if old.catalog else []
        stored = {each.key: (each, part.file) for each, part in zip(before, old.segments, strict=True)}
        after, parts, changed = _merge_deliveries([*before, *new]), [], 0
        for number, delivery in enumerate(after):
            same, file = stored.get(delivery.key, (None, ""))
            if same != delivery:
                file, changed = index_store.put(folder, delivery, BUNDLES), changed + 1
            parts.append(Part(file, len(delivery.tasks), (number, number)))
        catalog = index_store.put(folder, _Catalog([delivery.key for delivery in after]), BUNDLES)
        if (manifest := new_manifest(OPTIONS, catalog, parts, BUNDLES)) != old:
            index_store.commit(folder, manifest)
    return after, changed


def _deliveries(folder: Path, manifest: IndexManifest) -> list[EarlierDelivery]:
    catalog_file, deliveries = manifest.catalog_file(), []
    for part in manifest.segments:
        with index_store.opened(folder, part.file, EarlierDelivery) as delivery:
            for traits in filter(None, (task.traits for task in delivery.tasks)):
                Traits.from_bytes(traits)
            deliveries.append(delivery)
    with index_store.opened(folder, catalog_file, _Catalog) as catalog:
        if not deliveries or catalog.deliveries != [delivery.key for delivery in deliveries]:
            raise ValueError("its deliveries are not those of the segments")
    return deliveries
