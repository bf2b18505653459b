"""`lint`: the content checks, and the checks of signing, on a bundle whose signature is ignored."""

from pathlib import Path
from typing import Any

from bundlekit._audit import audit, not_audited
from bundlekit._bundle.load import Loaded, load_or_find_pack
from bundlekit._bundle.opening import Pack
from bundlekit._bundle.request import Request
from bundlekit._bundle.seal import signing_findings
from bundlekit._findings.errors import Refusal, explaining_os_errors
from bundlekit._findings.findings import has_error
from bundlekit._html.page import page_at
from bundlekit._integrity.listing import MANIFEST, totals
from bundlekit._report.report import Assessment, Check, Report, judged
from bundlekit._task.manifest import manifest_fields
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted, size_text
from bundlekit._util.workers import job_count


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
    """Run every content check of `verify` on a bundle, signed or not.

    It also reports what `sign` would, such as a name that Windows or macOS cannot hold.

    Args:
        path: A folder or an archive.
        with_parts: Withheld parts, as archives or folders.
        strict: Whether warnings fail.
        html: A file for the report as a web page, which is written whatever the verdict.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report. The signature is listed as not checked.

    Raises:
        UsageError: A path does not exist, or `html` would overwrite something else.
        BundlekitError: A file cannot be read or written.
    """
    limits, parts = limits or Limits(), existing_parts(with_parts)
    given = existing(path)
    page = page_at(html, [given, *parts])
    with load_or_find_pack(given, limits, progress, parts=parts) as loaded:
        if isinstance(loaded, Pack):
            volumes = [loaded]
        else:
            return page.written(lint_loaded(loaded, limits, strict, job_count(jobs)).conclude(), loaded.fields)
    from bundlekit._bundle.packs import PackSource
    from bundlekit._verify.packs import lint_pack

    with PackSource(volumes, limits, parts=parts, jobs=job_count(jobs), progress=progress, excluding=True) as pack:
        return page.written(lint_pack(pack, strict).conclude(), _manifest_of(volumes[0], limits))


def _manifest_of(pack: Pack, limits: Limits) -> dict[str, Any]:
    try:
        fields = manifest_fields(pack.documents.get(MANIFEST, b""), limits)
    except Refusal:
        return {}
    return fields if isinstance(fields, dict) else {}


def lint_loaded(loaded: Loaded, limits: Limits, strict: bool, jobs: int = 1) -> Assessment:
    files, size = totals(loaded.snapshot.entries)
    findings = list(loaded.findings)
    if received := loaded.received:
        findings += signing_findings(received, loaded.snapshot.entries)
    checks = [judged("container", findings, f"{counted(files, 'file')}, {size_text(size)}; names and links are safe")]
    if loaded.whole and loaded.manifest:
        content = audit(loaded.snapshot, loaded.manifest, loaded.fields, limits, jobs)
        if received and loaded.info.withheld and not has_error(loaded.findings):
            from bundlekit._audit.withheld_leaks import also_withheld, withhold_with_quotes

            root, store = received.root or Path(), loaded.snapshot.store
            signed = withhold_with_quotes(root, received, store, (), Request(limits=limits))
            findings += signed.findings
            checks += also_withheld(signed.added, "signing will also withhold")
    elif loaded.whole and loaded.manifest_fault:
        findings.append(loaded.manifest_fault)
        checks.append(judged("manifest", [loaded.manifest_fault]))
        content = not_audited("it needs a valid manifest")
    else:
        content = not_audited("it could not be read")
    checks += [*content.checks, Check("signature", "skipped", "`bundlekit verify --trust` checks it")]
    findings += content.findings
    return Assessment(
        "lint", loaded.info, checks, findings, strict, caveats=list(content.caveats), derived=content.derived
    )
