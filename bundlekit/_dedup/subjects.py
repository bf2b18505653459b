"""Load and sketch what `dedup` was given: bundles, folders, the tasks of packs, and fingerprint files."""

import os
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from bundlekit._audit.traits import traits_of
from bundlekit._bundle.load import (
    Loaded,
    Read,
    changes_since_signing,
    grouped,
    load_or_find_pack,
    read_pack,
    with_changes,
)
from bundlekit._bundle.opening import Pack
from bundlekit._bundle.request import Request
from bundlekit._dedup.deliveries import NewTask, splits_in
from bundlekit._dedup.fingerprint import is_fingerprint_file, read_fingerprint_file
from bundlekit._dedup.query import Probe, Sketch, task_label
from bundlekit._dedup.sketch import sketch_of_any
from bundlekit._findings.content_codes import DEDUP_NOT_SCANNED
from bundlekit._findings.delivery_codes import PACK_TASK_MISSING
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, encodable
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes
from bundlekit._integrity.listing import TASKS
from bundlekit._report.report import BundleInfo
from bundlekit._task.manifest import PACK_FORMAT, TRAIN
from bundlekit._util.limits import Limits

T = TypeVar("T")


class _Text(msgspec.Struct, frozen=True, gc=False):
    """Where a file's text lies in a spool."""

    spool: str
    start: int
    size: int

    def __call__(self) -> bytes:
        with open(self.spool, "rb") as file:
            file.seek(self.start)
            return file.read(self.size)


_SPOOLED: dict[str, dict[bytes, _Text]] = {}
"""For each folder of spools, the texts that this process has put there, by their digests."""


def _with_stored_texts(sketch: Sketch, folder: str) -> Sketch:
    """Let a sketch outlive its bundle and be pickled. Each worker writes a text once, since tasks share most."""
    spool, known = os.path.join(folder, f"{os.getpid()}-{threading.get_ident()}"), _SPOOLED.setdefault(folder, {})
    texts: dict[str | None, _Text] = {}
    with open(spool, "ab") as file:

        def text_of(probe: Probe) -> _Text | None:
            if probe.apart or not probe.text:
                return None
            if probe.path not in texts:
                if (digest := blake3(content := probe.text()).digest(16)) not in known:
                    known[digest] = _Text(spool, file.tell(), file.write(content))
                texts[probe.path] = known[digest]
            return texts[probe.path]

        return replace(sketch, probes=[replace(probe, text=text_of(probe)) for probe in sketch.probes])


class _SketchInterner:
    """Makes equal parts of different sketches one object, since the tasks of a pack share most of their files."""

    def __init__(self) -> None:
        self._known: dict[object, Any] = {}
        self._hashes: dict[int, Hashes] = {}

    def __call__(self, sketch: Sketch) -> Sketch:
        probes, folders = list(map(self._probe, sketch.probes)), list(map(self._one, sketch.folders))
        return replace(sketch, probes=probes, folders=folders)

    def _probe(self, probe: Probe) -> Probe:
        return replace(
            probe,
            role=self._one(probe.role),
            apart=self._one(probe.apart),
            digests=self._one(probe.digests),
            path=self._one(probe.path),
            text=self._one(probe.text),
            fingerprints=self._values(probe.fingerprints),
            blind=self._values(probe.blind),
            shingles=self._values(probe.shingles),
            in_views=self._values(probe.in_views),
            numbers=self._values(probe.numbers),
        )

    def _one(self, value: T) -> T:
        first: T = self._known.setdefault(value, value)
        return first

    def _values(self, values: Hashes) -> Hashes:
        if not len(values):
            return NO_HASHES
        first = self._hashes.setdefault(hash(content := values.tobytes()), values)
        return first if first is values or first.tobytes() == content else values


class Wanted(NamedTuple):
    """A corpus needs `sketches`, and an earlier delivery `traits`. `public` leaves out withheld parts at hand."""

    sketches: bool
    traits: bool
    renamed: bool
    limits: Limits
    public: bool = False


@dataclass(slots=True)
class ScanSubject:
    """One thing that gets a verdict. `label` leads to it from what was given, and `faults` are relative to it."""

    label: str | None
    info: BundleInfo | None
    faults: list[Finding]
    sketch: Sketch | None = None
    new: NewTask | None = None
    task: str | None = None
    pack_label: str | None = None
    excludes: bool = False
    splits: dict[str, str] | None = None


@dataclass
class ScanSubjects:
    """`infos` has one for each bundle or pack that was given, and None for a file that could not be read."""

    each: list[ScanSubject] = field(default_factory=list)
    infos: list[BundleInfo | None] = field(default_factory=list)
    fingerprint_files: list[str] = field(default_factory=list)


def gather(paths: list[Path], wanted: Wanted, request: Request, stack: ExitStack) -> ScanSubjects:
    """The texts of the sketches last as long as `stack`."""
    singles: list[tuple[Path, Loaded | None]] = []
    found = []
    for path in paths:
        with ExitStack() as held:
            reading = load_or_find_pack(path, request.limits, request.progress, parts=request.parts)
            opened = None if is_fingerprint_file(path) else held.enter_context(reading)
            if isinstance(opened, Pack):
                found.append(opened)
            else:
                singles.append((path, opened))
                stack.push(held.pop_all())
    packs, subjects = grouped(found), ScanSubjects()
    is_alone = len(singles) + len(packs) == 1
    if request.parts and not (is_alone and all(loaded for _, loaded in singles)):
        raise UsageError("--with goes with one bundle, or with the volumes of one pack. Check each by itself.")
    for path, loaded in singles:
        label = None if is_alone else encodable(str(path))
        if loaded:
            _add_bundle(subjects, path, label, loaded, wanted, request)
        else:
            _add_fingerprints(subjects, path, label, wanted)
    for volumes in packs:
        label = None if is_alone else encodable(str(volumes[0].path))
        work = _Work(wanted, stack.enter_context(tempfile.TemporaryDirectory(prefix="bundlekit-")))
        stack.callback(_SPOOLED.pop, work.text_folder, None)
        _add_pack(subjects, volumes, label, work, request)
    return subjects


