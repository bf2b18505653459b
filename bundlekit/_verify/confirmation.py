"""`verify --fingerprint`: was that file really made from this bundle or pack?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bundlekit._bundle.load import Loaded
from bundlekit._bundle.received import Request, Source
from bundlekit._findings.codes.envelope import PROVENANCE_MISMATCH
from bundlekit._findings.codes.overlap import DEDUP_UNCONFIRMED
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, encodable, has_error
from bundlekit._integrity.envelope import Trust
from bundlekit._report.report import Check, Report, judged
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._verify.verified import INTEGRITY_ONLY, verified

if TYPE_CHECKING:
    from bundlekit._bundle.pack_source import PackSource, TaskSource
    from bundlekit._dedup.sketch import Sketch

Forms = dict[tuple[int, ...], str]
"""The digest of each sketch that a bundle can give, by the withheld parts that it leaves out."""


class Confirmation:
    """A fingerprint file, to be held against each bundle that verifies. `confirmed` gets its digest if one fits."""

    def __init__(self, file: Path, limits: Limits) -> None:
        from bundlekit._dedup.fingerprint_file import FingerprintFile, read_fingerprint_file

        if file.is_dir():
            raise UsageError(f"{file}: this is a folder. Give the file that `bundlekit fingerprint` wrote.")
        self._name, self._limits = encodable(str(file)), limits
        self.confirmed: set[str] = set()
        self._faults: list[Finding] = []
        self._lacking: str | None = None
        self._file: FingerprintFile | None = None
        try:
            self._file = read_fingerprint_file(file, limits)
        except Refusal as refusal:
            self._faults.append(refusal.finding)

    def hold_against(self, loaded: Loaded, progress: Progress | None) -> None:
        if claimed := self._claimed(loaded.info.id):
            self._compare({None: dict(_forms(loaded, None, claimed.renamed, self._limits, progress))})

    def hold_against_pack(self, pack: "PackSource", report: Report, trust: Trust, request: Request) -> None:
        """The pack is read again, and only bytes that verify once more are sketched."""
        if not (report.bundle and (claimed := self._claimed(report.bundle.id))):
            return
        work = _Sketcher(trust, replace(request, jobs=1, progress=None, parts=(), store_plain=True), claimed.renamed)
        forms: dict[str | None, Forms] = dict(pack.map(work))
        forms[None] = work.forms(pack.own[0], None, replace(work.request, pack=True)) if pack.own else {}
        if report.pack and len(forms) - 1 == report.pack.listed and all(forms.values()):
            self._compare(forms)
        else:
            self._lacking = "it needs every task of the pack, each with the bytes that were signed"

    def outcome(self) -> tuple[Check, list[Finding]]:
        if self.confirmed:
            return judged("fingerprint", [], "the fingerprint file was made from these bytes"), []
        if has_error(self._faults) and not self._lacking:
            return judged("fingerprint", self._faults), self._faults
        reason = self._lacking or "it needs a bundle that verifies"
        finding = DEDUP_UNCONFIRMED.at(self._name, f"It was not confirmed: {reason}.")
        return Check("fingerprint", "skipped", reason), [finding]

    def _claimed(self, identity: str | None) -> "Sketch | None":
        if not self._file:
            return None
        claimed = self._file.sketches[0]
        if claimed.info.id != identity:
            self._refuse(f"It was made from other bytes: {claimed.info.name}, {claimed.info.id}.")
            return None
        return claimed

    def _compare(self, forms: dict[str | None, Forms]) -> None:
        assert self._file, "it has been claimed for this bundle"
        sketches = self._file.sketches
        if len(sketches) != len(forms) or {sketch.task for sketch in sketches} != forms.keys():
            self._refuse("It bears this bundle's id, but its tasks are not those of the bundle.")
            return
        lacks_parts = False
        for sketch in sketches:
            own = forms[sketch.task]
            parts = {entry for left_out in own for entry in left_out}
            if (digest := own.get(tuple(sketch.withheld))) is None and set(sketch.withheld) < parts:
                lacks_parts = True
            elif digest != _digest(sketch):
                whose = f"the task {sketch.task}" if sketch.task else "the bundle's files"
                self._refuse(f"It bears this bundle's id, but its fingerprints are not those of {whose}.")
                return
        if lacks_parts:
            self._lacking = "it was made with withheld parts, so give those same parts with --with"
        else:
            self.confirmed.add(self._file.digest)

    def _refuse(self, message: str) -> None:
        hint = "A scan made with it says nothing of this bundle. Run `bundlekit dedup` on the bundle itself."
        self._faults.append(PROVENANCE_MISMATCH.at(self._name, message, hint))


@dataclass(frozen=True)
class _Sketcher:
    trust: Trust
    request: Request
    renamed: bool

    def __call__(self, task: "TaskSource") -> tuple[str, Forms]:
        return task.name, self.forms(task.source, task.name, replace(self.request, in_pack=True, parts=task.parts))

    def forms(self, source: Source, task: str | None, request: Request) -> Forms:
        with verified("verify", source, self.trust, request, unaudited=INTEGRITY_ONLY) as result:
            loaded = result.as_loaded()
            return dict(_forms(loaded, task, self.renamed, request.limits, None)) if loaded else {}


def _forms(
    loaded: Loaded, task: str | None, renamed: bool, limits: Limits, progress: Progress | None
) -> Iterator[tuple[tuple[int, ...], str]]:
    from bundlekit._dedup.pathless import pathless_sketch

    public = loaded.without_withheld()
    for form in (loaded,) if public is loaded else (loaded, public):
        sketch = pathless_sketch(form, renamed=renamed, limits=limits, progress=progress)
        yield tuple(sketch.withheld), _digest(sketch.of_task(task) if task else sketch)


def _digest(sketch: "Sketch") -> str:
    from bundlekit._dedup.fingerprint_file import digest_of, encode_fingerprints

    return digest_of(encode_fingerprints([sketch]))
