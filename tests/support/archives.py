"""Archives made by the standard library, which will write whatever it is told to."""

import io
import os
import stat
import tarfile
import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

_MODES = {"f": 0o100644, "x": 0o100755, "l": 0o120777, "d": 0o40755, "fifo": 0o10644, "device": 0o20644}
_TAR_TYPES = {"f": b"0", "x": b"0", "hard": b"1", "l": b"2", "device": b"3", "d": b"5", "fifo": b"6"}


class Item(NamedTuple):
    """A member. `kind` is f, x, l, d, hard, fifo or device; a link's content is its target."""

    name: str
    content: bytes = b""
    kind: str = "f"


def items_of(folder, prefix=""):
    """Everything below `folder`, in order of name."""
    return [_item(path, prefix + path.relative_to(folder).as_posix()) for path in sorted(Path(folder).rglob("*"))]


def tree_of(folder):
    """A value that is equal for two folders if their names, kinds and contents are."""
    return {item.name: (item.kind, item.content) for item in items_of(folder)}


def tar_bytes(items, format=tarfile.PAX_FORMAT, pax_headers=None, **attributes):
    """A plain tar, with no padding after its end marker. `attributes` are set on every header."""
    blocks = [tarfile.TarInfo.create_pax_global_header(pax_headers)] if pax_headers else []
    for name, content, kind in items:
        info, data = tarfile.TarInfo(name), content if kind in ("f", "x") else b""
        info.type, info.mode, info.size = _TAR_TYPES[kind], _MODES.get(kind, 0o644) & 0o777, len(data)
        info.linkname = os.fsdecode(content) if kind in ("l", "hard") else ""
        for attribute, value in attributes.items():
            setattr(info, attribute, value)
        blocks += [info.tobuf(format), data, bytes(-len(data) % 512)]
    return b"".join(blocks) + bytes(1024)


def zip_bytes(items, method=zipfile.ZIP_DEFLATED, zip64=False, bend=None):
    """A zip with Unix modes. `bend` may change each ZipInfo before it is written."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "w") as archive:
        for name, content, kind in items:
            info = zipfile.ZipInfo(name + "/" * (kind == "d"))
            info.create_system, info.external_attr, info.compress_type = 3, _MODES[kind] << 16, method
            if bend:
                bend(info)
            with archive.open(info, "w", force_zip64=zip64) as entry:
                entry.write(content)
    return file.getvalue()


def _item(path, name):
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return Item(name, os.fsencode(os.readlink(path)), "l")
    if stat.S_ISREG(mode):
        return Item(name, path.read_bytes(), "x" if mode & stat.S_IXUSR else "f")
    return Item(name, b"", "d" if stat.S_ISDIR(mode) else "fifo")
