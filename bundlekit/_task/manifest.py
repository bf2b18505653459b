"""manifest.json: the fields that every format has."""

import re
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from bundlekit._findings.content_codes import LAYOUT_INVALID, LAYOUT_MISSING
from bundlekit._findings.delivery_codes import PROVENANCE_UNSUPPORTED_VERSION
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.names import MANIFEST
from bundlekit._integrity.strict_json import parse_strictly
from bundlekit._util.limits import Limits

FILES_FORMAT = "files/1"
TASK_FORMAT = "predev-task/1"
PACK_FORMAT = "predev-pack/1"
FORMATS = (FILES_FORMAT, TASK_FORMAT, PACK_FORMAT)

# `$` alone would let a final newline through.
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$(?!\n)", max_length=200)]
BundleId = Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}$(?!\n)")]
Text = Annotated[str, Meta(pattern=r"\S")]

T = TypeVar("T")

_MOST_REMEMBERED = 64 << 10
_SMALLEST = (
    '{"format": "files/1", "id": "my-bundle", "version": "1.0.0", "producer": "My Company", '
    '"source": {"license": "LicenseRef-Proprietary"}}'
)
_PLAINER = {
    r"`str` matching regex '\^\[A-Za-z0-9\].*?'": "letters, digits, `.`, `_` and `-`, starting with a letter or digit",
    r"`str` matching regex '\^sha256.*?'": "a bundle id, `sha256:` and 64 hex digits",
    r"`str` matching regex '\\+S'": "text that is not blank",
    r"Expected `str`, got `(?:int|float)`": "Expected text, got a number: put it in quotes",
    r" - at `(?:\$\.?)?": ", at `",
}


class Source(msgspec.Struct, frozen=True, kw_only=True):
    license: Text
    name: str | None = None
    commit: str | None = None
    visibility: str | None = None

    def summary(self) -> str:
        return ", ".join(filter(None, (self.name, self.commit, self.visibility)))


class Rights(msgspec.Struct, frozen=True, kw_only=True):
    uses: list[str] | None = None
    exclusive: bool | None = None

    def summary(self) -> str:
        exclusive = {True: ["exclusive"], False: ["not exclusive"], None: []}[self.exclusive]
        return ", ".join([*(self.uses or ()), *exclusive])


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """What the vendor claims about a bundle of any format. Unknown fields are allowed."""

    format: str
    id: Name
    version: Text
    producer: Text
    source: Source
    title: str | None = None
    review_policy: str | None = None
    contamination: str | None = None
    rights: Rights | None = None
    exclude: list[str] = []
    withheld: list[str] = []
    supersedes: BundleId | None = None

    def withheld_folders(self) -> list[str]:
        return sorted({plain_folder(folder) for folder in self.withheld})


def plain_folder(folder: str) -> str:
    """As a listing spells it, from the way in which people type it."""
    names = folder.replace("\\", "/").split("/")
    return "/" * folder.startswith("/") + "/".join(name for name in names if name not in ("", "."))


def parse_manifest(document: bytes | None, limits: Limits) -> Manifest:
    """Raises a Refusal."""
    if document is None:
        hint = f"Write one in the bundle's top folder. The least that it needs is {_SMALLEST}"
        raise Refusal(LAYOUT_MISSING.at(MANIFEST, "There is no manifest.", hint))
    return (_parsed_lately if len(document) <= _MOST_REMEMBERED else _parsed)(document, limits)


def _parsed(document: bytes, limits: Limits) -> Manifest:
    fields = manifest_fields(document, limits)
    declared = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(declared, str) and declared not in FORMATS:
        message = f"The manifest's format is {declared!r}; this bundlekit knows {', '.join(FORMATS)}."
        raise Refusal(PROVENANCE_UNSUPPORTED_VERSION.at(MANIFEST, message, "Check the spelling, or upgrade bundlekit."))
    return typed(fields, Manifest, MANIFEST)


# Several steps ask for one bundle's manifest, and in a pack of small tasks that adds up.
_parsed_lately = lru_cache(maxsize=2)(_parsed)


def manifest_fields(document: bytes, limits: Limits) -> Any:
    try:
        return parse_strictly(document, limits, MANIFEST)
    except ValueError as error:
        raise Refusal(LAYOUT_INVALID.at(MANIFEST, f"{error}.")) from None


def typed(fields: Any, shape: type[T], path: str) -> T:
    """`fields`, the parsed document at `path`, as a `shape`. Raises a Refusal that names the field at fault."""
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        message = str(error)
        for jargon, plain in _PLAINER.items():
            message = re.sub(jargon, plain, message)
        raise Refusal(LAYOUT_INVALID.at(path, f"{message}.")) from None
