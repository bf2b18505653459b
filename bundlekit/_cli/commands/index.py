from typing import Any, get_args

import click

import bundlekit
from bundlekit._cli import options
from bundlekit._report.sections.overlap import Depth


@click.command("index")
@click.argument("corpus", metavar="CORPUS...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--output", "-o", required=True, type=options.PATH, metavar="DIR", help="A new folder, or an index to add to."
)
@click.option(
    "--depth",
    type=click.Choice(get_args(Depth)),
    help="What it can find: exact copies; also similar whole documents; or also parts and embedded copies. "
    "[default: full]",
)
@options.renamed_option("Also serve the search for renamed copies. [default: on, at depth full]")
@options.field_options
@options.jobs_option
@options.spread_options
@options.reporting
@options.limit_options
def command(**given: Any) -> "bundlekit.Report":
    """Write what dedup needs of a corpus, without its text.

    Give DIR to `dedup --against` in place of the corpus. It reveals the names of files and repositories, and row ids.
    CORPUS may be an address, such as s3://bucket/prefix.
    Run this again to add new shards and replace changed ones: the index keeps its settings.
    Tasks and packs give an index of earlier deliveries.

    \b
    Example:
      bundlekit index corpus/ -o corpus.index
    """
    return bundlekit.index(**given)
