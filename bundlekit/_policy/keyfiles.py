"""Read private keys, trust files and the signing time."""

import os
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from bundlekit._findings.errors import BundlekitError, UsageError
from bundlekit._findings.findings import encodable
from bundlekit._integrity.envelope import TIME_FORMAT
from bundlekit._integrity.verify import Trust
from bundlekit._util.arguments import StrPath, existing, one_or_many

# The modules that load `cryptography` are imported only once a key is read.
if TYPE_CHECKING:
    from bundlekit._integrity.signing import KeyFileSigner

Passphrase = str | Callable[[], str] | None
"""A function is called only if the key turns out to be protected."""
TrustFiles = StrPath | Iterable[StrPath] | None


def read_private_key(key: StrPath, passphrase: Passphrase) -> "KeyFileSigner":
    from bundlekit._integrity.signing import PassphraseNeeded, WrongPassphrase, load_private_key

    if "PRIVATE KEY" in str(key):
        raise UsageError("The key was given as text. Save it to a file, and give that file's path.")
    path = existing(key, "key file")
    document = _read(path)
    try:
        try:
            return load_private_key(document, None)
        except PassphraseNeeded:
            secret = passphrase() if callable(passphrase) else passphrase
            return load_private_key(document, secret.encode(errors="surrogateescape") if secret else None)
    except PassphraseNeeded:
        remedy = "Set BUNDLEKIT_PASSPHRASE, run in a terminal, or pass `passphrase` to the library."
        raise BundlekitError(f"{path}: the key needs a passphrase. {remedy}") from None
    except WrongPassphrase:
        raise BundlekitError(f"{path}: wrong passphrase. Try again, or check BUNDLEKIT_PASSPHRASE.") from None
    except ValueError as error:
        raise UsageError(f"{path}: cannot sign with it: {error}. `bundlekit keygen NAME` makes a key.") from None


def read_trust(files: TrustFiles) -> Trust:
    from bundlekit._integrity.keys import parse_trust

    keys, revoked = [], set()
    for file in one_or_many(files):
        path = existing(file, "trust file")
        try:
            keyring = parse_trust(_read(path).decode("utf-8-sig", "replace"), encodable(path.stem))
        except ValueError as error:
            raise UsageError(f"{path}: cannot take trust from it: {error}.") from None
        keys += keyring.keys
        revoked |= keyring.revoked
    return Trust(keys, datetime.now(UTC), frozenset(revoked))


def signing_time() -> str:
    if not (epoch := os.environ.get("SOURCE_DATE_EPOCH", "").strip()):
        return datetime.now(UTC).strftime(TIME_FORMAT)
    if not (epoch.isascii() and epoch.isdigit() and len(epoch) <= 11):
        raise UsageError(f"SOURCE_DATE_EPOCH is {epoch!r}. Set it to whole seconds since 1970, or unset it.")
    return datetime.fromtimestamp(int(epoch), UTC).strftime(TIME_FORMAT)


def _read(path: Path) -> bytes:
    from bundlekit._integrity.keys import MAX_FILE_SIZE

    if path.is_dir():
        raise UsageError(f"{path}: this is a folder. Give the key file itself.")
    with path.open("rb") as file:
        document = file.read(MAX_FILE_SIZE + 1)
    if len(document) > MAX_FILE_SIZE:
        raise UsageError(f"{path}: far too large to be a key file. Check the path.")
    return document
