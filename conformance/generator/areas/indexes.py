"""Searching an index that this generator wrote, and the little that is fixed about writing one."""

from collections.abc import Callable, Iterator
from typing import Any

from conformance.generator import Case, Tree, bundle_id, case, contains, has, sign, tree_hash
from conformance.generator.auditing import stored
from conformance.generator.indexes import (
    DATA,
    MANIFEST,
    METHOD,
    Document,
    Source,
    column,
    corpus_index,
    deliveries_index,
    padded_frame,
    short,
    signature,
    traits,
)
from conformance.generator.prose import code, prose, with_fingerprints
from conformance.generator.sample_task import bare_task
from conformance.generator.sketches import digests
from conformance.generator.trees import raw

PROFILES = "fingerprint dedup index"
OVERLAP, UNREADABLE, SHALLOW = "dedup.overlap", "corpus.unreadable", "corpus.too-shallow"
OURS = with_fingerprints("ours", 20)
OTHERS = [Source("a.txt", prose("a")), Source("b.txt", prose("b"))]


def _search(
    name: str, rules: str, about: str, index: Tree, options: str = "--no-renamed", ours: Tree | None = None, **more: Any
) -> Case:
    inputs = {"bundle": ours or Tree({"file": OURS}), "index": index}
    return case(name, rules, about, f"dedup bundle --against index {options}", inputs, **more)


def _finds(kind: str, containment: float | None = None, **document: Any) -> dict[str, Any]:
    match = {"kind": kind, "document": document} | ({} if containment is None else {"containment": containment})
    return {"warnings" if kind == "partial" else "errors": OVERLAP, "report": {"matches": [match]}}


def _gap(code: str, **more: Any) -> dict[str, Any]:
    return {"verdict": "incomplete", "warnings": code, **more}


def _holding(text: str, **options: Any) -> Tree:
    return corpus_index([*OTHERS, Source("copy.txt", text)], **options)


def file_cases() -> Iterator[Case]:
    good = corpus_index(OTHERS)
    about = "A sound index has no copy. A file that it does not name is ignored."
    yield _search(
        "clean", "IX-2 IX-3 IX-4", about, good.plus({f"{DATA}/stray": OURS}), report={"corpus": {"documents": 2}}
    )
    segment = f"{DATA}/{good.json(MANIFEST)['segments'][0]['file']}"
    other = _holding(prose("c"))
    swapped = other[f"{DATA}/{other.json(MANIFEST)['segments'][0]['file']}"]
    damaged = {
        "no-manifest": ("IX-2", "Only the data folder is there.", good.minus(MANIFEST).plus({"a.txt": OURS})),
        "manifest-edited": (
            "IX-3 IX-5",
            "The manifest fails its checksum.",
            good.replaced(MANIFEST, '"weight": 2', '"weight": 3'),
        ),
        "unfinished": ("IX-3", "The first build has not ended.", corpus_index(OTHERS, catalog=None)),
        "segment-missing": ("IX-5", "A segment is absent.", good.minus(segment)),
        "segment-replaced": ("IX-4 IX-5", "A sound segment has another's name.", good.plus({segment: swapped})),
    }
    for name, (rules, about, index) in damaged.items():
        yield _search(name, rules, about, index, **_gap(UNREADABLE))
    for rules, key, value in (("IX-5", "format", "bundlekit-index/99"), ("IX-5 IX-19", "holds", "weights")):
        report = {"findings": has({"code": UNREADABLE, "message": contains(value)})}
        index = corpus_index(OTHERS, **{key: value})  # type: ignore[arg-type]
        yield _search(f"other-{key}", rules, f"`{key}` is unknown.", index, **_gap(UNREADABLE, report=report))
    index = corpus_index(OTHERS, method=METHOD | {"window": 9})
    yield _search("other-method", "IX-5 FP-1", "Its fingerprints have another window.", index, verdict="usage")

    inputs, command = {"corpus": Tree({"c.txt": OURS}), "index": good}, "index corpus -o index"
    about, kept = "An index is not updated with other options.", {"index": {"unchanged": True}}
    yield case("update-other-depth", "IX-6", about, f"{command} --depth exact", inputs, verdict="usage", files=kept)
    report = {"corpus": {"documents": 3}} | _finds("near", source="b.txt")["report"]
    inputs |= {"bundle": Tree({"file": prose("b").upper()})}
    about, search = "An update keeps what another writer indexed.", "dedup bundle --against index --no-renamed"
    yield case("update", "IX-6", about, search, inputs, OVERLAP, before=[command], report=report)


