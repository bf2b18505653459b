"""Every decision about trust, with no I/O and no clock.

Invariants:
- Nothing is parsed as a statement until its signatures have been judged, and nothing as a listing until its
  hash has matched the statement.
- A key counts only if the caller supplied it. Nothing in a bundle, the signing time included, adds to trust.
- A revoked key never counts, whoever else supplied it.
- An `Envelope` has `signed` only if no finding is an error.

What was received, against what was signed.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter, eq
from typing import TYPE_CHECKING
from unicodedata import normalize

import msgspec

from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, has_error
from bundlekit._integrity.causes import explain_changes, explain_strays, text_change
from bundlekit._integrity.envelope import Dsse, Statement, parse_dsse, parse_statement
from bundlekit._integrity.listing import (
    FILE_KINDS,
    LISTING,
    SIGNATURE,
    STATEMENT,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    content_root,
    folders_of,
    link_faults,
    link_targets,
    parse_listing,
)
from bundlekit._integrity.members import litter_received
from bundlekit._integrity.received import Received
from bundlekit._report.report import Signer
from bundlekit._util.limits import Limits

if TYPE_CHECKING:
    from bundlekit._integrity.keys import TrustedKey

NOT_SIGNED = codes.PROVENANCE_MISSING.at("", f"It is not signed: there is no {LISTING}, {STATEMENT} or {SIGNATURE}.")
ONLY_A_PART = codes.PROVENANCE_MISSING.at(
    "", "It is the withheld part of a bundle, not a bundle.", "Give the bundle itself as PATH, and this with --with."
)


@dataclass(frozen=True)
class Trust:
    """With no keys, an envelope is checked for consistency alone, and says so."""

    keys: Sequence["TrustedKey"]
    now: datetime
    revoked: frozenset[str] = frozenset()
    """Fingerprints, in lower case."""


@dataclass(frozen=True)
class Signed:
    statement: Statement
    listing: Listing


@dataclass
class Envelope:
    findings: list[Finding] = field(default_factory=list)
    signers: list[Signer] = field(default_factory=list)
    signed: Signed | None = None


def open_envelope(documents: Mapping[str, bytes], trust: Trust, limits: Limits) -> Envelope:
    envelope = Envelope(_absences(documents))
    if envelope.findings:
        return envelope
    try:
        dsse = read_signatures(documents[SIGNATURE], limits, SIGNATURE)
        envelope.signers, envelope.findings = judge_signers(dsse, trust, SIGNATURE)
        if dsse.payload != documents[STATEMENT]:
            change = text_change(documents[STATEMENT], hashlib.sha256(dsse.payload).hexdigest())
            raise Refusal(codes.SIGNATURE_INVALID.at(STATEMENT, change or "It is not the statement that was signed."))
        if not has_error(envelope.findings):
            statement = parse_statement(dsse.payload, limits)
            envelope.signed = Signed(statement, _listing_of(statement, documents[LISTING], limits))
    except Refusal as refusal:
        envelope.findings.append(refusal.finding)
    return envelope


def read_signatures(document: bytes, limits: Limits, path: str) -> Dsse:
    try:
        dsse = parse_dsse(document, limits, path)
    except ValueError as error:
        raise Refusal(codes.SIGNATURE_INVALID.at(path, f"It is not a DSSE envelope. {error}.")) from None
    if not dsse.signatures:
        raise Refusal(codes.SIGNATURE_MISSING.at(path, "It holds no signature."))
    return dsse


def judge_signers(
    dsse: Dsse, trust: Trust, path: str, *, attesting: bool = False
) -> tuple[list[Signer], list[Finding]]:
    """The trusted keys that signed a bundle or, if `attesting`, an attestation. There is an error if there are none."""
    signers: dict[str, Signer] = {}
    problems = {
        keyid: (codes.SIGNATURE_REVOKED, f"It bears the key {keyid}, which is revoked.")
        for keyid in dsse.keyids()
        if keyid.lower() in trust.revoked
    }
    for trusted in trust.keys:
        keyid = trusted.key.keyid
        who = f"{trusted.name} ({keyid})"
        if not dsse.is_signed_by(trusted.key):
            if keyid in dsse.keyids():
                invalid = f"The signature in the name of {who} does not verify."
                problems.setdefault(keyid, (codes.SIGNATURE_INVALID, invalid))
        elif keyid.lower() in trust.revoked:
            problems[keyid] = codes.SIGNATURE_REVOKED, f"The key of {who} is revoked, whenever it signed."
        elif not (attesting or trusted.signs_bundles):
            outsider = f"It is signed by {who}, who may sign attestations but is not among the policy's `signers`."
            problems[keyid] = codes.SIGNATURE_UNTRUSTED, outsider
        elif lapse := trusted.lapse(trust.now):
            problems[keyid] = codes.SIGNATURE_EXPIRED, f"The key of {who} {lapse}."
        else:
            signers.setdefault(keyid, Signer(keyid, trusted.name))
    if not signers and not problems:
        return [], [_unknown_signer(dsse, any(attesting or each.signs_bundles for each in trust.keys), path)]
    findings = [
        code.at(path, message, severity="warning" if signers else "error")
        for keyid, (code, message) in problems.items()
        if keyid not in signers
    ]
    return list(signers.values()), findings


def _unknown_signer(dsse: Dsse, any_trusted: bool, path: str) -> Finding:
    claimed = ", ".join(keyid[:80] or "a key with no id" for keyid in dsse.keyids())
    if any_trusted:
        return codes.SIGNATURE_UNTRUSTED.at(path, f"It is signed by {claimed}, which you do not trust.")
    return codes.SIGNATURE_UNCHECKED.at(path, f"No trusted key was given. It claims to be from {claimed}.")


def _absences(documents: Mapping[str, bytes]) -> list[Finding]:
    if not {LISTING, STATEMENT, SIGNATURE} & documents.keys():
        if any(name.startswith(WITHHELD_FOLDER) for name in documents):
            return [ONLY_A_PART]
        return [NOT_SIGNED]
    needed = {
        LISTING: codes.PROVENANCE_MISSING,
        STATEMENT: codes.PROVENANCE_MISSING,
        SIGNATURE: codes.SIGNATURE_MISSING,
    }
    return [
        code.at(name, "It is absent, or is not a plain file.") for name, code in needed.items() if name not in documents
    ]


def _listing_of(statement: Statement, document: bytes, limits: Limits) -> Listing:
    signed_root = statement.subject[0].digest.sha256
    if content_root(document) != signed_root:
        change = text_change(document, signed_root)
        raise Refusal(codes.PROVENANCE_MISMATCH.at(LISTING, change or "It is not the listing that was signed."))
    return parse_listing(document, limits)


_line_of = attrgetter("path", "kind", "size", "sha256")


def _are_alike(one: Listing, other: Listing) -> bool:
    """Whether they have the same lines in the same order, which takes no look-up by path."""
    return len(one) == len(other) and all(map(eq, map(_line_of, one.values()), map(_line_of, other.values())))


class Comparison:
    """`matched` has each signed entry that arrived, in its signed form. `arrived_as` has those now spelt otherwise."""

    def __init__(self, listing: Listing, received: Received) -> None:
        self.matched: Listing = {}
        self.arrived_as: dict[str, str] = {}
        self.findings: list[Finding] = []
        self._changed: list[tuple[Entry, Entry]] = []
        self._missing: list[Entry] = []
        if _are_alike(listing, received.entries):
            self.matched = dict(received.entries)
            return
        self._folders = {normalize("NFC", folder) for folder in received.folders}

        extras = {path: entry for path, entry in received.entries.items() if path not in listing}
        respelt = {normalize("NFC", path): path for path in extras}
        for path, signed in listing.items():
            seen = received.entries.get(path)
            if seen is None and (spelling := respelt.get(normalize("NFC", path))) in extras:
                seen = extras.pop(spelling)
                self.arrived_as[path] = spelling
                self.findings.append(codes.TREE_NAME_NORMALIZED.at(path, "The name arrived in another Unicode form."))
            if seen and seen.sha256 == signed.sha256 and seen.kind == signed.kind and seen.size == signed.size:
                self.matched[path] = seen if seen.path == path else msgspec.structs.replace(seen, path=path)
            else:
                self._differs(signed, seen)

        if self.arrived_as:
            # `unpack` writes the signed spellings, under which a link may lead elsewhere.
            self.findings += link_faults(link_targets(self.matched))
        self.findings += explain_changes(self._changed, received.reread)
        self.findings += explain_strays(self._missing, list(self._unexpected(extras, listing)))

    def _differs(self, signed: Entry, seen: Entry | None) -> None:
        path = signed.path
        if signed.kind == "w" and (seen is None or seen.kind == "d"):
            self.findings.append(codes.TREE_WITHHELD.at(path, "This part is withheld, so it was not checked."))
        elif signed.kind == "b" and seen is None:
            pass  # A pack's tasks are read, and accounted for, apart.
        elif signed.kind == "d" and seen is None:
            self.matched[path] = signed
            if normalize("NFC", path) not in self._folders:
                self.findings.append(codes.TREE_FOLDER_LOST.at(path, "The empty folder was lost."))
        elif seen is None:
            self._missing.append(signed)
        elif (seen.sha256, seen.size) == (signed.sha256, signed.size) and {seen.kind, signed.kind} == set(FILE_KINDS):
            self.matched[path] = msgspec.structs.replace(seen, path=path, kind=signed.kind)
            change = "lost" if signed.kind == "x" else "gained"
            self.findings.append(codes.TREE_MODE_CHANGED.at(path, f"It has {change} its executable bit."))
        else:
            self._changed.append((signed, seen))

    def _unexpected(self, extras: Listing, listing: Listing) -> Iterator[Entry]:
        signed_folders = {normalize("NFC", folder) for folder in folders_of(listing)} if extras else set()
        for path, entry in extras.items():
            if entry.litter:
                self.findings.append(litter_received(path))
            elif entry.kind != "d" or not (normalize("NFC", path) in signed_folders or path == WITHHELD_FOLDER):
                yield entry
