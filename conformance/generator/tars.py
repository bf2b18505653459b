"""Tars as ARC-1 to ARC-4 have them, from pieces that a vector can bend."""

from conformance.generator.compression import zstd
from conformance.generator.sealing import LISTING, SIGNATURE, STATEMENT, task_folders
from conformance.generator.trees import Entry, Tree, raw, within

END = bytes(1024)
MODES = {"f": 0o644, "x": 0o755, "d": 0o755, "l": 0o777, "p": 0o644}
_TYPES = {"f": b"0", "x": b"0", "d": b"5", "l": b"2", "p": b"6"}
_OFFSETS = {"name": 0, "mode": 100, "owner": 108, "group": 116, "size": 124, "time": 136, "type": 156, "target": 157,
            "magic": 257, "major": 329, "minor": 337, "prefix": 345}  # fmt: skip


def in_order(tree: Tree) -> list[str]:
    """ARC-1 and PACK-15."""
    tasks = sorted(task_folders(tree), key=lambda task: tree.at(task).json()["source"].get("name", ""))
    first = [path for path in (SIGNATURE, STATEMENT, LISTING, "manifest.json") if path in tree]
    own = [path for path in tree if path not in first and not any(within(path, task) for task in tasks)]
    return first + own + [f"{task}/{path}" for task in tasks for path in in_order(tree.at(task))]


def named(tree: Tree, top: str | None = None) -> list[tuple[str, Entry]]:
    """The members' names and entries. `top` is the manifest's id unless it is given."""
    top = tree.json()["id"] if top is None else top
    return [(f"{top}/" * bool(top) + path + "/" * (tree[path].kind == "d"), tree[path]) for path in in_order(tree)]


def octal(number: int, width: int) -> bytes:
    return b"%0*o\0" % (width - 1, number)


def header(name: str | bytes, length: int = 0, **fields: bytes) -> bytes:
    """A file's header with a right checksum. `fields` replaces the bytes of any field."""
    usual = {"name": raw(name)[:100], "mode": octal(0o644, 8), "owner": octal(0, 8), "group": octal(0, 8)}
    usual |= {"size": octal(length, 12), "time": octal(0, 12), "type": b"0", "magic": b"ustar\x0000"}
    block = bytearray(512)
    for field, value in (usual | fields).items():
        block[_OFFSETS[field] : _OFFSETS[field] + len(value)] = value
    block[148:156] = b"%06o\0 " % (sum(block) + 8 * 32)
    return bytes(block)


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 512)


def record(key: str, value: str | bytes) -> bytes:
    rest = b" %s=%s\n" % (raw(key), raw(value))
    length = len(rest) + len(str(len(rest) + len(str(len(rest)))))
    return b"%d%s" % (length, rest)


def extended(data: bytes, kind: bytes = b"x") -> bytes:
    return header("PaxHeader", len(data), type=kind) + padded(data)


def member(name: str, entry: Entry, **fields: bytes) -> bytes:
    data, target = (b"", entry.data) if entry.kind == "l" else (entry.data, b"")
    values = {"path": raw(name), "linkpath": target}
    records = b"".join(record(key, value) for key, value in values.items() if len(value) > 100 or not value.isascii())
    usual = {"mode": octal(entry.mode or MODES[entry.kind], 8), "type": _TYPES[entry.kind], "target": target[:100]}
    return (extended(records) if records else b"") + header(name, len(data), **usual | fields) + padded(data)


def members(tree: Tree, top: str | None = None) -> bytes:
    return b"".join(member(name, entry) for name, entry in named(tree, top))


def tar(tree: Tree, top: str | None = None) -> bytes:
    return members(tree, top) + END


def tar_zst(tree: Tree, top: str | None = None) -> bytes:
    return zstd(tar(tree, top))
