"""The parts of qc-report.md and reproduction-kit.md that are generated. The prose around them is the vendor's."""

import codecs
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import printable
from bundlekit._integrity.parts import parts_touching
from bundlekit._report.sections import Derived
from bundlekit._task.harbor_env import file_at
from bundlekit._task.solution import solution_patch
from bundlekit._task.task import EVIDENCE, SOLUTION, TESTS, TRAJECTORIES, Task
from bundlekit._util.files import Staging, content_now

QC_REPORT = "qc-report.md"
REPRODUCTION_KIT = "reproduction-kit.md"
BEGIN, END = "<!-- bundlekit:begin -->", "<!-- bundlekit:end -->"

_TITLES = {QC_REPORT: "Quality report", REPRODUCTION_KIT: "Reproduction kit"}
_MARKER = re.compile(rb"<!--[ \t]*bundlekit:(begin|end)[ \t]*-->", re.IGNORECASE)
_MUST_SCORE = {"nop": "below 1", "faulty": "below 1", "zero-tests": "nothing for uncounted tests"}


def write_section(path: Path, section: str) -> bool:
    """Put `section` into the document as it is on disk now, and tell whether that changed it. Raises a Refusal."""
    old = content_now(path)
    if (new := with_section(path.name, old, section)) != old:
        with Staging() as staging:
            staging.rewrite(path, old, new)
            staging.commit()
    return new != old


def with_section(name: str, document: bytes | None, section: str) -> bytes:
    """`document` with `section` between its markers, or added at its end. Raises a Refusal."""
    document = document or f"# {_TITLES[name]}\n".encode()
    if document.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _left_alone(name, "It is UTF-16", "Save it as UTF-8.")
    newline = b"\r\n" if b"\r\n" in document else b"\n"
    body = f"\n{section}\n".encode().replace(b"\n", newline)
    markers = list(_MARKER.finditer(document))
    if not markers:
        gap = newline * (1 if document.endswith(b"\n") else 2)
        return document + gap + BEGIN.encode() + body + END.encode() + newline
    if [marker[1].lower() for marker in markers] != [b"begin", b"end"]:
        raise _left_alone(name, "Its markers do not make one pair", f"Keep one {BEGIN} and, after it, one {END}.")
    return document[: markers[0].end()] + body + document[markers[1].start() :]


def tables(task: Task, derived: Derived) -> str:
    lines = ["", *_gate_table(derived), *_figures(derived)]
    if derived.runs:
        lines += ["", *_header("Run", "Model", "Trials", "Mean", "Standard error", "Full passes")]
        for run in derived.runs:
            spread = _figure(run.mean), _figure(run.standard_error)
            lines.append(_row(run.name, run.model, len(run.rewards), *spread, run.full_passes))
    lines += ["", f"Reward: {task.manifest.reward.kind}. Written by `bundlekit record`.", ""]
    return _public_section("\n".join(lines), task.manifest.withheld_folders())


def commands(task: Task, *, network: bool) -> str:
    scripts = ("setup.sh", "run.sh") if file_at(task, f"{TESTS}/run.sh") else ("test.sh",)
    patch = solution_patch(task)
    lines = [
        *("", "Check this delivery, then run its gates again with your own toolchain:", "", "```sh"),
        "bundlekit verify . --trust /path/to/vendor.pub",
        "bundlekit replay . --trust /path/to/vendor.pub" + (" --network" if network else ""),
        *("```", "", "Or run one gate by hand, in a copy of this folder. Nothing is sandboxed this way.", "", "```sh"),
        'export GIT_CEILING_DIRECTORIES="$PWD"',
        "cd env/environment/repo",
        (f"git apply {shlex.quote(f'../../../{patch}')}" if patch else "bash ../../solution/solve.sh")
        + "  # every gate but a nop",
        f"git apply ../../../{EVIDENCE}/GATE/change.patch  # only a gate that has one",
        *(f'bash "$PWD/../../tests/{name}"' for name in scripts if file_at(task, f"{TESTS}/{name}")),
        *("```", ""),
    ]
    section = "\n".join(printable(line).replace("<!--", "<!''--") for line in lines)
    return _public_section(section, task.manifest.withheld_folders())


