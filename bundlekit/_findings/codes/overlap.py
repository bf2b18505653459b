"""Findings about overlap with a corpus."""

from bundlekit._findings.findings import Code

DEDUP_OVERLAP = Code(
    "dedup.overlap",
    "error",
    "The corpus holds this file, a near copy or a part of it. A repo fails only if enough of its own code is there.",
    "Compare the two. A model trained on that corpus has seen this text, so replace it or tell the buyer.",
)
DEDUP_NOTHING_TO_JUDGE = Code(
    "dedup.nothing-to-judge",
    "warning",
    "Every file is tiny, a licence, stock scaffolding or declared third-party code, so no match could have counted.",
    "Check that the path is the bundle or folder that you meant.",
    incomplete=True,
)
DEDUP_NOT_SCANNED = Code(
    "dedup.not-scanned",
    "warning",
    "Something was not looked for: an archive that cannot be opened, a text too large to fingerprint, or renamed "
    "copies with a fingerprint file that holds nothing for them.",
    "Unpack or split the file, or check it by other means.",
    incomplete=True,
)
DEDUP_TOO_MUCH_EXEMPT = Code(
    "dedup.too-much-exempt",
    "warning",
    "The manifest declares over 20% of the repo, by files or by bytes, as third-party, where no match counts.",
    "Check that those files really are third-party code, or ask for narrower `third_party` globs.",
    incomplete=True,
)
DEDUP_SLOW_BACKEND = Code(
    "dedup.slow-backend",
    "note",
    "The C kernel is not built, so the scan ran in NumPy. The results are the same, many times more slowly.",
    "Install a C compiler and Python's headers, then install bundlekit again.",
)
DEDUP_REDELIVERY = Code(
    "dedup.redelivery",
    "error",
    "An earlier delivery holds this task, perhaps under another name or lightly edited.",
    "Replace the task. If it is a new version of the earlier one, put that one's id in the manifest's `supersedes`.",
)
DEDUP_SUPERSEDES = Code(
    "dedup.supersedes",
    "note",
    "An earlier delivery holds this task, and the manifest says that this one takes its place.",
    "Count it as a new version, not as a new task. `bundlekit diff` shows what changed.",
)
DEDUP_KNOWN_REPO = Code(
    "dedup.known-repo",
    "note",
    "The task is new, but an earlier delivery has a task on the same repo.",
    "Keep tasks of one repo on the same side of a split between training and evaluation.",
)
DEDUP_UNCONFIRMED = Code(
    "dedup.unconfirmed",
    "warning",
    "The fingerprint file could not be held against the bundle, so it is still only the vendor's word.",
    "Give every volume, and the withheld parts that the file was made with.",
    incomplete=True,
)
