"""Writing a pack as one archive or as volumes, each of which has the pack's own files and some whole tasks."""

import json
from collections.abc import Iterator

from msgspec.structs import replace

from bundlekit._bundle.writer import FRAME_CUT, TarGauge, ZipGauge
from bundlekit._findings.codes.packs import PACK_VOLUME_OVERSIZE, PACK_VOLUME_STALE
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding
from bundlekit._integrity.member import Member
from bundlekit._integrity.names import SIGNATURE, STATEMENT, TASKS
from bundlekit._sign.archiving import WITHHELD, Archives
from bundlekit._sign.loading import PackCargo
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.units import counted, first_few, size_text

_MOST_OVERSIZE = 1000
_UNCOUNTED = Meter(None, "", None)


def cut(pack: PackCargo, size: int, *, top: str, is_zip: bool, progress: Progress | None) -> list[list[str]]:
    """Compress the tasks on trial, and start a new volume wherever the next would not fit."""
    meter = Meter(progress, "Measuring", sum(task.size for task in pack.tasks.values()))
    room = size * 0.99 - _envelope_room(pack)
    volumes: list[list[str]] = []
    gauges: list[TarGauge | ZipGauge] = []

    def fits(name: str, counting: Meter) -> bool:
        for withheld, gauge in enumerate(gauges):
            gauge.add(_task_members(pack, top, [name], counting, bool(withheld)))
        return all(gauge.size <= room for gauge in gauges)

    for name in pack.tasks:
        if not (volumes and fits(name, meter)):
            halves = 1 + any(task.withholds for task in pack.tasks.values()) if not volumes else len(gauges)
            gauges = [ZipGauge() if is_zip else TarGauge() for _ in range(halves)]
            own = pack.own.members(top, _UNCOUNTED) if pack.own else ()
            gauges[0].add(each for each in own if each.name not in (f"{top}/{SIGNATURE}", f"{top}/{STATEMENT}"))
            if gauges[0].size > room and len(pack.tasks) > _MOST_OVERSIZE:
                least = size_text(size + gauges[0].size - int(room))
                raise UsageError(f"Each volume holds the pack's own files, about {least}. Raise --volume-size.")
            fits(name, _UNCOUNTED)
            volumes.append([])
        volumes[-1].append(name)
    return volumes


def _envelope_room(pack: PackCargo) -> int:
    """For the statement and the signature's copy of it. An earlier cut does not count, so that cutting repeats."""
    statement = json.loads(pack.own.documents[STATEMENT]) if pack.own else {}
    statement.get("predicate", {}).pop("volumes", None)
    return 2 * len(json.dumps(statement)) + 3 * sum(len(name) + 2 for name in pack.tasks) + 1024


def stale_volumes(archives: Archives) -> Iterator[Finding]:
    if names := archives.left_beside(r"\.vol-[0-9]{3,}(\.withheld)?"):
        message = f"{first_few(names, 1)}, from an earlier cut, would be taken for part of this one."
        yield PACK_VOLUME_STALE.at("", message)


def write_pack(
    pack: PackCargo,
    top: str,
    archives: Archives,
    volumes: list[list[str]] | None,
    size: int | None,
    progress: Progress | None,
) -> Iterator[Finding]:
    meter = Meter(progress, "Packing", sum(task.size for task in pack.tasks.values()))
    for number, listed in enumerate(volumes or [list(pack.tasks)], 1):
        if not (names := [name for name in listed if name in pack.tasks]):
            continue
        infix = f".vol-{number:0{max(3, len(str(len(volumes))))}}" if volumes else ""
        sizes = [archives.write(_public_members(pack, top, names, meter), infix, long_window=True)]
        if hidden := [name for name in names if pack.tasks[name].withholds]:
            sizes.append(
                archives.write(_task_members(pack, top, hidden, meter, True), infix + WITHHELD, long_window=True)
            )
        if size and max(sizes) > size:
            message = f"Volume {number}, with {counted(len(names), 'task')}, takes {size_text(max(sizes))}."
            yield PACK_VOLUME_OVERSIZE.at(TASKS, message)


def _public_members(pack: PackCargo, top: str, names: list[str], meter: Meter) -> Iterator[Member]:
    yield from pack.own.members(top, _UNCOUNTED) if pack.own else ()
    yield from _task_members(pack, top, names, meter, False)


def _task_members(pack: PackCargo, top: str, names: list[str], meter: Meter, withheld: bool) -> Iterator[Member]:
    repo = None
    for name in names:
        if repo not in (None, pack.tasks[name].repo):
            yield FRAME_CUT
        repo = pack.tasks[name].repo
        try:
            yield from pack.cargo(name).members(f"{top}/{TASKS}/{name}", meter, withheld=withheld)
        except Refusal as refusal:
            raise Refusal(replace(refusal.finding, path=f"{TASKS}/{name}/{refusal.finding.path}")) from None
