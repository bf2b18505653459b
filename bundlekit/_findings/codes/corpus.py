"""Findings about the parts of a corpus that were not scanned."""

from bundlekit._findings.findings import Code

CORPUS_UNREADABLE = Code(
    "corpus.unreadable",
    "warning",
    "A shard or a row of the corpus could not be read, so it was not scanned.",
    "Repair or fetch it again, then scan again.",
    incomplete=True,
)
CORPUS_NO_TEXT = Code(
    "corpus.no-text",
    "warning",
    "A corpus or a shard holds no text, as when it has only addresses or attributes, so no copy could be found in it.",
    "Scan the shards that hold the text, or name its field with --text-field.",
    incomplete=True,
)
CORPUS_EMPTY = Code(
    "corpus.empty",
    "warning",
    "A corpus holds no documents, or a shard is empty as after a failed download.",
    "Check the path, and that the download finished. Remove a shard that is meant to be empty.",
    incomplete=True,
)
CORPUS_TOO_SHALLOW = Code(
    "corpus.too-shallow",
    "warning",
    "A table of hashes, or an index, cannot show every kind of copy that was asked for.",
    "Scan the text or a full index of it, or accept less with --depth.",
    incomplete=True,
)
