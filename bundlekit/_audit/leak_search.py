"""Whether a document holds a needle. Fingerprints pick the few documents worth a word-by-word comparison."""

import re
from collections import Counter
from collections.abc import Iterator
from posixpath import basename, splitext
from typing import NamedTuple

from bundlekit._audit.leak_patterns import (
    FEWEST_SHINGLES,
    TEST_PATH,
    Change,
    Needle,
    Needles,
    Shingle,
    code_runs,
    fingerprints,
    packed_fingerprints,
    shingles,
    spelt_out,
    squeezed,
    words,
)
from bundlekit._integrity.batch import Sieve
from bundlekit._util.workers import cached_property

_COPY = 0.85
_NAMELESS_COPY = 0.95
_RESEMBLANCE = 0.6
_SIZEABLE = 40
_TELLING_BYTES = 60
_FEW_FINGERPRINTS = 4


class Match(NamedTuple):
    """One that is not `sure` has an innocent reading too, and is only a warning."""

    needle: Needle
    sure: bool
    what: str
    is_exact: bool = False


class _Text:
    def __init__(self, path: str, data: bytes, wanted: set[Shingle]) -> None:
        self.path, self.data, self._wanted = path, data, wanted

    @cached_property
    def words(self) -> list[bytes]:
        return words(self.data)

    @cached_property
    def shingles(self) -> set[Shingle]:
        return self._wanted.intersection(shingles(self.words))

    @cached_property
    def spelt_out(self) -> bytes:
        return spelt_out(self.words)

    @cached_property
    def squeezed(self) -> bytes:
        return squeezed(self.data)


def _whole_file(needle: Needle, text: _Text) -> Match | None:
    """However little a file adds to an earlier version, all of it is a copy."""
    if needle.kind != "patch" and squeezed(needle.texts[0]) in text.squeezed:
        return Match(needle, needle.kind != "answers", f"all of {needle.source}", is_exact=True)
    return None


