"""`verify`: check each bundle or pack, then the chain, the fingerprint file and the attestations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bundlekit._bundle.load import Loaded
from bundlekit._bundle.opening import Pack
from bundlekit._bundle.request import Request
from bundlekit._bundle.spool import Source
from bundlekit._findings.content_codes import DEDUP_UNCONFIRMED
from bundlekit._findings.delivery_codes import PROVENANCE_MISMATCH
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import Finding, encodable, has_error
from bundlekit._html.page import page_at
from bundlekit._integrity.listing import STATEMENT
from bundlekit._integrity.verify import Trust
from bundlekit._policy.attestation import attester
from bundlekit._policy.keyfiles import TrustFiles
from bundlekit._report.report import (
    Assessment,
    BundleInfo,
    Check,
    Report,
    combined,
    judged,
)
from bundlekit._signers.signer import Passphrase
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts, one_or_many, without_checksums
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import job_count
from bundlekit._verify.attestations import add_attestations
from bundlekit._verify.chain import KeptManifest, add_chain
from bundlekit._verify.verified import INTEGRITY_ONLY, Terms, read_terms, verified, verify_or_find_pack

if TYPE_CHECKING:
    from bundlekit._bundle.packs import PackSource, TaskSource
    from bundlekit._dedup.query import Sketch

_LAPSED = {"signature.expired", "signature.revoked", "signature.untrusted"}
_SketchDigests = dict[tuple[int, ...], str]
"""The digest of each sketch that a bundle can give, by the withheld parts that it leaves out."""


@explaining_os_errors()
def verify(
    path: StrPath | Iterable[StrPath],
    *,
    trust: TrustFiles = None,
    timestamp_root: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: StrPath | Iterable[StrPath] | None = None,
    fingerprint: StrPath | None = None,
    integrity_only: bool = False,
    strict: bool = False,
    html: StrPath | None = None,
    attest: StrPath | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    timestamp: str | None = None,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check a bundle's signature, every byte, and its content.

    It is read once; nothing is written into it and none of it is run.

    Args:
        path: A folder or an archive, or several. The volumes of a pack are given together.
        trust: Public keys or allowed_signers files. With neither these nor a policy, the best verdict is `incomplete`.
        timestamp_root: PEM files of the timestamp authorities to trust.
        policy: The buyer's policy file, whose signers stand in for `trust`.
        with_parts: Withheld parts, as archives or folders.
        attestation: Attestation files. Each must be by a trusted key, and about these bytes.
        fingerprint: A fingerprint file, which must have been made from these bytes.
        integrity_only: Whether to leave out the content checks.
        strict: Whether warnings fail.
        html: A file for the report as a web page, which is written whatever the verdict.
        attest: A file for the report, signed with `key`: a receipt.
        key: The key for `attest`, as in `sign`.
        passphrase: The key's passphrase or PIN, or a function that returns it.
        timestamp: The address of an RFC 3161 authority, to stamp each signature.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report. Given several bundles, it has the worst verdict, and each one's own in `deliveries`.

    Raises:
        UsageError: A path does not exist, or a key, trust or policy file cannot be used.
        BundlekitError: A file cannot be read or written.
    """
    limits, paths = limits or Limits(), without_checksums([existing(each) for each in one_or_many(path)])
    trust = one_or_many(trust)
    terms = read_terms(trust, timestamp_root, policy, attestation, limits)
    if not paths:
        raise UsageError("There is nothing to verify. Give at least one bundle.")
    parts = existing_parts(with_parts)
    fingerprint_check = (
        None if fingerprint is None else _FingerprintCheck(existing(fingerprint, "fingerprint file"), limits)
    )
    inputs = [*paths, *trust, *terms.inputs, *parts, *one_or_many(fingerprint)]
    page = page_at(html, [*inputs, attest, key])
    signer = attester("verify", attest, key, passphrase, timestamp, inputs)
    request = Request(
        limits=limits, jobs=job_count(jobs), progress=progress, store_plain=bool(fingerprint_check), parts=parts
    )
    unaudited = INTEGRITY_ONLY if integrity_only else None

    assessments, manifests = _verify_each(paths, terms, request, unaudited, strict, fingerprint_check)
    bundles = [each.bundle for each in assessments.values()]
    assessment = next(iter(assessments.values())) if len(assessments) == 1 else combined(assessments)
    assessment.policy = terms.policy.info if terms.policy else None
    add_chain(assessment, assessments, manifests, terms.policy)
    if fingerprint_check:
        check, findings = fingerprint_check.outcome()
        assessment.add(findings, check)
    if terms.attestations:
        known = _identify(assessment, list(filter(None, bundles)), paths, parts, request)
        add_attestations(
            assessment, terms.attestations, known, fingerprint_check.confirmed if fingerprint_check else ()
        )

    final = signer.signed(assessment.conclude(), bundles)
    if len(assessments) == 1:
        return page.written(final, next(iter(manifests.values())))
    return page.written(final, each={name: (own.conclude(), manifests[name]) for name, own in assessments.items()})


