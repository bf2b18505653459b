"""What a patch says, and the ways in which it can be wrong."""

from dataclasses import dataclass, field, replace

FILE, EXECUTABLE, LINK, SUBMODULE = 0o100644, 0o100755, 0o120000, 0o160000
CONVERTED_TO_CRLF = " The patch was converted to CRLF line endings, as by an editor or a checkout on Windows."


class PatchError(ValueError):
    """A patch does not parse or does not apply. The message is one or more sentences."""


class PatchTooCostly(PatchError):
    """Applying a patch would take more memory or work than its limit allows."""


@dataclass(frozen=True, slots=True)
class Hunk:
    """`old` and `new` include the context. Each line keeps its ending."""

    old_start: int
    new_start: int
    old: list[bytes]
    new: list[bytes]
    removed: list[bytes]
    added: list[bytes]
    ends_in_context: bool

    def reversed(self) -> "Hunk":
        return Hunk(self.new_start, self.old_start, self.new, self.old, self.added, self.removed, self.ends_in_context)


@dataclass(frozen=True, slots=True)
class BinaryBlock:
    """`size` is that of `deflated` once inflated."""

    is_delta: bool
    size: int
    deflated: bytes


@dataclass(slots=True)
class FilePatch:
    """The change to one file. `old_path` is None for a new file, and `new_path` for a deleted one."""

    old_path: str | None = None
    new_path: str | None = None
    old_mode: int | None = None
    new_mode: int | None = None
    old_id: str = ""
    new_id: str = ""
    hunks: list[Hunk] = field(default_factory=list)
    is_copy: bool = False
    is_binary: bool = False
    forward: BinaryBlock | None = None
    backward: BinaryBlock | None = None
    may_create: bool = False
    """A plain diff from nothing does not say whether the file was empty or absent."""
    mail: int = 0
    """How many mails of a series began before it."""
    crlf_header: bool = False

    @property
    def path(self) -> str:
        return self.new_path or self.old_path or ""

    @property
    def lacks_data(self) -> bool:
        """It names a change that it does not hold: "Binary files differ", or a submodule's commit."""
        return (self.is_binary and self.forward is None) or SUBMODULE in (self.old_mode, self.new_mode)

    def reversed(self) -> "FilePatch":
        return replace(
            self,
            old_path=self.new_path,
            new_path=self.new_path if self.is_copy else self.old_path,
            old_mode=self.new_mode,
            new_mode=self.old_mode,
            old_id=self.new_id,
            new_id=self.old_id,
            hunks=[hunk.reversed() for hunk in self.hunks],
            is_copy=False,
            forward=self.backward,
            backward=self.forward,
            may_create=False,
        )


class Budget:
    """The bytes that one patch may still produce. A little text can ask for a great many, or for a long search."""

    TIMES_THE_LIMIT = 8
    BYTES_PER_LINE = 64

    def __init__(self, limit: int) -> None:
        self._left = limit * self.TIMES_THE_LIMIT

    def spend(self, size: int = 0, *, lines: int = 0) -> None:
        self._left -= size + lines * self.BYTES_PER_LINE
        if self._left < 0:
            raise PatchTooCostly("Applying it takes more memory or searching than the limit allows.")
