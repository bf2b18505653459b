"""Compare two versions of one bundle: outline each, list the differences, and report what they invalidate."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal, get_args

from bundlekit._audit.binding import check_binding
from bundlekit._bundle.load import Loaded, loaded_from
from bundlekit._bundle.opening import Pack, one_bundle, open_source, receive
from bundlekit._bundle.request import Request
from bundlekit._bundle.spool import Source
from bundlekit._findings.content_codes import CLAIM_MISMATCH, EVIDENCE_STALE
from bundlekit._findings.delivery_codes import (
    CLAIM_SUPERSEDES_MISSING,
    CLAIM_VERSION_UNCHANGED,
    EVIDENCE_REWARD_MOVED,
    TREE_WITHHELD,
    TRIALS_OUTDATED,
)
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, encodable
from bundlekit._integrity.listing import EMPTY_DIGEST, FILE_KINDS, LISTING, MANIFEST, bundle_id, folders_of
from bundlekit._integrity.parts import PART_LISTING, part_holding, part_listing_path
from bundlekit._integrity.received import Received
from bundlekit._integrity.snapshot import Store
from bundlekit._report.report import BundleInfo
from bundlekit._report.sections import ChangeRole, Changes, FieldChange, FileChange, PartChange, RewardChange
from bundlekit._task.exclusions import counted_reward
from bundlekit._task.grading import trial_folders
from bundlekit._task.manifest import TASK_FORMAT, parse_task_manifest
from bundlekit._task.run_record import CHANGE, LOG, RUN_RECORD
from bundlekit._task.task import ENV, EVIDENCE, GOLD, TRAJECTORIES, Task, role_of
from bundlekit._task.trial_files import TRAJECTORY
from bundlekit._util.units import counted

Files = dict[str, tuple[str, str]]
"""The kind and digest of each entry, by its path."""
_ROLES: dict[str, ChangeRole] = {
    "repo": "repo",
    "instruction": "instruction",
    "solution": "solution",
    "tests": "grader",
    "trajectory": "trajectories",
}
_SIDES: tuple[Literal["old", "new"], ...] = ("old", "new")
_GATE_INPUTS = ("repo", "environment", "solution", "grader", "declared reward")
_TRIAL_INPUTS = ("instruction", "repo", "grader", "declared reward")
_GRADING = (LOG, "reward.txt", "reward.json", RUN_RECORD)
_SWAP = "OLD supersedes or follows NEW: swap them."
_PART_STATES = {
    "changed": "This withheld part has another digest: it changed, or was signed with a new salt. It is",
    "unknown": "Whether this withheld part changed cannot be told. It is",
    "added": "This withheld part is new. It is",
    "removed": "This withheld part was removed. It is",
}


@dataclass
class Outline:
    """What `diff` keeps of one bundle once its bytes have been read."""

    info: BundleInfo
    signed_id: str | None
    """The id of the listing that it carries, whether or not the files still match that."""
    fields: dict[str, Any]
    files: Files
    faults: list[Finding]
    """Why it cannot be compared."""
    parts: dict[str, str | None]
    """The salted digest of each withheld folder, if that was ever signed."""
    absent: list[str]
    fitting: dict[str, bool] = field(default_factory=dict)
    """For each part that was offered, by its digests, whether it belongs here."""
    gates: dict[str, str] = field(default_factory=dict)
    trials: list[str] = field(default_factory=list)
    rewards: dict[str, float | None] = field(default_factory=dict)
    fresh: dict[str, bool] = field(default_factory=dict)
    """For each folder whose run.json settles it, whether the run was made against these bytes."""

    def is_known_as(self, identity: object) -> bool:
        return identity is not None and identity in (self.info.id, self.signed_id)


def outline_of(source: Source, request: Request, offered: Sequence[Source] = ()) -> Outline | Pack:
    """Of the `offered` parts, which may be another version's, only its own are read."""
    outline = _read_outline(source, request)
    if isinstance(outline, Pack):
        return outline
    own = []
    for part in offered:
        digests = _listing_digests(receive(part, replace(request, progress=None)))
        fits = outline.fitting[" ".join(digests)] = bool(digests) and set(digests) <= set(outline.parts.values())
        if fits:
            own.append(part)
    if not (own and outline.absent):
        return outline
    return replace(one_bundle(_read_outline(source, replace(request, parts=own))), fitting=outline.fitting)


def _read_outline(source: Source, request: Request) -> Outline | Pack:
    with closing(Store()) as store:
        found = open_source(source, replace(request, store=store, excluding=True))
        if isinstance(found, Pack):
            return found
        return _outline(found, loaded_from(found, store, request.limits)[0], request)


