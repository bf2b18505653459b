"""Keeping remote files on the disk once they are hashed, so that `index` need not fetch them again."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, TYPE_CHECKING

from bundlekit._corpus.source import Source
from bundlekit._util.limits import MIB

if TYPE_CHECKING:
    from bundlekit._corpus.finding import Corpus

_PLACES: dict[tuple[str, Source], str] = {}
"""Where each file's copy belongs, by its corpus's address. A fork inherits it, and a cluster's worker has none."""


@contextmanager
def keeping_copies(corpora: "Iterable[Corpus]") -> Iterator[None]:
    """Of as many files as fit in half of the temporary folder's free space."""
    files = [(corpus.address, source) for corpus in corpora if corpus.address for source in corpus.sources]
    if not files:
        yield
        return
    with tempfile.TemporaryDirectory(prefix="bundlekit-") as folder:
        room, places = shutil.disk_usage(folder).free // 2, {}
        for number, file in enumerate(files):
            if file[1].size <= room and file not in _PLACES:
                places[file], room = os.path.join(folder, str(number)), room - file[1].size
        _PLACES.update(places)
        try:
            yield
        finally:
            for file in places:
                _PLACES.pop(file, None)


def copy_of(source: Source, address: str) -> str | None:
    path = _PLACES.get((address, source))
    return path if path and os.path.exists(path) else None


def keep_copy(source: Source, address: str, remote: AbstractContextManager[IO[bytes]]) -> None:
    """Raises `Unreadable`. A full disk only costs the copy."""
    if (path := _PLACES.get((address, source))) and not os.path.exists(path):
        with suppress(OSError), tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as stage:
            with remote as file, open(partial := os.path.join(stage, "copy"), "wb") as copy:
                shutil.copyfileobj(file, copy, MIB)
            os.replace(partial, path)
