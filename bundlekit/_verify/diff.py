"""`diff`: compare two bundles, or two packs task by task."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

import msgspec
from msgspec import structs

from bundlekit._bundle.opening import Pack, one_bundle, receive
from bundlekit._bundle.packs import PackSource, TaskSource, in_task
from bundlekit._bundle.request import Request
from bundlekit._bundle.spool import Source
from bundlekit._findings.delivery_codes import (
    PACK_CHAIN_BROKEN,
    PACK_SPLIT_MOVED,
    PACK_VOLUME_MISSING,
    PROVENANCE_MISMATCH,
    TREE_FILE_UNEXPECTED,
)
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding, encodable
from bundlekit._integrity.listing import (
    LISTING,
    MANIFEST,
    STATEMENT,
    TASKS,
    Entry,
    bundle_id,
    encode_listing,
    in_listing_order,
    parse_listing,
)
from bundlekit._report.report import BundleInfo, Check, Report, conclude, judged
from bundlekit._report.sections import Changes, TaskChange
from bundlekit._task.manifest import PACK_FORMAT, parse_pack_manifest
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted
from bundlekit._util.workers import job_count
from bundlekit._verify.differences import Outline, consequences, differences, in_order, outline_of, succession

_LINEAGE_CHECKS = {"supersedes": "claim.mismatch", "previous": "pack.chain-broken"}
_UNVERIFIED = Check("signature", "skipped", "the bytes were compared as they are: `bundlekit verify` checks each side")


@dataclass
class PackOutline:
    """The tasks' outlines wait on disk, in `spool`, so that any number fit."""

    own: Outline
    spool: IO[bytes]
    ids: dict[str, str | None] = field(default_factory=dict)
    """Of every task, those in volumes that were not given included."""
    offsets: dict[str, int] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)

    def task(self, name: str) -> Outline:
        self.spool.seek(self.offsets[name])
        outline: Outline = pickle.load(self.spool)
        return outline


def _pack_outline(found: Pack, request: Request, offered: list[Path], spool: IO[bytes]) -> PackOutline:
    """`spool` is an empty temporary file."""
    pack = PackOutline(Outline(BundleInfo(encodable(found.path.name), PACK_FORMAT), None, {}, {}, [], {}, []), spool)
    faults: dict[str, list[Finding]] = {}
    fitting: dict[str, bool] = {}

    def store(result: tuple[str, Outline | None]) -> tuple[str, Outline | None]:
        name, outline = result
        assert outline
        pack.ids[name], pack.offsets[name] = outline.info.id, spool.tell()
        faults[name] = [in_task(name, fault) for fault in outline.faults]
        fitting.update(outline.fitting)
        pickle.dump(outline, spool)
        return name, None

    limits, jobs, progress = request.limits, request.jobs, request.progress
    with PackSource([found], limits, parts=offered, jobs=jobs, progress=progress, excluding=True) as source:
        source.map(partial(_task_outline, Request(limits=limits, in_pack=True)), None, store)
        for own in source.own:
            pack.own = one_bundle(outline_of(own, Request(limits=limits, pack=True)))
            _complete(pack, own, limits)
    pack.own.fitting = fitting
    pack.own.faults += [*source.findings, *(fault for each in faults.values() for fault in each)]
    return pack


def _task_outline(request: Request, task: TaskSource) -> tuple[str, Outline | None]:
    return encodable(task.name), one_bundle(outline_of(task.source, request, task.parts))


def _complete(pack: PackOutline, source: Source, limits: Limits) -> None:
    """Add what needs both the pack's own files and its tasks: the splits, the other volumes and the pack's id."""
    own, received = pack.own, receive(source, Request(limits=limits, excluding=True, pack=True))
    own.files.pop(TASKS, None)
    try:
        splits = parse_pack_manifest(own.fields).splits if own.fields else {}
        pack.splits = {name: side for side, names in splits.items() for name in names}
        if elsewhere := _in_other_volumes(received.documents, pack):
            listing = parse_listing(received.documents.get(LISTING, b""), limits)
            listed = ((name, listing.get(f"{TASKS}/{name}")) for name in elsewhere)
            pack.ids |= {name: f"sha256:{entry.sha256}" for name, entry in listed if entry}
    except Refusal as refusal:
        own.faults.append(refusal.finding)
    marks = [Entry("b", 0, each.removeprefix("sha256:"), f"{TASKS}/{name}") for name, each in pack.ids.items() if each]
    entries = [entry for path, entry in received.entries.items() if path in own.files]
    known = own.info.id and len(marks) == len(pack.ids)
    identity = bundle_id(encode_listing(in_listing_order([*entries, *marks]))) if known else None
    own.info = structs.replace(own.info, id=identity)