def public_document(document: bytes, withheld: list[str]) -> bytes:
    """`document` with nothing from the `withheld` folders between its markers."""
    markers = list(_MARKER.finditer(document))
    if len(markers) != 2:
        return document
    start, end = markers[0].end(), markers[1].start()
    section = _public_section(document[start:end].decode(errors="surrogateescape"), withheld)
    return document[:start] + section.encode(errors="surrogateescape") + document[end:]


def _public_section(section: str, withheld: list[str]) -> str:
    """Redact the written text, since a folder may be withheld long after `record` wrote it."""
    lines: list[str] = []
    table, newline = "", "\r\n" if "\r\n" in section else "\n"
    for line in section.split(newline):
        first, *rest = line[2:-2].split(" | ") if line.startswith("| ") else [""]
        if rest and not table:
            table = first
        elif rest and (kept := _kept_cells(table, re.sub(r"\\(.)", r"\1", first), withheld)) is not None:
            line = "| " + " | ".join([first, *rest[:kept], *["withheld"] * len(rest[kept:])]) + " |"
        elif not line.startswith("|"):
            table = ""
        if line.startswith("Or run one gate by hand") and _hides_commands(withheld):
            return newline.join([*lines, "To replay the gates, add the withheld archive with `--with`.", ""])
        lines.append(line)
    return newline.join(lines)


def _kept_cells(table: str, name: str, withheld: list[str]) -> int | None:
    """How many cells after the first say only what the manifest does. None if the whole row may be public."""
    folder = {"Gate": f"{EVIDENCE}/{name}", "Run": f"{TRAJECTORIES}/{name}"}.get(table)
    if not parts_touching(folder or EVIDENCE, withheld):
        return None
    return 2 if folder else 0


def _hides_commands(withheld: list[str]) -> bool:
    return any(parts_touching(folder, withheld) for folder in (TESTS, SOLUTION, EVIDENCE))


def _gate_table(derived: Derived) -> Iterator[str]:
    yield from _header("Gate", "Kind", "Must score", "Score", "Reward", "Result", "Runs", "Ran on")
    for gate in derived.gates or ():
        result, must = "pass" if gate.passed else "fail", _MUST_SCORE.get(gate.kind, "1")
        yield _row(gate.name, gate.kind, must, gate.score, _figure(gate.reward), result, gate.repeats, gate.ran_on)


def _figures(derived: Derived) -> Iterator[str]:
    figures = {}
    if derived.floor is not None and derived.oracle is not None:
        figures["Floor to oracle"] = f"{derived.floor:.4f} to {derived.oracle:.4f}"
    if derived.lightest_layer:
        figures[f"Most from the layer {derived.lightest_layer[0]} alone"] = f"{derived.lightest_layer[1]:.4f}"
    for label, rate in (("False failures", derived.false_failures), ("Faults detected", derived.faults_detected)):
        if rate:
            figures[label] = f"{rate.count} of {rate.of}"
    if figures:
        yield from ("", *_header("Figure", "Value"), *(_row(*figure) for figure in figures.items()))


def _header(*names: str) -> tuple[str, str]:
    return _row(*names), "|---" * len(names) + "|"


def _row(*cells: object) -> str:
    texts = (printable(" ".join(str("none" if cell is None else cell).split())) for cell in cells)
    return "| " + " | ".join(re.sub(r"[\\`*_\[\]<>|&!~]", r"\\\g<0>", text) for text in texts) + " |"


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.4f}"


def _left_alone(name: str, reason: str, remedy: str) -> Refusal:
    message = f"{reason}, so its generated part was not brought up to date."
    return Refusal(LAYOUT_INVALID.at(name, message, remedy, severity="warning"))
