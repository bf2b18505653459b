"""How a pack's tasks stand in its listing, and in a report on it."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from bundlekit._findings.content_codes import LAYOUT_MISSING
from bundlekit._findings.findings import Finding, Severity, encodable
from bundlekit._integrity.listing import Listing
from bundlekit._integrity.names import TASKS
from bundlekit._report.sections import FieldChange, FileChange, PartChange, RewardChange

Placed = TypeVar("Placed", Finding, FileChange, FieldChange, RewardChange, PartChange)

NO_TASKS = LAYOUT_MISSING.at(TASKS, "The pack has no tasks.", f"Put each task in {TASKS}/ under its id.")


def listed_tasks(listing: Listing) -> dict[str, str]:
    """The id of each task, by its name."""
    tasks = (entry for entry in listing.values() if entry.kind == "b")
    return {entry.path.removeprefix(f"{TASKS}/"): f"sha256:{entry.sha256}" for entry in tasks}


def in_task(name: str, item: Placed) -> Placed:
    """`item`, whose path is relative to the task `name`, with its path from the pack's root."""
    return replace(item, path=f"{TASKS}/{encodable(name)}/{item.path}".removesuffix("/"))


def codes_of(findings: Iterable[Finding], severity: Severity) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.code for each in findings if each.severity == severity))
