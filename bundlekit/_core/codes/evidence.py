"""Findings about rewards and gates: do the logs support the scores?"""

from bundlekit._core.findings import Code

EVIDENCE_UNBOUND = Code(
    "evidence.unbound", "warning", "Nothing ties this evidence to the bytes in the bundle.", "Run `bundlekit record`."
)
