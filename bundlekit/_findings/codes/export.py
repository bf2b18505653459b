"""Findings about what `export` wrote."""

from bundlekit._findings.findings import Code

EXPORT_EMPTY = Code(
    "export.empty",
    "warning",
    "No task or trace row was left to export, so nothing was written.",
    "Lower --min-reward, choose another --split, or ask the vendor for what is absent.",
    incomplete=True,
)
EXPORT_DIFFERS = Code(
    "export.differs",
    "note",
    "The export has something that the bundle lacks, or lacks something that the bundle has.",
    "`bundlekit unpack` writes the bundle exactly as it was signed.",
)
EXPORT_UNLOADABLE = Code(
    "export.unloadable",
    "warning",
    "Harbor or verifiers will not load an exported task as it is. Where it is verifiers alone, this is a note.",
    "Leave the task out, or ask the vendor to change it.",
)
