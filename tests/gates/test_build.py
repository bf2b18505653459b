"""A build without the network gets no front end to download, however its Dockerfile asks for one."""

import pytest

from bundlekit._gates.build import _without_downloads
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
        _without_downloads("Dockerfile", OPENINGS[opening] % b"example.invalid/front" + BODY)


@pytest.mark.parametrize("opening", OPENINGS)
def test_the_stock_front_end_is_left_to_the_engine(opening):
    built = _without_downloads("Dockerfile", OPENINGS[opening] % b"docker/dockerfile:1.7" + BODY)
    assert built.endswith(BODY) and b"docker/dockerfile" not in built
