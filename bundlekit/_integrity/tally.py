"""How much of a bundle is read: no more than the limits allow, and little more than was signed."""

from bundlekit._util.limits import Limits, enforce, past

SLACK = 64 << 20
"""Past the signed size, this much more is read, so that the changed and extra files can be named."""
MEMBER_COST = 512
"""Without it a flood of empty members would be free."""

_DEFAULTS = Limits()


class Tally:
    """Holds a stream of members to the limits."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._files = self._folders = self._size = 0

    def count_folder(self) -> None:
        # A listing has no line for a folder with something in it, so a low limit does not count them.
        self._folders += 1
        if self._folders > max(self._limits.max_entries, _DEFAULTS.max_entries):
            raise past(self._limits, "max_entries")

    def count_file(self, path: str, size: int) -> None:
        limits = self._limits
        self._files += 1
        self._size += size
        if size > limits.max_file_size or self._size > limits.max_total_size or self._files > limits.max_entries:
            enforce(limits, "max_file_size", size, path)
            enforce(limits, "max_total_size", self._size)
            enforce(limits, "max_entries", self._files)


def with_slack(size: int, entries: int) -> int:
    # Each entry may come with folders, and from a Mac with a `._` file of a few kilobytes.
    return size + size // 8 + 16 * MEMBER_COST * entries + SLACK