class Search:
    def __init__(self, needles: Needles) -> None:
        self._needles = needles.found
        self._patch_size = {each.source: len(each.shingles) for each in needles.found if each.kind == "patch"}
        self._file_count = {path: len(changes) for path, (_, changes) in needles.patches.items()}
        self._wanted: set[Shingle] = set().union(*(needle.shingles for needle in needles.found))
        self._probes: list[tuple[Needle, int]] = []
        self._probes_of: dict[int, list[int]] = {}
        self._anchored: list[tuple[Needle, list[bytes]]] = []
        for needle in needles.found:
            self._index(needle)
        self._sieve = Sieve(self._probes_of)

    def _index(self, needle: Needle) -> None:
        change, size = needle.change, len(needle.shingles)
        if needle.kind == "patch" and size < FEWEST_SHINGLES:
            return
        known = {value for text in needle.known for value in fingerprints(b"\n".join(code_runs(text)))}
        text = b"\n".join(run for text in needle.texts for run in code_runs(text))
        novel = set(fingerprints(text)) - known
        self._probe(needle, novel, 0.15)
        if needle.kind != "patch":
            self._probe(needle, set(fingerprints((change.new or b"") if change else needle.texts[0])), 0.5)
        is_tiny = change is not None and self._patch_size[needle.source] < FEWEST_SHINGLES
        if change and is_tiny:
            text = b"".join(line for hunk in change.patch.hunks for line in hunk.added or hunk.removed)
            self._anchor(needle, text)
            self._anchor(needle, change.new or b"")
        elif len(novel) < _FEW_FINGERPRINTS and (not change or 2 * size >= self._patch_size[needle.source]):
            old_lines = {line for old in needle.known for line in old.splitlines()}
            self._anchor(needle, b"\n".join(line for line in text.splitlines() if line not in old_lines))

    def _probe(self, needle: Needle, values: set[int], share: float) -> None:
        for value in values:
            self._probes_of.setdefault(value, []).append(len(self._probes))
        self._probes.append((needle, max(1, int(share * len(values)))))

    def _anchor(self, needle: Needle, text: bytes) -> None:
        """A text too short for fingerprints is looked for by its longest words."""
        distinct = set(re.findall(rb"\w+", re.sub(rb"\\\w+", b" ", text)))
        if distinct:
            self._anchored.append((needle, sorted(distinct, key=lambda word: (-len(word), word))[:3]))

    def matches(self, path: str, data: bytes) -> Iterator[Match]:
        candidates = [needle for needle, anchors in self._anchored if all(map(data.__contains__, anchors))]
        if self._probes_of and (hits := self._sieve.among(packed_fingerprints(data))):
            counts = Counter(probe for value in hits for probe in self._probes_of[value])
            candidates += [self._probes[p][0] for p in sorted(counts) if counts[p] >= self._probes[p][1]]
        if path.endswith(".pyc"):
            yield from self._compiled(path, data)
        if candidates:
            text = _Text(path, data, self._wanted)
            for needle in dict.fromkeys(candidates):
                exact = self._exact(needle, needle.change, text) if needle.change else _whole_file(needle, text)
                yield from filter(None, (exact, self._by_shingles(needle, text)))

    def mostly_found(self, parts: set[Needle]) -> set[str]:
        """The patches of which these parts, wherever each was found, are half or more."""
        sizes: Counter[str] = Counter()
        for part in parts:
            sizes[part.source] += len(part.shingles)
        return {source for source, size in sizes.items() if 2 * size >= self._patch_size[source]}

    def _exact(self, needle: Needle, change: Change, text: _Text) -> Match | None:
        """The rule that needs no minimum of words, and sees a changed operator."""
        hunks, path = change.patch.hunks, change.patch.path
        is_tiny = self._patch_size[needle.source] < FEWEST_SHINGLES
        if not hunks or (text.path.endswith("/repo/" + path) and text.data == change.old):
            return None
        if change.new and (change.old or is_tiny) and self._is_patched_file(needle, change, change.new, text):
            return Match(needle, True, f"{path} as {needle.source} leaves it", is_exact=True)
        return self._tiny(needle, change, text) if is_tiny else None

    def _tiny(self, needle: Needle, change: Change, text: _Text) -> Match | None:
        hunks, path = change.patch.hunks, change.patch.path
        signed = [b"+" + squeezed(line) for hunk in hunks for line in hunk.added]
        signed += [b"-" + squeezed(line) for hunk in hunks for line in hunk.removed]
        is_diff = b"@@" in text.data or (len(signed) > 1 and sum(map(len, signed)) >= 20)
        if is_diff and sum(map(len, signed)) >= 8 and all(line in text.squeezed for line in signed):
            return Match(needle, True, f"the diff of {path} from {needle.source}", is_exact=True)
        added = [line for hunk in hunks for line in map(squeezed, hunk.added) if line]
        length, old = sum(map(len, added)), squeezed(change.old)
        if (
            length >= _TELLING_BYTES // 3
            and all(line in text.squeezed for line in added)
            and any(line not in old for line in added)
        ):
            # A line or two may well stand in similar code too, but not by themselves or in another kind of file.
            is_alone = len(text.squeezed) <= 3 * length and self._file_count[needle.source] == 1
            if is_alone or (length >= _TELLING_BYTES // 2 and splitext(path)[1] != splitext(text.path)[1]):
                return Match(needle, is_alone, f"the lines that {needle.source} adds to {path}", is_exact=True)
        images = [squeezed(b"".join(hunk.new)) for hunk in hunks]
        if sum(map(len, images)) >= _TELLING_BYTES and all(i in text.squeezed and i not in old for i in images):
            return Match(
                needle, False, f"the lines of {path} that {needle.source} changes, in their new form", is_exact=True
            )
        return None

    def _is_patched_file(self, needle: Needle, change: Change, new: bytes, text: _Text) -> bool:
        after, before = squeezed(new), squeezed(change.old)
        if len(after) < _TELLING_BYTES and (self._file_count[needle.source] > 1 or not after):
            return False
        if after == before:
            return text.data == new != change.old
        if after in before or len(after) < _TELLING_BYTES:
            return after == text.squeezed
        return after in text.squeezed

    def _by_shingles(self, needle: Needle, text: _Text) -> Match | None:
        size = len(needle.shingles)
        if size < (4 if needle.kind == "test" and needle.names else FEWEST_SHINGLES):
            return None
        share = len(needle.shingles & text.shingles) / size
        if share < _RESEMBLANCE:
            return None
        # Code that the needle imitates has names of its own, and a file that it extends lacks the new ones.
        has_names = all(name in text.spelt_out for name in needle.names)
        is_copy = has_names and share >= (_COPY if needle.names else _NAMELESS_COPY)
        amount = f"{int(share * 100)}% of"
        if needle.change:
            return self._part(needle, needle.change, text, amount) if is_copy else None
        what = f"{amount} what {needle.source} adds" if needle.known else f"{amount} {needle.source}"
        if is_copy:
            may_be_earlier_version = needle.kind == "test" and share < 1 and TEST_PATH.search(basename(text.path))
            return Match(needle, needle.kind != "answers" and not may_be_earlier_version, what)
        named = sum(name in text.spelt_out for name in needle.names)
        if needle.kind == "test" and size >= _SIZEABLE and named > _RESEMBLANCE * len(needle.names):
            # Dropping a case or two hides nothing, but among tests the file may be an earlier version.
            return Match(needle, share >= _COPY and not TEST_PATH.search(text.path), what)
        return Match(needle, False, what) if size >= _SIZEABLE and (has_names or share >= _NAMELESS_COPY) else None

    def _part(self, needle: Needle, change: Change, text: _Text, amount: str) -> Match | None:
        """One file's share of a patch may have been taken from elsewhere in the repo, as a config or a helper is."""
        path = change.patch.path
        what = f"{amount} what {needle.source} adds to {path}"
        if re.search(rb"^\+\+\+ .*%s" % re.escape(basename(path).encode(errors="replace")), text.data, re.MULTILINE):
            return Match(needle, True, what)
        if needle.names:
            return Match(needle, bool(change.old) or basename(path) != basename(text.path), what)
        return Match(needle, False, what) if len(needle.shingles) >= _SIZEABLE else None

    def _compiled(self, path: str, data: bytes) -> Iterator[Match]:
        """Bytecode keeps no text, but it keeps the module's name and the names that it declares."""
        module, lowered = basename(path).partition(".")[0], data.lower()
        for needle in self._needles:
            source = needle.change.patch.path if needle.change else needle.source
            names = needle.names if splitext(basename(source)) == (module, ".py") else set()
            new = [name.strip() for name in names if not any(name.strip() in old.lower() for old in needle.known)]
            if new and all(name in lowered for name in new):
                yield Match(needle, True, f"the bytecode of {source}, with what {needle.source} declares")
