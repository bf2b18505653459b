"""Reading the earlier deliveries that were named, and the indexes of them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from bundlekit._audit.traits import traits_of
from bundlekit._bundle.load import Loaded, PackRead, Read, grouped, read_bundle, read_pack
from bundlekit._bundle.opening import IsPack, Request
from bundlekit._corpus.places import is_address, local_path
from bundlekit._dedup.earlier import Delivery, EarlierTask, gaps, merged
from bundlekit._dedup.index.deliveries import holds_deliveries, read_deliveries
from bundlekit._dedup.index.manifest import Damaged
from bundlekit._dedup.scans.recognising import is_delivery
from bundlekit._findings.codes import CODES
from bundlekit._findings.content_codes import CORPUS_UNREADABLE
from bundlekit._findings.delivery_codes import PACK_TASK_MISSING, PACK_VOLUME_MISSING
from bundlekit._findings.findings import Finding, encodable
from bundlekit._task.manifest import PACK_FORMAT
from bundlekit._util.arguments import StrPath, existing, without_checksums
from bundlekit._util.limits import Limits

_WITHHELD = ".withheld."
_ABSENCES = (PACK_TASK_MISSING.code, PACK_VOLUME_MISSING.code)

_Kept = tuple[str | None, bytes, bool]
"""A task's `supersedes`, its traits, and whether its manifest could be read."""


@dataclass
class Sorted:
    """`bundles` maps each earlier delivery, or volume of one, to the withheld archives that were named with it."""

    corpora: list[Path | str] = field(default_factory=list)
    bundles: dict[Path, list[Path]] = field(default_factory=dict)
    indexes: list[Path] = field(default_factory=list)

    @property
    def has_history(self) -> bool:
        return bool(self.bundles or self.indexes)


@dataclass
class History:
    deliveries: list[Delivery]
    gaps: list[Finding]


def corpus_place(given: StrPath) -> Path | str:
    """A path that exists, or a remote address, which stays a `str` since `Path` would fold its slashes."""
    if isinstance(given, str) and is_address(given):
        return given if (path := local_path(given)) is None else existing(path)
    return existing(given)


def sort_out(places: list[Path | str], limits: Limits) -> Sorted:
    """Whatever lies at an address is training data."""
    kinds, paths = Sorted(), [place for place in places if isinstance(place, Path)]
    kinds.bundles = {path: [] for path in paths if is_delivery(path, limits)}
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
        elif holds_deliveries(path):
            kinds.indexes.append(path)
        else:
            kinds.corpora.append(path)
    return kinds


def history_of(kinds: Sorted, request: Request) -> History:
    deliveries, faults = [], []
    for folder in kinds.indexes:
        try:
            deliveries += read_deliveries(folder)
        except Damaged as fault:
            name, reason = fault.args
            faults.append(
                CORPUS_UNREADABLE.at(str(folder / name), reason, "Fetch the index again, or build a new one.")
            )
    deliveries = merged([*deliveries, *read_earlier(kinds.bundles, request)])
    return History(deliveries, [*faults, *gaps(deliveries)])


def read_earlier(bundles: dict[Path, list[Path]], request: Request) -> list[Delivery]:
    deliveries, found, parts_of = [], [], {}
    for path, parts in sorted(bundles.items()):
        try:
            read = read_bundle(path, replace(request, parts=parts), _kept)
        except IsPack as volume:
            found.append(volume.with_traceback(None))
            parts_of[volume.path] = parts
        else:
            deliveries.append(_single(read, path))
    for volumes in grouped(found):
        parts = [part for volume in volumes for part in parts_of[volume.path]]
        deliveries.append(_pack(read_pack(volumes, replace(request, parts=parts), _kept), volumes[0].path))
    return deliveries


def _kept(loaded: Loaded) -> _Kept:
    manifest = loaded.manifest
    traits = b"" if loaded.info.format == PACK_FORMAT else traits_of(loaded).to_bytes()
    return manifest.supersedes if manifest else None, traits, manifest is not None


def _single(read: Read[_Kept], path: Path) -> Delivery:
    task = _task(read.info.name, read)
    return Delivery(
        task.name,
        _file(path),
        read.signed_id or read.info.id,
        [task] if read.made else [],
        [],
        None if read.made else task.gap,
    )


def _pack(pack: PackRead[_Kept], path: Path) -> Delivery:
    own = pack.own
    own.findings = [finding for finding in own.findings if finding.code not in _ABSENCES]
    tasks = [_task(task.name, task, pack.listed.get(task.name)) for task in pack.tasks]
    return Delivery(own.info.name, _file(path), own.signed_id or own.info.id, tasks, pack.absent, _gap(own))


def _task(name: str, read: Read[_Kept], listed_id: str | None = None) -> EarlierTask:
    supersedes, traits, _ = read.made or (None, None, False)
    identity = read.info.id if read.changed else read.signed_id or read.info.id
    swapped = "It is not the task that its pack lists." if listed_id not in (None, identity) else None
    return EarlierTask(name, identity, supersedes, traits or None, _gap(read) or swapped)


def _gap(read: Read[_Kept]) -> str | None:
    for finding in read.findings:
        if finding.severity == "error" or CODES[finding.code].incomplete:
            return f"{finding.path}: {finding.message}".removeprefix(": ")
    if read.changed:
        return "Its files are not those that were signed."
    return None if read.made and read.made[2] else "Its manifest cannot be read."


def _file(path: Path) -> str:
    return encodable(path.resolve().name if path.name in ("", "..") else path.name)
