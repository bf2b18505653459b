"""`keygen`: write a new signing key."""

import os
from pathlib import Path

from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._integrity.signing import generate_key
from bundlekit._policy.keyfiles import Passphrase
from bundlekit._report.report import Report, SignerInfo, conclude
from bundlekit._util.arguments import StrPath, as_path
from bundlekit._util.files import Staging


@explaining_os_errors()
def keygen(name: StrPath, *, passphrase: Passphrase = None) -> Report:
    """Write a new Ed25519 key: `name` (private, mode 0600), `name.pub` (OpenSSH) and `name.pem` (public).

    Args:
        name: The path of the private key.
        passphrase: A passphrase, or a function that returns it. Without one, the private key is not encrypted.

    Returns:
        A report with the key's id in `signers`, and the three paths in `written`.

    Raises:
        UsageError: One of the files exists. A key is never overwritten.
        BundlekitError: A file cannot be written.
    """
    private = as_path(name)
    targets = [private, Path(f"{private}.pub"), Path(f"{private}.pem")]
    _require_absent(targets)
    secret = passphrase() if callable(passphrase) else passphrase
    key = generate_key()
    comment = " ".join(encodable(private.name).split())
    with Staging() as staging:
        staging.create(private, 0o600).write(key.openssh(secret.encode(errors="surrogateescape") if secret else None))
        staging.create(targets[1]).write(f"{key.public.openssh} {comment}\n".encode())
        staging.create(targets[2]).write(key.public.pem())
        _require_absent(targets)  # Again, since a prompt can stay open for long.
        staging.commit()
    written = [encodable(str(target)) for target in targets]
    return conclude("keygen", None, signers=[SignerInfo(key.public.keyid, comment)], written=written)


def _require_absent(targets: list[Path]) -> None:
    for target in targets:
        if os.path.lexists(target):
            raise UsageError(f"{target} already exists, and a key is never overwritten. Choose another name.")
