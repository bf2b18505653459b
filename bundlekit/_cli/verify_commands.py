"""The commands that check a delivery: lint, verify, unpack, diff and explain."""

from typing import Any

import click

import bundlekit
from bundlekit._cli import options
from bundlekit._cli.options import output_options
from bundlekit._cli.output import show
from bundlekit._findings.codes import CODES


@click.command("lint")
@click.argument("path", type=options.PATH)
@options.with_option
@options.strict_option
@options.html_option
@options.jobs_option
@options.reporting
@options.limit_options
def lint_command(**given: Any) -> "bundlekit.Report":
    """Audit a task's content, with no signature needed.

    Runs what a buyer's `verify` will: layout, patches, rewards, gates, trials, traces, claims, leaks and secrets.

    \b
    Example:
      bundlekit lint predev-task-001
    """
    return bundlekit.lint(**given)


@click.command("verify")
@click.argument("path", metavar="PATH...", nargs=-1, required=True, type=options.PATH)
@options.trust_option
@options.policy_option
@options.with_option
@options.attestation_option
@click.option("--fingerprint", type=options.PATH, metavar="FILE", help="Confirm that it was made from this bundle.")
@options.integrity_option
@options.strict_option
@options.html_option
@options.attest_options
@options.jobs_option
@options.reporting
@options.limit_options
def verify_command(**given: Any) -> "bundlekit.Report":
    """Check a delivery: the signer, every byte, and the content.

    PATH is a bundle's folder, a .tar.zst, a stock tar or a .zip. It is read once, and none of it is run.

    \b
    Example:
      bundlekit verify task.tar.zst --trust vendor.pub
    """
    return bundlekit.verify(**given)


@click.command("unpack")
@click.argument("path", type=options.PATH)
@click.argument("dest", type=options.PATH)
@options.trust_option
@options.policy_option
@options.attestation_option
@options.with_option
@click.option(
    "--view", type=click.Choice(["all", "agent"]), default="all", help="`agent`: only what the solver may see."
)
@click.option("--task", multiple=True, metavar="ID", help="Take this task out of a pack. May repeat.")
@options.integrity_option
@options.strict_option
@options.jobs_option
@options.reporting
@options.limit_options
def unpack_command(**given: Any) -> "bundlekit.Report":
    """Verify a bundle and extract it.

    DEST, a new or empty folder, becomes the bundle's root: whole, or not at all.

    \b
    Example:
      bundlekit unpack task.tar.zst task --trust vendor.pub
    """
    return bundlekit.unpack(**given)


@click.command("diff")
@click.argument("old", type=options.PATH)
@click.argument("new", type=options.PATH)
@options.with_option
@options.strict_option
@options.jobs_option
@options.reporting
@options.limit_options
def diff_command(**given: Any) -> "bundlekit.Report":
    """Say what changed between two versions, by role.

    OLD and NEW are tasks, packs or any folders, archived or not. Differences alone are no failure; evidence that was
    not rerun is one, and so is a `supersedes` that names another bundle than OLD. No signature is checked.

    \b
    Example:
      bundlekit diff task-1.0.tar.zst task-1.1.tar.zst
    """
    return bundlekit.diff(**given)


def _codes_starting(_ctx: click.Context, _argument: click.Parameter, typed: str) -> list[str]:
    return sorted(code for code in CODES if code.startswith(typed))


@click.command("explain")
@click.argument("code", required=False, shell_complete=_codes_starting)
@output_options
def explain_command(code: str | None, as_json: bool, quiet: bool) -> int:
    """Say what a finding means and what to do.

    CODE is a finding code or a family such as `tree`. Without it, every code is listed.

    \b
    Example:
      bundlekit explain tree.file-modified
    """
    return show(bundlekit.explain(code), as_json=as_json, quiet=quiet)
