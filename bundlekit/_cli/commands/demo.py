from contextlib import nullcontext
from pathlib import Path

import click

from bundlekit._cli.options import PATH, output_options
from bundlekit._cli.output import echo, show
from bundlekit._findings.errors import BundlekitError, UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._report.report import Check, Report, conclude
from bundlekit._report.text import printable


@click.command("demo")
@click.argument("folder", metavar="[DIR]", required=False, type=PATH)
@output_options
@explaining_os_errors()
def command(folder: str | None, as_json: bool, quiet: bool) -> int:
    """See the whole story on an example, offline.

    Signs, packs and verifies a task, then catches a changed byte, a validly signed lie and a planted copy. None of
    the task's code is run. The files are kept in DIR, a new or empty folder, if you name one.

    \b
    Example:
      bundlekit demo playground
    """
    from tempfile import TemporaryDirectory

    from bundlekit._cli.demo import demo_steps

    checks, narrate = [], not (as_json or quiet)
    with nullcontext(_fresh(folder)) if folder else TemporaryDirectory() as place:
        for number, step in enumerate(demo_steps(Path(place)), 1):
            if narrate:
                echo(click.style(f"\n{number}. {step.story}", bold=True))
                echo(click.style(f"$ bundlekit {step.command}\n", fg="blue"))
                step.report.written = [str(Path(path).relative_to(place)) for path in step.report.written or ()]
                show(step.report if step.in_full else _abridged(step.report))
            if step.report.verdict != step.expected:
                raise BundlekitError(
                    f"`{step.command}` gave {step.report.verdict}, not {step.expected}. This is a bug."
                )
            checks.append(Check(f"step-{number}", "pass", f"`{step.command}` gave {step.expected}, as it must"))
    if not narrate:
        report = conclude("demo", None, checks, written=[encodable(folder)] if folder else [])
        return show(report, as_json=as_json, quiet=quiet)
    kept = f"The files are in {printable(folder)}." if folder else "`bundlekit demo DIR` keeps the files to play with."
    echo(click.style("\nAll three faults were caught.", fg="green", bold=True) + f" {kept}")
    return 0


def _abridged(report: Report) -> Report:
    """The verdict and its reasons, with the signature's line for contrast."""
    from msgspec.structs import replace

    shown = [check for check in report.checks if report.verdict == "fail" and _is_telling(check)]
    return replace(report, checks=shown, derived=None, attested=None)


def _is_telling(check: Check) -> bool:
    return check.status == "fail" or (check.name, check.status) == ("signature", "pass")


def _fresh(folder: str) -> str:
    path = Path(folder)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{folder} already exists and is not an empty folder. Choose a new name.")
    path.mkdir(parents=True, exist_ok=True)
    return folder