def _in_other_volumes(documents: dict[str, bytes], pack: PackOutline) -> list[str]:
    with suppress(ValueError, LookupError, TypeError, RecursionError, msgspec.MsgspecError):
        volumes = msgspec.convert(msgspec.json.decode(documents[STATEMENT])["predicate"]["volumes"], list[list[str]])
        return [name for names in volumes if pack.offsets.keys().isdisjoint(names) for name in names]
    return []


def _pack_differences(old: PackOutline, new: PackOutline) -> tuple[Changes, list[Finding]]:
    changes, tasks, findings = differences(old.own, new.own), [], list[Finding]()
    # Each task says where it went, which the two whole lists would only repeat.
    changes.fields = [each for each in changes.fields if each.field.partition(".")[0] != "splits"]
    for name in sorted({*old.ids, *new.ids}):
        before, after = old.splits.get(name), new.splits.get(name)
        if name not in old.ids or name not in new.ids:
            tasks.append(TaskChange(name, "added" if name in new.ids else "removed", (), before, after))
            continue
        if change := _task_change(name, old, new, changes, findings):
            tasks.append(structs.replace(change, old_split=before, new_split=after))
        elif before != after:
            tasks.append(TaskChange(name, "moved", (), before, after))
        if before and after and before != after:
            findings.append(PACK_SPLIT_MOVED.at(f"{TASKS}/{name}", f"It moved from {before[:80]} to {after[:80]}."))
    changes.tasks, changes.roles = tasks, in_order([*changes.roles, *(role for each in tasks for role in each.roles)])
    for label, pack in (("OLD", old), ("NEW", new)):
        if unread := len(pack.ids) - len(pack.offsets):
            message = f"{label} lacks the volumes with {counted(unread, 'task')}, of which only the ids were compared."
            findings.append(PACK_VOLUME_MISSING.at(TASKS, message, "Extract all its volumes into one folder."))
    if changes.any():
        findings += [*succession(old.own, new.own), *_follows(old.own, new.own)]
    return changes, findings


def _task_change(
    name: str, old: PackOutline, new: PackOutline, whole: Changes, findings: list[Finding]
) -> TaskChange | None:
    """Adds the task's own changes to those of the `whole`, and their consequences to `findings`."""
    if old.ids[name] and old.ids[name] == new.ids[name]:
        return None
    if name not in old.offsets or name not in new.offsets:
        return TaskChange(name, "changed" if old.ids[name] and new.ids[name] else "unknown")
    before, after = old.task(name), new.task(name)
    changes = differences(before, after)
    findings += (in_task(name, finding) for finding in consequences(before, after, changes))
    whole.withheld += (in_task(name, part) for part in changes.withheld)
    if not changes.any():
        return TaskChange(name, "unknown") if any(part.change == "unknown" for part in changes.withheld) else None
    findings += (in_task(name, finding) for finding in succession(before, after))
    for change in changes.files:
        origin = change.old_path and f"{TASKS}/{name}/{change.old_path}"
        whole.files.append(structs.replace(in_task(name, change), old_path=origin))
    whole.fields += (in_task(name, each) for each in changes.fields)
    whole.rewards += (in_task(name, each) for each in changes.rewards)
    return TaskChange(name, "changed", tuple(changes.roles))


def _follows(old: Outline, new: Outline) -> Iterator[Finding]:
    """A pack comes after the old one, or takes its place in the chain."""
    previous, earlier = new.fields.get("previous"), old.fields.get("previous")
    if old.is_known_as(previous):
        return
    if previous != earlier:
        had = f"OLD is {old.info.id or old.signed_id} and follows {earlier or 'none'}"
        message = f"NEW follows {previous or 'no delivery'}, but {had}."
        hint = "Compare deliveries that are next to each other, the earlier first, or correct `previous`."
        excused = not previous or old.is_known_as(new.fields.get("supersedes"))
        yield PACK_CHAIN_BROKEN.at(MANIFEST, message, hint, severity="warning" if excused else "error")


