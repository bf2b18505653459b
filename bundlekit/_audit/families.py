"""Group related tasks into families, which must stay on one side of a split (formats/families-1.md)."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from bundlekit._audit.traits import Redelivery, TaskLink, Traits
from bundlekit._findings.content_codes import (
    PACK_SPLIT_LEAK,
    PACK_SPLIT_UNASSIGNED,
    PACK_TASK_DUPLICATE,
    PACK_TASK_SIMILAR,
)
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import MANIFEST, TASKS
from bundlekit._report.report import Check, judged
from bundlekit._task.manifest import TRAIN, PackManifest
from bundlekit._util.units import counted

EVAL = "eval"

Splits = Mapping[str, Sequence[str]]

_NAMED = 5


class Families:
    """Disjoint sets of rows, which remember the links that joined them."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))
        self._links: list[TaskLink] = []

    def head(self, row: int) -> int:
        """The first row of its family."""
        parents = self._parents
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    def joined(self, one: int, other: int) -> bool:
        return self.head(one) == self.head(other)

    def join(self, links: Iterable[TaskLink]) -> None:
        for link in links:
            low, high = sorted((self.head(link.later), self.head(link.earlier)))
            if low != high:
                self._parents[high] = low
                self._links.append(link)

    def groups(self) -> list[list[int]]:
        members: defaultdict[int, list[int]] = defaultdict(list)
        for row in range(len(self._parents)):
            members[self.head(row)].append(row)
        return list(members.values())

    def routes_to(self, goals: Iterable[int]) -> dict[int, tuple[int, int, str]]:
        """For each other row in the goals' families: the nearest goal, the next row on the way there, and why."""
        adjacent: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
        for later, earlier, why, _ in self._links:
            adjacent[later].append((earlier, why))
            adjacent[earlier].append((later, why))
        routes = {goal: (goal, goal, "") for goal in goals}
        queue = deque(routes)
        while queue:
            row = queue.popleft()
            for neighbour, why in adjacent[row]:
                if neighbour not in routes:
                    routes[neighbour] = routes[row][0], row, why
                    queue.append(neighbour)
        return {row: route for row, route in routes.items() if route[0] != row}


def families_of(tasks: Sequence[Traits], copies: Iterable[TaskLink]) -> Families:
    from bundlekit._audit.duplicates import similar_repos

    families = Families(len(tasks))
    families.join(_equal((task.family for task in tasks), "they declare the same `family`"))
    families.join(_same_source(tasks))
    families.join(_equal((task.patch for task in tasks), "they have the same patch"))
    families.join(link for link in copies if link.is_sure)
    families.join(similar_repos([task.repo for task in tasks], families.joined))
    return families


def _on_known_repos(tasks: Sequence[Traits], boundary: int) -> Iterator[TaskLink]:
    """The tasks from `boundary` on whose repo is that of a task before it."""
    from bundlekit._audit.duplicates import similar_repos

    families = Families(len(tasks))
    families.join(similar_repos([task.repo for task in tasks], families.joined))
    families.join(_same_source(tasks))
    for row, (known, step, why) in families.routes_to(range(boundary)).items():
        yield TaskLink(row, known, why if step == known else "their repos are related through another new task")


def _same_source(tasks: Sequence[Traits]) -> Iterator[TaskLink]:
    return _equal((task.source for task in tasks), "they have the same `source.name`")


def _equal(keys: Iterable[Hashable], why: str) -> Iterator[TaskLink]:
    first: dict[Hashable, int] = {}
    for row, key in enumerate(keys):
        if key and first.setdefault(key, row) != row:
            yield TaskLink(row, first[key], why)


def families_findings(manifest: PackManifest, traits: Mapping[str, Traits]) -> Iterator[Finding]:
    """A finding at tasks/NAME counts against that task."""
    from bundlekit._audit.duplicates import find_duplicates

    names = sorted(traits)
    tasks = [traits[name] for name in names]
    links = find_duplicates(tasks)
    yield from duplicate_findings(names, links)
    if any(manifest.splits.values()):
        yield from split_leaks(names, families_of(tasks, links), manifest.splits)
        assigned = {name for side in manifest.splits.values() for name in side}
        if left := [name for name in names if name not in assigned]:
            yield PACK_SPLIT_UNASSIGNED.at(MANIFEST, f"No split names {counted(len(left), 'task')}: {_some(left)}.")


def families_check(findings: list[Finding], traits: Mapping[str, Traits], listed: int) -> Check:
    check = judged("kinship", findings, f"no duplicate and no split family among {counted(len(traits), 'task')}")
    gaps = not_compared(traits.values(), listed)
    if gaps and check.status == "pass":
        return Check("kinship", "skipped", f"no fault shown, but {gaps}")
    return check


