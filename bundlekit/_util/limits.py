"""How much input is read before it is refused."""

import msgspec

from bundlekit._findings.delivery_codes import LIMIT_EXCEEDED
from bundlekit._findings.errors import Refusal

MIB = 1 << 20
GIB = 1 << 30

SUBJECTS = {
    "max_entries": "entries in a bundle",
    "max_listing_size": "bytes of listing",
    "max_file_size": "bytes in one file",
    "max_total_size": "bytes in a bundle",
    "max_document_size": "bytes in a document that is parsed whole, such as the manifest",
    "max_json_depth": "levels of nesting in a signed document",
    "max_window_size": "bytes of zstd window in a bundle",
    "max_line_size": "bytes in one line of a corpus or of traces, or in one trajectory",
}


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """Ceilings on input. Each field is also a command-line option: `max_entries` is `--max-entries`."""

    max_entries: int = 5_000_000
    max_listing_size: int = GIB
    max_file_size: int = 64 * GIB
    max_total_size: int = 1024 * GIB
    max_document_size: int = 32 * MIB
    max_json_depth: int = 64
    max_window_size: int = 128 * MIB
    max_line_size: int = 256 * MIB


def option_for(limit: str) -> str:
    return "--" + limit.replace("_", "-")


def past(limits: Limits, limit: str, path: str = "") -> Refusal:
    message = f"Past the limit of {getattr(limits, limit):,} {SUBJECTS[limit]} ({option_for(limit)})."
    return Refusal(LIMIT_EXCEEDED.at(path, message, f"If you expect this much, raise it with {option_for(limit)}."))


def enforce(limits: Limits, limit: str, value: int, path: str = "") -> None:
    if value > getattr(limits, limit):
        raise past(limits, limit, path)
