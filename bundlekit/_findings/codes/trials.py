"""Findings about trials, traces and the manifest's claims."""

from bundlekit._findings.findings import Code

TRIALS_MISSING = Code(
    "trials.missing",
    "error",
    "A run has fewer trials than the manifest declares, or the calibration has none to rest on.",
    "Add the trials, or correct manifest.json.",
)
TRIALS_DUPLICATE = Code(
    "trials.duplicate",
    "error",
    "A trial is a copy of another, or of gold. It is a warning where chance could explain the likeness.",
    "Replace it with a trial that was run by itself.",
)
TRIALS_STATS_MISMATCH = Code(
    "trials.stats-mismatch",
    "error",
    "A run's stats.json differs from the figures recomputed from its trials.",
    "Write stats.json again from the trials that ship.",
)
TRIALS_OUT_OF_BAND = Code(
    "trials.out-of-band",
    "error",
    "The mean reward of the calibration runs is outside the declared band.",
    "Make the task harder or easier and run the trials again, or declare the band that was agreed.",
)
TRIALS_NO_SPREAD = Code(
    "trials.no-spread",
    "warning",
    "Every trial of a run has the same reward, so comparing them teaches a model nothing.",
    "Run more trials, or grade more finely.",
)
TRIALS_INCOMPLETE = Code(
    "trials.incomplete",
    "warning",
    "A trial lacks its reward, which leaves it out of the mean, or some or all of its trajectory.",
    "Add what is missing, or run the trial again if it ended in an infrastructure error.",
)
TRACES_MISMATCH = Code(
    "traces.mismatch",
    "error",
    "The rows of a traces file differ from the trajectories and rewards, or from the other traces file.",
    "Export both traces files again from the trials that ship.",
)
TRACES_UNREADABLE = Code(
    "traces.unreadable",
    "error",
    "A traces file is damaged, or is not the Parquet or JSONL that its name says.",
    "Export it again.",
)
CLAIM_MISMATCH = Code(
    "claim.mismatch",
    "error",
    "A figure or a model's name in the manifest differs from what the files show.",
    "Correct manifest.json, or ship the files that it describes.",
)
