"""A writer of formats/index-1.md and index-2.md, with the traits of formats/families-1.md."""

import json
import random
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from blake3 import blake3

from conformance.generator import scheme
from conformance.generator.trees import Tree, raw, sha256

MANIFEST, DATA = "bundlekit-index.json", "bundlekit-index.d"
METHOD = {
    "scheme": "bundlekit-fingerprints/1", "shingle": 6, "window": 8, "key_bits": [32, 36, 40, 46],
    "minhash_scheme": "affine32", "minhash_seed": 1, "minhash_permutations": 64, "minhash_bits": 8,
}  # fmt: skip
LOW = 0xFFFFFFFF


def msgpack(value: Any) -> bytes:
    match value:
        case None | bool():
            return {None: b"\xc0", False: b"\xc2", True: b"\xc3"}[value]
        case int() if -32 <= value < 128:
            return struct.pack("b", value)
        case int() if value < 0:
            size = next(size for size in (1, 2, 4, 8) if value >= -(1 << 8 * size - 1))
            return bytes([0xCF + size.bit_length()]) + value.to_bytes(size, "big", signed=True)
        case int():
            return _sized(value, 0xCC, (1, 2, 4, 8))
        case str():
            size = len(text := value.encode())
            return (bytes([0xA0 | size]) if size < 32 else _sized(size, 0xD9, (1, 2, 4))) + text
        case bytes():
            return _sized(len(value), 0xC4, (1, 2, 4)) + value
        case dict():
            return bytes([0x80 | len(value)]) + b"".join(msgpack(key) + msgpack(each) for key, each in value.items())
    start = bytes([0x90 | len(value)]) if len(value) < 16 else _sized(len(value), 0xDC, (2, 4))
    return start + b"".join(map(msgpack, value))


def _sized(number: int, first_tag: int, sizes: tuple[int, ...]) -> bytes:
    place = next(place for place, size in enumerate(sizes) if number < 1 << 8 * size)
    return bytes([first_tag + place]) + number.to_bytes(sizes[place], "big")


def short(digest: bytes) -> int:
    """IX-7."""
    return int.from_bytes(digest[:8], "little", signed=True)


def _frame(data: bytes) -> bytes:
    """A zstd frame that states its size, with one raw block."""
    return b"\x28\xb5\x2f\xfd\xa0" + struct.pack("<I", len(data)) + (len(data) << 3 | 1).to_bytes(3, "little") + data


def padded_frame(head: bytes, zeros: int, tail: bytes) -> bytes:
    """A zstd frame that states its size, with RLE blocks for the `zeros` between `head` and `tail`."""
    runs = [min(1 << 17, zeros - done) for done in range(0, zeros, 1 << 17)]
    blocks = [(len(head) << 3, head), *((run << 3 | 2, b"\0") for run in runs), (len(tail) << 3 | 1, tail)]
    start = b"\x28\xb5\x2f\xfd\xa0" + struct.pack("<I", len(head) + zeros + len(tail))
    return start + b"".join(fields.to_bytes(3, "little") + content for fields, content in blocks)


def column(numbers: Sequence[int]) -> bytes:
    plain = struct.pack(f"<{len(numbers)}q", *numbers)
    return _frame(b"".join(plain[place::8] for place in range(8)))


def _deltas(numbers: Sequence[int]) -> bytes:
    return column([later - earlier for earlier, later in pairwise([0, *numbers])])


