"""A task's traits: the digests and hash samples by which it is compared with others (formats/families-1.md).

This runs for every task of a pack, and needs no NumPy where the C kernel is built.
"""

import re
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Set
from contextlib import suppress
from itertools import filterfalse, islice
from posixpath import basename, dirname
from typing import Literal, NamedTuple

import msgspec
from blake3 import blake3
from msgspec.structs import astuple, replace

from bundlekit._bundle.load import Loaded
from bundlekit._findings.findings import Severity
from bundlekit._fingerprint.backend import SHINGLES, WIDEST, WORDS, backend_name
from bundlekit._fingerprint.scheme import as_utf8, is_binary
from bundlekit._integrity.listing import CONTENT_KINDS, MANIFEST, REPO, Entry, link_targets
from bundlekit._integrity.parts import part_holding
from bundlekit._integrity.snapshot import Escape, LinkResolver, Snapshot
from bundlekit._task.solution import CANONICAL, PATCH_SUFFIXES
from bundlekit._task.sources import STOCK_DIGESTS
from bundlekit._task.task import ENV, ENVIRONMENT

_SolvedBy = Literal["patch", "files", "withheld", "nothing"]

_LARGEST = 0xFFFFFFFF


MIN_TEST_VALUES = 4
"""Tests with fewer values than this are a stub, which unrelated tasks could have."""

_HEADER = b"bundlekit-traits/1\n"
_FEWEST_STORED = 8
_STORED_FIELDS = 12

TEXT_SAMPLE, TESTS_SAMPLE, REPO_SAMPLE = 128, 32, 256

_DIGESTED = {*CONTENT_KINDS, "w"}
_MOST_READ = 4 << 20
_MOST_REMEMBERED = 16_384
_TINY_PATCH, _TINY_SCRIPT, _FEWEST_SHINGLES = 8, 16, 4
_HUNK = re.compile(rb"^@@ -\d", re.MULTILINE)
_MOST_DATA_FILES, _MOST_DATA = 32, 16 << 10
_NOT_DATA = re.compile(
    r"\.(?:py|sh|[cm]?[jt]sx?|rb|go|rs|java|kt|php|c|cc|cpp|h|cs|md|toml|cfg|ini|lock|patch|diff)$"
    r"|(?:^|/)(?:Dockerfile|Makefile|LICENSE|README|requirements|package|tsconfig|docker-compose|\.)[^/]*$"
)
_DATUM = re.compile(rb"[\w\x80-\xff]+")
_EXPECTATION = re.compile(
    rb"(?:[=!]=|-eq |-ne |\" = |grep -\w+ |assertEqual\(|\.to(?:Be|Equal)\("
    rb"|(?:expected|EXPECTED|answer|ANSWER)\w*+\"? ?[=:])"
    rb" *+([\[{][^\]}]{0,1000}|[^\n#]{0,200})"
)
_LITERAL = re.compile(rb"(?<![\w.\[])-?\d[\d.]*|\"[^\"\n$/]*\"|'[^'\n$/]*'")
_CHANGE = re.compile(rb"^--- .*\n\+\+\+ (?:b/)?([^\t\r\n]*)|^([+-].*)", re.MULTILINE)


