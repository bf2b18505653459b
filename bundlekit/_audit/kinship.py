"""Is a task in a pack twice, or a family on both sides of a split?"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from bundlekit._audit.families.model import Link, Traits
from bundlekit._findings.content_codes import (
    PACK_SPLIT_LEAK,
    PACK_SPLIT_UNASSIGNED,
    PACK_TASK_DUPLICATE,
    PACK_TASK_SIMILAR,
)
from bundlekit._findings.findings import Finding
from bundlekit._integrity.names import MANIFEST, TASKS
from bundlekit._report.report import Check, judged
from bundlekit._task.pack_manifest import PackManifest
from bundlekit._util.units import counted

if TYPE_CHECKING:
    from bundlekit._audit.families.families import Families

TRAIN, EVAL = "train", "eval"

Splits = Mapping[str, Sequence[str]]

_NAMED = 5


def kinship_findings(manifest: PackManifest, traits: Mapping[str, Traits]) -> Iterator[Finding]:
    """A finding at tasks/NAME counts against that task."""
    from bundlekit._audit.families.copies import copies
    from bundlekit._audit.families.families import families_of

    names = sorted(traits)
    tasks = [traits[name] for name in names]
    links = copies(tasks)
    yield from duplicates(names, links)
    if any(manifest.splits.values()):
        yield from leaks(names, families_of(tasks, links), manifest.splits)
        assigned = {name for side in manifest.splits.values() for name in side}
        if left := [name for name in names if name not in assigned]:
            yield PACK_SPLIT_UNASSIGNED.at(MANIFEST, f"No split names {counted(len(left), 'task')}: {_some(left)}.")


def kinship_check(findings: list[Finding], traits: Mapping[str, Traits], listed: int) -> Check:
    check = judged("kinship", findings, f"no duplicate and no split family among {counted(len(traits), 'task')}")
    gaps = not_compared(traits.values(), listed)
    return Check("kinship", "skipped", f"no fault shown, but {gaps}") if gaps and check.status == "pass" else check


def not_compared(tasks: Iterable[Traits], listed: int) -> str:
    gaps = Counter(map(_gap, tasks))
    gaps["not compared: unreadable, or not at hand"] = listed - gaps.total()
    return "; ".join(f"{counted(count, 'task')} {gap}" for gap, count in gaps.items() if gap and count > 0)


def duplicates(names: Sequence[str], links: Iterable[Link]) -> Iterator[Finding]:
    """`links` are sorted, so each copy is blamed once, with the first task that it repeats."""
    blamed = -1
    for link in links:
        path, other = f"{TASKS}/{names[link.later]}", names[link.earlier]
        if not link.is_sure:
            yield PACK_TASK_SIMILAR.at(path, f"It may repeat {other}: {link.why}.", severity=link.severity)
        elif link.later != blamed:
            blamed = link.later
            yield PACK_TASK_DUPLICATE.at(path, f"It repeats {other}: {link.why}.")


def leaks(names: Sequence[str], families: "Families", splits: Splits) -> Iterator[Finding]:
    """In a family on several sides, those outside `train` are blamed: it is they that are spoilt."""
    order = sorted(splits, key=lambda side: (side != TRAIN, side))
    side_of: dict[str, str] = {}
    for side in order:
        for name in dict.fromkeys(splits[side]):
            if side_of.setdefault(name, side) != side:
                yield PACK_SPLIT_LEAK.at(f"{TASKS}/{name}", f"It is in both {side_of[name]!r} and {side!r}.")
    kept, spoilt = [], []
    for family in families.groups():
        sides = {row: side_of[names[row]] for row in family if names[row] in side_of}
        if len(found := set(sides.values())) > 1:
            home = min(found, key=order.index)
            kept += [row for row, side in sides.items() if side == home]
            spoilt += [row for row, side in sides.items() if side != home]
    ways = families.ways_to(kept) if spoilt else {}
    for row in sorted(spoilt):
        goal, step, why = ways[row]
        name, other = names[row], names[goal]
        how = why if step == goal else f"it is linked through {names[step]} ({why})"
        message = f"It is in {side_of[name]!r}, and {other} of the same family is in {side_of[other]!r}: {how}."
        yield PACK_SPLIT_LEAK.at(f"{TASKS}/{name}", message)


def _gap(task: Traits) -> str:
    if task.solved_by == "withheld" or task.hides_repo:
        return "compared without the withheld solution or repo (give it with --with)"
    if not task.instruction and not task.solution:
        return "compared only for exact copies and similar files, having no instruction or solution"
    return "" if task.solution else "compared without a solution, having none"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + ", ..." * (len(names) > _NAMED)
