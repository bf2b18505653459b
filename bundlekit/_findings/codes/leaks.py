"""Findings about what the agent, or the buyer, must not be given."""

from bundlekit._findings.findings import Code

LEAK_GIT_HISTORY = Code(
    "leak.git-history",
    "error",
    "Version history, which may hold the fix, can reach the agent.",
    "Remove it: a reflog, tag or pack keeps the fix after a reset. History can ship outside env/.",
)
LEAK_SOLUTION = Code(
    "leak.solution",
    "error",
    "The agent can see the solution, in its environment or its instruction.",
    "Remove the copy, and record the evidence again.",
)
LEAK_TESTS = Code(
    "leak.tests",
    "error",
    "The agent can see a hidden test, in its environment or its instruction.",
    "Keep hidden tests in env/tests/ alone. Run the repo's own tests from the repo.",
)
LEAK_REFERENCE = Code(
    "leak.reference",
    "error",
    "The instruction points to an issue, pull request or commit, where the fix can be looked up.",
    "Describe the behaviour that is wanted, and drop the reference.",
)
LEAK_WITHHELD = Code(
    "leak.withheld",
    "warning",
    "A public file gives away something from a withheld part.",
    "Withhold its folder too, or take the text out, before you send the public archive.",
)
LEAK_UNSCANNED = Code(
    "leak.unscanned",
    "warning",
    "An archive that can reach the agent could not be searched to its end for leaks.",
    "Ship its files unpacked, or remove it.",
)
SECRET_FOUND = Code(
    "secret.found",
    "error",
    "The bundle holds a private key or an access token.",
    "Revoke it and remove every copy. If it is a dummy, list its id under `dummy_secrets` in manifest.json.",
)
SECRET_ACKNOWLEDGED = Code(
    "secret.acknowledged",
    "note",
    "The bundle holds what looks like a secret, and the vendor declares it a dummy.",
    "Nothing shows that it is one: judge the vendor's reason.",
)
SECRET_UNSCANNED = Code(
    "secret.unscanned",
    "warning",
    "An archive or Parquet file could not be searched to its end for secrets.",
    "Ship its contents unpacked, or remove it.",
)
