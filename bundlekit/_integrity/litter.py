"""Files that an operating system leaves behind. A name alone never makes a file litter."""

from bundlekit._findings.delivery_codes import TREE_LITTER
from bundlekit._findings.findings import Finding

MAC_FOLDER = "__MACOSX"

_APPLE_DOUBLE = b"\x00\x05\x16\x07"
_MAGIC = {".DS_Store": b"\x00\x00\x00\x01Bud1", "Thumbs.db": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"}
_FOLDER_ICON = "Icon\r"

LITTER_HEADS = (_APPLE_DOUBLE, *_MAGIC.values())


def is_litter(path: str, head: bytes) -> bool:
    """Whether the file at `path`, whose bytes start with `head`, is what a litter name claims."""
    name = path.rpartition("/")[2]
    if name.startswith("._"):
        return head.startswith(_APPLE_DOUBLE)
    if name in _MAGIC:
        return head.startswith(_MAGIC[name])
    return name == _FOLDER_ICON and not head


def litter_received(path: str) -> Finding:
    return TREE_LITTER.at(path, "Operating-system litter, which was not signed.")


def litter_left_out(path: str) -> Finding:
    return TREE_LITTER.at(path, "Operating-system litter, left out.", severity="note")
