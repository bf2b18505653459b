"""A good bundle that a test bends in one way, and the outcome of checking it."""

import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import bundlekit
from tests.support.archives import items_of, tar_bytes, zip_bytes

ACCENTED = "docs/caf\u00e9.txt"
ENVELOPE = ("PROVENANCE.sig", "PROVENANCE.json", "PROVENANCE.files")
MANIFEST = {
    "format": "files/1",
    "id": "example",
    "version": "1.0.0",
    "producer": "Example Vendor",
    "source": {"license": "MIT"},
}


@dataclass(frozen=True)
class Key:
    private: Path
    public: Path

    @classmethod
    def generate(cls, path):
        bundlekit.keygen(path)
        return cls(path, Path(f"{path}.pub"))


@dataclass(frozen=True)
class Outcome:
    """A report, with its findings as sets of codes."""

    report: bundlekit.Report

    @property
    def verdict(self):
        return self.report.verdict

    @property
    def errors(self):
        return self._codes("error")

    @property
    def warnings(self):
        return self._codes("warning")

    @property
    def notes(self):
        return self._codes("note")

    def paths(self, code):
        return {finding.path for finding in self.report.findings if finding.code == code}

    def said(self, code):
        """The messages and hints of the findings with this code, as one text."""
        return "\n".join(f"{each.message} {each.hint}" for each in self.report.findings if each.code == code)

    def _codes(self, severity):
        return {finding.code for finding in self.report.findings if finding.severity == severity}


@dataclass(frozen=True)
class _Delivery:
    path: Path
    key: Key

    def __fspath__(self):
        return str(self.path)

    def verify(self, **options):
        return Outcome(bundlekit.verify(self.path, **{"trust": self.key.public, **options}))

    def lint(self, **options):
        return Outcome(bundlekit.lint(self.path, **options))

    def unpack(self, dest, **options):
        return Outcome(bundlekit.unpack(self.path, dest, **{"trust": self.key.public, **options}))

    def unpacked(self, **options):
        """The Bundle that `unpack` writes, which must succeed."""
        dest = self._fresh("unpacked")
        return _required(self.unpack(dest, **options), Bundle(dest, self.key))

    def archive(self, data, name="archive"):
        """An Archive of these bytes, to be checked with the same key."""
        path = self._fresh(name)
        path.write_bytes(data)
        return Archive(path, self.key)

    def _fresh(self, name):
        return Path(tempfile.mkdtemp(dir=self.path.parent)) / name


class Archive(_Delivery):
    def read(self):
        return self.path.read_bytes()


class Bundle(_Delivery):
    """A folder. Methods that change it return it, so that calls chain."""

    @classmethod
    def example(cls, path, key):
        bundle = cls(path, key).write("manifest.json", json.dumps(MANIFEST, indent=2) + "\n")
        bundle.write("README.md", "# Example\n\nA small bundle.\n").write(ACCENTED, "Open from nine.\n")
        bundle.write("bin/run.sh", "#!/bin/sh\necho hello\n", executable=True)
        return bundle.link("run", "bin/run.sh").mkdir("empty")

    def __truediv__(self, name):
        return self.path / name

    def read(self, name):
        return (self / name).read_bytes()

    def write(self, name, content, executable=None):
        """Create or replace a file. It keeps its mode unless `executable` is given."""
        path = self._place(name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if executable is not None:
            path.chmod(0o755 if executable else 0o644)
        return self

    def link(self, name, target):
        os.symlink(target, self._place(name))
        return self

    def mkdir(self, name):
        self._place(name).mkdir()
        return self

    def rename(self, old, new):
        os.rename(self / old, self._place(new))
        return self

    def remove(self, name):
        path = self / name
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        return self

    def declare(self, **fields):
        """Set fields of the manifest."""
        manifest = {**json.loads(self.read("manifest.json")), **fields}
        return self.write("manifest.json", json.dumps(manifest, indent=2) + "\n")

    def sign(self, **options):
        return Outcome(bundlekit.sign(self.path, **{"key": self.key.private, **options}))

    def sealed(self, **options):
        """Sign it, which must succeed. Content checks are left to `verify`."""
        return _required(self.sign(**{"lint": False, **options}), self)

    def sealed_carelessly(self, **options):
        """As by a signer that withholds just what it is told, whatever the public files give away."""
        with mock.patch("bundlekit._audit.withheld_leaks.find_withheld_leaks", return_value=[]):
            return self.sealed(**options)

    def pack(self, output, **options):
        return Outcome(bundlekit.pack(self.path, output, **{"key": self.key.private, **options}))

    def packed(self, suffix=".tar.zst", **options):
        """The Archive that `pack --key` writes, which must succeed."""
        output = self._fresh(self.path.name + suffix)
        return _required(self.pack(output, **{"lint": False, **options}), Archive(output, self.key))

    def items(self):
        """The members that another archiver would make of it, under its own name."""
        return items_of(self.path, f"{self.path.name}/")

    def carried(self, carrier):
        """The folder just as it is now: itself, or in a `tar` or `zip` that bundlekit did not write."""
        if carrier == "folder":
            return self
        return self.archive({"tar": tar_bytes, "zip": zip_bytes}[carrier](self.items()), f"carried.{carrier}")

    def _place(self, name):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        return self / name


def _required(outcome, result):
    assert outcome.verdict == "pass", outcome.report.findings
    return result
