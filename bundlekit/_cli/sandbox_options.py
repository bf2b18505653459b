"""The options of the commands that run a bundle's code."""

from collections.abc import Callable
from typing import Any

import click


def sandbox_options(function: Callable[..., Any]) -> Callable[..., Any]:
    unsafe = "Run the task's code as you, with access to your files and network."
    limit = "Time limit of each run. [default: the verifier's in task.toml, at most 3600]"
    for option in (
        click.option("--no-sandbox", "sandbox", flag_value=False, default=True, help=unsafe),
        click.option("--network", is_flag=True, help="Let the sandbox use this host's network."),
        click.option("--timeout", type=float, metavar="SECONDS", help=limit),
    ):
        function = option(function)
    return function
