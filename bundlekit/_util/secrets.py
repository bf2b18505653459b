"""What a secret looks like. A secret's text never leaves this module: callers get its kind, place and id."""

import binascii
import re
from collections.abc import Iterator
from hashlib import sha256
from itertools import pairwise
from typing import NamedTuple

try:
    from bundlekit._util._literals import first_places
except ImportError:

    def first_places(data: bytes, literals: tuple[bytes, ...], /) -> dict[bytes, int]:
        return {literal: place for literal in literals if (place := data.find(literal)) >= 0}


LONGEST = 16 << 10
"""No secret reaches further than this from where it is first recognised."""
BACKSLASHES = rb"\\(?<!\\\\)\\*+"
"""A whole run, as nested quoting leaves. Trying again from each one in it would take quadratic time."""

_ALNUM, _URLSAFE, _BASE64 = "[A-Za-z0-9]", "[A-Za-z0-9_-]", "[A-Za-z0-9+/]"
_KEY_HEADER = r"PRIVATE KEY(?: BLOCK)? ?----|Private-Lines: [0-9]"
# Base64 spells a text in one of three ways. A line break can cut one of these two texts, but not both.
_WRAPPED = {
    binascii.b2a_base64(text[shift : shift + 9], newline=False): text[:shift]
    for text in (b"-----BEGIN ", b"PRIVATE KEY")
    for shift in range(3)
}
HEADER_CREDENTIAL = "a credential in a header"
"""The one kind that has no form of its own, and is known only by what stands before it."""
_HEADER_NAMES = [
    spell(name)
    for name in ("API-key", "auth-token", "access-token", "private-token", "security-token", "subscription-key")
    for spell in (str.lower, str.title, str.upper)
] + ["API-Key", "API-key", "Api-key", "authorization", "Authorization", "AUTHORIZATION"]
_HEADER_VALUE = (
    r"""(?:[\\"'\] ]{0,8}[:=]|[\\"']{1,8},(?:[\\"' ]{1,12}value[\\"']{1,8}:)?)(?: ?\[| b(?=["']))?[\\"' ]{0,8}"""
    r"(?:(?i:bearer|basic|token|api-?key) )?([A-Za-z0-9][A-Za-z0-9_.+/~-]{15,4000}+)(?![(\[])"
)
_UUID = re.compile(rb"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_KEY_STARTS = (b"PRIVATE KEY", b"Private-Lines: ", *_WRAPPED)
_GLUED = re.compile(rb"[A-Za-z0-9]\Z")
_ESCAPE_BEFORE = re.compile(rb"(?:\\[bfnrt]|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|%[0-9A-F]{2}|\[[0-9;?]*[A-Za-z])\Z")
_SAYS_SO = ("example", "dummy", "placeholder", "redacted", "sample", "fake", "your", "changeme", "notreal", "xxxxx")
_PLACEHOLDER_WORD = re.compile("|".join(f"{w}|{w.upper()}|{w.title()}" for w in _SAYS_SO).encode())
_ALPHABET = b"abcdefghijklmnopqrstuvwxyz"
_DOCUMENTED = (
    b"16C7e42F292c6912E7710c838347Ae178B4a",  # GitHub's OAuth guide
    b"1B4a2e77838347a7E420ce178F2E7c6912E1",
    b"Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1",  # the Azure storage emulator
    b"4eC39HqLyjWDarjtT1zdp7dc",  # Stripe's reference
    b"SyDaGmWKa4JsXZ-HjGw7ISLn_3namBGewQe",  # Google's guide to API keys
)


class Secret(NamedTuple):
    kind: str
    id: str
    start: int
    end: int


class Token(NamedTuple):
    """`rest` follows a prefix, and its one group is the random part."""

    kind: str
    prefixes: str
    rest: str


TOKENS = (
    Token("an AWS access key", "AKIA ASIA", "([A-Z0-9]{16})"),
    Token(
        "an AWS secret key",
        "secret_access_key SECRET_ACCESS_KEY secretAccessKey SecretAccessKey",
        rf"""[\\"' ]{{0,8}}[=:][\\"' ]{{0,8}}({_BASE64}{{40}})""",
    ),
    Token("an Azure storage key", "AccountKey=", f"({_BASE64}{{86}})=="),
    Token("a Google API key", "AIza", f"({_URLSAFE}{{35}})"),
    Token("a Google OAuth secret", "GOCSPX-", f"({_URLSAFE}{{28}})"),
    Token("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", f"({_ALNUM}{{36,}})"),
    Token("a GitHub token", "github_pat_", "([A-Za-z0-9_]{82})"),
    Token("a GitLab token", "glpat- glrt- gldt-", f"({_URLSAFE}{{20,}})"),
    Token("a Slack token", "xox", f"[abeprs]-(?:[0-9]+-){{1,4}}({_ALNUM}{{20,}})"),
    Token("a Slack webhook", "hooks.slack.com/services/", f"T[A-Z0-9]+/B[A-Z0-9]+/({_ALNUM}{{24}})"),
    Token("a Stripe live key", "sk_live_ rk_live_", f"({_ALNUM}{{24,}})"),
    Token("an Anthropic key", "sk-ant-", f"[a-z]+[0-9]{{2}}-({_URLSAFE}{{40,}})"),
    Token("an OpenAI key", "sk-proj- sk-svcacct- sk-admin-", f"({_URLSAFE}{{40,}})"),
    Token("an OpenAI key", "sk-", f"({_ALNUM}{{48}})"),
    Token("an OpenRouter key", "sk-or-v1-", "([0-9a-f]{64})"),
    Token("a Groq key", "gsk_", f"({_ALNUM}{{52}})"),
    Token("a Hugging Face token", "hf_", f"({_ALNUM}{{34}})"),
    Token("an npm token", "npm_", f"({_ALNUM}{{36}})"),
    Token("a PyPI token", "pypi-AgE", f"({_URLSAFE}{{60,}})"),
    Token("a Docker token", "dckr_pat_", f"({_URLSAFE}{{27,}})"),
    Token("a SendGrid key", "SG.", rf"({_URLSAFE}{{22}}\.{_URLSAFE}{{43}})"),
    Token("a Shopify token", "shpat_ shpss_", "([0-9a-fA-F]{32})"),
    Token("a DigitalOcean token", "dop_v1_", "([0-9a-f]{64})"),
    Token("a Daytona key", "dtn_", f"({_ALNUM}{{20,}})"),
    Token("a Vault token", "hvs.", f"({_URLSAFE}{{90,}})"),
    Token("an age private key", "AGE-SECRET-KEY-1", "([A-Z0-9]{58})"),
    # Last, so that a token of a known form keeps its kind and id inside a header.
    Token(HEADER_CREDENTIAL, " ".join(_HEADER_NAMES), _HEADER_VALUE),
)

_BY_PREFIX = {prefix.encode(): token for token in TOKENS for prefix in token.prefixes.split()}
_STARTS = (*_BY_PREFIX, *_KEY_STARTS)


def secrets_in(data: bytes) -> Iterator[Secret]:
    starts = first_places(data, _STARTS)
    if starts:
        yield from _tokens(data, starts)
    if not starts.keys().isdisjoint(_KEY_STARTS):
        yield from _private_keys(data)
        yield from _wrapped_keys(data)


def may_hold_secret(data: bytes) -> bool:
    """Whether it has the form of one, even as a placeholder."""
    return any(
        prefix in _KEY_STARTS or re.search(re.escape(prefix) + _BY_PREFIX[prefix].rest.encode(), data)
        for prefix in first_places(data, _STARTS)
    )


def redacted(text: str) -> str:
    """`text`, with the id of each secret in its place."""
    data = text.encode(errors="backslashreplace")
    found = sorted(secrets_in(data), key=lambda secret: -secret.start)
    for secret in found:
        data = data[: secret.start] + f"[secret {secret.id}]".encode() + data[secret.end :]
    return data.decode(errors="replace") if found else text


def _id(value: bytes) -> str:
    return sha256(b"bundlekit-secret/1\n" + value).hexdigest()[:16]


def _tokens(data: bytes, starts: dict[bytes, int]) -> Iterator[Secret]:
    known_ends: set[int] = set()
    for prefix, start in starts.items():
        if not (token := _BY_PREFIX.get(prefix)):
            continue
        for match in re.compile(re.escape(prefix) + token.rest.encode() + rb"(?![A-Za-z0-9])").finditer(data, start):
            before = data[max(0, match.start() - 24) : match.start()]
            # A long prefix is telling enough wherever it stands.
            if len(prefix) < 8 and _GLUED.search(before) and not _ESCAPE_BEFORE.search(before):
                continue
            if token.kind != HEADER_CREDENTIAL:
                known_ends.add(match.end())
            elif not (known_ends.isdisjoint(range(match.start(1), match.end() + 1)) and _looks_random(match[1])):
                continue
            if not _is_placeholder(match[1]):
                yield Secret(token.kind, _id(match[1]), *match.span())


def _looks_random(value: bytes) -> bool:
    """Whether it is more than the name of a variable, such as `settings.api_key_v2`."""
    runs = re.findall(rb"[A-Za-z0-9]{12,}", value)
    changes = max((len(re.findall(rb"[A-Z]?[a-z]+|[A-Z]+|[0-9]+", run)) / len(run) for run in runs), default=0)
    return changes >= 0.28 or bool(_UUID.search(value))


def _is_placeholder(value: bytes) -> bool:
    value = value[:512]
    if _PLACEHOLDER_WORD.search(value) or value.startswith(_DOCUMENTED) or len(set(value)) < 7:
        return True
    counting = sum(0 <= after - before <= 1 for before, after in pairwise(value.lower()))
    is_words = re.fullmatch(rb"[a-z_-]+|[A-Z]+(?:[_-]+[A-Z]+)+|(?:[A-Z]?[a-z]{3,}+)++", value)
    return counting > 0.6 * len(value) or bool(is_words) or _runs_through_alphabet(value)


def _runs_through_alphabet(value: bytes) -> bool:
    """As in `k2L3m4N5o6P7q8R9s`, which was typed by hand."""
    letters = re.sub(rb"\d", b"", value.lower())
    return any(_ALPHABET[start : start + 9] in letters for start in range(len(_ALPHABET) - 8))


def _repeats_itself(text: bytes) -> bool:
    """Whether a plain DER body is too regular to be a key's, in which about one of 800 triples occurs twice."""
    if not re.fullmatch(rb"[-\s]*+MII[A-Za-z0-9+/=\s]*+", text):
        return False
    # A curve's parameters have runs of 0x00 and 0xff.
    body = re.sub(rb"[\sA/]", b"", text)[64:864]
    triples = [body[start : start + 3] for start in range(len(body) - 2)]
    return len(triples) - len(set(triples)) >= 20


def _private_keys(data: bytes) -> Iterator[Secret]:
    if b"PRIVATE KEY" not in data and b"Private-Lines: " not in data:
        return
    for header in re.finditer(_KEY_HEADER.encode(), data):
        if b"END " in data[max(0, header.start() - 20) : header.start()].rpartition(b"--")[2]:
            continue
        limit = header.end() + LONGEST // 2
        footer = data.find(b"----", header.end() + 2, limit)
        end = min(limit, len(data)) if footer < 0 else footer
        if body := _key_body(data[header.end() : end], header[0]):
            yield Secret("a private key", _id(body.replace(b"+", b"")[:256]), header.start(), end)


def _unescaped(text: bytes) -> bytes:
    text = re.sub(BACKSLASHES + rb"(?:[nrt]|u000[aAdD])|&#(?:10|13|x[aAdD]);|%0[AD]", b"\n", text)
    return re.sub(BACKSLASHES + rb"u002[bB]|%2B", b"+", re.sub(BACKSLASHES + rb"(?:/|u002[fF])|%2F", b"/", text))


def _key_body(text: bytes, header: bytes) -> bytes | None:
    """The base64 that follows a header, through any quoting, line numbers or diff marks, if it is a key's."""
    text = _unescaped(text)
    lines: list[bytes] = []
    end = 0
    for line in re.finditer(rb"[A-Za-z0-9/][A-Za-z0-9+/]{39,}", text):
        if line.start() - end > (100 if lines else 300):
            break
        lines.append(line[0])
        end = line.end()
    body = b"".join(lines)
    if len(set(body)) < 24 or re.search(rb"EXAMPLE|[Ee]xample|REDACTED|x{12}|X{12}", body[:64]):
        return None
    if _runs_through_alphabet(body[:256]) or _repeats_itself(text):
        return None
    if b"Proc-Type" in text[:100] or b"BLOCK" in header:
        return body if len(body) >= 100 else None
    if header.startswith(b"Private-Lines"):
        return body
    # A manual shows a key's first line or two, and those hold only its public half.
    return body if len(body) >= _least_length(body) else None


def _least_length(body: bytes) -> int:
    head = binascii.a2b_base64(body[:8])
    if head.startswith(b"\x30\x82"):
        return min(400, int.from_bytes(head[2:4]) // 3)
    if head.startswith(b"\x30"):
        return 60
    return 200 if head == b"openss" else 120


def _wrapped_keys(data: bytes) -> Iterator[Secret]:
    for spelling, lost in _WRAPPED.items():
        start = data.find(spelling)
        while start >= 0:
            text = re.sub(rb"\s+", b"", _unescaped(data[start : start + LONGEST]))
            run = re.split(rb"[^A-Za-z0-9+/]", text, maxsplit=1)[0]
            for key in _private_keys(lost + binascii.a2b_base64(run[: len(run) // 4 * 4])):
                yield Secret("a private key, in base64", key.id, start, start + LONGEST)
            start = data.find(spelling, start + max(len(spelling), len(run) // 2))
