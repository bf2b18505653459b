"""Findings from running a task's grader."""

from bundlekit._core.findings import Code

REPLAY_MISMATCH = Code("replay.mismatch", "error", "A rerun scored otherwise than its evidence.", "Ask the vendor.")
