import pytest

from bundlekit import Limits
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.listing import encode_listing, parse_listing
from tests.support import line

HEAD = b"bundlekit-files 1\n"
A, B = line("f", b"a", "a"), line("x", b"b", "b")
MALFORMED = {
    "no header": A,
    "BOM": b"\xef\xbb\xbf" + HEAD + A,
    "CRLF": (HEAD + A).replace(b"\n", b"\r\n"),
    "no final LF": HEAD + A[:-1],
    "blank line": HEAD + A + b"\n",
    "out of order": HEAD + B + A,
    "twice": HEAD + A + A,
    "leading zero": HEAD + A.replace(b" 1 ", b" 01 "),
    "upper-case digest": HEAD + b"f" + A[1:].upper(),
    "unknown kind": HEAD + b"z" + A[1:],
    "folder with bytes": HEAD + line("d", b"a", "a"),
    "envelope": HEAD + line("f", b"", "PROVENANCE.sig"),
    "not UTF-8": HEAD + line("f", b"", "\udce9"),
}


def refusal(document):
    with pytest.raises(Refusal) as raised:
        parse_listing(document, Limits())
    return raised.value.finding.code


def test_listing_in_byte_order_is_read_and_written_back():
    names = [" a ", "B", "a-b", "a.b", "a/b", "a\u2028b", "sub/PROVENANCE.sig", "\uff5e", "\U0001f600"]
    document = HEAD + b"".join(line("f", b"", name) for name in sorted(names, key=str.encode))
    assert encode_listing(parse_listing(document, Limits())) == document


@pytest.mark.parametrize("case", MALFORMED)
def test_any_other_spelling_is_malformed(case):
    assert refusal(MALFORMED[case]) == "provenance.malformed"


def test_later_version_is_unsupported():
    assert refusal(b"bundlekit-files 2\n") == "provenance.unsupported-version"
