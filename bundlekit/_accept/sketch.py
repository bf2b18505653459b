"""What the ledger keeps of an accepted task, and the rule by which a later task repeats it (formats/ledger-1.md).

Traits know a copy by its words. A task's *shape* leaves the names out, so it also knows a copy that was renamed.
"""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from bundlekit._audit.traits import TEXT_SAMPLE, Sample, TaskLink, Traits, overlap, sample_of, traits_of
from bundlekit._bundle.load import Loaded
from bundlekit._fingerprint.scheme import is_binary
from bundlekit._integrity.listing import REPO
from bundlekit._integrity.snapshot import Snapshot
from bundlekit._task.sources import STOCK_DIGESTS
from bundlekit._task.task import ENV, role_of

_WIDTH = 6
_MOST_READ = 24 << 10
_LEAST_VARIETY, _AMPLE_VARIETY = 16, 60
_TEMPLATE_FROM = 4
_TOKEN = re.compile(rb"""[A-Za-z_\x80-\xff][\w\x80-\xff]*|\d[\w.]*|"[^"\n]{0,80}"|'[^'\n]{0,80}'|[^\s\w]""")
_COMMENT = re.compile(rb'(?m)(?:^|(?<=[\s+-]))(?:#|//|/?\*+)(?: .*|$)|(?s:""".{0,2000}?""")')
_HUNK = re.compile(rb"(?m)^@@ -\d.*\n((?:(?!--- |\+\+\+ )[-+ \\].*\n|\r?\n)*)")
_KEYWORDS = frozenset(
    b"if else elif for while do done then fi return def class function func fn const let var in not and or is None "
    b"null nil true false True False try except catch raise throw new import from assert break continue await".split()
)


class Sketch(msgspec.Struct, frozen=True, array_like=True):
    stored_traits: bytes
    inputs: Sample
    answers: Sample
    expected: Sample
    solution: Sample
    """The shape of the solution: of a patch, its changed lines."""
    whole: bytes
    """A digest of the solution's shape, with a patch's context."""
    tests: Sample
    numbers: Sample
    """Those of the solution and the tests, in pairs."""
    place: Sample
    """The lines around a patch's changes."""

    @property
    def traits(self) -> Traits:
        stored = Traits.from_bytes(self.stored_traits)
        return replace(stored, inputs=self.inputs, answers=self.answers, expected=self.expected)


def sketch_of(loaded: Loaded) -> Sketch:
    traits, snapshot = traits_of(loaded), loaded.snapshot
    scripts, tests = _texts(snapshot, "solution"), _texts(snapshot, "tests")
    hunks = b"".join(hunk for text in scripts for hunk in _HUNK.findall(text))
    changed = b"".join(re.findall(rb"(?m)^[-+].*\n", hunks))
    solution = _tokens(changed or b"\n".join(scripts))
    in_tests = [_tokens(text) for text in tests]
    numbers = ([token for token in tokens if token[:1].isdigit()] for tokens in (solution, *in_tests))
    pairs = (zlib.crc32(b"%s %s" % pair) for each in numbers for pair in zip([b"", *each], each, strict=False))
    return Sketch(
        traits.to_bytes(),
        traits.inputs,
        traits.answers,
        traits.expected,
        solution=sample_of(_shingles(solution), TEXT_SAMPLE),
        whole=blake3(b" ".join(_nameless(_tokens(hunks) or solution))).digest(16) if solution else b"",
        tests=sample_of((value for tokens in in_tests for value in _shingles(tokens)), TEXT_SAMPLE),
        numbers=sample_of(pairs, TEXT_SAMPLE),
        place=sample_of((zlib.crc32(line.strip()) for line in re.findall(rb"(?m)^ \W*?\w.*", hunks)), TEXT_SAMPLE),
    )


def _texts(snapshot: Snapshot, role: str) -> list[bytes]:
    """Without what the repo has too, as do the tests that a grader only restores."""
    known = STOCK_DIGESTS | {entry.sha256 for entry in snapshot.under(REPO)}
    entries = (each for each in snapshot.files(ENV) if role_of(each.path) == role and each.sha256 not in known)
    texts, room = [], 2 * _MOST_READ
    # By size, since names may have changed.
    for entry in sorted(entries, key=lambda each: (not each.path.endswith((".patch", ".diff")), each.size)):
        with snapshot.open(entry.path) as file:
            text = file.read(_MOST_READ)
        if room > 0 and not is_binary(text):
            texts.append(text)
            room -= len(text)
    return texts


