"""Sketches that outlive their bundle and can cross between processes. What tasks share is held once."""

from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from bundlekit._dedup.sketch import Probe, Sketch
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes
from bundlekit._integrity.snapshot import Store

T = TypeVar("T")


# A file for each text of each small task would cost more than sketching it.
_MOST_CARRIED = 256 << 10


class _Text(msgspec.Struct, frozen=True, gc=False):
    """`place` is the folder in which it waits, the store that has it, or the text itself."""

    place: str | Store | bytes
    digest: str

    def __call__(self) -> bytes:
        if isinstance(self.place, str):
            return Path(self.place, self.digest).read_bytes()
        return self.place.read(self.digest) if isinstance(self.place, Store) else self.place


def shelved(sketch: Sketch, folder: str) -> Sketch:
    """A match needs its file's text for the lines. The first few go along, and the others wait in `folder`."""
    texts: dict[str | None, _Text] = {}
    room = _MOST_CARRIED

    def text_of(probe: Probe) -> _Text | None:
        nonlocal room
        if probe.apart or not probe.text:
            return None
        if probe.path not in texts:
            content = probe.text()
            digest, room = blake3(content).hexdigest(16), room - len(content)
            texts[probe.path] = _Text(content if room >= 0 else folder, digest)
            if room < 0:
                with suppress(FileExistsError), Path(folder, digest).open("xb") as file:
                    file.write(content)
        return texts[probe.path]

    return replace(sketch, probes=[replace(probe, text=text_of(probe)) for probe in sketch.probes])


class Pool:
    """Gives back a sketch made of the objects that earlier ones brought, wherever they are equal."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[object, Any] = {}
        self._hashes: dict[bytes, Hashes] = {}

    def __call__(self, sketch: Sketch) -> Sketch:
        probes, folders = list(map(self._probe, sketch.probes)), list(map(self._one, sketch.folders))
        return replace(sketch, probes=probes, folders=folders)

    def _probe(self, probe: Probe) -> Probe:
        text = probe.text
        if isinstance(text, _Text) and isinstance(text.place, bytes):
            self._store.put(text.digest, text.place)
            text = _Text(self._store, text.digest)
        return replace(
            probe,
            role=self._one(probe.role),
            apart=self._one(probe.apart),
            digests=self._one(probe.digests),
            path=self._one(probe.path),
            text=self._one(text),
            fingerprints=self._values(probe.fingerprints),
            blind=self._values(probe.blind),
            shingles=self._values(probe.shingles),
            in_views=self._values(probe.in_views),
            numbers=self._values(probe.numbers),
        )

    def _one(self, value: T) -> T:
        first: T = self._known.setdefault(value, value)
        return first

    def _values(self, values: Hashes) -> Hashes:
        return self._hashes.setdefault(blake3(values.tobytes()).digest(16), values) if len(values) else NO_HASHES
