from dataclasses import replace
from functools import partial
from pathlib import Path

from bundlekit._bundle.cargo import Cargo
from bundlekit._bundle.from_folder import unwrapped
from bundlekit._bundle.received import IsPack, Request, manifest_if_any
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding, encodable
from bundlekit._integrity.names import STATEMENT
from bundlekit._integrity.statement import parse_statement
from bundlekit._policy.keyfiles import Passphrase
from bundlekit._report.report import Check, Report, conclude, revised
from bundlekit._sign.archiving import WITHHELD, Archives
from bundlekit._sign.preparing import Signing, prepare_signed, prepare_signing, signing_with
from bundlekit._util.arguments import StrPath, as_path, existing_folder
from bundlekit._util.atomic import Staging, remove_leftovers
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.workers import job_count


@explaining_os_errors()
def pack(
    folder: StrPath,
    output: StrPath,
    *,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    lint: bool = True,
    volume_size: int | None = None,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write `folder` as the archive `output`, a .tar.zst or .zip, with `output.sha256` beside it.

    With a `key` it is signed first; without one it must be signed and unchanged. On an error nothing is written.
    Withheld parts go into a second archive: x.tar.zst comes with x.withheld.tar.zst. `volume_size`, in bytes, cuts
    a pack into x.vol-001.tar.zst and so on.
    """
    root = existing_folder(folder) if key is not None else unwrapped(existing_folder(folder))
    if isinstance(volume_size, str):
        raise UsageError(f"volume_size is {volume_size!r}. Give a number of bytes, such as 2_000_000_000.")
    if volume_size is not None and volume_size < 1:
        raise UsageError("The volume size must be above 0, such as 2GB.")
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, excluding=True)
    with Staging() as staging:
        archives = Archives(as_path(output), root, staging, request.jobs)
        signing = None if key is None else signing_with(key, passphrase, lint)
        try:
            report, cargo = _pack_bundle(root, archives, signing, lint, volume_size, request)
        except IsPack as found:
            report, cargo = _pack_pack(found, archives, signing, lint, volume_size, request)
        if cargo and report.verdict != "fail":
            paths = [*archives.written, *cargo.stage(staging)]
            staging.commit()
            cargo.drop_obsolete()
            remove_leftovers(Path(output).parent, archives.written)
            report.written = [encodable(str(path)) for path in paths]
    return report


def _pack_bundle(
    root: Path, archives: Archives, signing: Signing | None, lint: bool, volume_size: int | None, request: Request
) -> tuple[Report, Cargo | None]:
    if signing:
        prepared = prepare_signing("pack", root, signing, request)
    else:
        prepared = prepare_signed(root, lint, replace(request, hash_later=True))
    report, cargo = prepared.report, prepared.cargo
    if cargo and report.bundle:
        if volume_size:
            raise UsageError(f"{root} is one bundle, and only a pack can be cut into volumes. Leave out --volume-size.")
        meter, top = Meter(request.progress, "Packing", cargo.size()), report.bundle.name
        try:
            archives.write(cargo.members(top, meter, request.jobs))
            if cargo.withheld:
                archives.write(cargo.members(top, meter, request.jobs, withheld=True), WITHHELD)
        except Refusal as refusal:
            report = _unwritten(report, refusal.finding)
    if not signing and any(finding.code.startswith("tree.file-") for finding in report.findings):
        # Files were hashed only as they were written, so it takes another look to name all that differ.
        thorough = prepare_signed(root, False, request).report
        report = thorough if thorough.verdict == "fail" else report
    return report, cargo


def _pack_pack(
    found: IsPack, archives: Archives, signing: Signing | None, lint: bool, volume_size: int | None, request: Request
) -> tuple[Report, Cargo | None]:
    from bundlekit._sign.loading import PackCargo
    from bundlekit._sign.volumes import cut, stale_volumes, write_pack

    if volume_size and found.signed and not found.signed.statement.predicate.volumes:
        raise UsageError("Which tasks each volume holds is signed, so --volume-size needs --key.")
    manifest = manifest_if_any(found.documents, request.limits)
    top = manifest.id if manifest else ""
    cutting = (
        partial(cut, size=volume_size, top=top, is_zip=archives.is_zip, progress=request.progress)
        if volume_size
        else None
    )
    with PackCargo(found, request) as pack:
        report = None
        try:
            report = pack.prepare("pack", signing, lint, cutting)
            if report.verdict == "fail" or pack.own is None:
                return report, None
            signed_volumes = parse_statement(pack.own.documents[STATEMENT], request.limits).predicate.volumes
            volumes = signed_volumes if volume_size else None
            report.findings += write_pack(pack, top, archives, volumes, volume_size, request.progress)
            report.findings += stale_volumes(archives)
        except Refusal as refusal:
            return _unwritten(report or conclude("pack", None), refusal.finding), None
        pack.write_envelopes(request.progress)
        return report, pack.own


def _unwritten(report: Report, finding: Finding) -> Report:
    return revised(
        report, [*report.checks, Check("archive", "fail", "it was not written")], [*report.findings, finding]
    )
