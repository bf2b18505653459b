"""`pack`: write a bundle as an archive, or a pack as volumes. The files appear together or not at all."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec

from bundlekit._bundle.folders import manifest_if_any, unwrapped
from bundlekit._bundle.opening import Pack, pack_in
from bundlekit._bundle.request import Request
from bundlekit._bundle.writer import (
    FRAME_CUT,
    ArchiveContents,
    TarSizeEstimator,
    ZipSizeEstimator,
    tar_zst_chunks,
    write_zip,
)
from bundlekit._findings.delivery_codes import PACK_VOLUME_OVERSIZE, PACK_VOLUME_STALE
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding, encodable
from bundlekit._integrity.archive import plain_chunks
from bundlekit._integrity.envelope import parse_statement
from bundlekit._integrity.listing import SIGNATURE, STATEMENT, TASKS, character_fault
from bundlekit._integrity.members import Member, digest
from bundlekit._integrity.verify import Trust
from bundlekit._report.report import Assessment, Check, Report
from bundlekit._sign.sign import Signing, prepare_signed, prepare_signing, signing_with
from bundlekit._sign.watch import FolderWatch
from bundlekit._signers.signer import Passphrase, require_key_for
from bundlekit._util.arguments import StrPath, as_path, existing_folder
from bundlekit._util.concurrent_edits import locked
from bundlekit._util.files import Staging, remove_leftovers
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Meter, Progress
from bundlekit._util.units import counted, first_few, size_text
from bundlekit._util.workers import job_count

if TYPE_CHECKING:
    from bundlekit._sign.prepare_pack import PreparedPack

_WITHHELD = ".withheld"

_SUFFIXES = (".tar.zst", ".tzst", ".zip")
_MOST_OVERSIZE = 1000
_UNCOUNTED = Meter(None, "", None)


class _Archives:
    def __init__(self, output: Path, root: Path, staging: Staging, jobs: int) -> None:
        """Refuses an `output` that could not be written, before any long work."""
        suffix = next((suffix for suffix in _SUFFIXES if output.name.lower().endswith(suffix)), None)
        if suffix is None:
            raise UsageError(f"{output}: the archive's name must end in .tar.zst or .zip.")
        if character_fault(output.name):
            raise UsageError(f"{output}: a .sha256 file cannot hold this name. Use plain UTF-8, with no backslash.")
        if output.parent.resolve().is_relative_to(root.resolve()):
            raise UsageError(f"{output}: the archive would lie inside the bundle. Write it somewhere else.")
        with Staging() as trial:
            trial.create(output)
        self._output, self._suffix_size, self._staging, self._jobs = output, len(suffix), staging, jobs
        self.is_zip = suffix == ".zip"
        self.written: list[Path] = []

    def write(self, members: Iterable[Member], infix: str = "", *, long_window: bool = False) -> int:
        """Stage one archive, with `infix` before the suffix of its name, and return its size."""
        name = self._output.name
        archive = self._output.with_name(name[: -self._suffix_size] + infix + name[-self._suffix_size :])
        sidecar = Path(f"{archive}.sha256")
        sidecar_file, file = self._staging.create(sidecar), self._staging.create(archive)
        if self.is_zip:
            write_zip(members, file)
            file.seek(0)
            chunks = plain_chunks(file)
        else:
            chunks = _written(tar_zst_chunks(members, self._jobs, long_window=long_window), file)
        entry = digest("f", archive.name, chunks, False, None)
        sidecar_file.write(f"{entry.sha256}  {archive.name}\n".encode())
        self._staging.set_aside(sidecar_file, file)
        self.written += [archive, sidecar]
        return entry.size

    def stale(self, infix_pattern: str) -> list[str]:
        """The archives with such an infix that lie where these go, and that these will not replace."""
        name, folder = self._output.name, self._output.parent
        pattern = re.escape(name[: -self._suffix_size]) + infix_pattern + re.escape(name[-self._suffix_size :])
        others = {path.name for path in folder.iterdir()} - {path.name for path in self.written}
        return sorted(other for other in others if re.fullmatch(pattern, other))


def _written(chunks: Iterable[bytes], file: IO[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        file.write(chunk)
        yield chunk


_UNWRITTEN = Check("archive", "fail", "it was not written")


@explaining_os_errors()
def pack(
    folder: StrPath,
    output: StrPath,
    *,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    timestamp: str | None = None,
    lint: bool = True,
    volume_size: int | None = None,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write a folder as an archive, with a .sha256 file beside it. On an error nothing is written.

    Args:
        folder: The bundle or pack.
        output: The archive, a .tar.zst or .zip. Withheld parts go into a second one, such as x.withheld.tar.zst.
        key: A private key to sign with first. Without one, the folder must be signed and unchanged.
        passphrase: The key's passphrase or PIN, or a function that returns it.
        timestamp: The address of an RFC 3161 authority, to stamp each signature.
        lint: Whether to run the content checks first.
        volume_size: Cut a pack into volumes of at most this many bytes: x.vol-001.tar.zst and so on.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report, with the bundle's id and the paths written.

    Raises:
        UsageError: `output` has another suffix or lies inside the bundle, the key cannot be used, or `volume_size`
            does not apply.
        BundlekitError: A file cannot be read or written.
    """
    root = existing_folder(folder) if key is not None else unwrapped(existing_folder(folder))
    if isinstance(volume_size, str):
        raise UsageError(f"volume_size is {volume_size!r}. Give a number of bytes, such as 2_000_000_000.")
    if volume_size is not None and volume_size < 1:
        raise UsageError("The volume size must be above 0, such as 2GB.")
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, excluding=True)
    with ExitStack() as stack:
        staging = stack.enter_context(Staging())
        archives = _Archives(as_path(output), root, staging, request.jobs)
        signing = None if key is None else signing_with(key, passphrase, timestamp, lint)
        if not signing:
            require_key_for(timestamp, "--key")
        stack.enter_context(locked(root, progress))
        watch = FolderWatch(root, request)
        if found := pack_in(root, request.limits, None if signing else Trust((), datetime.min)):
            report, packable = _pack_tasks(found, archives, signing, lint, volume_size, request, watch)
        else:
            report, packable = _pack_bundle(root, archives, signing, lint, volume_size, request)
            if report.verdict != "fail":
                watch.confirm(report)
        if packable and report.verdict != "fail":
            paths = [*archives.written, *packable.stage(staging)]
            staging.commit()
            packable.drop_obsolete()
            remove_leftovers(Path(output).parent, archives.written)
            report.written = [encodable(str(path)) for path in paths]
    return report.conclude()