@explaining_os_errors()
def diff(
    old: StrPath,
    new: StrPath,
    *,
    with_parts: Paths = None,
    strict: bool = False,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Say what changed between two versions, by role, and what follows from it. Differences alone are no failure.

    Args:
        old: The earlier version: a folder or an archive, signed or not.
        new: The later version. Both are packs, or neither.
        with_parts: The withheld parts of either, in any order.
        strict: Whether warnings fail.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report, with the details in `changes`.

    Raises:
        UsageError: A path does not exist, or only one of the two is a pack.
        BundlekitError: A file cannot be read or written.
    """
    paths, offered = (existing(old), existing(new)), existing_parts(with_parts)
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress)
    with ExitStack() as spools:
        before, after = (_read(path, request, offered, spools) for path in paths)
        first, second = (side.own if isinstance(side, PackOutline) else side for side in (before, after))
        if faults := [*_with_side("OLD", first.faults), *_with_side("NEW", second.faults)]:
            return conclude("diff", second.info, [judged("container", faults)], faults)
        if isinstance(before, PackOutline) and isinstance(after, PackOutline):
            changes, findings = _pack_differences(before, after)
        elif isinstance(before, Outline) and isinstance(after, Outline):
            changes = differences(before, after)
            findings = [*consequences(before, after, changes), *(succession(before, after) if changes.any() else ())]
        else:
            pack = paths[isinstance(after, PackOutline)]
            raise UsageError(f"Only {pack} is a pack. Give two packs, or one of the folders in its {TASKS}/.")
    findings += _about_inputs(first, second, bool(offered))
    checks = [*_lineage(first, second, changes, findings), *_withheld(changes), _UNVERIFIED]
    return conclude("diff", second.info, checks, findings, strict=strict, caveat=_summary(changes), changes=changes)


def _read(path: Path, request: Request, offered: list[Path], spools: ExitStack) -> Outline | PackOutline:
    found = outline_of(path, request, offered)
    if not isinstance(found, Pack):
        return found
    return _pack_outline(found, request, offered, spools.enter_context(tempfile.TemporaryFile()))


def _with_side(side: str, findings: list[Finding]) -> list[Finding]:
    return [structs.replace(finding, message=f"In {side}: {finding.message}") for finding in findings]


def _about_inputs(old: Outline, new: Outline, parts_given: bool) -> list[Finding]:
    findings, offered = [], {*old.fitting, *new.fitting}
    if (parts_given and not offered) or not all(old.fitting.get(each) or new.fitting.get(each) for each in offered):
        message = "A part that was given with --with belongs to neither version, or cannot be read."
        findings.append(TREE_FILE_UNEXPECTED.at("", message, "Ask the vendor for the parts that go with these ids."))
    for label, side in (("OLD", old), ("NEW", new)):
        if side.signed_id and side.info.id not in (None, side.signed_id):
            message = f"{label} has changed since it was signed as {side.signed_id}. It was compared as it is now."
            hint = "Sign it again if it is yours. If not, `bundlekit verify` says what differs."
            findings.append(PROVENANCE_MISMATCH.at("", message, hint, severity="warning" if side is old else "note"))
    return findings


def _lineage(old: Outline, new: Outline, changes: Changes, findings: list[Finding]) -> list[Check]:
    checks = []
    for name, code in list(_LINEAGE_CHECKS.items())[: 1 + (changes.tasks is not None)]:
        claimed = new.fields.get(name)
        check = judged(name, [finding for finding in findings if finding.code == code], "it names OLD")
        if check.status == "pass" and not old.is_known_as(claimed):
            check = Check(name, "skipped", "it names a bundle that was not given" if claimed else "NEW names none")
        checks.append(check)
    return checks


def _withheld(changes: Changes) -> list[Check]:
    absent = sum(bool(part.absent) for part in changes.withheld)
    detail = f"the files of {counted(absent, 'absent part')}: give the parts with --with"
    return [Check("withheld", "skipped", detail)] if absent else []


def _summary(changes: Changes) -> str:
    if changes.tasks:
        counts = Counter(task.change for task in changes.tasks)
        return "tasks: " + ", ".join(f"{count:,} {change}" for change, count in sorted(counts.items()))
    if changes.any():
        return f"changed: {', '.join(changes.roles)}"
    if any(part.change == "unknown" for part in changes.withheld):
        return "no differences in what is at hand"
    return "no differences"