def _listing_digests(part: Received) -> list[str]:
    listings = (data for path, data in part.documents.items() if PART_LISTING.fullmatch(path))
    return sorted(hashlib.sha256(data).hexdigest() for data in listings)


def _outline(received: Received, loaded: Loaded, request: Request) -> Outline:
    documents, absent = received.documents, list(loaded.snapshot.absent)
    faults = [finding for finding in received.findings if finding.severity == "error"]
    # Any folder can be compared, but not one whose manifest would be misread.
    if loaded.manifest_fault and loaded.manifest_fault.code != "layout.missing" and received.whole:
        faults.append(loaded.manifest_fault)
    parts = {
        path: entry.sha256 if path in absent or part_listing_path(path) in documents else None
        for path, entry in loaded.public.items()
        if entry.kind == "w"
    }
    files = {path: (entry.kind, entry.sha256) for path, entry in loaded.snapshot.entries.items()}
    signed_id = bundle_id(documents[LISTING]) if LISTING in documents else None
    outline = Outline(loaded.info, signed_id, loaded.fields, files, faults, parts, absent)
    if loaded.info.format == TASK_FORMAT and not faults:
        try:
            _add_runs(outline, Task(loaded.snapshot, parse_task_manifest(loaded.fields), request.limits))
        except Refusal as refusal:
            faults.append(refusal.finding)
    return outline


def _add_runs(outline: Outline, task: Task) -> None:
    outline.gates, outline.trials = task.gate_folders(), trial_folders(task)
    runs = {folder: [folder] for folder in (*outline.gates, GOLD) if task.snapshot.under(folder)}
    runs |= {f"{TRAJECTORIES}/{run}": trials for run in task.manifest.runs if (trials := task.trial_folders(run))}
    for path, folders in runs.items():
        rewards = [reward for folder in folders if (reward := counted_reward(task, folder)) is not None]
        with suppress(OverflowError):
            outline.rewards[path] = round(fmean(rewards), 4) if rewards else None
    records = {f"{folder}/{RUN_RECORD}": folder for folder in (*outline.gates, *outline.trials)}
    if task.snapshot.absent or not any(map(task.snapshot.is_file, records)):
        return
    findings = check_binding(task).findings
    doubted = {finding.path for finding in findings}
    outline.fresh = {folder: True for path, folder in records.items() if path in outline.files and path not in doubted}
    stale = (each.path for each in findings if each.code == EVIDENCE_STALE.code and each.path in records)
    outline.fresh |= {records[path]: False for path in stale}


def differences(old: Outline, new: Outline) -> Changes:
    hidden, is_task = [*old.absent, *new.absent], TASK_FORMAT in (old.info.format, new.info.format)
    before, after = (
        {path: entry for path, entry in side.files.items() if not part_holding(path, hidden)} for side in (old, new)
    )
    files = sorted(_files(before, after, is_task), key=lambda change: change.path)
    parts = [_part(path, old, new, files) for path in sorted({*old.parts, *new.parts})]
    roles = {change.role for change in files}
    roles |= {_role_in_task(f"{part.path}/*") if is_task else "other" for part in parts if _is_unseen_change(part)}
    rewards = [
        RewardChange(path, old.rewards[path], reward)
        for path, reward in new.rewards.items()
        if old.rewards.get(path, reward) != reward and not any(f"{each}/".startswith(f"{path}/") for each in hidden)
    ]
    return Changes(
        old_name=old.info.name,
        old_id=old.info.id,
        roles=in_order(roles),
        files=files,
        fields=list(_fields(old.fields, new.fields, "")),
        rewards=rewards,
        withheld=parts,
    )


def _is_unseen_change(part: PartChange) -> bool:
    return bool(part.absent) and part.change not in ("unchanged", "unknown")


def in_order(roles: Iterable[ChangeRole]) -> list[ChangeRole]:
    return sorted(set(roles), key=get_args(ChangeRole).index)


def _role_in_task(path: str) -> ChangeRole:
    if role := _ROLES.get(role_of(path)):
        return role
    if path.startswith(f"{ENV}/"):
        return "documents" if path == f"{ENV}/README.md" else "environment"
    return "evidence" if path.startswith(f"{EVIDENCE}/") else _plain_role(path)


def _plain_role(path: str) -> ChangeRole:
    if path == MANIFEST:
        return "manifest"
    return "documents" if "/" not in path and path.lower().endswith((".md", ".rst", ".pdf")) else "other"


