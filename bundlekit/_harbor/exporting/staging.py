"""Putting each task aside in its exported form as it verifies, in whichever worker that happens."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from bundlekit._bundle.received import IsPack
from bundlekit._findings.codes.export import EXPORT_DIFFERS
from bundlekit._findings.errors import BundlekitError, Refusal, UsageError
from bundlekit._findings.findings import Finding
from bundlekit._harbor.exporting.receipts import Receipt, Tally, Target
from bundlekit._integrity.names import MANIFEST
from bundlekit._policy.severities import waivers
from bundlekit._task.manifest import TASK_FORMAT, manifest_fields
from bundlekit._task.pack_manifest import parse_pack_manifest
from bundlekit._task.task import Task
from bundlekit._task.task_manifest import parse_task_manifest
from bundlekit._util.limits import Limits
from bundlekit._verify.verified import Verified

_RECEIPTS = ".receipts"
_DAMAGE = (Refusal, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Stager:
    """Works in the folder `work`, where no task's id can be the name of its own files."""

    target: Target
    work: Path
    limits: Limits
    own: dict[str, object] = field(default_factory=dict)
    """The manifest of the bundle that was given, once that has verified."""

    def __post_init__(self) -> None:
        (self.work / _RECEIPTS).mkdir(parents=True)

    def __call__(self, name: str | None, result: Verified) -> None:
        report, contents = result.report, result.contents
        if not (contents and result.snapshot and report.bundle and report.bundle.id):
            return
        if name is None:
            self.own.update(contents.fields)
        manifest = contents.manifest
        if not report or name not in (None, manifest.id) or (name is None and manifest.format != TASK_FORMAT):
            return
        receipt = Receipt(manifest.id, report.bundle.id, manifest.source)
        # A task can arrive twice, with the same bytes. It is for whoever makes this file first.
        try:
            file = (self.work / _RECEIPTS / manifest.id).open("xb")
        except FileExistsError:
            return
        with file:
            self._add(result, receipt)
            file.write(msgspec.json.encode(receipt))

    def _add(self, result: Verified, receipt: Receipt) -> None:
        assert result.contents and result.snapshot
        if result.contents.manifest.format != TASK_FORMAT:
            receipt.findings.append(EXPORT_DIFFERS.at("", f"Left out: it is no {TASK_FORMAT}.", severity="warning"))
            return
        try:
            task = Task(result.snapshot, parse_task_manifest(result.contents.fields), self.limits)
            self.target.add(task, receipt, self.work)
        except _DAMAGE:
            if not waivers(result.report.findings):
                raise
            message = "Left out: it cannot be read, because of an error that the policy waives."
            receipt.findings.append(EXPORT_DIFFERS.at("", message, severity="warning"))

    def leave_out(self, names: Iterable[str]) -> None:
        """Spare the workers these tasks."""
        for name in names:
            (self.work / _RECEIPTS / name).touch()

    def receipts(self, names: Iterable[str], *, in_pack: bool) -> tuple[list[Receipt], list[Finding]]:
        receipts, tally, findings = [], Tally(), []
        for name in names:
            data = path.read_bytes() if (path := self.work / _RECEIPTS / name).exists() else b""
            if not data or (receipt := msgspec.json.decode(data, type=Receipt)).name != name:
                raise BundlekitError(
                    f"{name}: its id is not its folder's name, or differs from another's only in case."
                )
            if in_pack:
                tally.add(name, receipt.findings)
            else:
                findings += receipt.findings
            receipts.append(msgspec.structs.replace(receipt, findings=[]))
        return receipts, [*findings, *tally.findings()]


def signed_splits(found: IsPack, limits: Limits) -> Mapping[str, list[str]] | None:
    """The splits, ahead of the tasks. None unless the manifest came early and is the signed one."""
    document, entry = found.documents.get(MANIFEST), found.signed and found.signed.listing.get(MANIFEST)
    if document and entry and hashlib.sha256(document).hexdigest() == entry.sha256:
        with suppress(Refusal):
            return parse_pack_manifest(manifest_fields(document, limits)).splits
    return None


def require_split(split: str, splits: Mapping[str, list[str]]) -> set[str]:
    if split not in splits:
        known = f"It has {', '.join(map(repr, list(splits)[:20]))}." if splits else "It has none. Leave out --split."
        raise UsageError(f"The bundle has no split {split!r}. {known}")
    return set(splits[split])
