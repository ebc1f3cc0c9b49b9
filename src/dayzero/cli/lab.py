"""`dayzero lab`: open JupyterLab on the user's own copies of a study's notebooks."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from dayzero.cli.results import StudyFile, StudyName, results_to_report
from dayzero.errors import DayzeroError
from dayzero.files import bundled, write_atomic
from dayzero.records.layout import ResultsDir
from dayzero.report.export.folder import ReportFolder
from dayzero.study.report import NOTEBOOKS

_SETTINGS = (
    "--ip=127.0.0.1",
    # The kernel is this interpreter, which has dayzero, whatever other kernels are installed.
    "--ServerApp.kernel_spec_manager_class=dayzero.report.export.kernel_specs.OwnKernelFirst",
    # JupyterLab would otherwise ask the internet for news, updates and extensions.
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def lab(
    file: StudyFile = None,
    study: StudyName = None,
    port: Annotated[int, typer.Option(min=1, max=65_535, help="The first port to try.")] = 8888,
    browser: Annotated[bool, typer.Option(help="Open a browser on this machine.")] = True,
) -> None:
    """Open JupyterLab on your own copies of the study's notebooks, on 127.0.0.1."""
    if not find_spec("jupyterlab"):
        raise DayzeroError(
            "JupyterLab is not installed; in dayzero's folder, run `pip install '.[notebook]'`"
        )
    results = results_to_report(file, study)
    executed = [results.report_dir / f"{name}.ipynb" for name in NOTEBOOKS]
    if not all(map(Path.exists, executed)) or ReportFolder(results.report_dir).is_outdated:
        from dayzero.report.build import build_report  # keeps `dayzero --help` quick

        build_report(results, results.report_dir, typer.echo)
    folder = results.report_dir / "lab"
    sources = [bundled("notebooks/explore.ipynb"), *executed]
    kept = [source.name for source in sources if not _offer_copy(source, folder, results)]
    typer.echo(f"The notebooks in {folder} are yours to change; nothing overwrites them.")
    if kept:
        typer.echo(f"As you left them: {', '.join(kept)}. Run one again for the present results.")
    first_notebook = (folder / "performance.ipynb").as_posix()
    options = [
        *_SETTINGS,
        f"--port={port}",
        f"--ServerApp.root_dir={Path.cwd()}",
        f"--LabApp.default_url=/lab/tree/{quote(first_notebook)}",
        *([] if browser else ["--no-browser"]),
        # Engineers often work as root in a container, and the server still asks for its token.
        "--allow-root",
    ]
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, "-P", "-m", "jupyterlab", *options])


def _offer_copy(source: Path, folder: Path, results: ResultsDir) -> bool:
    """Copy a notebook into `folder`, to read these results from there. False if the user has one already."""
    from dayzero.report.export.notebook_files import has_tag, notebook_text, read_notebook

    if os.path.lexists(folder / source.name):
        return False
    notebook = read_notebook(source, limit=source.stat().st_size)
    notebook.cells = [cell for cell in notebook.cells if not has_tag(cell, "injected-parameters")]
    notebook.metadata.pop("papermill", None)
    path = os.path.relpath(results.folder.resolve(), folder.resolve())
    for cell in notebook.cells:
        if has_tag(cell, "parameters"):
            cell.source = re.sub(r"^results\b.*", lambda _: f"results = {path!r}", cell.source, flags=re.M)
    write_atomic(folder / source.name, notebook_text(notebook))
    return True
