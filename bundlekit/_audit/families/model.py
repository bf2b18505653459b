"""The little that is remembered of each task in order to compare it with others."""

from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from bundlekit._audit.families.samples import EMPTY, Sample
from bundlekit._findings.findings import Severity

TELLING_TESTS = 4
"""Tests with fewer values than this are a stub, which unrelated tasks could have."""

_HEADER = b"bundlekit-traits/1\n"
_FEWEST_STORED = 8
_STORED_FIELDS = 12


class Traits(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """At most 2.3 KB, however large the task. A digest is empty where there is nothing to digest."""

    family: str | None = None
    source: str | None = None
    content: bytes = b""
    """Equal for exact copies. Empty if some of the task is withheld."""
    environment: bytes = b""
    patch: bytes = b""
    """Equal for patches that add and remove the same lines in the same files."""
    solved_by: Literal["patch", "files", "withheld", "nothing"] = "nothing"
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

    def to_bytes(self) -> bytes:
        """Keeps a quarter of a short text's shingles, since from all of them its words could be guessed in turn."""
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


class Kin(NamedTuple):
    """`why` is a clause about the two, such as "they have the same patch"."""

    name: str
    other: str
    same_task: bool
    why: str
    may_repeat: bool = False


class Link(NamedTuple):
    """Two tasks by their places in a list. A link that is less than an error is only a doubt."""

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