def _with_keys(**values: Any) -> Callable[[dict[str, Any]], dict[str, Any]]:
    return lambda segment: segment | values


def _with_inverted(**values: Any) -> Callable[[dict[str, Any]], dict[str, Any]]:
    return lambda segment: (
        segment | {"tiers": [tier | {"inverted": tier["inverted"] | values} for tier in segment["tiers"]]}
    )


def unsound_cases() -> Iterator[Case]:
    sources: dict[str, tuple[str, Any]] = {
        "unknown-root": ("A source lies in a root that the catalog lacks.", lambda row: (row[0], [1], *row[2:])),
        "negative-documents": ("A source has -1 documents.", lambda row: (*row[:3], -1, *row[4:])),
        "seven-arrays": ("The sources have no array of gaps.", lambda row: row[:7]),
    }
    for name, (about, bend) in sources.items():
        yield _search(name, "IX-5 IX-10", about, corpus_index(OTHERS, bend_source=bend), **_gap(UNREADABLE))
    segments = {
        "unknown-source": ("IX-11", "A document's source is not in the catalog.", _with_keys(sources=column([0, 2]))),
        "negative-source": ("IX-11", "A document's source is -1.", _with_keys(sources=column([-1, 1]))),
        "negative-row": ("IX-11", "A document's row is -2.", _with_keys(rows=column([-2, 1]))),
        "wrong-count": ("IX-13", "`high` and `low` are too long for `count`.", _with_inverted(count=1)),
        "wrong-width": ("IX-13", "`width` is 57.", _with_inverted(width=57)),
    }
    for name, (rule, about, bend) in segments.items():
        yield _search(name, f"IX-5 {rule}", about, corpus_index(OTHERS, bend_segment=bend), **_gap(UNREADABLE))

    outcomes = {"frame-at-limit": _finds("near", source="a.txt"), "frame-past-limit": _gap(UNREADABLE)}
    for size, (name, outcome) in enumerate(outcomes.items(), 1 << 20):
        # The labels of one document, whose field has a name of NULs.
        labels = padded_frame(b"\x93\x91\xdb" + (size - 11).to_bytes(4), size - 11, b"\x91\xc0\x91\xc0")
        index = corpus_index(OTHERS[:1], [Document(OURS)], bend_segment=_with_keys(labels=labels))
        yield _search(name, "IX-5 IX-8", f"A frame of {len(labels)} bytes holds {size:,}.", index, **outcome)


def catalog_cases() -> Iterator[Case]:
    gap = [UNREADABLE, "b.txt", "It was cut short."]
    index = corpus_index([OTHERS[0], OTHERS[1]._replace(gaps=[gap])])
    yield _search("gap", "IX-10", "A source's gap is repeated.", index, **_gap(UNREADABLE))
    index = corpus_index([OTHERS[0], OTHERS[1]._replace(gaps=[[SHALLOW, "b.txt", "It holds only hashes."]])])
    yield _search("shallow-gap", "IX-10", "A table of hashes is enough at depth exact.", index, "--depth exact")
    yield _search("no-source", "IX-10", "A root has no source.", corpus_index([]), **_gap("corpus.empty"))
    yield _search("no-text", "IX-10", "No source has text.", corpus_index(OTHERS, []), **_gap("corpus.no-text"))

    index, found = _holding(OURS, depth="exact"), _finds("exact", source="copy.txt")
    yield _search(
        "exact-source", "IX-7 IX-10 IX-15", "A source has the file's digest.", index, "--depth exact", **found
    )
    for name, digest in zip(("blake3", "sha256", "sha1", "git-blob"), digests(raw(OURS)), strict=True):
        rows = [Document(prose("a"), 0, 3), Document(prose("b"), 1, 700, ("text", "doc-7", None), short(digest))]
        index, found = corpus_index(OTHERS, rows, depth="exact"), _finds("exact", source="b.txt", row=700, id="doc-7")
        yield _search(
            f"exact-{name}", "IX-8 IX-11 IX-15", f"A row has the file's {name}.", index, "--depth exact", **found
        )
    ours = Tree({each.name: each.content for each in OTHERS})
    index = corpus_index([each._replace(name=f"lib/{each.name}") for each in OTHERS], trees={"lib": tree_hash(ours)})
    report = {"overlap": {"folders": [{"identical": True, "source": "lib"}]}}
    yield _search(
        "same-folder", "IX-9 IX-15", "A root has the folder's hash.", index, ours=ours, errors=OVERLAP, report=report
    )


