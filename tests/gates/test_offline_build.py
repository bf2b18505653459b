"""A build without the network downloads nothing, however its Dockerfile asks."""

import pytest

from bundlekit._gates.offline_build import without_downloads
from bundlekit._gates.runner import CannotRun

BODY = b"FROM scratch\nCOPY <<END /Dockerfile\n# syntax=example.invalid/inner\nEND\n"
OPENINGS = {
    "plain": b"# syntax=%b\n",
    "saved on Windows": b"\xef\xbb\xbf#SYNTAX = %b\r\n",
    "after a shebang": b"#!/bin/false\n// syntax=%b\n",
    "other spaces": b"#\f\xc2\xa0syntax\f=\f%b\n",
    "a long line": b"#" + b" " * 5000 + b"syntax=%b\n",
    "after a long line": b"# escape=\\" + b" " * 5000 + b"\n# syntax=%b\n",
    "after the stock one": b"# syntax=docker/dockerfile:1".ljust(4095) + b"\n# syntax=%b\n",
}


@pytest.mark.parametrize("opening", OPENINGS)
def test_another_front_end_is_refused(opening):
    with pytest.raises(CannotRun, match="front end"):
        without_downloads("Dockerfile", OPENINGS[opening] % b"example.invalid/front" + BODY)


@pytest.mark.parametrize("opening", OPENINGS)
def test_the_stock_front_end_is_left_to_the_engine(opening):
    built = without_downloads("Dockerfile", OPENINGS[opening] % b"docker/dockerfile:1.7" + BODY)
    assert built.endswith(BODY) and b"docker/dockerfile" not in built


def test_a_front_end_needs_no_line_end():
    with pytest.raises(CannotRun, match="front end"):
        without_downloads("Dockerfile", b"# syntax=example.invalid/front")


@pytest.mark.parametrize(
    "download", [b"ADD http://example.invalid/a /a", b"FROM example.invalid/a", b"COPY --from=example.invalid/a / /"]
)
@pytest.mark.parametrize(
    "disguise",
    [
        b"#\xc2\xa0escape=`\nFROM a\nRUN echo `\n%b",
        b"# other\n# escape=`\nFROM a\nRUN echo \\\n%b",
        b"\xef\xbb\xbfFROM a\nRUN true <<CMD\n%b\nCMD",
        b"FROM a\nRUN echo \\\n\x1c#\n%b",
        b"FROM a\nRUN echo \\\r\r\n%b",
    ],
)
def test_what_some_engine_takes_for_an_instruction_is_one(disguise, download):
    with pytest.raises(CannotRun, match="may reach the network"):
        without_downloads("Dockerfile", disguise % download)


@pytest.mark.parametrize(
    "line",
    [
        b"ADD a b\\\\\nRUN http://example.invalid/a /a/",
        b'ADD ["http\\u003a//example.invalid/a", "/\\ud800"]',
        b'RUN --"network"=host true',
        "RUN --mount=target=/à--network=host true".encode(),
        b"ONBUILD ADD a /a",
    ],
)
def test_other_ways_out(line):
    with pytest.raises(CannotRun, match="may reach the network"):
        without_downloads("Dockerfile", b"FROM a\n" + line)


@pytest.mark.parametrize(
    "lines",
    [
        b"RUN python <<END\nfrom os import path\nEND",
        b"RUN git remote \\\r\n  add origin https://example.invalid/a b",
        b"COPY --from=0 --chown=1 /a /b\nFROM b AS c\nRUN --network=none --mount=from=d,target=/d true",
    ],
)
def test_what_downloads_nothing_is_built_as_it_is(lines):
    assert without_downloads("Dockerfile", text := b"# escape=\\\nFROM a\n%b\n" % lines) == text
