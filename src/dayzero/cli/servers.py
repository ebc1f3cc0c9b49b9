"""`up` and `down`: hold a server across runs."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from dayzero.errors import DayzeroError, suggest
from dayzero.pipeline.run import lock_folder
from dayzero.processes import Identity
from dayzero.serving.lease import Claim, lease, shut_down
from dayzero.study.fields import Seconds
from dayzero.study.reader import read_study


def up(
    study: Path,
    deployment: str,
    idle: Annotated[str | None, typer.Option(help="Stop when unused this long, such as 90s or 2h.")] = None,
) -> None:
    """Verify and start a server, and hold it for later runs until `dayzero down` or the idle limit."""
    parsed = read_study(study, here=True)
    if not (chosen := parsed.deployments.get(deployment)):
        hint = suggest(deployment, parsed.deployments)
        raise DayzeroError(f"{study} has no deployment {deployment}; {hint}")
    if chosen.url:
        raise DayzeroError(f"{deployment} has a url, so it is not dayzero's to start")
    try:
        hold = TypeAdapter(Seconds).validate_python(idle) if idle else chosen.timeouts.hold
    except ValidationError:
        raise DayzeroError(f"--idle {idle}: expected a duration such as 90s, 30m or 2h") from None
    lock_folder()
    owner = Identity.own()
    claim = Claim(study=parsed, deployment=deployment, run=f"up-{owner.pid}", owner=owner, hold=hold)
    with lease(claim, lambda text: typer.echo(f"[{deployment}] {text}", err=True)) as server:
        endpoint = server.endpoint
    typer.echo(f"{deployment} serves {endpoint.model} at {endpoint.url}")
    typer.echo(f"It stops with `dayzero down`, or when no run has used it for {hold:g} s.")


def down(ignored: Annotated[list[str] | None, typer.Argument(metavar="[STUDY [DEPLOYMENT]]")] = None) -> None:
    """Stop this folder's server. A folder has one at most, so naming it is optional."""
    typer.echo("The server has stopped." if shut_down() else "No server is up for this folder.")
