"""Findings about a pack as a whole."""

from bundlekit._findings.findings import Code

PACK_TASK_MISSING = Code(
    "pack.task-missing",
    "error",
    "A task that the pack lists, or that its splits name, is not there.",
    "Ask the vendor for the whole pack.",
)
PACK_VOLUME_MISSING = Code(
    "pack.volume-missing",
    "note",
    "The pack was cut into volumes, and not all of them were given.",
    "Give every volume in one command to check the whole. Volumes of different cuts do not add up.",
    incomplete=True,
)
PACK_VOLUME_STALE = Code(
    "pack.volume-stale",
    "warning",
    "Volumes that an earlier run wrote under the same name lie beside the new archives.",
    "Delete them before you send the folder.",
)
PACK_VOLUME_OVERSIZE = Code(
    "pack.volume-oversize",
    "warning",
    "A volume is larger than was asked for, since a task is never cut in two.",
    "Raise --volume-size, or send that volume another way.",
)
