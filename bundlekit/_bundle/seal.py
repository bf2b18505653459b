"""Making the envelope for a folder that has been read."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from bundlekit._bundle.predicate import predicate_for
from bundlekit._bundle.received import Received, size_limit_of
from bundlekit._findings import delivery_codes as codes
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.dsse import MAX_SIGNATURES, Dsse
from bundlekit._integrity.envelope import read_signatures
from bundlekit._integrity.keys import PrivateKey
from bundlekit._integrity.listing import HEADER, Entry, Listing, content_root, encode_listing, in_listing_order
from bundlekit._integrity.litter import litter_left_out
from bundlekit._integrity.names import (
    ENVELOPE,
    LISTING,
    SIGNATURE,
    STATEMENT,
    TASKS,
    WITHHELD_FOLDER,
    portability_warnings,
)
from bundlekit._integrity.statement import PREDICATE_FAMILY, parse_statement, statement_about
from bundlekit._task.manifest import Manifest
from bundlekit._util.json_files import encode_struct
from bundlekit._util.limits import Limits, enforce

_OUR_STATEMENT = re.compile(rb'"predicateType"\s*:\s*"' + PREDICATE_FAMILY.encode())


@dataclass(frozen=True)
class Seal:
    documents: dict[str, bytes]
    findings: list[Finding]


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
    for name in (*_foreign(received.documents), *(name for name in ENVELOPE if root and (root / name).is_symlink())):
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
    key: PrivateKey,
    now: str,
    limits: Limits,
    volumes: list[list[str]] | None = None,
) -> Seal:
    """The envelope with `key`'s signature. If the `present` one still fits, it only gains that signature.

    It then also keeps its `volumes`, unless others are given.
    """
    document = encode_listing(listing)

    def statement(signed_at: str, earlier_volumes: list[list[str]] | None = None) -> bytes:
        predicate = predicate_for(manifest, listing, signed_at, volumes or earlier_volumes)
        return encode_struct(statement_about(manifest.id, content_root(document), predicate))

    earlier = _earlier(present, limits)
    findings = []
    if earlier and _same_meaning(earlier.payload, statement, limits):
        dsse = earlier.signed_with(key)
    else:
        dsse = Dsse(statement(now)).signed_with(key)
        for keyid in set(earlier.keyids() if earlier else ()) - {key.public.keyid}:
            findings.append(
                codes.SIGNATURE_DROPPED.at(
                    SIGNATURE, f"The signature of {keyid} was for other content, or other volumes."
                )
            )
    if len(dsse.signatures) > MAX_SIGNATURES:
        message = f"It already holds {MAX_SIGNATURES} signatures, the most that the format allows."
        raise Refusal(codes.LIMIT_EXCEEDED.at(SIGNATURE, message, f"Remove {SIGNATURE} and have fewer keys sign."))
    signature = present[SIGNATURE] if dsse is earlier else dsse.encode()
    documents = {SIGNATURE: signature, STATEMENT: dsse.payload, LISTING: document}
    enforce(limits, "max_entries", len(listing))
    for name, content in documents.items():
        enforce(limits, size_limit_of(name), len(content), name)
    return Seal(documents, findings)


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
        return read_signatures(present.get(SIGNATURE, b""), limits, SIGNATURE)
    except Refusal:
        return None


def _same_meaning(payload: bytes, statement: Callable[[str, list[list[str]] | None], bytes], limits: Limits) -> bool:
    try:
        stated = parse_statement(payload, limits)
    except Refusal:
        return False
    # Field by field, unknown ones too: a second signer must not lend their key to words that someone slipped in.
    return bool(json.loads(payload) == json.loads(statement(stated.predicate.signed_at, stated.predicate.volumes)))
