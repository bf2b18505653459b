"""When two tasks are one task under two names."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from bundlekit._dedup.kin.model import Link, Traits
from bundlekit._dedup.kin.postings import sharing
from bundlekit._dedup.kin.samples import Overlap, overlap

HALF, NEARLY_ALL, TESTS_ALIKE, SIMILAR_REPOS = 0.5, 0.9, 0.7, 0.5
CROWD = 5
"""Text that this many tasks hold may be a template."""
_TELLING_INSTRUCTION = 8


def copies(tasks: Sequence[Traits], boundary: int | None = None) -> list[Link]:
    """The links from each task to earlier ones that it repeats. With a `boundary`, only those that cross it."""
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
    return sorted([*links, *(Link(rows[link.later], rows[link.earlier], link.why) for link in edited)])


def _edited_copies(tasks: Sequence[Traits], boundary: int | None) -> Iterator[Link]:
    crowd = min(CROWD, max(3, len(tasks)))
    solutions = sharing([task.solution for task in tasks], crowd, boundary)
    instructions = sharing([task.instruction for task in tasks], crowd, boundary)
    judge = _Judge(solutions.stock | instructions.stock, solutions.common, instructions.common)
    originals = list(range(len(tasks)))
    for pair in np.union1d(solutions.pairs, instructions.pairs).tolist():
        later, earlier = divmod(pair, 1 << 32)
        if originals[later] != originals[earlier] and (why := judge.why_same(tasks[later], tasks[earlier])):
            originals[later] = originals[earlier]
            yield Link(later, earlier, why)


@dataclass(frozen=True)
class _Judge:
    stock: Set[int]
    common_in_solutions: Set[int]
    common_in_instructions: Set[int]

    def why_same(self, one: Traits, other: Traits) -> str | None:
        if not (one.solution and other.solution):
            return self._without_solutions(one, other)
        solution = overlap(one.solution, other.solution, self.stock)
        if not solution.shared or solution.shared < HALF * min(solution.left, solution.right):
            return None
        instruction = overlap(one.instruction, other.instruction, self.stock)
        why = _by_the_rule(one, other, instruction, solution)
        if why and (_is_borne_out(one, other, instruction, solution) or self._holds_in_own_text(one, other)):
            return why
        return None

    def _holds_in_own_text(self, one: Traits, other: Traits) -> bool:
        solution = overlap(one.solution, other.solution, self.common_in_solutions)
        if not solution.shared:
            return False
        instruction = overlap(one.instruction, other.instruction, self.common_in_instructions)
        return _by_the_rule(one, other, instruction, solution) is not None

    def _without_solutions(self, one: Traits, other: Traits) -> str | None:
        """What is left to go by must agree almost wholly."""
        if not _same_place(one, other) or (one.tests and other.tests and not _tests_alike(one, other)):
            return None
        whole = overlap(one.instruction, other.instruction, self.stock)
        if whole.shared < _TELLING_INSTRUCTION or not whole.both_ways(NEARLY_ALL) or _declared_kin(one, other):
            return None
        own = overlap(one.instruction, other.instruction, self.common_in_instructions)
        # Tasks from one template each have words of their own, and tests of their own.
        only_added_to = whole.shared == min(whole.left, whole.right)
        if only_added_to or own.both_ways(HALF) or overlap(one.tests, other.tests).both_ways(1):
            return f"they share {_percent(whole)} of the instruction and the environment, and no solution is at hand"
        return None


def _by_the_rule(one: Traits, other: Traits, instruction: Overlap, solution: Overlap) -> str | None:
    held = any(
        instruction.shared >= HALF * words and solution.shared >= HALF * lines
        for words, lines in ((instruction.left, solution.left), (instruction.right, solution.right))
    )
    is_tiny = one.is_tiny or other.is_tiny
    if held and instruction.shared and (not is_tiny or _same_place(one, other) or _same_patch(one, other)):
        return f"they share {_percent(instruction)} of the instruction and {_percent(solution)} of the solution"
    if _declared_kin(one, other):
        return None
    if is_tiny:
        return "they make the same change to one repo" if _same_patch(one, other) and _same_place(one, other) else None
    if solution.both_ways(NEARLY_ALL):
        return f"they share {_percent(solution)} of the solution, and declare no common `family`"
    return None


def _is_borne_out(one: Traits, other: Traits, instruction: Overlap, solution: Overlap) -> bool:
    """A crowd of copies and a crowd made from one template both share text. Only the copies agree in the rest."""
    if one.solved_by == other.solved_by == "patch":
        if one.is_tiny or other.is_tiny:
            return _same_patch(one, other) and _same_place(one, other)
        same_ask = instruction.both_ways(NEARLY_ALL) or not _declared_kin(one, other)
        return (solution.both_ways(NEARLY_ALL) and same_ask) or overlap(one.tests, other.tests).both_ways(HALF)
    graded_alike = _tests_alike(one, other) if one.tests and other.tests else instruction.both_ways(1)
    return graded_alike and instruction.both_ways(HALF) and _same_place(one, other)


def _declared_kin(one: Traits, other: Traits) -> bool:
    return one.family is not None and one.family == other.family


def _same_patch(one: Traits, other: Traits) -> bool:
    return bool(one.patch) and one.patch == other.patch


def _tests_alike(one: Traits, other: Traits) -> bool:
    return overlap(one.tests, other.tests).both_ways(TESTS_ALIKE)


def _same_place(one: Traits, other: Traits) -> bool:
    return one.environment == other.environment or overlap(one.repo, other.repo).jaccard() >= SIMILAR_REPOS


def _percent(found: Overlap) -> str:
    return f"{found.shared / min(found.left, found.right):.0%}"