def not_compared(tasks: Iterable[Traits], listed: int) -> str:
    gaps = Counter(map(_gap, tasks))
    gaps["not compared: unreadable, or not at hand"] = listed - gaps.total()
    return "; ".join(f"{counted(count, 'task')} {gap}" for gap, count in gaps.items() if gap and count > 0)


def duplicate_findings(names: Sequence[str], links: Iterable[TaskLink]) -> Iterator[Finding]:
    """`links` are sorted, so each copy is reported once, with the first task that it repeats."""
    blamed = -1
    for link in links:
        path, other = f"{TASKS}/{names[link.later]}", names[link.earlier]
        if not link.is_sure:
            yield PACK_TASK_SIMILAR.at(path, f"It may repeat {other}: {link.why}.", severity=link.severity)
        elif link.later != blamed:
            blamed = link.later
            yield PACK_TASK_DUPLICATE.at(path, f"It repeats {other}: {link.why}.")


def split_leaks(names: Sequence[str], families: Families, splits: Splits) -> Iterator[Finding]:
    """If a family is on several sides, the findings go to its tasks outside `train`, whose results it spoils."""
    order = sorted(splits, key=lambda side: (side != TRAIN, side))
    side_of: dict[str, str] = {}
    for side in order:
        for name in dict.fromkeys(splits[side]):
            if side_of.setdefault(name, side) != side:
                yield PACK_SPLIT_LEAK.at(f"{TASKS}/{name}", f"It is in both {side_of[name]!r} and {side!r}.")
    kept, blamed = [], []
    for family in families.groups():
        sides = {row: side_of[names[row]] for row in family if names[row] in side_of}
        if len(found := set(sides.values())) > 1:
            home = min(found, key=order.index)
            kept += [row for row, side in sides.items() if side == home]
            blamed += [row for row, side in sides.items() if side != home]
    routes = families.routes_to(kept) if blamed else {}
    for row in sorted(blamed):
        goal, step, why = routes[row]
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
    return ", ".join([*names[:_NAMED], "..."] if len(names) > _NAMED else names)


def redeliveries(new: Mapping[str, Traits], earlier: Mapping[str, Traits]) -> Iterator[Redelivery]:
    """At most one for each new task, by name: the earlier task that it repeats, or else one on the same repo."""
    from bundlekit._audit.duplicates import find_duplicates

    old_names, new_names = sorted(earlier), sorted(new)
    names = [*old_names, *new_names]
    tasks = [*(earlier[name] for name in old_names), *(new[name] for name in new_names)]
    found = {link.later: link._replace(severity="note") for link in _on_known_repos(tasks, len(earlier))}
    found |= {link.later: link for link in find_duplicates(tasks, len(earlier))}
    for _, link in sorted(found.items()):
        yield Redelivery(names[link.later], names[link.earlier], link.is_sure, link.why, link.severity == "warning")


def choose_families(sizes: Sequence[int], wanted: float, least: int, most: int) -> set[int]:
    """The indexes of families whose sizes add up close to `wanted`, and from `least` to `most` if that can be.

    Earlier indexes are preferred, so a shuffled list gives a fair draw.
    """
    room, taken = min(max(round(wanted), least), most), set()
    for place, size in enumerate(sizes):
        if size <= room:
            taken.add(place)
            room -= size
    total = sum(sizes[place] for place in taken)
    if least <= total <= most and abs(total - wanted) <= max(0.5, wanted / 100):
        return taken
    return _closest(sizes, wanted, least, most)


def _closest(sizes: Sequence[int], wanted: float, least: int, most: int) -> set[int]:
    """Solve the subset sum exactly. Each bit of an integer stands for a reachable total."""
    groups = _size_groups(sizes)
    reachable = [1]
    for size, places in groups:
        reachable.append(reachable[-1] | reachable[-1] << size * len(places))
    totals = (total for total, bit in enumerate(reversed(f"{reachable[-1]:b}")) if bit == "1")
    total = min(totals, key=lambda each: (not least <= each <= most, abs(each - wanted)))
    taken: set[int] = set()
    for (size, places), without in zip(reversed(groups), reversed(reachable[:-1]), strict=True):
        if not without >> total & 1:
            taken.update(places)
            total -= size * len(places)
    return taken


def _size_groups(sizes: Sequence[int]) -> list[tuple[int, list[int]]]:
    """Group the families of one size by 1, 2, 4 and so on, so that the groups can add up to any count."""
    by_size: defaultdict[int, list[int]] = defaultdict(list)
    for place, size in enumerate(sizes):
        by_size[size].append(place)
    return [
        (size, places[(1 << power) - 1 : (2 << power) - 1])
        for size, places in by_size.items()
        for power in range(len(places).bit_length())
    ]
