"""Findings about the buyer's policy."""

from bundlekit._findings.findings import Code

POLICY_VIOLATED = Code(
    "policy.violated",
    "error",
    "The bundle breaks a rule of your policy.",
    "Ask the vendor for a delivery that meets the rule, or change the policy.",
)
POLICY_NOT_JUDGED = Code(
    "policy.not-judged",
    "warning",
    "A rule of your policy needs something that was not checked, so it is neither met nor broken.",
    "Verify the whole task, with its withheld parts and its content checks.",
    incomplete=True,
)
POLICY_WITHHELD = Code(
    "policy.withheld",
    "note",
    "A withheld part was not checked, which your policy allows.",
    "Once you have the part, give it with --with.",
)
