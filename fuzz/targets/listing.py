"""A listing is refused by name, or is the one spelling of a tree that is safe to write."""

import unicodedata
from collections.abc import Iterator

from bundlekit._findings.errors import Refusal
from bundlekit._integrity.causes import portability_warnings
from bundlekit._integrity.listing import (
    EMPTY_DIGEST,
    Entry,
    encode_listing,
    in_listing_order,
    parse_listing,
    path_fault,
)
from bundlekit._util.limits import Limits

WORDS = [f"\n{kind} 0 {EMPTY_DIGEST} ".encode() for kind in "fdlw"] + [
    word.encode()
    for word in ("/../", "/./", "é", "e\u0301", "\u212b", "Å", "\x85", "\u2028", "PROVENANCE.sig", "a/" * 31)
]
_LIMITS = Limits(max_entries=40, max_file_size=10**12, max_total_size=10**12)
_NAMES = ("a", "a b/é.py", "a b/src/CON", "b/e\u0301/x", "tasks/t/PROVENANCE.files", "d/" * 63 + "x", "n" * 1024)


def seeds() -> Iterator[bytes]:
    entries = [Entry("fxldwb"[n % 6], n % 3 if n % 6 < 3 else 0, EMPTY_DIGEST, name) for n, name in enumerate(_NAMES)]
    for chosen in ([], entries[:5], *([entry] for entry in entries)):
        yield encode_listing(in_listing_order(chosen))


def check(data: bytes) -> str:
    try:
        listing = parse_listing(data, _LIMITS)
    except Refusal as refusal:
        return refusal.finding.code
    assert encode_listing(in_listing_order(listing.values())) == data
    # The parser looks at all names at once, as a short cut. Here each is judged alone.
    assert not any(map(path_fault, listing))
    spelt = [unicodedata.normalize("NFC", path) for path in listing]
    assert len(set(spelt)) == len(spelt)
    assert not any(path.startswith(other + "/") for path in spelt for other in spelt)
    assert all(finding.severity == "warning" for finding in portability_warnings(listing))
    return "accepted"
