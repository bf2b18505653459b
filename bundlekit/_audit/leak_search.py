"""Search a document for leak patterns. Fingerprints select the few documents to compare word by word."""

import re
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from heapq import nsmallest
from posixpath import basename, splitext
from typing import NamedTuple

from bundlekit._audit.leak_cases import HiddenCases
from bundlekit._audit.leak_patterns import COMMON_FROM, FEWEST_SHINGLES, TEST_PATH, Change, LeakPattern, LeakPatterns
from bundlekit._audit.leak_text import (
    Shingle,
    code_runs,
    compact,
    fingerprints,
    fingerprints_among,
    joined_words,
    shingles,
    words,
)
from bundlekit._util.workers import cached_property

_COPY = 0.85
_NAMELESS_COPY = 0.95
_RESEMBLANCE = 0.6
_SIZEABLE = 40
_DISTINCTIVE_BYTES = 60
_FEW_FINGERPRINTS = 4


class LeakMatch(NamedTuple):
    """A match that is not `sure` may have an innocent cause, and is only a warning."""

    pattern: LeakPattern
    sure: bool
    what: str
    is_exact: bool = False
    is_case: bool = False
    """Whether it is of one test case, which the solution makes pass."""


class _SearchedText:
    def __init__(self, path: str, data: bytes, wanted: set[Shingle]) -> None:
        self.path, self.data, self._wanted = path, data, wanted

    @cached_property
    def words(self) -> list[bytes]:
        return words(self.data)

    @cached_property
    def shingles(self) -> set[Shingle]:
        return self._wanted.intersection(shingles(self.words))

    @cached_property
    def joined_words(self) -> bytes:
        return joined_words(self.words)

    @cached_property
    def compact(self) -> bytes:
        return compact(self.data)


def _whole_file(pattern: LeakPattern, text: _SearchedText) -> LeakMatch | None:
    """A whole copy of a file is a match, however little that file adds to an earlier version."""
    if pattern.kind != "patch" and text.data not in pattern.known and compact(pattern.texts[0]) in text.compact:
        return LeakMatch(pattern, pattern.kind != "answers", f"all of {pattern.source}", is_exact=True)
    return None


