"""The commands that look for overlap: dedup, fingerprint and index."""

from typing import Any, get_args

import click

import bundlekit
from bundlekit._cli import options
from bundlekit._report.sections import Depth


class _Command(click.Command):
    """Lets one `--against` take every path that follows it, as a shell's `shards/*.parquet` needs."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        among_corpora = False
        for argument in args:
            if argument.startswith("-"):
                among_corpora = argument.partition("=")[0] == "--against"
            elif among_corpora and spread[-1] != "--against":
                spread.append("--against")
            spread.append(argument)
        return super().parse_args(ctx, spread)


@click.command("dedup", cls=_Command, options_metavar="")
@click.argument("path", metavar="PATH... --against CORPUS... [OPTIONS]", nargs=-1, type=options.PATH)
@click.option(
    "--against",
    multiple=True,
    required=True,
    type=options.PATH,
    metavar="CORPUS...",
    help="Source folders, shards (JSONL, JSON, Parquet, Arrow, CSV, tar), hashes, indexes, or earlier deliveries. "
    "A corpus may be an address, such as s3://bucket/prefix.",
)
@click.option(
    "--depth",
    type=click.Choice(get_args(Depth)),
    default="full",
    show_default=True,
    help="The least that will do. A lower one accepts a shallow index or a table of hashes.",
)
@options.renamed_option("Also find code whose identifiers were all renamed. [default: on, at depth full]")
@options.field_options
@options.with_option
@options.policy_option
@options.html_option
@options.attest_options
@options.jobs_option
@options.spread_options
@options.reporting
@options.limit_options
def dedup_command(**given: Any) -> "bundlekit.Report":
    """Look for a bundle's files in a training corpus.

    PATH is a bundle, a pack, any folder, or a fingerprint file. Exact copies, near copies and parts are found, also
    inside larger documents. A corpus that cannot be read in full is incomplete, never a pass. A task or pack after
    --against is an earlier delivery, and a task that repeats one of it fails.

    \b
    Examples:
      bundlekit dedup task.tar.zst --against corpus/
      bundlekit dedup march.tar.zst --against january.tar.zst february.tar.zst
    """
    if not given["path"]:
        raise click.UsageError("Give the bundle or folder to check, before --against.")
    return bundlekit.dedup(**given)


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
def fingerprint_command(**given: Any) -> "bundlekit.Report":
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
def index_command(**given: Any) -> "bundlekit.Report":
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
