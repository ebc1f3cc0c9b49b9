"""`dayzero report`: rebuild a study's summary and report from its records."""

from typing import Annotated

import typer

from dayzero.errors import DayzeroError
from dayzero.records.layout import Results
from dayzero.study.fields import check_name


def report(study: Annotated[str, typer.Option(help="The study's folder name under results/.")]) -> None:
    """Rebuild summary.csv, checks.csv and the report from the records; no server is needed."""
    from dayzero.analysis.report import build_report  # keeps `dayzero --help` quick

    try:
        results = Results.of(check_name(study))
    except ValueError as error:
        raise DayzeroError(f"--study: {error}") from None
    if not results.manifest_file.exists():
        known = ", ".join(sorted(path.parent.name for path in results.folder.parent.glob("*/manifest.json")))
        fix = f"the studies here are {known}" if known else "run this in the folder that holds results/"
        raise DayzeroError(f"{results.folder} holds no results; {fix}")
    build_report(results, results.report_dir, typer.echo)
    typer.echo(results.report_dir / "index.html")