def _files(old: Files, new: Files, is_task: bool) -> Iterator[FileChange]:
    role = _role_in_task if is_task else _plain_role
    # A folder that was filled or emptied is told by its files.
    filled = folders_of([*old, *new])
    gone, come = (
        {path: entry for path, entry in one.items() if path not in other and not (entry[0] == "d" and path in filled)}
        for one, other in ((old, new), (new, old))
    )
    for path, (kind, digest) in new.items():
        if (was := old.get(path)) and was != (kind, digest):
            mode_only = was[1] == digest and kind in FILE_KINDS and was[0] in FILE_KINDS
            yield FileChange(encodable(path), role(path), "mode" if mode_only else "changed")
    for path, origin in _renames(gone, come, is_task):
        del gone[origin], come[path]
        yield FileChange(encodable(path), role(path), "renamed", encodable(origin))
    yield from (FileChange(encodable(path), role(path), "removed") for path in gone)
    yield from (FileChange(encodable(path), role(path), "added") for path in come)


def _renames(gone: Files, come: Files, is_task: bool) -> list[tuple[str, str]]:
    """Pairs with the same bytes and role: first those that kept their own name, as in a folder that was moved."""
    pairs: dict[str, str] = {}
    for by_name in (True, False):
        origins, taken = defaultdict(list), set(pairs.values())
        for path in reversed(gone):
            if path not in taken and gone[path][1] != EMPTY_DIGEST:
                origins[_likeness(path, gone, is_task, by_name)].append(path)
        for path in come:
            if path not in pairs and (found := origins.get(_likeness(path, come, is_task, by_name))):
                pairs[path] = found.pop()
    return list(pairs.items())


def _likeness(path: str, files: Files, is_task: bool, by_name: bool) -> tuple[object, ...]:
    kind, digest = files[path]
    return digest, kind == "l", is_task and _role_in_task(path), by_name and path.rpartition("/")[2]


def _fields(old: dict[str, Any], new: dict[str, Any], prefix: str) -> Iterator[FieldChange]:
    for name in dict.fromkeys([*new, *old]):
        before, after = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _fields(before, after, f"{prefix}{name}.")
        elif before != after or isinstance(before, bool) != isinstance(after, bool):
            yield FieldChange(MANIFEST, encodable(prefix + name), _encodable(before), _encodable(after))


def _encodable(value: Any) -> Any:
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _part(path: str, old: Outline, new: Outline, files: list[FileChange]) -> PartChange:
    absent = tuple(name for name, side in zip(_SIDES, (old, new), strict=True) if part_holding(path, side.absent))
    in_old, in_new = (
        any(part_holding(each, [path]) for each in (*side.parts, *side.files)) or bool(part_holding(path, side.absent))
        for side in (old, new)
    )
    if in_old != in_new:
        return PartChange(path, "added" if in_new else "removed", absent)
    if not absent and not any(part_holding(each, [path]) for each in (*old.absent, *new.absent)):
        touched = any(part_holding(each, [path]) for change in files for each in (change.path, change.old_path or ""))
        return PartChange(path, "changed" if touched else "unchanged", absent)
    before, after = old.parts.get(path), new.parts.get(path)
    if not (before and after):
        return PartChange(path, "unknown", absent)
    return PartChange(path, "unchanged" if before == after else "changed", absent)


def consequences(old: Outline, new: Outline, changes: Changes) -> Iterator[Finding]:
    seen: set[str] = {change.role for change in changes.files if change.change != "mode"}
    seen |= {"declared reward" for change in changes.fields if change.field.partition(".")[0] == "reward"}
    unseen: set[str] = {_role_in_task(f"{part.path}/*") for part in changes.withheld if _is_unseen_change(part)}
    yield from _gates_were_rerun(old, new, seen, unseen)
    yield from _trials_were_rerun(old, new, seen | unseen)
    yield from _withheld_runs_were_rerun(new, changes, seen, unseen)
    for moved in changes.rewards:
        before, after = ("none" if reward is None else f"{reward:.4f}" for reward in (moved.old, moved.new))
        what = "mean reward" if moved.path.startswith(TRAJECTORIES) and moved.path != GOLD else "reward"
        yield EVIDENCE_REWARD_MOVED.at(moved.path, f"Its {what} went from {before} to {after}.")
    for part in changes.withheld:
        if part.absent and part.change != "unchanged":
            sides = " and ".join(side.upper() for side in part.absent)
            message = f"{_PART_STATES[part.change]} absent from {sides}, so its files were not compared."
            yield TREE_WITHHELD.at(part.path, message, "Give the parts of both versions, each with --with.")


