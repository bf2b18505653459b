"""What a caller asks of the readers of folders and archives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bundlekit._bundle.spool import Source
from bundlekit._integrity.envelope import Signed
from bundlekit._integrity.snapshot import BundleOptions


@dataclass(frozen=True, kw_only=True)
class Request(BundleOptions):
    """How to read a bundle."""

    excluding: bool = False
    """Whether a folder is read as its vendor does, without what the manifest excludes."""
    hash_later: bool = False
    """Whether the caller will itself hash each file that has its signed size, if nothing else needs its bytes."""
    parts: Sequence[Source] = ()
    """Withheld parts, to be read with it."""
    on_signed: Callable[[Signed], None] | None = None
    """Told what was signed as soon as that is known, perhaps before the files are read."""
