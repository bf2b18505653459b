"""Published packages at fixed versions. They are downloaded and unpacked; none of their code is run."""

import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data.cache import cached

# Wheels only, since pip runs a source distribution's build script even to download it.
# One fixed platform gives every machine the same files.
PIP_DOWNLOAD = "pip download -qq --no-deps --only-binary=:all: --platform=manylinux2014_x86_64 --python-version=3.11"
NPM_PACK = "npm pack --loglevel=error --ignore-scripts --no-update-notifier"


@dataclass(frozen=True)
class Package:
    name: str
    version: str

    @property
    def slug(self) -> str:
        return f"{self.name.lstrip('@').replace('/', '-').lower()}-{self.version}"

    def unpacked(self) -> Path:
        return cached(f"packages/{self.slug}", self._download_into)

    def _download_into(self, folder: Path) -> None:
        raise NotImplementedError


class Wheel(Package):
    def _download_into(self, folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, "-m", *PIP_DOWNLOAD.split(), f"{self.name}=={self.version}"]
            subprocess.run(command, cwd=scratch, check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(folder)


class Npm(Package):
    def _download_into(self, folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            command = [*NPM_PACK.split(), f"{self.name}@{self.version}"]
            subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
            with tarfile.open(next(Path(scratch).glob("*.tgz"))) as tarball:
                tarball.extractall(folder, filter=_without_top_folder)


def _without_top_folder(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
    if not member.isfile():
        return None
    return tarfile.data_filter(member.replace(name=member.name.partition("/")[2], deep=False), destination)


def unpack_all(packages: Iterable[Package]) -> list[Path]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(Package.unpacked, packages))


CORPUS = (
    Wheel("Django", "4.2.16"),
    Wheel("sympy", "1.13.3"),
    Wheel("SQLAlchemy", "2.0.36"),
    Wheel("pandas", "2.2.3"),
    Wheel("networkx", "3.4.2"),
    Wheel("Twisted", "24.11.0"),
    Wheel("Sphinx", "8.1.3"),
    Wheel("Cython", "3.0.11"),
    Wheel("google-cloud-pubsub", "2.27.1"),
    Wheel("pybind11", "2.13.6"),
    Wheel("celery", "5.4.0"),
    Wheel("scipy", "1.14.1"),
    Npm("rxjs", "7.8.1"),
    Npm("three", "0.170.0"),
    Npm("@mui/material", "5.16.7"),
    Npm("eslint", "8.57.1"),
    Npm("webpack", "5.96.1"),
    Npm("react-native", "0.76.3"),
    Npm("@openzeppelin/contracts", "5.1.0"),
    Npm("ra-core", "5.4.0"),
    Npm("ra-ui-materialui", "5.4.0"),
)

# These bring the corpus past 500 MB with other real code, where copies of the first set would flatter every cache.
CORPUS_EXTENSION = (
    Wheel("ansible", "10.7.0"),
    Wheel("transformers", "4.46.3"),
    Wheel("kubernetes", "31.0.0"),
    Wheel("google-cloud-aiplatform", "1.74.0"),
    Wheel("google-cloud-compute", "1.22.0"),
)

# Stand-ins for vendors' private repositories. None is in the corpus.
REPOS = (
    Wheel("rich", "13.9.4"),
    Wheel("httpx", "0.28.1"),
    Wheel("wagtail", "6.3.1"),
    Wheel("mkdocs", "1.6.1"),
    Wheel("Scrapy", "2.12.0"),
    Npm("@trpc/server", "10.45.2"),
    Npm("@tanstack/query-core", "5.62.0"),
    Npm("next-auth", "4.24.10"),
    Npm("@refinedev/antd", "5.44.0"),
    Npm("react-native-screens", "4.3.0"),
)

# Compared with their later versions above, these give real patches.
EARLIER_REPOS = (
    Wheel("wagtail", "6.2.3"),
    Wheel("rich", "13.3.5"),
    Wheel("httpx", "0.26.0"),
    Wheel("mkdocs", "1.5.3"),
    Wheel("Scrapy", "2.11.2"),
)

# Never tune a threshold or a stop-list on these. Once that has happened, move them to REPOS and choose others.
HELD_OUT = (
    Wheel("textual", "0.89.1"),
    Wheel("litestar", "2.13.0"),
    Wheel("Werkzeug", "3.1.3"),
    Npm("fastify", "5.1.0"),
    Npm("mobx", "6.13.5"),
    Npm("svelte", "5.15.0"),
    Npm("@tiptap/core", "2.10.3"),
)
EARLIER_HELD_OUT = (
    Wheel("textual", "0.70.0"),
    Wheel("litestar", "2.8.3"),
    Wheel("Werkzeug", "2.3.8"),
    Npm("fastify", "4.26.2"),
)

# About 50,000 files and 480 MB, binaries included. SciPy is left out for its few very large libraries.
TREE = (*(package for package in CORPUS if package.name != "scipy"), Wheel("ansible", "10.7.0"), *REPOS[-3:])
