import posixpath
import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from bundlekit._bundle.load import load
from bundlekit._core.arguments import StrPath, existing
from bundlekit._core.atomic import write_files
from bundlekit._core.codes.envelope import PROVENANCE_MISMATCH
from bundlekit._core.codes.overlap import DEDUP_NOT_SCANNED
from bundlekit._core.errors import UsageError, explaining_os_errors
from bundlekit._core.findings import encodable, has_error
from bundlekit._core.limits import Limits
from bundlekit._core.progress import Progress
from bundlekit._core.report import Check, Report, conclude, judged
from bundlekit._core.units import counted, size_text

_ENTRIES = re.compile(r"\bentries ([0-9]{1,15})-([0-9]{1,15})\b")
_ENTRY = re.compile(r"\bentry ([0-9]{1,15})\b")


@explaining_os_errors()
def fingerprint(
    path: StrPath,
    output: StrPath | None = None,
    *,
    resolve: StrPath | None = None,
    renamed: bool = False,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write what a buyer needs to run `dedup` without the source. The file contains no text and no paths.

    With `renamed` it also serves `dedup --renamed`, and is about twice the size. With `resolve`, the JSON report
    of a scan made with such a file, nothing is written: that report comes back with the path of each entry.
    """
    from bundlekit._dedup.fingerprint_file import encode_fingerprints
    from bundlekit._dedup.sketching import sketch_of

    source, limits = existing(path), limits or Limits()
    if resolve is not None and output is None:
        return _resolved(existing(resolve, "report"), source, limits, progress)
    if output is None or resolve is not None:
        raise UsageError("Give either -o FILE, to write a fingerprint file, or --resolve REPORT.")
    target = Path(output)
    if target.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"{target}: writing there would change {source}. Choose a place outside it.")
    with load(source, limits, progress) as loaded:
        findings = list(loaded.findings)
        checks = [judged("container", findings, "read to its end")]
        if has_error(findings):
            return conclude("fingerprint", loaded.info, checks, findings)
        sketch = sketch_of(loaded, None, renamed=renamed, limits=limits, progress=progress)
        document = encode_fingerprints([sketch])
    write_files({target: document})
    files = counted(len({probe.entry for probe in sketch.probes}), "file")
    checks.append(Check("fingerprint", "pass", f"{files} in {size_text(len(document))}, with no text and no paths"))
    findings += [DEDUP_NOT_SCANNED.at(where or "", reason) for _, where, reason in sketch.unscanned]
    return conclude("fingerprint", loaded.info, checks, findings, written=[encodable(str(target))])


def _resolved(file: Path, source: Path, limits: Limits, progress: Progress | None) -> Report:
    try:
        report = msgspec.json.decode(file.read_bytes().decode("utf-8-sig"), type=Report)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: it is no report ({error}). Give what `bundlekit dedup --json` printed.") from None
    with load(source, limits, progress) as loaded:
        paths = {line: encodable(path) for line, path in enumerate(loaded.snapshot.entries, 2)}
    if not (report.bundle and loaded.info.id and report.bundle.id == loaded.info.id):
        message = f"It is a report on other bytes than {source}, so its entries would name the wrong files."
        finding = PROVENANCE_MISMATCH.at(str(file), message, "Give the bundle as it was when it was fingerprinted.")
        return conclude("fingerprint", loaded.info, [], [*loaded.findings, finding])

    def folder(first: int, last: int) -> str:
        return posixpath.commonpath([posixpath.dirname(paths.get(line, "")) for line in (first, last)]) or "."

    def named(text: str) -> str:
        text = _ENTRIES.sub(lambda span: folder(int(span[1]), int(span[2])), text)
        return _ENTRY.sub(lambda entry: paths.get(int(entry[1]), entry[0]), text)

    report.findings = [replace(each, path=named(each.path), message=named(each.message)) for each in report.findings]
    report.matches = [replace(each, path=each.path or paths.get(each.entry or 0)) for each in report.matches or ()]
    if overlap := report.overlap:
        apart = [replace(each, path=each.path or paths.get(each.entry or 0)) for each in overlap.apart]
        folders = [replace(each, path=each.path or folder(*each.entries)) for each in overlap.folders]
        report.overlap = replace(overlap, apart=apart, folders=folders)
    return report
