"""Findings about how one version or delivery follows another."""

from bundlekit._findings.findings import Code

PACK_CHAIN_BROKEN = Code(
    "pack.chain-broken",
    "error",
    "The deliveries' `previous` ids do not make one line: there is a gap, a fork, a second start or a foreign link.",
    "Give every delivery from the first to the last, or ask the vendor for the one that is missing.",
)
PACK_CHAIN_UNCHECKED = Code(
    "pack.chain-unchecked",
    "note",
    "A delivery names a `previous` one that was not given, so that link was not checked.",
    "Give that delivery too, if you have it.",
)
PACK_SPLIT_MOVED = Code(
    "pack.split-moved",
    "warning",
    "A task is on another side of the split than it was, so a model may be evaluated on what it was trained on.",
    "Keep the task out of evaluation, or ask the vendor to move it back.",
)
CLAIM_SUPERSEDES_MISSING = Code(
    "claim.supersedes-missing",
    "warning",
    "The content differs, but the new manifest does not say which bundle it replaces.",
    "Write the old bundle's id as `supersedes` in the new manifest.",
)
CLAIM_VERSION_UNCHANGED = Code(
    "claim.version-unchanged",
    "warning",
    "The content differs, but `id` and `version` are the same, so two bundles go by one name.",
    "Raise `version` in the new manifest.",
)
TRIALS_OUTDATED = Code(
    "trials.outdated",
    "warning",
    "Trials were carried over from before a change to the instruction, the repo or the grader.",
    "Run them again, or do not rely on their rewards and on the difficulty that they show.",
)
EVIDENCE_REWARD_MOVED = Code(
    "evidence.reward-moved",
    "note",
    "A gate or a run has another reward than it had in the old version.",
    "Rewards from the two versions are not comparable: keep them apart.",
)
