import hashlib
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from bundlekit._bundle.from_folder import receive_folder
from bundlekit._bundle.load import loaded_from
from bundlekit._bundle.received import Request
from bundlekit._bundle.seal import seal, signing_findings
from bundlekit._checks.audit import audit, not_audited
from bundlekit._core.arguments import StrPath, existing_folder
from bundlekit._core.atomic import write_files
from bundlekit._core.codes.envelope import PROVENANCE_UNSUPPORTED_VERSION
from bundlekit._core.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._core.findings import encodable, has_error
from bundlekit._core.limits import Limits
from bundlekit._core.listing import Listing, totals
from bundlekit._core.names import MANIFEST
from bundlekit._core.progress import Progress
from bundlekit._core.report import Report, Signer, conclude, judged
from bundlekit._core.store import Store
from bundlekit._core.units import counted, size_text
from bundlekit._core.workers import job_count
from bundlekit._ops.keyfiles import Passphrase, read_private_key, signing_time


@dataclass(frozen=True)
class Prepared:
    """A folder that is ready to be written out, unless the report is a failure."""

    report: Report
    listing: Listing = field(default_factory=dict)
    envelope: dict[str, bytes] = field(default_factory=dict)
    to_write: dict[Path, bytes] = field(default_factory=dict)
    arrived_as: dict[str, str] = field(default_factory=dict)


@explaining_os_errors()
def sign(
    folder: StrPath,
    *,
    key: StrPath,
    passphrase: Passphrase = None,
    lint: bool = True,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check `folder`, then write its envelope. On an error nothing is written.

    If the folder is unchanged since it was last signed, `key` is added to its signers.
    """
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, excluding=True)
    prepared = prepare_signing("sign", existing_folder(folder), key, passphrase, lint, request)
    if prepared.report:
        write_files(prepared.to_write)
        prepared.report.written = [encodable(str(path)) for path in prepared.to_write]
    return prepared.report


def prepare_signing(
    command: str, folder: Path, key: StrPath, passphrase: Passphrase, lint: bool, request: Request
) -> Prepared:
    private_key, now = read_private_key(key, passphrase), signing_time()
    with closing(Store()) as store:
        received = receive_folder(folder, replace(request, store=store if lint else None, store_plain=False))
        loaded = loaded_from(received, store, request.limits)
        listing, manifest = loaded.snapshot.entries, loaded.manifest
        _refuse_to_ship(Path(key), folder, listing)
        findings = [*loaded.findings, *signing_findings(folder, received, listing)]
        files, size = totals(listing)
        checks = [
            judged("container", findings, f"{counted(files, 'file')}, {size_text(size)}; names and links are safe")
        ]
        if not (loaded.whole and manifest):
            faults = [loaded.manifest_fault] if loaded.whole and loaded.manifest_fault else []
            checks += [judged("manifest", faults)] if faults else []
            return Prepared(conclude(command, loaded.info, checks, findings + faults))
        content = (
            audit(loaded.snapshot, manifest, loaded.fields, request.limits)
            if lint
            else not_audited("--no-lint was given")
        )
    checks, findings = checks + content.checks, findings + content.findings
    if manifest.withheld:
        message = "The manifest withholds parts, which this bundlekit would publish."
        findings.append(PROVENANCE_UNSUPPORTED_VERSION.at(MANIFEST, message))
    if has_error(findings):
        return Prepared(conclude(command, loaded.info, checks, findings))
    try:
        sealed = seal(manifest, listing, received.documents, private_key, now, request.limits)
    except Refusal as refusal:
        return Prepared(conclude(command, loaded.info, checks, [*findings, refusal.finding]))
    signers = [Signer(private_key.public.keyid, encodable(Path(key).name))]
    report = conclude(
        command,
        loaded.info,
        checks,
        findings + sealed.findings,
        caveat=content.caveat,
        signers=signers,
        derived=content.derived,
    )
    changed = {folder / name: new for name, new in sealed.documents.items() if new != received.documents.get(name)}
    return Prepared(report, listing, sealed.documents, changed)


def _refuse_to_ship(key: Path, folder: Path, listing: Listing) -> None:
    """By content, so that a copy is caught too. A key that came through a pipe cannot be read again."""
    secret = hashlib.sha256(key.read_bytes()).hexdigest() if key.is_file() else None
    for entry in listing.values():
        if entry.sha256 == secret:
            raise UsageError(f"{folder / entry.path}: the private key would ship inside the bundle. Move it out.")