def _tokens(text: bytes) -> list[bytes]:
    return [token.replace(b"'", b'"') for token in _TOKEN.findall(_COMMENT.sub(b"", text))]


def _nameless(tokens: Iterable[bytes]) -> Iterator[bytes]:
    """Each name as the distance to its last use, which no renaming changes."""
    last: dict[bytes, int] = {}
    for place, token in enumerate(tokens):
        if (token[:1].isalpha() or token[0] == 95 or token[0] > 127) and token not in _KEYWORDS:
            distance, last[token] = place - last.get(token, place), place
            yield b"$%d" % distance.bit_length()
        else:
            # A string may hold names too, so only its numbers and signs count.
            yield re.sub(rb"[A-Za-z_]\w*", b"", token) if token[0] == 34 else token


def _shingles(tokens: list[bytes]) -> Iterator[int]:
    shape = list(_nameless(tokens))
    return (zlib.crc32(b" ".join(shape[start : start + _WIDTH])) for start in range(len(shape) - _WIDTH + 1))


def repeats(sketches: Sequence[Sketch], boundary: int, pairs: Iterable[tuple[int, int]]) -> dict[int, TaskLink]:
    """For the tasks from `boundary` on, the one that each repeats or may repeat. `pairs` are the candidates."""
    from bundlekit._audit.duplicates import differing_data, find_duplicates

    traits = [each.traits for each in sketches]
    links = sorted(find_duplicates(traits, boundary), key=lambda link: link.is_sure) if boundary else []
    found = {link.later: link for link in links}
    for later, link in found.items():
        if link.is_sure and _is_another_instance(sketches[later], sketches[link.earlier]):
            found[later] = link._replace(why=f"{link.why}, but their numbers differ", severity="warning")
        elif link.is_sure and _is_elsewhere(sketches[later], sketches[link.earlier]):
            found[later] = link._replace(why=f"{link.why}, but they change different places", severity="warning")
    alike: dict[int, list[int]] = {}
    for later, earlier in sorted(pairs):
        if _same_shape(sketches[later], sketches[earlier]) and not differing_data(traits[later], traits[earlier]):
            alike.setdefault(later, []).append(earlier)
            alike.setdefault(earlier, []).append(later)
    for later, others in alike.items():
        if later >= boundary and (earlier := min(others)) < later and not (later in found and found[later].is_sure):
            # Many tasks of one shape come from a template, in which the names are what differs.
            # Against an accepted task only accepted ones count, or more copies would excuse each other.
            known = sum(each < boundary for each in others)
            is_template = (known or max(len(others), len(alike[earlier]))) + 1 >= _TEMPLATE_FROM
            why = "but for their names, they have the same solution and tests"
            found[later] = TaskLink(later, earlier, why, "warning" if is_template else "error")
    return found


def _same_shape(one: Sketch, other: Sketch) -> bool:
    solutions, tests = overlap(one.solution, other.solution), overlap(one.tests, other.tests)
    if not (one.whole and other.whole) or _is_another_instance(one, other) or _is_elsewhere(one, other):
        return False
    if solutions.shared >= _AMPLE_VARIETY and solutions.both_ways(0.9) and one.traits.solved_by == "patch":
        return True
    is_same = one.whole == other.whole or (solutions.shared >= _LEAST_VARIETY and solutions.both_ways(0.85))
    return is_same and tests.both_ways(0.85) and solutions.shared + tests.shared >= _AMPLE_VARIETY // 2


def _is_another_instance(one: Sketch, other: Sketch) -> bool:
    """Each has numbers that the other lacks, in its solution or tests, and the solutions are not the same patch."""
    numbers, first, second = overlap(one.numbers, other.numbers), one.traits, other.traits
    if first.content == second.content != b"" or (first.patch and one.whole == other.whole):
        return False
    return numbers.shared < 0.95 * min(numbers.left, numbers.right) and not (
        first.patch and overlap(one.solution, other.solution).both_ways(0.95)
    )


def _is_elsewhere(one: Sketch, other: Sketch) -> bool:
    """Patches to two places of one repo, with tests of their own, as for a function and its async twin."""
    place, first, second = overlap(one.place, other.place), one.traits, other.traits
    if first.patch == second.patch or place.shared == min(place.left, place.right):
        return False
    if one.whole == other.whole and overlap(one.tests, other.tests).both_ways(0.85):
        return False
    return overlap(first.repo, second.repo).jaccard() >= 0.5 and not overlap(first.tests, second.tests).both_ways(0.7)
