"""The `nnc` command. Each subcommand is a function, in the module of the same name."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Any

import typer

from nncompiler.cli.console import note
from nncompiler.cli.options import expand_option_groups
from nncompiler.errors import Error
from nncompiler.plugins import reporting_plugin_bugs

COMMANDS = ("compile", "run", "bench", "opt", "inspect", "verify", "targets")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"nnc {version('nncompiler')}")
        raise typer.Exit


def _nnc(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Compile TFLite, TensorFlow and TensorFlow.js models to fast native CPU code."""


def make_app() -> typer.Typer:
    app = typer.Typer(
        callback=_nnc,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in COMMANDS:
        function = getattr(import_module(f"nncompiler.cli.{name}"), name)
        app.command(name)(expand_option_groups(function))
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 when done, 1 for a refused input or failed check, 2 for misuse."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            with reporting_plugin_bugs():
                status = _dispatch(arguments)
            sys.stdout.flush()
        except Error as error:
            note(f"error: {error}")
        except MemoryError as error:
            note(f"error: out of memory. {error}")
        except OSError as error:
            _discard_stdout()
            if not isinstance(error, BrokenPipeError):
                note(f"error: {error.filename or 'cannot write the results'}: {error.strerror}")
        except KeyboardInterrupt:
            return 130
        else:
            return status
    return 1


def _dispatch(arguments: Sequence[str] | None) -> int:
    try:
        make_app()(arguments, prog_name="nnc")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note("warning: " + "; ".join(line.strip() for line in str(message).splitlines()))


def _discard_stdout() -> None:
    """Python flushes stdout again as it exits, which would fail again, with a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
