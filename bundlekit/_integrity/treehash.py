"""The file-tree hash: a BLAKE3 Merkle hash over names and contents alone."""

from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize

from blake3 import blake3

_HEADER = b"bundlekit-tree 1\n"


def tree_hashes(leaves: Iterable[tuple[str, bool, bytes]]) -> dict[str, str]:
    """Hash every folder that holds a leaf, from each leaf's path, whether it is a link, and its BLAKE3 digest.

    The root is "". Modes, empty folders and Unicode spelling play no part, since transport changes them.
    """
    children: defaultdict[str, list[tuple[bytes, bytes]]] = defaultdict(list, {"": []})
    for path, is_link, digest in leaves:
        folder, _, name = path.rpartition("/")
        children[folder].append((_name_bytes(name), (b"l" if is_link else b"f") + digest))
    for folder in list(children):
        while (folder := folder.rpartition("/")[0]) not in children:
            children[folder] = []

    hashes = {}
    for folder in sorted(children, key=len, reverse=True):
        records = b"".join(node + name + b"\0" for name, node in sorted(children[folder]))
        digest = blake3(_HEADER + records).digest()
        hashes[folder] = "blake3:" + digest.hex()
        if folder:
            parent, _, name = folder.rpartition("/")
            children[parent].append((_name_bytes(name), b"d" + digest))
    return hashes


def _name_bytes(name: str) -> bytes:
    return normalize("NFC", name).encode("utf-8", "surrogateescape")
