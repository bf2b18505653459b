"""PROVENANCE.sig, and which keys count."""

import base64
from collections.abc import Iterator
from typing import Any

from conformance.generator import OTHER, P256, VENDOR, Case, Key, Tree, sign
from conformance.generator.areas._bundles import BAD_SIGNATURE, GOOD, MODIFIED, UNTRUSTED, check, flipped, setting
from conformance.generator.keys import b64, dsse
from conformance.generator.sealing import SIGNATURE, STATEMENT

PROFILES = "envelope"
EXPIRED, REVOKED = "signature.expired", "signature.revoked"
PAYLOAD = GOOD[STATEMENT].data
MINE, THEIRS = dsse(PAYLOAD, [VENDOR, OTHER])["signatures"]
SIG = base64.b64decode(MINE["sig"])
BOTH = sign(GOOD, [OTHER, VENDOR])
_ED448_KEY = bytes.fromhex("3043300506032b6571033a00") + b"\3" + bytes(56)
_ED448 = f"-----BEGIN PUBLIC KEY-----\n{base64.encodebytes(_ED448_KEY).decode()}-----END PUBLIC KEY-----\n"
_ORDER = 2**252 + 27742317777372353535851937790883648493


def _with(path: str, value: Any) -> Tree:
    return sign(GOOD, signature=setting(path, value))


def _trusting(name: str, rules: str, about: str, text: str, errors: str = "", tree: Tree = GOOD, **more: Any) -> Case:
    return check(name, rules, about, tree, errors, trust="--trust signers", beside={"signers": text + "\n"}, **more)


def _line(options: str, key: Key = VENDOR) -> str:
    return f"{key.name} {options} {key.line}"


def _certificate(key: Key, issuer: Key) -> str:
    """An OpenSSH user certificate for any name and all time. Both keys are Ed25519."""

    def strings(*items: bytes) -> bytes:
        return b"".join(len(item).to_bytes(4) + item for item in items)

    kind = "ssh-ed25519-cert-v01@openssh.com"
    certified, authority = (base64.b64decode(each.line.split()[1]) for each in (key, issuer))
    body = strings(kind.encode(), bytes(32), certified[-32:]) + bytes(8) + (1).to_bytes(4) + strings(b"id", b"")
    body += bytes(8) + b"\xff" * 8 + strings(b"", b"", b"", authority)
    return f"{kind} {b64(body + strings(strings(b'ssh-ed25519', issuer.sign(body))))}"


def form_cases() -> Iterator[Case]:
    text = MINE["sig"]
    for name, about, path, value in [
        ("unpadded", "sig lacks its padding.", "signatures.0.sig", text.rstrip("=")),
        ("spare-bits", "sig has a spare bit set.", "signatures.0.sig", f"{text[:-3]}{chr(ord(text[-3]) + 1)}=="),
        ("wrapped", "payload holds a line break.", "payload", base64.encodebytes(PAYLOAD).decode()),
        ("mixed-alphabets", "A second sig mixes the two alphabets.", "signatures", [MINE, {"sig": "-_+/"}]),
        ("numeric-keyid", "keyid is a number.", "signatures.0.keyid", 1),
        ("no-signatures-field", "signatures is absent, not empty.", "signatures", ...),
        ("no-payload", "There is no payload.", "payload", ...),
        ("65-signatures", "There are 65 signatures.", "signatures", [MINE, *[{"sig": "AAAA"}] * 64]),
    ]:
        yield check(name, "ENV-22", about, _with(path, value), BAD_SIGNATURE)
    yield check("other-payload-type", "ENV-22", "It is validly signed as application/json.",
                GOOD.plus({SIGNATURE: dsse(PAYLOAD, payload_type="application/json")}), BAD_SIGNATURE)  # fmt: skip
    yield check("key-twice", "ENV-2", "The signature file has payload twice.",
                GOOD.replaced(SIGNATURE, '"payload":', '"payload": "", "payload":'), BAD_SIGNATURE)  # fmt: skip
    yield check("none", "ENV-22", "signatures is empty.", _with("signatures", []), "signature.missing")
    yield check("64-signatures", "ENV-22", "The last of 64 signatures is the trusted one.",
                _with("signatures", [*[{"sig": "AAAA"}] * 63, MINE]))  # fmt: skip
    url_safe = MINE | {"sig": text.replace("+", "-").replace("/", "_")}
    yield check("url-safe", "ENV-22", "Both signatures are in URL-safe base64.",
                _with("signatures", [url_safe, {"sig": "-_-_"}]))  # fmt: skip
    yield check("other-fields", "ENV-22", "Unknown fields are ignored.", _with("signatures.0.cert", "x"))
    yield check("statement-reformatted", "ENV-23", "PROVENANCE.json is the payload and one more LF.",
                GOOD.plus({STATEMENT: PAYLOAD + b"\n"}), BAD_SIGNATURE)  # fmt: skip


