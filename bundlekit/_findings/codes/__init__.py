"""The table of finding codes, which `explain`, the reference page and the verdict all read."""

from bundlekit._findings.codes import (
    attestation,
    corpus,
    envelope,
    evidence,
    export,
    history,
    kinship,
    leaks,
    overlap,
    packs,
    patches,
    policy,
    replay,
    task,
    trials,
)
from bundlekit._findings.findings import Code

CODES: dict[str, Code] = {
    value.code: value
    for module in (
        kinship,
        corpus,
        envelope,
        attestation,
        task,
        patches,
        evidence,
        history,
        trials,
        leaks,
        replay,
        overlap,
        packs,
        policy,
        export,
    )
    for value in vars(module).values()
    if isinstance(value, Code)
}
