"""The side that is held in memory: every file that is being looked for."""

from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from bundlekit._core.limits import MIB
from bundlekit._core.listing import Entry
from bundlekit._core.overlap import MatchRole
from bundlekit._core.progress import Meter
from bundlekit._core.snapshot import Snapshot
from bundlekit._dedup.rules import MIN_FINGERPRINTS, hits_needed, is_tiny
from bundlekit._fingerprint.postings import Postings, build_postings
from bundlekit._fingerprint.reference import Hashes
from bundlekit._fingerprint.scoring import fingerprint
from bundlekit._fingerprint.text import HEAD_SIZE, as_utf8, is_binary

MAX_TEXT_SIZE = 64 * MIB
_NONE: Hashes = np.empty(0, np.uint64)


class Subject(msgspec.Struct, frozen=True):
    """A bundle or folder that is being checked. `label` tells it from others, and is None if it is alone."""

    label: str | None
    snapshot: Snapshot
    role_of: Callable[[str], MatchRole]

    def entries(self, folder: str = "") -> list[Entry]:
        """Git's own files are left out, as they are from a corpus: every clone has the same sample hooks."""
        return [entry for entry in self.snapshot.under(folder) if "/.git/" not in f"/{entry.path}"]

    def shown(self, path: str) -> str:
        return f"{self.label}/{path}".rstrip("/") if self.label else path


class Target(msgspec.Struct):
    """One content, and the files that have it. Without fingerprints, only an exact copy can be found."""

    files: list[tuple[Subject, Entry]]
    fingerprints: int
    is_text: bool

    def text(self) -> bytes:
        subject, entry = self.files[0]
        return as_utf8(subject.snapshot.read(entry.path))


class Query(msgspec.Struct, frozen=True):
    """All that a worker needs: no paths and no text.

    `by_digest` maps the BLAKE3 of every file to its target, or to None for a tiny file, which only helps to
    recognise a folder. `target_sizes` are the sizes of the targets.
    """

    postings: Postings
    by_digest: dict[bytes, int | None]
    target_sizes: frozenset[int]


def build_query(files: Iterable[tuple[Subject, Entry]], meter: Meter) -> tuple[Query, list[Target]]:
    targets: list[Target] = []
    values: list[Hashes] = []
    by_digest: dict[bytes, int | None] = {}
    for subject, entry in files:
        digest = entry.blake3 or b""
        if digest not in by_digest:
            by_digest[digest] = None
            if sketch := _sketch(subject.snapshot, entry):
                by_digest[digest] = len(targets)
                values.append(sketch[0])
                targets.append(Target([], len(sketch[0]), sketch[1]))
        if (index := by_digest[digest]) is not None:
            targets[index].files.append((subject, entry))
        meter.advance(entry.size)
    postings = build_postings(values, [hits_needed(target.fingerprints) for target in targets])
    return Query(postings, by_digest, frozenset(target.files[0][1].size for target in targets)), targets


def _sketch(snapshot: Snapshot, entry: Entry) -> tuple[Hashes, bool] | None:
    """The fingerprints to look for, and whether the file is text. None for a tiny file."""
    with snapshot.open(entry.path) as file:
        content = file.read(MAX_TEXT_SIZE if entry.size <= MAX_TEXT_SIZE else HEAD_SIZE)
    if is_binary(content):
        return None if is_tiny(content, 0) else (_NONE, False)
    if entry.size > MAX_TEXT_SIZE:
        return _NONE, True
    values, words = fingerprint(as_utf8(content))
    return None if is_tiny(content, words) else (values if len(values) >= MIN_FINGERPRINTS else _NONE, True)
