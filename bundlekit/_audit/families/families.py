"""Tasks that must stay on one side of a split."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence

from bundlekit._audit.families.model import Link, Traits
from bundlekit._audit.families.repos import similar_repos


class Families:
    """Disjoint sets of rows, which remember the links that joined them."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))
        self._links: list[Link] = []

    def head(self, row: int) -> int:
        """The first row of its family."""
        parents = self._parents
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    def joined(self, one: int, other: int) -> bool:
        return self.head(one) == self.head(other)

    def join(self, links: Iterable[Link]) -> None:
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

    def ways_to(self, goals: Iterable[int]) -> dict[int, tuple[int, int, str]]:
        """For each other row in the goals' families: the nearest goal, the next row on the way there, and why."""
        adjacent: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
        for later, earlier, why, _ in self._links:
            adjacent[later].append((earlier, why))
            adjacent[earlier].append((later, why))
        ways = {goal: (goal, goal, "") for goal in goals}
        queue = deque(ways)
        while queue:
            row = queue.popleft()
            for neighbour, why in adjacent[row]:
                if neighbour not in ways:
                    ways[neighbour] = ways[row][0], row, why
                    queue.append(neighbour)
        return {row: way for row, way in ways.items() if way[0] != row}


def families_of(tasks: Sequence[Traits], copies: Iterable[Link]) -> Families:
    families = Families(len(tasks))
    families.join(_equal((task.family for task in tasks), "they declare the same `family`"))
    families.join(_same_source(tasks))
    families.join(_equal((task.patch for task in tasks), "they have the same patch"))
    families.join(link for link in copies if link.is_sure)
    families.join(similar_repos([task.repo for task in tasks], families.joined))
    return families


def on_known_repos(tasks: Sequence[Traits], boundary: int) -> Iterator[Link]:
    """The tasks from `boundary` on whose repo is that of a task before it."""
    families = Families(len(tasks))
    families.join(similar_repos([task.repo for task in tasks], families.joined))
    families.join(_same_source(tasks))
    for row, (known, step, why) in families.ways_to(range(boundary)).items():
        yield Link(row, known, why if step == known else "their repos are related through another new task")


def _same_source(tasks: Sequence[Traits]) -> Iterator[Link]:
    return _equal((task.source for task in tasks), "they have the same `source.name`")


def _equal(keys: Iterable[Hashable], why: str) -> Iterator[Link]:
    first: dict[Hashable, int] = {}
    for row, key in enumerate(keys):
        if key and first.setdefault(key, row) != row:
            yield Link(row, first[key], why)
