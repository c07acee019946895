"""The `trackeval` command."""

import gc
import importlib
import json
import sys
from typing import Annotated

import typer

from trackeval._version import __version__
from trackeval.cli.terminal import INTERRUPTED, Terminal
from trackeval.utils.startup import collect_rarely, keep_freed_memory, spin_briefly
from trackeval.utils.streams import safe_stream

app = typer.Typer(
    name="trackeval",
    help="Is this checkpoint good enough to ship?",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COMMANDS = (
    *("demo", "init", "run", "sweep", "show", "summarize", "import_", "compare", "gate", "report"),
    *("policy", "sync", "register", "promote", "rollback", "history", "list_", "clean"),
)
for _name in _COMMANDS:  # Each is a function in a module of the same name.
    app.command(_name.rstrip("_"))(
        getattr(importlib.import_module(f"trackeval.cli.{_name}"), _name)
    )


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"trackeval {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    _warn_of_namesake()


def _warn_of_namesake() -> None:
    """Warn if PyPI's unrelated `trackeval` is installed, since it shares our folder."""
    from importlib.metadata import PackageNotFoundError, distribution

    try:
        distribution("trackeval")
    except PackageNotFoundError:
        return
    typer.echo(
        "warning: the unrelated object-tracking package `trackeval` is installed too, under the "
        "same import name. Keep it and trackeval-cli in separate environments.",
        err=True,
    )


def main() -> None:
    sys.stdout, sys.stderr = safe_stream(sys.stdout), safe_stream(sys.stderr)
    collect_rarely()
    keep_freed_memory()
    spin_briefly()
    try:
        app(prog_name="trackeval")
    except KeyboardInterrupt:  # Before a command has begun.
        sys.exit(INTERRUPTED)
    except SystemExit as stop:
        if stop.code == 2 and "--json" in sys.argv and not Terminal.answered:
            print(json.dumps({"error": "wrong usage; see stderr", "exit_code": 2}))
        raise
    finally:
        gc.freeze()  # Or leaving would search all of torch for garbage, for a second.
