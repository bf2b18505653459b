"""Keys and tokens. Each is made from a hash, opens nothing, and is stored only in base64."""

import base64
import string
import textwrap
from collections.abc import Iterator
from hashlib import shake_128

from conformance.generator import Case, has, lacks, sha256
from conformance.generator.auditing import lint
from conformance.generator.compression import gzip
from conformance.generator.sample_task import Task, bare_task

PROFILES = "envelope content task"
FOUND, ACKNOWLEDGED = "secret.found", "secret.acknowledged"
_ALPHABET = string.ascii_letters + string.digits


def _noise(seed: str, length: int) -> str:
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in shake_128(f"fake {seed}".encode()).digest(length))


def _id(value: str) -> str:
    return sha256(f"bundlekit-secret/1\n{value}")[:16]


def _holding(text: str) -> Task:
    # A byte that is not UTF-8 makes the recipe hold the file in base64, where no scanner of repositories objects.
    return bare_task().write("notes.txt", b"Fake, for a test \xa7\n" + text.encode() + b"\n")


def _pem(body: str) -> str:
    label = "RSA PRIVATE" + " KEY"
    return f"-----BEGIN {label}-----\n{textwrap.fill(body, 64)}\n-----END {label}-----\n"


def key_cases() -> Iterator[Case]:
    body = _noise("key", 1024)
    key = _pem(body)
    forms = {"plain": key, "escaped": key.replace("\n", "\\n"), "in-base64": base64.b64encode(key.encode()).decode()}
    for name, text in forms.items():
        yield lint(f"key-{name}", "SEC-1", f"A file outside env/ has a private key, {name}.", _holding(text), FOUND)
    task = bare_task().write("notes.gz", gzip(key.encode()))
    yield lint("key-in-archive", "SEC-1", "A gzip holds a private key.", task, FOUND)
    yield lint("key-header", "SEC-1", "A header with no body is no key.", _holding(_pem("...")))
    task = _holding(key).declare(dummy_secrets=[{"id": _id(body[:256]), "reason": "A fake."}])
    yield lint("key-acknowledged", "SEC-3 SEC-4", "The manifest names the key by its id.", task, notes=ACKNOWLEDGED)


def token_cases() -> Iterator[Case]:
    value = _noise("token", 36)
    token = "ghp" + f"_{value}"
    report = {"findings": has({"code": FOUND, "message": lacks(value)})}
    about = "A file has a GitHub token. The finding does not repeat it."
    yield lint("token", "SEC-2 SEC-3", about, _holding(token), FOUND, report=report)
    others = {"hugging-face": "hf" + f"_{_noise('hub', 80).translate(dict.fromkeys(range(48, 58)))[:34]}"}
    others["stripe"] = "sk_live" + f"_{_noise('till', 24)}"
    for name, text in others.items():
        yield lint(f"token-{name}", "SEC-2", "A file has a token of another provider.", _holding(text), FOUND)
    yield lint("header", "SEC-2", "A header has a random value.", _holding(f"x-api-key: {_noise('head', 32)}"), FOUND)
    yield lint("header-variable", "SEC-2", "A header names a variable.", _holding("x-api-key: process.env.SHOP_KEY_V2"))
    task = _holding("AKIA" + "IOSFODNN7EXAMPLE\nghp" + "_" + "x" * 36)
    yield lint("placeholders", "SEC-2", "A documented example and a placeholder are no secrets.", task)

    dummies = [{"id": _id(value), "reason": "A fake."}]
    task = _holding(token).declare(dummy_secrets=dummies)
    yield lint("token-acknowledged", "SEC-3 SEC-4", "The manifest names the token by its id.", task, notes=ACKNOWLEDGED)
    task = _holding(others["stripe"]).declare(dummy_secrets=dummies)
    yield lint("other-acknowledged", "SEC-4", "The manifest names another secret.", task, FOUND, notes=ACKNOWLEDGED)
    task = bare_task().write("notes.7z", b"7z\xbc\xaf\x27\x1c\0\4" + bytes(24))
    yield lint("closed-archive", "SEC-5", "An archive cannot be searched.", task, warnings="secret.unscanned")