class LeakSearch:
    def __init__(self, patterns: LeakPatterns) -> None:
        self.cases = HiddenCases(patterns)
        self._binaries = patterns.binaries
        self._binary_sizes = {size for size, _ in patterns.binaries}
        self._by_file_name: dict[str, list[LeakPattern]] = {}
        self._patch_size = {each.source: len(each.shingles) for each in patterns.found if each.kind == "patch"}
        self._file_count = {path: len(changes) for path, (_, changes) in patterns.patches.items()}
        self._wanted: set[Shingle] = set().union(*(pattern.shingles for pattern in patterns.found))
        self._probes: list[tuple[LeakPattern, int, float]] = []
        """A pattern, its number of fingerprints, and the share of them that makes a document a candidate."""
        self._probes_of: dict[int, list[int]] = {}
        self._anchored: list[tuple[LeakPattern, list[bytes]]] = []
        self._by_shingle: dict[Shingle, list[LeakPattern]] = {}
        for pattern in patterns.found:
            name = basename(pattern.change.patch.path if pattern.change else pattern.source)
            self._by_file_name.setdefault(name, []).append(pattern)
            self._index(pattern)
        self._drop_boilerplate(patterns.found)
        self._hits_in = fingerprints_among(self._probes_of)

    def _drop_boilerplate(self, patterns: list[LeakPattern]) -> None:
        """Keep a header that many patterns share from making each document a candidate for all of them."""
        lost: Counter[int] = Counter()
        for value in [value for value, probes in self._probes_of.items() if len(probes) > 2 * COMMON_FROM]:
            lost.update(self._probes_of.pop(value))
        weak = set()
        for probe, count in lost.items():
            pattern, size, share = self._probes[probe]
            self._probes[probe] = pattern, size - count, share
            if size - count < _FEW_FINGERPRINTS:
                weak.add(pattern)
        if len(self._anchored) > COMMON_FROM:
            weak.update(pattern for pattern, _ in self._anchored if pattern.shingles or not pattern.change)
            self._anchored = [each for each in self._anchored if each[0] not in weak]
        counts = Counter(shingle for pattern in patterns for shingle in pattern.shingles) if lost or weak else Counter()
        for pattern in patterns:
            if pattern in weak:
                own = pattern.shingles or set(shingles(words(b"\n".join(pattern.texts))))
                rarest = nsmallest(_FEW_FINGERPRINTS, ((counts[each], each) for each in own))
                for _, shingle in rarest:
                    if len(holders := self._by_shingle.setdefault(shingle, [])) < COMMON_FROM:
                        holders.append(pattern)
            if pattern.kind == "test" and counts:
                pattern.shingles = {each for each in pattern.shingles if counts[each] <= COMMON_FROM}

    def _index(self, pattern: LeakPattern) -> None:
        change, size = pattern.change, len(pattern.shingles)
        if pattern.kind == "patch" and size < FEWEST_SHINGLES:
            return
        known = {value for text in pattern.known for value in fingerprints(b"\n".join(code_runs(text)))}
        text = b"\n".join(run for text in pattern.texts for run in code_runs(text))
        novel = set(fingerprints(text)) - known
        self._probe(pattern, novel, 0.15)
        if pattern.kind != "patch":
            self._probe(pattern, set(fingerprints((change.new or b"") if change else pattern.texts[0])), 0.5)
        is_tiny = change is not None and self._patch_size[pattern.source] < FEWEST_SHINGLES
        if change and is_tiny:
            text = b"".join(line for hunk in change.patch.hunks for line in hunk.added or hunk.removed)
            self._anchor(pattern, text)
            self._anchor(pattern, change.new or b"")
        elif len(novel) < _FEW_FINGERPRINTS and (not change or 2 * size >= self._patch_size[pattern.source]):
            old_lines = {line for old in pattern.known for line in old.splitlines()}
            self._anchor(pattern, b"\n".join(line for line in text.splitlines() if line not in old_lines))

    def _probe(self, pattern: LeakPattern, values: set[int], share: float) -> None:
        for value in values:
            self._probes_of.setdefault(value, []).append(len(self._probes))
        self._probes.append((pattern, len(values), share))

    def _anchor(self, pattern: LeakPattern, text: bytes) -> None:
        """A text too short for fingerprints is looked for by its longest words."""
        distinct = set(re.findall(rb"\w+", re.sub(rb"\\\w+", b" ", text)))
        if distinct:
            self._anchored.append((pattern, sorted(distinct, key=lambda word: (-len(word), word))[:3]))

    def matches(self, path: str, data: bytes) -> Iterator[LeakMatch]:
        candidates = [pattern for pattern, anchors in self._anchored if all(map(data.__contains__, anchors))]
        if hits := self._hits_in(data):
            counts = Counter(probe for value in hits for probe in self._probes_of[value])
            for probe in sorted(counts):
                pattern, size, share = self._probes[probe]
                if counts[probe] >= int(share * size):
                    candidates.append(pattern)
        text = _SearchedText(path, data, self._wanted)
        for shingle in sorted(self._by_shingle.keys() & shingles(text.words)) if self._by_shingle else ():
            candidates += self._by_shingle[shingle]
        if path.endswith(".pyc"):
            yield from self._compiled(path, data)
        if len(data) in self._binary_sizes:
            yield from self.identical(len(data), sha256(data).hexdigest())
        if hits or candidates or TEST_PATH.search(path):
            for pattern, name in self.cases.held_by(data):
                what = "every test" if name is None else f"the test {name[:200]!r}"
                yield LeakMatch(pattern, True, f"{what} of {pattern.source}", is_case=name is not None)
        if candidates:
            for pattern in dict.fromkeys(candidates):
                exact = self._exact(pattern, pattern.change, text) if pattern.change else _whole_file(pattern, text)
                yield from filter(None, (exact, self._by_shingles(pattern, text)))

    def identical(self, size: int, digest: str) -> Iterator[LeakMatch]:
        """The solution's binary file with this size and SHA-256, if there is one."""
        if pattern := self._binaries.get((size, digest)):
            yield LeakMatch(pattern, True, f"all of {pattern.source}", is_exact=True)

    def mostly_found(self, parts: set[LeakPattern]) -> set[str]:
        """Return the patches of which `parts`, found in any files, make up half or more."""
        sizes: Counter[str] = Counter()
        for part in parts:
            sizes[part.source] += len(part.shingles)
        return {source for source, size in sizes.items() if 2 * size >= self._patch_size[source]}

    def _exact(self, pattern: LeakPattern, change: Change, text: _SearchedText) -> LeakMatch | None:
        """Compare character by character, which finds even a patch that changes one operator."""
        hunks, path = change.patch.hunks, change.patch.path
        is_tiny = self._patch_size[pattern.source] < FEWEST_SHINGLES
        if not hunks or (text.path.endswith("/repo/" + path) and text.data == change.old):
            return None
        if change.new and (change.old or is_tiny) and self._is_patched_file(pattern, change, change.new, text):
            return LeakMatch(pattern, True, f"{path} as {pattern.source} leaves it", is_exact=True)
        return self._tiny(pattern, change, text) if is_tiny else None

    def _tiny(self, pattern: LeakPattern, change: Change, text: _SearchedText) -> LeakMatch | None:
        hunks, path = change.patch.hunks, change.patch.path
        signed = [b"+" + compact(line) for hunk in hunks for line in hunk.added]
        signed += [b"-" + compact(line) for hunk in hunks for line in hunk.removed]
        is_diff = b"@@" in text.data or (len(signed) > 1 and sum(map(len, signed)) >= 20)
        if is_diff and sum(map(len, signed)) >= 8 and all(line in text.compact for line in signed):
            return LeakMatch(pattern, True, f"the diff of {path} from {pattern.source}", is_exact=True)
        added = [line for hunk in hunks for line in map(compact, hunk.added) if line]
        length, old = sum(map(len, added)), compact(change.old)
        if (
            length >= _DISTINCTIVE_BYTES // 3
            and all(line in text.compact for line in added)
            and any(line not in old for line in added)
        ):
            # A line or two may well stand in similar code too, but not by themselves or in another kind of file.
            is_alone = len(text.compact) <= 3 * length and self._file_count[pattern.source] == 1
            if is_alone or (length >= _DISTINCTIVE_BYTES // 2 and splitext(path)[1] != splitext(text.path)[1]):
                return LeakMatch(pattern, is_alone, f"the lines that {pattern.source} adds to {path}", is_exact=True)
        images = [compact(b"".join(hunk.new)) for hunk in hunks]
        if sum(map(len, images)) >= _DISTINCTIVE_BYTES and all(i in text.compact and i not in old for i in images):
            return LeakMatch(
                pattern, False, f"the lines of {path} that {pattern.source} changes, in their new form", is_exact=True
            )
        return None

    def _is_patched_file(self, pattern: LeakPattern, change: Change, new: bytes, text: _SearchedText) -> bool:
        after, before = compact(new), compact(change.old)
        if len(after) < _DISTINCTIVE_BYTES and (self._file_count[pattern.source] > 1 or not after):
            return False
        if after == before:
            return text.data == new != change.old
        if after in before or len(after) < _DISTINCTIVE_BYTES:
            return after == text.compact
        return after in text.compact

    def _by_shingles(self, pattern: LeakPattern, text: _SearchedText) -> LeakMatch | None:
        size = len(pattern.shingles)
        if size < (4 if pattern.kind == "test" and pattern.names else FEWEST_SHINGLES):
            return None
        share = len(pattern.shingles & text.shingles) / size
        if share < _RESEMBLANCE:
            return None
        # Code that the pattern imitates has names of its own, and a file that it extends lacks the new ones.
        has_names = all(name in text.joined_words for name in pattern.names)
        is_copy = has_names and share >= (_COPY if pattern.names else _NAMELESS_COPY)
        amount = f"{int(share * 100)}% of"
        if pattern.change:
            return self._part(pattern, pattern.change, text, amount) if is_copy else None
        what = f"{amount} what {pattern.source} adds" if pattern.known else f"{amount} {pattern.source}"
        if is_copy:
            may_be_earlier_version = pattern.kind == "test" and share < 1 and TEST_PATH.search(basename(text.path))
            return LeakMatch(pattern, pattern.kind != "answers" and not may_be_earlier_version, what)
        named = sum(name in text.joined_words for name in pattern.names)
        if pattern.kind == "test" and size >= _SIZEABLE and named > _RESEMBLANCE * len(pattern.names):
            # Dropping a case or two hides nothing, but among tests the file may be an earlier version.
            return LeakMatch(pattern, share >= _COPY and not TEST_PATH.search(text.path), what)
        return LeakMatch(pattern, False, what) if size >= _SIZEABLE and (has_names or share >= _NAMELESS_COPY) else None

    def _part(self, pattern: LeakPattern, change: Change, text: _SearchedText, amount: str) -> LeakMatch | None:
        """One file's share of a patch may have been taken from elsewhere in the repo, as a config or a helper is."""
        path = change.patch.path
        what = f"{amount} what {pattern.source} adds to {path}"
        if re.search(rb"^\+\+\+ .*%s" % re.escape(basename(path).encode(errors="replace")), text.data, re.MULTILINE):
            return LeakMatch(pattern, True, what)
        if pattern.names:
            return LeakMatch(pattern, bool(change.old) or basename(path) != basename(text.path), what)
        return LeakMatch(pattern, False, what) if len(pattern.shingles) >= _SIZEABLE else None

    def _compiled(self, path: str, data: bytes) -> Iterator[LeakMatch]:
        """Bytecode keeps no text, but it keeps the module's name and the names that it declares."""
        module, lowered = basename(path).partition(".")[0], data.lower()
        for pattern in self._by_file_name.get(f"{module}.py", ()):
            source = pattern.change.patch.path if pattern.change else pattern.source
            new = [
                name.strip() for name in pattern.names if not any(name.strip() in old.lower() for old in pattern.known)
            ]
            if new and all(name in lowered for name in new):
                yield LeakMatch(pattern, True, f"the bytecode of {source}, with what {pattern.source} declares")
