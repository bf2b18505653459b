"""What `init` was asked for, and how --producer and --license meet a manifest that is there already."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bundlekit._report.report import Check
from bundlekit._task.task_manifest import UNKNOWN_LICENSE, UNKNOWN_PRODUCER
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress

NEXT_STEPS = Check("content", "skipped", "next: edit manifest.json, then `bundlekit record`, `lint` and `pack`")


@dataclass(frozen=True)
class Adoption:
    target: Path
    producer: str | None
    license: str | None
    limits: Limits
    progress: Progress | None
    repeated: bool = False
    """Whether env/ is what an earlier --from copied, so that values read off its files may be replaced."""


def parties(fields: dict[str, Any]) -> dict[str, str]:
    return {"producer": fields["producer"], "license": fields["source"]["license"]} if fields else {}


def with_given(fields: dict[str, Any], inferred: dict[str, Any], request: Adoption) -> dict[str, Any]:
    """An option replaces a placeholder, or a value that was only `inferred`, and never the vendor's own word."""
    now, guessed = parties(fields), parties(inferred)
    if request.producer and now["producer"] in (UNKNOWN_PRODUCER, guessed.get("producer")):
        fields = fields | {"producer": request.producer}
    if request.license and now["license"] in (UNKNOWN_LICENSE, guessed.get("license")):
        fields = fields | {"source": fields["source"] | {"license": request.license}}
    return fields


def not_applied(fields: dict[str, Any], request: Adoption) -> Iterator[str]:
    given = {"producer": request.producer, "license": request.license}
    for key, value in parties(fields).items():
        if given[key] not in (None, value):
            yield f'"{key}" is still {value}: --{key} does not change what a manifest already declares.'
