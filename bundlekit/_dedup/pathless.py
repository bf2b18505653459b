"""A bundle's sketch as a fingerprint file holds it: with no path or text, and by the lines of the public listing."""

from msgspec.structs import replace

from bundlekit._bundle.load import Loaded
from bundlekit._dedup.sketch import Probe, Sketch
from bundlekit._dedup.sketching import sketch_of
from bundlekit._fingerprint.arrays import NO_HASHES
from bundlekit._integrity.parts import part_holding
from bundlekit._report.report import BundleInfo
from bundlekit._task.manifest import PACK_FORMAT
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress


def sketch_of_any(loaded: Loaded, *, renamed: bool, limits: Limits, progress: Progress | None = None) -> Sketch:
    """A pack's own files are no repo, and its manifest is in the format's words."""
    sketch = sketch_of(loaded, None, renamed=renamed, limits=limits, progress=progress)
    if loaded.info.format != PACK_FORMAT or not any(entry.kind == "b" for entry in loaded.public.values()):
        return sketch
    probes = [
        replace(probe, role="other", apart=probe.apart or ("scaffolding" if probe.path == "manifest.json" else None))
        for probe in sketch.probes
    ]
    return replace(sketch, probes=probes, folders=[], is_pack=True)


def pathless_sketch(loaded: Loaded, *, renamed: bool, limits: Limits, progress: Progress | None = None) -> Sketch:
    """A withheld part's own line stands for whatever is in it. Only `unscanned` still has paths."""
    sketch = sketch_of_any(loaded, renamed=renamed, limits=limits, progress=progress)
    public = {path: line for line, path in enumerate(loaded.public, 2)}
    parts = [path for path, entry in loaded.public.items() if entry.kind == "w"]
    lines = {
        line: public.get(part_holding(path, parts) or path, line)
        for line, path in enumerate(loaded.snapshot.entries, 2)
    }
    folders = []
    for folder in sketch.folders:
        first, last = sorted((lines[folder.first_entry], lines[folder.last_entry]))
        if first < last:
            folders.append(replace(folder, first_entry=first, last_entry=last, path=None))
    return replace(
        sketch,
        info=BundleInfo(loaded.info.name, loaded.info.format, loaded.info.id),
        probes=[_stored(probe, lines[probe.entry]) for probe in sketch.probes],
        folders=folders,
        unscanned=[(lines[entry], path, reason) for entry, path, reason in sketch.unscanned],
        withheld=sorted(public[folder] for folder in loaded.snapshot.absent),
    )


def _stored(probe: Probe, entry: int) -> Probe:
    local = dict.fromkeys(("shingles", "in_views", "numbers"), NO_HASHES)
    return replace(probe, entry=entry, path=None, text=None, wording=None, **local)
