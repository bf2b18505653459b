"""The keys that a buyer trusts: public keys, or an allowed_signers file as ssh-keygen(1) describes it."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from bundlekit._provenance.keys import KEY_TYPES, PublicKey, load_public_key

NAMESPACE = "bundlekit"

_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----")
_FIELD = re.compile(r'(?:"[^"]*"|[^\s"])+')
_OPTION = re.compile(r'(?:"[^"]*"|[^,"])+')
_MISPLACED_OPTION = re.compile(r"(?i)\b(valid-after|valid-before|namespaces)\s*=")
_ANY_KEY_TYPE = re.compile(r"(sk-)?(ssh-(ed25519|rsa|dss)|ecdsa-sha2-nistp\d+)(-cert-v01)?(@openssh\.com)?")


@dataclass(frozen=True)
class TrustedKey:
    key: PublicKey
    name: str
    valid_after: datetime | None = None
    valid_before: datetime | None = None

    def lapse(self, now: datetime) -> str | None:
        """Why the key does not count at `now`."""
        if self.valid_before and now > self.valid_before:
            return f"expired on {self.valid_before:%Y-%m-%d %H:%M %Z}"
        if self.valid_after and now < self.valid_after:
            return f"is not valid before {self.valid_after:%Y-%m-%d %H:%M %Z}"
        return None


class _NotForBundles(Exception):
    """A sound line that gives no trust here."""


def parse_trust(text: str, default_name: str) -> list[TrustedKey]:
    """At least one key, or a ValueError that names the line at fault."""
    if "PRIVATE KEY-----" in text:
        raise ValueError("it is a private key. Give the public one (.pub), and keep this one secret")
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. If it was saved as UTF-16, as by PowerShell, save it as UTF-8")
    uncommented = re.sub(r"(?m)^[ \t]*#.*", "", re.sub(r"\r\n?", "\n", text))
    keys = [TrustedKey(load_public_key(block), default_name) for block in _PEM.findall(uncommented)]
    passed_over = []
    lines = _PEM.sub(lambda block: "\n" * block[0].count("\n"), uncommented).split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                keys.append(_parse_line(line, default_name))
        except _NotForBundles as reason:
            passed_over.append(f"; line {number} {reason}")
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    if not keys:
        raise ValueError("it holds no key that can sign bundles" + "".join(passed_over[:3]))
    return keys


def _parse_line(line: str, default_name: str) -> TrustedKey:
    fields = list(_FIELD.finditer(line))
    position = next((index for index, field in enumerate(fields[:3]) if _ANY_KEY_TYPE.fullmatch(field[0])), len(fields))
    if position + 1 >= len(fields) or line[: fields[position].start()].count('"') % 2:
        raise ValueError("expected `ssh-ed25519 AAAA...` or `name [option,option] ssh-ed25519 AAAA...`, on one line")
    leading = [field[0] for field in fields[:position]]
    if leading and (leading[0].startswith("@") or leading[0].lower() == "cert-authority" or "=" in leading[0]):
        # Taken for a name, an option would limit nothing.
        raise ValueError(f"the line starts with {leading[0]}, where the signer's name belongs")
    comment = line[fields[position + 1].end() :].strip()
    if misplaced := _MISPLACED_OPTION.search(comment):
        raise ValueError(f"{misplaced[1]} comes after the key, where it would limit nothing. Put it before the key")
    options = _options(leading[1]) if position == 2 else {}
    if fields[position][0] not in KEY_TYPES:
        raise _NotForBundles(f"has a key of type {fields[position][0]}, not Ed25519 or ECDSA P-256")
    key = load_public_key(f"{fields[position][0]} {fields[position + 1][0]}")
    name = leading[0].strip('"') if leading else comment
    after, before = (_time(options[bound]) if bound in options else None for bound in ("valid-after", "valid-before"))
    return TrustedKey(key, name or default_name, after, before)


def _options(field: str) -> dict[str, str]:
    options = {}
    for option in _OPTION.findall(field):
        name, _, value = option.partition("=")
        if name.lower() not in ("cert-authority", "namespaces", "valid-after", "valid-before"):
            raise ValueError(f"{name} is not an option of allowed_signers; a name with spaces needs double quotes")
        if name.lower() in options:
            raise ValueError(f"{name} is given twice")
        options[name.lower()] = value.strip('"')
    if "cert-authority" in options:
        raise _NotForBundles("names a certificate authority, and certificates are not supported")
    patterns = [pattern.strip() for pattern in options.get("namespaces", "*").split(",")]
    matching = [pattern for pattern in patterns if fnmatchcase(NAMESPACE, pattern.removeprefix("!"))]
    if not matching or any(pattern.startswith("!") for pattern in matching):
        raise _NotForBundles(f"limits its key to namespaces that leave out `{NAMESPACE}`")
    return options


def _time(text: str) -> datetime:
    digits = re.fullmatch(r"(\d{4})-?(\d\d)-?(\d\d)(?:[T ]?(\d\d):?(\d\d)(?::?(\d\d))?)?(Z|UTC)?", text.upper())
    try:
        if digits:
            year, month, day, hour, minute, second = (int(part or 0) for part in digits.groups()[:6])
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC if digits[7] else None).astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{text!r} is not a date of the form YYYYMMDD or YYYYMMDDHHMM[SS], with Z at the end for UTC")
