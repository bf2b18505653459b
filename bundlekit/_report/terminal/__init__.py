"""A report as people read it: the verdict, the signer, what was checked, what was not, then the findings."""

import textwrap
from collections.abc import Iterable, Iterator

from click import style

from bundlekit._findings.findings import Code, Finding, has_error
from bundlekit._report.report import AttestationInfo, Check, Report
from bundlekit._report.sections.derived import Derived
from bundlekit._report.terminal.changes import change_rows
from bundlekit._report.terminal.derived import derived_rows
from bundlekit._report.terminal.pack import pack_rows
from bundlekit._report.text import printable
from bundlekit._util.units import counted

COLOURS = {"pass": "green", "fail": "red", "incomplete": "yellow", "error": "red", "warning": "yellow", "note": "cyan"}

_MARKS = {
    "pass": style("ok  ", fg="green"),
    "fail": style("FAIL", fg="red", bold=True),
    "skipped": style("--  ", dim=True),
}
_INDENT = " " * 9
_MAX_PATHS = {"warning": 8, "note": 8}
_MAX_PACK_PATHS = {"error": 40, "warning": 2, "note": 2}
_MAX_CLAIM = 160
_MAX_WRITTEN = 40


def render(report: Report, width: int = 100) -> str:
    """Text with colour codes, which `click.echo` drops where they do not belong."""
    sections = [_codes(report.codes, width)] if report.codes is not None else _sections(report, width)
    return "\n\n".join(text for section in sections if (text := "\n".join(section)))


def wrapped(text: str, indent: str, width: int) -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _sections(report: Report, width: int) -> Iterator[Iterable[str]]:
    yield _heading(report)
    if report.pack:
        yield [style("Tasks", bold=True), *_table(list(pack_rows(report.pack, report.tasks or [])))]
    if report.changes:
        yield [style("Changes", bold=True), *_table(list(change_rows(report.changes)))]
    done = [check for check in report.checks if check.status != "skipped"]
    yield _checks("Checked", done)
    if rows := list(derived_rows(report.derived or Derived())):
        yield [style("Derived", bold=True) + " (recomputed from the raw files)", *_table(rows)]
    yield _checks("Not checked", [check for check in report.checks if check.status == "skipped"])
    yield _attested(report.attested or {})
    yield _attestations(report.attestations or [], width)
    if report.overlap is not None:
        from bundlekit._report.terminal.overlap import overlap_lines

        yield overlap_lines(report, width)
    yield from _findings(report.findings, width, _MAX_PACK_PATHS if report.pack else _MAX_PATHS)
    if len(report.findings) > 3:
        yield [_verdict(report) + "  " + _tally(report.findings)]


def _verdict(report: Report) -> str:
    caveat = report.headline.removeprefix(report.verdict)
    return style(report.verdict.upper(), fg=COLOURS[report.verdict], bold=True) + style(printable(caveat), bold=True)


def _heading(report: Report) -> Iterator[str]:
    bundle = report.bundle
    about = " ".join(filter(None, (bundle.name, bundle.format and f"({bundle.format})"))) if bundle else ""
    yield f"{_verdict(report)}  {printable(about)}".rstrip()
    rows = [("signer" if bundle else "key", f"{signer.name}  {signer.keyid}") for signer in report.signers or ()]
    if report.content_root and report.tree_hash:
        rows += [("content root", report.content_root), ("tree hash", report.tree_hash)]
    elif bundle and bundle.id:
        rows.append(("id", bundle.id))
    written = report.written or []
    rows += [("policy", f"{report.policy.path}  sha256:{report.policy.sha256}")] if report.policy else []
    rows += [("wrote", path) for path in written[:_MAX_WRITTEN]]
    rows += [("", f"and {len(written) - _MAX_WRITTEN:,} more, which --json lists")] * (len(written) > _MAX_WRITTEN)
    for each in report.deliveries or ():
        signed_by = "".join(f"; signed by {signer.name}" for signer in each.signers)
        rows.append((printable(each.path), each.headline + signed_by))
    yield from _table(rows)
    if report.verdict == "fail" and not has_error(report.findings):
        yield "  There is no error, but --strict makes warnings fail."
    if report.verdict != "pass" and report.command in ("sign", "pack", "unpack", "export") and not report.written:
        yield "  Nothing was written."


def _checks(title: str, checks: list[Check]) -> Iterator[str]:
    if checks:
        yield style(title, bold=True)
    column = max((len(check.name) for check in checks), default=0)
    for check in checks:
        yield f"  {_MARKS[check.status]} {printable(check.name):<{max(column, 11)}} {printable(check.detail)}".rstrip()


def _attested(claims: dict[str, str]) -> Iterator[str]:
    if claims:
        yield style("Attested", bold=True) + " (the signer's word; the bytes cannot show it)"
    yield from _table([(name.replace("_", " "), _shortened(claim)) for name, claim in claims.items()])


def _shortened(claim: str) -> str:
    # Not textwrap.shorten, which keeps nothing of a text that has no spaces, such as Chinese.
    line = " ".join(claim.split())
    return line if len(line) <= _MAX_CLAIM else line[:_MAX_CLAIM] + "..."


def _attestations(attestations: list[AttestationInfo], width: int) -> Iterator[str]:
    if attestations:
        yield style("Attestations", bold=True) + " (each signer's word on a check that they ran)"
    for each in attestations:
        signers = ", ".join(signer.name for signer in each.signers)
        yield printable(f"  {each.command}: {each.headline[:_MAX_CLAIM]}; by {signers}, {each.signed_at[:20]}")
        yield from wrapped(each.scope[:1000], "    ", width)


def _table(rows: list[tuple[str, str]]) -> Iterator[str]:
    column = max((len(label) for label, _ in rows), default=0)
    return (f"  {style(label.ljust(column), dim=True)}  {printable(value)}" for label, value in rows)


def _findings(findings: list[Finding], width: int, most: dict[str, int]) -> Iterator[list[str]]:
    """A block for each kind of finding and remedy. It names at `most` so many paths, by severity."""
    blocks: dict[tuple[str, str, str], dict[str, list[str]]] = {}
    for finding in findings:
        block = blocks.setdefault((finding.severity, finding.code, finding.hint), {})
        block.setdefault(finding.message, []).append(finding.path)
    for (severity, code, hint), messages in blocks.items():
        label = f"{style(severity.ljust(8), fg=COLOURS[severity], bold=True)} {code}"
        room = total = sum(map(len, messages.values()))
        room = min(room, most.get(severity, room))
        lines, hidden = [], total - room
        for message, paths in messages.items():
            if room > 0:
                lines += [f"{label}  {style(printable(path), bold=True)}" for path in paths[:room]]
                lines += wrapped(message, _INDENT, width)
            room -= len(paths)
        if hidden:
            lines.append(f"{_INDENT}And {hidden:,} more, which --json lists.")
        yield lines + [style(line, dim=True) for line in wrapped(hint, _INDENT, width)]


def _tally(findings: list[Finding]) -> str:
    severities = [finding.severity for finding in findings]
    return ", ".join(counted(severities.count(severity), severity) for severity in dict.fromkeys(severities))


def _codes(codes: list[Code], width: int) -> Iterator[str]:
    for number, code in enumerate(codes):
        if number:
            yield ""
        effect = ", and the verdict is at best incomplete" * code.incomplete
        yield f"{style(code.code, bold=True)}  ({style(code.severity, fg=COLOURS[code.severity])}{effect})"
        yield from wrapped(code.meaning, "  ", width)
        yield from wrapped(f"What to do: {code.hint}", "  ", width)
