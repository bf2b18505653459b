"""Findings about overlap with a corpus."""

from bundlekit._core.findings import Code

CORPUS_UNREADABLE = Code(
    "corpus.unreadable",
    "warning",
    "A shard or a row of the corpus could not be read, so it was not scanned.",
    "Repair or fetch it again, then scan again.",
    incomplete=True,
)
