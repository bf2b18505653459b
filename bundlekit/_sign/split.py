"""`split`: assign whole families of a pack's tasks to train or eval."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from blake3 import blake3
from msgspec.structs import replace

from bundlekit._audit.families import (
    EVAL,
    Splits,
    choose_families,
    duplicate_findings,
    not_compared,
    split_leaks,
)
from bundlekit._audit.traits import Traits, traits_of
from bundlekit._bundle.load import load, load_or_find_pack
from bundlekit._bundle.opening import Pack
from bundlekit._bundle.packs import NO_TASKS, PackSource, TaskSource, in_task
from bundlekit._findings.content_codes import PACK_SPLIT_UNEVEN
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding, encodable, has_error
from bundlekit._integrity.listing import LISTING, MANIFEST
from bundlekit._report.report import BundleInfo, Check, Report, conclude, judged
from bundlekit._task.manifest import PACK_FORMAT, TRAIN, manifest_fields, parse_pack_manifest, stage_manifest
from bundlekit._util.arguments import Paths, StrPath, existing_folder, existing_parts
from bundlekit._util.concurrent_edits import locked
from bundlekit._util.files import Staging
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted
from bundlekit._util.workers import job_count

_TOLERANCE = 0.1
"""How far from the number of tasks asked for, as a share of it, is close enough to go without a warning."""


@explaining_os_errors()
def split(
    folder: StrPath,
    *,
    eval: float,
    with_parts: Paths = None,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Assign whole families of tasks to `train` or `eval`, and write that into the pack's manifest.

    Earlier assignments are kept. On an error nothing is written.

    Args:
        folder: The pack.
        eval: The share of the tasks to hold out, from 0 to 1.
        with_parts: Withheld parts that are not in the folder, as archives or folders.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report. It fails if a family is already on two sides.

    Raises:
        UsageError: The folder is not a pack, or `eval` is out of range.
        BundlekitError: The manifest's `splits` changed meanwhile, or a file cannot be read or written.
    """
    if not isinstance(eval, int | float) or not 0 <= eval <= 1:
        raise UsageError(f"The share for eval is {eval!r}, but must be from 0 to 1. For a fifth, give 0.2.")
    root, parts, limits = existing_folder(folder), existing_parts(with_parts), limits or Limits()
    info = BundleInfo(encodable(root.resolve().name), PACK_FORMAT)
    try:
        found = _as_pack(root, limits)
        path = found.path / MANIFEST
        fields = manifest_fields(path.read_bytes(), limits)
        manifest = parse_pack_manifest(fields)
    except Refusal as refusal:
        return conclude("split", info, findings=[refusal.finding])
    info = BundleInfo(manifest.id, PACK_FORMAT)
    with PackSource([found], limits, parts=parts, jobs=job_count(jobs), progress=progress, excluding=True) as source:
        traits, faults = _read_tasks(source)
    if faults:
        return conclude("split", info, findings=faults)
    splits, checks, findings = _assigned(traits, manifest.splits, eval)
    if has_error(findings):
        return conclude("split", info, checks, findings)
    caveat = ", ".join(f"{len(names):,} {side}" for side, names in splits.items())
    if splits == manifest.splits:
        return conclude("split", info, checks, findings, caveat=f"{caveat}, as before")
    with locked(found.path, progress), Staging() as staging:
        stage_manifest(staging, found.path, fields, fields | {"splits": splits}, limits, whole="splits")
        staging.commit()
    if gone := {name for names in manifest.splits.values() for name in names} - traits.keys():
        caveat += f"; dropped {counted(len(gone), 'name')} that no task in the folder has"
    caveat += "; now sign the pack again" if (found.path / LISTING).exists() else "; now sign the pack"
    return conclude("split", info, checks, findings, caveat=caveat, written=[encodable(str(path))])


