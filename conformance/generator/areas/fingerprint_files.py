"""Reading, confirming and writing a fingerprint file."""

import struct
from collections.abc import Iterator
from typing import Any

from conformance.generator import Case, Tree, case, pack, public, sign, verify
from conformance.generator.prose import prose
from conformance.generator.sealing import manifest
from conformance.generator.sketches import Probe, fingerprint_file, plain, sketch, written
from conformance.generator.trees import swap

PROFILES = "fingerprint"
MALFORMED, NEWER, MISMATCH = "provenance.malformed", "provenance.unsupported-version", "provenance.mismatch"
ONE, TWO = prose("one"), prose("two")


def _bundle(name: str = "example", **fields: Any) -> Tree:
    return sign(Tree({"manifest.json": manifest(name, **fields), "a.txt": prose(name), "hidden/b.txt": TWO + name}))


def _scan(name: str, rules: str, about: str, file: bytes, errors: str = "", text: str = ONE, **more: Any) -> Case:
    inputs: dict[str, bytes | Tree] = {"prints": file, "corpus": Tree({"a.txt": text})}
    command = "dedup prints --against corpus --no-renamed"
    return case(name, rules, about, command, inputs, errors, profiles="dedup", **more)


def reading_cases() -> Iterator[Case]:
    good, copied = sketch(_bundle()), prose("example")
    file = fingerprint_file(good)
    yield _scan("clean", "FPF-1", "A corpus has none of the bundle.", file)
    for kind, text in {"exact": copied, "near": copied.upper()}.items():
        report = {"matches": [{"entry": 2, "kind": kind, "path": None}]}
        about = f"A corpus has a copy that is {kind}. It is named by its entry."
        yield _scan(f"{kind}-copy", "FPF-3 FPF-4", about, file, "dedup.overlap", text, report=report)

    yield _scan("cut-short", "FPF-1", "The last byte is lost.", file[:-1], MALFORMED)
    yield _scan("altered", "FPF-1", "The checksum does not fit.", swap('"example"', '"exampel"')(file), MALFORMED)
    low, high = (struct.pack("<Q", value) for value in plain(copied).fingerprints[:2])
    bent = {
        "version-2": ("FPF-1", "The file is of version 2.", "fingerprint 1\n", "fingerprint 2\n", NEWER),
        "other-scheme": ("FPF-2 FP-1", "It names another scheme.", "fingerprints/1", "fingerprints/2", NEWER),
        "other-sketch": ("FPF-2 SK-1", "It names other sketching rules.", "sketch/1", "sketch/2", NEWER),
        "unknown-key": ("FPF-2", "A sketch has an unknown key.", '"label"', '"note":1,"label"', MALFORMED),
        "key-twice": ("FPF-2", "A sketch has a key twice.", '"label"', '"probes":[],"label"', MALFORMED),
        "white-space": ("FPF-2", "The header has white space.", '"label":', '"label": ', MALFORMED),
        "unknown-role": ("FPF-2", "A probe has an unknown role.", '"repo"', '"source"', MALFORMED),
        "entry-one": ("FPF-3", "A probe names the listing's header.", '[[2,"repo"', '[[1,"repo"', MALFORMED),
        "descending": ("FPF-4", "Two fingerprints are out of order.", low + high, high + low, MALFORMED),
        "value-twice": ("FPF-4", "A fingerprint is there twice.", low + high, low + low, MALFORMED),
        "data-missing": ("FPF-4", "A declared fingerprint is absent.", low + high, low, MALFORMED),
    }
    for name, (rules, about, old, new, code) in bent.items():
        yield _scan(name, rules, about, fingerprint_file(good, bend=swap(old, new)), code)  # type: ignore[arg-type]
    longer = fingerprint_file(good, bend=lambda body: body + bytes(8))
    yield _scan("data-left-over", "FPF-4", "More follows the last probe.", longer, MALFORMED)
    yield _scan("no-sketch", "FPF-2", "The header lists no sketch.", fingerprint_file(), MALFORMED)

    gaps = {"unscanned": sketch(_bundle(), unscanned=["a.txt"]), "withheld": sketch(_bundle(withheld=["hidden"]))}
    for name, each in gaps.items():
        about = f"A scan with an entry that is {name} cannot pass."
        yield _scan(f"scan-{name}", "FPF-2", about, fingerprint_file(each), verdict="incomplete")


def _confirm(name: str, rules: str, about: str, bundle: Tree, file: bytes, errors: str = "", **more: Any) -> Case:
    profiles = f"envelope content sketch {more.pop('profiles', '')}"
    beside = {"prints": file}
    return verify(
        name, rules, about, bundle, errors, options="--fingerprint prints", beside=beside, profiles=profiles, **more
    )


def confirmation_cases() -> Iterator[Case]:
    bundle = _bundle()
    yield _confirm("confirmed", "FPF-5", "The file is of this bundle.", bundle, fingerprint_file(sketch(bundle)))
    file = fingerprint_file(sketch(_bundle("another")))
    yield _confirm("other-bundle", "FPF-5", "The file is of another bundle.", bundle, file, MISMATCH)
    honest = plain(prose("example"))
    forgeries: dict[str, tuple[str, list[Probe]]] = {
        "file-left-out": ("A file has no probe.", []),
        "other-fingerprints": ("A probe is of another text.", [honest._replace(fingerprints=plain(ONE).fingerprints)]),
        "falsely-apart": ("A file is passed off as a licence.", [honest._replace(apart="licence")]),
    }
    for name, (about, probes) in forgeries.items():
        yield _confirm(name, "FPF-5", about, bundle, fingerprint_file(sketch(bundle, {"a.txt": probes})), MISMATCH)


def pack_cases() -> Iterator[Case]:
    tasks = {name: _bundle(name) for name in ("first", "second")}
    signed = sign(pack(*tasks.values(), title=prose("title", 40)))
    sketches = [sketch(signed), *(sketch(task, label=f"tasks/{name}") for name, task in tasks.items())]
    command, about = "fingerprint bundle -o out --no-renamed", "A pack's own sketch comes first, then each task's."
    yield case("pack", "FPF-6", about, command, {"bundle": signed}, files=written(*sketches), profiles="sketch pack")
    file = fingerprint_file(*sketches[:2])
    yield _confirm("task-left-out", "FPF-6", "A task has no sketch.", signed, file, MISMATCH, profiles="pack")
    file = fingerprint_file(*sketches, sketches[1])
    yield _scan("task-twice", "FPF-6", "A task has two sketches.", file, MALFORMED)


def withheld_cases() -> Iterator[Case]:
    bundle = _bundle(withheld=["hidden"])
    about, expected = "A part that is at hand is left out unless asked for.", written(sketch(bundle))
    command, profiles = "fingerprint bundle -o out --no-renamed", "sketch withheld"
    yield case("part-left-out", "FPF-7 FPF-3", about, command, {"bundle": bundle}, files=expected, profiles=profiles)
    # Such a file gives the part's line to its probes, and lists nothing as withheld.
    whole = sketch(bundle)
    header = {key: value for key, value in whole.header.items() if key != "withheld"}
    yield _confirm(
        "part-lacking",
        "FPF-7",
        "The file claims to take in a part that the reader lacks.",
        public(bundle),
        fingerprint_file(whole._replace(header=header)),
        verdict="incomplete",
        warnings="dedup.unconfirmed",
        profiles="withheld",
    )
