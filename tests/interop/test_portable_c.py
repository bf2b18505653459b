"""The C that other processors get, with no vector instructions and an unsigned `char`, gives the same results."""

import json
import random
import shutil
import subprocess
import sysconfig
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest

from bundlekit._fingerprint.backend import BLIND, SHINGLES, WIDEST, WORDS
from tests.fingerprint.test_levels import CODE_PIECES
from tests.fingerprint.test_scheme import PIECES

PACKAGE = Path(__file__).parents[2] / "bundlekit"
kernel = pytest.importorskip("bundlekit._fingerprint._kernel")
columns = pytest.importorskip("bundlekit._corpus._columns")
pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler.")


def portable(source, folder):
    name = f"_{source.stem}"
    flags = ["-O1", "-shared", "-fPIC", "-funsigned-char", "-DBUNDLEKIT_PORTABLE", "-I", sysconfig.get_path("include")]
    subprocess.run(["cc", *flags, source, "-o", folder / f"{name}.so"], check=True)
    spec = spec_from_file_location(name, folder / f"{name}.so")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def texts():
    chance = random.Random(1)
    return [b"".join(chance.choices(pieces, k=k)) for pieces in (PIECES, CODE_PIECES) for k in (*range(300), 9000)]


def test_the_kernel(tmp_path):
    plain = portable(PACKAGE / "_fingerprint/kernel/kernel.c", tmp_path)
    assert plain.digest_batch(WIDEST, b"text", np.array([0, 4], np.int64)) is None
    for text in texts():
        assert plain.locate(text) == kernel.locate(text)
        for channel in (WORDS, SHINGLES, BLIND):
            batch = text, np.array([0, len(text)], np.int64), channel
            assert plain.fingerprint_batch(*batch) == kernel.fingerprint_batch(*batch), text


def test_the_json_parser(tmp_path):
    lines = "\n".join(json.dumps({"text": text.decode(errors="surrogateescape")}) for text in texts()).encode()
    assert portable(PACKAGE / "_corpus/columns.c", tmp_path).split(lines) == columns.split(lines)
