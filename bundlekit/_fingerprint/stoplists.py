"""The stop-lists: the shingles of texts that everybody has. They are part of the format, and never change."""

import zlib
from functools import cache
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from bundlekit._fingerprint.arrays import Hashes, among
from bundlekit._fingerprint.scheme import SCHEME

StopList = Literal["licence", "scaffolding"]

_HEADER = f"bundlekit-stop-list/1 {SCHEME}\n".encode()
_SIEVE_SHIFT = 10


def list_path(kind: StopList) -> Path:
    return Path(__file__).with_name("data") / f"{kind}.stop"


def encode_list(values: Hashes) -> bytes:
    """The gaps between the values' low halves, with bytes of equal weight together so that they compress."""
    gaps = np.diff(np.unique(values.astype(np.uint32)), prepend=0).astype("<u4")
    return _HEADER + zlib.compress(gaps.view(np.uint8).reshape(-1, 4).T.tobytes(), 9)


def inflated(stored: bytes) -> bytes:
    """What the spec pins by digest, since zlib's versions compress differently."""
    return zlib.decompress(stored.removeprefix(_HEADER))


def digest_key(blake3: bytes) -> Hashes:
    """What stands for a binary file, which has no shingles."""
    return np.frombuffer(blake3[:8], "<u8")


def in_stoplist(values: Hashes) -> NDArray[np.bool_]:
    low = values.astype(np.uint32)
    sieve, listed = _both()
    found: NDArray[np.bool_] = sieve.take(low >> _SIEVE_SHIFT)
    if len(likely := found.nonzero()[0]):
        found[likely] = among(low[likely], listed)
    return found


def stoplist_kind(values: Hashes) -> StopList:
    """Which list holds more of `values`."""
    low = values.astype(np.uint32)
    is_licence = among(low, _listed("licence")).sum() >= among(low, _listed("scaffolding")).sum()
    return "licence" if is_licence else "scaffolding"


@cache
def _both() -> tuple[NDArray[np.bool_], NDArray[np.uint32]]:
    """By a low half's top bits, whether a list may hold it, which saves most searches; and the two lists as one."""
    sieve = np.zeros(1 << 32 - _SIEVE_SHIFT, np.bool_)
    listed = np.sort(np.concatenate(list(map(_listed, get_args(StopList)))))
    sieve[listed >> _SIEVE_SHIFT] = True
    return sieve, listed


@cache
def _listed(kind: StopList) -> NDArray[np.uint32]:
    planes = np.frombuffer(inflated(list_path(kind).read_bytes()), np.uint8)
    gaps = np.stack(list(planes.reshape(4, -1)), axis=1).view("<u4").ravel()
    return np.cumsum(gaps, dtype=np.uint32)
