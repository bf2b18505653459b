"""Findings about what a bundle holds: does the raw evidence support each claim?"""

from bundlekit._core.findings import Code

LAYOUT_MISSING = Code(
    "layout.missing",
    "error",
    "A part that the format requires, or that the manifest declares, is absent.",
    "Add it, or take its declaration out of manifest.json.",
)
LAYOUT_INVALID = Code(
    "layout.invalid",
    "error",
    "A document of the bundle does not parse, or holds a value that the format does not allow.",
    "Correct the file and sign again.",
)
LAYOUT_LOOKS_LIKE_TASK = Code(
    "layout.looks-like-task",
    "warning",
    "The bundle looks like a task but declares the format files/1, which has no content rules.",
    'Set "format": "predev-task/1" in manifest.json, so that its evidence is audited.',
)
