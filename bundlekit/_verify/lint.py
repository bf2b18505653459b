from typing import Any

from bundlekit._bundle.load import load
from bundlekit._bundle.received import IsPack
from bundlekit._findings.errors import Refusal, explaining_os_errors
from bundlekit._integrity.names import MANIFEST
from bundlekit._policy.pages import page_at
from bundlekit._report.report import Report
from bundlekit._task.manifest import manifest_fields
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import job_count
from bundlekit._verify.linting import lint_report


@explaining_os_errors()
def lint(
    path: StrPath,
    *,
    with_parts: Paths = None,
    strict: bool = False,
    html: StrPath | None = None,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Run every content check of `verify` on a folder or archive, signed or not. `strict` makes warnings fail.

    It also reports what `sign` would, such as a name that Windows or macOS cannot hold.
    `html` names a file for the report as a web page, which is written whatever the verdict.
    """
    limits, parts = limits or Limits(), existing_parts(with_parts)
    given = existing(path)
    page = page_at(html, [given, *parts])
    try:
        with load(given, limits, progress, parts=parts) as loaded:
            return page.written(lint_report(loaded, limits, strict, job_count(jobs)), loaded.fields)
    except IsPack as found:
        volumes = [found.with_traceback(None)]
    from bundlekit._bundle.pack_source import PackSource
    from bundlekit._verify.packs.checking import lint_pack

    with PackSource(volumes, limits, parts=parts, jobs=job_count(jobs), progress=progress, excluding=True) as pack:
        return page.written(lint_pack(pack, strict), _manifest_of(volumes[0], limits))


def _manifest_of(pack: IsPack, limits: Limits) -> dict[str, Any]:
    try:
        fields = manifest_fields(pack.documents.get(MANIFEST, b""), limits)
    except Refusal:
        return {}
    return fields if isinstance(fields, dict) else {}
