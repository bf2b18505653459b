"""Writing a pack as one archive or as volumes, each of which has the pack's own files and some whole tasks."""

from collections.abc import Iterator

from msgspec.structs import replace

from bundlekit._container.member import Member
from bundlekit._container.writer import FRAME_CUT, TarGauge, ZipGauge
from bundlekit._core.codes.packs import PACK_VOLUME_OVERSIZE
from bundlekit._core.errors import Refusal
from bundlekit._core.findings import Finding
from bundlekit._core.names import TASKS
from bundlekit._core.progress import Meter, Progress
from bundlekit._core.units import counted, size_text
from bundlekit._ops.archiving import Archives
from bundlekit._ops.packs.loading import PackCargo

WITHHELD = ".withheld"


def cut(pack: PackCargo, size: int, *, top: str, is_zip: bool, progress: Progress | None) -> list[list[str]]:
    """Compress the tasks on trial, and start a new volume wherever the next would not fit."""
    meter = Meter(progress, "Measuring", sum(task.size for task in pack.tasks.values()))
    # The statement will name every task once more, and the signature holds a copy of it.
    room = size * 0.99 - 3 * sum(len(name) + 2 for name in pack.tasks) - 1024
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
            gauges[0].add(pack.own.members(top, _UNCOUNTED) if pack.own else ())
            fits(name, _UNCOUNTED)
            volumes.append([])
        volumes[-1].append(name)
    return volumes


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


_UNCOUNTED = Meter(None, "", None)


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
