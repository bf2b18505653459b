"""Printing a report, and the exit code that its verdict gives."""

import os
import shutil
from contextlib import suppress

import click

from bundlekit._report.report import Report

EXIT_CODES = {"pass": 0, "fail": 1, "incomplete": 3}


def show(report: Report, *, as_json: bool = False, quiet: bool = False) -> int:
    if as_json:
        echo(report.to_json().encode())
    elif not (quiet and report):
        from bundlekit._report.terminal import render

        text = render(report, min(shutil.get_terminal_size((120, 24)).columns, 120))
        # With --quiet, standard output stays empty even then.
        echo(text, err=quiet)
    return EXIT_CODES[report.verdict]


def echo(message: str | bytes, *, err: bool = False) -> None:
    # A reader that closes the pipe has seen enough, as `head` has. The exit code still gives the verdict.
    with suppress(BrokenPipeError):
        click.echo(message, err=err, color=False if os.environ.get("NO_COLOR") else None)
