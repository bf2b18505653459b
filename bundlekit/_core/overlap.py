"""The sections that `dedup` adds to a report."""

from typing import Literal

import msgspec

from bundlekit._core.findings import Severity

Kind = Literal["exact", "near", "partial"]
MatchRole = Literal["repo", "instruction", "solution", "tests", "trajectory", "other"]
Depth = Literal["exact", "minhash", "full"]


class DocumentRef(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a text lies in the corpus. `row` counts from 0, and is null for a plain file.

    `corpus` is there when several were given.
    """

    source: str
    row: int | None
    id: str | None
    field: str | None = None
    corpus: str | None = None


class Match(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file that one corpus document holds, wholly or in part.

    `lines` are ranges of the file's lines, from 1, both ends included. `documents` counts all that match the file,
    listed or not. `bundle` is there when several were given.
    """

    path: str
    role: MatchRole
    kind: Kind
    containment: float
    lines: list[tuple[int, int]]
    severity: Severity
    document: DocumentRef
    documents: int
    bundle: str | None = None


class FolderMatch(msgspec.Struct, frozen=True, omit_defaults=True):
    """A folder with the same file-tree hash as `source`, a folder of the corpus. The root of either is `.`."""

    path: str
    files: int
    tree_hash: str
    source: str
    corpus: str | None = None
    bundle: str | None = None


class ScanParameters(msgspec.Struct, frozen=True, kw_only=True):
    """How a scan was run. `scheme` names the fingerprints, and `fingerprint_files` has the digest of each one used."""

    depth: Depth
    renamed: bool
    text_field: str | None
    id_field: str | None
    scheme: str
    thresholds: dict[str, float]
    fingerprint_files: list[str]


class CorpusSummary(msgspec.Struct, frozen=True, omit_defaults=True):
    """What was scanned. `unread` names each shard that was not read in full, and `fields` those that held text.

    `digest` covers the names and bytes of all that was given, and is there when the scan is attested.
    """

    documents: int
    bytes: int
    unread: list[str]
    fields: list[str]
    digest: str | None = None


class OverlapSummary(msgspec.Struct, frozen=True):
    """Of all `files`, the `matched` are in the corpus, the `exact_only` were compared by hash alone, and the
    `too_small` were not judged."""

    files: int
    matched: int
    exact_only: int
    too_small: int
    folders: list[FolderMatch]
