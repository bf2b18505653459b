"""A bundle or a folder becomes a Sketch."""

import hashlib
from functools import partial

from bundlekit._bundle.load import Loaded
from bundlekit._core.limits import Limits
from bundlekit._core.listing import FILE_KINDS
from bundlekit._core.progress import Progress
from bundlekit._core.snapshot import folder_hashes
from bundlekit._dedup.sketch import NO_HASHES, Digests, Folder, Probe, Sketch
from bundlekit._fingerprint.scoring import fingerprint
from bundlekit._fingerprint.text import as_utf8, is_binary
from bundlekit._layout.roles import role_of


def sketch_of(loaded: Loaded, label: str | None, *, renamed: bool, limits: Limits, progress: Progress | None) -> Sketch:
    snapshot, probes = loaded.snapshot, []
    is_task = snapshot.is_file("manifest.json") and snapshot.is_file("env/instruction.md")
    listed = [(n, e) for n, e in enumerate(snapshot.entries.values(), 2) if "/.git/" not in f"/{e.path}"]
    for number, entry in listed:
        if entry.kind in FILE_KINDS:
            data = snapshot.read(entry.path)
            values, words = (NO_HASHES, 0) if is_binary(data) else fingerprint(as_utf8(data))
            sha1, blob = hashlib.sha1(data).digest(), hashlib.sha1(b"blob %d\0" % len(data) + data).digest()
            probe = Probe(
                entry=number,
                role=role_of(entry.path) if is_task else "repo",
                size=entry.size,
                digests=Digests(entry.blake3 or b"", bytes.fromhex(entry.sha256), sha1, blob),
                fingerprints=values if len(values) >= 6 else NO_HASHES,
                apart="tiny" if words < 13 and len(data.strip()) < 512 else None,
                path=entry.path,
                text=partial(as_utf8, data),
            )
            probes.append(probe)
    folders = []
    for path, tree in folder_hashes(entry for _, entry in listed).items():
        inside = [probe.entry for probe in probes if not path or (probe.path or "").startswith(path + "/")]
        if len(inside) > 1:
            folders.append(
                Folder(tree_hash=tree, first_entry=inside[0], last_entry=inside[-1], files=len(inside), path=path)
            )
    return Sketch(label=label, info=loaded.info, probes=probes, folders=folders, renamed=renamed)
