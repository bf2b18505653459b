"""Sketches that outlive their bundle and can cross between processes. What tasks share is held once."""

import os
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from bundlekit._dedup.sketch import NO_HASHES, Probe, Sketch
from bundlekit._fingerprint.reference import Hashes

T = TypeVar("T")


class _Text(msgspec.Struct, frozen=True, gc=False):
    folder: str
    digest: str

    def __call__(self) -> bytes:
        with open(os.path.join(self.folder, self.digest), "rb") as file:
            return file.read()


def shelved(sketch: Sketch, folder: str) -> Sketch:
    """Each text that a match may need for its lines waits in `folder`, under its digest."""
    texts: dict[str | None, _Text] = {}

    def text_of(probe: Probe) -> _Text | None:
        if probe.apart or not probe.text:
            return None
        if probe.path not in texts:
            content = probe.text()
            text = texts[probe.path] = _Text(folder, blake3(content).hexdigest(16))
            with suppress(FileExistsError), open(os.path.join(folder, text.digest), "xb") as file:
                file.write(content)
        return texts[probe.path]

    return replace(sketch, probes=[replace(probe, text=text_of(probe)) for probe in sketch.probes])


class Pool:
    """Gives back a sketch made of the objects that earlier ones brought, wherever they are equal."""

    def __init__(self) -> None:
        self._known: dict[object, Any] = {}
        self._hashes: dict[bytes, Hashes] = {}

    def __call__(self, sketch: Sketch) -> Sketch:
        probes, folders = list(map(self._probe, sketch.probes)), list(map(self._one, sketch.folders))
        return replace(sketch, probes=probes, folders=folders)

    def _probe(self, probe: Probe) -> Probe:
        return replace(
            probe,
            role=self._one(probe.role),
            apart=self._one(probe.apart),
            digests=self._one(probe.digests),
            path=self._one(probe.path),
            text=self._one(probe.text),
            fingerprints=self._values(probe.fingerprints),
            blind=self._values(probe.blind),
            shingles=self._values(probe.shingles),
        )

    def _one(self, value: T) -> T:
        first: T = self._known.setdefault(value, value)
        return first

    def _values(self, values: Hashes) -> Hashes:
        return self._hashes.setdefault(blake3(values.tobytes()).digest(16), values) if len(values) else NO_HASHES
