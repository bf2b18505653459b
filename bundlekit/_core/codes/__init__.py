"""The table of finding codes, which `explain`, the reference page and the verdict all read."""

from bundlekit._core.codes import envelope, overlap, task
from bundlekit._core.findings import Code

CODES: dict[str, Code] = {
    value.code: value
    for module in (envelope, task, overlap)
    for value in vars(module).values()
    if isinstance(value, Code)
}
