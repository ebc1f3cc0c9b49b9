"""`dayzero report` and `dayzero publish`, which build a study's report or its site from its records."""

from pathlib import Path
from typing import Annotated

import typer

from dayzero.cli.results import StudyFile, StudyName, results_to_report
from dayzero.publishing.site import default_site


def report(study: StudyName = None, file: StudyFile = None) -> None:
    """Rebuild the CSV files and the report from the records; no server is needed."""
    results = results_to_report(file, study)
    from dayzero.report.build import build_report  # keeps `dayzero --help` quick

    build_report(results, results.report_dir, typer.echo)
    typer.echo(results.report_dir / "index.html")


def publish(
    study: StudyName = None,
    output: Annotated[
        Path | None, typer.Option(help="A new or empty folder, or an earlier site. By default sites/NAME.")
    ] = None,
    hide: Annotated[list[str] | None, typer.Option(help="A further text to withhold wherever it is.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="A value to publish, or its flag or variable.")
    ] = None,
    file: StudyFile = None,
    prompts: Annotated[
        bool, typer.Option("--prompts", help="Publish your own prompts, pictures and evaluation sets too.")
    ] = False,
) -> None:
    """Write a site with the report and its raw records, withholding every value that may be private."""
    results = results_to_report(file, study)
    output = output or default_site(results.folder.name)
    # Imported here, so that `dayzero publish --help` does not wait for the notebook libraries.
    from dayzero.publishing.publish import publish_site

    seal = publish_site(results, output, typer.echo, hide=hide or (), keep=keep or (), prompts=prompts)
    typer.echo(f"Published {output / 'index.html'}\nDigest, for `dayzero audit --expect`: {seal.digest}")
