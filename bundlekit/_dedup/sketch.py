"""Turn a bundle or a folder into a `Sketch`, as formats/sketch-1.md defines.

Text that a task's file quotes from its repo is left out, so a match names the part that really is in the corpus.
"""

import dataclasses
import posixpath
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from blake3 import blake3
from msgspec.structs import replace
from numpy.typing import NDArray

from bundlekit._bundle.load import Loaded
from bundlekit._dedup.query import Folder, Probe, Sketch, wording_of
from bundlekit._dedup.rules import MIN_SHINGLES
from bundlekit._dedup.sketch_files import (
    TASK_ROLES,
    ArchiveOpener,
    BundleFile,
    FileSketch,
    TaskFileSketcher,
    Variant,
    is_git_file,
    sketch_plain_file,
)
from bundlekit._dedup.sketch_text import TextHashes, union, without
from bundlekit._findings.errors import Refusal
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, among
from bundlekit._fingerprint.backend import BLIND, SHINGLES, VIEWS_ALONE
from bundlekit._fingerprint.scheme import as_utf8
from bundlekit._fingerprint.scoring import held_in
from bundlekit._fingerprint.stoplists import in_stoplist
from bundlekit._integrity.listing import FILE_KINDS, MANIFEST, REPO, Entry
from bundlekit._integrity.parts import part_holding
from bundlekit._integrity.snapshot import folder_hashes
from bundlekit._report.report import BundleInfo
from bundlekit._report.sections import MatchRole
from bundlekit._task import manifest
from bundlekit._task.globs import matcher
from bundlekit._task.manifest import PACK_FORMAT, TaskManifest
from bundlekit._task.solution import PATCH_SUFFIXES, repo_tree, solution_patch, solved_tree
from bundlekit._task.task import GOLD, Task, role_of
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Meter, Progress

_MIN_FOLDER_FILES = 2

# The forms of one change or one trial stand close together.
_COMPARED = 64


def sketch_of(loaded: Loaded, label: str | None, *, renamed: bool, limits: Limits, progress: Progress | None) -> Sketch:
    """The same bytes always give the same sketch. A probe's `text` lasts as long as `loaded`."""
    listed = {
        line: entry for line, entry in enumerate(loaded.snapshot.entries.values(), 2) if not is_git_file(entry.path)
    }
    files = {line: entry for line, entry in listed.items() if entry.kind in FILE_KINDS}
    meter = Meter(progress, "Fingerprinting", sum(entry.size for entry in files.values()))
    opener, task = ArchiveOpener(limits), _task_in(loaded, limits)
    task_files = TaskFiles(task, opener, renamed=renamed) if task else None
    probes: list[Probe] = []
    for line, entry in files.items():
        for source in opener.with_members(BundleFile(line, _role_in(task, entry.path), entry, loaded.snapshot)):
            if source.role == "repo":
                probes += _probes_of(sketch_plain_file(source, source.text(), opener, renamed=renamed), Quoted())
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


def sketch_of_any(loaded: Loaded, *, renamed: bool, limits: Limits, progress: Progress | None = None) -> Sketch:
    """Sketch a task, a folder or a pack. A pack's own files get the role "other", and its manifest never counts."""
    sketch = sketch_of(loaded, None, renamed=renamed, limits=limits, progress=progress)
    if loaded.info.format != PACK_FORMAT or not any(entry.kind == "b" for entry in loaded.public.values()):
        return sketch
    probes = [
        replace(probe, role="other", apart=probe.apart or ("scaffolding" if probe.path == "manifest.json" else None))
        for probe in sketch.probes
    ]
    return replace(sketch, probes=probes, folders=[], is_pack=True)


def sketch_without_paths(loaded: Loaded, *, renamed: bool, limits: Limits, progress: Progress | None = None) -> Sketch:
    """Sketch for a fingerprint file: entries are lines of the public listing, and only `unscanned` has paths.

    A withheld part's line stands for everything in it.
    """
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


class Quoted(NamedTuple):
    """What belongs to another part of the task. `contents` are BLAKE3 digests, and `in_views` shingles of its views."""

    shingles: Hashes = NO_HASHES
    blind: Hashes = NO_HASHES
    contents: frozenset[bytes] = frozenset()
    in_views: Hashes = NO_HASHES

    def is_quoted_or_stoplisted(self, shingles: Hashes) -> NDArray[np.bool_]:
        return among(shingles, self.shingles) | in_stoplist(shingles)

    def plus(self, other: "Quoted") -> "Quoted":
        shingles, blind = union([self.shingles, other.shingles]), union([self.blind, other.blind])
        return Quoted(shingles, blind, self.contents | other.contents, union([self.in_views, other.in_views]))


def _quoted_from(texts: Iterable[bytes], contents: Iterable[bytes], sketches: list[FileSketch]) -> Quoted:
    """Return what `sketches` share with `texts`. Memory grows with the sketches, however large the repo."""
    prints = [each for sketch in sketches for each in (sketch.prints, *(form.prints for form in sketch.others))]
    wanted = union(each.shingles for each in prints)
    channels = {SHINGLES: wanted, SHINGLES + VIEWS_ALONE: wanted, BLIND: union(each.blind for each in prints)}
    shingles, in_views, blind = held_in(texts, channels)
    return Quoted(shingles, blind, frozenset(contents), in_views)


