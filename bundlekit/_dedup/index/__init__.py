"""An index: what `dedup` needs of a corpus, without its text. formats/index-2.md defines it."""

from bundlekit._dedup.index.search import search_index
from bundlekit._dedup.index.store import is_index

__all__ = ["is_index", "search_index"]