def _as_pack(folder: Path, limits: Limits) -> Pack:
    with load_or_find_pack(folder, limits) as found:
        if isinstance(found, Pack):
            return found
        if found.manifest_fault and (folder / MANIFEST).exists():
            raise Refusal(found.manifest_fault)
    raise UsageError(f"{folder}: this is not a pack. Give the folder whose manifest has the format {PACK_FORMAT}.")


@dataclass(frozen=True)
class _TaskReader:
    limits: Limits

    def __call__(self, task: TaskSource) -> tuple[str, Traits | list[Finding]]:
        with load(task.source, self.limits, parts=task.parts, in_pack=True) as loaded:
            if loaded.whole and loaded.manifest:
                return task.name, traits_of(loaded)
            return task.name, [loaded.manifest_fault] if loaded.whole and loaded.manifest_fault else loaded.findings


def _read_tasks(source: PackSource) -> tuple[dict[str, Traits], list[Finding]]:
    """A task that cannot be read is a fault, since its family is unknown."""
    traits, faults = {}, []
    for name, result in source.map(_TaskReader(source.limits)):
        if isinstance(result, Traits):
            traits[encodable(name)] = result
        else:
            faults += [in_task(name, each) for each in result]
    faults += source.findings
    if not traits and not faults:
        faults.append(NO_TASKS)
    return traits, faults


def _assigned(
    traits: Mapping[str, Traits], before: Splits, share: float
) -> tuple[dict[str, list[str]], list[Check], list[Finding]]:
    from bundlekit._audit.duplicates import find_duplicates
    from bundlekit._audit.families import families_of

    names = sorted(traits)
    tasks = [traits[name] for name in names]
    links = find_duplicates(tasks)
    families = families_of(tasks, links)
    kept = {side: [name for name in listed if name in traits] for side, listed in before.items()}
    groups = [[names[row] for row in family] for family in families.groups()]
    largest = max(map(len, groups))
    findings = list(split_leaks(names, families, kept))
    checks = [judged("families", findings, f"{len(groups):,}, the largest of {counted(largest, 'task')}")]
    if gaps := not_compared(tasks, len(tasks)):
        checks.append(Check("kinship", "skipped", gaps))
    if findings:
        return {}, checks, findings
    splits = _sides(groups, kept, share)
    findings += [
        replace(each, severity="warning") if has_error([each]) else each for each in duplicate_findings(names, links)
    ]
    held, wanted = len(splits[EVAL]), share * len(names)
    one_sided = 0 < share < 1 and not (splits[EVAL] and splits[TRAIN])
    if one_sided or abs(held - wanted) >= max(1, _TOLERANCE * min(wanted, len(names) - wanted)):
        message = (
            f"Eval has {held:,} of {counted(len(names), 'task')}, {held / len(names):.1%}, not {share:.1%}. "
            f"The largest family has {counted(largest, 'task')}, and {sum(map(len, kept.values())):,} had a side."
        )
        findings.append(PACK_SPLIT_UNEVEN.at(MANIFEST, message))
    return splits, checks, findings


def _sides(families: list[list[str]], kept: Splits, share: float) -> dict[str, list[str]]:
    side_of = {name: side for side, names in kept.items() for name in names}
    splits: dict[str, list[str]] = {side: [] for side in (TRAIN, EVAL, *kept)}
    free = []
    for family in families:
        side = next((side_of[name] for name in family if name in side_of), None)
        if side is None:
            free.append(family)
        else:
            splits[side] += family
    free.sort(key=lambda family: blake3(family[0].encode()).digest())
    sizes = [len(family) for family in free]
    # Neither side is left empty if that can be helped.
    least, most = int(share > 0 and not splits[EVAL]), sum(sizes) - (share < 1 and not splits[TRAIN])
    held = choose_families(sizes, share * sum(map(len, families)) - len(splits[EVAL]), least, most)
    for place, family in enumerate(free):
        splits[EVAL if place in held else TRAIN] += family
    return {side: sorted(names) for side, names in splits.items()}
