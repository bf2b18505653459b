"""Findings about what the agent, or the buyer, must not be given."""

from bundlekit._core.findings import Code

LEAK_GIT_HISTORY = Code(
    "leak.git-history", "error", "Git history, which may hold the fix, can reach the agent.", "Remove .git."
)
