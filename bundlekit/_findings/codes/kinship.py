"""Findings about how the tasks of a pack relate to one another."""

from bundlekit._findings.findings import Code

PACK_TASK_DUPLICATE = Code(
    "pack.task-duplicate",
    "error",
    "The pack holds one task under two names, perhaps lightly edited. The first by name is not blamed.",
    "Remove the copy. Tasks that ask different things of one solution must declare the same `family`.",
)
PACK_TASK_SIMILAR = Code(
    "pack.task-similar",
    "warning",
    "Two tasks may be one, but what is at hand does not settle it. A note where they declare one `family`.",
    "Read the two side by side before you count both. If their solutions are withheld, give them with --with.",
)
PACK_SPLIT_LEAK = Code(
    "pack.split-leak",
    "error",
    "A task, or a family of related tasks, is on two sides of the split, so training on one gives the other away.",
    "Keep the family on one side: take its names out of `splits` in manifest.json, and run `bundlekit split`.",
)
PACK_SPLIT_UNASSIGNED = Code(
    "pack.split-unassigned",
    "warning",
    "The pack has splits, but some of its tasks are on no side.",
    "Run `bundlekit split` again. It keeps the earlier assignments.",
)
PACK_SPLIT_UNEVEN = Code(
    "pack.split-uneven",
    "warning",
    "The share asked for eval cannot be met, since families stay whole and earlier assignments are kept.",
    "Add tasks from other repos, or remove `splits` from manifest.json to start afresh.",
)