def _inverted(sets: list[set[int]], size: int) -> dict[str, Any]:
    """IX-13, with a width that is this writer's own choice."""
    pairs = sorted({(value % (1 << size), owner) for owner, values in enumerate(sets) for value in values})
    width = size - 3
    span = (1 << width) // len(sets)
    buckets = [key // span for key, _ in pairs]
    bits = "".join("0" * buckets.count(bucket) + "1" for bucket in range(-(-(1 << size) // span)))
    low = sum((key % span * len(sets) + owner) << place * width for place, (key, owner) in enumerate(pairs))
    return {
        "count": len(pairs),
        "width": width,
        "high": int(bits[::-1], 2).to_bytes(-(-len(bits) // 8), "little"),
        "low": low.to_bytes(-(-len(pairs) * width // 8) + 8, "little"),
    }


@cache
def _twister() -> list[int]:
    state = accumulate(range(1, 624), lambda last, i: (1812433253 * (last ^ last >> 30) + i) & LOW, initial=1)
    generator = random.Random()
    generator.setstate((3, (*state, 624), None))
    return [generator.getrandbits(32) for _ in range(128)]


def _mixed(value: int) -> int:
    value = (value ^ value >> 16) * 0x85EBCA6B & LOW
    value = (value ^ value >> 13) * 0xC2B2AE35 & LOW
    return value ^ value >> 16


def signature(text: str, size: int) -> bytes:
    """IX-14."""
    mixed, noise = [_mixed(value & LOW) for value in scheme.fingerprints(raw(text))], _twister()
    return bytes(min(((2 * noise[i] + 1) * x + noise[64 + i]) & LOW for x in mixed) & 0xFF for i in range(size))


class Document(NamedTuple):
    """`signature` stands in for the true one."""

    text: str
    source: int = 0
    row: int = -1
    label: tuple[str | None, str | None, str | None] = (None, None, None)
    digest: int = 0
    signature: bytes | None = None
    more_labels: tuple[str | None, str | None, str | None] = (None, None, None)
    """IX-25."""


class Source(NamedTuple):
    name: str
    content: str
    gaps: Sequence[Sequence[str]] = ()


def _tiers(documents: Sequence[Document], depth: str, renamed: bool) -> Iterable[dict[str, Any]]:
    shapes: dict[tuple[str, int], dict[int, Any]] = {}
    for number, each in enumerate(documents):
        text = raw(each.text)
        if depth == "minhash":
            size = 16 if len(text) < 1536 else 32 if len(text) < 4096 else 64
            shapes.setdefault(("minhash", size), {})[number] = each.signature or signature(each.text, size)
        kinds = {"words": scheme.fingerprints(text), "blind": scheme.blind_fingerprints(text) if renamed else set()}
        for kind, values in kinds.items():
            if depth == "full" and values:
                shapes.setdefault((kind, 32 if len(values) <= 256 else 36), {})[number] = values
    for (kind, size), members in sorted(shapes.items()):
        kept = list(members.values())
        content = {"signatures": b"".join(kept)} if kind == "minhash" else {"inverted": _inverted(kept, size)}
        yield {"shape": [kind, size], "members": _deltas(list(members)), **content}


def _segment(documents: Sequence[Document], depth: str, renamed: bool, version: int) -> dict[str, Any]:
    is_counted = depth == "minhash" or (version == 2 and depth == "full")
    labels = [each.label + each.more_labels if version == 2 else each.label for each in documents]
    return {
        "sources": _deltas([each.source for each in documents]),
        "rows": _deltas([each.row for each in documents]),
        "counts": column([len(scheme.fingerprints(raw(each.text))) * is_counted for each in documents]),
        "digests": column([each.digest for each in documents]),
        "labels": _frame(msgpack(list(zip(*labels, strict=True)))),
        "tiers": list(_tiers(documents, depth, renamed)),
    }


def corpus_index(
    sources: Sequence[Source],
    documents: Sequence[Document] | None = None,
    *,
    depth: str = "full",
    renamed: bool = False,
    version: int = 1,
    trees: Mapping[str, str | None] | None = None,
    bend_source: Callable[[tuple[Any, ...]], tuple[Any, ...]] = lambda source: source,
    bend_segment: Callable[[dict[str, Any]], dict[str, Any]] = lambda segment: segment,
    **changes: Any,
) -> Tree:
    """Each source is one document, unless `documents` are given. `changes` replace keys of the manifest."""
    if documents is None:
        documents = [Document(each.content, number) for number, each in enumerate(sources)]
    hashes = [short(bytes.fromhex(str(each).removeprefix("blake3:"))) for each in (trees or {}).values()]
    root = {"place": 1, "folders": list(trees or {}), "trees": hashes} | ({"name": "shop"} if version == 2 else {})
    rows: list[tuple[Any, ...]] = []
    for number, each in enumerate(sources):
        sizes = [len(raw(document.text)) for document in documents if document.source == number]
        digest = short(blake3(raw(each.content)).digest())
        row: tuple[Any, ...] = each.name, [0], digest, len(sizes), sum(sizes), 0, [], each.gaps
        rows.append(bend_source((*row, 2) if version == 2 else row))
    catalog = {"body": _frame(msgpack([[root], list(zip(*rows, strict=True))]))}
    segment = bend_segment(_segment(documents, depth, renamed, version))
    segments = [(segment, len(documents), [0, len(sources) - 1])] if documents else []
    return _folder({"holds": "corpus", "options": _options(depth, renamed)}, catalog, segments, changes, version)


def deliveries_index(*deliveries: dict[str, Any], **changes: Any) -> Tree:
    """IX-19 and IX-20."""
    catalog = {"deliveries": [each["id"] or each["file"] for each in deliveries]}
    segments = [(each, len(each["tasks"]), [place, place]) for place, each in enumerate(deliveries)]
    return _folder({"holds": "bundles", "options": _options("full", False)}, catalog, segments, changes)


def _options(depth: str, renamed: bool) -> dict[str, Any]:
    return {"depth": depth, "renamed": renamed, "text_field": None, "id_field": None}


def _folder(
    kind: dict[str, Any],
    catalog: dict[str, Any],
    segments: list[tuple[Any, int, list[int]]],
    changes: dict[str, Any],
    version: int = 1,
) -> Tree:
    files: dict[str, bytes] = {}

    def put(value: dict[str, Any]) -> str:
        content = b"bundlekit-index/%d\n" % version + msgpack(value)
        files[f"{DATA}/{(name := blake3(content).hexdigest())}"] = content
        return name

    parts = [{"file": put(value), "weight": weight, "sources": sources} for value, weight, sources in segments]
    fields = {
        "format": f"bundlekit-index/{version}",
        **kind,
        "method": METHOD,
        "catalog": put(catalog),
        "segments": parts,
    }
    body = json.dumps(fields | changes).removesuffix("}")
    return Tree({MANIFEST: f'{body},\n  "checksum": "blake3:{blake3(body.encode()).hexdigest()}"\n}}\n', **files})


def traits(task: Tree) -> bytes:
    """FAM-5, for a task of one step with a patch, no binary file and nothing withheld."""
    manifest, changes = task.json(), []
    for line in task.text("env/solution/canonical.patch").splitlines():
        if line.startswith(("+", "-")) and not line.startswith("--- "):
            changes.append(line.replace("+++ b/", "@"))
    added = scheme.shingles(raw("\n".join(line for line in changes if line.startswith("+"))))
    tests = [entry.data for path, entry in task.at("env/tests").items() if not path.endswith(".sh")]
    repo = [entry.data for entry in task.at("env/environment/repo").values()]
    items = [
        *(name and name.strip().casefold() for name in (manifest.get("family"), manifest["source"].get("name"))),
        *(_digest(_listed(task, folder)) for folder in ("env", "env/environment")),
        _digest("\n".join("".join(line.split()) for line in changes)),
        "patch",
        len(set(added)) < 8,
        _sample(scheme.shingles(task["env/instruction.md"].data), 128, thinned=True),
        _sample(added, 128, thinned=True),
        _sample((value for each in tests for value in _values(each)), 32),
        _sample((value for each in repo for value in _values(each)), 256),
        False,
    ]
    return b"bundlekit-traits/1\n" + msgpack(items)


def _values(content: bytes) -> set[int]:
    return scheme.fingerprints(content) or {int.from_bytes(blake3(b"".join(content.split())).digest(4), "little")}


def _listed(task: Tree, folder: str) -> str:
    return "".join(f"{sha256(entry.data)}{folder}/{path}\n" for path, entry in task.at(folder).items())


def _digest(text: str) -> bytes:
    return blake3(raw(text)).digest(16)


def _sample(values: Iterable[int], size: int, *, thinned: bool = False) -> list[Any]:
    whole = sorted({value & LOW for value in values})
    kept, ceiling = whole[:size], whole[size - 1] if len(whole) > size else LOW
    if thinned and (quarter := max(8, (len(kept) << 32) // (ceiling + 1) // 4)) < len(kept):
        kept, ceiling = kept[:quarter], kept[quarter - 1]
    return [struct.pack(f"<{len(kept)}I", *kept), ceiling]
