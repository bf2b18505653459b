"""Whether two tasks are one, given the text that many tasks share."""

from collections.abc import Set
from dataclasses import dataclass

from bundlekit._audit.families.model import TELLING_TESTS, Traits
from bundlekit._audit.families.samples import Overlap, overlap
from bundlekit._findings.findings import Severity

QUARTER, HALF, NEARLY_ALL, TESTS_ALIKE, SIMILAR_REPOS = 0.25, 0.5, 0.9, 0.7, 0.5
_TELLING_INSTRUCTION, _TELLING_SOLUTION = 8, 4

_Doubt = tuple[str, Severity]


@dataclass(frozen=True)
class Judge:
    stock: Set[int]
    common_in_solutions: Set[int]
    common_in_instructions: Set[int]
    common_in_tests: Set[int]
    asked_thrice: Set[int]
    """What the instructions of three tasks without a solution hold."""
    generic_graders: Set[bytes]

    def why_same(self, one: Traits, other: Traits) -> str | None:
        by_text = self._by_solutions if one.solution and other.solution else self._without_solutions
        return by_text(one, other) or self._by_grading(one, other)

    def doubt(self, one: Traits, other: Traits) -> _Doubt | None:
        """Why two tasks that are not shown to be one still deserve a look."""
        if not _same_place(one, other) or _tests_differ(one, other):
            return None
        if _same_start(one, other) and _same_grader(one, other) and one.grader not in self.generic_graders:
            found: _Doubt | None = "they have the same environment and tests", "warning"
        else:
            found = (self._doubt_with_solutions if one.solution and other.solution else self._doubt_without)(one, other)
        if not _declared_kin(one, other):
            return found
        if not found and overlap(one.solution, other.solution, self.stock).both_ways(NEARLY_ALL):
            found = "they share a repo and a solution", "note"
        return found and (f"{found[0]}, but they declare one `family`", "note")

    def _by_solutions(self, one: Traits, other: Traits) -> str | None:
        solution = overlap(one.solution, other.solution, self.stock)
        if not solution.shared or solution.shared < HALF * min(solution.left, solution.right):
            return None
        instruction = overlap(one.instruction, other.instruction, self.stock)
        why = _by_the_rule(one, other, instruction, solution)
        if why and (self._is_borne_out(one, other, instruction, solution) or self._holds_in_own_text(one, other)):
            return why
        return None

    def _is_borne_out(self, one: Traits, other: Traits, instruction: Overlap, solution: Overlap) -> bool:
        """A crowd of copies and a crowd made from one template both share text. Only the copies agree in the rest."""
        if one.solved_by == other.solved_by == "patch":
            if one.is_tiny or other.is_tiny:
                return _same_patch(one, other) and _same_place(one, other)
            same_ask = instruction.both_ways(NEARLY_ALL) or not _declared_kin(one, other)
            same_tests = overlap(one.tests, other.tests, self._suite(one, other)).both_ways(HALF)
            return (solution.both_ways(NEARLY_ALL) and same_ask) or same_tests
        graded_alike = _tests_alike(one, other) if one.tests and other.tests else instruction.both_ways(1)
        return graded_alike and instruction.both_ways(HALF) and _same_place(one, other)

    def _holds_in_own_text(self, one: Traits, other: Traits) -> bool:
        solution = self._own_solution(one, other)
        return solution.shared > 0 and _by_the_rule(one, other, self._own_instruction(one, other), solution) is not None

    def _without_solutions(self, one: Traits, other: Traits) -> str | None:
        """What is left to go by must agree almost wholly."""
        if not _same_place(one, other) or _tests_differ(one, other) or _declared_kin(one, other):
            return None
        whole = overlap(one.instruction, other.instruction, self.stock)
        if whole.shared < _TELLING_INSTRUCTION or not whole.both_ways(NEARLY_ALL):
            return None
        # Tasks from one template each have words of their own, tests of their own, or a bug of their own in the repo.
        nothing_else = whole.shared == min(whole.left, whole.right) or overlap(one.tests, other.tests).both_ways(1)
        if self._own_instruction(one, other).both_ways(HALF) or (nothing_else and _same_start(one, other)):
            return f"they share {_percent(whole)} of the instruction and the environment, and no solution is at hand"
        return None

    def _by_grading(self, one: Traits, other: Traits) -> str | None:
        """One start and one grader make one task, unless the grader is generic. So a little more must agree."""
        if not _same_start(one, other):
            return None
        is_exact, tests = _same_grader(one, other), overlap(one.tests, other.tests)
        if not (is_exact or (tests.shared >= TELLING_TESTS and tests.both_ways(1))):
            return None
        both = "they have the same environment and tests, and"
        asked = self._own_instruction(one, other)
        if asked.shared >= _TELLING_INSTRUCTION and asked.both_ways(HALF if is_exact else NEARLY_ALL):
            return f"{both} share {_percent(asked)} of the instruction"
        if _declared_kin(one, other):
            return None
        if is_exact and _same_solution(one, other):
            return f"{both} the same solution"
        solved = self._own_solution(one, other)
        if solved.shared >= _TELLING_SOLUTION and solved.both_ways(QUARTER if is_exact else HALF):
            return f"{both} share {_percent(solved)} of the solution"
        return None

    def _doubt_with_solutions(self, one: Traits, other: Traits) -> _Doubt | None:
        if not overlap(one.tests, other.tests, self._suite(one, other)).both_ways(TESTS_ALIKE):
            return None
        asked, solved = self._own_instruction(one, other), self._own_solution(one, other)
        # Of a templated instruction, stored traits keep only a few values that are the task's own.
        words = 2 if _same_start(one, other) else _TELLING_INSTRUCTION
        for what, own, least in (("instruction", asked, words), ("solution", solved, _TELLING_SOLUTION)):
            if own.shared >= least and own.both_ways(HALF):
                return f"their repos and tests are alike, and they share {_percent(own)} of the {what}", "warning"
        return None

    def _doubt_without(self, one: Traits, other: Traits) -> _Doubt | None:
        share = QUARTER if _same_start(one, other) else HALF
        asked = self._own_instruction(one, other)
        if asked.shared < _TELLING_INSTRUCTION or not asked.both_ways(share):
            return None
        # What a third task also says may be a preamble about their repo.
        is_theirs = overlap(one.instruction, other.instruction, self.asked_thrice).both_ways(share)
        why = f"they share a repo and {_percent(asked)} of the instruction, and no solution is at hand to settle it"
        return why, "warning" if is_theirs else "note"

    def _suite(self, one: Traits, other: Traits) -> Set[int]:
        """Tasks that each break a repo in their own way may all be graded by its whole suite, which shows nothing."""
        return frozenset() if one.environment == other.environment else self.common_in_tests

    def _own_instruction(self, one: Traits, other: Traits) -> Overlap:
        return overlap(one.instruction, other.instruction, self.common_in_instructions)

    def _own_solution(self, one: Traits, other: Traits) -> Overlap:
        return overlap(one.solution, other.solution, self.common_in_solutions)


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


def _declared_kin(one: Traits, other: Traits) -> bool:
    return one.family is not None and one.family == other.family


def _same_patch(one: Traits, other: Traits) -> bool:
    return bool(one.patch) and one.patch == other.patch


def _same_solution(one: Traits, other: Traits) -> bool:
    return bool(one.solution_files) and one.solution_files == other.solution_files


def _same_grader(one: Traits, other: Traits) -> bool:
    return bool(one.grader) and one.grader == other.grader


def _tests_alike(one: Traits, other: Traits) -> bool:
    return overlap(one.tests, other.tests).both_ways(TESTS_ALIKE)


def _tests_differ(one: Traits, other: Traits) -> bool:
    return bool(one.tests and other.tests) and not _tests_alike(one, other)


def _same_start(one: Traits, other: Traits) -> bool:
    """Whether the solver is known to be given the very same files."""
    return bool(one.environment) and one.environment == other.environment and not (one.hides_repo or other.hides_repo)


def _same_place(one: Traits, other: Traits) -> bool:
    return one.environment == other.environment or overlap(one.repo, other.repo).jaccard() >= SIMILAR_REPOS


def _percent(found: Overlap) -> str:
    return f"{found.shared / min(found.left, found.right):.0%}"
