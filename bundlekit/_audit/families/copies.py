"""Which tasks of many are one task under two names."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from bundlekit._audit.families.judging import Judge
from bundlekit._audit.families.model import Link, Traits
from bundlekit._audit.families.postings import common_values, sharing
from bundlekit._fingerprint.arrays import Indexes

CROWD = 5
"""Text that this many tasks hold may be a template."""


def copies(tasks: Sequence[Traits], boundary: int | None = None) -> list[Link]:
    """The links from each task to earlier ones that it repeats, or else to one that it may repeat.

    With a `boundary`, only those that cross it.
    """
    first: dict[bytes, int] = {}
    links, rows = [], []
    for row, task in enumerate(tasks):
        original = first.setdefault(task.content, row) if task.content else row
        if original != row and (boundary is None or original < boundary <= row):
            links.append(Link(row, original, "their files are the same"))
        elif original == row or (boundary is not None and original >= boundary):
            rows.append(row)
    inner = None if boundary is None else sum(row < boundary for row in rows)
    edited = _edited_copies([tasks[row] for row in rows], inner) if len(rows) > 1 else ()
    return sorted([*links, *(link._replace(later=rows[link.later], earlier=rows[link.earlier]) for link in edited)])


def _edited_copies(tasks: Sequence[Traits], boundary: int | None) -> Iterator[Link]:
    crowd = min(CROWD, max(3, len(tasks)))
    solutions = sharing([task.solution for task in tasks], crowd, boundary)
    instructions = sharing([task.instruction for task in tasks], crowd, boundary)
    graded_alike, generic = _graded_alike(tasks, crowd) if boundary is None else (np.empty(0, np.int64), set())
    judge = Judge(
        stock=solutions.stock | instructions.stock,
        common_in_solutions=solutions.common,
        common_in_instructions=instructions.common,
        common_in_tests=common_values([task.tests for task in tasks], crowd),
        asked_thrice=common_values([task.instruction for task in tasks if not task.solution], 3),
        generic_graders=generic,
    )
    originals = list(range(len(tasks)))
    doubts: dict[int, Link] = {}
    for pair in np.unique(np.concatenate([solutions.pairs, instructions.pairs, graded_alike])).tolist():
        later, earlier = divmod(pair, 1 << 32)
        if originals[later] == originals[earlier]:
            continue
        if why := judge.why_same(tasks[later], tasks[earlier]):
            originals[later] = originals[earlier]
            yield Link(later, earlier, why)
        elif later not in doubts and (doubt := judge.doubt(tasks[later], tasks[earlier])):
            doubts[later] = Link(later, earlier, *doubt)
    yield from (link for later, link in doubts.items() if originals[later] == later)


def _graded_alike(tasks: Sequence[Traits], crowd: int) -> tuple[Indexes, set[bytes]]:
    """Pairs with one environment and one grader, which need share no text, and the graders that a crowd has there."""
    first: dict[bytes, int] = {}
    last: dict[bytes, int] = {}
    pairs, repeats = [], Counter[bytes]()
    for row, task in enumerate(tasks):
        if task.grader and first.setdefault(key := task.grader + task.environment, row) != row:
            pairs += [row << 32 | first[key], row << 32 | last.get(key, first[key])]
            last[key] = row
            repeats[key] += 1
    return np.array(pairs, np.int64), {tasks[first[key]].grader for key, count in repeats.items() if count + 1 >= crowd}
