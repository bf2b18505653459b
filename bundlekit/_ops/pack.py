import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from bundlekit._bundle.from_folder import unwrapped
from bundlekit._bundle.received import Request
from bundlekit._container.decompress import plain_chunks
from bundlekit._container.folder import metered, with_contents
from bundlekit._container.member import Member, MemberKind, digest
from bundlekit._container.writer import write_tar_zst, write_zip
from bundlekit._core.arguments import StrPath, existing_folder
from bundlekit._core.atomic import Staging
from bundlekit._core.codes.envelope import SIGNATURE_UNCHECKED, TREE_FILE_MODIFIED, TREE_LITTER
from bundlekit._core.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._core.findings import encodable
from bundlekit._core.limits import Limits
from bundlekit._core.listing import Entry, totals
from bundlekit._core.names import ENVELOPE, MANIFEST, character_fault
from bundlekit._core.progress import Meter, Progress
from bundlekit._core.report import Check, Report, revised
from bundlekit._core.workers import job_count
from bundlekit._ops.keyfiles import Passphrase, read_trust
from bundlekit._ops.sign import Prepared, prepare_signing
from bundlekit._ops.verified import verified

_SUFFIXES = (".tar.zst", ".tzst", ".zip")


@explaining_os_errors()
def pack(
    folder: StrPath,
    output: StrPath,
    *,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    lint: bool = True,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write `folder` as the archive `output`, a .tar.zst or .zip, with `output.sha256` beside it.

    With a `key` it is signed first; without one it must be signed and unchanged. On an error nothing is written.
    """
    root, archive = existing_folder(folder), Path(output)
    if key is None:
        root = unwrapped(root)
    if not archive.name.lower().endswith(_SUFFIXES):
        raise UsageError(f"{archive}: the archive's name must end in .tar.zst or .zip.")
    if character_fault(archive.name):
        raise UsageError(f"{archive}: a .sha256 file cannot hold this name. Use plain UTF-8, with no backslash.")
    if archive.parent.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"{archive}: the archive would lie inside the bundle. Write it somewhere else.")
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, excluding=True)
    sidecar = Path(f"{archive}.sha256")
    with Staging() as staging:
        sidecar_file, file = staging.create(sidecar), staging.create(archive)
        if key is None:
            prepared = _prepare_signed(root, lint, replace(request, hash_later=True))
        else:
            prepared = prepare_signing("pack", root, key, passphrase, lint, request)
        if not prepared.report:
            return _failure(prepared.report, root, key, request)
        try:
            sidecar_file.write(f"{_write(prepared, root, file, archive, request)}  {archive.name}\n".encode())
        except Refusal as refusal:
            checks = [*prepared.report.checks, Check("archive", "fail", "it was not written")]
            return _failure(revised(prepared.report, checks, [refusal.finding]), root, key, request)
        for target, document in prepared.to_write.items():
            staging.create(target).write(document)
        staging.commit()
    prepared.report.written = [encodable(str(path)) for path in (archive, sidecar, *prepared.to_write)]
    return prepared.report


def _prepare_signed(root: Path, lint: bool, request: Request) -> Prepared:
    unaudited = None if lint else "--no-lint was given"
    with verified("pack", root, read_trust(None), replace(request, store_plain=False), unaudited=unaudited) as result:
        # Whose signature it is, is the buyer's question; and litter is left out, as at signing.
        findings = [
            TREE_LITTER.at(finding.path, "Operating-system litter, left out.", severity="note")
            if finding.code == TREE_LITTER.code
            else finding
            for finding in result.report.findings
            if finding.code != SIGNATURE_UNCHECKED.code
        ]
        checks = [
            Check("signature", "skipped", "packed as it is: `bundlekit verify --trust` checks it")
            if (check.name, check.status) == ("signature", "skipped")
            else check
            for check in result.report.checks
        ]
        report = revised(result.report, checks, findings)
        if not result.contents:
            return Prepared(report)
        envelope = {name: result.contents.documents[name] for name in ENVELOPE}
        return Prepared(report, result.contents.listing, envelope, arrived_as=result.contents.arrived_as)


def _failure(report: Report, root: Path, key: StrPath | None, request: Request) -> Report:
    """Without a key, files are hashed only as they are written, so a failure takes another look to name them all."""
    if key is None and any(finding.code.startswith("tree.file-") for finding in report.findings):
        thorough = _prepare_signed(root, False, request).report
        return report if thorough else thorough
    return report


def _write(prepared: Prepared, root: Path, file: IO[bytes], archive: Path, request: Request) -> str:
    members = _members(prepared, root, request.jobs, Meter(request.progress, "Packing", totals(prepared.listing)[1]))
    if archive.suffix.lower() == ".zip":
        write_zip(members, file)
    else:
        write_tar_zst(members, file, request.jobs)
    file.seek(0)
    return digest("f", archive.name, plain_chunks(file), False, None).sha256


def _members(prepared: Prepared, root: Path, jobs: int, meter: Meter) -> Iterator[Member]:
    top = prepared.report.bundle.name if prepared.report.bundle else root.name
    for name, document in prepared.envelope.items():
        yield Member("f", f"{top}/{name}", len(document), document)
    entries = sorted(prepared.listing.values(), key=lambda entry: entry.path != MANIFEST)
    on_disk = (
        Member(cast(MemberKind, each.kind), prepared.arrived_as.get(each.path, each.path), each.size)
        for each in entries
    )
    with _noticing_removal(root):
        for entry, member in zip(entries, with_contents(root, on_disk, jobs), strict=True):
            if not isinstance(member.content, bytes):
                member.content = _unchanged(member.content, entry, root)
            elif entry.kind != "d" and member.sha256 != entry.sha256:
                raise _changed(entry.path)
            yield Member(member.kind, f"{top}/{entry.path}", entry.size, metered(member.content, meter))


def _unchanged(chunks: Iterator[bytes], entry: Entry, root: Path) -> Iterator[bytes]:
    sha256 = hashlib.sha256()
    with _noticing_removal(root):
        for chunk in chunks:
            sha256.update(chunk)
            yield chunk
    if sha256.hexdigest() != entry.sha256:
        raise _changed(entry.path)


@contextmanager
def _noticing_removal(root: Path) -> Iterator[None]:
    """A file that has gone, or become something else, has changed too."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EINVAL):
            raise
        raise _changed(os.path.relpath(error.filename, root) if isinstance(error.filename, str) else "") from None


def _changed(path: str) -> Refusal:
    hint = "Stop whatever is writing to the folder, and pack again."
    return Refusal(TREE_FILE_MODIFIED.at(path, "It changed while it was being packed.", hint))
