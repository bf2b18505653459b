"""`explain`: look up finding codes."""

from difflib import get_close_matches

from bundlekit._findings.codes import CODES
from bundlekit._findings.errors import UsageError
from bundlekit._report.report import Report, conclude


def explain(code: str | None = None) -> Report:
    """Say what a finding code means, and what to do about it.

    Args:
        code: A code, a family such as `tree`, or None for every code.

    Returns:
        A report with the matching codes in `codes`.

    Raises:
        UsageError: There is no such code or family.
    """
    wanted = str(code or "").strip().lower().rstrip(".*")
    matching = [each for name, each in CODES.items() if wanted in ("", name, name.partition(".")[0])]
    if not matching:
        guess = "".join(f" Did you mean {name}?" for name in get_close_matches(wanted, CODES, 1))
        raise UsageError(f"There is no finding code {code!r}.{guess} `bundlekit explain` lists them all.")
    return conclude("explain", None, codes=matching)
