"""`dayzero lock`."""

from pathlib import Path
from typing import Annotated

import typer

from dayzero.provenance.lock import pins
from dayzero.provenance.prepare import lock_study
from dayzero.study.reader import read_study


def lock(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    update: Annotated[
        bool, typer.Option("--update", help="Resolve every branch, tag, folder and environment again.")
    ] = False,
) -> None:
    """Pin a study's weights, images and environments in a lock file beside it."""
    parsed = read_study(study)
    lock_study(parsed, typer.echo, update=update)
    for name, deployment in parsed.deployments.items():
        for what, digest in pins(parsed, deployment).items():
            typer.echo(f"{name}: {what} {digest}")
    typer.echo(f"Locked in {parsed.lock_file}; commit it with the study.")
