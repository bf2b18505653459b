"""What the differences between two versions mean for whoever relies on the new one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from bundlekit._findings.codes.envelope import TREE_WITHHELD
from bundlekit._findings.codes.evidence import EVIDENCE_STALE
from bundlekit._findings.codes.history import (
    CLAIM_SUPERSEDES_MISSING,
    CLAIM_VERSION_UNCHANGED,
    EVIDENCE_REWARD_MOVED,
    TRIALS_OUTDATED,
)
from bundlekit._findings.codes.trials import CLAIM_MISMATCH
from bundlekit._findings.findings import Finding
from bundlekit._integrity.names import MANIFEST
from bundlekit._integrity.parts import part_holding
from bundlekit._report.sections.changes import Changes
from bundlekit._task.evidence.run_record import CHANGE, LOG, RUN_RECORD
from bundlekit._task.task import EVIDENCE, GOLD, TRAJECTORIES
from bundlekit._task.trials.trajectory import TRAJECTORY
from bundlekit._util.units import counted
from bundlekit._verify.versions.differences import is_unseen_change, role_in_task
from bundlekit._verify.versions.outline import Outline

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


def consequences(old: Outline, new: Outline, changes: Changes) -> Iterator[Finding]:
    seen: set[str] = {change.role for change in changes.files if change.change != "mode"}
    seen |= {"declared reward" for change in changes.fields if change.field.partition(".")[0] == "reward"}
    unseen: set[str] = {role_in_task(f"{part.path}/*") for part in changes.withheld if is_unseen_change(part)}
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