def algorithm_cases() -> Iterator[Case]:
    high = SIG[:32] + (int.from_bytes(SIG[32:], "little") + _ORDER).to_bytes(32, "little")
    for name, about, value in [
        ("bit-flipped", "One bit of the signature is wrong.", flipped(SIG, 5)),
        ("bare-payload", "The payload was signed without DSSE's prefix.", VENDOR.sign(PAYLOAD)),
        ("scalar-not-reduced", "The group's order was added to the signature's S.", high),
    ]:
        yield check(name, "ENV-24", about, _with("signatures.0.sig", b64(value)), BAD_SIGNATURE)
    yield check("p256", "ENV-24 ENV-25", "An ECDSA signature.", sign(GOOD, [P256]), trust="--trust keys/p256.pub")
    yield check("no-keyid", "ENV-25", "A signature has no keyid.", _with("signatures.0.keyid", ...))
    yield check("null-keyid", "ENV-22", "A signature's keyid is null.", _with("signatures.0.keyid", None))
    for key in (VENDOR, P256):
        yield _trusting(f"id-of-pem-{key.name}", "ENV-25", "A key's id is worked out from its PEM form.", key.pem,
                        tree=sign(GOOD, [key]))  # fmt: skip
    yield check("foreign-keyid", "ENV-25", "A keyid is another tool's.", _with("signatures.0.keyid", "release-key"))
    yield check("borrowed-keyid", "ENV-25 ENV-29", "Another key's signature bears the trusted key's id.",
                _with("signatures.0.sig", THEIRS["sig"]), BAD_SIGNATURE)  # fmt: skip
    yield check("keyid-of-another", "ENV-25", "The trusted key's signature bears an untrusted key's id.",
                _with("signatures.0.keyid", OTHER.id), UNTRUSTED)  # fmt: skip


