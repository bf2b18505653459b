"""Which tasks of many are one task under two names.

Whether two tasks are one, given the text that many tasks share.

Which few earlier tasks each task is worth comparing with, found without looking at every pair.

Similar repos: MinHash-LSH proposes pairs, and their samples decide.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bundlekit._audit.traits import TELLING_TESTS, Link, Overlap, Sample, Traits, overlap
from bundlekit._findings.findings import Severity
from bundlekit._fingerprint.arrays import Indexes, runs_in
from bundlekit._fingerprint.minhash import PERMUTATIONS, Signatures, signatures
from bundlekit._fingerprint.stoplists import is_stock

CROWD = 5
"""Text that this many tasks hold may be a template."""


QUARTER, HALF, NEARLY_ALL, TESTS_ALIKE, SIMILAR_REPOS = 0.25, 0.5, 0.9, 0.7, 0.5
_TELLING_INSTRUCTION, _TELLING_SOLUTION = 8, 4

_Doubt = tuple[str, Severity]

_CANDIDATES = 4
_SLICE = 1 << 19
_SMALL_SAMPLE = 4

_AGREEMENT = 20
"""Of 64 values. A pair right at the threshold falls short once in a thousand times."""
_MOST_MISSES = 3
_BLOCK = 4096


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


class Sharing(NamedTuple):
    pairs: Indexes
    """`later << 32 | earlier`."""
    stock: set[int]
    """Shared values that are on the stop-lists."""
    common: set[int]
    """Those, and the values that a crowd holds."""


def flattened(samples: Sequence[Sample]) -> tuple[NDArray[np.uint32], Indexes]:
    values = np.frombuffer(b"".join([sample.packed for sample in samples]), np.uint32)
    return values, np.fromiter(map(len, samples), np.int64, len(samples))


def sharing(samples: Sequence[Sample], crowd: int, boundary: int | None) -> Sharing:
    """Each holder of a value votes for its first holder and for the one before itself; rare values weigh most.

    With a `boundary`, only those from there on vote, and only for those before it.
    """
    values, sizes = flattened(samples)
    stock: set[int] = set()
    common: set[int] = set()
    pairs: Indexes = np.empty(0, np.int64)
    votes: NDArray[Any] = np.empty(0)
    weights: NDArray[Any] = np.empty(0)
    for held, rows in _slices(values, sizes):
        starts, counts = runs_in(held)
        is_listed = counts > 1
        is_listed[is_listed] = is_stock(held[starts[is_listed]].astype(np.uint64))
        stock.update(held[starts[is_listed]].tolist())
        common.update(held[starts[is_listed | (counts >= crowd)]].tolist())
        places, voted = neighbours(rows, starts, counts, boundary)
        weight = np.repeat(np.where(is_listed, 0, 1 / counts), counts)[places]
        pairs, inverse = np.unique(np.concatenate([pairs, voted]), return_inverse=True)
        votes = np.bincount(inverse, np.concatenate([votes, weight > 0]))
        weights = np.bincount(inverse, np.concatenate([weights, weight]))
    # Among millions of 32-bit values, one in common is mostly chance.
    kept = votes >= np.where(np.minimum(sizes[pairs >> 32], sizes[pairs & 0xFFFFFFFF]) <= _SMALL_SAMPLE, 1, 2)
    return Sharing(_heaviest(pairs[kept], weights[kept]), stock, common)


def common_values(samples: Sequence[Sample], crowd: int) -> set[int]:
    values = np.sort(flattened(samples)[0])
    starts, counts = runs_in(values)
    return set(values[starts[counts >= crowd]].tolist())


def neighbours(rows: Indexes, starts: Indexes, counts: Indexes, boundary: int | None = None) -> tuple[Indexes, Indexes]:
    """Pairs each row with the first of its run and the last before it. Gives the later row's place, and the pair."""
    places, first = np.arange(len(rows)), np.repeat(starts, counts)
    if boundary is None:
        before, votes = places - 1, places > first
    else:
        before = np.maximum.accumulate(np.where(rows < boundary, places, -1))
        votes = (rows >= boundary) & (before >= first)
    twice = votes & (before > first)
    later = np.concatenate([places[votes], places[twice]])
    return later, rows[later] << 32 | rows[np.concatenate([first[votes], before[twice]])]


