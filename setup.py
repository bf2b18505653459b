"""The C extensions. They are optional: without a compiler, slower Python code gives the same results."""

import os
import sys
from glob import glob

from setuptools import Extension, setup


def extension(name: str, source: str, headers: list[str]) -> Extension:
    return Extension(
        name,
        [source],
        depends=headers,
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=[] if sys.platform == "win32" else ["-O3"],
        py_limited_api=True,
        optional="BUNDLEKIT_NEEDS_C" not in os.environ,
    )


setup(
    ext_modules=[
        extension(
            "bundlekit._fingerprint._kernel",
            "bundlekit/_fingerprint/kernel/kernel.c",
            sorted(glob("bundlekit/_fingerprint/kernel/*.h")),
        ),
        extension("bundlekit._corpus._columns", "bundlekit/_corpus/columns.c", []),
        extension("bundlekit._corpus._pages", "bundlekit/_corpus/pages.c", []),
        extension("bundlekit._util._literals", "bundlekit/_util/literals.c", []),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
