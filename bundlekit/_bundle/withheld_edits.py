"""What signing rewrites so that folders can be withheld: the manifest, run.json files and the generated documents."""

import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from posixpath import dirname

from bundlekit._bundle.load import signable
from bundlekit._bundle.opening import Request, manifest_if_any
from bundlekit._bundle.withholding import salts_for, signed_before
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import has_error
from bundlekit._integrity.envelope import parse_strictly
from bundlekit._integrity.listing import MANIFEST
from bundlekit._integrity.members import digest
from bundlekit._integrity.parts import part_holding, salts_in
from bundlekit._integrity.received import Received
from bundlekit._integrity.snapshot import Snapshot, Store
from bundlekit._task.manifest import PACK_FORMAT, TASK_FORMAT, manifest_fields, plain_folder
from bundlekit._util.arguments import as_path
from bundlekit._util.files import encode_fields
from bundlekit._util.limits import Limits


def withhold(
    root: Path, received: Received, store: Store, more: Sequence[str], request: Request
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Add `more` to what the manifest withholds. Returns the salt of each part, and the files that were rewritten."""
    manifest = manifest_if_any(received.documents, request.limits) if received.whole else None
    if manifest is None or has_error(received.findings):
        return {}, {}
    more = [_as_listed(folder, root, received) for folder in more]
    if request.in_pack:
        more = [folder for folder in more if folder in received.folders]
    wanted = {*manifest.withheld_folders(), *more}
    folders = sorted(folder for folder in wanted if not part_holding(folder, wanted - {folder}))
    for folder in wanted.difference(folders, received.folders):
        if signed_before(folder, received.documents, request.limits):
            raise UsageError(f"{root / folder} is withheld and not at hand, so the folder above it cannot be. Add it.")
    rewritten = {}
    if folders != manifest.withheld_folders():
        fields = manifest_fields(received.documents[MANIFEST], request.limits)
        rewritten[MANIFEST] = received.documents[MANIFEST] = encode_fields(fields | {"withheld": folders})
    salts = {} if manifest.format == PACK_FORMAT else salts_for(folders, received.documents)
    earlier = salts_in(received.documents)
    if manifest.format == TASK_FORMAT and (salts or earlier):
        snapshot = Snapshot(signable(received), store, salts=earlier)
        at_hand = {folder: salt for folder, salt in salts.items() if snapshot.under(folder)}
        rewritten |= dict([*_run_records(snapshot, at_hand, request.limits), *_documents(snapshot, folders)])
    for path, content in rewritten.items():
        received.entries[path] = digest(received.entries[path].kind, path, content, True, store)
    return salts, rewritten


def _as_listed(typed: str, root: Path, received: Received) -> str:
    """The folder that was meant: one may be typed from the current folder, or in another case."""
    if typed in received.folders:
        return typed
    if (own := plain_folder(os.path.relpath(os.path.realpath(as_path(typed)), root.resolve()))) in received.folders:
        return own
    alike = [folder for folder in received.folders if _folded(folder) == _folded(typed)]
    return alike[0] if len(alike) == 1 else typed


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _run_records(snapshot: Snapshot, salts: Mapping[str, bytes], limits: Limits) -> Iterator[tuple[str, bytes]]:
    """One that cannot be read is left for the checks to report."""
    from bundlekit._task.run_record import RUN_FORMAT, RUN_RECORD, Unsalter, salted_record
    from bundlekit._task.task import EVIDENCE, TRAJECTORIES

    unsalter = Unsalter(snapshot)
    for entry in (*snapshot.files(EVIDENCE), *snapshot.files(TRAJECTORIES)):
        if entry.path.endswith(f"/{RUN_RECORD}") and entry.size <= limits.max_document_size:
            with suppress(ValueError, Refusal):
                fields = parse_strictly(snapshot.read(entry.path), limits, entry.path)
                if not (isinstance(fields, dict) and fields.get("format") == RUN_FORMAT):
                    continue
                if (record := salted_record(fields, dirname(entry.path), unsalter, salts)) != fields:
                    yield entry.path, encode_fields(record)


def _documents(snapshot: Snapshot, folders: list[str]) -> Iterator[tuple[str, bytes]]:
    from bundlekit._task import qc_report

    for name in filter(snapshot.is_file, (qc_report.QC_REPORT, qc_report.REPRODUCTION_KIT)):
        if (new := qc_report.public_document(old := snapshot.read(name), folders)) != old:
            yield name, new
