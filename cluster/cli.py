"""The `mlptruth` command. Each command is a module of `cluster.commands` that imports its work lazily."""

from __future__ import annotations

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword
from typing import Annotated

import typer

from cluster.commands.networks import spread_weights
from sampling.errors import UserError

COMMANDS = (
    *("bake", "info", "verify", "copy", "remove", "import", "export", "serve"),
    *("score", "inject", "budget", "package", "train", "sweep", "fit"),
)
"""Each has a module that defines the function ``command``. That of a keyword ends in an underscore."""


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("mlptruth"))
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Ground truth for mechanistic estimation: means and cumulants of MLPs under Gaussian input."""


def build_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_options, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    for name in [arguments[0]] if arguments[0] in COMMANDS else COMMANDS:
        module = import_module(f"cluster.commands.{name}" + "_" * iskeyword(name))
        summary = module.command.__doc__.partition("\n")[0]  # wrapped in the list, and not cut short
        app.command(name, short_help=summary)(module.command)
    return app


def run(arguments: Sequence[str]) -> int:
    """The exit status: 2 for a user's mistake, 1 for a failure of the machine, 130 after Ctrl-C."""
    arguments = spread_weights(arguments) or ["--help"]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *details: print(f"warning: {message}", file=sys.stderr)
        try:
            return build_app(arguments)(arguments, prog_name="mlptruth", standalone_mode=False) or 0
        except KeyboardInterrupt:
            return 130
        except Exception as error:
            if hasattr(error, "format_message"):  # the parser's errors
                topic = f"{arguments[0]} " * (arguments[0] in COMMANDS)
                message, status = f"{error.format_message()} See mlptruth {topic}--help.", 2
            elif isinstance(error, UserError | OSError):
                message, status = str(error), 2 if isinstance(error, UserError) else 1
            else:
                raise
            print("error:", " ".join(message.split()), file=sys.stderr)
            return status


def main() -> None:
    # An array's layers then pass zarr's codecs together, in little over half the time.
    os.environ.setdefault("ZARR_CODEC_PIPELINE__BATCH_SIZE", "64")
    status = run(sys.argv[1:])

    def leave(*_: object) -> None:
        """The exit waits for threads, and one of them may be waiting for a server."""
        sys.stdout.flush()
        os._exit(status)

    signal.signal(signal.SIGINT, leave)
    gc.freeze()  # or the interpreter searches every library's objects for cycles as it exits
    sys.exit(status)
