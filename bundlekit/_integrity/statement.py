"""PROVENANCE.json: an in-toto Statement about one content root."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from bundlekit._findings.delivery_codes import PROVENANCE_MALFORMED, PROVENANCE_UNSUPPORTED_VERSION
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.names import STATEMENT
from bundlekit._integrity.strict_json import parse_strictly
from bundlekit._util.limits import Limits

PREDICATE_FAMILY = "urn:bundlekit:provenance:"
PREDICATE_TYPE = "urn:bundlekit:provenance:1"
TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"

Count = Annotated[int, Meta(ge=0)]
Timestamp = Annotated[str, Meta(pattern=r"^[0-9]{4}(-[0-9]{2}){2}T[0-9]{2}(:[0-9]{2}){2}Z$(?!\n)")]


class Digest(msgspec.Struct, frozen=True):
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)")]


class Subject(msgspec.Struct, frozen=True):
    name: str
    digest: Digest


class _Closed(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A field that no verifier knows would be a signed claim that none compares with the manifest."""


class SignedSource(_Closed, frozen=True, kw_only=True):
    name: str | None = None
    commit: str | None = None
    license: str


class SignedRights(_Closed, frozen=True, kw_only=True):
    uses: list[str] | None = None
    exclusive: bool | None = None


class Predicate(_Closed, frozen=True, kw_only=True):
    format: str
    version: str
    producer: str
    source: SignedSource
    review_policy: str | None = None
    contamination: str | None = None
    rights: SignedRights | None = None
    signed_at: Timestamp
    files: Count
    bytes: Count
    repo_tree_hash: str | None = None
    volumes: list[list[str]] | None = None

    def __post_init__(self) -> None:
        try:
            datetime.fromisoformat(self.signed_at)
        except ValueError:
            raise ValueError(f"`signed_at` is {self.signed_at}, which is on no calendar") from None


class Statement(msgspec.Struct, frozen=True, rename={"type": "_type", "predicate_type": "predicateType"}):
    """The statement that PROVENANCE.sig signs."""

    type: Literal["https://in-toto.io/Statement/v1"]
    subject: tuple[Subject]
    predicate_type: Literal["urn:bundlekit:provenance:1"]
    predicate: Predicate


def statement_about(name: str, content_root: str, predicate: Predicate) -> Statement:
    subject = Subject(name, Digest(content_root))
    return Statement("https://in-toto.io/Statement/v1", (subject,), "urn:bundlekit:provenance:1", predicate)


def parse_statement(document: bytes, limits: Limits) -> Statement:
    """Raises a Refusal."""
    try:
        fields = parse_strictly(document.decode(), limits, STATEMENT)
        _require_known_version(fields)
        return msgspec.convert(fields, Statement)
    except ValueError as error:
        raise Refusal(PROVENANCE_MALFORMED.at(STATEMENT, f"{error}.")) from None


def _require_known_version(fields: Any) -> None:
    declared = fields.get("predicateType") if isinstance(fields, dict) else None
    if isinstance(declared, str) and declared.startswith(PREDICATE_FAMILY) and declared != PREDICATE_TYPE:
        message = f"The statement is a {declared}; this bundlekit reads {PREDICATE_TYPE}."
        raise Refusal(PROVENANCE_UNSUPPORTED_VERSION.at(STATEMENT, message))
