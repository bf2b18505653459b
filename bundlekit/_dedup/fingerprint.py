from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bundlekit._bundle.load import Loaded
from bundlekit._bundle.opening import Request
from bundlekit._findings.content_codes import DEDUP_NOT_SCANNED
from bundlekit._findings.delivery_codes import PACK_VOLUME_MISSING, TREE_WITHHELD
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable, has_error
from bundlekit._report.report import BundleInfo, Check, Report, conclude, judged
from bundlekit._util.arguments import Paths, StrPath, as_path, existing, existing_parts, one_or_many
from bundlekit._util.files import write_files
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted, size_text
from bundlekit._util.workers import job_count

if TYPE_CHECKING:
    from bundlekit._dedup.sketch import Sketch


@explaining_os_errors()
def fingerprint(
    path: StrPath | Iterable[StrPath],
    output: StrPath | None = None,
    *,
    with_parts: Paths = None,
    resolve: StrPath | None = None,
    renamed: bool = True,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write what a buyer needs to run `dedup` without the source. The file contains no text and no paths.

    `path` is a bundle, a pack or all its volumes. Withheld parts are left out unless `with_parts` is given.
    With `renamed=False` it is about half the size, and serves only `dedup --no-renamed`. With `resolve`, the JSON
    report of a scan made with such a file, nothing is written: that report comes back with the path of each entry.
    """
    sources, parts = [existing(each) for each in one_or_many(path)], existing_parts(with_parts)
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, parts=parts)
    if resolve is not None and output is None:
        from bundlekit._dedup.scans.resolving import resolved

        return resolved(existing(resolve, "report"), sources, request)
    if output is None or resolve is not None:
        raise UsageError("Give either -o FILE, to write a fingerprint file, or --resolve REPORT.")
    target = as_path(output)
    for source in (*sources, *parts):
        if target.resolve().is_relative_to(source.resolve()):
            raise UsageError(f"{target}: writing there would change {source}. Choose a place outside it.")
    return _written(sources, target, request, renamed)


def _written(sources: list[Path], target: Path, request: Request, renamed: bool) -> Report:
    from bundlekit._bundle.load import read_one
    from bundlekit._dedup.fingerprint_file import encode_fingerprints
    from bundlekit._dedup.wording import shown

    read = read_one(sources, request, partial(_sketch, request.limits, renamed, bool(request.parts)))
    info = read.own.info
    findings = [each for each in read.findings() if request.parts or each.code != TREE_WITHHELD.code]
    checks = [judged("container", findings, "read to its end")]
    for each in () if has_error(findings) else (read.own, *read.tasks):
        _require_signed_parts(each.info, sources[0])
    if has_error(findings) or any(each.code == PACK_VOLUME_MISSING.code for each in findings) or not read.own.made:
        checks.append(Check("fingerprint", "skipped", "nothing was written: it needs all of the bundle or pack"))
        return conclude("fingerprint", info, checks, findings)
    sketches = [read.own.made, *(task.made.of_task(task.name) for task in read.tasks if task.made)]
    document = encode_fingerprints(sketches)
    write_files({target: document})
    files = counted(sum(len({probe.entry for probe in sketch.probes}) for sketch in sketches), "file")
    files += f" of {counted(len(read.tasks), 'task')}" * bool(read.tasks)
    checks.append(Check("fingerprint", "pass", f"{files} in {size_text(len(document))}, with no text and no paths"))
    if left_out := sum(len(sketch.withheld) for sketch in sketches):
        detail = f"{counted(left_out, 'part')} left out, so a scan with this file is incomplete; --with takes them in"
        checks.append(Check("withheld", "skipped", detail))
    findings += [
        DEDUP_NOT_SCANNED.at(shown(sketch.label, where or ""), reason)
        for sketch in sketches
        for _, where, reason in sketch.unscanned
    ]
    caveat = "without the withheld parts" * bool(left_out)
    return conclude("fingerprint", info, checks, findings, caveat=caveat, written=[encodable(str(target))])


def _require_signed_parts(info: BundleInfo, source: Path) -> None:
    if info.withheld and not info.format:
        remedy = "Give the bundle's own folder. `bundlekit lint` says what is wrong with a manifest."
        raise UsageError(
            f"{source}: {info.name} holds the withheld {info.withheld[0]}, but no valid manifest. {remedy}"
        )
    if info.withheld and not info.id:
        raise UsageError(f"{source}: it has no id until its withheld parts are signed. Run `bundlekit sign` first.")


def _sketch(limits: Limits, renamed: bool, with_parts: bool, loaded: Loaded) -> "Sketch | None":
    from bundlekit._dedup.pathless import pathless_sketch

    if loaded.info.withheld and not (loaded.info.id and loaded.info.format):
        return None  # No line of a listing stands for its parts.
    return pathless_sketch(loaded if with_parts else loaded.without_withheld(), renamed=renamed, limits=limits)
