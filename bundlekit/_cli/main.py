"""The `bundlekit` command: finds the subcommand, and turns every way of ending into its exit code."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from bundlekit._findings.errors import BundlekitError, UsageError, explaining_os_errors
from bundlekit._findings.findings import printable
from bundlekit._util.version import VERSION

# Each command and its module, in the order of --help.
COMMANDS = {
    "demo": "demo",
    "accept": "accept_commands",
    "ledger": "accept_commands",
    "keygen": "sign_commands",
    "hash": "sign_commands",
    "init": "task_commands",
    "import": "task_commands",
    "gate": "task_commands",
    "record": "task_commands",
    "probe": "task_commands",
    "lint": "verify_commands",
    "sign": "sign_commands",
    "pack": "sign_commands",
    "verify": "verify_commands",
    "unpack": "verify_commands",
    "replay": "task_commands",
    "dedup": "dedup_commands",
    "fingerprint": "dedup_commands",
    "index": "dedup_commands",
    "split": "sign_commands",
    "diff": "verify_commands",
    "export": "task_commands",
    "explain": "verify_commands",
}
WRONG_USAGE, COULD_NOT_RUN, INTERRUPTED = 2, 4, 130
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _Commands(click.Group):
    """Imports only the module of the command that is run. The command `NAME` is its `NAME_command`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"bundlekit._cli.{COMMANDS[cmd_name]}"), f"{cmd_name}_command")
        return command

    def invoke(self, ctx: click.Context) -> object:
        # Left to click, these two would exit 1, which means that a bundle failed.
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, EOFError) as error:
            raise BundlekitError(f"Input or output was closed early ({error}).") from error


def _print_version(ctx: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        from bundlekit._fingerprint.backend import backend_name

        click.echo(f"bundlekit {VERSION} (dedup backend: {backend_name()})")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "--version", is_flag=True, is_eager=True, expose_value=False, callback=_print_version, help="Show the version."
)
def cli() -> None:
    """Sign, pack, verify and deduplicate deliveries of RL coding tasks.

    \b
    Example:
      bundlekit demo

    \b
    Exit codes: 0 pass, 1 fail, 2 wrong usage, 3 incomplete, 4 could not run.

    \b
    Shell completion (or zsh_source, or fish_source):
      eval "$(_BUNDLEKIT_COMPLETE=bash_source bundlekit)"
    """


def run(arguments: list[str] | None = None) -> int:
    try:
        with explaining_os_errors():
            return int(cli.main(arguments, "bundlekit", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        return _complain(WRONG_USAGE, *shown.getvalue().rstrip().split("\n"))
    except (click.Abort, KeyboardInterrupt):
        return _complain(INTERRUPTED, "Interrupted.")
    except BundlekitError as error:
        return _complain(WRONG_USAGE if isinstance(error, UsageError) else COULD_NOT_RUN, f"Error: {error}")
    except MemoryError:
        return _complain(COULD_NOT_RUN, "Error: out of memory. Try fewer --jobs, or a larger machine.")
    except Exception as error:
        import traceback

        details = traceback.format_exc().splitlines() if os.environ.get("BUNDLEKIT_DEBUG") else []
        remedy = "This is a bug in bundlekit: please report it, with the output of BUNDLEKIT_DEBUG=1."
        return _complain(COULD_NOT_RUN, *details, f"Error: {error!r}. {remedy}")


def _complain(exit_code: int, *lines: str) -> int:
    with suppress(OSError):
        click.echo("\n".join(map(printable, lines)), err=True)
    return exit_code


def _tune_interpreter() -> None:
    """Settings of the whole process, which the library must leave to its caller."""
    # Most of what a command makes lives to its end, so frequent collections find nothing.
    gc.set_threshold(50_000, 5, 5)
    # A thread that decodes or hashes needs the GIL for a moment between pieces, and waits this long for it.
    sys.setswitchinterval(0.0005)
    # NumPy's BLAS is never used, but its idle threads spin on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc would give each freed chunk of a few megabytes back to the system, and the next would fault in every page.
    if sys.platform == "linux":
        with suppress(ImportError, AttributeError):
            import ctypes

            for option, size in ((_M_MMAP_THRESHOLD, 16 << 20), (_M_TRIM_THRESHOLD, 32 << 20)):
                ctypes.CDLL(None).mallopt(option, size)


def main() -> NoReturn:
    _tune_interpreter()
    if isinstance(raw := getattr(sys.stdout, "buffer", None), io.FileIO):
        # Under PYTHONUNBUFFERED a short write raises nothing, so a full disk would cut a report off unnoticed.
        sys.stdout = open(raw.fileno(), "w", encoding=sys.stdout.encoding, closefd=False)  # noqa: SIM115
    streams = [stream for stream in (sys.stdout, sys.stderr) if isinstance(stream, io.TextIOWrapper)]
    for stream in streams:
        stream.reconfigure(errors="backslashreplace")
    # Unwinding removes staged output, as it does on Ctrl-C. Under nohup, a hang-up stays ignored.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    exit_code = run()
    for stream in streams:
        # Output that is stuck in a buffer would make Python exit with 120 instead.
        with suppress(OSError):
            stream.close()
    gc.freeze()  # Else leaving would search every module for garbage, several times.
    sys.exit(exit_code)
