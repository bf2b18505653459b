"""Findings about overlap with a corpus."""

from bundlekit._core.findings import Code

DEDUP_OVERLAP = Code(
    "dedup.overlap",
    "error",
    "A corpus document holds this file, a near copy or a part of it; or the corpus holds this very folder.",
    "Compare the two. A model trained on that corpus has seen this text, so replace it or tell the buyer.",
)
DEDUP_NOTHING_TO_JUDGE = Code(
    "dedup.nothing-to-judge",
    "warning",
    "No file is large enough to be told from a coincidence, so nothing was looked for.",
    "Check that the path is the bundle or folder that you meant.",
    incomplete=True,
)
DEDUP_NOT_SCANNED = Code(
    "dedup.not-scanned",
    "warning",
    "A text file is too large to fingerprint, so only an exact copy of it would have been found.",
    "Split the file, or check it by other means.",
    incomplete=True,
)
DEDUP_SLOW_BACKEND = Code(
    "dedup.slow-backend",
    "note",
    "The C kernel is not built, so the scan ran in NumPy. The results are the same, many times more slowly.",
    "Install a C compiler and Python's headers, then install bundlekit again.",
)
