from bundlekit._bundle.load import load
from bundlekit._bundle.received import IsPack
from bundlekit._core.arguments import Paths, StrPath, existing, existing_parts
from bundlekit._core.errors import explaining_os_errors
from bundlekit._core.limits import Limits
from bundlekit._core.progress import Progress
from bundlekit._core.report import Report
from bundlekit._core.workers import job_count
from bundlekit._ops.linting import lint_report


@explaining_os_errors()
def lint(
    path: StrPath,
    *,
    with_parts: Paths = None,
    strict: bool = False,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Run every content check of `verify` on a folder or archive, signed or not. `strict` makes warnings fail."""
    limits, parts = limits or Limits(), existing_parts(with_parts)
    try:
        with load(existing(path), limits, progress, parts=parts) as loaded:
            return lint_report(loaded, limits, strict)
    except IsPack as found:
        volumes = [found.with_traceback(None)]
    from bundlekit._bundle.pack_source import PackSource
    from bundlekit._ops.packs.checking import lint_pack

    with PackSource(volumes, limits, parts=parts, jobs=job_count(jobs), progress=progress, excluding=True) as pack:
        return lint_pack(pack, strict)
