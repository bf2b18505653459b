"""The table of finding codes, which `explain`, the reference page and the verdict all read."""

from bundlekit._findings import content_codes, delivery_codes
from bundlekit._findings.findings import Code

CODES: dict[str, Code] = {
    value.code: value
    for module in (delivery_codes, content_codes)
    for value in vars(module).values()
    if isinstance(value, Code)
}
