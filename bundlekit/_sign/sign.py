"""`sign`, and the step that it shares with `pack`: check one folder, and build or confirm its envelope."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bundlekit._audit import audit, not_audited
from bundlekit._bundle.folders import manifest_in
from bundlekit._bundle.load import Loaded, loaded_from
from bundlekit._bundle.opening import pack_in, receive_folder
from bundlekit._bundle.request import Request
from bundlekit._bundle.seal import encode_dsse, seal, signing_findings, with_tasks
from bundlekit._bundle.writer import ArchiveContents, archive_contents
from bundlekit._findings.delivery_codes import SIGNATURE_UNCHECKED, TREE_LITTER
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable, has_error
from bundlekit._integrity.causes import litter_left_out
from bundlekit._integrity.keys import PublicKey
from bundlekit._integrity.listing import (
    FILE_KINDS,
    SIGNATURE,
    TASKS,
    WITHHELD_FOLDER,
    Listing,
    bundle_id,
    encode_listing,
    is_envelope,
    totals,
)
from bundlekit._integrity.snapshot import Store
from bundlekit._policy.keyfiles import read_trust, signing_time
from bundlekit._report.report import Assessment, BundleInfo, Check, Report, SignerInfo, judged
from bundlekit._sign.watch import FolderWatch
from bundlekit._signers.signer import Passphrase, SigningKey, is_file_key, signing_key
from bundlekit._task.manifest import plain_folder
from bundlekit._util.arguments import StrPath, existing_folder, one_or_many, path_text
from bundlekit._util.concurrent_edits import locked
from bundlekit._util.files import Staging, sha256_of
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted, size_text
from bundlekit._util.workers import job_count
from bundlekit._verify.verified import verified

NO_LINT = "--no-lint was given"


@explaining_os_errors()
def sign(
    folder: StrPath,
    *,
    key: StrPath,
    passphrase: Passphrase = None,
    timestamp: str | None = None,
    withhold: str | Iterable[str] | None = None,
    lint: bool = True,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check a folder, then write its envelope. On an error nothing is written.

    If the folder is unchanged since it was last signed, the key is added to its signers.

    Args:
        folder: The bundle. In a pack, each task is signed first.
        key: A private key's file, `agent:` for the key in ssh-agent, or the URI of a key in a KMS or on a token.
        passphrase: The key's passphrase or PIN, or a function that returns it.
        timestamp: The address of an RFC 3161 authority, to stamp each signature.
        withhold: Folders to add to the manifest's `withheld`. In a pack they are relative to a task. Gates and runs
            that quote them are added too.
        lint: Whether to run the content checks first.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report, with the bundle's id and the paths written.

    Raises:
        UsageError: The key cannot be used or lies inside the bundle, or a folder to withhold does not exist.
        BundlekitError: A file cannot be read or written.
    """
    root = existing_folder(folder)
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, excluding=True)
    signing = signing_with(key, passphrase, timestamp, lint, () if withhold is None else withhold)
    with locked(root, progress):
        return _sign_folder(root, signing, request)


def _sign_folder(root: Path, signing: "Signing", request: Request) -> Report:
    watch = FolderWatch(root, request)
    if not (found := pack_in(root, request.limits)):
        prepared = prepare_signing("sign", root, signing, request)
        if prepared.packable and not watch.confirm(prepared.report):
            return prepared.report.conclude()
        return _write_envelope(prepared.report, prepared.packable)
    from bundlekit._sign.prepare_pack import PreparedPack

    with PreparedPack(found, request) as pack:
        report = pack.prepare("sign", signing, signing.lint)
        if report.verdict == "fail" or not watch.confirm(report):
            return report.conclude()
        pack.write_envelopes(request.progress)
        return _write_envelope(report, pack.own)


def _write_envelope(report: Assessment, packable: ArchiveContents | None) -> Report:
    if packable:
        with Staging() as staging:
            paths = packable.stage(staging)
            staging.commit()
        packable.drop_obsolete()
        report.written = [encodable(str(path)) for path in paths]
    return report.conclude()


@dataclass(frozen=True)
class Signing:
    """Workers get it without the `key`."""

    key: SigningKey | None
    public: PublicKey
    is_stamping: bool
    key_name: str
    key_sha256: str | None
    now: str
    lint: bool
    withhold: Sequence[str] = ()

    def sign(self, packable: ArchiveContents, limits: Limits) -> None:
        if self.key and packable.unsigned:
            packable.documents[SIGNATURE], packable.unsigned = encode_dsse(self.key.signed(packable.unsigned)), None
            if len(packable.documents[SIGNATURE]) > limits.max_document_size:
                raise UsageError(f"{packable.root / SIGNATURE} would be too large to read. Raise --max-document-size.")


@dataclass(frozen=True)
class Prepared:
    """It has a `packable` unless the report is a failure. `extra` is what the caller's `inspect` returned."""

    report: Assessment
    packable: ArchiveContents | None = None
    extra: Any = None
    also_withheld: Sequence[str] = ()


def signing_with(
    key: StrPath, passphrase: Passphrase, timestamp: str | None, lint: bool, folders: str | Iterable[str] = ()
) -> Signing:
    opened, path = signing_key(key, passphrase, timestamp), Path(key)
    # A key that came through a pipe cannot be read again.
    secret = hashlib.sha256(path.read_bytes()).hexdigest() if is_file_key(key) and path.is_file() else None
    return Signing(
        opened,
        opened.signer.public,
        timestamp is not None,
        opened.signer.name,
        secret,
        signing_time(),
        lint,
        [plain_folder(path_text(each)) for each in one_or_many(folders)],
    )