def succession(old: Outline, new: Outline) -> Iterator[Finding]:
    """Does `new`, whose content differs, say so?"""
    if not (old.fields and new.fields):
        return
    claimed, old_id = new.fields.get("supersedes"), old.info.id or old.signed_id
    swapped = any(new.is_known_as(old.fields.get(name)) for name in ("supersedes", "previous"))
    if claimed and not old.is_known_as(claimed):
        message = f"`supersedes` names {claimed}, but OLD {f'is {old_id}' if old_id else 'was never signed'}."
        hint: str | None = _SWAP if swapped else "Compare with the bundle that it names, or correct it."
        yield CLAIM_MISMATCH.at(MANIFEST, message, hint)
    elif not claimed and not old.is_known_as(new.fields.get("previous")):
        line = f'Write "supersedes": "{old_id}" in the new manifest.' if old_id else None
        hint = _SWAP if swapped else line
        yield CLAIM_SUPERSEDES_MISSING.at(MANIFEST, "The content differs, but NEW names no bundle it replaces.", hint)
    if all(old.fields[name] == new.fields[name] for name in ("id", "version")):
        message = f"The content changed, but the version is still {new.fields['version'][:80]}."
        yield CLAIM_VERSION_UNCHANGED.at(MANIFEST, message)


def _gates_were_rerun(old: Outline, new: Outline, seen: set[str], unseen: set[str]) -> Iterator[Finding]:
    for folder, kind in new.gates.items():
        fresh = new.fresh.get(folder)
        if fresh or (fresh is None and not _carried_over(old, new, folder, _GRADING)):
            continue
        # A run.json binds even a nop to the solution, which it never applies.
        inputs = [name for name in _GATE_INPUTS if fresh is False or (name, kind) != ("solution", "nop")]
        causes = [name for name in inputs if name in seen | unseen]
        patch = f"{folder}/{CHANGE}"
        if folder in old.gates and old.files.get(patch, "  ")[1] != new.files.get(patch, "  ")[1]:
            causes.append(f"gate's {CHANGE}")
        if causes:
            # An edit to task.toml or the Dockerfile may touch no result, and a new salt touches none.
            yield _stale(folder, causes, sure=fresh is False or bool(set(causes) - {"environment"} - (unseen - seen)))


def _trials_were_rerun(old: Outline, new: Outline, changed: set[str]) -> Iterator[Finding]:
    outdated: dict[str, list[list[str]]] = defaultdict(list)
    for folder in new.trials:
        if fresh := new.fresh.get(folder):
            continue
        ungraded = fresh is False or _carried_over(old, new, folder, _GRADING)
        has_trajectory = f"{folder}/{TRAJECTORY}" in new.files
        unplayed = _carried_over(old, new, folder, [TRAJECTORY]) if has_trajectory else ungraded
        # A trial can be graded again without being run again, and a new one may well get the same log.
        kept = {"instruction": unplayed, "repo": unplayed}
        if causes := [name for name in _TRIAL_INPUTS if name in changed and kept.get(name, unplayed and ungraded)]:
            outdated[folder if folder == GOLD else folder.rpartition("/")[0]].append(causes)
    for run, trials in outdated.items():
        which = "the gold trajectory" if run == GOLD else counted(len(trials), "trial")
        what = _listed(name for each in trials for name in each)
        yield TRIALS_OUTDATED.at(run, f"The {what} changed after {which} had been made.")


def _withheld_runs_were_rerun(new: Outline, changes: Changes, seen: set[str], unseen: set[str]) -> Iterator[Finding]:
    """A part that is not at hand, but has its old digest, holds no new run."""
    for part in changes.withheld:
        if not (part.change == "unchanged" and part.path in new.absent and part.path.count("/") < 2):
            continue
        if part_holding(part.path, [EVIDENCE]) and (causes := [each for each in _GATE_INPUTS if each in seen | unseen]):
            yield _stale(part.path, causes, sure=bool(seen.intersection(causes) - {"environment", "solution"}))
        if part_holding(part.path, [TRAJECTORIES]) and (causes := [c for c in _TRIAL_INPUTS if c in seen | unseen]):
            yield TRIALS_OUTDATED.at(part.path, f"The {_listed(causes)} changed, but these withheld trials did not.")


def _stale(folder: str, causes: list[str], *, sure: bool) -> Finding:
    message = f"The {_listed(causes)} changed, the evidence was not rerun."
    hint = "Run `bundlekit record` on the new version, and sign it again."
    return EVIDENCE_STALE.at(folder, message, hint, severity="error" if sure else "warning")


def _carried_over(old: Outline, new: Outline, folder: str, names: Iterable[str]) -> bool:
    paths = [path for name in names if (path := f"{folder}/{name}") in new.files]
    return bool(paths) and all(path in old.files and old.files[path][1] == new.files[path][1] for path in paths)


def _listed(names: Iterable[str]) -> str:
    *most, last = dict.fromkeys(names)
    return f"{', '.join(most)} and {last}" if most else last
