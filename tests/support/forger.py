"""Valid signatures over anything, made without bundlekit: the envelope that a dishonest vendor could write."""

import json
from base64 import b64decode, b64encode
from hashlib import sha256

from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from tests.support.archives import items_of
from tests.support.bundles import ENVELOPE

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_COPIED = ("format", "version", "producer", "review_policy", "contamination", "rights")


def line(kind, content, path):
    """One line of a listing."""
    text = f"{kind} {len(content)} {sha256(content).hexdigest()} {path}\n"
    return text.encode("utf-8", "surrogateescape")


class Forger:
    def __init__(self, bundle):
        self.bundle = bundle

    def listing(self, *extra):
        """The listing of the folder as it is, and of the `extra` Items, with nothing refused or left out."""
        items = [item for item in items_of(self.bundle.path) if item.name not in ENVELOPE]
        parents = {item.name.rpartition("/")[0] for item in items}
        listed = sorted([*(item for item in items if item.name not in parents), *extra])
        return b"bundlekit-files 1\n" + b"".join(line(kind, content, name) for name, content, kind in listed)

    def statement(self, listing=None, **predicate):
        """The statement, as a dict, that fits the manifest and `listing`, but for the given predicate fields."""
        listing = self.listing() if listing is None else listing
        manifest = json.loads(self.bundle.read("manifest.json"))
        rows = [row.split(b" ") for row in listing.split(b"\n")]
        sizes = [int(row[1]) for row in rows if row[0] in (b"f", b"x", b"l") and row[1].isdigit()]
        return {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": manifest["id"], "digest": {"sha256": sha256(listing).hexdigest()}}],
            "predicateType": "urn:bundlekit:provenance:1",
            "predicate": {
                **{field: manifest[field] for field in _COPIED if field in manifest},
                "source": {field: value for field, value in manifest["source"].items() if field != "visibility"},
                "signed_at": "2026-01-01T00:00:00Z",
                "files": len(sizes),
                "bytes": sum(sizes),
                **predicate,
            },
        }

    def signature(self, payload, key=None, payload_type=_PAYLOAD_TYPE):
        """The DSSE envelope, as a dict, in which an Ed25519 `key` signs the bytes `payload`."""
        key = key or self.bundle.key
        message = b"DSSEv1 %d %b %d %b" % (len(payload_type), payload_type.encode(), len(payload), payload)
        signature = load_ssh_private_key(key.private.read_bytes(), None).sign(message)
        fingerprint = b64encode(sha256(b64decode(key.public.read_text().split()[1])).digest()).decode().rstrip("=")
        return {
            "payloadType": payload_type,
            "payload": b64encode(payload).decode(),
            "signatures": [{"keyid": f"SHA256:{fingerprint}", "sig": b64encode(signature).decode()}],
        }

    def sign(self, listing=None, statement=None, key=None):
        """Write an envelope into the bundle, and return the bundle. `statement` is a dict or exact bytes."""
        listing = self.listing() if listing is None else listing
        statement = self.statement(listing) if statement is None else statement
        payload = statement if isinstance(statement, bytes) else json.dumps(statement, indent=2).encode() + b"\n"
        self.bundle.write("PROVENANCE.files", listing).write("PROVENANCE.json", payload)
        return self.bundle.write("PROVENANCE.sig", json.dumps(self.signature(payload, key)) + "\n")
