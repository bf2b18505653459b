"""What there is to say about a job's trials."""

from typing import NamedTuple

from bundlekit._findings.findings import Code, Finding, Severity
from bundlekit._util.units import first_few

_NAMED = 3


class Remark(NamedTuple):
    code: Code
    message: str
    hint: str
    severity: Severity = "warning"


class Remarks:
    """One finding for each remark, however many trials it is true of."""

    def __init__(self) -> None:
        self._about: dict[Remark, tuple[str, dict[str, None]]] = {}

    def add(self, trial: str, path: str, *remarks: Remark) -> None:
        for remark in remarks:
            self._about.setdefault(remark, (path, {}))[1][trial] = None

    def findings(self) -> list[Finding]:
        return [
            remark.code.at(path, f"{some(list(trials))}: {remark.message}.", remark.hint, severity=remark.severity)
            for remark, (path, trials) in self._about.items()
        ]


def some(names: list[str]) -> str:
    return first_few(names, _NAMED, 100)
