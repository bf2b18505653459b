"""What is looked for in a corpus. A bundle, a folder and a fingerprint file all become this."""

from collections.abc import Callable
from typing import Literal

import msgspec

from bundlekit._fingerprint.arrays import NO_HASHES, Hashes
from bundlekit._integrity.listing import TASKS
from bundlekit._report.report import BundleInfo
from bundlekit._report.sections import MatchRole

SKETCH = "bundlekit-sketch/1"
"""Names the rules and the stop-lists. A stored sketch is confirmed by making it again, so neither may change."""

Apart = Literal["tiny", "licence", "scaffolding", "third-party"]


class Digests(msgspec.Struct, frozen=True):
    """Of one content. Tables that hold only hashes use the last three."""

    blake3: bytes
    sha256: bytes
    sha1: bytes
    git_blob: bytes


class Wording(msgspec.Struct, frozen=True):
    """A text that is sought reworded too: the hash of each word, in order, and how many pairs of them make a match."""

    words: Hashes
    needed: int


class Probe(msgspec.Struct, frozen=True, kw_only=True):
    """One text to look for: a file, a member of an archive, or what a patch or a trajectory adds to the repo.

    Hash arrays are sorted and distinct. No field after `blind` but `apart` ever leaves the machine.
    """

    entry: int
    """The line, in the bundle's listing, of the file that this comes from. The header is line 1."""
    role: MatchRole
    size: int
    digests: Digests | None
    """None where no exact copy is looked for."""
    fingerprints: Hashes = NO_HASHES
    blind: Hashes = NO_HASHES
    """The identifier-blind fingerprints, if asked for."""
    shingles: Hashes = NO_HASHES
    """Every shingle of a text with too few fingerprints."""
    in_views: Hashes = NO_HASHES
    """Its values that a view of the repo has, as when a patch only removes tags. They show nothing."""
    wording: Wording | None = None
    numbers: Hashes = NO_HASHES
    """The fingerprints of a table of numbers."""
    apart: Apart | None = None
    """Why a match is listed apart, and never fails the scan."""
    path: str | None = None
    text: Callable[[], bytes] | None = None


class Folder(msgspec.Struct, frozen=True, kw_only=True):
    """A folder worth recognising whole. Its files are the entries from `first_entry` to `last_entry`."""

    tree_hash: str
    first_entry: int
    last_entry: int
    files: int
    path: str | None = None


class Sketch(msgspec.Struct, frozen=True, kw_only=True):
    """One bundle or folder. `label` tells it from others, and is None if it is alone."""

    label: str | None
    info: BundleInfo
    probes: list[Probe]
    folders: list[Folder]
    unscanned: list[tuple[int, str | None, str]] = []
    """The entry, the path and the reason of each file that could not be looked into."""
    renamed: bool = False
    withheld: list[int] = []
    """The entry of each withheld part that a fingerprint file leaves out."""
    task: str | None = None
    """Its name in its pack. The label is then its folder, after the pack's own label."""
    is_pack: bool = False
    """Whether these are a pack's own files, outside its tasks."""

    def of_task(self, name: str, pack_label: str | None = None) -> "Sketch":
        return msgspec.structs.replace(self, task=name, label=task_label(name, pack_label))


def task_label(name: str, pack_label: str | None) -> str:
    return "/".join(filter(None, (pack_label, TASKS, name)))
