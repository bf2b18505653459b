"""An index or a fingerprint file with sound checksums gives a sensible report or a named error, whatever it holds.

An index is fuzzed as JSON, from which its compression, names and checksums are made anew for each input.
"""

import json
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import zstandard
from blake3 import blake3

from bundlekit._dedup import index_segment, index_store
from bundlekit._dedup.dedup import dedup
from bundlekit._dedup.fingerprint import FIRST_LINE, encode_fingerprints, read_fingerprint_file
from bundlekit._dedup.index import index
from bundlekit._findings.errors import BundlekitError, Refusal
from bundlekit._report.report import Report
from bundlekit._util.limits import Limits
from conformance.run import lay_out
from fuzz.inputs import VECTORS

WORDS = [b"null", b"true", b"[]", b'""', b"-1", b"-", b"0,", b"[],", b"4294967296", b"9223372036854775807", b"ffff"]
UPDATE_EVERY = 4
"""An input whose length is a multiple of this is also updated, which is slow."""
_INDEXES = (
    "near-copy",
    "exact-source",
    "eight-agree",
    "blind-keys",
    "member",
    "gap",
    "same-folder",
    "redelivery",
    "version-2",
)
_COLUMNS = ("sources", "rows", "counts", "digests", "members")
_PRINTS = "fingerprint-files/near-copy"


def seeds() -> Iterator[bytes]:
    for name in _INDEXES:
        folder = _case(f"indexes/{name}") / "index"
        described = json.loads((folder / index_store.MANIFEST).read_bytes())
        files = [described.pop("catalog"), *(part.pop("file") for part in described["segments"])]
        contents = [(folder / index_store.DATA / file).read_bytes().partition(b"\n")[2] for file in files]
        parts = [_opened(msgspec.msgpack.decode(content)) for content in contents]
        yield msgspec.json.encode([name, described["segments"], parts])
    yield (_case(_PRINTS) / "prints").read_bytes()[len(FIRST_LINE) : -32]
    pack = json.loads((VECTORS / "fingerprint-files/pack/case.json").read_bytes())["files"]["out"]["header"]
    for sketch in pack["sketches"]:
        sketch["probes"] = [[*probe[:4], False, 0, 0] for probe in sketch["probes"]]
    yield msgspec.json.encode(pack) + b"\n"


def check(data: bytes) -> str:
    return _check_fingerprints(FIRST_LINE + data) if data.startswith(b"{") else _check_index(data)


def _check_fingerprints(body: bytes) -> str:
    path, document = _scratch() / "prints", body + blake3(body).digest()
    path.write_bytes(document)
    try:
        sketches = read_fingerprint_file(path, Limits()).sketches
    except Refusal:
        return "fingerprints refused"
    assert encode_fingerprints(sketches) == document
    return "fingerprints " + _verdict(dedup(path, against=_case(_PRINTS) / "corpus", jobs=1))


def _check_index(data: bytes) -> str:
    try:
        name, segments, parts = msgspec.json.decode(data, type=tuple[str, list[dict[str, Any]], list[Any]])
        contents = [f"{index_store.FORMATS[-1]}\n".encode() + msgspec.msgpack.encode(_closed(part)) for part in parts]
    except (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError):
        return "no index"
    if name not in _INDEXES or not contents:
        return "no index"
    case = _case(f"indexes/{name}")
    folder = _written(case / "index", segments, contents)
    command = json.loads((VECTORS / "indexes" / name / "case.json").read_bytes())["command"]
    depth: Any = command[command.index("--depth") + 1] if "--depth" in command else "full"
    verdict = _verdict(
        dedup(
            case / "bundle", against=folder, depth=depth, renamed=False if "--no-renamed" in command else None, jobs=1
        )
    )
    if len(data) % UPDATE_EVERY == 0:
        _check_update(folder)
    return "index " + verdict


def _check_update(folder: Path) -> None:
    """Adding to an index merges what it holds. If that is refused, nothing changes."""
    before = (folder / index_store.MANIFEST).read_bytes()
    try:
        index(_case(_PRINTS) / "corpus", folder, jobs=1)
    except BundlekitError:
        assert (folder / index_store.MANIFEST).read_bytes() == before


def _verdict(report: Report) -> str:
    shown = json.loads(report.to_json())
    assert all(0 <= match["containment"] <= 1 for match in shown.get("matches") or ())
    corpus = shown.get("corpus") or {}
    assert corpus.get("documents", 0) >= 0 and corpus.get("bytes", 0) >= 0
    assert report.verdict != "pass" or not corpus.get("unread")
    return report.verdict


def _written(original: Path, segments: list[dict[str, Any]], contents: list[bytes]) -> Path:
    folder = _scratch() / "index"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / index_store.DATA).mkdir(parents=True)
    names = [blake3(content).hexdigest() for content in contents]
    for name, content in zip(names, contents, strict=True):
        (folder / index_store.DATA / name).write_bytes(content)
    listed: list[Any] = [{**part, "file": name} for part, name in zip(segments, names[1:], strict=False)]
    described = msgspec.structs.replace(index_store.read_manifest(original), catalog=names[0], segments=listed)
    (folder / index_store.MANIFEST).write_bytes(described.encoded())
    return folder


def _opened(value: Any, key: str = "") -> Any:
    match value:
        case dict():
            return {name: _opened(each, name) for name, each in value.items()}
        case list():
            return [_opened(each) for each in value]
        case bytes() if key in _COLUMNS:
            return {"#": index_segment._unshuffled(memoryview(value)).tolist()}
        case bytes() if key in ("labels", "body"):
            return {"z": msgspec.msgpack.decode(zstandard.decompress(value))}
        case bytes():
            return {"x": value.hex()}
    return value


def _closed(value: Any) -> Any:
    match value:
        case {"#": numbers}:
            return index_segment._shuffled(np.array(numbers, np.int64))
        case {"z": inner}:
            return zstandard.compress(msgspec.msgpack.encode(inner))
        case {"x": digits}:
            return bytes.fromhex(digits)
        case dict():
            return {name: _closed(each) for name, each in value.items()}
        case list():
            return [_closed(each) for each in value]
    return value


@cache
def _case(name: str) -> Path:
    folder = _scratch() / name
    folder.mkdir(parents=True)
    lay_out(VECTORS / name, folder)
    return folder


@cache
def _kept_until_exit() -> TemporaryDirectory[str]:
    return TemporaryDirectory()


def _scratch() -> Path:
    return Path(_kept_until_exit().name)
