"""Ed25519 and ECDSA P-256 keys, in the forms that OpenSSH and OpenSSL write. Bad text raises ValueError."""

import base64
import hashlib

from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

KEY_TYPES = ("ssh-ed25519", "ecdsa-sha2-nistp256")

_UNSUPPORTED = "it is neither an Ed25519 nor an ECDSA P-256 key"
_FIELD_PRIME = 2**255 - 19
_ORDER_8_Y = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
_SMALL_ORDER_YS = (0, 1, _FIELD_PRIME - 1, _ORDER_8_Y, _FIELD_PRIME - _ORDER_8_Y)


class OtherKeyType(ValueError):
    pass


class PassphraseNeeded(Exception):
    pass


class WrongPassphrase(Exception):
    pass


class PublicKey:
    def __init__(self, key: object) -> None:
        if isinstance(key, ed25519.Ed25519PublicKey):
            # Under such a key, one fixed signature holds for many messages.
            if int.from_bytes(key.public_bytes_raw(), "little") % 2**255 % _FIELD_PRIME in _SMALL_ORDER_YS:
                raise ValueError("it is a weak key of small order, for which anyone can forge a signature")
        elif not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
            raise OtherKeyType(_UNSUPPORTED)
        self._key = key
        self.openssh = key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        fingerprint = hashlib.sha256(base64.b64decode(self.openssh.split()[1])).digest()
        self.keyid = "SHA256:" + base64.b64encode(fingerprint).decode().rstrip("=")

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return load_public_key, (self.openssh,)

    def pem(self) -> bytes:
        return self._key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    def verifies(self, signature: bytes, message: bytes) -> bool:
        try:
            if isinstance(self._key, ed25519.Ed25519PublicKey):
                self._key.verify(signature, message)
            else:
                self._key.verify(signature, message, ec.ECDSA(SHA256()))
        except InvalidSignature:
            return False
        return True


class PrivateKey:
    def __init__(self, key: object) -> None:
        if not isinstance(key, ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey):
            raise ValueError(_UNSUPPORTED)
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


def generate_key() -> PrivateKey:
    return PrivateKey(ed25519.Ed25519PrivateKey.generate())


def load_public_key(text: str) -> PublicKey:
    """One PEM block, or one OpenSSH key type and its base64."""
    load = serialization.load_pem_public_key if text.startswith("-----") else serialization.load_ssh_public_key
    try:
        key = load(text.encode())
    except UnsupportedAlgorithm:
        raise OtherKeyType(_UNSUPPORTED) from None
    except (ValueError, NotImplementedError):
        raise ValueError("the key is damaged or cut short") from None
    return PublicKey(key)


def load_private_key(document: bytes, passphrase: bytes | None) -> PrivateKey:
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
    return PrivateKey(key)