def _add_bundle(
    subjects: ScanSubjects, path: Path, label: str | None, loaded: Loaded, wanted: Wanted, request: Request
) -> None:
    loaded = loaded.without_withheld() if wanted.public else loaded
    # A plain folder is not on trial as a bundle: a link that leads out of it is no reason to fail.
    lenient = loaded.whole and loaded.manifest is None and path.is_dir()
    faults = [replace(f, severity="warning") if lenient and f.severity == "error" else f for f in loaded.findings]
    subject = _examined(loaded, wanted, request) if loaded.whole else ScanSubject(None, loaded.info, [])
    changes = changes_since_signing(loaded.received, request.limits, request.parts)
    subject.label, subject.faults = label, with_changes(faults, changes)
    subject.sketch = subject.sketch and replace(subject.sketch, label=label)
    subjects.each.append(subject)
    subjects.infos.append(loaded.info)


def _examined(loaded: Loaded, wanted: Wanted, request: Request | None = None) -> ScanSubject:
    manifest, progress = loaded.manifest, request.progress if request else None
    subject = ScanSubject(None, loaded.info, [], excludes=bool(manifest and manifest.exclude))
    if wanted.sketches:
        subject.sketch = sketch_of_any(loaded, renamed=wanted.renamed, limits=wanted.limits, progress=progress)
    subject.splits = splits_in(loaded, wanted.limits) if wanted.traits else None
    if wanted.traits and loaded.info.format != PACK_FORMAT:
        split = (subject.splits or {}).get(loaded.info.name, TRAIN)
        subject.new = NewTask(loaded.info.id, manifest.supersedes if manifest else None, traits_of(loaded), split)
    return subject


@dataclass(frozen=True)
class _Work:
    wanted: Wanted
    text_folder: str

    def __call__(self, loaded: Loaded) -> ScanSubject:
        seen = loaded.without_withheld() if self.wanted.public else loaded
        subject = _examined(seen, self.wanted)
        subject.faults = [] if seen is loaded else seen.findings
        subject.sketch = subject.sketch and _with_stored_texts(subject.sketch, self.text_folder)
        return subject


def _add_pack(subjects: ScanSubjects, volumes: list[Pack], label: str | None, work: _Work, request: Request) -> None:
    interner = _SketchInterner()

    def keep(read: Read[ScanSubject]) -> Read[ScanSubject]:
        if read.made and read.made.sketch:
            read.made.sketch = interner(read.made.sketch.of_task(read.name, label))
        return read

    pack = read_pack(volumes, request, work, keep)
    own = pack.own.made or ScanSubject(None, pack.own.info, [])
    own.label, own.sketch = label, own.sketch and replace(own.sketch, label=label, is_pack=True)
    subjects.each.append(own)
    for fault in with_changes(pack.own.findings, pack.own.changes):
        if (fault.code, fault.severity) == (PACK_TASK_MISSING.code, "error") and fault.path != TASKS:
            name = fault.path.removeprefix(f"{TASKS}/")
            missing = [replace(fault, path="")]
            subjects.each.append(ScanSubject(task_label(name, label), None, missing, task=name, pack_label=label))
        else:
            own.faults.append(fault)
    for task in pack.tasks:
        subject = task.made or ScanSubject(None, task.info, [])
        subject.label, subject.task, subject.pack_label = task_label(task.name, label), task.name, label
        subject.faults = with_changes(subject.faults or task.findings, task.changes)
        if subject.new and own.splits and task.name in own.splits:
            subject.new = subject.new._replace(split=own.splits[task.name])
        if task.info.format == PACK_FORMAT:
            subject.faults.append(DEDUP_NOT_SCANNED.at("", "It is a pack inside a pack.", "Move its tasks up."))
        subjects.each.append(subject)
    withheld = sorted({folder for task in pack.tasks for folder in task.info.withheld})
    subjects.infos.append(replace(pack.own.info, withheld=tuple(withheld)))


def _add_fingerprints(subjects: ScanSubjects, path: Path, label: str | None, wanted: Wanted) -> None:
    try:
        file = read_fingerprint_file(path, wanted.limits)
    except Refusal as refusal:
        subjects.infos.append(None)
        subjects.each.append(ScanSubject(None, None, [refusal.finding]))
        return
    subjects.fingerprint_files.append(file.digest)
    has_several = len(file.sketches) > 1 and not file.sketches[0].is_pack
    for number, sketch in enumerate(file.sketches, 1):
        # The labels come from someone else, so the number is what keeps them apart.
        inner = f"{number}:{sketch.label or sketch.info.name}" if has_several else sketch.task and sketch.label
        name = "/".join(filter(None, (label, inner))) or None
        subject = ScanSubject(name, sketch.info, [], task=sketch.task, pack_label=label)
        subject.sketch = replace(sketch, label=name) if wanted.sketches else None
        subject.new = NewTask(sketch.info.id) if wanted.traits and not sketch.is_pack else None
        subjects.each.append(subject)
        subjects.infos += [] if sketch.task else [sketch.info]
    if wanted.traits:
        message = "A fingerprint file shows only an unchanged redelivery, by its id. An edited one was not looked for."
        fault = DEDUP_NOT_SCANNED.at("", message, "Check the bundle itself against the earlier deliveries.")
        for subject in subjects.each[-len(file.sketches) :]:
            subject.faults.append(fault)
