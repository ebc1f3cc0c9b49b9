"""The `dayzero` command. Only the module of the command that is asked for is imported."""

import importlib
import sys
from typing import Annotated

import typer

from dayzero.errors import DayzeroError
from dayzero.garbage import collect_rarely

COMMANDS = {
    "init": "studies:init",
    "plan": "plan:plan",
    "lock": "lock:lock",
    "run": "runs:run",
    "status": "studies:status",
    "rerun": "runs:rerun",
    "up": "servers:up",
    "down": "servers:down",
    "bench": "bench:bench",
    "report": "report:report",
    "lab": "lab:lab",
    "import": "importing:import_files",
    "compare": "compare:compare",
    "publish": "publish:publish",
    "reproduce": "reproduce:reproduce",
    "audit": "audit:audit",
}
_PASS_OPTIONS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"dayzero {version('dayzero')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Repeatable day-0 benchmarks of LLM serving."""


def main() -> None:
    collect_rarely()
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    requested = sys.argv[1] if len(sys.argv) > 1 else None
    names = [requested] if requested in COMMANDS else list(COMMANDS)
    for name in names:
        module, function = COMMANDS[name].split(":")
        command = getattr(importlib.import_module(f"dayzero.cli.{module}"), function)
        app.command(name, context_settings=_PASS_OPTIONS_ON if module == "runs" else None)(command)
    try:
        app(prog_name="dayzero")
    except (DayzeroError, OSError) as error:
        sys.exit(f"dayzero: {error}")