def _slices(values: NDArray[np.uint32], sizes: Indexes) -> Iterator[tuple[Indexes, Indexes]]:
    """Values in order, each with its holder, a share of them at a time."""
    count = min(256, 1 << (len(values) // _SLICE).bit_length())
    shares, ends = values.astype(np.uint8) & np.uint8(count - 1), np.cumsum(sizes)
    for share in range(count):
        places = np.flatnonzero(shares == share)
        keys = values[places].astype(np.int64) << 31 | ends.searchsorted(places, "right")
        keys.sort()
        yield keys >> 31, keys & 0x7FFFFFFF


def _heaviest(pairs: Indexes, weights: NDArray[np.float64]) -> Indexes:
    pairs = pairs[np.lexsort((-weights, pairs >> 32))]
    starts, counts = runs_in(pairs >> 32)
    return pairs[np.arange(len(pairs)) - np.repeat(starts, counts) < _CANDIDATES]


def similar_repos(repos: Sequence[Sample], joined: Callable[[int, int], bool]) -> Iterator[Link]:
    """Enough links to connect them. A pair that is already `joined` when its turn comes is not looked at."""
    first: dict[Sample, int] = {}
    for row, repo in enumerate(repos):
        if repo:
            first.setdefault(repo, row)
    if sum(map(bool, repos)) < 2:
        return
    whole, stock, has_own = _sketched(list(first))
    rows = [row for row, own in zip(first.values(), has_own, strict=True) if own]
    telling = set(rows)
    for row, repo in enumerate(repos):
        if repo and first[repo] != row and first[repo] in telling:
            yield Link(row, first[repo], "they have the same repo")
    misses: Counter[int] = Counter()
    for pair in _candidates(whole[has_own]):
        later, earlier = rows[pair >> 32], rows[pair & 0xFFFFFFFF]
        if misses[later] < _MOST_MISSES and not joined(later, earlier):
            similarity = overlap(repos[later], repos[earlier], stock).jaccard()
            if similarity >= SIMILAR_REPOS:
                yield Link(later, earlier, f"their repos are {similarity:.0%} alike")
            else:
                misses[later] += 1


def _sketched(repos: list[Sample]) -> tuple[Signatures, set[int], list[bool]]:
    """Signatures without licences and scaffolding, the values so left out, and whether each repo has any other."""
    whole, has_own = np.empty((len(repos), PERMUTATIONS), np.uint32), []
    stock: set[int] = set()
    for start in range(0, len(repos), _BLOCK):
        values, sizes = flattened(repos[start : start + _BLOCK])
        wide = values.astype(np.uint64)
        own = ~is_stock(wide)
        stock.update(values[~own].tolist())
        counts = np.add.reduceat(own, np.cumsum(sizes) - sizes, dtype=np.int64)
        whole[start : start + _BLOCK] = signatures(wide[own], counts)
        has_own += (counts > 0).tolist()
    return whole, stock, has_own


def _candidates(whole: Signatures) -> Iterator[int]:
    """The likeliest first. With 32 bands of two values, a pair at the threshold shares none once in 10,000 times."""
    found: list[Indexes] = []
    for band in whole.view(np.uint64).T:
        rows = np.argsort(band, kind="stable")
        pairs = neighbours(rows, *runs_in(band[rows]))[1]
        found.append(pairs[_agreement(whole, pairs) >= _AGREEMENT])
    pairs = np.sort(np.concatenate(found))
    pairs = pairs[runs_in(pairs)[0]]
    pairs = pairs[np.argsort(PERMUTATIONS - _agreement(whole, pairs), kind="stable")]
    for start in range(0, len(pairs), _BLOCK):
        yield from pairs[start : start + _BLOCK].tolist()


def _agreement(whole: Signatures, pairs: Indexes) -> NDArray[np.uint8]:
    agreeing = np.empty(len(pairs), np.uint8)
    for start in range(0, len(pairs), _BLOCK):
        block = pairs[start : start + _BLOCK]
        agreeing[start : start + _BLOCK] = (whole[block >> 32] == whole[block & 0xFFFFFFFF]).sum(axis=1)
    return agreeing