def key_cases() -> Iterator[Case]:
    for hits, kind in ((10, "near"), (7, "partial")):
        index, found = _holding(with_fingerprints("ours", hits)), _finds(kind, hits / 20, source="copy.txt")
        about, ours = f"A document owns {hits} of 20 keys.", Tree({"file": OURS, "own": with_fingerprints("own", 20)})
        yield _search(f"{kind}-copy", "IX-12 IX-13 IX-16 FP-13", about, index, ours=ours, **found)
    yield _search("too-few-keys", "IX-16", "A document owns 6 of 20 keys.", _holding(with_fingerprints("ours", 6)))
    index = _holding(prose("long", 1300) + OURS)
    yield _search("wide-keys", "IX-12 IX-13", "A long document has keys of 36 bits.", index, **_finds("near", 1))
    index = corpus_index([Source("a.tar", "")], [Document(OURS, label=(None, None, "!/b.txt"))])
    yield _search(
        "member", "IX-11", "A document is a member of an archive.", index, **_finds("near", source="a.tar!/b.txt")
    )
    index = corpus_index([Source("z.txt", OURS + "z"), Source("a.txt", OURS + "a")])
    report = {"matches": [{"document": {"source": name}} for name in ("a.txt", "z.txt")]}
    yield _search("equal-hits", "IX-16", "Equal matches are in order of name.", index, errors=OVERLAP, report=report)
    ours, index = Tree({"file": code("shape", "ours")}), _holding(code("shape", "theirs"), renamed=True)
    yield _search("blind-keys", "IX-12", "A blind tier finds renamed code.", index, "", ours, **_finds("near", 1))

    yield _search(
        "too-shallow", "IX-18", "The depth is less than full.", corpus_index(OTHERS, depth="minhash"), **_gap(SHALLOW)
    )
    yield _search("not-renamed", "IX-18", "It has no blind tier.", corpus_index(OTHERS), "", **_gap(SHALLOW))


def signature_cases() -> Iterator[Case]:
    depth = "--depth minhash"
    for size, length in ((16, 100), (32, 400), (64, 900)):
        ours = Tree({"file": (text := prose("ours", length))})
        index = _holding(text.upper(), depth="minhash")
        yield _search(
            f"signature-of-{size}", "IX-14 IX-17", f"All {size} values agree.", index, depth, ours, **_finds("near", 1)
        )
    true = signature(OURS, 16)
    agreeing = {"eight-agree": range(8), "seven-agree": range(7), "no-band": range(0, 16, 2)}
    for name, places in agreeing.items():
        stated = bytes(value if place in places else value ^ 1 for place, value in enumerate(true))
        index = corpus_index(OTHERS[:1], [Document(OURS, signature=stated)], depth="minhash")
        found = _finds("near") if name == "eight-agree" else {"report": {"matches": []}}
        yield _search(name, "IX-14 IX-17", f"The values {list(places)} of 16 agree.", index, depth, **found)


