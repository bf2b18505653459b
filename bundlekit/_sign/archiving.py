"""Writing archives and their .sha256 files, all of which appear together or not at all."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from bundlekit._bundle.writer import tar_zst_chunks, write_zip
from bundlekit._findings.errors import UsageError
from bundlekit._integrity.decompress import plain_chunks
from bundlekit._integrity.member import Member, digest
from bundlekit._integrity.names import character_fault
from bundlekit._util.atomic import Staging

WITHHELD = ".withheld"

_SUFFIXES = (".tar.zst", ".tzst", ".zip")


class Archives:
    def __init__(self, output: Path, root: Path, staging: Staging, jobs: int) -> None:
        """Refuses an `output` that could not be written, before any long work."""
        suffix = next((suffix for suffix in _SUFFIXES if output.name.lower().endswith(suffix)), None)
        if suffix is None:
            raise UsageError(f"{output}: the archive's name must end in .tar.zst or .zip.")
        if character_fault(output.name):
            raise UsageError(f"{output}: a .sha256 file cannot hold this name. Use plain UTF-8, with no backslash.")
        if output.parent.resolve().is_relative_to(root.resolve()):
            raise UsageError(f"{output}: the archive would lie inside the bundle. Write it somewhere else.")
        with Staging() as trial:
            trial.create(output)
        self._output, self._suffix_size, self._staging, self._jobs = output, len(suffix), staging, jobs
        self.is_zip = suffix == ".zip"
        self.written: list[Path] = []

    def write(self, members: Iterable[Member], infix: str = "", *, long_window: bool = False) -> int:
        """Stage one archive, with `infix` before the suffix of its name, and return its size."""
        name = self._output.name
        archive = self._output.with_name(name[: -self._suffix_size] + infix + name[-self._suffix_size :])
        sidecar = Path(f"{archive}.sha256")
        sidecar_file, file = self._staging.create(sidecar), self._staging.create(archive)
        if self.is_zip:
            write_zip(members, file)
            file.seek(0)
            chunks = plain_chunks(file)
        else:
            chunks = _written(tar_zst_chunks(members, self._jobs, long_window=long_window), file)
        entry = digest("f", archive.name, chunks, False, None)
        sidecar_file.write(f"{entry.sha256}  {archive.name}\n".encode())
        self._staging.set_aside(sidecar_file, file)
        self.written += [archive, sidecar]
        return entry.size

    def left_beside(self, infix_pattern: str) -> list[str]:
        """The archives with such an infix that lie where these go, and that these will not replace."""
        name, folder = self._output.name, self._output.parent
        pattern = re.escape(name[: -self._suffix_size]) + infix_pattern + re.escape(name[-self._suffix_size :])
        others = {path.name for path in folder.iterdir()} - {path.name for path in self.written}
        return sorted(other for other in others if re.fullmatch(pattern, other))


def _written(chunks: Iterable[bytes], file: IO[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        file.write(chunk)
        yield chunk
