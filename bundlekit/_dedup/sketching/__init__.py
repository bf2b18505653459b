"""A bundle or a folder becomes a Sketch, as formats/sketch-1.md defines."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from bundlekit._bundle.load import Loaded
from bundlekit._dedup.sketch import Folder, Probe, Sketch
from bundlekit._dedup.sketching.drafts import plain_draft
from bundlekit._dedup.sketching.quotes import Quoted, probes_of
from bundlekit._dedup.sketching.sources import Opener, Source, is_gits
from bundlekit._dedup.sketching.task_files import TaskFiles, role_in, task_in
from bundlekit._integrity.listing import FILE_KINDS, Entry
from bundlekit._integrity.snapshot import folder_hashes
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Meter, Progress

_MIN_FOLDER_FILES = 2


def sketch_of(loaded: Loaded, label: str | None, *, renamed: bool, limits: Limits, progress: Progress | None) -> Sketch:
    """The same bytes always give the same sketch. A probe's `text` lasts as long as `loaded`."""
    listed = {line: entry for line, entry in enumerate(loaded.snapshot.entries.values(), 2) if not is_gits(entry.path)}
    files = {line: entry for line, entry in listed.items() if entry.kind in FILE_KINDS}
    meter = Meter(progress, "Fingerprinting", sum(entry.size for entry in files.values()))
    opener, task = Opener(limits), task_in(loaded, limits)
    task_files = TaskFiles(task, opener, renamed=renamed) if task else None
    probes: list[Probe] = []
    for line, entry in files.items():
        for source in opener.with_members(Source(line, role_in(task, entry.path), entry, loaded.snapshot)):
            if source.role == "repo":
                probes += probes_of(plain_draft(source, source.text(), opener, renamed=renamed), Quoted())
            if task_files:
                task_files.add(source)
        meter.advance(entry.size)
    if task_files:
        is_exempt = task_files.third_party()
        probes = [
            replace(probe, apart="third-party") if not probe.apart and is_exempt(files[probe.entry].path) else probe
            for probe in probes
        ]
        probes = sorted([*probes, *task_files.probes()], key=attrgetter("entry"))
    folders = list(_folders(list(listed.values()), files, probes))
    return Sketch(
        label=label, info=loaded.info, probes=probes, folders=folders, unscanned=opener.unscanned, renamed=renamed
    )


def _folders(listed: list[Entry], files: dict[int, Entry], probes: list[Probe]) -> Iterator[Folder]:
    lines, paths = list(files), [entry.path for entry in files.values()]
    judged = sorted({probe.entry for probe in probes if probe.apart != "tiny"})
    for path, tree_hash in sorted(folder_hashes(listed).items()):
        # "0" is the character after "/".
        start, stop = (bisect_left(paths, f"{path}/"), bisect_left(paths, f"{path}0")) if path else (0, len(paths))
        if start < stop:
            first, last = lines[start], lines[stop - 1]
            if bisect_right(judged, last) - bisect_left(judged, first) >= _MIN_FOLDER_FILES:
                yield Folder(tree_hash=tree_hash, first_entry=first, last_entry=last, files=stop - start, path=path)
