"""Parse remote addresses such as `s3://bucket/prefix`, and show them without their secrets."""

import os
import re
from urllib.parse import unquote

import msgspec

# One letter would be a Windows drive. fsspec chains file systems with `::`.
_ADDRESS = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
# A password is often pasted unescaped, slashes and all. A port is none, but a bucket has no port.
_PASSWORD = r"(?:(?<=s3://)[^/:]*:|[^/?#:\[]*:(?!\d+[/?#]))(?:[^/]*|[^@]*)"
# Azure puts a container's name before `@`.
_LINK = re.compile(
    rf"(?P<scheme>[^:]*)://(?:(?<!abfs://)(?<!abfss://)(?P<login>{_PASSWORD}|[^/?#]*)@)?"
    r"(?P<place>[^?]*)(?:\?(?P<query>.*))?",
    re.DOTALL | re.IGNORECASE,
)
_CHAIN = re.compile(r"::(?=(?:\w+::)*[A-Za-z][\w+.-]+://)")
_SHORTEST_SECRET = 6


class Link(msgspec.Struct, frozen=True):
    """`scheme://login@place?query`."""

    scheme: str
    login: str
    place: str
    query: str


def is_address(text: object) -> bool:
    """Only a string can be one: `Path` folds the two slashes."""
    return isinstance(text, str) and bool(_ADDRESS.match(text))


def shown(address: str) -> str:
    """Without credentials and query, so fit to print and store. Two different addresses may be shown alike."""
    if not is_address(address):
        return address
    links = ((text, parse(text)) for text in _CHAIN.split(address))
    return "::".join(f"{link.scheme}://{link.place}" if link.scheme else text for text, link in links)


def parse(address: str) -> Link:
    if not (found := _LINK.fullmatch(address)):
        return Link("", "", address, "")
    scheme, place = found["scheme"].lower(), found["place"]
    if scheme in ("http", "https"):
        place = place.partition("#")[0]
    return Link(scheme, found["login"] or "", place, found["query"] or "")


def local_path(address: str) -> str | None:
    """The path that a `file://` address names. fsspec writes it as it is, and `Path.as_uri` escapes it."""
    scheme, _, path = address.partition("://")
    if scheme.lower() not in ("file", "local"):
        return None
    path = "/" + path.removeprefix("localhost/") if path.startswith("localhost/") else path
    return path if os.path.lexists(path) else unquote(path, errors="surrogateescape")


def without_secrets(message: str, address: str) -> str:
    """For a client's error message, which may quote any part of the address."""
    secrets = set[str]()
    for link in map(parse, _CHAIN.split(address)):
        values = [pair.partition("=")[2] for pair in link.query.split("&")]
        secrets.update(each for each in (link.query, *values) if len(each) >= _SHORTEST_SECRET)
        secrets.update(filter(None, (link.login, *link.login.split(":", 1))))
    for secret in sorted(secrets | set(map(unquote, secrets)), key=len, reverse=True):
        whole = re.escape(secret) if len(secret) >= _SHORTEST_SECRET else rf"\b{re.escape(secret)}\b"
        message = re.sub(whole, "…", message)
    return message