def _verify_each(
    paths: list[Path],
    terms: Terms,
    request: Request,
    unaudited: str | None,
    strict: bool,
    fingerprint_check: "_FingerprintCheck | None",
) -> tuple[dict[str, Assessment], dict[str, dict[str, Any]]]:
    """Return the assessment and the manifest of each delivery, by path. A pack's volumes are one delivery."""
    assessments: dict[str, Assessment] = {}
    manifests: dict[str, dict[str, Any]] = {}
    packs: dict[bytes, list[Pack]] = {}
    for each in paths:
        with verify_or_find_pack("verify", each, terms, request, unaudited=unaudited, strict=strict) as result:
            if isinstance(result, Pack):
                volumes = packs.setdefault(result.documents[STATEMENT], [])
                volumes.append(result.like(volumes[0] if volumes else result))
            else:
                assessments[encodable(str(each))] = result.assessment
                manifests[encodable(str(each))] = result.contents.fields if result.contents else {}
                if fingerprint_check and (loaded := result.as_loaded()):
                    fingerprint_check.compare_with(loaded, request.progress)
    if request.parts and len(assessments) + len(packs) > 1:
        raise UsageError("--with goes with one bundle, or with the volumes of one pack. Verify each by itself.")
    for volumes in packs.values():
        from bundlekit._verify.packs import PackCheck, open_pack, verify_pack

        with open_pack(volumes, request) as pack:
            assessment = verify_pack(
                pack, PackCheck("verify", terms, request, unaudited, strict, kept := KeptManifest())
            )
            assessments[encodable(str(volumes[0].path))] = assessment
            manifests[encodable(str(volumes[0].path))] = kept.fields
            if fingerprint_check:
                fingerprint_check.compare_with_pack(pack, assessment, terms, request)
    return assessments, manifests


def _identify(
    assessment: Assessment, bundles: list[BundleInfo], paths: list[Path], parts: list[Path], request: Request
) -> list[BundleInfo]:
    """Return the bundles to match attestations against.

    A receipt outlives the vendor's key. So where a signature no longer counts, and the bundle therefore has no id, its
    bytes are checked against its listing with no key trusted.
    """
    has_lapsed = any(each.code in _LAPSED and each.severity == "error" for each in assessment.findings)
    can_reread = all(each.is_file() or each.is_dir() for each in paths)
    if all(each.id for each in bundles) or not (has_lapsed and can_reread):
        return bundles
    again = verify(paths, with_parts=parts, integrity_only=True, limits=request.limits, jobs=request.jobs)
    damage = [each for each in again.findings if each.code != "signature.unchecked"]
    assessment.add(damage, judged("bytes", damage, "the files are as listed, though the signature does not count"))
    found = [(each.bundle, each.verdict) for each in again.deliveries or ()] or [(again.bundle, again.verdict)]
    return [bundle for bundle, verdict in found if bundle and verdict != "fail"] or bundles


