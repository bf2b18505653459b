"""Findings about trials, traces and the manifest's claims."""

from bundlekit._core.findings import Code

CLAIM_MISMATCH = Code(
    "claim.mismatch", "error", "A figure in the manifest differs from the recomputed one.", "Correct the claim."
)