def _pack_bundle(
    root: Path, archives: _Archives, signing: Signing | None, lint: bool, volume_size: int | None, request: Request
) -> tuple[Assessment, ArchiveContents | None]:
    if signing:
        prepared = prepare_signing("pack", root, signing, request)
    else:
        prepared = prepare_signed(root, lint, replace(request, hash_later=True))
    report, packable = prepared.report, prepared.packable
    if packable and report.bundle:
        if volume_size:
            raise UsageError(f"{root} is one bundle, and only a pack can be cut into volumes. Leave out --volume-size.")
        meter, top = Meter(request.progress, "Packing", packable.size()), report.bundle.name
        try:
            archives.write(packable.members(top, meter))
            if packable.withheld:
                archives.write(packable.members(top, meter, withheld=True), _WITHHELD)
        except Refusal as refusal:
            report.add([refusal.finding], _UNWRITTEN)
    if not signing and any(finding.code.startswith("tree.file-") for finding in report.findings):
        # Files were hashed only as they were written, so it takes another look to name all that differ.
        thorough = prepare_signed(root, False, request).report
        report = thorough if thorough.verdict == "fail" else report
    return report, packable


def _pack_tasks(
    found: Pack,
    archives: _Archives,
    signing: Signing | None,
    lint: bool,
    volume_size: int | None,
    request: Request,
    watch: FolderWatch,
) -> tuple[Assessment, ArchiveContents | None]:
    from bundlekit._sign.prepare_pack import PreparedPack

    if volume_size and found.signed and not found.signed.statement.predicate.volumes:
        raise UsageError("Which tasks each volume holds is signed, so --volume-size needs --key.")
    manifest = manifest_if_any(found.documents, request.limits)
    top = manifest.id if manifest else ""
    cutting = (
        partial(_plan_volumes, size=volume_size, top=top, is_zip=archives.is_zip, progress=request.progress)
        if volume_size
        else None
    )
    with PreparedPack(found, request) as pack:
        report = Assessment("pack", None)
        try:
            report = pack.prepare("pack", signing, lint, cutting)
            if report.verdict == "fail" or pack.own is None:
                return report, None
            signed_volumes = parse_statement(pack.own.documents[STATEMENT], request.limits).predicate.volumes
            volumes = signed_volumes if volume_size else None
            report.findings += _write_pack(pack, top, archives, volumes, volume_size, request.progress)
            report.findings += _stale_volumes(archives)
        except Refusal as refusal:
            report.add([refusal.finding], _UNWRITTEN)
            return report, None
        if not watch.confirm(report):
            return report, None
        pack.write_envelopes(request.progress)
        return report, pack.own


