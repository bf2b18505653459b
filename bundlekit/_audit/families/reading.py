"""From a task's files to its traits. This runs for every task of a pack, so it does little."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from blake3 import blake3

from bundlekit._audit.families.model import TELLING_TESTS, Traits
from bundlekit._audit.families.samples import EMPTY, Sample, hashes, literal_hash, merged, sample_of
from bundlekit._bundle.load import Loaded
from bundlekit._fingerprint.text import as_utf8, is_binary
from bundlekit._integrity.links import Escape, LinkResolver
from bundlekit._integrity.listing import CONTENT_KINDS, Entry
from bundlekit._integrity.names import MANIFEST, REPO
from bundlekit._integrity.parts import part_holding
from bundlekit._integrity.snapshot import Snapshot, link_targets
from bundlekit._task.solution import CANONICAL, PATCH_SUFFIXES
from bundlekit._task.task import ENV, ENVIRONMENT

TEXT_SAMPLE, TESTS_SAMPLE, REPO_SAMPLE = 128, 32, 256

_DIGESTED = {*CONTENT_KINDS, "w"}
_MOST_READ = 4 << 20
_MOST_REMEMBERED = 16_384
_TINY_PATCH, _TINY_SCRIPT, _FEWEST_SHINGLES = 8, 16, 4
_HUNK = re.compile(rb"^@@ -\d", re.MULTILINE)
_CHANGE = re.compile(rb"^--- .*\n\+\+\+ (?:b/)?([^\t\r\n]*)|^([+-].*)", re.MULTILINE)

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
    sample = _added(changes) if changes else EMPTY if is_hidden else _texts(snapshot, solution, TEXT_SAMPLE)
    # The scripts that start the tests are much the same everywhere.
    cases = [entry for entry in tests if not entry.path.endswith(".sh")] or tests
    graded_by = _texts(snapshot, cases, TESTS_SAMPLE, winnowed=True)
    sealed_tests, sealed_solution = (_sealed(loaded, steps, name) for name in ("tests", "solution"))
    return Traits(
        family=_label(loaded.fields.get("family")),
        source=_label(loaded.manifest.source.name if loaded.manifest else None),
        content=b"" if _is_absent(snapshot, ENV) or (snapshot.absent and not is_task) else _digest(own),
        environment=_digest(snapshot.under(ENVIRONMENT)),
        patch=blake3(b"\n".join(b"".join(line.split()) for line in changes)).digest(16) if changes else b"",
        solved_by="withheld" if is_hidden else "patch" if changes else "files" if sample else "nothing",
        is_tiny=len(sample) < (_TINY_PATCH if changes else _TINY_SCRIPT),
        instruction=_texts(snapshot, instruction, TEXT_SAMPLE),
        solution=sample,
        tests=graded_by,
        repo=_repo(snapshot, _files_at(snapshot, REPO) if is_task else snapshot.files("")),
        hides_repo=_is_absent(snapshot, REPO),
        grader=_digest(tests + sealed_tests) if sealed_tests or len(graded_by) >= TELLING_TESTS else b"",
        solution_files=_digest(solution + sealed_solution),
    )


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
    return sample_of(map(literal_hash, lines), TEXT_SAMPLE)


def _texts(snapshot: Snapshot, entries: list[Entry], size: int, *, winnowed: bool = False) -> Sample:
    samples = (_text(_read(snapshot, entry), size, winnowed) for entry in entries)
    return next(samples) if len(entries) == 1 else merged(samples, size)


def _text(content: bytes, size: int, winnowed: bool) -> Sample:
    sample = EMPTY if is_binary(content) else sample_of(hashes(content, winnowed=winnowed), size)
    return sample or (sample_of([literal_hash(content)], size) if content.strip() else EMPTY)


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
