"""Findings about the attestations that come with a bundle."""

from bundlekit._findings.findings import Code

ATTESTED_FAILURE = Code(
    "provenance.attested-failure",
    "error",
    "A trusted key attests that a check of this very bundle failed.",
    "Read the attestation's findings, and take them up with the vendor.",
)
ATTESTED_INCOMPLETE = Code(
    "provenance.attested-incomplete",
    "warning",
    "An attestation does not cover all that it set out to check, or cannot yet be tied to this bundle.",
    "Ask for an attestation whose verdict is pass.",
    incomplete=True,
)
