import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bundlekit._bundle.received import IsPack, Request
from bundlekit._findings.codes import CODES
from bundlekit._findings.errors import UsageError, VerificationError, explaining_os_errors
from bundlekit._integrity.names import STATEMENT
from bundlekit._policy.keyfiles import TrustFiles
from bundlekit._report.report import Report
from bundlekit._report.text import printable
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts, one_or_many
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import job_count
from bundlekit._verify.opened.bundle import ROOT, Bundle
from bundlekit._verify.opened.shelf import Shelf
from bundlekit._verify.terms import Terms, read_terms
from bundlekit._verify.verified import Verified, verified

_COMMAND = "open_bundle"
_REMEDIES = {
    "signature.unchecked": "Give the signer's public key in `trust`.",
    "tree.withheld": "Give the withheld archive in `with_parts`, or a `policy` whose accept.withheld names the part.",
    "pack.volume-missing": "Give every volume, or name one `task`.",
}


@dataclass(frozen=True)
class _Keeper:
    """Shelves what has verified. If `only` one task of a pack was asked for, that is the root."""

    shelf: Shelf
    only: str | None

    def __call__(self, name: str | None, result: Verified) -> None:
        if result.snapshot and result.report.signers and self.only in (None, name):
            self.shelf.put(name if name and not self.only else ROOT, result.snapshot)


@explaining_os_errors()
def open_bundle(
    path: StrPath | Iterable[StrPath],
    *,
    trust: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: Paths = None,
    task: str | None = None,
    strict: bool = False,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Bundle:
    """Verify a bundle as `verify` does, and return it for reading. Use it in a `with` block.

    Anything but a pass raises a `VerificationError`, so a withheld part must be in `with_parts`, or be one that the
    `policy` accepts. `path` is a folder, an archive, or all the volumes of a pack. `task` opens that one task of a
    pack, as a bundle of its own, even if another fails. Until it is closed, the bundle takes its unpacked size in the
    temporary folder.
    """
    paths = [existing(each) for each in one_or_many(path)]
    if not paths:
        raise UsageError("There is nothing to open. Give a bundle.")
    request = Request(
        limits=limits or Limits(), jobs=job_count(jobs), progress=progress, parts=existing_parts(with_parts)
    )
    terms = read_terms(trust, policy, attestation, request.limits)
    shelf = Shelf(Path(tempfile.mkdtemp(prefix="bundlekit-")).absolute())
    discard = weakref.finalize(shelf, _remove, shelf.folder, os.getpid())
    with ExitStack() as on_failure:
        on_failure.callback(discard)
        report = _verify(paths, terms, request, strict, _Keeper(shelf, task))
        report.policy = terms.policy.info if terms.policy else None
        if not report:
            raise VerificationError(_why_not(paths[0], report), report)
        tasks = [] if task else [each.name for each in report.tasks or ()]
        bundle = Bundle(report, shelf, tasks, request.limits, discard)
        on_failure.pop_all()
    return bundle


def _verify(paths: list[Path], terms: Terms, request: Request, strict: bool, keeper: _Keeper) -> Report:
    volumes: list[IsPack] = []
    for path in paths:
        try:
            with verified(_COMMAND, path, terms, request, strict=strict) as result:
                if result.contents and len(paths) > 1:
                    raise _several(path)
                if result.contents and keeper.only not in (None, result.contents.manifest.id):
                    raise UsageError(f"{path} is not a pack, so it has no task {keeper.only!r}. Leave out `task`.")
                if result.report:
                    keeper(keeper.only, result)
                return result.report
        except IsPack as found:
            if volumes and found.documents[STATEMENT] != volumes[0].documents[STATEMENT]:
                raise _several(path) from None
            volumes.append(found.like(volumes[0] if volumes else found))
    from bundlekit._verify.packs.checking import PackCheck, open_pack, verify_pack

    with open_pack(volumes, request) as pack:
        return verify_pack(pack, PackCheck(_COMMAND, terms, request, None, strict, keeper), keeper.only)


def _several(path: Path) -> UsageError:
    return UsageError(f"{path} is no volume of the same pack as the others. Open each bundle by itself.")


def _why_not(path: Path, report: Report) -> str:
    """The headline, and the first finding that stands in the way."""
    gaps = (each for each in report.findings if CODES[each.code].incomplete == (report.verdict == "incomplete"))
    text = f"{path} does not verify: {report.headline}."
    if finding := next(gaps, None):
        place = f" at {finding.path}" if finding.path else ""
        text += f" {finding.code}{place}: {finding.message} {_REMEDIES.get(finding.code, finding.hint)}"
    return printable(text)


def _remove(folder: Path, opener: int) -> None:
    if os.getpid() == opener:  # A forked worker leaves it to its parent, who may still be reading.
        shutil.rmtree(folder, ignore_errors=True)
