"""What the tests share: a bundle to bend, archives made without bundlekit, and a signer that checks nothing."""

from tests.support.archives import Item, items_of, tar_bytes, tree_of, zip_bytes
from tests.support.bundles import ACCENTED, ENVELOPE, MANIFEST, Archive, Bundle, Key, Outcome
from tests.support.forger import Forger, line

__all__ = [
    "ACCENTED",
    "ENVELOPE",
    "MANIFEST",
    "Archive",
    "Bundle",
    "Forger",
    "Item",
    "Key",
    "Outcome",
    "items_of",
    "line",
    "tar_bytes",
    "tree_of",
    "zip_bytes",
]