def _probes_of(sketch: FileSketch, quoted: Quoted) -> Iterator[Probe]:
    """The file's own probe, then one for each other form that those before it would not find."""
    source = sketch.source
    if sketch.apart:
        quoted = Quoted()
    if source.role == "instruction" and 2 * len(sketch.prints.minus(quoted.shingles).values) < len(
        sketch.prints.values
    ):
        quoted = Quoted()  # One that was taken from the repo's own pages is the instruction all the same.
    kept: list[TextHashes] = []
    for form in (Variant(sketch.prints, (source.entry.size, source.digests())), *sketch.others):
        prints = form.prints.minus(sketch.known.shingles, sketch.known.blind).minus(quoted.shingles, quoted.blind)
        prints = _padded(prints.usable(sketch.min_shingles), form.prints)
        exact = form.exact if form.exact and form.exact[1].blake3 not in quoted.contents else None
        is_empty = not (exact or len(prints.values))
        if kept and (is_empty or (not exact and any(earlier.stands_for(prints) for earlier in kept[-_COMPARED:]))):
            continue
        is_whole = not kept and exact is not None
        kept.append(prints)
        yield Probe(
            entry=source.line,
            role=source.role,
            size=exact[0] if exact else source.entry.size,
            digests=exact[1] if exact else None,
            fingerprints=prints.fingerprints,
            blind=prints.blind,
            shingles=prints.shingles,
            in_views=prints.values[among(prints.values, quoted.in_views)] if len(quoted.in_views) else NO_HASHES,
            wording=wording_of(sketch.text, quoted.is_quoted_or_stoplisted) if is_whole and sketch.text else None,
            numbers=sketch.numbers if is_whole else NO_HASHES,
            apart=sketch.apart or ("tiny" if is_empty else None),
            path=source.entry.path,
            text=source.text,
        )


def _padded(own: TextHashes, whole: TextHashes) -> TextHashes:
    """Pad a tiny change's shingles with unchanged ones. A match needs all of them, so the original cannot match."""
    if not 0 < len(own.shingles) < MIN_SHINGLES:
        return own
    old = without(whole.shingles, own.shingles)[: MIN_SHINGLES - len(own.shingles)]
    padded = union([own.shingles, old])
    # Too few can match nothing, and must not be taken to stand for a later form that can.
    return own._replace(shingles=padded if len(padded) == MIN_SHINGLES else NO_HASHES)


def _task_in(loaded: Loaded, limits: Limits) -> Task | None:
    """Return the task, if this is one. Only `third_party` is read from its manifest, so other faults change no role."""
    snapshot = loaded.snapshot
    if loaded.manifest:
        is_task = loaded.manifest.format == manifest.TASK_FORMAT
    else:
        is_task = snapshot.is_file(MANIFEST) and (snapshot.is_file("env/instruction.md") or snapshot.exists(REPO))
    globs: list[str] = []
    with suppress(msgspec.ValidationError):
        globs = msgspec.convert(loaded.fields.get("third_party", []), list[str])
    source = manifest.Source(license="")
    bare = TaskManifest(format=manifest.TASK_FORMAT, id="", version="", producer="", source=source, third_party=globs)
    return Task(snapshot, bare, limits) if is_task else None


def _role_in(task: Task | None, path: str) -> MatchRole:
    if task is None:
        return "repo"
    role = role_of(path)
    is_gold = posixpath.dirname(path) == GOLD and path.lower().endswith(PATCH_SUFFIXES)
    return "solution" if is_gold or (role != "repo" and path == solution_patch(task)) else role


class TaskFiles:
    """Takes a task's files one by one, and gives the probes of those outside the repo once it has seen them all."""

    def __init__(self, task: Task, opener: ArchiveOpener, *, renamed: bool) -> None:
        self._task = task
        self._sketcher = TaskFileSketcher(task, opener, renamed, repo_tree(task), solved_tree(task))
        self._repo: list[BundleFile] = []
        self._sketches: list[FileSketch] = []

    def add(self, source: BundleFile) -> None:
        if source.role == "repo":
            self._repo.append(source)
        else:
            self._sketches.append(self._sketcher.sketch(source))

    def probes(self) -> Iterator[Probe]:
        parts = [sketch.source for sketch in self._sketches if sketch.source.role in TASK_ROLES]
        runs = [sketch for sketch in self._sketches if sketch.source.role not in TASK_ROLES]
        names = "\n".join(source.entry.path.removeprefix(f"{REPO}/") for source in self._repo)
        repo = _quoted(self._repo, [names.encode(errors="replace")], self._sketches)
        task = repo.plus(_quoted(parts, self._sketcher.written, runs))
        for sketch in self._sketches:
            if sketch.is_recording:
                tool_output = union(self._sketcher.tool_output[posixpath.dirname(sketch.source.entry.path)])
                sketch = dataclasses.replace(sketch, known=TextHashes(shingles=tool_output))
            yield from _probes_of(sketch, repo if sketch.source.role in TASK_ROLES else task)

    def third_party(self) -> Callable[[str], bool]:
        """Whether the repo file at a bundle's path is exempt. None is while the solution's reach is unknown."""
        globs, touched = self._task.manifest.third_party, self._sketcher.touched
        if globs and touched is not None:
            with suppress(Refusal):
                matches = matcher(globs, "third_party")
                return lambda path: (
                    (inner := path.removeprefix(f"{REPO}/")) not in touched
                    and (matches(inner) or (matches(path) and not matches(f"{REPO}/")))
                )
        return lambda _: False


def _quoted(sources: list[BundleFile], more: list[bytes], sketches: list[FileSketch]) -> Quoted:
    texts = chain((source.text() for source in sources), map(as_utf8, more))
    contents = [*(source.entry.blake3 or b"" for source in sources), *(blake3(text).digest() for text in more)]
    return _quoted_from(texts, contents, [sketch for sketch in sketches if not sketch.apart])