class _FingerprintCheck:
    """A fingerprint file, to be compared with each bundle that verifies. `confirmed` gets its digest if one fits."""

    def __init__(self, file: Path, limits: Limits) -> None:
        from bundlekit._dedup.fingerprint import FingerprintFile, read_fingerprint_file

        if file.is_dir():
            raise UsageError(f"{file}: this is a folder. Give the file that `bundlekit fingerprint` wrote.")
        self._name, self._limits = encodable(str(file)), limits
        self.confirmed: set[str] = set()
        self._faults: list[Finding] = []
        self._lacking: str | None = None
        self._file: FingerprintFile | None = None
        try:
            self._file = read_fingerprint_file(file, limits)
        except Refusal as refusal:
            self._faults.append(refusal.finding)

    def compare_with(self, loaded: Loaded, progress: Progress | None) -> None:
        if claimed := self._claimed(loaded.info.id):
            self._compare({None: dict(_sketch_digests(loaded, None, claimed.renamed, self._limits, progress))})

    def compare_with_pack(self, pack: "PackSource", assessment: Assessment, trust: Trust, request: Request) -> None:
        """The pack is read again, and only bytes that verify once more are sketched."""
        if not (assessment.bundle and (claimed := self._claimed(assessment.bundle.id))):
            return
        work = _Sketcher(trust, replace(request, jobs=1, progress=None, parts=(), store_plain=True), claimed.renamed)
        digests: dict[str | None, _SketchDigests] = dict(pack.map(work))
        digests[None] = work.digests(pack.own[0], None, replace(work.request, pack=True)) if pack.own else {}
        if assessment.pack and len(digests) - 1 == assessment.pack.listed and all(digests.values()):
            self._compare(digests)
        else:
            self._lacking = "it needs every task of the pack, each with the bytes that were signed"

    def outcome(self) -> tuple[Check, list[Finding]]:
        if self.confirmed:
            return judged("fingerprint", [], "the fingerprint file was made from these bytes"), []
        if has_error(self._faults) and not self._lacking:
            return judged("fingerprint", self._faults), self._faults
        reason = self._lacking or "it needs a bundle that verifies"
        finding = DEDUP_UNCONFIRMED.at(self._name, f"It was not confirmed: {reason}.")
        return Check("fingerprint", "skipped", reason), [finding]

    def _claimed(self, identity: str | None) -> "Sketch | None":
        if not self._file:
            return None
        claimed = self._file.sketches[0]
        if claimed.info.id != identity:
            self._refuse(f"It was made from other bytes: {claimed.info.name}, {claimed.info.id}.")
            return None
        return claimed

    def _compare(self, digests: dict[str | None, _SketchDigests]) -> None:
        assert self._file, "it has been claimed for this bundle"
        sketches = self._file.sketches
        if len(sketches) != len(digests) or {sketch.task for sketch in sketches} != digests.keys():
            self._refuse("It bears this bundle's id, but its tasks are not those of the bundle.")
            return
        lacks_parts = False
        for sketch in sketches:
            own = digests[sketch.task]
            parts = {entry for left_out in own for entry in left_out}
            if (digest := own.get(tuple(sketch.withheld))) is None and set(sketch.withheld) < parts:
                lacks_parts = True
            elif digest != _digest(sketch):
                whose = f"the task {sketch.task}" if sketch.task else "the bundle's files"
                self._refuse(f"It bears this bundle's id, but its fingerprints are not those of {whose}.")
                return
        if lacks_parts:
            self._lacking = "it was made with withheld parts, so give those same parts with --with"
        else:
            self.confirmed.add(self._file.digest)

    def _refuse(self, message: str) -> None:
        hint = "A scan made with it says nothing of this bundle. Run `bundlekit dedup` on the bundle itself."
        self._faults.append(PROVENANCE_MISMATCH.at(self._name, message, hint))


@dataclass(frozen=True)
class _Sketcher:
    trust: Trust
    request: Request
    renamed: bool

    def __call__(self, task: "TaskSource") -> tuple[str, _SketchDigests]:
        return task.name, self.digests(task.source, task.name, replace(self.request, in_pack=True, parts=task.parts))

    def digests(self, source: Source, task: str | None, request: Request) -> _SketchDigests:
        with verified("verify", source, self.trust, request, unaudited=INTEGRITY_ONLY) as result:
            loaded = result.as_loaded()
            return dict(_sketch_digests(loaded, task, self.renamed, request.limits, None)) if loaded else {}


def _sketch_digests(
    loaded: Loaded, task: str | None, renamed: bool, limits: Limits, progress: Progress | None
) -> Iterator[tuple[tuple[int, ...], str]]:
    from bundlekit._dedup.sketch import sketch_without_paths

    public = loaded.without_withheld()
    for form in (loaded,) if public is loaded else (loaded, public):
        sketch = sketch_without_paths(form, renamed=renamed, limits=limits, progress=progress)
        yield tuple(sketch.withheld), _digest(sketch.of_task(task) if task else sketch)


def _digest(sketch: "Sketch") -> str:
    from bundlekit._dedup.fingerprint import digest_of, encode_fingerprints

    return digest_of(encode_fingerprints([sketch]))
