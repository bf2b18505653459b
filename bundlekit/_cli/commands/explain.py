import click

import bundlekit
from bundlekit._cli.options import output_options
from bundlekit._cli.output import show
from bundlekit._findings.codes import CODES


def _codes_starting(_ctx: click.Context, _argument: click.Parameter, typed: str) -> list[str]:
    return sorted(code for code in CODES if code.startswith(typed))


@click.command("explain")
@click.argument("code", required=False, shell_complete=_codes_starting)
@output_options
def command(code: str | None, as_json: bool, quiet: bool) -> int:
    """Say what a finding means and what to do.

    CODE is a finding code or a family such as `tree`. Without it, every code is listed.

    \b
    Example:
      bundlekit explain tree.file-modified
    """
    return show(bundlekit.explain(code), as_json=as_json, quiet=quiet)