def trust_cases() -> Iterator[Case]:
    yield check("no-trust", "ENV-27 ENV-35", "No key is given.", GOOD, trust="", verdict="incomplete",
                notes="signature.unchecked")  # fmt: skip
    yield check("no-trust-and-damage", "ENV-27 ENV-35", "With no key, the files are still checked.",
                GOOD.plus({"a.txt": "HELLO\n"}), MODIFIED, trust="")  # fmt: skip
    yield check("key-in-bundle", "ENV-27 ENV-29", "An untrusted signer ships its own public key.",
                sign(GOOD.plus({"vendor.pub": OTHER.line}), [OTHER]), UNTRUSTED)  # fmt: skip
    yield check("one-of-two", "ENV-29", "The second of two signers is trusted.", BOTH, options="--strict")
    two = "--trust keys/other.pub --trust keys/vendor.pub"
    yield check("one-of-two-damaged", "ENV-29", "Of two trusted signatures, one is damaged.",
                _with("signatures", [THEIRS | {"sig": b64(flipped(SIG, 5))}, MINE]), trust=two,
                warnings=BAD_SIGNATURE)  # fmt: skip
    old = _line('valid-before="20010101Z"')
    backdated = sign(GOOD, statement=setting("predicate.signed_at", "2000-01-01T00:00:00Z"))
    yield _trusting("expired", "ENV-28 ENV-29", "The statement is dated before the key expired.", old, EXPIRED,
                    backdated)  # fmt: skip
    yield _trusting("not-yet-valid", "ENV-28 ENV-29", "The key counts from 2099.", _line('valid-after="20990101"'),
                    EXPIRED)  # fmt: skip
    yield _trusting("one-of-two-expired", "ENV-29", "Of two trusted signers, one has expired.",
                    f"{old}\n{OTHER.line}", tree=BOTH, warnings=EXPIRED)  # fmt: skip
    yield _trusting("expired-in-capitals", "ENV-28", "A bound has capitals and no quotes.",
                    _line("VALID-BEFORE=20010101"), EXPIRED)  # fmt: skip
    for name, lines in {"first": [VENDOR.line, old], "last": [old, VENDOR.line]}.items():
        yield _trusting(f"in-bounds-on-{name}-line", "ENV-29", f"Of a key's two lines, the {name} has no bounds.",
                        "\n".join(lines), options="--strict")  # fmt: skip
    yield _trusting("revoked", "ENV-29", "The key is both trusted and revoked.",
                    f"{VENDOR.line}\n@revoked {VENDOR.line}", REVOKED)  # fmt: skip


def revocation_cases() -> Iterator[Case]:
    vendor, other = f"@revoked {VENDOR.line}", f"@revoked {OTHER.line}"
    also = "--trust keys/vendor.pub"
    yield _trusting("revoked-in-another-file", "ENV-28 ENV-29", "One file trusts the key, and one only revokes it.",
                    vendor, REVOKED, options=also)  # fmt: skip
    yield _trusting("revoked-with-no-keyid", "ENV-29", "The revoked key's signature does not name it.", vendor,
                    REVOKED, _with("signatures.0.keyid", ...), options=also)  # fmt: skip
    yield _trusting("revoked-by-id", "ENV-28 ENV-29", "The key is revoked by its id, in other letter case.",
                    f"@Revoked {VENDOR.id.swapcase()}", REVOKED, options=also)  # fmt: skip
    yield _trusting("revoked-by-certificate", "ENV-28 ENV-29", "The revocation gives a certificate of the key.",
                    f"@revoked {_certificate(VENDOR, OTHER)}", REVOKED, options=also)  # fmt: skip
    yield _trusting("revoked-after-bom", "ENV-28", "A file with a byte-order mark was joined to another.",
                    f"{VENDOR.line}\n\ufeff@revoked {VENDOR.line}", REVOKED)  # fmt: skip
    yield _trusting("revoked-after-cr", "ENV-28", "A lone CR ends the comment before a revocation.",
                    f"# lost\r{vendor}", REVOKED, options=also)  # fmt: skip
    yield _trusting("one-of-two-revoked", "ENV-29", "Of two signers, one is revoked and one trusted.", other,
                    tree=BOTH, options=also, warnings=REVOKED)  # fmt: skip
    yield _trusting("only-revocations", "ENV-27 ENV-28", "The only trust file revokes another key, and trusts none.",
                    other, verdict="incomplete", notes="signature.unchecked")  # fmt: skip
    yield _trusting("only-revocation-of-signer", "ENV-28 ENV-29", "No key is trusted, and the signer's is revoked.",
                    vendor, REVOKED)  # fmt: skip