def prepare_signing(
    command: str,
    folder: Path,
    signing: Signing,
    request: Request,
    *,
    inspect: Callable[[Loaded], Any] = lambda loaded: None,
    tasks: Mapping[str, str] | None = None,
    volumes: list[list[str]] | None = None,
) -> Prepared:
    """A pack is signed with its `tasks`' ids and its `volumes`."""
    limits = request.limits
    with closing(Store()) as store:
        withholding = bool(signing.withhold) or (folder / WITHHELD_FOLDER).exists() or _withholds(folder, request)
        kept = store if signing.lint or withholding else None
        received = receive_folder(folder, replace(request, store=kept, store_plain=withholding))
        on_disk, as_read = dict(received.documents), dict(received.entries)
        if withholding:
            from bundlekit._audit.withheld_leaks import also_withheld, withhold_with_quotes

            loaded, parts, rewritten, added, leaks = withhold_with_quotes(
                folder, received, store, signing.withhold, request
            )
            said = also_withheld(added)
        else:
            loaded, parts = loaded_from(received, store, limits)
            rewritten, added, leaks, said = {}, [], [], []
        listing, manifest = loaded.snapshot.entries, loaded.manifest
        _refuse_private_key(signing, folder, listing)
        findings = [*loaded.findings, *signing_findings(received, listing)]
        files, size = totals(listing)
        checks = [
            judged("container", findings, f"{counted(files, 'file')}, {size_text(size)}; names and links are safe")
        ]
        if not (loaded.whole and manifest):
            faults = [loaded.manifest_fault] if loaded.whole and loaded.manifest_fault else []
            checks += [judged("manifest", faults)] if faults else []
            return Prepared(Assessment(command, loaded.info, checks, findings + faults))
        content = (
            audit(loaded.snapshot, manifest, loaded.fields, limits, request.jobs)
            if signing.lint
            else not_audited(NO_LINT)
        )
        findings += leaks
        extra = inspect(loaded)
    checks, findings, info, public = checks + content.checks, findings + content.findings, loaded.info, parts.public
    if tasks and not has_error(findings):
        listing = {path: entry for path, entry in listing.items() if path != TASKS}
        public = with_tasks(listing, tasks)
        info = BundleInfo(info.name, info.format, bundle_id(encode_listing(public)))
    try:
        sealed = None
        if not has_error(findings):
            sealed = seal(manifest, public, on_disk, signing.public, signing.is_stamping, signing.now, limits, volumes)
    except Refusal as refusal:
        sealed, findings = None, [*findings, refusal.finding]
    if sealed is None:
        return Prepared(Assessment(command, info, checks, findings, derived=content.derived), None, extra)
    signers = [SignerInfo(signing.public.keyid, signing.key_name)]
    findings += sealed.findings
    checks += [] if request.in_pack else said
    report = Assessment(
        command, info, checks, findings, caveats=list(content.caveats), signers=signers, derived=content.derived
    )
    packable = archive_contents(folder, listing, public, rewritten | parts.documents | sealed.documents)
    packable.unsigned, pending = sealed.unsigned, sealed.unsigned and SIGNATURE
    packable.changed = [
        name for name, document in packable.documents.items() if document != on_disk.get(name) or name == pending
    ]
    for name in packable.changed:
        is_file = name in as_read and as_read[name].kind in FILE_KINDS
        packable.replaced[name] = as_read[name].sha256 if is_file else sha256_of(on_disk.get(name))
    packable.obsolete = [name for name in on_disk if name.startswith(WITHHELD_FOLDER) and name not in parts.documents]
    signing.sign(packable, limits)
    return Prepared(report, packable, extra, added)


def prepare_signed(
    root: Path, lint: bool, request: Request, inspect: Callable[[Loaded], Any] = lambda loaded: None
) -> Prepared:
    withholding = _withholds(root, request)
    request = replace(request, store_plain=withholding, hash_later=request.hash_later and not withholding)
    with verified("pack", root, read_trust(None), request, unaudited=None if lint else NO_LINT) as result:
        # The buyer checks who signed it, so that finding is dropped. OS clutter is left out, as at signing.
        findings = [
            litter_left_out(finding.path) if finding.code == TREE_LITTER.code else finding
            for finding in result.assessment.findings
            if finding.code != SIGNATURE_UNCHECKED.code
        ]
        checks = [
            Check("signature", "skipped", "packed as it is: `bundlekit verify --trust` checks it")
            if (check.name, check.status) == ("signature", "skipped")
            else check
            for check in result.assessment.checks
        ]
        report, loaded, contents = result.assessment, result.as_loaded(), result.contents
        report.checks, report.findings = checks, findings
        if not (loaded and contents):
            return Prepared(report)
        documents = {name: document for name, document in contents.documents.items() if is_envelope(name)}
        packable = archive_contents(root, contents.listing, contents.signed.listing, documents)
        packable.arrived_as = contents.arrived_as
        return Prepared(report, packable, inspect(loaded))


def _withholds(folder: Path, request: Request) -> bool:
    manifest = manifest_in(folder, request.limits)
    return bool(manifest and manifest.withheld)


def _refuse_private_key(signing: Signing, folder: Path, listing: Listing) -> None:
    """Raise if the signing key, or a copy of it, is among the bundle's files."""
    for entry in listing.values():
        if entry.sha256 == signing.key_sha256:
            raise UsageError(f"{folder / entry.path}: the private key would ship inside the bundle. Move it out.")
