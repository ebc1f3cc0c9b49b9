"""The `dayzero` command. Only the module of the command that is asked for is imported."""

import sys
from pkgutil import resolve_name
from typing import Annotated

import typer

from dayzero.errors import DayzeroError
from dayzero.garbage import collect_rarely

COMMANDS = {
    "bench": ("bench:bench", "Measure a running server, with no study."),
    "init": ("studies:init", "Write a starter study."),
    "plan": ("plan:plan", "Show what a run would do, and how long it would take."),
    "lock": ("lock:lock", "Pin a study's weights, images and environments."),
    "run": ("runs:run", "Measure what is missing or failed, and give the answer."),
    "status": ("status:status", "Show the results so far, what failed, and the time left."),
    "rerun": ("runs:rerun", "Measure a round, a case or a deployment again."),
    "up": ("servers:up", "Start a server, and hold it for later runs."),
    "down": ("servers:down", "Stop the server that is held."),
    "report": ("report:report", "Build the CSV files and the report from the records."),
    "predict": ("predict:predict", "Predict a load that was not measured, or a capacity."),
    "lab": ("lab:lab", "Open the study's notebooks in JupyterLab."),
    "import": ("importing:import_files", "Make a report from the files of `bench` or of other tools."),
    "compare": ("compare:compare", "Say whether a study or a file is worse than another."),
    "publish": ("report:publish", "Write a site with the report and its raw records."),
    "reproduce": ("reproduce:reproduce", "Run a published study again."),
    "audit": ("audit:audit", "Derive a site's figures again from its raw records."),
}
"""For each command: its module and function, and its line in `dayzero --help`."""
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


def _only_listed() -> None:
    """Stands for a command that was not asked for, so that its module need not be imported."""


def main() -> None:
    collect_rarely()
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    requested = next((word for word in sys.argv[1:] if not word.startswith("-")), None)
    for name, (place, summary) in COMMANDS.items():
        command = resolve_name(f"dayzero.cli.{place}") if name == requested else _only_listed
        settings = _PASS_OPTIONS_ON if place.startswith("runs:") else None
        app.command(name, short_help=summary, context_settings=settings)(command)
    try:
        app(prog_name="dayzero")
    except (DayzeroError, OSError) as error:
        sys.exit(f"dayzero: {error}")
