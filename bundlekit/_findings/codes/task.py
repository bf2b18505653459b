"""Findings about what a bundle holds: does the raw evidence support each claim?"""

from bundlekit._findings.findings import Code

LAYOUT_MISSING = Code(
    "layout.missing",
    "error",
    "A part that the format requires, or that the manifest declares, is absent. For a usual part it is a warning.",
    "Add it, or take its declaration out of manifest.json.",
)
LAYOUT_INVALID = Code(
    "layout.invalid",
    "error",
    "A document of the bundle does not parse or holds a value that is not allowed, or a folder is undeclared.",
    "Correct the file and sign again.",
)
LAYOUT_LOOKS_LIKE_TASK = Code(
    "layout.looks-like-task",
    "warning",
    "The bundle looks like a task but declares the format files/1, which has no content rules.",
    'Set "format": "predev-task/1" in manifest.json, so that its evidence is audited.',
)
LAYOUT_MISSPELT_KEY = Code(
    "layout.misspelt-key",
    "warning",
    "A key of the manifest is ignored, though it is nearly one that would be checked.",
    "Correct its spelling or its place in manifest.json.",
)
LAYOUT_UNPINNED_IMAGE = Code(
    "layout.unpinned-image",
    "warning",
    "A base image has a tag that moves, so a later build may not behave like the one that made the evidence.",
    "Add its digest (@sha256:...), or use the tag of one release, such as node:20.18.1-bookworm.",
)
LAYOUT_OPEN_NETWORK = Code(
    "layout.open-network",
    "warning",
    "The agent can reach the whole network, where it may find the answer.",
    'Set network_mode = "no-network" or "allowlist" under [agent] or [environment] in env/task.toml.',
)
LAYOUT_HOST_VARIABLE = Code(
    "layout.host-variable",
    "warning",
    "A value of the form ${VAR} is filled from the environment of whoever runs the task.",
    "Write the value out, or tell the buyer why the task needs that variable.",
)
LAYOUT_INFERRED = Code(
    "layout.inferred",
    "note",
    "`init` took a value for the manifest from the files, not from you.",
    "Check it in manifest.json, since you will sign it.",
)
