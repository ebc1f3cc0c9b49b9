"""Builds a study's tables and its report, from its results folder alone.

The three steps are `write_tables`, `run_notebook` for each notebook, and `write_site`. The workflow runs
them as separate jobs, and `build_report` runs them in order. The last report stays until the new one is
whole; see `ReportFolder`.
"""

import base64
import os
import shutil
from pathlib import Path

from nbformat import NotebookNode

from dayzero.analysis import load
from dayzero.analysis.study import Study
from dayzero.errors import DayzeroError
from dayzero.files import bundled, require_replaceable
from dayzero.progress import Say
from dayzero.records.layout import RECOMMENDATION, ResultsDir
from dayzero.report.export.execution import Kernel, execute, started_kernel
from dayzero.report.export.folder import Files, ReportFolder, write_files
from dayzero.report.export.notebook_files import (
    MAX_NOTEBOOK_BYTES,
    code_cells,
    drop_empty_sections,
    notebook_text,
    read_limited,
)
from dayzero.report.files import csv_files, recommendation_file
from dayzero.report.text import unused_name
from dayzero.study.report import NOTEBOOKS

_RECORDS_ARE_SAFE = "The records and any earlier report are safe; `dayzero report` builds it again"


def build_report(results: ResultsDir, output: Path, say: Say, executed_by_author: Path | None = None) -> None:
    """Write the tables into the results folder, and the whole report into `output`.

    With `executed_by_author`, a folder that holds an earlier build, none of the author's code runs. Each of
    the author's notebooks is copied from there as data, and its page is exported from that copy. The
    author's text is filled in again either way, which runs no code.

    If the author's text or notebook fails, the rest of the report is written, and then the error is raised.
    """
    write_tables(results, output)
    planned, folder = results.manifest().report, ReportFolder(output)
    failures = []
    with folder.draft() as draft:
        # A kernel's start costs more than a page, so our notebooks share one.
        with started_kernel(output) as kernel:
            for name in NOTEBOOKS:
                if name not in planned.notebook_names:
                    write_files(draft, _generated_notebook(results, output, name, kernel, say))
        for name, file in zip(planned.notebook_names, planned.notebooks, strict=True):
            if executed_by_author:
                copy = read_limited(executed_by_author / file, MAX_NOTEBOOK_BYTES, "an executed notebook")
                write_files(draft, {file: copy})
                continue
            try:
                write_files(draft, _author_notebook(results, output, name, say))
            except DayzeroError as error:
                failures.append(str(error))
        failures += _write_pages(results, output, draft, say)
        folder.swap_in(draft, say)
    if failures:
        raise DayzeroError("\n".join([*failures, f"The rest of the report is in {output / 'index.html'}"]))


def write_tables(results: ResultsDir, output: Path | None = None) -> Study:
    """Write TABLES and any recommendation, and mark the last report as outdated. Returns what they show."""
    results.manifest()  # refuses a study without results before any folder is made
    folder = ReportFolder(output or results.report_dir)
    with folder.draft():  # for its lock
        study = load(results)
        files = csv_files(study) | recommendation_file(study)
        for name in (*files, RECOMMENDATION):
            require_replaceable(results.folder / name)
        folder.mark_outdated()
        write_files(results.folder, files)
        if RECOMMENDATION not in files:  # the study may have lost its goal
            (results.folder / RECOMMENDATION).unlink(missing_ok=True)
    return study


def run_notebook(results: ResultsDir, output: Path, name: str, say: Say) -> Files:
    """Execute one of NOTEBOOKS or one of the author's in `output`, and return its figures and NAME.ipynb."""
    output.mkdir(parents=True, exist_ok=True)
    if name in results.manifest().report.notebook_names:
        return _author_notebook(results, output, name, say)
    with started_kernel(output) as kernel:
        return _generated_notebook(results, output, name, kernel, say)


def write_site(
    results: ResultsDir, output: Path, say: Say, executed: Path | None = None, *, only_whole: bool = False
) -> None:
    """Write the report from the executed notebooks and their figures, which are in `executed` or `output`.

    Where a notebook of the author's is absent because it failed, the summary says so. A mistake in the
    author's text is raised after the rest is written, or with `only_whole` before anything is.
    """
    folder, executed = ReportFolder(output), executed or output
    names = results.manifest().report.all_notebook_names
    with folder.draft() as draft:
        for notebook in filter(Path.exists, (executed / f"{name}.ipynb" for name in names)):
            shutil.copy(notebook, draft)
        if (executed / "figures").exists():
            shutil.copytree(executed / "figures", draft / "figures")
        mistakes = _write_pages(results, output, draft, say)
        if not (mistakes and only_whole):
            folder.swap_in(draft, say)
    if mistakes:
        raise DayzeroError("\n".join(mistakes))


def _generated_notebook(results: ResultsDir, output: Path, name: str, kernel: Kernel, say: Say) -> Files:
    file = f"{name}.ipynb"
    say(f"report: executing {file}")
    try:
        notebook = execute(bundled("notebooks") / file, _relative_path(results.folder, output), kernel, say)
    except DayzeroError as error:
        raise DayzeroError(f"{error}\n{_RECORDS_ARE_SAFE}") from None
    drop_empty_sections(notebook)
    return {**_extract_charts(notebook), file: notebook_text(notebook)}


def _author_notebook(results: ResultsDir, output: Path, name: str, say: Say) -> Files:
    file = f"{name}.ipynb"
    say(f"report: executing the author's {file}")
    with started_kernel(output) as kernel:
        notebook = execute(results.author_dir / file, _relative_path(results.folder, output), kernel, say)
    # The author's charts stay in the notebook as PNG only, so that its page needs nothing but the notebook.
    _extract_charts(notebook)
    content = notebook_text(notebook).encode()
    if len(content) > MAX_NOTEBOOK_BYTES:
        raise DayzeroError(f"{file} with its outputs is over the limit of {MAX_NOTEBOOK_BYTES // 2**20} MiB")
    return {file: content}


def _extract_charts(notebook: NotebookNode) -> Files:
    """The files of the library's charts. Their SVG is removed from the notebook, which keeps the PNG."""
    files: dict[str, str | bytes] = {}
    names: set[str] = set()
    for cell in code_cells(notebook):
        for output in cell.outputs:
            marks = output.get("metadata", {}).get("dayzero", {})
            if marks.get("kind") == "chart":
                marks["name"] = unused_name(marks["name"], names)  # cases a_b and a-b give one name
                names.add(marks["name"])
                files[f"figures/{marks['name']}.png"] = base64.b64decode(output.data["image/png"])
                files[f"figures/{marks['name']}.svg"] = marks.pop("svg")
    return files


def _write_pages(results: ResultsDir, output: Path, draft: Path, say: Say) -> list[str]:
    from dayzero.report.export.site import write_pages  # a job that runs a notebook parses no HTML

    return write_pages(results, draft, _relative_path(results.folder, output), say)


def _relative_path(folder: Path, output: Path) -> str:
    """Find the path from the report to the records. Symbolic links are kept if that path still works."""
    written = os.path.relpath(folder, output)
    if (output / written).resolve() == folder.resolve():
        return written
    return os.path.relpath(folder.resolve(), output.resolve())