def _plan_volumes(
    pack: "PreparedPack", size: int, *, top: str, is_zip: bool, progress: Progress | None
) -> list[list[str]]:
    """Assign tasks to volumes by compressing them, and starting a new volume when the next does not fit."""
    meter = Meter(progress, "Measuring", sum(task.size for task in pack.tasks.values()))
    room = size * 0.99 - _envelope_size(pack)
    volumes: list[list[str]] = []
    gauges: list[TarSizeEstimator | ZipSizeEstimator] = []

    def fits(name: str, counting: Meter) -> bool:
        for withheld, gauge in enumerate(gauges):
            gauge.add(_task_members(pack, top, [name], counting, bool(withheld)))
        return all(gauge.size <= room for gauge in gauges)

    for name in pack.tasks:
        if not (volumes and fits(name, meter)):
            archive_count = 1 + any(task.withholds for task in pack.tasks.values()) if not volumes else len(gauges)
            gauges = [ZipSizeEstimator() if is_zip else TarSizeEstimator() for _ in range(archive_count)]
            own = pack.own.members(top, _UNCOUNTED) if pack.own else ()
            gauges[0].add(each for each in own if each.name not in (f"{top}/{SIGNATURE}", f"{top}/{STATEMENT}"))
            if gauges[0].size > room and len(pack.tasks) > _MOST_OVERSIZE:
                least = size_text(size + gauges[0].size - int(room))
                raise UsageError(f"Each volume holds the pack's own files, about {least}. Raise --volume-size.")
            fits(name, _UNCOUNTED)
            volumes.append([])
        volumes[-1].append(name)
    return volumes


def _envelope_size(pack: "PreparedPack") -> int:
    """Estimate the statement's and signature's size. Earlier volumes are ignored, so a rerun cuts the same."""
    statement = json.loads(pack.own.documents[STATEMENT]) if pack.own else {}
    statement.get("predicate", {}).pop("volumes", None)
    return 2 * len(json.dumps(statement)) + 3 * sum(len(name) + 2 for name in pack.tasks) + 1024


def _stale_volumes(archives: _Archives) -> Iterator[Finding]:
    if names := archives.stale(r"\.vol-[0-9]{3,}(\.withheld)?"):
        message = f"{first_few(names, 1)}, from an earlier cut, would be taken for part of this one."
        yield PACK_VOLUME_STALE.at("", message)


def _write_pack(
    pack: "PreparedPack",
    top: str,
    archives: _Archives,
    volumes: list[list[str]] | None,
    size: int | None,
    progress: Progress | None,
) -> Iterator[Finding]:
    meter = Meter(progress, "Packing", sum(task.size for task in pack.tasks.values()))
    for number, listed in enumerate(volumes or [list(pack.tasks)], 1):
        if not (names := [name for name in listed if name in pack.tasks]):
            continue
        infix = f".vol-{number:0{max(3, len(str(len(volumes))))}}" if volumes else ""
        sizes = [archives.write(_public_members(pack, top, names, meter), infix, long_window=True)]
        if hidden := [name for name in names if pack.tasks[name].withholds]:
            sizes.append(
                archives.write(_task_members(pack, top, hidden, meter, True), infix + _WITHHELD, long_window=True)
            )
        if size and max(sizes) > size:
            message = f"Volume {number}, with {counted(len(names), 'task')}, takes {size_text(max(sizes))}."
            yield PACK_VOLUME_OVERSIZE.at(TASKS, message)


def _public_members(pack: "PreparedPack", top: str, names: list[str], meter: Meter) -> Iterator[Member]:
    yield from pack.own.members(top, _UNCOUNTED) if pack.own else ()
    yield from _task_members(pack, top, names, meter, False)


def _task_members(pack: "PreparedPack", top: str, names: list[str], meter: Meter, withheld: bool) -> Iterator[Member]:
    repo = None
    for name in names:
        if repo not in (None, pack.tasks[name].repo):
            yield FRAME_CUT
        repo = pack.tasks[name].repo
        try:
            yield from pack.packable(name).members(f"{top}/{TASKS}/{name}", meter, withheld=withheld)
        except Refusal as refusal:
            raise Refusal(
                msgspec.structs.replace(refusal.finding, path=f"{TASKS}/{name}/{refusal.finding.path}")
            ) from None