def version_2_cases() -> Iterator[Case]:
    def row(kind: str | None = None) -> Tree:
        document = Document(OURS, 0, 4, ("text", None, None), more_labels=("acme/shop", "src/file", kind))
        return corpus_index([Source("a.jsonl", "")], [document], renamed=True, version=2)

    found = _finds("near", 1, source="a.jsonl", row=4)
    yield _search("version-2", "IX-22 IX-24 IX-25 IX-26", "A row has a repo and a path.", row(), "", **found)
    yield _search("unknown-kind", "IX-25", "A kind that is not known is no excuse.", row("folklore"), "", **found)
    index = corpus_index(OTHERS, version=2, bend_source=lambda source: (*source[:8], 3))
    yield _search("unknown-source-version", "IX-5 IX-24", "A source is of version 3.", index, **_gap(UNREADABLE))
    index = corpus_index(OTHERS, version=2, holds="bundles")
    yield _search("version-2-of-deliveries", "IX-22", "Version 2 is only of a corpus.", index, **_gap(UNREADABLE))
    report = {"overlap": {"blind_spots": has(contains("version 1"))}}
    yield _search("version-1", "IX-24", "What version 1 lacks is named.", corpus_index(OTHERS), report=report)

    command, search = "index corpus -o index", "dedup bundle --against index --no-renamed"
    inputs = {"corpus": Tree({"c.txt": OURS}), "index": corpus_index(OTHERS, depth="minhash")}
    fields = {"format": "bundlekit-index/2", "options": {"depth": "minhash", "renamed": False}}
    about = "An update with no options keeps those of the index."
    yield case("update-keeps-options", "IX-23", about, command, inputs, files={f"index/{MANIFEST}": {"json": fields}})
    words = prose("ours", 600).split()
    lines = [" ".join(words[at : at + 4]) + "\n" for at in range(0, len(words), 4)]
    printed = "".join(f"src/a.txt:{number}:{line}" for number, line in enumerate(lines, 1))
    inputs = {"corpus": Tree({"c.txt": printed}), "bundle": Tree({"file": "".join(lines)})}
    yield case("prefixed", "IX-27", "Each line has a prefix.", search, inputs, OVERLAP, before=[command])
    chunks = [Source(f"{at:03}.txt", "".join(lines[at : at + 30])) for at in range(0, len(lines), 30)]
    about = "No document holds half of the file, but together they hold it all."
    yield _search("chunks", "IX-28", about, corpus_index(chunks), ours=Tree({"file": "".join(lines)}), errors=OVERLAP)


def _delivery(task: Tree, name: str = "old", **changes: Any) -> dict[str, Any]:
    identity = bundle_id(sign(task))
    tasks = [[task.json()["id"], identity, None, traits(task), None]]
    return {
        "name": task.json()["id"],
        "file": name,
        "id": identity,
        "tasks": tasks,
        "absent": [],
        "gap": None,
    } | changes


def delivery_cases() -> Iterator[Case]:
    old, other = stored(bare_task("old").tree()), stored(bare_task("other", 1).tree())
    index, again = deliveries_index(_delivery(old)), "dedup.redelivery"
    edited = stored(bare_task("new").edit("env/instruction.md", "Give", "Please give").tree())
    about = "The task repeats an earlier one, lightly edited."
    yield _search("redelivery", "IX-19 IX-20 FAM-5", about, index, ours=edited, errors=again)
    newer = edited.declaring(supersedes=bundle_id(sign(old)))
    yield _search(
        "superseding", "IX-20", "The task says what it replaces.", index, ours=newer, notes="dedup.supersedes"
    )
    moved = deliveries_index(_delivery(old, splits={"old": "eval"}))
    yield _search("other-split", "IX-20", "What it replaces was in eval.", moved, ours=newer, errors="pack.split-leak")
    unknown = deliveries_index(_delivery(old) | {"name": "march", "id": bundle_id(sign(other))})
    yield _search("unknown-split", "IX-20", "Its pack's splits were not kept.", unknown, ours=newer, **_gap(UNREADABLE))
    yield _search("new-task", "IX-19 IX-20", "The task is unrelated.", index, ours=other, without=again)
    for name, change in {"gap": {"gap": "It was cut short."}, "absent": {"absent": ["lost"]}}.items():
        index = deliveries_index(_delivery(old, **change))  # type: ignore[arg-type]
        yield _search(
            f"delivery-{name}", "IX-21", f"A delivery has `{name}` set.", index, ours=other, **_gap(UNREADABLE)
        )

    long = bare_task("old").declare(family=" Ranking ").write("env/instruction.md", prose("ask", 300))
    long.write("env/environment/repo/long.txt", prose("long", 1300)).write("env/environment/repo/short.txt", "a b\n")
    for name, task in {"traits": old, "traits-of-long-texts": stored(long.tree())}.items():
        fields = deliveries_index(_delivery(task)).json(MANIFEST)
        files = {f"index/{MANIFEST}": {"json": {key: value for key, value in fields.items() if key != "checksum"}}}
        about = "An index of one task has just these data files."
        yield case(name, "FAM-1 FAM-2 FAM-5 IX-3 IX-20", about, "index old -o index", {"old": task}, files=files)
