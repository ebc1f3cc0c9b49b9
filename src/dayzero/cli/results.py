"""Finds the results that a command is asked for, by a study's file or by its name."""

from operator import attrgetter
from pathlib import Path
from typing import Annotated

import typer

from dayzero.errors import DayzeroError
from dayzero.files import require_outside_site
from dayzero.importers.names import study_results
from dayzero.pipeline.manifest import planned_deployment
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedDeployment
from dayzero.report.export.author_files import store_author_files
from dayzero.study.reader import read_imported_study, read_study
from dayzero.study.report import ImportedStudy
from dayzero.study.schema import Study

StudyFile = Annotated[
    Path | None, typer.Argument(help="The study's file. By default study.yaml or config/config.yaml.")
]
StudyName = Annotated[str | None, typer.Option(help="Instead of a file, the name of a study in results/.")]
DEFAULT_FILES = (Path("study.yaml"), Path("config/config.yaml"))
_CASE_KEY = attrgetter("name", "key", "rounds", "starts")


def results_to_report(file: Path | None, name: str | None) -> ResultsDir:
    """Find a study's results. If its file is given, first update their title and the author's files."""
    require_outside_site()
    if file is not None and name is not None:
        raise DayzeroError("give a study's file or --study, not both")
    if name is not None:
        return stored_results(name)
    file = file or next(filter(Path.exists, DEFAULT_FILES), None)
    if file is None:
        raise DayzeroError("there is no study.yaml here; give a study's file, or its name with --study")
    if not file.is_file() and ResultsDir.of(file.name).manifest_file.is_file():
        hint = f"for the results of that name, pass --study {file.name}"
        raise DayzeroError(f"{file} is not a study's file; {hint}")
    study = study_to_report(file)
    results = stored_results(study.study)
    _update_presentation(study, results)
    return results


def study_to_report(file: Path) -> Study | ImportedStudy:
    """Read a study's file, which needs no deployments if its results were imported."""
    if study := read_imported_study(file):
        results = ResultsDir.of(study.study)
        if results.manifest_file.exists() and results.manifest().imported:
            return study
    return read_study(file, to_run=False)


def stored_results(name: str) -> ResultsDir:
    results = study_results(name)
    if results.manifest_file.exists():
        return results
    known = sorted(path.parent.name for path in results.folder.parent.glob("*/manifest.json"))
    if known:
        fix = f"the studies here are {', '.join(known)}"
    else:
        fix = "run the study first, or run this in the folder that holds results/"
    raise DayzeroError(f"{results.folder} holds no results; {fix}")


def _update_presentation(study: Study | ImportedStudy, results: ResultsDir) -> None:
    """Store the title, margin, goal, prices and author's files. What was planned stays as it was last run."""
    manifest = results.manifest()
    update: dict[str, object] = {"title": study.title or manifest.title}
    if isinstance(study, Study):
        planned = [planned_deployment(study, deployment) for deployment in study.deployments.values()]
        if not manifest.imported and _keys(planned) != _keys(manifest.deployments):
            typer.echo(
                f"{study.file.name} asks for other measurements than its last run, which this report shows; "
                "use `dayzero run` to make them",
                err=True,
            )
        prices = {plan.name: {"price": plan.price} for plan in planned}
        priced = [plan.model_copy(update=prices.get(plan.name)) for plan in manifest.deployments]
        update = {"title": study.title, "margin": study.margin, "goal": study.goal, "deployments": priced}
    updated = manifest.model_copy(update=update | {"report": store_author_files(study, results)})
    if updated != manifest:
        updated.write(results.manifest_file)


def _keys(plans: list[PlannedDeployment]) -> dict[str, object]:
    """What defines each deployment's rounds and checks."""
    return {plan.name: (plan.server_key, plan.checks, set(map(_CASE_KEY, plan.cases))) for plan in plans}
