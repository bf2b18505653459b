"""DSSE: a payload and its signatures, in one JSON document."""

import base64
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from bundlekit._integrity.keys import PrivateKey, PublicKey
from bundlekit._integrity.strict_json import parse_strictly
from bundlekit._util.json_files import encode_struct
from bundlekit._util.limits import Limits

PAYLOAD_TYPE = "application/vnd.in-toto+json"
MAX_SIGNATURES = 64


class SignatureFields(msgspec.Struct, kw_only=True):
    keyid: str | None = ""
    sig: str


class DsseFields(msgspec.Struct, rename="camel"):
    """A DSSE envelope around an in-toto Statement. `payload` and `sig` are standard, padded base64."""

    payload_type: Literal["application/vnd.in-toto+json"]
    payload: str
    signatures: Annotated[list[SignatureFields], msgspec.Meta(max_length=MAX_SIGNATURES)]


@dataclass(frozen=True)
class Dsse:
    """`signatures` pairs a key id, which is only a hint, with a signature."""

    payload: bytes
    signatures: tuple[tuple[str, bytes], ...] = ()

    def is_signed_by(self, key: PublicKey) -> bool:
        message = self._message()
        # A signature that names another key by its fingerprint is not tried, which keeps large trust files quick.
        candidates = (sig for keyid, sig in self.signatures if keyid == key.keyid or not keyid.startswith("SHA256:"))
        return any(key.verifies(signature, message) for signature in candidates)

    def signed_with(self, key: PrivateKey) -> "Dsse":
        if self.is_signed_by(key.public):
            return self
        others = tuple(signature for signature in self.signatures if signature[0] != key.public.keyid)
        return Dsse(self.payload, (*others, (key.public.keyid, key.sign(self._message()))))

    def keyids(self) -> list[str]:
        return list(dict.fromkeys(keyid for keyid, _ in self.signatures))

    def encode(self) -> bytes:
        signatures = [SignatureFields(keyid=keyid, sig=_base64(sig)) for keyid, sig in self.signatures]
        return encode_struct(DsseFields("application/vnd.in-toto+json", _base64(self.payload), signatures))

    def _message(self) -> bytes:
        return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(self.payload), self.payload)


def parse_dsse(document: bytes, limits: Limits, path: str) -> Dsse:
    """Raises ValueError, or a Refusal for a limit."""
    fields = msgspec.convert(parse_strictly(document.decode(), limits, path), DsseFields)
    return Dsse(_bytes(fields.payload), tuple((each.keyid or "", _bytes(each.sig)) for each in fields.signatures))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _bytes(text: str) -> bytes:
    if "-" in text or "_" in text:
        raise ValueError("A value is in URL-safe base64, where the standard alphabet (`+` and `/`) is needed")
    if _base64(data := base64.b64decode(text)) != text:
        raise ValueError("A value is not standard, padded base64")
    return data