def trust_file_cases() -> Iterator[Case]:
    bounds = 'namespaces="git,bundle*",valid-after="200101010000",valid-before="20990101000000Z"'
    other_type = "old ssh-dss " + b64(b"\0\0\0\7ssh-dss" + b"\0\0\0\1\1" * 4)
    for name, about, text in [
        ("pem-of-another-type", "An Ed448 key in PEM is ignored.", _ED448 + VENDOR.pem),
        ("bom-and-crlf", "The trust file was saved on Windows.",
         f"\ufeff{VENDOR.pem}\n{OTHER.line}\n".replace("\n", "\r\n")),
        ("latin-1-comment", "A comment is not UTF-8.", f"{VENDOR.line} Ren\udce9"),
        ("comment-after-key", "Words follow the key of an allowed signer.", f'vendor {VENDOR.line} the 3" key, a=b'),
        ("bare-options", "Options have capitals and no quotes.", _line("Valid-After=20010101,NAMESPACES=bundlekit")),
        ("namespace-wildcards", "A pattern has ? and *.", _line('namespaces="git,b?nd*t"')),
        ("pem", "The trust file has two PEM keys.", P256.pem + VENDOR.pem),
        ("allowed-signers", "Options, a comment, a blank line and a key of another type.",
         f"# vendors\n\n{other_type}\n{_line(bounds)}"),
    ]:  # fmt: skip
        yield _trusting(name, "ENV-28", about, text)
    for name, options in {
        "other-namespace": 'namespaces="git"',
        "namespace-after-space": 'namespaces="git, bundlekit"',
        "namespace-before-space": 'namespaces="bundlekit ,git"',
        "negated-namespace": 'namespaces="*,!bundlekit"',
        "negated-after-space": 'namespaces="*, !bundlekit"',
        "namespace-with-brackets": 'namespaces="[b]undlekit"',
        "namespace-with-dot": 'namespaces="bundle.it"',
        "cert-authority": "cert-authority",
    }.items():
        text = f"{_line(options)}\n{OTHER.line}"
        yield _trusting(name, "ENV-28", f"The signer's line has {options}.", text, UNTRUSTED)
    identity = "ssh-ed25519 " + b64(b"\0\0\0\x0bssh-ed25519\0\0\0\x20\1" + bytes(31))
    for name, about, text in [
        ("line-not-a-key", "A line of the trust file does not parse.", f"{VENDOR.line}\nnot a key"),
        ("unknown-option", "An option is misspelt.", _line('valid-until="20010101"')),
        ("option-after-key", "An option follows the key.", f'vendor {VENDOR.line} valid-before="20010101"'),
        ("small-order-key", "A key is the identity point, which anyone can sign for.", f"{VENDOR.line}\n{identity}"),
        ("option-twice", "An option is given twice.", _line("valid-before=20010101,valid-before=20990101")),
        ("option-for-name", "An option stands where the name belongs.", f"valid-until=20010101 {VENDOR.line}"),
        ("authority-after-key", "cert-authority follows the key.", f"vendor {VENDOR.line} cert-authority"),
        ("revoked-after-key", "@revoked follows the key.", f"{VENDOR.line} @revoked"),
        ("revoked-for-name", "@revoked lacks its @.", f"revoked {VENDOR.line}"),
        ("revoked-in-quotes", "@revoked is quoted, as a name would be.", f'"@revoked" {VENDOR.line}'),
        ("slashes-for-name", "A line is left out with //, which is no comment.", f"// {VENDOR.line}"),
        ("two-keys-on-a-line", "Two files were joined with no line end.", f"{OTHER.line} other{VENDOR.line}"),
        ("negated-name", "The only name on a line is negated.", f"!vendor {VENDOR.line}"),
        ("revoked-nothing", "@revoked is followed by no key.", f"{VENDOR.line}\n@revoked vendor"),
        ("only-ignored-line", "The only key is of another type.", other_type),
        ("only-other-namespace", "The only line does not count.", _line('namespaces="git"')),
        ("revoked-and-ignored", "No line gives trust, and not all revoke.", f"@revoked {OTHER.line}\n{other_type}"),
        ("no-usable-key", "The trust file has only a comment.", "# none yet"),
    ]:
        yield _trusting(name, "ENV-28", about, text, verdict="usage")
