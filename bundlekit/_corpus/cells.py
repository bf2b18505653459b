"""Cells that hold a file rather than its text: compressed, archived or in base64."""

import binascii
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from bundlekit._corpus.model import Batch

# Longer than a raw digest, which can start with any bytes.
_MIN_SIZE = 65
_PACKED = re.compile(
    rb"\x1f\x8b\x08[\0-\x1f]|\x28\xb5\x2f\xfd|\xfd7zXZ\0|BZh[1-9]1AY&SY|PK\x03\x04|7z\xbc\xaf|Rar!\x1a"
)
_STARTS = np.zeros(1 << 16, np.bool_)
_STARTS[np.frombuffer(b"\x1f\x8b\x28\xb5\xfd7BZPK7zRa", ">u2")] = True
_BASE64 = re.compile(rb"(?![0-9a-fA-F]{40})[A-Za-z0-9+/]{60}[A-Za-z0-9+/\r\n]*+={0,2}\s*+")
_HEAD_SIZE = 256
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")


def files_in(batch: Batch) -> Iterator[tuple[int, bytes]]:
    """Each such document's number, and the file. A column is taken for base64 by its longest cell."""
    lengths = batch.offsets[1:] - batch.offsets[:-1]
    documents = np.flatnonzero(lengths >= _MIN_SIZE)
    if not len(documents):
        return
    data, starts = np.frombuffer(batch.data, np.uint8), batch.offsets[documents]
    for document in documents[_STARTS[data[starts].astype(np.uint16) << 8 | data[starts + 1]]].tolist():
        if _PACKED.match(cell := _cell(batch, document)):
            yield document, bytes(cell)
    if _BASE64.fullmatch(_cell(batch, int(lengths.argmax()))[:_HEAD_SIZE]):
        for document in documents.tolist():
            if content := _decoded(_cell(batch, document)):
                yield document, content


def _cell(batch: Batch, document: int) -> memoryview:
    return batch.data[batch.offsets[document] : batch.offsets[document + 1]].cast("B")


def _decoded(cell: memoryview) -> bytes | None:
    """Pictures, keys and the like are left as they are."""
    with suppress(binascii.Error):
        if _BASE64.fullmatch(cell):
            content = binascii.a2b_base64(cell)
            if _PACKED.match(content) or not _CONTROL.search(content, 0, _HEAD_SIZE):
                return content
    return None
