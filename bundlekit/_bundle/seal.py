"""Make the envelope for a folder that has been read, and check what a statement says of its bundle."""

import base64
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.delivery_codes import (
    PROVENANCE_MISMATCH,
)
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.causes import litter_left_out, portability_warnings
from bundlekit._integrity.envelope import (
    MAX_SIGNATURES,
    PREDICATE_FAMILY,
    Digest,
    Dsse,
    DsseFields,
    Predicate,
    SignatureFields,
    SignedRights,
    SignedSource,
    Statement,
    Subject,
    parse_statement,
)
from bundlekit._integrity.listing import (
    ENVELOPE,
    HEADER,
    LISTING,
    REPO,
    SIGNATURE,
    STATEMENT,
    TASKS,
    WITHHELD_FOLDER,
    Entry,
    Listing,
    content_root,
    encode_listing,
    in_listing_order,
    totals,
)
from bundlekit._integrity.received import Received, size_limit_of
from bundlekit._integrity.snapshot import folder_hashes
from bundlekit._integrity.timestamps import response_of
from bundlekit._integrity.verify import read_signatures
from bundlekit._task.manifest import PACK_FORMAT, Manifest
from bundlekit._util.files import encode_struct
from bundlekit._util.limits import Limits, enforce

if TYPE_CHECKING:
    from bundlekit._integrity.keys import PublicKey

_OUR_STATEMENT = re.compile(rb'"predicateType"\s*:\s*"' + PREDICATE_FAMILY.encode())

_FROM_THE_FILES = ("files", "bytes", "repo_tree_hash", "volumes")


@dataclass(frozen=True)
class Seal:
    documents: dict[str, bytes]
    findings: list[Finding]
    unsigned: Dsse | None
    """What the key has yet to sign. Until then, `documents` has this in place of the signature."""


def signing_findings(received: Received, listing: Listing) -> Iterator[Finding]:
    """What a vendor should know before signing, or must mend."""
    root = received.root
    for path, entry in received.entries.items():
        if entry.litter:
            yield litter_left_out(path)
        elif entry.lfs_pointer:
            yield codes.TREE_LFS_POINTER.at(path, "It is a Git LFS pointer, so the real content would not ship.")
    for name in {
        *(received.folders & set(ENVELOPE)),
        *({WITHHELD_FOLDER} & received.entries.keys() - received.folders),
    }:
        yield codes.ARCHIVE_UNSAFE_PATH.at(name, "The envelope needs this name.", "Rename it.")
    for name in (
        *_foreign(received.documents),
        *(name for name in ENVELOPE if root and os.path.islink(f"{root}/{name}")),
    ):
        message = "bundlekit did not write this, and signing would overwrite it."
        yield codes.PROVENANCE_MALFORMED.at(name, message, "Rename or remove it, then sign again.")
    if not received.findings:
        yield from portability_warnings(listing)


def with_tasks(own: Listing, ids: Mapping[str, str]) -> Listing:
    """A pack's listing, from its own files and the id of each task by name."""
    tasks = (Entry("b", 0, identity.removeprefix("sha256:"), f"{TASKS}/{name}") for name, identity in ids.items())
    return in_listing_order([*(entry for path, entry in own.items() if path != TASKS), *tasks])


def seal(
    manifest: Manifest,
    listing: Listing,
    present: Mapping[str, bytes],
    key: "PublicKey",
    is_stamping: bool,
    now: str,
    limits: Limits,
    volumes: list[list[str]] | None = None,
) -> Seal:
    """The envelope for `key` to sign. If the `present` one still fits, it only gains that signature.

    It then also keeps its `volumes`, unless others are given.
    """
    document = encode_listing(listing)

    def statement(signed_at: str, earlier_volumes: list[list[str]] | None = None) -> bytes:
        predicate = predicate_for(manifest, listing, signed_at, volumes or earlier_volumes)
        return encode_struct(statement_about(manifest.id, content_root(document), predicate))

    earlier = _earlier(present, limits)
    findings = []
    if earlier and _same_meaning(earlier.payload, statement, limits):
        dsse = earlier
    else:
        dsse = Dsse(statement(now), split=earlier.split if earlier else None)
        for keyid in set(earlier.keyids() if earlier else ()) - {key.keyid}:
            findings.append(
                codes.SIGNATURE_DROPPED.at(
                    SIGNATURE, f"The signature of {keyid} was for other content, or other volumes."
                )
            )
        if earlier and not is_stamping and any(each.timestamp for each in earlier.signatures_by(key)):
            message = "Your timestamp was for other content, or other volumes, and the new signature has none."
            findings.append(codes.SIGNATURE_DROPPED.at(SIGNATURE, message, "Give --timestamp.", severity="warning"))
    own = next(dsse.signatures_by(key), None)
    if not own and sum(each.keyid != key.keyid for each in dsse.signatures) >= MAX_SIGNATURES:
        message = f"It already holds {MAX_SIGNATURES} signatures, the most that the format allows."
        raise Refusal(codes.LIMIT_EXCEEDED.at(SIGNATURE, message, f"Remove {SIGNATURE} and have fewer keys sign."))
    is_done = own and (response_of(own) or not (is_stamping or own.timestamp))
    signature = present[SIGNATURE] if is_done else encode_dsse(dsse)
    documents = {SIGNATURE: signature, STATEMENT: dsse.payload, LISTING: document}
    enforce(limits, "max_entries", len(listing))
    for name, content in documents.items():
        enforce(limits, size_limit_of(name), len(content), name)
    return Seal(documents, findings, None if is_done else dsse)


