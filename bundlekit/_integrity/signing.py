"""The `Signer` protocol, and the signer for a private key file of OpenSSH or OpenSSL. Bad text raises ValueError."""

from typing import Protocol

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from bundlekit._integrity.keys import KEY_TYPES, UNSUPPORTED_KEY, PublicKey


class Signer(Protocol):
    """Whatever holds a private key. It must pickle, since worker processes sign a pack's tasks."""

    @property
    def public(self) -> PublicKey: ...

    def sign(self, message: bytes) -> bytes:
        """A raw Ed25519 signature, or a DER-encoded ECDSA P-256 signature over the message's SHA-256."""


class PassphraseNeeded(Exception):
    pass


class WrongPassphrase(Exception):
    pass


class KeyFileSigner:
    """A private key that is held in this process."""

    def __init__(self, key: object) -> None:
        if not isinstance(key, ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey):
            raise ValueError(UNSUPPORTED_KEY)
        self._key = key
        self.public = PublicKey(key.public_key())

    def __reduce__(self) -> tuple[object, tuple[bytes, None]]:
        """For this process's own workers."""
        return load_private_key, (self.openssh(None), None)

    def sign(self, message: bytes) -> bytes:
        if isinstance(self._key, ed25519.Ed25519PrivateKey):
            return self._key.sign(message)
        return self._key.sign(message, ec.ECDSA(SHA256()))

    def openssh(self, passphrase: bytes | None) -> bytes:
        protection = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
        return self._key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, protection)


def generate_key() -> KeyFileSigner:
    return KeyFileSigner(ed25519.Ed25519PrivateKey.generate())


def load_private_key(document: bytes, passphrase: bytes | None) -> KeyFileSigner:
    if b"PRIVATE KEY-----" not in document:
        is_public = b"PUBLIC KEY-----" in document or any(name.encode() in document for name in KEY_TYPES)
        raise ValueError("it is a public key, and signing needs the private one" if is_public else "it holds no key")
    is_openssh = b"BEGIN OPENSSH" in document
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    try:
        key = load(document, passphrase)
    except UnsupportedAlgorithm as error:
        remedy = "If its cipher is at fault, change that with `ssh-keygen -p -Z aes256-ctr -f KEY`"
        raise ValueError(f"its type or cipher is not supported ({error}). {remedy}") from None
    except (TypeError, ValueError, InvalidTag) as error:
        if passphrase:
            raise WrongPassphrase from None
        if "password" in str(error).lower():
            raise PassphraseNeeded from None
        raise ValueError("the key is damaged or cut short") from None
    return KeyFileSigner(key)