class Sample(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Every member of a set up to `ceiling`, as sorted uint32."""

    packed: bytes = b""
    ceiling: int = _LARGEST

    def __len__(self) -> int:
        return len(self.packed) // 4

    def up_to(self, ceiling: int) -> memoryview:
        values = memoryview(self.packed).cast("I")
        return values if ceiling >= self.ceiling else values[: bisect_right(values, ceiling)]

    def cut(self, size: int) -> "Sample":
        return self if len(self) <= size else Sample(self.packed[: 4 * size], self.up_to(_LARGEST)[size - 1])


EMPTY = Sample()


class SampleOverlap(NamedTuple):
    """How many members two sets share, and how many each has, in the range that both samples cover."""

    shared: int
    left: int
    right: int

    def both_ways(self, share: float) -> bool:
        return self.shared > 0 and self.shared >= share * max(self.left, self.right)

    def jaccard(self) -> float:
        return self.shared and self.shared / (self.left + self.right - self.shared)


def overlap(left: Sample, right: Sample, ignored: Set[int] = frozenset()) -> SampleOverlap:
    ours: Collection[int] = left.up_to(right.ceiling)
    theirs: Collection[int] = right.up_to(left.ceiling)
    if ignored:
        ours, theirs = (list(filterfalse(ignored.__contains__, each)) for each in (ours, theirs))
    return SampleOverlap(len(set(ours).intersection(theirs)), len(ours), len(theirs))


def sample_of(values: Iterable[int], size: int) -> Sample:
    return Sample(array("I", sorted(set(values))[: size + 1]).tobytes()).cut(size)


def merged(samples: Iterable[Sample], size: int) -> Sample:
    """The sample of a union, from samples of that size."""
    values: set[int] = set()
    ceiling = _LARGEST
    for sample in samples:
        ceiling = min(ceiling, sample.ceiling)
        values.update(sample.up_to(ceiling))
        if len(values) > 4 * size:
            values = set(sorted(values)[:size])
            ceiling = min(ceiling, max(values))
    return Sample(sample_of((value for value in values if value <= ceiling), size + 1).packed, ceiling).cut(size)


def hashes(text: bytes, *, winnowed: bool) -> Iterable[int]:
    """The low halves of the text's fingerprints, or of all its shingles."""
    if backend_name() == "c":
        from bundlekit._fingerprint._kernel import fingerprint

        packed = fingerprint(as_utf8(text), WIDEST, WORDS if winnowed else SHINGLES)[0]
    else:
        from bundlekit._fingerprint import reference

        text = as_utf8(text)
        packed = (reference.fingerprint(text)[0] if winnowed else reference.all_shingles(text)).tobytes()
    return memoryview(packed).cast("I")[::2]


def _literal_hash(text: bytes) -> int:
    """For what is too short for a shingle: everything counts but white space."""
    return int.from_bytes(blake3(b"".join(text.split())).digest(4), "little")


class Traits(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """At most 2.7 KB, however large the task. A digest is empty where there is nothing to digest."""

    family: str | None = None
    source: str | None = None
    content: bytes = b""
    """Equal for exact copies. Empty if some of the task is withheld."""
    environment: bytes = b""
    patch: bytes = b""
    """Equal for patches that add and remove the same lines in the same files."""
    solved_by: _SolvedBy = "nothing"
    is_tiny: bool = False
    """Whether the solution is so short that unrelated tasks could have it."""
    instruction: Sample = EMPTY
    solution: Sample = EMPTY
    tests: Sample = EMPTY
    repo: Sample = EMPTY
    hides_repo: bool = False
    grader: bytes = b""
    """Equal for tests/ folders with the same bytes, or withheld under the same salted digest. It is not stored."""
    solution_files: bytes = b""
    """The same for solution/."""
    inputs: Sample = EMPTY
    """Of the environment's data files that the task names. This and the next two keep numbers, and are not stored."""
    answers: Sample = EMPTY
    """Of the data files in tests/."""
    expected: Sample = EMPTY
    """Of the literals that the tests compare with."""

    def to_bytes(self) -> bytes:
        """Store only a quarter of a short text's shingles: with all of them, its words could be recovered."""
        thin = replace(self, instruction=_thinned(self.instruction), solution=_thinned(self.solution))
        return _HEADER + msgspec.msgpack.encode(astuple(thin)[:_STORED_FIELDS])

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Traits":
        """Raises ValueError."""
        if not stored.startswith(_HEADER):
            raise ValueError(f"a task's traits do not start with {_HEADER.decode().strip()}")
        try:
            traits = msgspec.msgpack.decode(stored[len(_HEADER) :], type=cls)
        except msgspec.DecodeError as error:
            raise ValueError(f"a task's traits are damaged: {error}") from None
        if any(len(each.packed) % 4 for each in (traits.instruction, traits.solution, traits.tests, traits.repo)):
            raise ValueError("a task's traits are damaged: a sample is cut short")
        return traits


class Redelivery(NamedTuple):
    """`why` is a clause about the two, such as "they have the same patch"."""

    name: str
    other: str
    same_task: bool
    why: str
    may_repeat: bool = False


class TaskLink(NamedTuple):
    """Two related tasks, by their indexes in a list. Below the severity `error`, the link is only suspected."""

    later: int
    earlier: int
    why: str
    severity: Severity = "error"

    @property
    def is_sure(self) -> bool:
        return self.severity == "error"


def _thinned(sample: Sample) -> Sample:
    whole_size = len(sample) * (1 << 32) // (sample.ceiling + 1)
    return sample.cut(max(_FEWEST_STORED, whole_size // 4))


_repo_samples: dict[bytes, Sample] = {}
"""By the digest of a file or of a whole repo: the tasks of a pack mostly share them."""


def traits_of(loaded: Loaded) -> Traits:
    snapshot = loaded.snapshot
    steps = [ENV, *(f"{ENV}/steps/{name}" for name in snapshot.children(f"{ENV}/steps"))]
    instruction, solution, tests = (
        [entry for step in steps for entry in _files_at(snapshot, f"{step}/{name}")]
        for name in ("instruction.md", "solution", "tests")
    )
    is_task = bool(instruction or solution)
    own = snapshot.under(ENV) if is_task else [entry for entry in snapshot.under("") if entry.path != MANIFEST]
    is_hidden = any(_is_absent(snapshot, f"{step}/solution") for step in steps)
    changes = [] if is_hidden else list(_changes(snapshot, solution))
    solved_by: _SolvedBy
    if is_hidden:
        sample, solved_by = EMPTY, "withheld"
    elif changes:
        sample, solved_by = _added(changes), "patch"
    else:
        sample = _texts(snapshot, solution, TEXT_SAMPLE)
        solved_by = "files" if sample else "nothing"
    # The scripts that start the tests are much the same everywhere.
    scripts = {entry.path for entry in tests if entry.path.endswith(".sh") or entry.sha256 in STOCK_DIGESTS}
    cases = [entry for entry in tests if entry.path not in scripts] or tests
    graded_by = _texts(snapshot, cases, TESTS_SAMPLE, winnowed=True)
    sealed_tests, sealed_solution = (_sealed(loaded, steps, name) for name in ("tests", "solution"))
    said = b"\n".join(_head(snapshot, entry) for entry in [*instruction, *solution, *tests][:_MOST_DATA_FILES])
    return Traits(
        family=_label(loaded.fields.get("family")),
        source=_label(loaded.manifest.source.name if loaded.manifest else None),
        content=b"" if _is_absent(snapshot, ENV) or (snapshot.absent and not is_task) else _digest(own),
        environment=_digest(snapshot.under(ENVIRONMENT)),
        patch=blake3(b"\n".join(b"".join(line.split()) for line in changes)).digest(16) if changes else b"",
        solved_by=solved_by,
        is_tiny=len(sample) < (_TINY_PATCH if changes else _TINY_SCRIPT),
        instruction=_texts(snapshot, instruction, TEXT_SAMPLE),
        solution=sample,
        tests=graded_by,
        repo=_repo(snapshot, _files_at(snapshot, REPO) if is_task else snapshot.files("")),
        hides_repo=_is_absent(snapshot, REPO),
        grader=_digest(tests + sealed_tests) if sealed_tests or len(graded_by) >= MIN_TEST_VALUES else b"",
        solution_files=_digest(solution + sealed_solution),
        inputs=_data(snapshot, _named_in(said, snapshot.files(ENVIRONMENT))),
        answers=_data(snapshot, tests),
        expected=_expected(snapshot, [entry for entry in tests if entry.sha256 not in STOCK_DIGESTS]),
    )


def _named_in(text: bytes, entries: list[Entry]) -> Iterator[Entry]:
    """The files that `text` names, or whose folder it names in a path."""
    decoded = text.decode(errors="replace")
    names = {name.rstrip(".") for name in re.findall(r"[\w.-]+", decoded)}
    folders = set(re.findall(r"/([\w-]+)(?![\w.-]|/\w)", decoded)) - {"repo", "environment"}
    return (entry for entry in entries if basename(entry.path) in names or basename(dirname(entry.path)) in folders)


def _data(snapshot: Snapshot, entries: Iterable[Entry]) -> Sample:
    values: list[int] = []
    for entry in islice((entry for entry in entries if not _NOT_DATA.search(entry.path)), _MOST_DATA_FILES):
        head = _head(snapshot, entry)
        words = [entry.sha256.encode()] if is_binary(head) else _DATUM.findall(head)
        runs = zip(words, words[1:], words[2:], strict=False) if len(words) > 2 else [words] if words else []
        values += map(zlib.crc32, map(b" ".join, runs))
    return sample_of(values, TESTS_SAMPLE)


def _expected(snapshot: Snapshot, tests: list[Entry]) -> Sample:
    compared = (each for entry in tests[:_MOST_DATA_FILES] for each in _EXPECTATION.findall(_head(snapshot, entry)))
    literals = {b" ".join(_LITERAL.findall(each)).translate(None, b"\"'") for each in compared}
    return sample_of(map(zlib.crc32, literals - {b"", b"0", b"1", b"__main__"}), TESTS_SAMPLE)


def _head(snapshot: Snapshot, entry: Entry) -> bytes:
    with snapshot.open(entry.path) as file:
        return file.read(_MOST_DATA)


def _label(declared: object) -> str | None:
    return declared.strip().casefold()[:200] or None if isinstance(declared, str) else None


def _is_absent(snapshot: Snapshot, path: str) -> bool:
    """Whether all or some of `path` is withheld."""
    return any(f"{path}/".startswith(f"{part}/") or part.startswith(f"{path}/") for part in snapshot.absent)


def _sealed(loaded: Loaded, steps: list[str], name: str) -> list[Entry]:
    """The absent parts in the folders called `name`. A task copied after signing keeps their salted digests."""
    folders = [f"{step}/{name}" for step in steps]
    return [loaded.public[part] for part in loaded.snapshot.absent if part_holding(part, folders)]


def _files_at(snapshot: Snapshot, path: str) -> list[Entry]:
    entry = snapshot.entries.get(path)
    if entry and entry.kind == "l":
        with suppress(Escape):
            path = LinkResolver(link_targets(snapshot.entries)).resolve(path) or path
    return [snapshot.entries[path]] if snapshot.is_file(path) else snapshot.files(path)


def _digest(entries: Iterable[Entry]) -> bytes:
    lines = "".join([f"{entry.sha256}{entry.path}\n" for entry in entries if entry.kind in _DIGESTED])
    return blake3(lines.encode(errors="surrogateescape")).digest(16) if lines else b""


def _read(snapshot: Snapshot, entry: Entry) -> bytes:
    if entry.size <= _MOST_READ:
        return snapshot.read(entry.path)
    with snapshot.open(entry.path) as file:
        return file.read(_MOST_READ)


def _changes(snapshot: Snapshot, solution: list[Entry]) -> Iterator[bytes]:
    """The files' names and the changed lines with their signs, from patches or else from a diff inside a script."""
    patches = _files_at(snapshot, CANONICAL) or [e for e in solution if e.path.lower().endswith(PATCH_SUFFIXES)]
    if CANONICAL in snapshot.entries:
        patches += [e for e in solution if e.path.startswith(f"{ENV}/steps/") and e.path.endswith(PATCH_SUFFIXES)]
    for entry in patches or solution:
        text = as_utf8(_read(snapshot, entry))
        if _HUNK.search(text):
            # What comes before the first file is a commit message, or the script.
            start = max(0, text.find(b"\n--- ")) if not text.startswith(b"--- ") else 0
            yield from (line or b"@" + path for path, line in _CHANGE.findall(text, start))


def _added(changes: list[bytes]) -> Sample:
    added = b"\n".join([line for line in changes if line.startswith(b"+")])
    sample = sample_of(hashes(added, winnowed=False), TEXT_SAMPLE)
    if len(sample) >= _FEWEST_SHINGLES:
        return sample
    # A deletion, or a change of one operator, has no shingles to speak of.
    lines = (line for line in changes if not line.startswith(b"@") and line[1:].strip())
    return sample_of(map(_literal_hash, lines), TEXT_SAMPLE)


def _texts(snapshot: Snapshot, entries: list[Entry], size: int, *, winnowed: bool = False) -> Sample:
    samples = (_text(_read(snapshot, entry), size, winnowed) for entry in entries)
    return next(samples) if len(entries) == 1 else merged(samples, size)


def _text(content: bytes, size: int, winnowed: bool) -> Sample:
    sample = EMPTY if is_binary(content) else sample_of(hashes(content, winnowed=winnowed), size)
    return sample or (sample_of([_literal_hash(content)], size) if content.strip() else EMPTY)


def _repo(snapshot: Snapshot, files: list[Entry]) -> Sample:
    files = [entry for entry in files if entry.path != MANIFEST]
    key = _digest(files)
    known = _repo_samples.get(key)
    if known is None:
        known = _remembered(key, merged((_repo_file(snapshot, entry) for entry in files), REPO_SAMPLE))
    return known


def _repo_file(snapshot: Snapshot, entry: Entry) -> Sample:
    key = entry.sha256.encode()
    known = _repo_samples.get(key)
    return _remembered(key, _text(_read(snapshot, entry), REPO_SAMPLE, True)) if known is None else known


def _remembered(key: bytes, sample: Sample) -> Sample:
    if len(_repo_samples) >= _MOST_REMEMBERED:
        _repo_samples.clear()
    _repo_samples[key] = sample
    return sample
