"""Exceptions. A bad bundle is a report; an exception means that the request could not run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EACCES, EDQUOT, EFBIG, ENAMETOOLONG, ENOSPC, EPERM, EROFS
from typing import TYPE_CHECKING

from bundlekit._findings.findings import Finding

if TYPE_CHECKING:
    from bundlekit._report.report import Report

_REMEDIES = {
    ENOSPC: "Free some space and try again.",
    EDQUOT: "Free some space and try again.",
    EFBIG: "Raise the limit on file size (ulimit -f), or write to another file system.",
    ENAMETOOLONG: "A name or path is longer than this file system allows.",
    EACCES: "Check its permissions, or run as a user who has access.",
    EPERM: "Check its permissions, or run as a user who has access.",
    EROFS: "Choose a place that can be written to.",
}


class BundlekitError(Exception):
    """The request could not run: a full disk, an unreadable folder, a wrong passphrase."""


class UsageError(BundlekitError):
    """The request itself is wrong, such as a path that does not exist."""


class VerificationError(BundlekitError):
    """`open_bundle` did not get a pass. `report` has the verdict, `fail` or `incomplete`, and every finding."""

    def __init__(self, message: str, report: "Report") -> None:
        super().__init__(message, report)  # Pickle rebuilds an exception from these.
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])


class Refusal(Exception):
    """Input that cannot be read any further. It never leaves the library: an operation reports its finding."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


@contextmanager
def writing_in(folder: str | os.PathLike[str]) -> Iterator[None]:
    """A failed write names no file. Make it name this folder, so that the user learns which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno in (ENOSPC, EDQUOT, EFBIG):
            error.filename = error.filename or folder
        raise


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Turn the operating system's errors into ours. Every operation is decorated with this."""
    try:
        yield
    except OSError as error:
        name = error.filename2 or error.filename
        where = f"{os.fsdecode(name)}: " if isinstance(name, str | bytes | os.PathLike) else ""
        remedy = _REMEDIES.get(error.errno or 0, "")
        raise BundlekitError(f"{where}{error.strerror or error}. {remedy}".strip()) from error
