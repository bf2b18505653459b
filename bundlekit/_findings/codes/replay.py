"""Findings from running a task's grader."""

from bundlekit._findings.findings import Code

REPLAY_MISMATCH = Code(
    "replay.mismatch",
    "error",
    "A gate, run again, gave other test counts or another reward than its evidence.",
    "If your toolchain matches the task's Dockerfile, the evidence is false or the grader is flaky: ask the vendor.",
)
REPLAY_NOT_RUN = Code(
    "replay.not-run",
    "warning",
    "A gate could not be run on this host, or not to its end, so nothing was shown about it.",
    "Put the tools that the task's Dockerfile installs on PATH and try again, or run the task under Harbor.",
    incomplete=True,
)
REPLAY_SETUP_FAILED = Code(
    "replay.setup-failed",
    "warning",
    "tests/setup.sh or solution/solve.sh ended with an error. The grader ran all the same, as it does under Harbor.",
    "Read the log. If the script downloads anything, give --network.",
)
