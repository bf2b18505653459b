"""The commands that decide on a delivery and list the decisions: accept and ledger."""

from typing import Any

import click

import bundlekit
from bundlekit._cli import options


@click.command("accept")
@click.argument("path", metavar="PATH...", nargs=-1, required=True, type=options.PATH)
@options.trust_option
@click.option("--against", multiple=True, metavar="CORPUS", help="Your training data, or an index of it. May repeat.")
@click.option("--ledger", required=True, type=options.PATH, metavar="FILE", help="Your ledger. It is made if absent.")
@click.option(
    "--output",
    "-o",
    required=True,
    type=options.PATH,
    metavar="DIR",
    help="A new or empty folder, or that of this delivery's last decision.",
)
@options.policy_option
@options.attestation_option
@options.with_option
@click.option("--overrides", type=options.PATH, metavar="FILE", help="Tasks to accept or reject, in TOML or CSV.")
@click.option("--skip", multiple=True, type=click.Choice(["dedup", "replay", "probe"]), help="Leave out. May repeat.")
@click.option(
    "--mutants", type=click.IntRange(0), metavar="N", help="The most to try. [default: 0, or as the policy needs]"
)
@options.runner_options
@options.build_network_option(default=False)
@options.image_name_option
@options.task_pool_options
@options.key_option(required=False)
@options.reporting
@options.limit_options
def accept_command(**given: Any) -> "bundlekit.Report":
    """Decide on each task of a delivery, and export the accepted ones.

    Runs verify, a comparison with your ledger, dedup, replay and probe, cheapest first. Any error rejects a task, and
    a stage that could not run leaves it undecided. DIR gets the decision, a page for you, a notice for the vendor, and
    the accepted tasks with their traces. Running it again counts nothing twice.

    \b
    Example:
      bundlekit accept march.tar.zst --trust vendor.pub --against corpus/ --ledger ledger.sqlite -o march
    """
    return bundlekit.accept(passphrase=options.ask_passphrase, **given)


@click.command("ledger")
@click.argument("path", metavar="FILE", type=options.PATH)
@click.option("--vendor", metavar="NAME", help="Only this vendor, by your name for its key, or its fingerprint.")
@click.option("--delivery", metavar="NAME", help="Only this delivery, by name or id.")
@click.option(
    "--outcome", type=click.Choice(["accepted", "already-accepted", "rejected", "undecided"]), help="Only these."
)
@click.option("--output", "-o", type=options.PATH, metavar="FILE", help="Also write the rows, as .csv or .parquet.")
@options.reporting
def ledger_command(**given: Any) -> "bundlekit.Report":
    """List the tasks in a ledger by vendor, delivery and outcome.

    \b
    Example:
      bundlekit ledger ledger.sqlite --vendor acme --outcome accepted -o invoice.csv
    """
    return bundlekit.ledger(**given)
