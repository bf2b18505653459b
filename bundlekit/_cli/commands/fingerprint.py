from typing import Any

import click

import bundlekit
from bundlekit._cli import options


@click.command("fingerprint")
@click.argument("path", metavar="PATH...", nargs=-1, required=True, type=options.PATH)
@click.option("--output", "-o", type=options.PATH, metavar="FILE", help="The fingerprint file to write.")
@options.renamed_option(
    "Also serve the search for renamed copies, at about twice the size. [default: on]", default=True
)
@click.option(
    "--resolve", type=options.PATH, metavar="REPORT", help="Write nothing, and show the buyer's JSON report with paths."
)
@options.with_option
@options.jobs_option
@options.reporting
@options.limit_options
def command(**given: Any) -> "bundlekit.Report":
    """Let a buyer run `dedup` without the source.

    The file contains no text and no paths. The buyer gives it to `dedup` in place of the bundle, and later to
    `verify --fingerprint`, which confirms that it was made from the bundle that arrived. PATH is a bundle, a pack
    or all its volumes. Withheld parts are left out unless you give --with.

    \b
    Examples:
      bundlekit fingerprint predev-task-001 -o task.fp
      bundlekit fingerprint predev-task-001 --resolve result.json
    """
    return bundlekit.fingerprint(**given)
