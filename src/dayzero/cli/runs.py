"""`run` and `rerun`: Snakemake on the shipped workflow, from any folder."""

from itertools import takewhile
from pathlib import Path

import typer

from dayzero.errors import DayzeroError
from dayzero.files import bundled, require_outside_site
from dayzero.pipeline.launching import run_snakemake
from dayzero.pipeline.tasks import work_of
from dayzero.study.reader import read_study


def run(context: typer.Context, study: Path) -> None:
    """Run what is missing or failed, and write the report. Further options go to Snakemake."""
    require_outside_site()  # before Snakemake makes its own folder here
    if "--config" not in context.args:
        read_study(study)
    _run_workflow(study, context.args)


def rerun(
    context: typer.Context, study: Path, deployment: str = "*", case: str = "*", round: str = "*"
) -> None:
    """Measure something again, and nothing else: rerun STUDY DEPLOYMENT [CASE [ROUND]].

    CASE may also be a family or a group of checks, and any part may hold *. Earlier attempts stay on
    record. A candidate that a sweep dropped is screened again. Further options go to Snakemake.
    """
    require_outside_site()
    named = list(takewhile(lambda word: not word.startswith("-"), context.args))
    options = context.args[len(named) :]
    pattern = "/".join(named or [deployment, case, round])
    if pattern == "*/*/*" and not named:
        raise DayzeroError("name what to measure again: dayzero rerun STUDY DEPLOYMENT [CASE [ROUND]]")
    tasks = work_of(read_study(study), pattern, redo=True).wanted
    # Snakemake uses only the last --config, so our key is added to the user's.
    if "--config" not in options:
        options.append("--config")
    options.insert(options.index("--config") + 1, f"redo={pattern}")
    forced = ["--forcerun", *(task.output for task in tasks)] if tasks else []
    _run_workflow(study, [*options, *forced])


def _run_workflow(study: Path, options: list[str]) -> None:
    if "--profile" in options[:-1]:  # such as `slurm`, which ships with us
        index = options.index("--profile") + 1
        shipped = bundled("profiles") / options[index]
        if not Path(options[index]).exists() and shipped.is_dir():
            options = [*options[:index], str(shipped), *options[index + 1 :]]
    ours = ["--snakefile", str(bundled("Snakefile")), "--configfile", str(study.absolute())]
    run_snakemake([*options, *ours])
