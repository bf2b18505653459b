"""Findings about patches: do the solution and its variants fit the repo?"""

from bundlekit._findings.findings import Code

PATCH_DOES_NOT_APPLY = Code(
    "patch.does-not-apply",
    "error",
    "A patch is no diff, names an unsafe path, does not fit the files that it is for, or solves nothing.",
    "Make it again from the repo as it is delivered: `git diff --binary --output=FILE`.",
)
PATCH_NOT_CHECKED = Code(
    "patch.not-checked",
    "warning",
    "A patch, or a part of one, could not be checked, such as a binary change that comes without its data.",
    "Make it again with `git diff --binary --output=FILE`.",
)