def encode_dsse(dsse: Dsse) -> bytes:
    def text(data: bytes) -> str:
        return base64.b64encode(data).decode()

    signatures = [
        SignatureFields(keyid=keyid, sig=text(sig), bundlekit_timestamp=text(timestamp) or msgspec.UNSET)
        for keyid, sig, timestamp in dsse.signatures
    ]
    return encode_struct(DsseFields("application/vnd.in-toto+json", text(dsse.payload), signatures, dsse.split))


def with_split(signature: bytes, split: str | None, limits: Limits) -> bytes:
    """A task's valid PROVENANCE.sig, with a note of its split, which changes neither its id nor its signatures."""
    dsse = read_signatures(signature, limits, SIGNATURE)
    return encode_dsse(Dsse(dsse.payload, dsse.signatures, split))


def noted_split(documents: Mapping[str, bytes], limits: Limits) -> str | None:
    dsse = _earlier(documents, limits)
    return dsse.split if dsse else None


def is_signed(present: Mapping[str, bytes]) -> bool:
    """Whether any of the envelope is there, sound or not."""
    return any(present.get(name) for name in set(ENVELOPE).difference(_foreign(present)))


def _foreign(present: Mapping[str, bytes]) -> list[str]:
    """The files with the envelope's names that are someone else's. Beside our statement, they are ours but damaged."""
    if _OUR_STATEMENT.search(present.get(STATEMENT, b"")):
        return []
    earlier = _earlier(present, Limits())
    ours = {
        SIGNATURE: earlier and _OUR_STATEMENT.search(earlier.payload),
        LISTING: present.get(LISTING, b"").startswith(HEADER.strip().encode()),
    }
    return [name for name in ENVELOPE if present.get(name) and not ours.get(name)]


def _earlier(present: Mapping[str, bytes], limits: Limits) -> Dsse | None:
    try:
        return read_signatures(present[SIGNATURE], limits, SIGNATURE) if SIGNATURE in present else None
    except Refusal:
        return None


def _same_meaning(payload: bytes, statement: Callable[[str, list[list[str]] | None], bytes], limits: Limits) -> bool:
    try:
        stated = parse_statement(payload, limits)
    except Refusal:
        return False
    # Field by field, unknown ones too: a second signer must not lend their key to words that someone slipped in.
    return bool(json.loads(payload) == json.loads(statement(stated.predicate.signed_at, stated.predicate.volumes)))


def predicate_for(manifest: Manifest, listing: Listing, signed_at: str, volumes: list[list[str]] | None) -> Predicate:
    source, rights = manifest.source, manifest.rights
    files, size = totals(listing)
    prefix = REPO + "/"
    return Predicate(
        format=manifest.format,
        version=manifest.version,
        producer=manifest.producer,
        source=SignedSource(name=source.name, commit=source.commit, license=source.license),
        review_policy=manifest.review_policy,
        contamination=manifest.contamination,
        rights=SignedRights(uses=rights.uses, exclusive=rights.exclusive) if rights else None,
        signed_at=signed_at,
        files=files,
        volumes=volumes if _is_cut_of(volumes, listing) else None,
        bytes=size,
        repo_tree_hash=folder_hashes(entry for path, entry in listing.items() if path.startswith(prefix)).get(REPO),
    )


def statement_mismatches(statement: Statement, manifest: Manifest, listing: Listing) -> Iterator[Finding]:
    if (name := statement.subject[0].name) != manifest.id:
        yield PROVENANCE_MISMATCH.at(
            STATEMENT, f"It names the bundle {name!r}, but the manifest's id is {manifest.id!r}."
        )
    is_pack = manifest.format == PACK_FORMAT
    withheld = [path for path, entry in listing.items() if entry.kind == "w"]
    if withheld != (declared := [] if is_pack else manifest.withheld_folders()):
        yield PROVENANCE_MISMATCH.at(LISTING, f"It withholds {withheld}, but the manifest says {declared}."[:400])
    expected = predicate_for(manifest, listing, statement.predicate.signed_at, statement.predicate.volumes)
    for field in expected.__struct_fields__:
        stated, actual = (
            msgspec.json.encode(getattr(each, field)).decode() for each in (statement.predicate, expected)
        )
        if stated != actual:
            origin = "the files give" if field in _FROM_THE_FILES else "the manifest says"
            yield PROVENANCE_MISMATCH.at(STATEMENT, f"Its `{field}` is {stated[:200]}, but {origin} {actual[:200]}.")


def _is_cut_of(volumes: list[list[str]] | None, listing: Listing) -> bool:
    """Whether each task of the pack is in exactly one of the volumes, and none of those is empty."""
    if not (volumes and all(volumes)):
        return False
    tasks = [path for path, entry in listing.items() if entry.kind == "b"]
    return sorted(f"{TASKS}/{name}" for volume in volumes for name in volume) == tasks


def statement_about(name: str, content_root: str, predicate: Predicate) -> Statement:
    subject = Subject(name, Digest(content_root))
    return Statement("https://in-toto.io/Statement/v1", (subject,), "urn:bundlekit:provenance:1", predicate)
