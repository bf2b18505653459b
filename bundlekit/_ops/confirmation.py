"""`verify --fingerprint`: was that file really made from this bundle?"""

from pathlib import Path

from bundlekit._bundle.load import Loaded
from bundlekit._core.codes.envelope import PROVENANCE_MISMATCH
from bundlekit._core.errors import Refusal, UsageError
from bundlekit._core.findings import Finding, encodable
from bundlekit._core.limits import Limits
from bundlekit._core.progress import Progress
from bundlekit._core.report import Check, judged


class Confirmation:
    """A fingerprint file, to be held against each bundle that verifies. `confirmed` gets its digest if one fits."""

    def __init__(self, file: Path, limits: Limits) -> None:
        from bundlekit._dedup.fingerprint_file import FingerprintFile, read_fingerprint_file

        if file.is_dir():
            raise UsageError(f"{file}: this is a folder. Give the file that `bundlekit fingerprint` wrote.")
        self._name, self._limits = encodable(str(file)), limits
        self.confirmed: set[str] = set()
        self._faults: list[Finding] = []
        self._file: FingerprintFile | None = None
        try:
            self._file = read_fingerprint_file(file, limits)
        except Refusal as refusal:
            self._faults.append(refusal.finding)

    def hold_against(self, loaded: Loaded, progress: Progress | None) -> None:
        from bundlekit._dedup.fingerprint_file import digest_of, encode_fingerprints
        from bundlekit._dedup.sketching import sketch_of

        if not self._file:
            return
        claimed = self._file.sketches[0]
        if claimed.info.id != loaded.info.id:
            self._refuse(f"It was made from other bytes: {claimed.info.name}, {claimed.info.id}.")
            return
        sketch = sketch_of(loaded, None, renamed=claimed.renamed, limits=self._limits, progress=progress)
        if digest_of(encode_fingerprints([sketch])) == self._file.digest:
            self.confirmed.add(self._file.digest)
        else:
            self._refuse("It bears this bundle's id, but its fingerprints are not those of the bundle's files.")

    def outcome(self) -> tuple[Check, list[Finding]]:
        if not (self.confirmed or self._faults):
            return Check("fingerprint", "skipped", "it needs a bundle that verifies"), []
        faults = [] if self.confirmed else self._faults
        return judged("fingerprint", faults, "the fingerprint file was made from these bytes"), faults

    def _refuse(self, message: str) -> None:
        hint = "A scan made with it says nothing of this bundle. Run `bundlekit dedup` on the bundle itself."
        self._faults.append(PROVENANCE_MISMATCH.at(self._name, message, hint))
